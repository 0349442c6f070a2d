"""The PPO update that every recipe uses: advantages, the clipped loss, and epochs of minibatches on one or more ranks.

An element is one decision: an environment step, a token, or a retrieved document. A mask marks the elements that
the policy chose; the others, such as a prompt or padding, may hold anything, NaN included.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, distributed

from trainwire.training.ppo.recipe import PPOSettings

Array = TypeVar("Array", Tensor, NDArray[Any])
MAX_LOG_RATIO = 20.0  # beyond about 88, exp overflows and the gradient is NaN
BETAS = (0.9, 0.999)
EPSILON = 1e-5
MAX_IMPORTANCE_WEIGHT = 2.0
ALWAYS_ZERO_IN_ONE_STEP = ("train/approx_kl", "train/clip_fraction")  # a detector would take them for a frozen policy


def gae(
    rewards: ArrayLike,
    values: ArrayLike,
    next_values: ArrayLike,
    terminated: ArrayLike,
    truncated: ArrayLike,
    *,
    gamma: float,
    gae_lambda: float,
    mask: ArrayLike | None = None,
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Generalised advantages, and the critic's targets. All arrays are [..., T].

    `next_values` is the value of the state that each step led to, before any reset. It is ignored where the
    episode `terminated`. Where it was `truncated`, and at the last step, it bootstraps the return.
    Masked elements are skipped, and get 0.
    """
    given = [rewards, values, next_values, terminated, truncated, *([] if mask is None else [mask])]
    if len(shapes := {np.shape(array) for array in given}) > 1:
        raise ValueError(f"the arrays of a rollout must have one shape, not {sorted(shapes)}")
    chosen = np.ones(np.shape(rewards), bool) if mask is None else np.asarray(mask, bool)
    value = np.where(chosen, np.asarray(values, np.float64), 0.0)
    future = np.where(np.asarray(terminated, bool), 0.0, np.asarray(next_values, np.float64))
    advantages: NDArray[Any] = np.where(chosen, np.asarray(rewards) + gamma * future - value, 0.0)
    carry = np.where(chosen, gamma * gae_lambda, 1.0) * ~np.logical_or(terminated, truncated)
    for step in reversed(range(advantages.shape[-1] - 1)):
        advantages[..., step] += carry[..., step] * advantages[..., step + 1]
    advantages = np.where(chosen, advantages, 0.0)
    return advantages.astype(np.float32), (advantages + value).astype(np.float32)


def clipped_objective(ratio: Array, advantages: Array, clip: float) -> tuple[Array, Array]:
    """min(r A, clip(r) A) for each element, and its derivative by the log-prob. For tensors or NumPy arrays."""
    plain, clipped = ratio * advantages, ratio.clip(1 - clip, 1 + clip) * advantages
    grad = plain * (plain <= clipped)
    return grad + clipped * (plain > clipped), grad


@dataclass(frozen=True)
class PPOLoss:
    """The total loss, and its parts for the metrics."""

    total: Tensor  # what to minimise
    policy: Tensor
    value: Tensor | None
    kl: Tensor | None  # from the reference policy
    log_ratio: Tensor  # the rest is kept for `metrics`, and holds only the unmasked elements
    entropy: Tensor | None
    clip: float

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def metrics(self) -> dict[str, float]:
        """Computed on request, as they cost a small network as much as the loss does."""
        change = self.log_ratio.expm1()
        found = {
            "policy_loss": self.policy,
            "value_loss": self.value,
            "kl": self.kl,
            "entropy": None if self.entropy is None else _mean(self.entropy),
            "approx_kl": _mean(change - self.log_ratio),
            "clip_fraction": _mean((change.abs() > self.clip).float()),
        }
        return {name: float(value) for name, value in found.items() if value is not None}


