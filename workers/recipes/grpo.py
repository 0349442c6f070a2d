"""`trainwire train grpo`: measure on held-out prompts, train on the PPO workers, and measure again."""

from __future__ import annotations

import json
import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.files.jsonl import write_jsonl
from trainwire.schemas import Trajectory
from trainwire.schemas.events import derive_id
from trainwire.sdk.run_metadata import rank
from trainwire.training.checkpoints import check_resumable, latest_checkpoint
from trainwire.training.devices import open_accelerator
from trainwire.training.grpo.actor import EpisodeRunner, encode_prompt, load_learner, load_policy, trainable
from trainwire.training.grpo.agents import agent_command
from trainwire.training.grpo.learner import GroupLearner, episode_advantages, groups_of
from trainwire.training.grpo.policy import LanguagePolicy
from trainwire.training.grpo.recipe import GRPOSettings, Task, TrainGRPOSettings, fingerprint, load_tasks
from trainwire.training.grpo.rewards import RewardFunctions
from trainwire.training.language import causal_lm
from trainwire.training.settings import flatten
from trainwire.workers.ppo.learner import run_ppo
from trainwire.workers.reporting import Reporter

MAX_EMPTY_BATCHES = 3  # in a row, with nothing to train on

Row = dict[str, Any]  # an episode as `log_rollouts` takes it

_log = logging.getLogger(__name__)


def train(settings: TrainGRPOSettings, reporter: Reporter) -> dict[str, Any]:
    grpo, output = _absolute_paths(settings.grpo), reporter.output
    training, held_out = load_tasks(grpo)
    plan = grpo.plan(training)
    if grpo.program.agent is not None:
        agent_command(grpo.program.agent)
    causal_lm.check_replaceable(output)
    if checkpoint := latest_checkpoint(output):
        check_resumable(checkpoint.path, checkpoint.state.get("fixed", {}), plan.fixed)
    if os.environ.get("WORLD_SIZE", "1") != "1":
        open_accelerator(grpo.devices)  # which joins the ranks, and gives each its own GPU
    with closing(RewardFunctions(grpo.rewards)) as rewards:
        rewards.wait()
        evaluator = _Evaluator(grpo, held_out, rewards, reporter)

        def make_learner() -> GroupLearner:
            policy = load_policy(grpo)
            for task in () if grpo.program.agent else training:  # so that a bad row stops the run at its start
                encode_prompt(policy, task)
            evaluator.measure("before", policy, 0, is_reported=checkpoint is None)
            return load_learner(grpo, policy)

        observe = _BatchReporter(grpo, reporter).report
        learner, outcome = run_ppo(
            make_learner, plan, settings.flow, reporter, actors=settings.actors, observe=observe, keep_pending=True
        )
        if outcome is None:
            return {}
        written = causal_lm.export(trainable(grpo), learner.policy.tokenizer, outcome.checkpoint, output)
        evaluator.measure("after", learner.policy, int(outcome.metrics["updates"]))
    metrics = evaluator.metrics | {name: outcome.metrics[name] for name in ("updates", "rollouts", "dropped")}
    return {"checkpoint": written.pop("model"), **written, "metrics": metrics}


class _BatchReporter:
    """Sends each batch's episodes to be diagnosed, and sums them up under TRL's names."""

    def __init__(self, settings: GRPOSettings, reporter: Reporter) -> None:
        self._scale, self._reporter = settings.scale_rewards == "group", reporter
        self._empty = 0

    def report(self, batch: Sequence[Trajectory], step: int) -> dict[str, float]:
        rows, tied = list[Row](), list[bool]()
        for group in groups_of(batch):
            advantages = episode_advantages(group, self._scale)
            rows += [_row(episode) | {"advantage": each} for episode, each in zip(group, advantages, strict=True)]
            tied += [not any(advantages)] if len(advantages) - advantages.count(None) > 1 else []
        _log_rollouts(self._reporter, rows, step, "train")
        self._empty = self._empty + 1 if (problem := _nothing_to_learn(rows)) else 0
        if self._empty >= MAX_EMPTY_BATCHES:
            raise TrainwireError(
                f"in {self._empty} batches in a row, {problem}. Once that is fixed, the run can resume"
            )
        metrics = _reward_metrics(rows) | _means(episode.metadata.get("metrics", {}) for episode in batch)
        metrics["completions/mean_length"] = fmean(row["tokens"] for row in rows)
        metrics["completions/clipped_ratio"] = fmean(bool(row["truncated"]) for row in rows)
        metrics["rollout/unscored_rate"] = fmean(row["reward"] is None for row in rows)
        if len(totals := [row["reward"] for row in rows if row["reward"] is not None]) > 1:
            metrics["reward_std"] = stdev(totals)
        return metrics | ({"frac_reward_zero_std": fmean(tied)} if tied else {})


