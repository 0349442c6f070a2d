"""`trainwire train vision`: trains and evaluates each stage in order, with the questions on the `samples` topic."""

from __future__ import annotations

import copy
import json
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import trainwire
from trainwire.common.atomic import atomic_write
from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.files.jsonl import write_jsonl
from trainwire.kafka.admin import ensure_topic
from trainwire.kafka.blobs import BlobStore
from trainwire.kafka.producer import EventWriter
from trainwire.schemas import Sample
from trainwire.schemas.events import derive_id
from trainwire.settings import Settings
from trainwire.training.checkpoints import latest_checkpoint
from trainwire.training.ppo.recipe import RolloutPlan
from trainwire.training.settings import flatten, unflatten
from trainwire.training.vision import evaluation, signs
from trainwire.training.vision.agent import ModelInfo, VisionAgent, best_stage, digest, load_agent
from trainwire.training.vision.alfred import simulator_metrics
from trainwire.training.vision.datasets import load_dataset, sample
from trainwire.training.vision.evaluation import VisionEvaluator
from trainwire.training.vision.ppo import VisionActor, VisionLearner
from trainwire.training.vision.questions import MultiModalDataset, VisualQuestion, fingerprint, split_for_reward
from trainwire.training.vision.recipe import (
    CONNECTOR,
    GRID,
    PPO_PASSES,
    SMALL_POOL,
    STAGES,
    ArchitectureSettings,
    TrainingSettings,
    TrainVisionSettings,
)
from trainwire.training.vision.stages import StageTrainer, train_connector, train_flow, train_retrieval
from trainwire.workers.lease import broker_unavailable_reason
from trainwire.workers.ppo.learner import run_ppo
from trainwire.workers.reporting import Reporter

_log = logging.getLogger(__name__)


def train(settings: TrainVisionSettings, reporter: Reporter) -> dict[str, Any]:
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise TrainwireError("the vision recipe has one learner: start it without torchrun, and add --actors")
    simulated = {"simulator": simulator_metrics(settings.simulator_results)} if settings.simulator_results else {}
    if settings.sources.data:
        data = load_dataset(settings.sources, BlobStore().put)
    else:
        data = signs.generate(settings.design.seed, BlobStore().put)
        data = replace(data, held_out=sample(data.held_out, settings.sources.eval_limit))
    _log.info("%d questions to train on, and %d held out", len(data.training), len(data.held_out))
    run = _Pipeline(settings, reporter, data)
    result = {"checkpoint": run.stages(), "metrics": run.metrics | simulated}
    if not settings.sources.data:  # the task's pictures are in no folder, and `trainwire ask` needs one
        with atomic_write(reporter.output / "example.png") as file:
            file.write(BlobStore().get(str(data.held_out[0].image)))
    if settings.stage == "all":
        written = {"table": evaluation.table(run.metrics).encode(), "plot": evaluation.plot(run.metrics)}
        for (name, content), suffix in zip(written.items(), ("md", "png"), strict=True):
            with atomic_write(path := reporter.output / f"ablation.{suffix}") as file:
                file.write(content)
            result[name] = str(path)
    return result


