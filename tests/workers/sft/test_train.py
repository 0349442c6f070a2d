"""`trainwire train sft`."""

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from trainwire import Result, Sample, TrainerServer, write_jsonl
from trainwire.cli.main import main
from trainwire.rollouts import EventWriter
from trainwire.schemas import Trajectory, TrajectoryStep


def loss_on_answers(model, tokenizer, rows):
    """By Transformers' own loss, one unpadded example at a time."""
    summed = count = 0
    for row in rows:
        ids = torch.tensor([[*tokenizer(row["prompt"] + row["completion"]).input_ids, tokenizer.eos_token_id]])
        labels = ids.clone()
        labels[0, : len(row["prompt"])] = -100
        tokens = len(row["completion"]) + 1
        summed, count = summed + model(input_ids=ids, labels=labels).loss.item() * tokens, count + tokens
    return summed / count


@pytest.mark.parametrize("flags", [[], ["--lora-rank", 4, "--gradient-checkpointing"]], ids=["full", "lora"])
def test_the_result_loads_and_has_the_reported_loss_on_answers(command, tiny_model, rows, write_rows, flags):
    data = ["--data", write_rows(rows[5:]), "--eval-data", write_rows(rows[:5], "held.jsonl")]
    result = command("train", "sft", "--model", tiny_model, *data, "--epochs", 3, "--learning-rate", "1e-2", *flags)
    metrics, tokenizer = result["metrics"], AutoTokenizer.from_pretrained(result["checkpoint"])
    assert (metrics["steps"], metrics["examples"]) == (6, 48)
    assert metrics["eval_loss"] < metrics["initial_eval_loss"] - 0.01
    models = [
        (AutoModelForCausalLM, tiny_model, "initial_eval_loss"),
        (AutoModelForCausalLM, result["checkpoint"], "eval_loss"),
    ]
    if flags:
        models.append((AutoPeftModelForCausalLM, result["adapter"], "eval_loss"))
    for kind, folder, metric in models:
        assert loss_on_answers(kind.from_pretrained(folder), tokenizer, rows[:5]) == pytest.approx(
            metrics[metric], abs=1e-4
        )


def test_a_finished_run_is_not_trained_again_and_other_data_is_refused(command, tiny_model, rows, write_rows):
    words = ["train", "sft", "--model", tiny_model, "--run-id", "again", "--data", write_rows(rows)]
    assert command(*words) == command(*words)
    write_rows(rows[::-1])
    assert "its data is" in command(*words, fails=True)


def test_copies_of_a_held_out_example_are_not_trained_on(command, tiny_model, rows, write_rows):
    data = write_rows(rows[:10] * 3)
    result = command("train", "sft", "--model", tiny_model, "--data", data, "--eval-fraction", 0.15)
    assert result["metrics"]["examples"] == 27


def test_mistakes_are_named_before_training(command, tiny_model, rows, write_rows, tmp_path):
    words = ["train", "sft", "--model", tiny_model]
    bad = write_rows([*rows[:2], {"prompt": "a", "completion": " "}])
    assert f"{bad}, line 3: completion is empty" in command(*words, "--data", bad, fails=True)
    assert "no examples in" in command(*words, "--data", write_rows([]), fails=True)
    assert "--data FILE" in command(*words, fails=True)
    words += ["--data", write_rows(rows)]
    assert "no such folder" in command(*words, "--model", "./absent", fails=True)
    assert "several ranks" in command(*words, "--sharding", "fsdp", fails=True)
    assert "nothing" in command(*words, "--lora-rank", 2, "--lora-targets", "nothing", fails=True)
    (tmp_path / "model").mkdir()
    assert "would replace it" in command(*words, "--output", tmp_path, fails=True)


def test_a_replay_of_samples_or_of_token_ids_trains_as_the_file_does(
    command, tiny_model, rows, write_rows, send, run_id
):
    send(rows)
    send(rows[:3])
    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    with EventWriter() as writer:
        for row in rows:
            ids = [*tokenizer(row["prompt"] + row["completion"]).input_ids, tokenizer.eos_token_id]
            mask = [place >= len(row["prompt"]) for place in range(len(ids))]
            writer.send(Trajectory.from_arrays({"token_ids": ids, "loss_mask": mask}, run_id=run_id))
    words = ["train", "sft", "--model", tiny_model, "--batch-size", 32, "--eval-fraction", 0.2]
    expected = command(*words, "--data", write_rows(rows))["metrics"]
    for topic in ("samples", "trajectories"):
        assert command(*words, "--from-run", run_id, "--topic", topic)["metrics"] == pytest.approx(expected, rel=1e-4)
        for name in ("exported.jsonl", "exported.parquet"):
            assert main(["export", topic, name, "--run", run_id]) == 0
            assert command(*words, "--data", name)["metrics"] == pytest.approx(expected, rel=1e-4)


def test_a_run_whose_samples_are_tasks_is_learned_from_its_trajectories(
    command, tiny_model, write_rows, trainwire_stack, run_id
):
    with TrainerServer(run_id) as server:
        server.put_samples([Sample(sample_id="a", payload={"prompt": "2+2"})])
        words = ["train", "sft", "--model", tiny_model]
        assert "the sample 'a': expected the fields" in command(*words, "--from-run", run_id, fails=True)
        server.put_result(Result("a", Trajectory(steps=[TrajectoryStep("2+2", "4")])))
    expected = command(*words, "--data", write_rows([{"prompt": "2+2", "completion": "4"}]))["metrics"]
    assert command(*words, "--from-run", run_id)["metrics"] == expected


def test_an_agents_best_steps_are_examples(command, tiny_model, write_rows):
    steps = [TrajectoryStep({"round": 1}, "share", 2), TrajectoryStep("and now?", {"take": 1}, 1)]
    write_jsonl("played.jsonl", [Trajectory(steps=steps), Trajectory(steps=[TrajectoryStep("then?", "quit", 2.5)])])
    rows = [{"prompt": '{"round": 1}', "completion": "share"}, {"prompt": "and now?", "completion": '{"take": 1}'}]
    words = ["train", "sft", "--model", tiny_model, "--data"]
    assert command(*words, "played.jsonl", "--min-return", 3)["metrics"] == command(*words, write_rows(rows))["metrics"]
    assert "0 of 2 trajectories" in command(*words, "played.jsonl", "--min-return", 4, fails=True)
    assert "holds none" in command(*words, write_rows(rows), "--min-return", 3, fails=True)
