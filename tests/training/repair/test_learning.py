import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from trainwire.errors import TrainwireError
from trainwire.schemas import Trajectory, TrajectoryStep
from trainwire.training.checkpoints import pack_weights
from trainwire.training.grpo.learner import groups_of
from trainwire.training.language.causal_lm import IGNORED
from trainwire.training.repair import (
    CGMBatchCollator,
    CGMExample,
    CGMTrainingConfig,
    CodeFuseCGMGenerator,
    CodeFuseCGMTrainer,
    HuggingFaceChatClient,
    SamplingSettings,
)
from trainwire.training.repair.episodes import EpisodeRunner
from trainwire.training.repair.inference import load_encoder
from trainwire.training.repair.patches import BadPatch
from trainwire.training.repair.ppo import RepairActor, RepairLearner, _advantages, load_policy, plan
from trainwire.training.repair.prompts import PromptSettings, Snippet, SnippetFormatter
from trainwire.training.repair.recipe import EpisodeSettings, RepairSettings
from trainwire.training.sft import SFTSettings


@pytest.fixture
def pair(dataset, row, tmp_path):
    """A learner, and rollouts from an actor that has its weights. Rewards alternate, so that all can teach."""

    def make(model, agent="cgm", temperature=0.7, top_p=1.0, as_played=False, **options):
        examples = dataset(row, row | {"id": "long", "issue": "add is wrong, and has been for some time"})
        sampling = SamplingSettings(temperature=temperature, top_p=top_p, max_new_tokens=48)
        places = {"dataset": str(tmp_path / "bugs.jsonl"), "model_path": model}
        settings = RepairSettings(
            rules=EpisodeSettings(agent=agent, sampling=sampling), held_out=0, **places, **options
        )
        learner = RepairLearner(settings, load_policy(settings, model))
        for weight in learner.weights().values():  # so that an actor that ignored them would show
            weight.add_(torch.randn_like(weight) * 0.003)
        actor = RepairActor(plan(settings, model, examples, 1).settings)
        actor.load(pack_weights(learner.weights()))
        batch = list(actor.collect(range(8)))
        if as_played:
            return learner, batch
        return learner, [replace(r, steps=[replace(s, reward=n % 2) for s in r.steps]) for n, r in enumerate(batch)]

    return make


@pytest.mark.parametrize("options", [{"lora_rank": 0}, {"lora_rank": 2, "top_p": 0.9, "gradient_checkpointing": True}])
def test_the_learners_log_probs_are_the_actors_until_it_updates(pair, taught, options):
    learner, batch = pair(taught("cgm"), temperature=1.3, lr=1e-3, **options)
    rows = learner.rows(batch)
    assert len({int(length) for length in rows["mask"].sum(1)}) > 1  # some replies ended while others went on
    torch.testing.assert_close(learner.score(rows).log_probs, rows["log_probs"], atol=1e-4, rtol=0)
    assert learner.update(batch, 0)["train/log_prob_gap"] < 1e-5
    moved = (learner.score(rows).log_probs - rows["log_probs"]) * rows["advantages"]
    assert moved.sum() > 1e-3


def test_prompt_tokens_carry_no_loss_in_ppo(pair, tiny_model):
    learner, batch = pair(tiny_model, lora_rank=0, micro_batch=8)
    arrays, encoder = batch[0].arrays(), learner.policy.encoder
    assert encoder.decode(arrays["token_ids"][arrays["loss_mask"]].tolist()) == batch[0].steps[0].action
    rows, reached = learner.rows(batch), []
    learner.policy.model.model.norm.register_full_backward_hook(lambda _, __, out: reached.append(out[0].abs().sum(2)))
    learner.update(batch, 0)
    assert sorted((reached[0] > 0).sum(1)) == sorted(rows["mask"].sum(1))