class _Pipeline:
    def __init__(self, settings: TrainVisionSettings, reporter: Reporter, data: MultiModalDataset) -> None:
        self._settings, self._reporter = settings, reporter
        self._data, self._samples = publish(data, reporter.run_id, reporter.output)
        self._trainer = StageTrainer(reporter.output / "checkpoints", settings.design.seed, self._show, reporter.log)
        self._agent = agent = self._make_agent()
        longest = agent.policy.answer_ids([question.target for question in data.training]).shape[1]
        self._limit: int = settings.decoding.max_new_tokens or longest
        self._evaluator = VisionEvaluator(agent, self._data, settings.budget.batch_size, self._limit)
        self.metrics: dict[str, dict[str, float]] = {
            "questions": {"training": len(data.training), "held_out": len(data.held_out)},
            "commonest": self._evaluator.commonest(),
        }

    def stages(self) -> str | None:
        """Returns the model of the stage that was asked for; of all, the best."""
        agent, wanted, questions = self._agent, self._settings.stage, self._data.training
        common = self._settings.budget, self._trainer
        if wanted not in ("blind", "b0"):  # first, so that it can score every stage
            agent.add_knowledge(self._data.passages)
            train_flow(agent, questions, *common)
            self._record("flow", [digest(agent.flow.state_dict() if agent.flow else {})], self._evaluator.flow_rows)
        if wanted in ("blind", "all"):
            self._blind_twins(wanted == "all")
            if wanted == "blind":
                return None
        model, decoding = "", replace(self._settings.decoding, max_new_tokens=self._limit)
        for stage in STAGES if wanted == "all" else STAGES[: STAGES.index(wanted) + 1]:
            if stage == "b0":
                train_connector(agent, questions, *common)
            elif stage == "b2":
                train_retrieval(agent, questions, *common)
            elif stage == "b3":
                self._reinforce(model)
            model = str(agent.save(ModelInfo(stage, decoding, any(question.image for question in questions))))
            self._measure(stage)  # each, so that `trainwire ask` can choose among them
        return str(best_stage(self._reporter.output)) if wanted == "all" else model

    def _blind_twins(self, of_all: bool) -> None:
        """B0 to B2, trained alike with blank images. B3 adds nothing to B2 that its twin would lack."""
        twin, common = copy.copy(self._agent), (self._data.training, self._settings.budget, self._trainer)
        untrained = {name: value.clone() for name, value in twin.weights().items()}
        twin.blind, twin.flow = True, None
        train_connector(twin, *common)
        self._measure("blind", twin)
        if of_all:
            train_flow(twin, *common)
            self._measure("blind_b1", twin)
            train_retrieval(twin, *common)
            self._measure("blind_b2", twin)
        twin.policy.rag = None  # the policy is the agent's too
        twin.policy.load_state_dict(untrained, strict=False)

    def _design(self) -> ArchitectureSettings:
        """With its defaults filled in. A run that has begun keeps its own."""
        settings, folders = self._settings, (self._trainer.folder / name for name in ("b0", "blind"))
        is_small = not settings.has_stand_ins and settings.models.preset in (None, "small")
        begun, given = next(filter(None, map(latest_checkpoint, folders)), None), settings.design
        new: dict[str, Any] = {"connector": CONNECTOR, "pool": SMALL_POOL if is_small else None}
        usual = begun.state["identity"] if begun else new
        grid, pool = given.grid or (signs.GRID if settings.has_stand_ins else None), given.pool or usual.get("pool")
        pool = pool if pool and pool < (grid or GRID) else None
        return replace(given, grid=grid, pool=pool, connector=given.connector or usual["connector"])

    def _make_agent(self) -> VisionAgent:
        settings, output = self._settings, self._reporter.output
        frozen, budget = settings.models.frozen(), settings.budget
        if settings.has_stand_ins:
            frozen = signs.make_stand_ins(output, budget, self._trainer)._replace(
                lora_targets=settings.models.lora_targets
            )
        return VisionAgent(
            frozen,
            self._design(),
            output,
            BlobStore().get,
            cache=feature_cache(),
            devices=budget.devices,
            gradient_checkpointing=budget.gradient_checkpointing,
        )

    def _reinforce(self, start: str) -> None:
        settings, budget = self._settings, self._settings.budget
        questions = split_for_reward(self._data.training).ppo
        updates = math.ceil(PPO_PASSES * len(questions) / budget.questions)
        if settings.has_stand_ins:
            budget, updates = replace(budget, lr=signs.PPO_LR if budget.lr is None else budget.lr), signs.PPO_UPDATES
        batch = budget.questions * budget.group
        plan = RolloutPlan(
            recipe="vision",
            settings=flatten(budget) | {"start": start, "samples": self._samples, "max_new_tokens": self._limit},
            rollouts=(budget.updates or updates) * batch,
            batch=batch,
            fixed={"b2": digest(self._agent.weights()), "questions": budget.questions, "group": budget.group},
            is_threaded=not settings.has_stand_ins,
        )
        learner = VisionLearner(self._agent, questions, budget)
        _, outcome = run_ppo(lambda: learner, plan, settings.flow, self._reporter, actors=settings.actors)
        assert outcome is not None
        self.metrics["ppo"] = {name: outcome.metrics[name] for name in ("updates", "rollouts", "dropped")}

    def _measure(self, stage: str, twin: VisionAgent | None = None) -> None:
        alpha = None if stage in ("blind", "b0") else self._settings.decoding.alpha
        weights = [digest(each.weights()) for each in (self._agent, twin) if each]
        self._record(stage, [*weights, alpha], lambda: self._evaluator.rows(alpha, twin))

    def _record(self, stage: str, setup: list[Any], measure: Callable[[], Iterable[dict[str, Any]]]) -> None:
        """A resumed run reads what it has already measured."""
        self._reporter.end_progress()
        key = derive_id(json.dumps([evaluation.SCORES_VERSION, fingerprint(self._data.held_out), self._limit, setup]))
        path = self._reporter.output / "evaluations" / f"{stage}.jsonl"
        rows = [row for _, row in read_rows(path)] if path.exists() else []
        if [row.get("setup") for row in rows] != [key] * len(self._data.held_out):
            _log.info("measuring %s on %d questions", stage, len(self._data.held_out))
            write_jsonl(path, rows := [row | {"setup": key} for row in measure()])
        self.metrics[stage] = found = self._evaluator.summary(rows)
        self._reporter.log({f"eval/{stage}/{name}": value for name, value in found.items()}, 0)
        _log.info("%s: %s", stage, ", ".join(f"{name} {value:.3f}" for name, value in found.items()))

    def _show(self, name: str, step: int, total: int | None) -> None:
        self._reporter.end_progress()
        if step != total:
            self._reporter.progress(total, done=step, label=name)


