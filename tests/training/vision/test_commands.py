import json
import uuid
from pathlib import Path

import pytest
from PIL import Image

import trainwire
from trainwire.kafka.blobs import BlobStore
from trainwire.training.vision import signs
from trainwire.training.vision.agent import best_stage
from trainwire.training.vision.evaluation import LABELS

STAGES = ["blind", "b0", "b1", "b2", "b3"]
SCORES = {"vqa_accuracy", "unguided", "hallucination_rate", "unsupported_rate", "fluency", "flow_reward"}
SMALL = ["--flow-steps", 60, "--updates", 2, "--questions", 4, "--device", "cpu", "--no-progress", "--json"]


@pytest.fixture
def command(command):
    def run(*words, code=0):
        said = command(*words, code=code)
        return json.loads(said) if "--json" in words and not code else said

    return run


@pytest.fixture
def train(command, tiny):
    models = ["--encoder", tiny("clip"), "--language-model", tiny("reader"), "--embedder", tiny("bert"), "--grid", 2]
    return lambda *flags, code=0: command("train", "vision", *models, *SMALL, *flags, code=code)


def test_all_stages_train_through_kafka_resume_and_answer(trainwire_stack, train, command, colours):
    run_id = f"vision-{uuid.uuid4().hex[:8]}"
    flags = ["--data", colours / "questions.jsonl", "--knowledge", colours / "notes.txt", "--run-id", run_id]
    flags += ["--connector-epochs", 15, "--learning-rate", 0.01, "--alpha", 2]
    result = train(*flags)
    metrics = result["metrics"]
    assert metrics["b3"]["vqa_accuracy"] > metrics["blind"]["vqa_accuracy"]
    assert metrics["ppo"] == {"updates": 2, "rollouts": 32, "dropped": 0}
    rows = [line.split(" | ") for line in Path(result["table"]).read_text().splitlines()[4:]]
    assert [row[1] for row in rows] == [f"{metrics[stage]['vqa_accuracy']:.3f}" for stage in LABELS]
    assert Image.open(result["plot"]).format == "PNG"

    samples = {each.payload["id"]: each.payload for each in trainwire.replay("samples", run_id=run_id)}
    assert len(samples) == metrics["questions"]["training"] == 64
    assert BlobStore().get(samples["questions.jsonl, line 1"]["image"]) == (colours / "0.png").read_bytes()
    rollouts = list(trainwire.replay("trajectories", run_id=run_id))
    assert sorted(each.policy_version for each in rollouts) == [0] * 16 + [1] * 16
    assert all(each.steps[0].state["image"] == samples[each.sample_id]["image"] for each in rollouts)
    gaps = [each.values.get("train/log_prob_gap") for each in trainwire.replay("metrics", run_id=run_id)]
    assert max(gap for gap in gaps if gap is not None) < 1e-4

    assert train(*flags, "--actors", 0) == result
    assert "its connector is 'mlp', not 'cross'" in train(*flags, "--connector", "cross", code=2)

    asked = ["Which colour ?", "--image", colours / "2.png"]
    found = command("ask", f"training_outputs/{run_id}", *asked, "--json")
    best = max(reversed(STAGES[1:]), key=lambda stage: metrics[stage]["vqa_accuracy"])
    assert (found["answer"], found["stage"], Path(result["checkpoint"]).name) == ("blue", best, best)
    assert command("ask", Path(result["checkpoint"]).with_name("b3"), *asked).count("notes.txt, line") == 2
    b0 = Path(result["checkpoint"]).with_name("b0")
    assert "give --image" in command("ask", b0, "Which colour ?", code=2)
    assert "--alpha needs a flow model" in command("ask", b0, *asked, "--alpha", 1, code=2)


