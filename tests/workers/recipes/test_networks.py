"""`--policy`, `--env-args`, MultiDiscrete actions and normalised observations, from training to cloning."""

import json
import sys
import uuid
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import trainwire
from trainwire.cli.main import main
from trainwire.schemas import Trajectory
from trainwire.schemas.codec import encode
from trainwire.training.checkpoints import load_checkpoint, pack_weights, save_checkpoint
from trainwire.training.gym.actor import BOOTSTRAP, ActingPolicy, GymActor
from trainwire.training.gym.envs import make_env
from trainwire.training.gym.learner import GymLearner
from trainwire.training.gym.networks import CNN, make_policy
from trainwire.training.gym.normalizer import ObservationNormalizer
from trainwire.training.gym.recipe import GymSettings
from trainwire.training.ppo.recipe import PPOSettings

ENV = "test_networks:Dials-v0"


class Dials(gymnasium.Env):
    """Each of two dials earns `pay` at the position shown: in a picture, in numbers far from 0, or in both."""

    action_space = spaces.MultiDiscrete([2, 3], start=[-1, 5])

    def __init__(self, view="numbers", pay=1):
        parts = {"picture": spaces.Box(0, 255, (10, 10, 3), np.uint8), "numbers": spaces.Box(0, 2000, (2,))}
        self.view, self.pay, self.observation_space = view, pay, parts.get(view) or spaces.Dict(parts)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted, picture = self.np_random.integers([2, 3]), self.np_random.integers(30, size=(10, 10, 3))
        picture[3 * self.wanted[0], :, 0] = picture[:, 3 * self.wanted[1], 1] = 255
        numbers = 1000 + 20 * self.wanted + self.np_random.random(2)
        parts = {"picture": picture.astype(np.uint8), "numbers": numbers.astype(np.float32)}
        return parts.get(self.view, parts), {}

    def step(self, action):
        assert action in self.action_space
        reward = self.pay * float((action == self.wanted + self.action_space.start).sum())
        return self.reset()[0], reward, False, False, {}


if "Dials-v0" not in gymnasium.registry:  # `--env MODULE:ID` imports this file again, under another name
    gymnasium.register("Dials-v0", Dials, max_episode_steps=10)


class Awkward(nn.Module):
    """For a Dict. It has dropout, batch statistics, a lazy layer, and frozen and unsaved random numbers."""

    def __init__(self, observation_space, action_space):
        super().__init__()
        self.register_buffer("projection", torch.randn(3, 4), persistent=False)
        self.frozen = nn.Linear(2, 16).requires_grad_(False)
        layers = nn.LazyLinear(32), nn.BatchNorm1d(32), nn.Tanh(), nn.Dropout(0.5)
        self.layers = nn.Sequential(*layers, nn.Linear(32, spaces.flatdim(action_space) + 1))

    def forward(self, seen):
        features = (seen["picture"] @ self.projection).flatten(1), self.frozen(seen["numbers"])
        outputs = self.layers(torch.cat(features, 1))
        return outputs[:, :-1], outputs[:, -1]


class NoValues(nn.Linear):
    def __init__(self, observation_space, action_space):
        super().__init__(2, 5)


@pytest.fixture(autouse=True)
def _importable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parent)


def train(capsys, words):
    code = main(["train", *words.split(), "--json", "--no-progress"])
    out, err = capsys.readouterr()
    return json.loads(out.splitlines()[-1]) if code == 0 else err


def collect(settings, learner, indices):
    actor = GymActor(settings.plan().settings)
    actor.load(pack_weights(learner.weights()))
    return list(actor.collect(indices))


def test_numbers_far_from_0_are_learnt_only_when_normalised(capsys):
    words = f"gym --env {ENV} --steps 4096 --rollout-steps 32 --lr 3e-3"
    assert train(capsys, words)["metrics"]["eval_return"] > 16  # of 20; chance is 8.3
    assert train(capsys, f"{words} --no-normalize-observations")["metrics"]["eval_return"] < 12