def ppo_loss(
    log_probs: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    *,
    values: Tensor | None = None,
    returns: Tensor | None = None,
    entropy: Tensor | None = None,
    reference_log_probs: Tensor | None = None,
    mask: Tensor | None = None,
    clip: float = 0.2,
    value_coef: float = 0.5,
    entropy_coef: float = 0.0,
    kl_coef: float = 0.0,
) -> PPOLoss:
    """The clipped objective, as a mean over the unmasked elements. All tensors have one shape, such as [B] or [B, T].

    Leave out `values` and `returns` for a policy with no critic.
    """
    if (values is None) != (returns is None):
        raise ValueError("give both values and returns, or neither")
    given = (log_probs, old_log_probs, advantages, values, returns, entropy, reference_log_probs, mask)
    if len(shapes := {tensor.shape for tensor in given if tensor is not None}) > 1:
        raise ValueError(f"the loss's tensors must have one shape, not {sorted(map(tuple, shapes))}")

    def chosen(tensor: Tensor) -> Tensor:
        # Selecting keeps a masked NaN out of the gradient, which multiplying by the mask would not.
        return tensor if mask is None else tensor[mask.bool()]

    log_ratio, advantages = chosen(log_probs) - chosen(old_log_probs), chosen(advantages)
    ratio = log_ratio.clamp(max=MAX_LOG_RATIO).exp()
    total = policy = -_mean(clipped_objective(ratio, advantages, clip)[0])
    value = None
    if values is not None and returns is not None:
        value = _mean((chosen(values) - chosen(returns)).square())
        total = total.add(value, alpha=value_coef)
    if entropy is not None:
        entropy = chosen(entropy)
        if entropy_coef:
            total = total.sub(_mean(entropy), alpha=entropy_coef)
    kl = None
    if reference_log_probs is not None:
        # Schulman's k3. With the ratio, its gradient is that of the divergence too.
        gap = (chosen(reference_log_probs) - chosen(log_probs)).clamp(max=MAX_LOG_RATIO)
        kl = _mean(ratio * (gap.expm1() - gap))
        total = total.add(kl, alpha=kl_coef)
    return PPOLoss(total, policy, value, kl, log_ratio, entropy, clip)


def _mean(values: Tensor) -> Tensor:
    """0 for no elements, so that a fully masked batch has no gradient."""
    return values.mean() if values.numel() else values.sum()


class PolicyScores(NamedTuple):
    """The current policy's outputs for some rows. Each has the shape of their `advantages`."""

    log_probs: Tensor
    entropy: Tensor | None = None
    values: Tensor | None = None


