"""GRPO on a TrainerServer's results."""

import uuid
from contextlib import closing
from random import Random
from types import SimpleNamespace

import pytest
import torch

import trainwire
from trainwire import LocalAgentClient, Sample, TrainerServer, TrainwireError, Trajectory, TrajectoryStep
from trainwire.training.checkpoints import load_checkpoint
from trainwire.workers.server_learner import PolicyAgent, ServerLearner

SETTINGS = {"max_new_tokens": 6, "lr": 0.02, "lora_rank": 0, "device": "cpu"}


def letters(sample, text):
    return sum(map(str.isalpha, text)) / 6


def two_turns(sample, act):
    messages = [{"role": "user", "content": sample.payload["state"]}]
    messages += [act(messages), {"role": "user", "content": "again"}]
    return Trajectory(metadata={"reward": sum(map(ord, act(messages)["content"])) / 1000})


def put(server, update, groups=2, size=4):
    tasks = (Sample(sample_id=f"{update}-{n}", payload={"state": f"say {update}{n}"}) for n in range(groups))
    server.put_samples(tasks, group_size=size)


def play(agent):
    return len(list(iter(agent.run_once, None)))


def test_the_reward_rises(byte_model, tmp_path, monkeypatch):
    monkeypatch.setattr("trainwire.training.grpo.policy.secrets", SimpleNamespace(randbits=Random(0).getrandbits))
    with TrainerServer() as server:
        learner, rewards = ServerLearner(server, byte_model, tmp_path, updates=12, **SETTINGS), []
        agent = LocalAgentClient("a", learner.agent(), server, reward=letters)
        for update in range(12):
            put(server, update, size=8)
            play(agent)
            rewards.append(learner.update(2)["reward"])
        with pytest.raises(TrainwireError, match="all 12 updates are made"):
            learner.update(2)
    assert sum(rewards[-3:]) / 3 > 0.65  # 52 of the 97 tokens are letters, so an untrained model earns about 0.53


def test_episodes_of_an_older_policy_or_without_tokens_are_left_out(byte_model, tmp_path, caplog):
    with TrainerServer() as server:
        learner = ServerLearner(server, byte_model, tmp_path, **SETTINGS)
        put(server, 0)
        server.put_result(Trajectory(sample_id="0-0/0", steps=[TrajectoryStep("say", "abc", 1.0)]))
        play(LocalAgentClient("a", learner.agent(), server, reward=letters))
        counts = [(found["episodes"], found["episodes_dropped"]) for found in (learner.update(1), learner.update(1))]
        assert counts == [(3, 1), (0, 4)]
        assert "a PolicyAgent records" in caplog.text and "not version 1" in caplog.text
        with pytest.raises(TrainwireError, match="0 of 1 groups have ended"):
            learner.update(1, timeout=0)
        with pytest.raises(TrainwireError, match="temperature must be at least 0"):
            ServerLearner(server, byte_model, tmp_path, temperature=-1)


def test_a_second_learner_does_not_overwrite_the_update_of_the_first(byte_model, tmp_path):
    with TrainerServer() as server:
        first, second = (ServerLearner(server, byte_model, tmp_path, **SETTINGS) for _ in range(2))
        put(server, 0)
        agent = LocalAgentClient("a", first.agent(), server, reward=letters)
        assert all(agent.run_once() for _ in range(4))
        first.update(1)
        saved = load_checkpoint(tmp_path).state["groups"]
        play(agent)
        with pytest.raises(TrainwireError, match="another learner has saved version 1"):
            second.update(1)
    assert load_checkpoint(tmp_path).state["groups"] == saved == ["0-0"]


def test_a_restarted_learner_trains_once_on_what_another_server_s_agent_stored(
    byte_model, tmp_path, trainwire_stack, command
):
    run_id = f"served-{uuid.uuid4().hex[:8]}"
    with TrainerServer(run_id) as first, TrainerServer(run_id) as remote:
        learner = ServerLearner(first, byte_model, tmp_path / "out", **SETTINGS)
        with closing(PolicyAgent.of_run(run_id)) as adapter:
            agent = LocalAgentClient("remote", adapter, remote, episode=two_turns)
            put(first, 0)
            assert play(agent) == 8
            before = load_checkpoint(tmp_path / "out").weights()
            assert learner.update(2)["train/log_prob_gap"] < 1e-5
            put(first, 1)
            assert all(agent.run_once() for _ in range(5))
            with TrainerServer(run_id) as second:
                learner = ServerLearner(second, byte_model, tmp_path / "out", **SETTINGS)
                put(second, learner.version)
                assert play(agent) == 3
                metrics = learner.update(2, timeout=60)
    # The agent had the new weights: with the old ones, the learner's log-probs would not be its own.
    assert (metrics["episodes"], metrics["rollout/replies_trained"]) == (8, 16)
    assert metrics["train/log_prob_gap"] < 1e-5
    after = load_checkpoint(tmp_path / "out")
    assert after.state["groups"] == ["0-0", "0-1", "1-0", "1-1"]
    assert not torch.equal(after.weights()["lm_head.weight"], before["lm_head.weight"])

    # A copy of an episode, as a run reports it for diagnosis, is not learned as well.
    with trainwire.init(run_id=run_id) as run:
        run.log_rollouts([{"prompt": "say 00", "completion": "abc", "reward": 1.0}], 1)
    words = ["--model", learner.export(), "--from-run", run_id, "--topic", "trajectories", "--eval-fraction", 0]
    assert '"examples": 32' in command("train", "sft", *words, "--device", "cpu", "--json")


def test_the_manual_s_example_runs(snippets, byte_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = (code for code in snippets("docs/agents.md", "python") if "ServerLearner" in code)
    exec(code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", byte_model), {})
    assert load_checkpoint(tmp_path / "brief").version == 10 and (tmp_path / "brief/model/config.json").exists()
