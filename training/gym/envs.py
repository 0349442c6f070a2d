"""Gymnasium environments, and the shape of the network that suits one. No torch."""

from __future__ import annotations

import ast
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from trainwire.errors import TrainwireError


@dataclass(frozen=True)
class PolicyShape:
    """The sizes of a policy's input and output, and of the hidden layers of `ActorCritic`."""

    observations: int
    actions: int  # the number of logits, or of dimensions if `continuous`
    continuous: bool
    hidden: tuple[int, ...] = (64, 64)
    choices: tuple[int, ...] = ()  # of each part of a MultiDiscrete

    @classmethod
    def of(cls, env: gymnasium.Env[Any, Any], hidden: Sequence[int] = (64, 64)) -> PolicyShape:
        acted = env.action_space
        choices = tuple(acted.nvec.flatten().tolist()) if isinstance(acted, spaces.MultiDiscrete) else ()
        sizes = spaces.flatdim(env.observation_space), spaces.flatdim(acted)
        return cls(*sizes, isinstance(acted, spaces.Box), tuple(hidden), choices)

    @property
    def parts(self) -> list[slice]:
        """The logits of each choice that an action makes."""
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.choices or [self.actions])])]

    @property
    def action_shape(self) -> list[int]:
        return [self.actions] if self.continuous else [len(self.choices)] if self.choices else []

    def check_choices(self, actions: NDArray[Any]) -> None:
        """Raise ValueError for discrete actions, [B, ...], that the environment lacks."""
        for column, part in zip(actions.reshape(-1, len(self.parts)).T, self.parts, strict=True):
            if ((column < 0) | (column >= part.stop - part.start) | (column % 1 != 0)).any():
                raise ValueError(f"its actions must be whole numbers from 0 to {part.stop - part.start - 1}")


def allow_local_imports() -> None:
    """The working folder goes last on the path, so that it hides nothing installed."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)


def make_env(env_id: str, env_args: Sequence[str] = ()) -> gymnasium.Env[Any, Any]:
    """The environment, with flat observations. `module:Name-v0` imports a module that registers it."""
    module, colon, _ = env_id.rpartition(":")
    if colon and not all(part.isidentifier() for part in module.split(".")):
        raise TrainwireError(f"cannot make the environment {env_id!r}: give ID or MODULE:ID, as in my_envs:Maze-v0")
    if colon:
        allow_local_imports()
    if len(keywords := dict(map(_keyword, env_args))) < len(env_args):
        raise TrainwireError(f"--env-args has a name twice, in {' '.join(env_args)}")
    # Without arguments, any other error is a fault in the environment's code, and its traceback is needed.
    refusals = Exception if env_args else (gymnasium.error.Error, ImportError)
    try:
        env = gymnasium.make(env_id, **{"disable_env_checker": True} | keywords)
    except refusals as error:
        given = f" with {' '.join(env_args)}: {type(error).__name__}" if env_args else ""
        raise TrainwireError(f"cannot make the environment {env_id!r}{given}: {error}") from error
    seen, acted = env.observation_space, env.action_space
    is_continuous = isinstance(acted, spaces.Box) and acted.low.dtype.kind == "f"
    if not (is_continuous or isinstance(acted, spaces.Discrete | spaces.MultiDiscrete)):
        raise TrainwireError(
            f"{env_id} has the actions {acted}; only Discrete, MultiDiscrete and a Box of floats are supported"
        )
    if not seen.is_np_flattenable:
        raise TrainwireError(f"{env_id} has the observations {seen}, which do not flatten to a vector")
    if isinstance(seen, spaces.Box) and len(seen.shape) == 1:
        return env
    return gymnasium.wrappers.FlattenObservation(env)


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.isidentifier()):
        raise TrainwireError(f"--env-args takes NAME=VALUE, as in gravity=-5.0, not {text!r}")
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return name, read(value)
    return name, value


def observation_scale(env: gymnasium.Env[Any, Any]) -> NDArray[np.float32] | None:
    """What brings each whole number of a Box, such as a pixel, within -1 and 1. None if there is none to scale.

    Each factor is a power of two, so it moves between the input and the first layer's weights with no rounding.
    """
    factors = []
    for space in observation_parts(env):
        factor = np.ones(spaces.flatdim(space))
        if isinstance(space, spaces.Box) and space.high.dtype.kind in "iu":
            bound = np.maximum(np.abs(space.low.astype(float)), space.high).flatten().clip(min=1)
            factor = np.where(bound <= 2**16, 0.5 ** np.ceil(np.log2(bound)), 1)  # a larger one stands for "no bound"
        factors.append(factor)
    scale = np.concatenate(factors).astype(np.float32)
    return scale if (scale != 1).any() else None


def observation_dtype(env: gymnasium.Env[Any, Any]) -> np.dtype[Any]:
    """How observations are stored: as bytes if every Box is of uint8 or bool, since other spaces flatten to 0 and 1."""
    boxes = {
        str(space.dtype)
        for space in observation_parts(env)
        if isinstance(space, spaces.Box | spaces.Text | spaces.OneOf)
    }
    return np.dtype(np.uint8 if boxes and boxes <= {"uint8", "bool"} else np.float32)


def is_image(space: gymnasium.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) >= 3


def unflattened_space(env: gymnasium.Env[Any, Any]) -> gymnasium.Space[Any]:
    return (env.env if isinstance(env, gymnasium.wrappers.FlattenObservation) else env).observation_space


def observation_parts(env: gymnasium.Env[Any, Any]) -> list[gymnasium.Space[Any]]:
    """In the order in which they are flattened."""
    return _leaves(unflattened_space(env))


def _leaves(space: gymnasium.Space[Any]) -> list[gymnasium.Space[Any]]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    parts = space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces
    return [leaf for part in parts for leaf in _leaves(part)]


def env_actions(space: gymnasium.Space[Any], actions: np.ndarray[Any, Any]) -> Sequence[Any]:
    """A batch of the policy's actions as the environment takes them."""
    if isinstance(space, spaces.Box):
        shaped = actions.reshape(-1, *space.shape)
        return list(np.minimum(np.maximum(shaped, space.low), space.high).astype(space.dtype, copy=False))
    if isinstance(space, spaces.MultiDiscrete):
        return list((actions.reshape(-1, *space.shape) + space.start).astype(space.dtype))
    assert isinstance(space, spaces.Discrete)
    return list((actions + space.start).tolist())