class Optimizer(Protocol):
    """What `PPOUpdater` needs of an optimiser. It is constructed from the trainable parameters."""

    def zero_grad(self) -> list[Tensor]:
        """Allocate zero gradients, and return the buffers that the ranks must sum."""

    def step(self, lr: float, max_norm: float) -> float:
        """Clip, step and zero the gradient, and return its norm. A gradient that is not finite changes nothing."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class ClippedAdam:
    """`torch.optim.Adam` with gradient clipping."""

    def __init__(self, parameters: list[Tensor], epsilon: float = EPSILON) -> None:
        self._parameters, self._adam = parameters, torch.optim.Adam(parameters, betas=BETAS, eps=epsilon)

    def zero_grad(self) -> list[Tensor]:
        for parameter in self._parameters:  # never None: a rank with no rows must still join the all-reduce
            parameter.grad = torch.zeros_like(parameter)
        return [parameter.grad for parameter in self._parameters]

    def step(self, lr: float, max_norm: float) -> float:
        if math.isfinite(norm := float(torch.nn.utils.clip_grad_norm_(self._parameters, max_norm))):
            self._adam.param_groups[0]["lr"] = lr
            self._adam.step()
        self._adam.zero_grad(set_to_none=False)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._adam.state_dict()["state"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if "mean" in state:  # a checkpoint of 0.1 has each moment as one vector over all parameters
            sizes = [parameter.numel() for parameter in self._parameters]
            parts = zip(self._parameters, state["mean"].split(sizes), state["square"].split(sizes), strict=True)
            moments = [
                {"step": state["steps"], "exp_avg": m.view_as(p), "exp_avg_sq": v.view_as(p)} for p, m, v in parts
            ]
            state = {"state": dict(enumerate(moments))}
        self._adam.load_state_dict(self._adam.state_dict() | dict(state))


class PPOUpdater:
    """Runs PPO updates. `score` evaluates the policy on at most `micro_batch` rows of a batch at once.

    Without `standardise`, advantages count as they are given. `kl_coef` needs `reference_log_probs` in the batch.
    `backpropagate(rows, weight)`, if given, replaces autograd: it adds the loss's gradient times `weight`.
    It gets NumPy arrays, which are cheaper to slice, and no mask.
    Under torch.distributed every rank gives the same batch and seed, and scores its share of each minibatch.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        score: Callable[[Mapping[str, Tensor]], PolicyScores],
        settings: PPOSettings,
        *,
        seed: int = 0,
        micro_batch: int | None = None,
        standardise: bool = True,
        kl_coef: float = 0.0,
        optimizer: Callable[[list[Tensor]], Optimizer] = ClippedAdam,
        backpropagate: Callable[[Mapping[str, NDArray[Any]], float], None] | None = None,
    ) -> None:
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        if len(kinds := {(p.dtype, p.device) for p in trained}) != 1 or trained[0].dtype != torch.float32:
            raise ValueError(f"the trainable parameters must be float32 on one device, not {kinds or 'none'}")
        self._adam = optimizer(trained)
        self._score, self._backpropagate = score, backpropagate
        self.settings = settings
        self._micro_batch, self._standardise, self._kl_coef = micro_batch, standardise, kl_coef
        self._random = torch.Generator().manual_seed(seed)
        shared = distributed.is_available() and distributed.is_initialized()
        self._rank: int = distributed.get_rank() if shared else 0
        self._ranks: int = distributed.get_world_size() if shared else 1

    def update(self, batch: Mapping[str, Tensor], progress: float = 0.0) -> dict[str, float]:
        """`batch` has the actors' `log_probs`, `advantages`, `returns` if there is a critic, an optional `mask`,
        and whatever `score` needs, all with the same rows. Returns metrics under names that the detectors know.
        """
        settings = self.settings
        lr = settings.lr * (1 - progress if settings.anneal else 1)
        gradients = self._adam.zero_grad()
        batch = self._standardised(batch) if self._standardise else batch
        if settings.epochs == 1 and len(batch["advantages"]) <= settings.minibatch and self._backpropagate is None:
            return self._single_step(batch, gradients, lr)
        with torch.no_grad():
            now = torch.cat([self._score(rows).log_probs for rows in self._micro_batches(batch)])
        batch, gap = _corrected(batch, now)
        norms: list[float] = []
        measured: list[tuple[dict[str, float], int]] = []
        columns = {name: column.numpy() for name, column in batch.items()} if self._backpropagate else batch
        for epoch in range(settings.epochs):
            order = torch.randperm(len(batch["advantages"]), generator=self._random).numpy()
            shuffled = {name: column[order] for name, column in columns.items()}
            for minibatch in split_rows(shuffled, settings.minibatch):
                losses = self._add_gradient(minibatch)
                norms.append(self._step(gradients, lr))
                if epoch == settings.epochs - 1:
                    measured += [(loss.metrics(), count) for loss, count in losses]
        if self._backpropagate is not None:
            with torch.no_grad():
                parts = self._micro_batches(batch)
                measured = [(self._loss(rows, self._score(rows)).metrics(), _elements(rows)) for rows in parts]
        return _metrics(measured, grad_norm=sum(norms) / len(norms), learning_rate=lr, log_prob_gap=gap)

    def state_dict(self) -> dict[str, Any]:
        return {"adam": self._adam.state_dict(), "random": self._random.get_state()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._adam.load_state_dict(state["adam"])
        self._random.set_state(state["random"])

    def _standardised(self, batch: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        chosen = _chosen(batch, batch["advantages"])
        if len(chosen) < 2:
            return batch
        return {**batch, "advantages": (batch["advantages"] - chosen.mean()) / (chosen.std() + 1e-8)}

    def _single_step(self, batch: Mapping[str, Tensor], gradients: list[Tensor], lr: float) -> dict[str, float]:
        """The policy does not move before the only step, so one forward pass serves the correction and the loss."""
        measured = []
        for rows, count, weight in self._own_share(batch):
            scores = self._score(rows)
            rows, gap = _corrected(rows, scores.log_probs.detach())
            loss = self._loss(rows, scores)
            (loss.total * weight).backward()
            measured.append((loss.metrics() | {"log_prob_gap": gap}, count))
        metrics = _metrics(measured, grad_norm=self._step(gradients, lr), learning_rate=lr)
        return {name: value for name, value in metrics.items() if name not in ALWAYS_ZERO_IN_ONE_STEP}

    def _step(self, gradients: list[Tensor], lr: float) -> float:
        for gradient in gradients if self._ranks > 1 else ():
            distributed.all_reduce(gradient)
        return self._adam.step(lr, self.settings.max_grad_norm)

    def _own_share(self, minibatch: Mapping[str, Tensor]) -> list[tuple[Mapping[str, Tensor], int, float]]:
        """This rank's micro-batches, with their elements and the weight that makes any split give one gradient."""
        whole = _elements(minibatch)
        if self._ranks > 1:
            minibatch = {name: column[self._rank :: self._ranks] for name, column in minibatch.items()}
        return [(rows, count, count / whole) for rows in self._micro_batches(minibatch) if (count := _elements(rows))]

    def _add_gradient(self, minibatch: Mapping[str, Tensor]) -> list[tuple[PPOLoss, int]]:
        losses = []
        for rows, count, weight in self._own_share(minibatch):
            if self._backpropagate is not None:
                self._backpropagate(rows, weight)
            else:
                loss = self._loss(rows, self._score(rows))
                (loss.total * weight).backward()
                losses.append((loss, count))
        return losses

    def _loss(self, rows: Mapping[str, Tensor], scores: PolicyScores) -> PPOLoss:
        return ppo_loss(
            scores.log_probs,
            rows["log_probs"],
            rows["advantages"],
            values=scores.values,
            returns=rows.get("returns"),
            entropy=scores.entropy,
            reference_log_probs=rows.get("reference_log_probs"),
            mask=rows.get("mask"),
            clip=self.settings.clip,
            value_coef=self.settings.value_coef,
            entropy_coef=self.settings.entropy_coef,
            kl_coef=self._kl_coef,
        )

    def _micro_batches(self, rows: Mapping[str, Tensor]) -> list[Mapping[str, Tensor]]:
        return [rows] if self._micro_batch is None else split_rows(rows, self._micro_batch)


def split_rows(rows: Mapping[str, Tensor], size: int) -> list[Mapping[str, Tensor]]:
    starts = range(0, len(rows["advantages"]), size)
    return [{name: column[start : start + size] for name, column in rows.items()} for start in starts]


def _corrected(rows: Mapping[str, Tensor], now: Tensor) -> tuple[dict[str, Tensor], float]:
    """Correct for rollouts of an older policy, given the log-probs of this one. Also returns their mean gap.

    The ratio is clipped around the policy as it is now, not around the actor's, which may already be a whole
    clip away. An importance weight makes up the difference, and is 1 for fresh rollouts.
    """
    drift = now.float() - rows["log_probs"]
    advantages = rows["advantages"] * drift.exp().clamp(max=MAX_IMPORTANCE_WEIGHT)
    return {**rows, "log_probs": now.float(), "advantages": advantages}, float(_mean(_chosen(rows, drift).abs()))


def _metrics(measured: list[tuple[dict[str, float], int]], **metrics: float) -> dict[str, float]:
    """Adds the means of what was measured on so many elements."""
    total = max(1, sum(count for _, count in measured))
    for found, count in measured:
        for name, value in found.items():
            metrics[name] = metrics.get(name, 0.0) + value * count / total
    return {f"train/{name}": value for name, value in metrics.items()}


def _chosen(rows: Mapping[str, Tensor], values: Tensor) -> Tensor:
    return values[rows["mask"].bool()] if "mask" in rows else values.flatten()


def _elements(rows: Mapping[str, Tensor]) -> int:
    return int(rows["mask"].count_nonzero() if "mask" in rows else math.prod(rows["advantages"].shape))