def test_with_no_data_and_no_broker_the_generated_task_runs_and_can_be_moved(command, monkeypatch, tmp_path):
    monkeypatch.setattr(signs, "STEPS", dict.fromkeys(signs.STEPS, 2))
    monkeypatch.setattr(signs, "TRAINING_IMAGES", 16)
    monkeypatch.setattr(signs, "HELD_OUT_IMAGES", 4)
    flags = [*SMALL, "--flow-steps", 2, "--max-steps", 2, "--output", "first", "--run-id", "signs"]
    assert set(command("train", "vision", *flags, "--stage", "b0")["metrics"]) == {"questions", "commonest", "b0"}
    metrics = command("train", "vision", *flags)["metrics"]
    assert all(set(metrics[stage]) == SCORES for stage in LABELS)
    Path("first").rename("moved")
    assert "means" in command("ask", "moved", "What does this sign mean in Esk?", "--image", "moved/example.png")


def test_a_plan_is_never_called_a_success(train, command, colours, tmp_path):
    for name in "abc":
        goal = {"task_desc": "Which colour ?", "high_descs": ["What is this ?"]}
        plan = {"high_pddl": [{"discrete_action": {"action": "Pale", "args": ["yellow"]}}]}
        trial = {"task_id": name, "plan": plan, "turk_annotations": {"anns": [goal]}}
        (tmp_path / "alfred" / name).mkdir(parents=True)
        (tmp_path / "alfred" / name / "traj_data.json").write_text(json.dumps(trial))
    result = train("--data", "alfred", "--alpha", 20, "--flow-steps", 20, "--gradient-checkpointing")
    assert result["metrics"]["b3"]["plan_exact_match"] == 1
    assert "success" not in json.dumps(result["metrics"]) + Path(result["table"]).read_text()
    assert command("ask", result["checkpoint"], "Which colour ?").startswith("pale yellow\n")
    assert "leave out --image" in command("ask", result["checkpoint"], "?", "--image", colours / "0.png", code=2)
    steps = train("--data", "alfred", "--alfred-steps", "--alpha", 20, "--flow-steps", 20, "--stage", "b1")["metrics"]
    assert steps["b1"]["plan_exact_match"] == steps["b1"]["step_accuracy"] == 1


def test_mistakes_are_reported(train, command, colours, tiny):
    data = ["--data", colours / "questions.jsonl"]
    assert "need --data" in train("--knowledge", colours, code=2)
    assert "no such folder" in train(*data, "--language-model", "./absent", code=2)
    assert "is not a vision encoder" in train(*data, "--encoder", tiny("llama"), code=2)
    assert "cannot read absent.txt" in train(*data, "--knowledge", "absent.txt", code=2)
    assert "cannot read the image absent.png" in command("ask", ".", "?", "--image", "absent.png", code=2)
    assert "no checkpoint in absent" in command("ask", "absent", "?", code=2)


@pytest.mark.parametrize(
    ("measured", "best"),
    [
        ({"b0": ("q", 0.3), "b2": ("q", 0.6), "b3": ("q", 0.5), "blind": ("q", 0.9)}, "b2"),
        ({"b0": ("q", 0.3), "b1": ("q", 0.3), "b2": ("q", 0.1)}, "b1"),
        ({"b0": ("q", 0.3), "b3": ("an easier question, of an earlier run", 1.0)}, "b0"),
        ({}, "b3"),
    ],
)
@pytest.mark.parametrize("metric", ["vqa_accuracy", "step_accuracy"])
def test_ask_takes_the_stage_that_is_best_on_the_same_held_out_questions(tmp_path, measured, best, metric):
    for stage in STAGES[1:]:
        (tmp_path / "models" / stage).mkdir(parents=True)
    for stage, (question, score) in measured.items():
        row = {
            "question": question,
            "image": None,
            "references": ["a"],
            "scores": {metric: score, "flow_reward": 1 - score},
        }
        trainwire.write_jsonl(tmp_path / "evaluations" / f"{stage}.jsonl", [row])
    assert best_stage(tmp_path) == tmp_path / "models" / best
