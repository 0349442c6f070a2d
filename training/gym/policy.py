"""The actor-critic network (Stable-Baselines3's default MlpPolicy), with a fast backward pass and optimiser.

On so small a network, autograd and torch.optim cost more than the arithmetic. Tests compare both with torch's results.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainwire.training.gym.envs import PolicyShape
from trainwire.training.ppo.recipe import PPOSettings
from trainwire.training.ppo.update import BETAS, EPSILON, MAX_LOG_RATIO, clipped_objective

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
Floats = NDArray[Any]


class Policy(nn.Module):  # type: ignore[misc]
    """The distribution of actions. Continuous ones are Gaussian, with a learnt deviation that ignores the input."""

    def __init__(self, shape: PolicyShape) -> None:
        super().__init__()
        self.shape = shape
        self.log_std = nn.Parameter(torch.zeros(shape.actions)) if shape.continuous else None

    def heads(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Logits or means, [B, actions], and values, [B], from flat observations. Both are float32."""
        raise NotImplementedError

    def forward(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-prob of each action, the entropy and the value, each [B]. `actions` is [B, *action_shape]."""
        outputs, values = self.heads(observations)
        return (*self.score(outputs, actions), values)

    def value(self, observations: Tensor) -> Tensor:
        return self.heads(observations)[1]

    def score(self, outputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probs and entropy from the actor's outputs. torch.distributions would cost more than the network."""
        if self.log_std is None:
            parts = self.shape.parts
            every = torch.cat([outputs[:, part].log_softmax(-1) for part in parts], 1)
            taken = actions.reshape(-1, len(parts)) + actions.new_tensor([part.start for part in parts])
            return every.gather(-1, taken).sum(-1), -(every.exp() * every).sum(-1)
        spread = self.log_std.sum() + self.shape.actions * LOG_ROOT_2PI
        log_probs = -0.5 * ((actions - outputs) / self.log_std.exp()).square().sum(-1) - spread
        return log_probs, (spread + 0.5 * self.shape.actions).expand_as(log_probs)


class ActorCritic(Policy):
    """Two tanh networks."""

    def __init__(self, shape: PolicyShape) -> None:
        super().__init__(shape)
        self.actor = _layers([shape.observations, *shape.hidden, shape.actions], last_gain=0.01)
        self.critic = _layers([shape.observations, *shape.hidden, 1], last_gain=1.0)

    def heads(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return _through(self.actor, observations), self.value(observations)

    def value(self, observations: Tensor) -> Tensor:
        return _through(self.critic, observations).squeeze(-1)


def initialised(layer: nn.Module, gain: float = math.sqrt(2)) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def _layers(sizes: Sequence[int], last_gain: float) -> nn.ModuleList:
    *hidden, last = (nn.Linear(inputs, outputs) for inputs, outputs in pairwise(sizes))
    return nn.ModuleList([*map(initialised, hidden), initialised(last, last_gain)])


def _through(layers: nn.ModuleList, values: Tensor) -> Tensor:
    *hidden, last = layers
    for layer in hidden:
        values = layer(values).tanh()
    return last(values).float()  # under autocast, log-probs and losses stay in float32


def _aligned(rows: int, columns: int) -> Floats:
    return np.asarray(torch.empty(rows, columns).numpy())  # NumPy's own memory is not aligned to a cache line


def _tanh(values: Floats) -> None:
    """In place, as 2 sigmoid(2x) - 1. With AVX2, that takes half the time of NumPy's or torch's tanh."""
    values *= 2
    torch.from_numpy(values).sigmoid_()
    values *= 2
    values -= 1


class _Network:
    def __init__(self, layers: nn.ModuleList) -> None:
        self._values = [(layer.weight.detach().numpy(), layer.bias.detach().numpy()) for layer in layers]
        self._gradients = [(layer.weight.grad.numpy(), layer.bias.grad.numpy()) for layer in layers]
        self._buffers = lru_cache(maxsize=4)(self._allocate)

    def _allocate(self, rows: int) -> list[list[Floats]]:
        """For each layer's output, and for its gradient."""
        return [[_aligned(rows, len(bias)) for _, bias in self._values] for _ in range(2)]

    def forward(self, values: Floats) -> list[Floats]:
        """The input of each layer, and then the output. The next call overwrites them."""
        kept = [values]
        for (weight, bias), out in zip(self._values, self._buffers(len(values))[0], strict=True):
            if len(kept) > 1:
                _tanh(values)
            values = values.dot(weight.T, out)
            values += bias
            kept.append(values)
        return kept

    def backward(self, kept: list[Floats], grad: Floats) -> None:
        ones = np.ones(len(grad), np.float32)  # a product sums columns several times as fast as `sum` does
        buffers = self._buffers(len(grad))[1]
        for index in reversed(range(len(self._values))):
            inputs, (weight_grad, bias_grad) = kept[index], self._gradients[index]
            weight_grad += grad.T.dot(inputs)
            bias_grad += ones.dot(grad)
            if index:
                grad = grad.dot(self._values[index][0], buffers[index - 1])
                grad *= np.subtract(1, np.square(inputs, out=inputs), out=inputs)


class NumpyBackprop:
    """`ActorCritic`'s forward pass and the gradient of `ppo_loss` in NumPy, on the policy's own memory."""

    def __init__(self, policy: ActorCritic, settings: PPOSettings) -> None:
        self._policy, self._settings = policy, settings
        self._parts, self._halves = policy.shape.parts, np.full(policy.shape.actions, -0.5, np.float32)
        self._starts = np.array([[part.start] for part in self._parts])

    @cached_property
    def _networks(self) -> tuple[_Network, _Network]:
        # At first use: by then the optimiser has moved the parameters and their gradients to its own memory.
        return _Network(self._policy.actor), _Network(self._policy.critic)

    @cached_property
    def _log_std(self) -> tuple[Floats, Floats]:
        parameter = self._policy.log_std
        assert parameter is not None
        return parameter.detach().numpy(), parameter.grad.numpy()

    def __call__(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs = torch.from_numpy(self._networks[0].forward(observations.numpy())[-1])
        return (*self._policy.score(outputs, actions), self.value(observations))

    def value(self, observations: Tensor) -> Tensor:
        return torch.from_numpy(self._networks[1].forward(observations.numpy())[-1][:, 0].copy())

    def backpropagate(self, arrays: Mapping[str, Floats], weight: float) -> None:
        (actor, critic), share = self._networks, weight / len(arrays["advantages"])
        kept = actor.forward(arrays["observations"])
        grad = self._gaussian if self._policy.shape.continuous else self._categorical
        actor.backward(kept, grad(kept[-1], arrays, share))
        kept = critic.forward(arrays["observations"])
        critic.backward(kept, (kept[-1] - arrays["returns"][:, None]) * (2 * self._settings.value_coef * share))

    def _log_prob_grad(self, log_probs: Floats, arrays: Mapping[str, Floats], share: float) -> Floats:
        ratio = np.exp(np.minimum(log_probs - arrays["log_probs"], MAX_LOG_RATIO))
        grad: Floats = clipped_objective(ratio, arrays["advantages"], self._settings.clip)[1]
        return grad * -share

    def _categorical(self, logits: Floats, arrays: Mapping[str, Floats], share: float) -> Floats:
        every = logits.T.copy()  # [actions, B]: NumPy reduces a short last axis slowly
        for part in self._parts:
            every[part] -= every[part].max(0)
            every[part] -= np.log(np.exp(every[part]).sum(0))
        probs = np.exp(every)
        taken = arrays["actions"].reshape(len(logits), -1).T + self._starts, np.arange(len(logits))
        log_prob_grad = self._log_prob_grad(every[taken].sum(0), arrays, share)
        grad: Floats = probs * -log_prob_grad
        grad[taken] += log_prob_grad
        for part in self._parts if self._settings.entropy_coef else ():
            surprise = every[part] - (probs[part] * every[part]).sum(0)
            grad[part] += probs[part] * surprise * (self._settings.entropy_coef * share)
        return grad.T

    def _gaussian(self, means: Floats, arrays: Mapping[str, Floats], share: float) -> Floats:
        log_std, log_std_grad = self._log_std
        precision = np.exp(-log_std)
        scaled = (arrays["actions"] - means) * precision
        squares = scaled * scaled
        log_probs = squares.dot(self._halves) - (sum(log_std.tolist()) + len(log_std) * LOG_ROOT_2PI)
        log_prob_grad = self._log_prob_grad(log_probs, arrays, share)
        log_std_grad += np.dot(log_prob_grad, squares - 1) - self._settings.entropy_coef * share * len(means)
        return np.asarray(log_prob_grad[:, None] * scaled * precision)


class FlatAdam:
    """Adam on one vector, of which the parameters become views, so a step is a few calls. An `Optimizer`."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        trained = list(parameters)
        self._values = torch.cat([parameter.detach().flatten() for parameter in trained])
        self.gradient, self._mean, self._square = (torch.zeros_like(self._values) for _ in range(3))
        vectors = self._values, self.gradient, self._mean, self._square, torch.empty_like(self._values)
        # `step` works on either, and NumPy's calls cost less.
        self._vectors = [vector.numpy() if vector.is_cpu else vector for vector in vectors]
        self._steps = 0
        sizes = [parameter.numel() for parameter in trained]
        views = zip(trained, self._values.split(sizes), self.gradient.split(sizes), strict=True)
        self._slots = []
        for parameter, values, gradient in views:
            parameter.data = values.view_as(parameter)
            self._slots.append((parameter, gradient.view_as(parameter)))
        self.zero_grad()

    def zero_grad(self) -> list[Tensor]:
        """Point each parameter's gradient at the vector, which a model's `zero_grad` undoes."""
        self.gradient.zero_()
        for parameter, gradient in self._slots:
            parameter.grad = gradient
        return [self.gradient]

    def step(self, lr: float, max_norm: float) -> float:
        values, gradient, mean, square, scratch = self._vectors
        ops = np if isinstance(values, np.ndarray) else torch
        with np.errstate(over="ignore", invalid="ignore"):
            norm = math.sqrt(gradient.dot(gradient))
        if math.isfinite(norm):
            self._steps += 1
            gradient *= (1 - BETAS[0]) * (max_norm / norm if norm > max_norm else 1)
            mean *= BETAS[0]
            mean += gradient
            gradient *= gradient
            gradient *= (1 - BETAS[1]) / (1 - BETAS[0]) ** 2
            square *= BETAS[1]
            square += gradient
            root = math.sqrt(1 - BETAS[1] ** self._steps)
            ops.sqrt(square, out=scratch)
            scratch += EPSILON * root
            ops.divide(mean, scratch, out=scratch)
            scratch *= lr * root / (1 - BETAS[0] ** self._steps)
            values -= scratch
        gradient[:] = 0
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps, "mean": self._mean, "square": self._square}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._steps = state["steps"]
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])
