"""PPO on batches of Gymnasium rollouts."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainwire.schemas import Trajectory
from trainwire.training.gym.actor import BOOTSTRAP, bootstrap_steps
from trainwire.training.gym.envs import make_env
from trainwire.training.gym.networks import load_weights, make_policy
from trainwire.training.gym.normalizer import ObservationNormalizer
from trainwire.training.gym.policy import ActorCritic, FlatAdam, NumpyBackprop
from trainwire.training.gym.recipe import GymSettings
from trainwire.training.ppo.update import PolicyScores, PPOUpdater, gae

EPISODES_AVERAGED = 100
EPISODE_FIELDS = ("episode_returns", "episode_lengths")  # in a rollout's metadata


class GymLearner:
    """Trains on normalised observations. The weights that it publishes take raw ones."""

    def __init__(self, settings: GymSettings, device: torch.device | str = "cpu") -> None:
        self._settings, self._device = settings, torch.device(device)
        with closing(make_env(settings.env, settings.env_args)) as env:
            self._policy = policy = make_policy(env, settings.policy, settings.hidden, settings.seed).to(device)
            self._normalizer = ObservationNormalizer(env, settings.normalize_observations and settings.policy != "cnn")
        in_numpy = isinstance(policy, ActorCritic) and self._device.type == "cpu" and settings.precision == "fp32"
        self._passes = NumpyBackprop(policy, settings.ppo) if in_numpy else None
        self._updater = PPOUpdater(
            self._policy.parameters(),
            self._score,
            settings.ppo,
            seed=settings.seed,
            micro_batch=None if in_numpy else settings.ppo.minibatch,
            optimizer=FlatAdam,
            backpropagate=self._passes.backpropagate if self._passes else None,
        )
        self._moments = [0.0, 0.0, 0.0]  # the count, sum and sum of squares of discounted returns
        self._episodes: deque[tuple[float, float]] = deque(maxlen=EPISODES_AVERAGED)
        steps, shape = settings.rollout_steps, policy.shape
        self._columns = {
            "observations": ("<f4", [steps, shape.observations]),
            "actions": ("<f4" if shape.continuous else "<i8", [steps, *shape.action_shape]),
            "log_probs": ("<f4", [steps]),
            "rewards": ("<f4", [steps]),
            "terminated": ("|b1", [steps]),
            "truncated": ("|b1", [steps]),
        }

    def check(self, rollout: Trajectory) -> None:
        arrays, shape = rollout.arrays(), self._policy.shape
        for name, (dtype, size) in self._columns.items():
            _check_column(arrays, name, dtype, size)
        if BOOTSTRAP in arrays:
            count = int(bootstrap_steps(arrays["terminated"], arrays["truncated"]).sum())
            _check_column(arrays, BOOTSTRAP, "<f4", [count, shape.observations])
        else:
            _check_column(arrays, "next_observations", *self._columns["observations"])
        if not shape.continuous:
            shape.check_choices(arrays["actions"])
        for name in EPISODE_FIELDS:
            found = rollout.metadata.get(name, [])
            if not (isinstance(found, list) and all(isinstance(value, int | float) for value in found)):
                raise ValueError(f"its {name} are not a list of numbers")

    def update(self, batch: Sequence[Trajectory], progress: float) -> dict[str, float]:
        rollouts = [rollout.arrays() for rollout in batch]
        arrays = {name: np.stack([rollout[name] for rollout in rollouts]) for name in self._columns}
        raw = torch.from_numpy(arrays["observations"]).flatten(0, 1)
        cut = bootstrap_steps(arrays["terminated"], arrays["truncated"])
        reached = [
            rollout[BOOTSTRAP] if BOOTSTRAP in rollout else rollout["next_observations"][steps]
            for rollout, steps in zip(rollouts, cut, strict=True)
        ]
        values = self._values(raw).reshape(cut.shape)
        next_values = np.roll(values, -1, 1)
        next_values[cut] = self._values(torch.from_numpy(np.concatenate(reached)))
        arrays["advantages"], arrays["returns"] = gae(
            arrays["rewards"] / self._reward_scale(arrays),
            values,
            next_values,
            arrays["terminated"],
            arrays["truncated"],
            gamma=self._settings.ppo.gamma,
            gae_lambda=self._settings.ppo.gae_lambda,
        )
        needed = ("actions", "log_probs", "advantages", "returns")
        rows = {name: torch.from_numpy(arrays[name]).flatten(0, 1).to(self._device) for name in needed}
        # For torch, frames stay bytes until their minibatch is scored.
        rows["observations"] = self._normalizer(raw) if self._passes else raw.to(self._device)
        metrics = self._updater.update(rows, progress)
        self._normalizer.update(raw)  # afterwards, so that the batch is scored as its actors scored it
        if spread := float(arrays["returns"].var()):
            metrics["train/explained_variance"] = 1 - float(arrays["advantages"].var()) / spread
        if self._policy.log_std is not None:
            metrics["train/std"] = float(self._policy.log_std.detach().exp().mean())
        return metrics | self._episode_metrics(batch)

    def hyperparameters(self) -> dict[str, float]:
        return {"lr": self._updater.settings.lr, "max_grad_norm": self._updater.settings.max_grad_norm}

    def set_hyperparameter(self, name: str, value: Any) -> None:
        self._updater.settings = replace(self._updater.settings, **{name: value})

    def weights(self) -> dict[str, Tensor]:
        return self._normalizer.publish(self._policy.state_dict())

    def state(self) -> dict[str, Any]:
        episodes = torch.tensor(list(self._episodes), dtype=torch.float64)
        state = {"updater": self._updater.state_dict(), "moments": self._moments, "episodes": episodes}
        return state | self._normalizer.state(self._policy.state_dict())

    def restore(self, weights: Mapping[str, Tensor], state: Any) -> None:
        load_weights(self._policy, self._normalizer.restore(weights, state), self._settings.policy)
        self._updater.load_state_dict(state["updater"])
        self._moments = list(state["moments"])
        self._episodes = deque(map(tuple, state["episodes"].tolist()), EPISODES_AVERAGED)

    def _score(self, rows: Mapping[str, Tensor]) -> PolicyScores:
        if self._passes:
            return PolicyScores(*self._passes(rows["observations"], rows["actions"]))
        with self._autocast():
            return PolicyScores(*self._policy(self._normalizer(rows["observations"]), rows["actions"]))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._settings.precision == "bf16")

    def _values(self, observations: Tensor) -> NDArray[Any]:
        critic, parts = self._passes or self._policy, observations.split(self._settings.ppo.minibatch)
        with torch.no_grad(), self._autocast():
            values = torch.cat([critic.value(self._normalizer(part.to(self._device))) for part in parts])
        return np.asarray(values.cpu())

    def _reward_scale(self, arrays: Mapping[str, NDArray[Any]]) -> float:
        """Keeps the critic's targets near 1 in any environment, so that one learning rate suits them all."""
        if not self._settings.scale_rewards:
            return 1.0
        rewards, zero = arrays["rewards"], np.zeros_like(arrays["rewards"])
        ends = arrays["terminated"], arrays["truncated"]
        returns = gae(rewards, zero, zero, *ends, gamma=self._settings.ppo.gamma, gae_lambda=1)[0].astype(float)
        added = returns.size, returns.sum(), np.square(returns).sum()
        count, total, squares = self._moments = [float(a + b) for a, b in zip(self._moments, added, strict=True)]
        variance = squares / count - (total / count) ** 2
        return math.sqrt(variance) if variance > 1e-8 * squares / count else 1.0

    def _episode_metrics(self, batch: Sequence[Trajectory]) -> dict[str, float]:
        for rollout in batch:
            returns, lengths = (rollout.metadata.get(name, ()) for name in EPISODE_FIELDS)
            self._episodes.extend(zip(returns, lengths, strict=False))
        if not self._episodes:
            return {}
        returns, lengths = zip(*self._episodes, strict=True)
        return {"rollout/ep_rew_mean": fmean(returns), "rollout/ep_len_mean": fmean(lengths)}


def _check_column(arrays: Mapping[str, NDArray[Any]], name: str, dtype: str, size: list[int]) -> None:
    allowed = (dtype, "|u1") if name.endswith("observations") else (dtype,)
    if name not in arrays or arrays[name].dtype.str not in allowed or list(arrays[name].shape) != size:
        raise ValueError(f"it needs a column {name} of {dtype} and shape {size}")
    if arrays[name].dtype.kind == "f" and not np.isfinite(arrays[name]).all():
        raise ValueError(f"its {name} hold NaN or infinity")