def feature_cache() -> Path:
    return Settings.load().home / "features"


def publish(data: MultiModalDataset, run_id: str, output: Path) -> tuple[MultiModalDataset, dict[str, Any]]:
    """Send the training questions that the topic lacks. Returns the data as read back, and where actors find it.

    With no broker, a file takes the topic's place. Held-out questions go to neither.
    """
    mark = fingerprint(data.training)
    payloads = [
        {
            "data": mark,
            "row": row,
            "id": q.id,
            "question": q.text,
            "image": q.image,
            "answers": q.answers,
            "group": q.group,
        }
        for row, q in enumerate(data.training)
    ]
    source: dict[str, Any] = {"run_id": run_id, "data": mark, "file": None}
    if broker_unavailable_reason():
        source["file"] = str(output / "samples.jsonl")
        write_jsonl(source["file"], payloads)
    else:
        ensure_topic(Settings.load(), "samples")
        stored = {payload["row"] for payload in _payloads(source)}
        with EventWriter() as writer:
            for payload in payloads:
                if payload["row"] not in stored:
                    writer.send(Sample(run_id=run_id, sample_id=f"{mark}/{payload['id']}", payload=payload))
    return replace(data, training=read_questions(source)), source


def read_questions(source: Mapping[str, Any]) -> list[VisualQuestion]:
    rows = sorted(_payloads(source), key=lambda row: row["row"])
    questions = [
        VisualQuestion(row["id"], row["question"], row["image"], tuple(row["answers"]), row["group"]) for row in rows
    ]
    if fingerprint(questions) != source["data"]:
        raise TrainwireError(
            f"the {len(questions)} stored samples of {source['run_id']} are not those that its learner sent: "
            "start the learner again, and it sends those that have expired"
        )
    return questions


def make_actor(config: Mapping[str, Any]) -> VisionActor:
    budget = unflatten(TrainingSettings, config)
    agent, _ = load_agent(Path(config["start"]), BlobStore().get, cache=feature_cache(), devices=budget.devices)
    return VisionActor(agent, split_for_reward(read_questions(config["samples"])).ppo, budget, config["max_new_tokens"])


def _payloads(source: Mapping[str, Any]) -> Iterable[Mapping[str, Any]]:
    if source["file"]:
        return (row for _, row in read_rows(Path(source["file"])))
    samples = trainwire.replay("samples", run_id=source["run_id"])
    return (sample.payload for sample in samples if sample.payload.get("data") == source["data"])
