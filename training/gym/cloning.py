"""Behaviour cloning: the SFT loop on the actions of a run's best episodes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainwire.errors import TrainwireError
from trainwire.schemas import Trajectory
from trainwire.training.gym.actor import BOOTSTRAP
from trainwire.training.gym.envs import PolicyShape
from trainwire.training.gym.policy import Policy


@dataclass(frozen=True)
class Demonstrations:
    """The observations and actions selected for cloning."""

    observations: Tensor  # [N, observations], as stored: uint8 or float32
    actions: Tensor  # [N, *action_shape]
    metrics: dict[str, float]

    def batch(self, indices: list[int], normalize: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        rows = torch.tensor(indices)
        return normalize(self.observations[rows]), self.actions[rows]


@dataclass
class _Piece:
    """The part of one episode that one trajectory holds."""

    observations: NDArray[Any]
    actions: NDArray[Any]
    version: int  # of the policy
    episode_return: float = math.nan  # of the whole episode, if it ends here and that is known
    ends_episode: bool = False
    starts_at: bytes | None = field(default=None, repr=False)  # set if it may continue another trajectory
    stops_at: bytes | None = field(default=None, repr=False)  # set if it may continue in another


def cloning_loss(policy: Policy, batch: tuple[Tensor, Tensor]) -> tuple[Tensor, int]:
    log_probs = policy(*batch)[0]
    return -log_probs.sum(), len(log_probs)


def select(
    trajectories: Iterable[Trajectory], shape: PolicyShape, best: float, min_return: float | None
) -> Demonstrations:
    """The steps of the episodes that reach `min_return`; without one, of the `best` share, ties included."""
    pieces = [piece for trajectory in trajectories for piece in _pieces(trajectory, shape)]
    episodes = [episode for episode in _episodes(pieces) if not math.isnan(episode[-1].episode_return)]
    returns = np.array([episode[-1].episode_return for episode in episodes])
    chosen = pieces
    if min_return is not None or best < 1:
        if not episodes:
            raise TrainwireError("no finished episode has a return to choose by; --best 1 clones every step")
        if min_return is None:
            scores = _scores([episode[-1].version for episode in episodes], returns)
            passed = scores >= np.quantile(scores, 1 - best, method="higher")
        elif not (passed := returns >= min_return).any():
            raise TrainwireError(
                f"no episode has a return of {min_return:g} or more: the best of {len(returns)} got {returns.max():g}"
            )
        chosen, returns = [piece for episode in compress(episodes, passed) for piece in episode], returns[passed]
    if not chosen:
        raise TrainwireError("the trajectories have no steps to clone")
    observations = torch.from_numpy(np.concatenate([piece.observations for piece in chosen]))
    metrics = {
        "replayed_steps": sum(len(piece.actions) for piece in pieces),
        "cloned_steps": len(observations),
        "cloned_episodes": len(returns),
    } | ({"cloned_return": float(returns.mean())} if len(returns) else {})
    return Demonstrations(observations, torch.from_numpy(np.concatenate([piece.actions for piece in chosen])), metrics)


def _scores(versions: Sequence[int], returns: NDArray[Any]) -> NDArray[Any]:
    """For each episode, the mean return of the policy version that ended it; its own, if one played them all.

    The best single episodes are often those with a lucky start, and a clone of those never sees a hard one.
    """
    distinct, groups = np.unique(versions, return_inverse=True)
    if len(distinct) == 1:
        return returns
    means: NDArray[Any] = np.bincount(groups, returns) / np.bincount(groups)
    return means[groups]


def _pieces(trajectory: Trajectory, shape: PolicyShape) -> list[_Piece]:
    version = trajectory.policy_version
    try:
        arrays = _arrays(trajectory)
        observations, actions = _checked(arrays, shape)
        count = len(actions)
        ended = np.zeros(count, bool)
        flags = [arrays[name].reshape(count) != 0 for name in ("terminated", "truncated") if name in arrays]
        ended[:] = np.any(flags, axis=0) if flags else np.arange(count) == count - 1  # with no flags, one episode
        ends = (np.flatnonzero(ended) + 1).tolist()
        # An actor's rollout can begin in mid-episode, so the actor reports each whole episode's return.
        returns = trajectory.metadata.get("episode_returns")
        if returns is None:
            rewards = arrays.get("rewards", np.full(count, math.nan))
            returns = [part.sum() for part in np.split(rewards, ends)[: len(ends)]]
        if len(returns) != len(ends):
            raise ValueError(f"it ends {len(ends)} episodes, and its metadata has {len(returns)} episode_returns")
        pieces = [
            _Piece(observations[start:end], actions[start:end], version, float(total), ends_episode=True)
            for start, end, total in zip([0, *ends], ends, returns, strict=False)
        ]
    except (ValueError, TypeError) as error:
        raise TrainwireError(f"cannot clone the trajectory {trajectory.trajectory_id!r}: {error}") from error
    if (start := max(ends, default=0)) < count:
        following = arrays.get(BOOTSTRAP, arrays.get("next_observations", observations[:0]))
        reached = following[-1].astype(np.float32).tobytes() if len(following) else None
        pieces.append(_Piece(observations[start:], actions[start:], version, stops_at=reached))
    if pieces:
        pieces[0].starts_at = observations[0].astype(np.float32).tobytes()
    return pieces


def _arrays(trajectory: Trajectory) -> dict[str, NDArray[Any]]:
    steps = trajectory.steps
    if trajectory.columns or not steps:
        return trajectory.arrays()
    return {
        "observations": np.array([step.state for step in steps], np.float32),
        "actions": np.array([step.action for step in steps]),
        "rewards": np.array([step.reward for step in steps], float),
        "terminated": np.array([step.done for step in steps], bool),
    }


def _checked(arrays: dict[str, NDArray[Any]], shape: PolicyShape) -> tuple[NDArray[Any], NDArray[Any]]:
    if not {"observations", "actions"} <= arrays.keys():
        raise ValueError(f"it needs observations and actions, and has {', '.join(arrays) or 'no columns'}")
    observations, actions = arrays["observations"], arrays["actions"]
    widths = {"observations": shape.observations, "actions": math.prod(shape.action_shape)}
    for name, width in widths.items():
        if math.prod(arrays[name].shape[1:]) != width:
            raise ValueError(
                f"its {name} have the shape {list(arrays[name].shape)}, and the environment's have {width} values"
            )
        if not np.isfinite(arrays[name]).all():
            raise ValueError(f"its {name} hold NaN or infinity")
    observations = observations.reshape(-1, shape.observations)
    if observations.dtype != np.uint8:
        observations = observations.astype(np.float32)
    if shape.continuous:
        return observations, actions.reshape(-1, shape.actions).astype(np.float32)
    shape.check_choices(actions)
    return observations, actions.reshape(-1, *shape.action_shape).astype(np.int64)


def _episodes(pieces: Sequence[_Piece]) -> Iterator[list[_Piece]]:
    """The pieces of each finished episode, in order: one stops at the very observation that the next starts at.

    Where observations repeat, as on a grid, that proves nothing, and the earlier piece is left out.
    """
    starts, stops = Counter(piece.starts_at for piece in pieces), Counter(piece.stops_at for piece in pieces)
    before = {key: piece for piece in pieces if (key := piece.stops_at) and starts[key] == stops[key] == 1}
    for last in (piece for piece in pieces if piece.ends_episode):
        episode = [last]
        while (key := episode[-1].starts_at) in before:
            episode.append(before.pop(key))
        yield episode[::-1]
