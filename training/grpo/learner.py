"""The learner for groups of a language model's episodes, wherever they come from.

An episode is a `Trajectory` with a step for each reply, and with `token_columns`. Those with one `group_id` are
compared with each other.
"""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from statistics import fmean, stdev
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_layers import GradientCheckpointingLayer

from trainwire.schemas import Trajectory
from trainwire.training.grpo import critic
from trainwire.training.grpo.attention import common_length, prefix_cache
from trainwire.training.grpo.policy import Completion, LanguagePolicy, log_distribution
from trainwire.training.language.causal_lm import predict
from trainwire.training.ppo.recipe import PPOSettings
from trainwire.training.ppo.update import ClippedAdam, PolicyScores, PPOUpdater, split_rows

COLUMNS = {"token_ids": "<i4", "loss_mask": "|b1", "log_probs": "<f4", "turns/lengths": "<i4"}
ADAM_EPSILON = 1e-8  # the gradient of one weight of a language model is often below the 1e-5 of classical PPO
MIN_DEVIATION = 1e-4  # added to a group's, as in TRL


def token_columns(turns: Sequence[Completion]) -> dict[str, NDArray[Any]]:
    """The turns, concatenated. Each is a sequence of its own, prompt and reply, and `turns/lengths` splits them."""
    columns: dict[str, list[Any]] = {name: [] for name in COLUMNS}
    for turn in turns:
        columns["token_ids"] += [*turn.prompt, *turn.ids]
        columns["loss_mask"] += [False] * len(turn.prompt) + [True] * len(turn.ids)
        columns["log_probs"] += [0.0] * len(turn.prompt) + turn.log_probs
        columns["turns/lengths"].append(len(turn.prompt) + len(turn.ids))
    return {name: np.array(values, COLUMNS[name]) for name, values in columns.items()}


def episode_reward(episode: Trajectory) -> float | None:
    """`reward` in its metadata, where None means that it could not be scored; or else the sum of its steps'."""
    found: float | None = episode.metadata.get("reward", math.fsum(step.reward for step in episode.steps))
    return found


def episode_advantages(group: Sequence[Trajectory], scale: bool = True) -> list[float | None]:
    """Each reward less the group's mean, and with `scale` over its deviation. One with no reward is left out."""
    rewards = [episode_reward(episode) for episode in group]
    known = [reward for reward in rewards if reward is not None]
    if len(set(known)) < 2:
        return [None if reward is None else 0.0 for reward in rewards]
    mean, deviation = fmean(known), stdev(known) + MIN_DEVIATION if scale else 1.0
    return [None if reward is None else (reward - mean) / deviation for reward in rewards]


def turn_advantages(group: Sequence[Trajectory], scale: bool = True) -> list[float]:
    """Every reply of an episode has the episode's advantage."""
    pairs = zip(group, episode_advantages(group, scale), strict=True)
    return [advantage or 0.0 for episode, advantage in pairs for _ in episode.steps]


def groups_of(batch: Sequence[Trajectory]) -> list[list[Trajectory]]:
    groups = defaultdict(list)
    for episode in batch:
        groups[episode.group_id].append(episode)
    return list(groups.values())


