"""The settings of GRPO, and its prompts. No torch."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.training.devices import DeviceSettings
from trainwire.training.ppo.recipe import PPOSettings, RolloutPlan, RolloutSettings
from trainwire.training.settings import REQUIRED, flatten, setting

MAX_HELD_OUT = 256  # prompts


@dataclass(frozen=True, kw_only=True)
class SamplingSettings:
    """How replies are sampled."""

    temperature: float = setting(1.0, "of the replies that are sampled, but not for evaluation", minimum=0)
    top_p: float = setting(1.0, "sample among the likeliest tokens that add up to this", above=0, maximum=1)
    top_k: int = setting(0, "sample among this many tokens; 0 is all", minimum=0)
    max_new_tokens: int = setting(256, "tokens in a reply, at most", minimum=1)
    generation_batch: int = setting(16, "replies that are written at once", minimum=1)


@dataclass(frozen=True, kw_only=True)
class RewardSettings:
    """The reward functions, and how their values are added."""

    reward: tuple[str, ...] = setting(REQUIRED, "MODULE:FUNCTION or FILE.py:FUNCTION, as for TRL", repeatable=True)
    reward_weights: tuple[float, ...] = setting((), "one for each reward function (default: all 1)", repeatable=True)
    reward_timeout: float = setting(60.0, "seconds for one call of a reward function", above=0, maximum=10**6)

    def __post_init__(self) -> None:
        if not self.reward:
            raise TrainwireError("--reward needs at least one function")
        if self.reward_weights and len(self.reward_weights) != len(self.reward):
            raise TrainwireError(
                f"--reward-weights has {len(self.reward_weights)} values for {len(self.reward)} reward functions"
            )


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    """The user's program, which plays each episode."""

    agent: str | None = setting(None, "a command on the OpenAI client, run for each episode with the prompt as input")
    agent_timeout: float = setting(600.0, "seconds for one episode of the agent", above=0)
    parallel_agents: int = setting(16, "copies of the agent that run at once", minimum=1)


@dataclass(frozen=True, kw_only=True)
class LearnerSettings:
    """The policy and its updates, wherever the episodes come from."""

    model: str = setting(REQUIRED, "a causal language model: its name on Hugging Face, or a folder")
    updates: int = setting(100, "updates in the whole run", minimum=1)
    scale_rewards: Literal["group", "none"] = setting("group", "divide advantages by their group's deviation, or not")
    lr: float | None = setting(
        None, "the learning rate, which falls to 0 (default: 1e-4, or 1e-6 with no LoRA)", above=0
    )
    kl_coef: float = setting(0.0, "the weight of the KL divergence from the first model", minimum=0, alias="beta")
    entropy_coef: float = setting(0.0, "the weight of the entropy bonus", minimum=0)
    clip: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    epochs: int = setting(1, "passes over each batch", minimum=1)
    minibatch: int | None = setting(None, "replies in each gradient step (default: the whole batch)", minimum=1)
    micro_batch: int = setting(8, "replies in each forward pass of the learner", minimum=1)
    lora_rank: int = setting(8, "train LoRA adapters of this rank; 0 trains every weight", minimum=0)
    gradient_checkpointing: bool = setting(False, "recompute activations, to save memory")
    seed: int = setting(0, "for the order of prompts, new weights and sampling", minimum=0, maximum=2**32 - 1)
    sampling: SamplingSettings = field(default_factory=lambda: SamplingSettings(generation_batch=32))
    devices: DeviceSettings = field(default_factory=DeviceSettings)

    def __post_init__(self) -> None:
        if not self.sampling.temperature:
            raise TrainwireError("--temperature must be above 0: GRPO compares different replies to a prompt")

    def ppo(self) -> PPOSettings:
        return PPOSettings(
            lr=self.lr or (1e-4 if self.lora_rank else 1e-6),
            epochs=self.epochs,
            minibatch=self.minibatch or 2**31,
            clip=self.clip,
            entropy_coef=self.entropy_coef,
            max_grad_norm=1.0,
        )


