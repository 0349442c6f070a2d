"""Observation normalisation. A network trains on normalised inputs, and is published as one that takes raw ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from trainwire.training.gym.envs import is_image, observation_parts, observation_scale

MAX_DEVIATIONS = 10.0
MIN_RELATIVE_SPREAD = 1e-3  # of a value's size: below it, float32 loses the difference from the shift
FIRST_LAYERS = [f"{network}.0.{part}" for network in ("actor", "critic") for part in ("weight", "bias")]


def _has_running_scale(space: gymnasium.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.low.dtype.kind == "f" and not is_image(space)


class ObservationNormalizer:
    """`(observations - shift) * scale`. Whole numbers have a fixed scale. If `running`, floats have a running one.

    A float is shifted only as far as brings 0 into the range seen so far, and divided by its root mean square.
    Subtracting the mean learns worse where 0 stands for upright or at rest, as it does in many control tasks.

    Nothing is clipped, so that the first layer of an MLP can absorb it. Instead, a scale is small enough to bring
    every value seen so far within `MAX_DEVIATIONS`.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], running: bool) -> None:
        floats = [np.full(spaces.flatdim(part), _has_running_scale(part)) for part in observation_parts(env)]
        self._floats = torch.from_numpy(np.concatenate(floats))
        self.shift, self.scale = torch.zeros(len(self._floats)), torch.ones(len(self._floats))
        if (fixed := observation_scale(env)) is not None:
            self.scale = torch.from_numpy(fixed)
        self._moments: Tensor | None = None  # the rows are count, mean, variance, lowest and highest
        if running and self._floats.any():
            empty = torch.tensor([0, 0, 0, torch.inf, -torch.inf], dtype=torch.float64)
            self._moments = empty[:, None].repeat(1, int(self._floats.sum()))

    @property
    def is_running(self) -> bool:
        return self._moments is not None

    @property
    def is_identity(self) -> bool:
        return not self.is_running and bool((self.scale == 1).all())

    def __call__(self, observations: Tensor) -> Tensor:
        """[B, observations], of any dtype and device, as float32."""
        centred = observations - self.shift.to(observations.device) if self.is_running else observations
        return centred * self.scale.to(observations.device)

    def update(self, observations: Tensor) -> None:
        if self._moments is None:
            return
        values = observations[:, self._floats].double()
        before, mean, variance, low, high = self._moments
        count, change = before + len(values), values.mean(0) - mean
        share = len(values) / count
        variance = (1 - share) * (variance + share * change**2) + share * values.var(0, correction=0)
        mean, low, high = mean + share * change, low.minimum(values.amin(0)), high.maximum(values.amax(0))
        self._moments = torch.stack([count, mean, variance, low, high])
        shift = torch.zeros_like(mean).clamp(low, high)
        furthest = (high - shift).maximum(shift - low)
        spread = (variance + (mean - shift) ** 2).sqrt().maximum(furthest / MAX_DEVIATIONS).where(high > low, 1.0)
        self.shift[self._floats] = shift.float()
        self.scale[self._floats] = 1 / spread.maximum(MIN_RELATIVE_SPREAD * shift.abs()).clamp(min=1e-8).float()

    def publish(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A policy's state dict for raw observations. An MLP absorbs the normalisation, and others carry it."""
        published = dict(weights)
        if FIRST_LAYERS[0] not in weights:
            return published | {"observation_shift": self.shift.clone(), "observation_scale": self.scale.clone()}
        for weight, bias in (FIRST_LAYERS[:2], FIRST_LAYERS[2:]):
            published[weight] = weights[weight].cpu() * self.scale
            published[bias] = weights[bias].cpu() - published[weight] @ self.shift
        return published

    def state(self, weights: Mapping[str, Tensor]) -> dict[str, Any]:
        """`weights` are those that train. Their first layers are kept, since `publish` rounds them."""
        state: dict[str, Any] = {} if self.is_identity else {"observation_scale": self.scale.clone()}
        if self.is_running:
            layers = {name: weights[name].clone() for name in FIRST_LAYERS if name in weights}
            state["normalizer"] = {"shift": self.shift.clone(), "moments": self._moments, "layers": layers}
        return state

    def restore(self, published: Mapping[str, Tensor], state: Mapping[str, Any]) -> dict[str, Tensor]:
        """Returns the weights that train. A run keeps the kind of normalisation that it began with."""
        saved = state.get("normalizer", {})
        self.scale = state.get("observation_scale", torch.ones_like(self.scale)).clone()
        self.shift, self._moments = saved.get("shift", torch.zeros_like(self.shift)).clone(), saved.get("moments")
        weights = {name: tensor for name, tensor in published.items() if not name.startswith("observation_")}
        weights |= {name: weights[name].cpu() / self.scale for name in FIRST_LAYERS[::2] if name in weights}
        return weights | dict(saved.get("layers", {}))
