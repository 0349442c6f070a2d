"""The policy that `--policy` names: the MLP, a CNN for images, or the user's own torch module."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor, nn

from trainwire.errors import TrainwireError
from trainwire.training.gym.envs import PolicyShape, allow_local_imports, unflattened_space
from trainwire.training.gym.policy import ActorCritic, Policy, initialised

NATURE_MIN_SIDE = 36  # the smallest frame that the Nature CNN's strides leave anything of


class CNN(nn.Module):  # type: ignore[misc]
    """The Nature CNN (Mnih et al., 2015), or for small frames MinAtar's (Young and Tian, 2019), with two heads.

    A frame is [H, W], [C, H, W], [H, W, C] or [stack, H, W, C]. Of three axes, the shorter end is the channels.
    """

    def __init__(self, observation_space: gymnasium.Space[Any], action_space: gymnasium.Space[Any]) -> None:
        super().__init__()
        shape = observation_space.shape if isinstance(observation_space, spaces.Box) else ()
        frames = _channels_first(torch.zeros(1, *shape)) if 2 <= len(shape) <= 4 else None
        if frames is None or min(frames.shape[2:]) < 3:
            raise TrainwireError(f"--policy cnn needs a Box of images of 3x3 or more, not {observation_space}")
        is_large = min(frames.shape[2:]) >= NATURE_MIN_SIDE
        filters, width = ([(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512) if is_large else ([(16, 3, 1)], 128)
        self.torso, channels = nn.Sequential(), frames.shape[1]
        for outputs, size, stride in filters:
            self.torso.extend([initialised(nn.Conv2d(channels, outputs, size, stride)), nn.ReLU()])
            channels = outputs
        self.torso.extend([nn.Flatten(), initialised(nn.Linear(self.torso(frames).numel(), width)), nn.ReLU()])
        self.actor = initialised(nn.Linear(width, spaces.flatdim(action_space)), gain=0.01)
        self.critic = initialised(nn.Linear(width, 1), gain=1.0)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        features = self.torso(_channels_first(observations))
        return self.actor(features), self.critic(features)


def _channels_first(frames: Tensor) -> Tensor:
    if frames.ndim == 3:
        return frames[:, None]
    if frames.ndim == 5:
        return frames.movedim(-1, 2).flatten(1, 2)
    return frames if frames.shape[1] < frames.shape[-1] else frames.movedim(-1, 1)


class ModulePolicy(Policy):
    """A policy made of a `network` that maps observations, in their own shape, to logits or means, and values."""

    def __init__(self, shape: PolicyShape, network: nn.Module, space: gymnasium.Space[Any]) -> None:
        super().__init__(shape)
        self.network, self._space = network, space
        self.eval()

    def train(self, mode: bool = True) -> Any:
        """Never in training mode: dropout or batch statistics would change the log-probs that an actor recorded."""
        return super().train(False)

    def heads(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        outputs, values = self.network(_unflatten(self._space, observations))
        return outputs.float(), values.float().reshape(-1)


class PublishedModule:
    """A `ModulePolicy` as an actor uses it: with published weights, from raw observations to logits or means."""

    def __init__(self, policy: Policy, name: str) -> None:
        self._policy, self._name = policy, name

    def load(self, weights: Mapping[str, Tensor]) -> None:
        own = dict(weights)
        self._shift, self._scale = own.pop("observation_shift"), own.pop("observation_scale")
        load_weights(self._policy, own, self._name)

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def __call__(self, observations: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._policy.heads((torch.from_numpy(observations) - self._shift) * self._scale)[0].numpy())


def load_weights(policy: Policy, weights: Mapping[str, Tensor], name: str) -> None:
    try:
        policy.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n", 1)[-1].split())
        raise TrainwireError(
            f"the run's weights do not fit --policy {name}, so its code or the environment has changed: {cause:.400}"
        ) from error


def _unflatten(space: gymnasium.Space[Any], flat: Tensor) -> Any:
    """A Box gets its shape back, and a Dict or a Tuple its parts. Other spaces stay one-hot."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = list(space.spaces.values() if isinstance(space, spaces.Dict) else space.spaces)
        tensors = tuple(map(_unflatten, parts, flat.split([spaces.flatdim(part) for part in parts], 1)))
        return dict(zip(space.spaces, tensors, strict=True)) if isinstance(space, spaces.Dict) else tensors
    return flat.reshape(len(flat), *space.shape) if isinstance(space, spaces.Box) else flat


def make_policy(env: gymnasium.Env[Any, Any], name: str, hidden: Sequence[int] = (64, 64), seed: int = 0) -> Policy:
    """New weights, on the CPU, which depend only on the seed."""
    shape, space = PolicyShape.of(env, hidden), unflattened_space(env)
    kind = CNN if name in ("mlp", "cnn") else _user_class(name)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        if name == "mlp":
            return _fit_deviation(ActorCritic(shape), env.action_space)
        policy = ModulePolicy(shape, kind(space, env.action_space), space)
        with torch.no_grad():  # this also gives lazy layers their weights
            _check_outputs(name, policy.network(_unflatten(space, torch.zeros(2, shape.observations))), shape)
    trained = {weight.dtype for weight in policy.network.parameters() if weight.requires_grad}
    if trained != {torch.float32}:
        raise TrainwireError(f"--policy {name} needs float32 parameters to train, and has {trained or 'none'}")
    for key, tensor in policy.network.state_dict().items():
        if not tensor.isfinite().all():
            raise TrainwireError(f"--policy {name}: {key} holds NaN or infinity; give a mask `persistent=False`")
    return _fit_deviation(policy, env.action_space)


def _fit_deviation(policy: Policy, space: gymnasium.Space[Any]) -> Policy:
    """Starts it at a quarter of each action's range, and at most 1. With more, most actions are clipped."""
    if policy.log_std is not None and isinstance(space, spaces.Box):
        quarter = (space.high / 4 - space.low / 4).flatten()
        policy.log_std.data.copy_(torch.from_numpy(np.log(np.where(quarter > 0, quarter.clip(max=1), 1))))
    return policy


def _user_class(name: str) -> Any:
    if ":" not in name:
        raise TrainwireError(f"--policy must be mlp, cnn or MODULE:CLASS, as in my_nets:Net, not {name!r}")
    allow_local_imports()
    try:
        kind = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise TrainwireError(f"cannot import --policy {name}: {error}") from error
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise TrainwireError(f"--policy {name} must be a subclass of torch.nn.Module, and is {kind!r:.100}")
    try:
        inspect.signature(kind).bind("observation_space", "action_space")
    except TypeError as error:
        raise TrainwireError(f"--policy {name} must take (observation_space, action_space): {error}") from error
    return kind


def _check_outputs(name: str, found: Any, shape: PolicyShape) -> None:
    items = found if isinstance(found, tuple | list) else [found]
    sizes = [list(item.shape) if isinstance(item, Tensor) else type(item).__name__ for item in items]
    if sizes not in ([[2, shape.actions], [2]], [[2, shape.actions], [2, 1]]):
        raise TrainwireError(
            f"--policy {name}: for 2 observations, forward must return {'means' if shape.continuous else 'logits'} "
            f"of shape [2, {shape.actions}] and values of shape [2], and it returned {', '.join(map(str, sizes))}"
        )