def test_the_statistics_of_all_batches_keep_a_0_that_is_in_range_and_bound_a_rare_value():
    env = gymnasium.make("CartPole-v1")
    noise = torch.randn(1000, 4, generator=torch.Generator().manual_seed(0))
    seen = noise * torch.tensor([5, 0.01, 0, 0]) + torch.tensor([-50, 0.01, 7, 0])
    seen[3, 3] = 1
    normalizer = ObservationNormalizer(env, running=True)
    for batch in seen.split(300):
        normalizer.update(batch)
    found = normalizer(seen)
    shifted = seen[:, :2] - torch.tensor([seen[:, 0].max(), 0])
    torch.testing.assert_close(found[:, :2], shifted / shifted.square().mean(0).sqrt())
    assert (found[:, 2].abs().max(), found[3, 3]) == (0, pytest.approx(10))


@pytest.mark.parametrize(
    ("policy", "view"), [("mlp", "numbers"), ("cnn", "picture"), ("test_networks:Awkward", "both")]
)
def test_the_learner_finds_the_actors_log_probs_and_resumes_to_the_same_weights(tmp_path, policy, view):
    settings = GymSettings(env=ENV, env_args=(f"view={view}",), policy=policy, rollout_steps=16, seed=3)
    unbroken, resumed = GymLearner(settings), GymLearner(settings)
    for update in range(3):
        batch = collect(settings, unbroken, [2 * update, 2 * update + 1])
        unbroken.check(batch[0])
        saved = save_checkpoint(tmp_path, update, unbroken.weights(), optimizer=unbroken.state())
        assert unbroken.update(batch, 0)["train/log_prob_gap"] < 1e-4
    resumed.restore(saved.weights(), saved.optimizer())
    resumed.update(batch, 0)
    torch.testing.assert_close(resumed.weights(), unbroken.weights(), atol=0, rtol=0)


def test_frames_stored_once_train_as_frames_stored_twice_do():
    settings = GymSettings(env=ENV, env_args=("view=picture",), rollout_steps=256, ppo=PPOSettings(epochs=1))
    learners = GymLearner(settings), GymLearner(settings)
    (once,) = collect(settings, learners[0], [0])
    assert len(encode(once)) < 1.2 * 256 * 300

    actor = GymActor(settings.plan().settings)
    actor._stores_once = False
    actor.load(pack_weights(learners[1].weights()))
    (twice,) = actor.collect([0])
    for learner, rollout in zip(learners, (once, twice), strict=True):
        learner.check(rollout)
        learner.update([rollout], 0)
    torch.testing.assert_close(learners[0].weights(), learners[1].weights(), atol=0, rtol=0)
    with pytest.raises(ValueError, match=r"bootstrap/observations of <f4 and shape \[26, 300\]"):
        learners[0].check(Trajectory.from_arrays(once.arrays() | {BOOTSTRAP: once.arrays()[BOOTSTRAP][1:]}))


@pytest.mark.parametrize(
    ("shape", "first_filters"),
    [
        ((84, 84, 3), (32, 3, 8, 8)),
        ((4, 84, 84), (32, 4, 8, 8)),
        ((2, 36, 40, 3), (32, 6, 8, 8)),
        ((10, 10, 10), (16, 10, 3, 3)),
        ((7, 9), (16, 1, 3, 3)),
    ],
)
def test_the_cnn_finds_the_channels(shape, first_filters):
    network = CNN(spaces.Box(0, 1, shape), spaces.Discrete(5))
    assert network.torso[0].weight.shape == first_filters
    assert network(torch.zeros(2, *shape))[0].shape == (2, 5)


def test_the_deviation_starts_within_each_actions_range():
    env = Dials()
    env.action_space = spaces.Box(np.float32([-1, 0, -50, -np.inf, 3]), np.float32([1, 0.4, 50, np.inf, 3]))
    assert make_policy(env, "mlp").log_std.exp().tolist() == pytest.approx([0.5, 0.1, 1, 1, 1])