class _Evaluator:
    """The held-out reward. A resumed run reads what it has already measured."""

    def __init__(
        self, settings: GRPOSettings, tasks: Sequence[Task], rewards: RewardFunctions, reporter: Reporter
    ) -> None:
        self.metrics: dict[str, float] = {"held_out_prompts": len(tasks)}
        self._settings, self._tasks, self._rewards, self._reporter = settings, tasks, rewards, reporter
        model = [settings.model, settings.sampling.max_new_tokens, settings.eval_temperature, flatten(settings.devices)]
        # So that a reward or an agent that is edited before a resume is measured again.
        files = [*rewards.files, *(agent_command(settings.program.agent) if settings.program.agent else ())]
        edited = [Path(name).stat().st_mtime_ns for name in files if os.path.isfile(name)]  # noqa: PTH113
        self._setup = [*model, flatten(settings.rewards), flatten(settings.program), fingerprint(tasks), edited]

    def measure(self, stage: str, policy: LanguagePolicy, step: int, is_reported: bool = True) -> None:
        if rank() or not self._tasks:
            return
        path, key = self._reporter.output / f"evaluations/{stage}.jsonl", derive_id(json.dumps([self._setup, step]))
        rows = [row for _, row in read_rows(path)] if path.exists() else []
        if [row.pop("setup", None) for row in rows] != [key] * len(self._tasks):
            _log.info("measuring %d held-out prompts, %s training", len(self._tasks), stage)
            runner = EpisodeRunner(self._settings, policy, self._rewards)
            played = dict(runner.play(self._tasks, 0, step, temperature=self._settings.eval_temperature))
            rows = [_row(played[position]) for position in range(len(played))]
            if stage == "before" and all(row["error"] or not row["tokens"] for row in rows):
                _log_rollouts(self._reporter, rows, step, "eval")
                raise TrainwireError(f"on the held-out prompts, {_nothing_to_learn(rows)}")
            write_jsonl(path, [{"setup": key, **row} for row in rows])
        found = _reward_metrics(rows)
        if is_reported:
            _log_rollouts(self._reporter, rows, step, "eval")
            self._reporter.log({f"eval_{name}": value for name, value in found.items()}, step)
        self.metrics[f"reward_{stage}"] = found.pop("reward", math.nan)
        self.metrics |= {f"{name.removesuffix('/mean')}_{stage}": value for name, value in found.items()}
        self.metrics[f"unscored_{stage}"] = sum(row["reward"] is None for row in rows)
        _log.info("held-out reward %s training: %.4g", stage, self.metrics[f"reward_{stage}"])


def _row(episode: Trajectory) -> Row:
    about = episode.metadata
    row = {name: about.get(name) for name in ("prompt", "reward", "rewards", "error", "truncated")}
    row |= {"completion": about.get("output", ""), "group": episode.group_id}
    extras: Row = about.get("extras", {})
    if "messages" in about and not (isinstance(about["prompt"], list) and about["messages"][:-1] == about["prompt"]):
        extras = extras | {"messages": about["messages"]}  # an agent's, which its output does not show
    return extras | row | {"tokens": int(episode.arrays()["loss_mask"].sum())}


def _log_rollouts(reporter: Reporter, rows: Sequence[Row], step: int, split: str) -> None:
    """NaN says that there is no total. For None, the SDK would add up the other functions' values."""
    given = [row | {"reward": math.nan} if row["reward"] is None else row for row in rows]
    reporter.run.log_rollouts(given, step, split=split)


def _reward_metrics(rows: Sequence[Row]) -> dict[str, float]:
    terms = ({f"rewards/{name}/mean": value for name, value in (row["rewards"] or {}).items()} for row in rows)
    return _means({"reward": row["reward"]} for row in rows) | _means(terms)


def _means(records: Iterable[Mapping[str, float | None]]) -> dict[str, float]:
    values = defaultdict(list)
    for record in records:
        for name, value in record.items():
            if value is not None:
                values[name].append(value)
    return {name: fmean(found) for name, found in values.items()}


def _nothing_to_learn(rows: Sequence[Row]) -> str | None:
    if any(row["reward"] is not None and row["tokens"] for row in rows):
        return None
    if errors := Counter(row["error"] for row in rows if row["error"]):
        return f"no episode could be scored: {errors.most_common(1)[0][0]}"
    if not any(row["tokens"] for row in rows):
        return "the agent never asked the model: it must take OPENAI_BASE_URL and OPENAI_API_KEY from its environment"
    return "every reward function returned None"


def _absolute_paths(settings: GRPOSettings) -> GRPOSettings:
    """For actors that run in another folder."""

    def absolute(name: Any) -> Any:
        return str(path.absolute()) if name and (path := Path(name).expanduser()).exists() else name

    return replace(settings, **{name: absolute(getattr(settings, name)) for name in ("model", "data", "eval_data")})
