"""Real worker processes on a real broker."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import closing

import psutil
import pytest
import torch

import trainwire
from trainwire.kafka.consumer import BatchReader
from trainwire.rollouts import EventWriter
from trainwire.schemas import Trajectory
from trainwire.training.checkpoints import load_checkpoint
from trainwire.training.gym.learner import GymLearner
from trainwire.training.gym.recipe import GymSettings
from trainwire.training.ppo.recipe import PPOSettings
from trainwire.workers.ppo.transport import KafkaRolloutTransport


class Training:
    def __init__(self, folder):
        self.run_id, self.folder, self.processes = f"ppo-{uuid.uuid4().hex[:8]}", folder, []

    def start(self, *arguments, **environment):
        shared = ["--run-id", self.run_id, "--output", str(self.folder), "--json", "--no-progress"]
        process = subprocess.Popen(
            [sys.executable, "-m", "trainwire.cli", *arguments, *shared],
            stdout=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
        )
        self.processes.append(process)
        return process

    def batch_log(self):
        path = self.folder / "batches.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def wait_until(self, learner, is_reached):
        while not is_reached(self.batch_log()):
            assert learner.poll() is None
            time.sleep(0.02)

    def stored(self):
        with BatchReader("trajectories", run_id=self.run_id) as reader:
            return {(received.partition, received.offset): received.event for received in reader.drain()}

    def check_weights_follow_from_the_batch_log(self, settings, tolerance):
        """Training once on each recorded batch, read from the topic, must give the final weights."""
        stored, learner = self.stored(), GymLearner(settings)
        batches = [[stored[place(entry)] for entry in line["trained"]] for line in self.batch_log() if line["trained"]]
        for index, batch in enumerate(batches):
            learner.update(batch, index / len(batches))
        torch.testing.assert_close(load_checkpoint(self.folder).weights(), learner.weights(), atol=tolerance, rtol=0)


@pytest.fixture
def training(trainwire_stack, tmp_path):
    training = Training(tmp_path)
    yield training
    for process in training.processes:
        with process:
            process.kill()


def place(entry):
    return entry["partition"], entry["offset"]


def result(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1]) if output else None


def actors_of(lines):
    return {entry["actor"] for line in lines for entry in line["trained"]}


def test_training_survives_sigkill_and_counts_each_rollout_at_most_once(training):
    command = "worker ppo --env CartPole-v1 --rollouts 4 --rollout-steps 64 --epochs 2 --no-anneal"
    command = [*command.split(), "--max-staleness", "2", "--actor-timeout", "1"]
    victim, survivor = (training.start("worker", "actor", "--name", name) for name in ("victim", "survivor"))
    learner = training.start(*command, "--steps", "1000000000")  # it cannot end before the kills

    training.wait_until(learner, lambda lines: len(lines) > 5 and actors_of(lines[-1:]) == {"victim", "survivor"})
    victim.kill()
    victim.wait()
    killed_at = len(training.batch_log())
    training.wait_until(learner, lambda lines: len(lines) > killed_at + 10)
    learner.kill()
    learner.wait()
    updates = len(training.batch_log()) + 10
    learner = training.start(*command, "--steps", str(updates * 256))
    metrics = result(learner)["metrics"]
    assert result(survivor)["metrics"]["rollouts"] > 0

    batch_log, stored = training.batch_log(), training.stored()
    batches = [line for line in batch_log if line["trained"]]
    trained = [stored[place(entry)] for line in batches for entry in line["trained"]]
    dropped = [entry for line in batch_log for entry in line["dropped"]]
    assert [line["version"] for line in batches] == list(range(1, updates + 1))
    assert actors_of(batches[-1:]) == {"survivor"}
    assert [rollout.metadata["ticket"] for rollout in trained] == list(range(4 * updates))
    assert len({rollout.trajectory_id for rollout in trained}) == 4 * updates

    listed = Counter(place(entry) for line in batch_log for entry in line["trained"] + line["dropped"])
    end = load_checkpoint(training.folder).state["offsets"]
    assert listed == Counter((partition, offset) for partition, offset in stored if offset < end[str(partition)])
    assert {entry["reason"] for entry in dropped} <= {"surplus"}  # none is stale: actors are held back instead
    assert metrics["dropped"] == len(dropped)
    assert max(line["version"] - 1 - entry["policy_version"] for line in batches for entry in line["trained"]) == 2
    settings = GymSettings(env="CartPole-v1", rollout_steps=64, ppo=PPOSettings(epochs=2, anneal=False))
    training.check_weights_follow_from_the_batch_log(settings, tolerance=1e-5)


def test_train_gym_learns_through_kafka_and_replaces_an_actor_that_is_killed(training):
    command = "train gym --env CartPole-v1 --steps 40000 --actors 2 --actor-timeout 3600"  # nobody takes its work
    learner = training.start(*command.split())
    training.wait_until(learner, lambda lines: len(lines) > 2)
    children = psutil.Process(learner.pid).children()
    assert len(children) == 2
    children[0].kill()
    outcome = result(learner)
    assert outcome["run_id"] == training.run_id
    assert load_checkpoint(training.folder).path == training.folder / outcome["checkpoint"]
    assert len(training.stored()) == 160 + outcome["metrics"]["dropped"]
    assert not children[1].is_running()
    assert [policy.version for policy in trainwire.replay("policies", run_id=training.run_id)][-1] == 40
    reports = [event.values for event in trainwire.replay("metrics", run_id=training.run_id)]
    assert sum({"train/approx_kl", "rollout/ep_rew_mean"} <= values.keys() for values in reports) == 40
    # The kill makes each run differ, and this early the greedy return varies far more than the sampled one.
    assert max(values.get("rollout/ep_rew_mean", 0) for values in reports) >= 130  # untrained: 22


def test_a_learner_reads_on_from_its_offsets_or_from_now_on_another_cluster(training):
    with closing(KafkaRolloutTransport(training.run_id)) as transport, EventWriter() as writer:
        assert transport.open(None) == []
        saved = transport.offsets()
        writer.send(Trajectory(run_id=training.run_id, trajectory_id="untrained"))
    with closing(KafkaRolloutTransport(training.run_id)) as transport:
        assert [received.event.trajectory_id for received in transport.open(saved)] == ["untrained"]
    with closing(KafkaRolloutTransport(training.run_id)) as transport:
        assert transport.open(dict.fromkeys(saved, 10**12)) == []
        assert max(transport.offsets().values()) < 10**12


def test_two_ranks_make_the_update_of_one(training):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = "train gym --env Pendulum-v1 --steps 1536 --rollout-steps 64 --epochs 2 --minibatch 127 --device cpu"
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    first, second = (training.start(*command.split(), **shared, RANK=rank, LOCAL_RANK=rank) for rank in "01")
    assert result(first)["metrics"]["updates"] == 6
    assert result(second) is None
    settings = GymSettings(env="Pendulum-v1", rollout_steps=64, ppo=PPOSettings(epochs=2, minibatch=127, anneal=False))
    training.check_weights_follow_from_the_batch_log(settings, tolerance=1e-4)