def test_environment_arguments_are_read_as_values():
    env = make_env("FrozenLake-v1", ["is_slippery=false", "desc=['SF','FG']", "max_episode_steps=7", "map_name=4x4"])
    assert env.spec.kwargs.items() >= {"is_slippery": False, "desc": ["SF", "FG"], "map_name": "4x4"}.items()
    assert env.spec.max_episode_steps == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-args pay", "takes NAME=VALUE"),
        ("--env-args pay=1 pay=2", "a name twice"),
        ("--env-args wage=1", "unexpected keyword argument 'wage'"),
        ("--policy lstm", "must be mlp, cnn or MODULE:CLASS"),
        ("--policy cnn", "needs a Box of images"),
        ("--policy missing:Net", "No module named 'missing'"),
        ("--policy test_networks:Dials", "subclass of torch.nn.Module"),
        ("--policy torch.nn:Conv2d", "must take (observation_space, action_space)"),
        ("--policy test_networks:NoValues", "logits of shape [2, 5] and values of shape [2], and it returned [2, 5]"),
    ],
)
def test_a_mistake_is_named(capsys, flags, message):
    assert message in train(capsys, f"gym --env {ENV} {flags}")


def test_the_manuals_network_trains_and_its_weights_need_no_trainwire(capsys, snippets, tmp_path):
    definition, use = snippets("docs/ppo.md", "python")[1:]
    Path("my_nets.py").write_text(definition)
    words = "gym --env CartPole-v1 --run-id own --rollout-steps 64 --steps 1024 --eval-episodes 1"
    result = train(capsys, f"{words} --policy my_nets:Net")
    names = {"checkpoint": result["checkpoint"], "env": (env := gymnasium.make("CartPole-v1"))}
    exec(definition + use, names)
    policy, seen = ActingPolicy(env, "my_nets:Net"), np.random.default_rng(0).normal(0, 0.2, (100, 4)).astype("f4")
    policy.load(names["weights"])
    chosen = policy.choose(policy.outputs(seen)).tolist()
    assert (list(map(names["act"], seen)), set(chosen)) == (chosen, {0, 1})

    assert "its policy is 'my_nets:Net', not None" in train(capsys, words)
    assert "its env_args is None" in train(capsys, f"{words} --policy my_nets:Net --env-args sutton_barto_reward=true")
    Path("my_nets.py").write_text(definition.replace("128", "32"))
    del sys.modules["my_nets"]
    assert "do not fit --policy my_nets:Net" in train(capsys, f"{words} --policy my_nets:Net")
    del sys.modules["my_nets"]


def test_a_cnn_learns_through_kafka_and_is_cloned_into_another_network(trainwire_stack, capsys):
    run_id = uuid.uuid4().hex
    words = f"gym --env {ENV} --env-args view=picture pay=2 --policy cnn --rollout-steps 32 --run-id {run_id}"
    assert train(capsys, f"{words} --steps 2048 --minibatch 64 --epochs 4")["metrics"]["eval_return"] > 28  # chance: 17
    rollout = next(trainwire.replay("trajectories", run_id=run_id))
    assert (rollout.columns["observations"].dtype, rollout.metadata["observation_shape"]) == ("|u1", [10, 10, 3])
    for policy in ("cnn", "mlp"):
        clone = f"clone --from-run {run_id} --env {ENV} --policy {policy} --max-steps 60 --batch-size 64"
        result = train(capsys, f"{clone} --run-id {run_id}-{policy}")
        assert result["metrics"]["eval_return"] > 20  # which needs the run's own `pay`
        assert ("observation_scale" in load_checkpoint(Path(result["checkpoint"])).weights()) == (policy == "cnn")
    assert train(capsys, f"{clone} --run-id {run_id}-mlp")["metrics"]["eval_return"] == result["metrics"]["eval_return"]