def test_an_unusable_reply_is_made_less_likely_unless_all_are_unusable(pair, taught, tiny_model):
    learner, batch = pair(tiny_model, "planner", lora_rank=0, as_played=True)
    before = {name: weight.clone() for name, weight in learner.weights().items()}
    assert learner.update(batch, 0)["rollout/fallback_rate"] == 1
    torch.testing.assert_close(learner.weights(), before, atol=0, rtol=0)

    learner, batch = pair(
        taught("planner"), "planner", temperature=1.0, lora_rank=0, as_played=True, group=8, minibatch=64
    )
    is_trained = torch.tensor([value != 0 for group in groups_of(batch) for value in _advantages(group)])
    unusable = torch.tensor([step.info["fallback"] for rollout in batch for step in rollout.steps])[is_trained]
    rows = learner.rows(batch)
    assert unusable.any() and (rows["advantages"].sum(1)[unusable] < 0).all()
    assert learner.update(batch, 0)["train/log_prob_gap"] < 1e-5
    assert ((learner.score(rows).log_probs - rows["log_probs"])[unusable]).sum() < 0


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ([(0, None), (-0.1, 0)], [-0.1]),  # the other replies have no advantage, and are left out
        ([(0, None), (0.9, 1)], [-0.5, -0.5, 0.5, -0.1]),  # the rule submitted what a valid reply had repaired
        ([(-0.1, 0), (0.9, 1)], [-0.5, -0.5, -0.1, -0.1]),  # the rule did it all
        ([(-0.2, None), (-0.3, -0.2)], [0.2, 0.2, -0.2, -0.3]),  # a penalty for each step is shared
    ],
)
def test_the_penalty_falls_on_the_unusable_reply_alone(tiny_model, other, expected):
    def episode(turns):
        steps = [
            TrajectoryStep("", "", reward, info={} if earned is None else {"fallback": True, "action_reward": earned})
            for reward, earned in turns
        ]
        arrays = {
            "token_ids": [1, 2] * 2,
            "loss_mask": [False, True] * 2,
            "log_probs": [0.0] * 4,
            "turns/lengths": [2, 2],
        }
        return Trajectory.from_arrays(arrays, steps=steps, group_id="task")

    settings = RepairSettings(rules=EpisodeSettings(agent="planner"), dataset="", model_path=tiny_model, lora_rank=0)
    rows = RepairLearner(settings, load_policy(settings, tiny_model)).rows([episode([(0, None)] * 2), episode(other)])
    assert rows["advantages"][:, 1].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_critic_learns_the_return_and_becomes_the_baseline(pair, taught):
    learner, batch = pair(taught("cgm"), lora_rank=2, critic=True, lr=0.01, minibatch=8)
    batch = [replace(each, steps=[replace(each.steps[0], reward=1.0)]) for each in batch]  # no group has an advantage
    first, *_, last = (learner.update(batch, 0) for _ in range(30))
    assert (first["train/value_loss"], first["train/policy_loss"]) == pytest.approx((1, -1), abs=0.1)
    assert last["train/value_loss"] < 0.1 and abs(last["train/policy_loss"]) < 0.3

    other, _ = pair(taught("cgm"), lora_rank=2, critic=True)
    other.restore(learner.weights(), learner.state())
    torch.testing.assert_close(other.score(rows := other.rows(batch)).values, learner.score(rows).values)


def test_a_batch_with_no_fix_keeps_the_format_penalty_small(pair, tiny_model):
    learner, batch = pair(tiny_model, lora_rank=0)
    batch = [replace(each, steps=[replace(each.steps[0], reward=-0.1 * (n % 2))]) for n, each in enumerate(batch)]
    assert abs(learner.update(batch, 0)["train/policy_loss"]) <= 0.05
    assert learner.rows(batch)["advantages"].abs().max() == pytest.approx(0.05)


def test_sft_shows_the_place_of_the_fix_and_episodes_only_the_suspects(dataset, row):
    files = row["files"] | {"check.py": "import calc\nassert calc.double(2) == getattr(calc, 'ad' + 'd')(2, 2)\n"}
    (example,) = dataset(row | {"files": files, "issue": "double is wrong"})
    prompts = PromptSettings(snippets=SnippetFormatter(max_snippets=1))
    runner = EpisodeRunner(EpisodeSettings(agent="cgm", prompts=prompts), "")
    assert runner.sft_pairs(example)[0][0].sections["Snippets"].startswith("calc.py:5-6")
    assert [each.start for each in runner.env(example).reset().snippets] == [1]


def test_a_long_failure_keeps_its_place_and_its_error():
    printed = "____ test_a ____\ntest_a.py:2: in test_a\n    assert f()\n    ^^^\nE   assert 0\nE    + a\nE    + b\nE"
    assert PromptSettings().failure(printed) == printed
    assert PromptSettings(max_failure_lines=4).failure(printed).splitlines() == [
        *("test_a.py:2: in test_a", "    assert f()", "E   assert 0", "E    + a")
    ]


def test_a_rollout_that_does_not_fit_is_refused(pair, tiny_model):
    learner, (rollout, *_) = pair(tiny_model, lora_rank=0)
    learner.check(rollout)
    arrays = rollout.arrays()
    for name, change in [("token_ids", 10**6), ("log_probs", np.float32("nan")), ("turns/lengths", 1)]:
        with pytest.raises(ValueError):
            learner.check(
                replace(rollout, columns=Trajectory.from_arrays(arrays | {name: arrays[name] + change}).columns)
            )
    with pytest.raises(ValueError, match="temperature"):
        learner.check(replace(rollout, sampling={"temperature": 2}))


