"""The learner's decisions, in one process, with rollouts altered on their way to it."""

import json
import math
import sys
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

from trainwire.cli.main import main
from trainwire.errors import TrainwireError
from trainwire.schemas import Trajectory
from trainwire.training.checkpoints import load_checkpoint
from trainwire.training.gym.learner import GymLearner
from trainwire.training.gym.recipe import GymSettings
from trainwire.training.ppo.recipe import PPOSettings
from trainwire.workers.ppo.assignments import Dispatcher
from trainwire.workers.ppo.learner import LearnerLoop
from trainwire.workers.ppo.transport import LocalRolloutTransport
from trainwire.workers.reporting import ReportSettings, reporting

SMALL = GymSettings(env="CartPole-v1", steps=96, rollouts=2, rollout_steps=16, ppo=PPOSettings(epochs=1))


class AlteringTransport(LocalRolloutTransport):
    def __init__(self, alter):
        super().__init__("run")
        self.alter = alter

    def poll(self):
        return [replace(received, event=event) for received in super().poll() for event in self.alter(received.event)]


@contextmanager
def loop(folder, transport=None, settings=SMALL, max_staleness=0):
    with reporting(ReportSettings(run_id="run", output=folder, progress=False), {}) as reporter:
        yield LearnerLoop(
            GymLearner(settings),
            settings.plan(),
            transport or LocalRolloutTransport("run"),
            reporter,
            max_staleness,
            10,
        )


def train(folder, *arguments, **options):
    with loop(folder, *arguments, **options) as learning:
        learning.run()
    return [json.loads(line) for line in (folder / "batches.jsonl").read_text().splitlines()]


def poisoned(rollout):
    columns = Trajectory.from_arrays(rollout.arrays() | {"rewards": np.full(16, np.nan, "f4")}).columns
    return replace(rollout, columns=columns)


@pytest.mark.parametrize(
    ("reason", "alter"),
    [
        ("surplus", lambda rollout: [rollout, rollout]),
        ("stale", lambda rollout: [replace(rollout, policy_version=0)]),
        ("invalid", lambda rollout: [poisoned(rollout)]),
        ("invalid", lambda rollout: [replace(rollout, metadata=rollout.metadata | {"episode_returns": 3})]),
        ("unordered", lambda rollout: [replace(rollout, metadata={}), rollout]),
        ("unordered", lambda rollout: [replace(rollout, policy_version=9)]),
    ],
)
def test_a_drop_is_recorded_with_its_reason_and_the_batch_is_still_filled(tmp_path, reason, alter):
    alterations = iter([None, None, alter])
    batch_log = train(
        tmp_path, AlteringTransport(lambda rollout: (next(alterations, None) or (lambda r: [r]))(rollout))
    )
    assert [drop["reason"] for line in batch_log for drop in line["dropped"]] == [reason]
    assert [len(line["trained"]) for line in batch_log] == [0, 2, 2, 2]
    assert load_checkpoint(tmp_path).state["ledger"]["drops"][reason] == 1


def test_an_environment_that_only_gives_nan_ends_the_run(tmp_path):
    with pytest.raises(TrainwireError, match="rewards hold NaN"):
        train(tmp_path, AlteringTransport(lambda rollout: [poisoned(rollout)]))


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    with pytest.raises(TrainwireError, match="Version 0 is safe"):
        train(tmp_path, settings=replace(SMALL, ppo=PPOSettings(lr=math.inf, epochs=1)))
    assert all(tensor.isfinite().all() for tensor in load_checkpoint(tmp_path).weights().values())


def test_a_batch_log_line_without_its_checkpoint_is_cut_off(tmp_path):
    train(tmp_path)
    (tmp_path / "v00000003").rename(tmp_path / ".draft")  # as a kill just before the rename leaves it
    assert [line["version"] for line in train(tmp_path)] == [0, 1, 2, 3]


def test_a_finished_run_goes_on_with_more_steps_but_not_as_another_model(tmp_path):
    train(tmp_path)
    assert len(train(tmp_path, settings=replace(SMALL, steps=128))) == 5
    with pytest.raises(TrainwireError, match=r"its hidden is \[64, 64\], not \[8\]"):
        train(tmp_path, settings=replace(SMALL, hidden=(8,)))


def test_a_seed_gives_the_same_weights(tmp_path):
    for name in "ab":
        train(tmp_path / name)
    torch.testing.assert_close(*(load_checkpoint(tmp_path / name).weights() for name in "ab"), atol=0, rtol=0)


def test_indices_are_shared_and_those_of_a_timed_out_actor_move():
    dispatcher = Dispatcher(["a", "b", "spare"], timeout=10, now=0)
    dispatcher.set_open([0, 1])
    assert dispatcher.assign(100)
    assert dispatcher.remove_timed_out(105) == []  # the wait for work does not count
    dispatcher.on_rollout("a", 106)
    dispatcher.set_open([1])
    assert dispatcher.remove_timed_out(111) == ["b"]
    assert dispatcher.assign(111)
    assert dispatcher.indices_of("a") == [1]


def test_a_new_process_has_longer_for_its_first_rollout():
    dispatcher = Dispatcher(["slow", "hung", "old"], timeout=10, now=0, starting=["slow", "hung"])
    dispatcher.set_open([0, 1, 2])
    dispatcher.assign(0)
    assert dispatcher.remove_timed_out(30) == ["old"]
    dispatcher.on_rollout("slow", 65)
    assert dispatcher.remove_timed_out(71) == ["hung"]
    dispatcher.on_rollout("old", 76)
    assert dispatcher.remove_timed_out(76) == ["slow"]


def test_the_last_actor_is_never_removed():
    dispatcher = Dispatcher(["a", "b"], timeout=10, now=0)
    dispatcher.set_open([0, 1])
    dispatcher.assign(0)
    assert len(dispatcher.remove_timed_out(1000)) == len(dispatcher.actors) == 1


def test_without_a_stack_cartpole_is_learnt_in_one_process_and_the_user_is_told(tmp_path, capsys):
    assert main(["train", "gym", "--env", "CartPole-v1", "--steps", "40000", "--output", str(tmp_path), "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out.splitlines()[-1])["metrics"]["eval_return"] >= 400
    assert "rollouts are not kept" in printed.err


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ("CartPol-v1", "Did you mean: `CartPole`"),
        ("no_such_module:Maze-v0", "No module named"),
        ("envs/maze.py:Maze-v0", "MODULE:ID"),
        ("a:b:c", "MODULE:ID"),
    ],
)
def test_an_unknown_environment_is_named(tmp_path, capsys, monkeypatch, env, advice):
    monkeypatch.setattr(sys, "path", [*sys.path])
    assert main(["train", "gym", "--env", env, "--output", str(tmp_path)]) == 2
    assert advice in capsys.readouterr().err


def test_an_environment_is_found_in_the_working_folder(tmp_path, monkeypatch):
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    (tmp_path / "my_poles.py").write_text(f"import gymnasium\ngymnasium.register('MyPole-v0', {entry!r})\n")
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.chdir(tmp_path)
    assert len(train(tmp_path, settings=replace(SMALL, env="my_poles:MyPole-v0"))) == 4