@dataclass(frozen=True, kw_only=True)
class _TaskSettings:
    data: str = setting(REQUIRED, "a JSONL, JSON, Parquet or CSV file with a `prompt` column")
    rewards: RewardSettings
    program: AgentSettings = field(default_factory=AgentSettings)
    eval_data: str | None = setting(None, "a file of held-out prompts, in place of --held-out")
    held_out: float = setting(0.1, "the share of prompts kept for evaluation, up to 256", minimum=0, maximum=0.99)
    eval_temperature: float = setting(0.0, "for the held-out prompts; 0 takes the likeliest tokens", minimum=0)
    prompts: int = setting(4, "prompts in each update", minimum=1)
    group: int = setting(8, "episodes for each prompt, whose rewards are compared", minimum=2)


@dataclass(frozen=True, kw_only=True)
class GRPOSettings(LearnerSettings, _TaskSettings):
    """The settings that actors share with the learner. They are sent as JSON."""

    def plan(self, training: Sequence[Task]) -> RolloutPlan:
        flat, batch = flatten(self) | {"fingerprint": fingerprint(training)}, self.prompts * self.group
        fixed = {name: flat[name] for name in ("model", "lora_rank", "seed", "prompts", "group")}
        return RolloutPlan(
            is_threaded=True,
            recipe="grpo",
            settings=flat,
            rollouts=self.updates * batch,
            batch=batch,
            rollouts_per_step=batch,
            fixed=fixed | {"data": flat["fingerprint"]},
        )


@dataclass(frozen=True, kw_only=True)
class TrainGRPOSettings:
    """The settings of `trainwire train grpo`."""

    grpo: GRPOSettings
    actors: int = setting(1, "actor processes to start; with 0, all come from `trainwire worker actor`", minimum=0)
    flow: RolloutSettings = field(default_factory=lambda: RolloutSettings(actor_timeout=600.0))


class Task(NamedTuple):
    """A row of the data."""

    place: str
    prompt: str | list[dict[str, Any]]
    columns: dict[str, Any]  # all others, which only the reward functions see


def load_tasks(settings: GRPOSettings) -> tuple[list[Task], list[Task]]:
    """Those to train on, and the held-out ones. Rows with one prompt stay together, whatever the seed."""
    tasks = _read_tasks(settings.data)
    if settings.eval_data:
        return tasks, _read_tasks(settings.eval_data)
    keys = [_digest(task.prompt) for task in tasks]
    distinct = sorted(set(keys))
    chosen = set(distinct[: min(math.ceil(settings.held_out * len(distinct)), len(distinct) - 1, MAX_HELD_OUT)])
    training = [task for task, key in zip(tasks, keys, strict=True) if key not in chosen]
    return training, [task for task, key in zip(tasks, keys, strict=True) if key in chosen]


def fingerprint(tasks: Sequence[Task]) -> str:
    return _digest([(task.prompt, task.columns) for task in tasks])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _read_tasks(name: str) -> list[Task]:
    rows = list(read_rows(Path(name).expanduser()))
    if not rows:
        raise TrainwireError(f"{name} has no rows")
    # A reward function gets every column for every row, as from a table.
    absent = dict.fromkeys(column for _, row in rows for column in row if column != "prompt")
    tasks = []
    for place, row in rows:
        if "prompt" not in row:
            raise TrainwireError(f"{place}: there is no `prompt` column, only {', '.join(row) or 'an empty row'}")
        prompt = row.pop("prompt")
        is_chat = isinstance(prompt, list) and all(isinstance(each, dict) and "role" in each for each in prompt)
        if not (prompt and (isinstance(prompt, str) or is_chat)):
            raise TrainwireError(f"{place}: prompt must be text, or messages with role and content, not {prompt!r:.40}")
        tasks.append(Task(place, prompt, absent | row))
    return tasks