class GroupLearner:
    """Trains the policy's tokens by PPO. `advantages(group)` has a value for each step of each episode, in order.

    With a `kl_coef`, the reference is the policy as it is given here, so `restore` comes afterwards.
    With `returns(episode)`, which has the return from each step on, a critic is the baseline in the group's place.
    """

    def __init__(
        self,
        policy: LanguagePolicy,
        settings: PPOSettings,
        advantages: Callable[[Sequence[Trajectory]], Sequence[float]] = turn_advantages,
        *,
        seed: int = 0,
        micro_batch: int = 8,
        kl_coef: float = 0.0,
        returns: Callable[[Trajectory], Sequence[float]] | None = None,
    ) -> None:
        self.policy, self._model = policy, policy.model
        self._advantages, self._micro_batch, self._kl_coef = advantages, micro_batch, kl_coef
        self._returns, self._critic = returns, critic.ValueHead(self._model) if returns else None
        self._has_adapters = hasattr(self._model, "disable_adapter")
        self._reference = copy.deepcopy(self._model) if kl_coef and not self._has_adapters else self._model
        # Dropout must stay off, or the log-probs are not the actor's. But a block recomputes only while "training".
        blocks = (each for each in self._model.modules() if isinstance(each, GradientCheckpointingLayer))
        self._recomputed = [block for block in blocks if block.gradient_checkpointing]
        self._updater = PPOUpdater(
            [*self._model.parameters(), *(self._critic.parameters() if self._critic else ())],
            self.score,
            settings,
            seed=seed,
            micro_batch=micro_batch,
            standardise=False,
            kl_coef=kl_coef,
            optimizer=partial(ClippedAdam, epsilon=ADAM_EPSILON),
        )

    def check(self, rollout: Trajectory) -> None:
        arrays = rollout.arrays()
        for name, dtype in COLUMNS.items():
            if name not in arrays or (arrays[name].dtype.str, arrays[name].ndim) != (dtype, 1):
                raise ValueError(f"it needs a flat column {name} of {dtype}")
        ids, lengths = arrays["token_ids"], arrays["turns/lengths"]
        if len(lengths) != len(rollout.steps) or lengths.sum() != len(ids):
            raise ValueError("its turns/lengths do not fit its steps and its tokens")
        if ((lengths < 2) | (lengths > self.policy.max_length)).any():
            raise ValueError(f"a turn must have from 2 to {self.policy.max_length} tokens")
        if ((ids < 0) | (ids >= self._model.config.get_text_config().vocab_size)).any():
            raise ValueError("its token ids are not this model's")
        rewards = [rollout.metadata.get("reward") or 0, *(step.reward for step in rollout.steps)]
        are_finite = all(type(reward) in (int, float) and math.isfinite(reward) for reward in rewards)
        if not (are_finite and np.isfinite(arrays["log_probs"]).all()):
            raise ValueError("its log-probs or rewards are not all finite numbers")
        if rollout.sampling.get("temperature") != self.policy.sampling.temperature:
            raise ValueError(f"it was sampled at the temperature {rollout.sampling.get('temperature')}")

    def update(self, batch: Sequence[Trajectory], progress: float) -> dict[str, float]:
        """The loss is a mean over all replies' tokens, though replies that add nothing to it are never computed."""
        if not (rows := self.rows(batch)):
            return {"rollout/replies_trained": 0.0}
        order = rows["mask"].int().argmax(1).argsort(stable=True)  # by the prompt's length: little padding
        rows = {name: column[order] for name, column in rows.items()}
        if self._critic:
            with torch.no_grad():
                values = torch.cat([self.score(part).values for part in split_rows(rows, self._micro_batch)])
            rows |= {"returns": rows["advantages"], "advantages": rows["advantages"] - values}
        if self._kl_coef:
            rows["reference_log_probs"] = self._reference_log_probs(rows)
        else:
            rows["advantages"] *= rows["mask"].sum() / sum(int(each.arrays()["loss_mask"].sum()) for each in batch)
        return self._updater.update(rows, progress) | {"rollout/replies_trained": len(order)}

    def rows(self, batch: Sequence[Trajectory]) -> dict[str, Tensor]:
        """A row [T] for each reply. Without a KL term or a critic, one with no advantage is left out."""
        columns: dict[str, list[Tensor]] = defaultdict(list)
        for group in groups_of(batch):
            if self._returns:  # `update` subtracts the critic's values
                advantages: Sequence[float] = [value for episode in group for value in self._returns(episode)]
            else:
                advantages = self._advantages(group)
            turns = [turn for episode in group for turn in _turns(episode)]
            for (ids, mask, log_probs), advantage in zip(turns, advantages, strict=True):
                mask[0] = False  # nothing predicts the first token
                if mask.any() and (advantage or self._returns or self._kl_coef):
                    row = {
                        "ids": ids.long(),
                        "mask": mask,
                        "log_probs": log_probs,
                        "advantages": mask * float(advantage),
                    }
                    for name, values in row.items():
                        columns[name].append(values)
        return {name: pad_sequence(values, batch_first=True).to(self._model.device) for name, values in columns.items()}

    def score(self, rows: Mapping[str, Tensor]) -> PolicyScores:
        with ExitStack() as hooks:
            states = hooks.enter_context(self._critic.reading()) if self._critic else []
            distribution = self._distribution(self._model, rows)
        mask, values = rows["mask"], None
        if self._critic:
            columns = mask.any(0)
            values = self._critic(states[-1][mask[:, columns]])
            values = torch.zeros_like(rows["log_probs"]).masked_scatter(mask, values)
        with torch.set_grad_enabled(torch.is_grad_enabled() and self._updater.settings.entropy_coef > 0):
            entropy = -(distribution.exp() * distribution).sum(1)
        spread = torch.zeros_like(rows["log_probs"]).masked_scatter(mask, entropy)
        return PolicyScores(_of_chosen(distribution, rows), spread, values)

    def weights(self) -> dict[str, Tensor]:
        own = {name: weight.detach() for name, weight in self._model.named_parameters() if weight.requires_grad}
        return own | (self._critic.state_dict(prefix=critic.PREFIX) if self._critic else {})

    def state(self) -> dict[str, Any]:
        return self._updater.state_dict()

    def restore(self, weights: Mapping[str, Tensor], state: Any) -> None:
        self._model.load_state_dict(weights, strict=False)
        if self._critic:
            self._critic.load_state_dict({name: weights[critic.PREFIX + name] for name in self._critic.state_dict()})
        self._updater.load_state_dict(state)

    def _distribution(self, model: Any, rows: Mapping[str, Tensor]) -> Tensor:
        """[N, V], for the N tokens in the mask. Padding is on the right, where causal attention never looks.

        The tokens that all rows begin with, such as a group's prompt, are computed once.
        """
        ids, mask = rows["ids"], rows["mask"]
        columns = mask.any(0).nonzero().squeeze(1)
        shared = common_length(ids[:, : int(columns[0]) - 1])
        with self.policy.autocast(), self._recomputing():
            cache = None if self._recomputed else prefix_cache(model, ids, shared)  # a block that recomputes takes none
            shared, cached = 0 if cache is None else shared, {"past_key_values": cache, "use_cache": cache is not None}
            output = predict(model, columns - 1 - shared, input_ids=ids[:, shared : int(columns[-1])], **cached)
        return log_distribution(output.logits[mask[:, columns]], self.policy.sampling.temperature)

    def _reference_log_probs(self, rows: Mapping[str, Tensor]) -> Tensor:
        parts = split_rows(rows, self._micro_batch)
        with torch.no_grad(), self._model.disable_adapter() if self._has_adapters else nullcontext():
            return torch.cat([_of_chosen(self._distribution(self._reference, part), part) for part in parts])

    @contextmanager
    def _recomputing(self) -> Iterator[None]:
        for block in self._recomputed:
            block.training = True
        try:
            yield
        finally:
            for block in self._recomputed:
                block.training = False


def _turns(episode: Trajectory) -> Iterator[tuple[Tensor, ...]]:
    arrays = episode.arrays()
    names, lengths = ("token_ids", "loss_mask", "log_probs"), arrays["turns/lengths"].tolist()
    return zip(*(torch.tensor(arrays[name]).split(lengths) for name in names), strict=True) if lengths else iter(())


def _of_chosen(distribution: Tensor, rows: Mapping[str, Tensor]) -> Tensor:
    """[N, V] → [B, T]"""
    chosen = distribution.gather(1, rows["ids"][rows["mask"]].unsqueeze(1)).squeeze(1)
    return torch.zeros_like(rows["log_probs"]).masked_scatter(rows["mask"], chosen)
