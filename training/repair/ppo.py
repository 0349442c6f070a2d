"""The PPO actor and learner for repair. A rollout is one attempt, and consecutive rollouts are a group on one task.

An attempt's baseline is the mean of its group, or with `critic` a value head's estimate.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
import safetensors.torch

from trainwire.errors import TrainwireError
from trainwire.schemas import Trajectory, TrajectoryStep
from trainwire.training.grpo.learner import GroupLearner, token_columns
from trainwire.training.language.causal_lm import ModelSettings
from trainwire.training.ppo.recipe import RolloutPlan, schedule
from trainwire.training.repair.data import divide, fingerprint, load_examples
from trainwire.training.repair.episodes import Episode, EpisodeRunner
from trainwire.training.repair.inference import HuggingFaceChatClient
from trainwire.training.repair.prompts import CGMExample
from trainwire.training.repair.recipe import RepairSettings
from trainwire.training.settings import flatten, unflatten

_FIXED = ("agent", "lora_rank", "seed", "group", "tasks")


def load_policy(settings: RepairSettings, model: str) -> HuggingFaceChatClient:
    rules = settings.rules
    return HuggingFaceChatClient(
        trainable(settings, model), rules.sampling, rules.prompts, rules.devices, settings.seed
    )


def trainable(settings: RepairSettings, model: str) -> ModelSettings:
    return ModelSettings(
        model=model, lora_rank=settings.lora_rank, gradient_checkpointing=settings.gradient_checkpointing
    )


def plan(settings: RepairSettings, policy: str, training: Sequence[CGMExample], updates: int) -> RolloutPlan:
    """`policy` is the model that PPO starts from, which after SFT is not `model_path`."""
    flat, batch = flatten(settings) | {"policy": policy, "data": fingerprint(training)}, settings.tasks * settings.group
    fixed = {name: flat[name] for name in (*_FIXED, "model_path", "data")}
    fixed |= {name: flat[name] or None for name in ("critic", "ppo_share")}  # None is also what 0.1 stored
    return RolloutPlan(
        recipe="repair", settings=flat, rollouts=updates * batch, batch=batch, fixed=fixed, is_threaded=True
    )


class RepairActor:
    """Runs episodes, and records their token ids and log-probs."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._settings = settings = unflatten(RepairSettings, config)
        training = load_examples(settings)[0]
        if fingerprint(training) != config["data"]:
            raise TrainwireError(f"{settings.dataset} does not hold the rows that the learner read there")
        self._tasks = divide(training, settings.ppo_share)[1]
        self._runner, self._policy = (
            EpisodeRunner(settings.rules, settings.model_path),
            load_policy(settings, config["policy"]),
        )

    def load(self, weights: bytes) -> None:
        self._policy.model.load_state_dict(safetensors.torch.load(weights), strict=False)

    def collect(self, indices: Sequence[int]) -> Iterator[Trajectory]:
        groups, examples, seed = schedule(indices, self._tasks, self._settings.group, self._settings.seed)
        for group, episode in zip(groups, self._runner.play(self._policy, examples, seed), strict=True):
            yield self._trajectory(episode, group)

    def _trajectory(self, episode: Episode, group: int) -> Trajectory:
        steps = []
        for turn in episode.turns:
            outcome = turn.outcome
            info = outcome.info | {"fallback": turn.decision.fallback}
            steps.append(TrajectoryStep(turn.prompt.body, turn.reply, outcome.reward, outcome.done, info))
        return Trajectory.from_arrays(
            token_columns([turn.completion for turn in episode.turns]),
            steps=steps,
            sample_id=episode.example.id,
            group_id=str(group),
            tokenizer=self._settings.model_path,
            sampling=asdict(self._policy.sampling),
            metadata={"agent": self._settings.rules.agent, "passed": episode.passed},
        )


class RepairLearner(GroupLearner):
    """Its advantages are not scaled, so a penalty stays small beside a fix, even in a batch that has none."""

    def __init__(self, settings: RepairSettings, policy: HuggingFaceChatClient) -> None:
        options: dict[str, Any] = {"seed": settings.seed, "micro_batch": settings.micro_batch}
        super().__init__(policy, settings.ppo(), _advantages, returns=_returns if settings.critic else None, **options)

    def check(self, rollout: Trajectory) -> None:
        super().check(rollout)
        earned = [step.info.get("action_reward", 0) for step in rollout.steps]
        if not (earned and all(type(value) in (int, float) and math.isfinite(value) for value in earned)):
            raise ValueError("it has no steps, or its actions' rewards are not all finite numbers")

    def update(self, batch: Sequence[Trajectory], progress: float) -> dict[str, float]:
        steps = [step for rollout in batch for step in rollout.steps]
        return super().update(batch, progress) | {
            "rollout/ep_rew_mean": fmean(map(_return, batch)),
            "rollout/ep_len_mean": len(steps) / len(batch),
            "rollout/pass_rate": fmean(map(_passed_unaided, batch)),
            "rollout/invalid_rate": fmean("problem" in step.info for step in steps),
            "rollout/fallback_rate": fmean(bool(step.info.get("fallback")) for step in steps),
        }


def _passed_unaided(rollout: Trajectory) -> bool:
    return bool(rollout.metadata.get("passed")) and not any(step.info.get("fallback") for step in rollout.steps)


def _return(rollout: Trajectory) -> float:
    return math.fsum(step.reward for step in rollout.steps)


def _returns(rollout: Trajectory) -> list[float]:
    """From each turn to the end. A pass that the fallback rule had a part in earns nothing."""
    rewards = [step.reward for step in rollout.steps]
    rewards[-1] -= bool(rollout.metadata.get("passed")) and not _passed_unaided(rollout)
    return [math.fsum(rewards[turn:]) for turn in range(len(rewards))]


def _advantages(group: Sequence[Trajectory]) -> list[float]:
    """For each turn of each attempt at one task, in order. All are 0 if they would be equal.

    The turns of an attempt share what its actions earned, less the group's mean. An invalid reply gets
    only its penalty, and no reward for the fallback action.
    """
    penalties = [_penalties(rollout) for rollout in group]
    earned = [_return(rollout) + math.fsum(filter(None, own)) for rollout, own in zip(group, penalties, strict=True)]
    mean = fmean(earned)
    found = [
        total - mean if penalty is None else min(total - mean, 0.0) - penalty
        for total, own in zip(earned, penalties, strict=True)
        for penalty in own
    ]
    return found if max(found) - min(found) >= 1e-9 else [0.0] * len(found)


def _penalties(rollout: Trajectory) -> list[float | None]:
    """For each turn, its penalty if it used the fallback action. A turn with no token to train on counts as one."""
    arrays = rollout.arrays()
    masks = np.split(arrays["loss_mask"], arrays["turns/lengths"].cumsum()[:-1])
    return [
        step.info.get("action_reward", float(bool(step.info.get("passed")))) - step.reward
        if step.info.get("fallback") or not mask.any()
        else None
        for step, mask in zip(rollout.steps, masks, strict=True)
    ]
