import json
import sys
import uuid
from pathlib import Path

import pytest

import trainwire
from trainwire.schemas import Completion
from trainwire.training.checkpoints import load_checkpoint
from trainwire.workers.ppo import transport

REWARDS = """
def letters(completions, **columns):
    texts = [each if isinstance(each, str) else each[0]["content"] for each in completions]
    return [sum(map(str.isalpha, text)) / 6 for text in texts]

def fussy(completions, number, **columns):
    return [1 / (each % 2) for each in number]

def broken(completions, absent):
    pass

def turns(transcripts, completions):
    return [len(messages) + sum(map(ord, text)) / 1000 for messages, text in zip(transcripts, completions)]
"""
AGENT = """
import http.client, json, os, sys
prompt = sys.stdin.read()
if prompt in sys.argv:
    sys.exit("cannot read this task")
messages = [{"role": "user", "content": prompt}]
for _ in range(2):
    connection = http.client.HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    connection.request("POST", "/v1/chat/completions", json.dumps({"messages": messages}), key)
    reply = json.load(connection.getresponse())["choices"][0]["message"]
    messages += [reply, {"role": "user", "content": "again"}]
print(reply["content"])
"""


@pytest.fixture
def train(command, byte_model, tmp_path):
    (tmp_path / "mine.py").write_text(REWARDS)
    (tmp_path / "agent.py").write_text(AGENT)
    rows = [{"prompt": f"say {number}", "number": number} for number in range(10)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(*flags, code=0):
        common = ["--model", byte_model, "--data", "rows.jsonl", "--max-new-tokens", 6, "--device", "cpu"]
        out = command("train", "grpo", *common, "--no-progress", "--json", *flags, code=code)
        return out if code else json.loads(out)

    return run


def test_the_held_out_reward_rises_and_the_model_is_written(train):
    result = train("--reward", "mine:letters", "--updates", 15, "--lr", 0.02, "--lora-rank", 0, "--held-out", 0.3)
    assert result["metrics"]["reward_before"] < 0.8 < result["metrics"]["reward_after"]
    assert (result["metrics"]["held_out_prompts"], result["metrics"]["dropped"]) == (3, 0)
    assert Path(result["checkpoint"], "model.safetensors").exists()


def test_an_interrupted_run_resumes_to_the_same_weights(train, monkeypatch):
    flags = ["--reward", "mine:letters", "--updates", 3, "--beta", 0.1, "--lr", 0.01, "--run-id"]
    whole, publish = train(*flags, "whole"), transport.LocalRolloutTransport.publish

    def interrupt(self, version, weights):
        publish(self, version, weights)
        if version == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(transport.LocalRolloutTransport, "publish", interrupt)
        train(*flags, "cut", code=130)
    assert train(*flags, "cut")["metrics"] == whole["metrics"]
    first, second = (load_checkpoint(Path("training_outputs", name)).weights() for name in ("whole", "cut"))
    assert all(first[name].equal(second[name]) for name in first)
    Path("mine.py").write_text("def letters(completions): return [7] * len(completions)")
    assert train(*flags, "cut")["metrics"]["reward_before"] == 7
    assert "its group is 8, not 4" in train(*flags, "cut", "--group", 4, code=2)


def test_an_agents_finished_episodes_outlive_the_learner(train, monkeypatch):
    agent = ["--agent", f"{sys.executable} -S agent.py 'say 3'", "--reward", "mine:turns", "--parallel-agents", 3]
    flags = [*agent, "--held-out", 0, "--updates", 1, "--prompts", 10, "--group", 2, "--run-id", "a"]
    received, seen, batches = transport.LocalRolloutTransport._received, [], []

    def interrupt(self, rollout):
        seen.append(rollout.trajectory_id)
        if len(seen) == 5:
            raise KeyboardInterrupt
        return received(self, rollout)

    with monkeypatch.context() as patch:
        patch.setattr(transport.LocalRolloutTransport, "_received", interrupt)
        train(*flags, code=130)
    monkeypatch.setattr(trainwire.Run, "log", lambda _, values, step: batches.append(values))
    monkeypatch.setattr(trainwire.Run, "log_rollouts", lambda _, rows, step, split: batches.append(rows))
    assert train(*flags)["metrics"]["dropped"] == 0
    last = json.loads(Path("training_outputs/a/batches.jsonl").read_text().splitlines()[-1])
    assert set(seen) < {each["trajectory_id"] for each in last["trained"]}
    assert not list(Path("training_outputs/a/pending").iterdir())
    rows, metrics = batches
    assert metrics["train/log_prob_gap"] < 1e-5 and metrics["rollout/replies_trained"] == 36
    for row in rows:
        if row["prompt"] == "say 3":
            assert row["error"] == "the agent failed with exit code 1: cannot read this task"
        else:
            assert row["messages"][0]["content"] == row["prompt"] and row["reward"] > 4
            assert row["messages"][3] == {"role": "assistant", "content": row["completion"]}


def test_through_kafka_completions_and_failed_rewards_are_reported(trainwire_stack, train):
    run_id, rewards = f"grpo-{uuid.uuid4().hex[:8]}", ["--reward", "mine:letters", "--reward", "mine:fussy"]
    flags = ["--reward-weights", 1, 2, "--updates", 2, "--prompts", 5, "--group", 2, "--held-out", 0]
    assert train(*rewards, *flags, "--run-id", run_id)["metrics"]["dropped"] == 0
    stored = list(trainwire.replay("trajectories", run_id=run_id))
    reported = [found for each in stored if (found := Completion.from_trajectory(each))]
    assert sorted(each.step for each in reported) == [1] * 10 + [2] * 10 and len(stored) == 40
    for each in reported:
        if int(each.prompt[-1]) % 2:
            assert each.reward == pytest.approx(each.rewards["letters"] + 2) and each.advantage is not None
        else:
            assert (each.reward, each.rewards["fussy"], each.advantage) == (None, None, None)
            assert "`fussy` raised ZeroDivisionError" in each.error


def test_mistakes_are_reported_before_any_training(train, tmp_path):
    assert "missing 1 required positional argument: 'absent'" in train("--reward", "mine:broken", code=2)
    flags = ["--reward", "mine:letters"]
    assert "never asked the model" in train(*flags, "--agent", "cat", code=2)
    assert "timed out after 0.1 s" in train(*flags, "--agent", "sleep 60", "--agent-timeout", 0.1, code=2)
    assert "no such program" in train(*flags, "--agent", "./absent", code=2)
    assert "2 values for 1 reward functions" in train(*flags, "--reward-weights", 1, 2, code=2)
    (tmp_path / "rows.jsonl").write_text('{"prompt": "a"}\n{"question": "b"}\n')
    assert "rows.jsonl, line 2: there is no `prompt` column, only question" in train(*flags, code=2)
