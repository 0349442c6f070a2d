"""`trainwire train repair`: measure, tune on known fixes, train by PPO on the workers, and measure again."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.files.jsonl import write_jsonl
from trainwire.schemas.events import derive_id
from trainwire.sdk.run_metadata import rank
from trainwire.training.checkpoints import check_resumable, latest_checkpoint
from trainwire.training.devices import open_accelerator
from trainwire.training.language import causal_lm
from trainwire.training.repair import rllm_launch
from trainwire.training.repair.data import DatasetRegistry, divide, fingerprint, load_examples
from trainwire.training.repair.episodes import EpisodeRunner
from trainwire.training.repair.inference import HuggingFaceChatClient
from trainwire.training.repair.ppo import RepairLearner, load_policy, plan, trainable
from trainwire.training.repair.prompts import CGMExample
from trainwire.training.repair.recipe import UPDATES, RepairSettings, TrainRepairSettings
from trainwire.training.repair.tuning import CGMTrainingConfig, CodeFuseCGMTrainer
from trainwire.training.settings import flatten
from trainwire.training.sft import SFTSettings
from trainwire.workers.ppo.learner import run_ppo
from trainwire.workers.reporting import Reporter

SFT_HELD_OUT = 32  # rows whose loss is measured; pass@1 is measured on all

_log = logging.getLogger(__name__)


def train(settings: TrainRepairSettings, reporter: Reporter) -> dict[str, Any]:
    repair, output = _absolute_paths(settings.repair), reporter.output
    training, held_out = load_examples(repair)
    if (updates := settings.updates) is None:
        updates = 0 if settings.sft_epochs and not latest_checkpoint(output) else UPDATES  # PPO that has begun goes on
    if updates and not any(example.task for example in training):
        raise TrainwireError(
            f"no row of {repair.dataset} has tests to compute a reward from: give --updates 0 for SFT alone"
        )
    if updates and not repair.rules.sampling.temperature:
        raise TrainwireError("--temperature must be above 0: PPO compares different attempts at a task")
    if not held_out and repair.held_out and any(example.split_group for example in training):
        _log.warning("nothing is held out: --held-out is a share of the split groups, and there are too few")
    causal_lm.check_replaceable(output)
    has_both = bool(settings.sft_epochs and updates)
    repair = replace(repair, ppo_share=_ppo_share(repair.ppo_share, has_both, training, output))
    taught, tasks = divide(training, repair.ppo_share)
    start = str(output / "sft/model") if settings.sft_epochs else repair.model_path
    overrides = []
    if settings.backend == "rllm":
        rllm_launch.require_rllm()
        overrides = rllm_launch.overrides_for(repair, start, reporter.run_id, updates, output / "rllm")
        rllm_launch.validate([*overrides, *settings.rllm_overrides])
    rollout_plan = plan(repair, start, training, updates)
    rollout_plan = replace(rollout_plan, fixed={**rollout_plan.fixed, "sft_epochs": settings.sft_epochs})
    if checkpoint := latest_checkpoint(output):  # now, as more SFT would change the model under PPO's adapters
        check_resumable(checkpoint.path, checkpoint.state.get("fixed", {}), rollout_plan.fixed)
    if os.environ.get("WORLD_SIZE", "1") != "1":
        open_accelerator(repair.rules.devices)  # which joins the ranks, and gives each its own GPU
    rules, model = repair.rules, repair.model_path
    evaluator = _Evaluator(repair, [example for example in held_out if example.task], reporter)

    def whole() -> HuggingFaceChatClient:
        return HuggingFaceChatClient(model, rules.sampling, rules.prompts, rules.devices)

    result: dict[str, Any] = {"checkpoint": None, "metrics": evaluator.metrics}
    evaluator.measure("before", None, whole)
    stages: list[Any] = []  # all that has changed the weights
    if settings.sft_epochs:
        model, found = _tune(settings, repair, taught, held_out[:: 1 + len(held_out) // SFT_HELD_OUT], reporter)
        evaluator.metrics |= {
            f"sft_{name}": value for name, value in found.items() if "loss" in name or name == "steps"
        }
        stages.append(found["steps"])
        evaluator.measure("after_sft", stages, whole)
        result["checkpoint"] = model
    if updates and settings.backend == "rllm":
        rllm_launch.launch(repair, reporter.run_id, tasks, held_out, [*overrides, *settings.rllm_overrides])
        return result | {"checkpoint": rllm_launch.last_checkpoint(output / "rllm")}
    if updates:
        learner, outcome = run_ppo(
            lambda: RepairLearner(repair, load_policy(repair, model)),
            rollout_plan,
            settings.flow,
            reporter,
            actors=settings.actors,
        )
        if outcome is None:
            return {}
        written = causal_lm.export(trainable(repair, model), learner.policy.tokenizer, outcome.checkpoint, output)
        evaluator.metrics |= {name: outcome.metrics[name] for name in ("updates", "rollouts", "dropped")}
        evaluator.measure(
            "after_ppo", [*stages, outcome.metrics["updates"]], lambda: cast(HuggingFaceChatClient, learner.policy)
        )
        result |= {"checkpoint": written.pop("model"), **written}
        if evaluator.metrics.get("pass_at_1_after_ppo", 1) < evaluator.metrics.get("pass_at_1_after_sft", 0):
            _log.warning("PPO lowered held-out pass@1. The model from before it is %s", model)
    return result


def _ppo_share(share: float, has_both: bool, training: Sequence[CGMExample], output: Path) -> float:
    """The data is divided only for SFT and PPO together. A run whose SFT has begun keeps the rows that it had."""
    if begun := latest_checkpoint(output / "sft/checkpoints"):
        return 0.0 if begun.state["identity"]["data"] == fingerprint(training) else share
    return share if has_both and len(divide(training, share)[0]) < len(training) else 0.0


def _tune(
    settings: TrainRepairSettings,
    repair: RepairSettings,
    training: Sequence[CGMExample],
    held_out: Sequence[CGMExample],
    reporter: Reporter,
) -> tuple[str, dict[str, float]]:
    loop = SFTSettings(
        learning_rate=settings.sft_lr,
        batch_size=settings.sft_batch,
        accumulation=settings.sft_accumulation,
        eval_every=settings.sft_every,
        checkpoint_every=settings.sft_every,
        seed=repair.seed,
        devices=repair.rules.devices,
    )
    base, output = trainable(repair, repair.model_path), reporter.output / "sft"
    config = CGMTrainingConfig(model=base, output=output, epochs=settings.sft_epochs, loop=loop, rules=repair.rules)
    tuned = CodeFuseCGMTrainer(config, training, held_out).train(
        report=lambda values, step: reporter.log({f"sft/{name}": value for name, value in values.items()}, step),
        on_start=lambda step, total: reporter.progress(total, done=step, label="SFT"),
    )
    reporter.end_progress()
    return str(tuned.model), tuned.metrics


class _Evaluator:
    """pass@1 on the held-out tasks, with the likeliest tokens. A resumed run reads what it has already measured."""

    def __init__(self, settings: RepairSettings, tasks: Sequence[CGMExample], reporter: Reporter) -> None:
        self.metrics: dict[str, float] = {"held_out_tasks": len(tasks)}
        self._tasks, self._folder = tasks, reporter.output / "evaluations"
        self._runner = EpisodeRunner(settings.rules, settings.model_path)
        self._setup = [flatten(settings.rules), settings.model_path, fingerprint(tasks)]

    def measure(self, stage: str, weights: object, load: Callable[[], HuggingFaceChatClient]) -> None:
        if rank() or not self._tasks:
            return
        path, key = self._folder / f"{stage}.jsonl", derive_id(json.dumps([self._setup, weights]))
        rows = [row for _, row in read_rows(path)] if path.exists() else []
        if [row.get("setup") for row in rows] != [key] * len(self._tasks):
            _log.info("measuring %d held-out tasks, %s", len(self._tasks), stage.replace("_", " "))
            rows = [{"setup": key, **row} for row in self._play(load())]
            write_jsonl(path, rows)
        steps = [step for row in rows for step in row["steps"]]
        # The rule that acts in place of an unusable reply can fix a bug by itself, and that is not the model's fix.
        unaided = [row["passed"] and not any(step["fallback"] for step in row["steps"]) for row in rows]
        self.metrics[f"pass_at_1_{stage}"] = passed = fmean(unaided)
        self.metrics[f"invalid_rate_{stage}"] = fmean("problem" in step for step in steps)
        _log.info("pass@1 %s: %.3f", stage.replace("_", " "), passed)

    def _play(self, policy: HuggingFaceChatClient) -> Iterator[dict[str, Any]]:
        size = 4 * policy.sampling.generation_batch  # so that few repositories are in memory at once
        for start in range(0, len(self._tasks), size):
            for episode in self._runner.play(policy, self._tasks[start : start + size], 0, temperature=0.0):
                steps = [{"reply": t.reply, "fallback": t.decision.fallback, **t.outcome.info} for t in episode.turns]
                yield {"id": episode.example.id, "passed": episode.passed, "steps": steps}


def _absolute_paths(settings: RepairSettings) -> RepairSettings:
    """With absolute paths, for actors that run in another folder."""

    def absolute(name: Any) -> Any:
        return str(path.absolute()) if name and (path := Path(name).expanduser()).exists() else name

    registry, rules = DatasetRegistry(settings.registry), settings.rules
    is_named = settings.dataset in registry
    return replace(
        settings,
        dataset=settings.dataset if is_named else str(Path(settings.dataset).expanduser().absolute()),
        registry=str(registry.path) if is_named else None,
        model_path=absolute(settings.model_path),
        rules=replace(
            rules,
            patch_model=absolute(rules.patch_model),
            limits=replace(rules.limits, python=absolute(rules.limits.python)),
        ),
    )
