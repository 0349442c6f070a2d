"""Evaluation and rollout collection. An MLP runs in NumPy, since torch's overhead per call would dominate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from trainwire.errors import TrainwireError
from trainwire.schemas import Trajectory
from trainwire.training.gym.envs import (
    PolicyShape,
    env_actions,
    is_image,
    make_env,
    observation_dtype,
    observation_parts,
    unflattened_space,
)

if TYPE_CHECKING:
    from trainwire.training.gym.networks import PublishedModule

EVALUATION_SEED = 1_000_000
MAX_EPISODE_STEPS = 10_000  # for an environment with no time limit of its own
BOOTSTRAP = "bootstrap/observations"


def bootstrap_steps(terminated: NDArray[Any], truncated: NDArray[Any]) -> NDArray[Any]:
    """A mask over [..., T]: the steps whose next observation is needed, and is not the next row of `observations`."""
    steps: NDArray[Any] = truncated & ~terminated
    steps[..., -1] = True
    return steps


class _NumpyMLP:
    """The actor half of `ActorCritic`."""

    def load(self, weights: Mapping[str, Any]) -> None:
        count = sum(name.startswith("actor.") for name in weights) // 2
        if not count:
            raise TrainwireError("these weights are not those of a Gymnasium MLP")
        self.layers = [
            (_array(weights[f"actor.{i}.weight"]).T.copy(), _array(weights[f"actor.{i}.bias"])) for i in range(count)
        ]

    def __call__(self, observations: NDArray[Any]) -> NDArray[Any]:
        values = observations
        for weight, bias in self.layers[:-1]:
            values = np.tanh(values.dot(weight) + bias)
        weight, bias = self.layers[-1]
        return np.asarray(values.dot(weight) + bias)


class ActingPolicy:
    """Chooses actions for raw, flat observations, from published weights."""

    def __init__(self, env: gymnasium.Env[Any, Any], name: str, seed: int = 0) -> None:
        self.shape, self._env_id = PolicyShape.of(env), env.spec.id if env.spec else "the environment"
        self._parts = self.shape.parts
        if name == "mlp":
            self.outputs: _NumpyMLP | PublishedModule = _NumpyMLP()  # logits or means, [B, actions]
        else:
            from trainwire.training.gym import networks

            self.outputs = networks.PublishedModule(networks.make_policy(env, name, seed=seed), name)

    def load(self, weights: Mapping[str, Any]) -> None:
        """From tensors on the CPU, or for an MLP also from arrays."""
        self.outputs.load(weights)
        if isinstance(self.outputs, _NumpyMLP):
            layers, shape = self.outputs.layers, self.shape
            found = len(layers[0][0]), len(layers[-1][1]), "log_std" in weights
            if found != (needed := (shape.observations, shape.actions, shape.continuous)):
                raise TrainwireError(
                    f"the policy does not fit {self._env_id}: its inputs, outputs and whether its actions are "
                    f"continuous are {found}, and must be {needed}"
                )
        self._log_std = _array(weights["log_std"]) if self.shape.continuous else np.zeros(0, np.float32)

    def noise(self, random: np.random.Generator, *batch: int) -> NDArray[Any]:
        """What to add to the outputs so that `choose` samples. Drawing for many steps at once is cheaper."""
        size = (*batch, self.shape.actions)
        drawn = (
            random.standard_normal(size) * np.exp(self._log_std) if self.shape.continuous else random.gumbel(size=size)
        )
        return drawn.astype(np.float32)

    def choose(self, outputs: NDArray[Any]) -> NDArray[Any]:
        if self.shape.choices:
            return np.stack([outputs[..., part].argmax(-1) for part in self._parts], -1)
        return outputs if self.shape.continuous else np.asarray(outputs.argmax(-1))

    def log_probs(self, outputs: NDArray[Any], actions: NDArray[Any]) -> NDArray[Any]:
        if self.shape.continuous:
            scaled = (actions - outputs) / np.exp(self._log_std)
            return np.asarray((-0.5 * scaled**2 - self._log_std - 0.5 * math.log(2 * math.pi)).sum(-1))
        totals = sum(np.logaddexp.reduce(outputs[..., part], axis=-1) for part in self._parts)
        taken = actions.reshape(*outputs.shape[:-1], -1) + [part.start for part in self._parts]
        return np.asarray(np.take_along_axis(outputs, taken, -1).sum(-1) - totals)


def evaluate(
    weights: Mapping[str, Any],
    env_id: str,
    episodes: int = 20,
    *,
    env_args: Sequence[str] = (),
    policy_name: str = "mlp",
    policy_seed: int = 0,
) -> list[float]:
    """The return of each episode, taking the likeliest action. Episode `i` starts from `EVALUATION_SEED + i`."""
    returns = []
    with closing(make_env(env_id, env_args)) as env:
        policy = ActingPolicy(env, policy_name, policy_seed)
        policy.load(weights)
        for episode in range(episodes):
            observation, total = env.reset(seed=EVALUATION_SEED + episode)[0], 0.0
            for _ in range((env.spec and env.spec.max_episode_steps) or MAX_EPISODE_STEPS):
                chosen = policy.choose(policy.outputs(np.array(observation, np.float32)[None]))
                observation, reward, terminated, truncated, _ = env.step(env_actions(env.action_space, chosen)[0])
                total += float(reward)
                if terminated or truncated:
                    break
            returns.append(total)
    return returns


def _array(values: Any) -> NDArray[Any]:
    return np.asarray(values).astype(np.float32)  # a copy: the learner changes its tensors in place


class _EnvCopy:
    """An environment whose episode continues from one rollout to the next."""

    def __init__(self, env: gymnasium.Env[Any, Any], seed: int) -> None:
        self.env = env
        self.observation = self.env.reset(seed=seed)[0]
        self.reward, self.length = 0.0, 0


class GymActor:
    """Collects rollouts from copies of an environment, stepped together so that they share each forward pass."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._seed, self._steps = settings["seed"], settings["rollout_steps"]
        self._policy_name, env_args = settings.get("policy") or "mlp", settings.get("env_args") or []
        self._make_env = partial(make_env, settings["env"], env_args)
        self._copies: list[_EnvCopy] = []
        self._metadata: dict[str, Any] = {"env": settings["env"]} | ({"env_args": env_args} if env_args else {})
        with closing(self._make_env()) as env:
            self._policy, self._dtype = ActingPolicy(env, self._policy_name, self._seed), observation_dtype(env)
            if self._dtype == np.uint8:
                self._metadata["observation_max"] = int(env.observation_space.high.max())  # type: ignore[attr-defined]
            if len(shape := unflattened_space(env).shape or ()) > 1:
                self._metadata["observation_shape"] = list(map(int, shape))
            self._stores_once = self._dtype == np.uint8 or any(map(is_image, observation_parts(env)))

    def load(self, weights: bytes) -> None:
        # NumPy lacks some dtypes that a module may have, and an actor of an MLP never imports torch.
        reader = import_module("safetensors.numpy" if self._policy_name == "mlp" else "safetensors.torch")
        self._policy.load(reader.load(weights))

    def collect(self, indices: Sequence[int]) -> Iterator[Trajectory]:
        policy, steps, count = self._policy, self._steps, len(indices)
        random = np.random.default_rng([self._seed, indices[0]])
        while len(self._copies) < count:
            self._copies.append(_EnvCopy(self._make_env(), int(random.integers(2**31))))
        copies, space = self._copies[:count], self._copies[0].env.action_space

        observations = np.empty((steps + 1, count, policy.shape.observations), self._dtype)
        observations[0] = [copy.observation for copy in copies]
        noise = policy.noise(random, steps, count)
        outputs = np.empty_like(noise)
        rewards = []
        terminated, truncated = np.zeros((2, steps, count), bool)
        final_observations = {}  # where an episode ended, `observations` holds the next one's start
        episodes: list[dict[str, list[float]]] = [{"episode_returns": [], "episode_lengths": []} for _ in copies]
        for step in range(steps):
            outputs[step] = output = policy.outputs(observations[step].astype(np.float32, copy=False))
            following = observations[step + 1]
            for index, action in enumerate(env_actions(space, policy.choose(output + noise[step]))):
                copy = copies[index]
                following[index], reward, ended, cut, _ = copy.env.step(action)
                rewards.append(reward := float(reward))
                copy.reward += reward
                copy.length += 1
                if ended or cut:
                    terminated[step, index], truncated[step, index] = ended, cut
                    final_observations[step, index] = following[index].copy()
                    episodes[index]["episode_returns"].append(copy.reward)
                    episodes[index]["episode_lengths"].append(copy.length)
                    following[index], copy.reward, copy.length = copy.env.reset()[0], 0.0, 0

        reached = observations[1:].copy()
        for place, observation in final_observations.items():
            reached[place] = observation
        actions = policy.choose(outputs + noise)
        columns = {
            "observations": observations[:-1],
            "actions": actions,
            "log_probs": policy.log_probs(outputs, actions),
            "rewards": np.array(rewards, np.float32).reshape(steps, count),
            "terminated": terminated,
            "truncated": truncated,
        }
        for index, copy in enumerate(copies):
            copy.observation = observations[-1, index]
            arrays = {name: column[:, index] for name, column in columns.items()}
            if self._stores_once:
                arrays[BOOTSTRAP] = reached[bootstrap_steps(arrays["terminated"], arrays["truncated"]), index]
            else:
                arrays["next_observations"] = reached[:, index]
            yield Trajectory.from_arrays(arrays, metadata=self._metadata | episodes[index])
