"""The settings of PPO on a Gymnasium environment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from trainwire.training.ppo.recipe import PPOSettings, RolloutPlan
from trainwire.training.settings import REQUIRED, setting


@dataclass(frozen=True, kw_only=True)
class GymSettings:
    """The environment, the network and the length of a PPO run."""

    env: str = setting(REQUIRED, "a Gymnasium id, such as CartPole-v1; MODULE:ID imports the module first")
    env_args: tuple[str, ...] = setting((), "arguments of gymnasium.make, each as NAME=VALUE")
    policy: str = setting("mlp", "mlp, cnn for images, or MODULE:CLASS for your own torch module")
    seed: int = setting(0, "seeds the weights, the environments and the sampling", minimum=0, maximum=2**63 - 1)
    steps: int = setting(150_000, "environment steps in the whole run, rounded up to whole batches", minimum=1)
    rollouts: int = setting(4, "rollouts in a batch, each from its own copy of the environment", minimum=1)
    rollout_steps: int = setting(256, "steps in a rollout", minimum=1)
    hidden: tuple[int, ...] = setting((64, 64), "the hidden layers of the MLP's actor and critic", minimum=1)
    normalize_observations: bool = setting(True, "scale floats by their running size, but no image")
    scale_rewards: bool = setting(True, "divide rewards by the spread of the discounted return")
    eval_episodes: int = setting(20, "episodes in the final evaluation", minimum=1)
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "where the learner trains; auto is CUDA when present")
    precision: Literal["fp32", "bf16"] = setting("fp32", "of the learner's layers; bf16 only helps a large network")
    threads: int = setting(1, "the learner's CPU threads; more only help a large network", minimum=1)
    ppo: PPOSettings = field(default_factory=lambda: PPOSettings(anneal=False))

    def plan(self) -> RolloutPlan:
        shared = {"env": self.env, "seed": self.seed, "rollout_steps": self.rollout_steps}
        shared |= optional_choices(self.env_args, self.policy)
        return RolloutPlan(
            recipe="gym",
            settings=shared,
            rollouts=math.ceil(self.steps / (self.rollouts * self.rollout_steps)) * self.rollouts,
            batch=self.rollouts,
            steps_per_rollout=self.rollout_steps,
            fixed=shared | {"hidden": [*self.hidden]},
        )


def optional_choices(env_args: Sequence[str], policy: str) -> dict[str, Any]:
    """As JSON, for a checkpoint or an actor. A default is None, as it is for a checkpoint that does not name it."""
    return {"env_args": sorted(env_args) or None, "policy": None if policy == "mlp" else policy}