def test_in_sft_only_the_answer_has_labels_and_it_is_never_cut(tiny_model):
    encoder = load_encoder(tiny_model, PromptSettings(max_length=120))
    short = CGMExample(answer="a <end> b", snippets=(Snippet("a.py", 1, ("kept = 1",)),))
    long = replace(short, issue="It is <end> wrong.\n" * 200, answer="return a + b\n" * 5)
    batch = CGMBatchCollator(encoder)([short, long])
    assert batch["attention_mask"][0].sum() < batch["input_ids"].shape[1] <= 120
    for ids, labels, example in zip(batch["input_ids"], batch["labels"], (short, long), strict=True):
        *answer, end = labels[labels != IGNORED].tolist()
        assert (encoder.decode(answer), encoder.tokenizer.decode(end)) == (example.answer, "<end>")
        prompt = encoder.prompt_ids(example, len(answer) + 1)
        assert ids[: len(prompt)].tolist() == prompt and prompt.count(end) == 2
        assert encoder.decode(prompt).endswith("1|kept = 1assistant:")


def test_an_answer_that_cannot_fit_is_an_error_that_names_its_row(dataset, tiny_model, tmp_path):
    rules = EpisodeSettings(agent="cgm", prompts=PromptSettings(max_length=100))
    with pytest.raises(TrainwireError, match=r"bugs.jsonl, line 1: the field answer is never cut"):
        CodeFuseCGMTrainer(
            CGMTrainingConfig(model=tiny_model, output=tmp_path, rules=rules),
            dataset({"prompt": "?", "answer": "é" * 200}),
        )


def test_an_interrupted_trainer_resumes_to_the_same_weights(dataset, tiny_model, tmp_path):
    examples = dataset(*({"prompt": str(n), "answer": "ab" * n} for n in range(1, 7)))
    loop = SFTSettings(learning_rate=1e-2, batch_size=1, accumulation=2, checkpoint_every=2, eval_every=2)

    def train(name, **callbacks):
        config = CGMTrainingConfig(model=tiny_model, output=tmp_path / name, epochs=2, loop=loop)
        return CodeFuseCGMTrainer(config, examples, examples[:2]).train(**callbacks)

    def interrupt(checkpoint):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("broken", on_checkpoint=interrupt)
    starts = []
    whole, resumed = train("whole"), train("broken", on_start=lambda *at: starts.append(at))
    assert starts == [(2, 6)] and whole.metrics["eval_loss"] < whole.metrics["initial_eval_loss"]
    assert (whole.model / "model.safetensors").read_bytes() == (resumed.model / "model.safetensors").read_bytes()


def test_the_chat_client_says_what_transformers_generates(taught):
    client = HuggingFaceChatClient(taught("cgm"), SamplingSettings(temperature=0, max_new_tokens=12))
    messages = [{"role": role, "content": "add is wrong"} for role in ("user", "assistant", "user")]
    given = client.encoder.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    made = client.model.generate(**given, max_new_tokens=12, eos_token_id=client.encoder.end)
    assert client.chat(messages) == client.encoder.decode(made[0, given["input_ids"].shape[1] :].tolist()) != ""


def test_the_manuals_python_tunes_a_model_that_writes_the_patch(snippets, taught, row, tmp_path, monkeypatch, capsys):
    (example,) = snippets("docs/repair.md", "python")
    model = taught("cgm")
    monkeypatch.chdir(tmp_path)
    rows = [row | {"id": str(number)} for number in range(10)]
    (tmp_path / "examples.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    exec(example.replace("HuggingFaceTB/SmolLM2-135M-Instruct", model), {})
    assert row["answer"] in capsys.readouterr().out


def test_the_generator_shows_a_row_with_tests_as_training_does(dataset, row, tiny_model, monkeypatch):
    (example,), asked = dataset(row), []
    replies = HuggingFaceChatClient.replies
    monkeypatch.setattr(
        HuggingFaceChatClient, "replies", lambda *given, **more: asked.extend(given[1]) or replies(*given, **more)
    )
    with pytest.raises(BadPatch):
        CodeFuseCGMGenerator(tiny_model).generate(example, max_tokens=1)
    ((trained_on, _),) = EpisodeRunner(EpisodeSettings(agent="cgm"), tiny_model).sft_pairs(example)
    assert PromptSettings().prompt(asked[0]) == trained_on and "AssertionError" in trained_on.body


def test_a_key_that_a_test_prints_stays_out_of_the_prompt(workspace, row):
    check = "print('hf_' + 'aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3h')\nassert False\n"
    failure = workspace(files=row["files"] | {"check.py": check}).model_input().failure
    assert "AssertionError" in failure and "aB3dE6gH9" not in failure
