"""The supervised stages, each a loss for the project's SFT loop. One that has finished only loads its weights."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trainwire.training.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from trainwire.training.language.causal_lm import IGNORED
from trainwire.training.sft import Epochs, Loss, SFTSettings, fit
from trainwire.training.vision.agent import VisionAgent, batches, digest
from trainwire.training.vision.evaluation import normalise
from trainwire.training.vision.flow import FlowModel
from trainwire.training.vision.policy import VisualTextFusion
from trainwire.training.vision.questions import VisualQuestion, fingerprint, split_for_reward
from trainwire.training.vision.reader import PassageReader
from trainwire.training.vision.recipe import TrainingSettings

FLOW_RATE, READER_RATE, FLOW_BATCH = 3e-3, 1e-3, 64
QUERY_PENALTY = 10.0
VALIDATE_EVERY, PATIENCE = 10, 60  # steps
MAX_VALIDATED, CENTRED_ON = 512, 128  # questions

_log = logging.getLogger(__name__)


class _EarlyStopping:
    """Keeps the weights that had the lowest validation loss."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.best, self.is_due = folder, latest_checkpoint(folder), False

    def on_checkpoint(self, checkpoint: Checkpoint) -> None:
        loss = checkpoint.state["tally"]["metrics"]["validation_loss"]
        if self.best is None or loss < self.best.state["loss"]:
            self.best = save_checkpoint(
                self._folder, checkpoint.version, checkpoint.weights(), state={"loss": loss}, keep=1
            )
        self.is_due = checkpoint.version - self.best.version >= PATIENCE


class _ByLength:
    """A step's examples from short to long, so that each of its forward passes has little padding."""

    def __init__(self, source: Epochs, length: Callable[[Any], int], stopping: _EarlyStopping) -> None:
        self._source, self._length, self._stopping = source, length, stopping
        self.open, self.position = source.open, source.position

    def take(self) -> Sequence[Any] | None:
        examples = None if self._stopping.is_due else self._source.take()
        return None if examples is None else sorted(examples, key=self._length)


@dataclass(frozen=True)
class StageTrainer:
    """Runs `fit` for a stage. It calls `start(name, step, total)` first, and `report(values, step)` with metrics."""

    folder: Path
    seed: int
    start: Callable[[str, int, int | None], None] = lambda name, step, total: None
    report: Callable[[Mapping[str, float], int], None] = lambda values, step: None

    def fit(
        self,
        name: str,
        model: nn.Module,
        loss: Loss,
        examples: Sequence[Any],
        epochs: int | None,
        budget: TrainingSettings,
        identity: Mapping[str, Any],
        length: Callable[[Any], int] = lambda example: 0,
        validate: Callable[[], float] | None = None,
    ) -> None:
        """With `validate`, it stops when that loss no longer falls, and the model gets its best weights."""
        stopping, options = _EarlyStopping(self.folder / f"{name}-best"), dict[str, Any]()
        settings = SFTSettings(
            learning_rate=budget.learning_rate,
            warmup_steps=5,
            batch_size=budget.batch_size,
            accumulation=budget.accumulation,
            max_steps=budget.max_steps,
            log_every=5,
            keep_checkpoints=1,
            seed=self.seed,
            devices=budget.devices,
        )
        if validate:
            settings = replace(settings, eval_every=VALIDATE_EVERY, checkpoint_every=VALIDATE_EVERY)
            options = {"measure": lambda _: {"validation_loss": validate()}, "on_checkpoint": stopping.on_checkpoint}
        fit(
            model,
            loss,
            _ByLength(Epochs(examples, epochs, self.seed), length, stopping),
            settings,
            self.folder / name,
            collate=list,
            identity=identity,
            report=lambda values, step: self.report({f"{name}/{key}": value for key, value in values.items()}, step),
            on_start=lambda step, total: self.start(name, step, total),
            **options,
        )
        if stopping.best:
            model.load_state_dict(stopping.best.weights(), strict=False)
        model.eval().zero_grad()


def train_connector(
    agent: VisionAgent, questions: Sequence[VisualQuestion], budget: TrainingSettings, trainer: StageTrainer
) -> None:
    """B0, or for a blind agent the same training with no image: its connector can only learn one prompt for all."""

    def loss(policy: VisualTextFusion, batch: list[VisualQuestion]) -> tuple[Tensor, Tensor]:
        return _answer_loss(agent, batch, None)

    name = _name("b0", agent, questions)
    agent.policy.connector.centre(agent.patches(questions[:: 1 + len(questions) // CENTRED_ON]))
    identity = _identity(agent, questions)
    identity |= {key: getattr(agent.design, key) for key in ("connector", "width", "lora_rank", "pool")}
    trainer.fit(name, agent.policy, loss, questions, budget.connector_epochs, budget, identity, _length)


def train_flow(
    agent: VisionAgent, questions: Sequence[VisualQuestion], budget: TrainingSettings, trainer: StageTrainer
) -> None:
    """Once, on its own share of the training answers. Nothing changes it afterwards."""
    images, texts = agent.context(questions)
    flow, name = agent.add_flow(texts.shape[1]), _name("flow", agent, questions)
    flow.image_scale.fit(images)
    flow.text_scale.fit(texts)
    if (stored := latest_checkpoint(trainer.folder / name)) and "validated" not in stored.state["identity"]:
        _log.warning("%s is from release 0.1, and later stages depend on it: it is kept as it is", stored.path)
        flow.requires_grad_(False).load_state_dict(stored.weights(), strict=False)
        return
    parts, own = split_for_reward(questions), budget.with_rate(FLOW_RATE, budget.flow_steps, FLOW_BATCH)
    identity = _identity(agent, questions) | {"validated": True}

    def targets(batch: Sequence[VisualQuestion]) -> Tensor:
        return agent.policy.answer_ids([question.target for question in batch])

    def flow_loss(model: FlowModel, batch: Sequence[VisualQuestion]) -> tuple[Tensor, int]:
        return model.loss(agent.flow_input(batch), targets(batch))

    def unlikelihood(batch: Sequence[VisualQuestion]) -> Tensor:
        return -flow.rewards(agent.flow_input(batch), targets(batch))[:, 0].clamp(min=1e-30).log().sum()

    def reader_loss(model: PassageReader, batch: Sequence[VisualQuestion]) -> tuple[Tensor, int]:
        image, text, reading = agent.flow_input(batch)
        assert reading is not None
        return model.loss(flow.image_scale(image), flow.text_scale(text), reading, targets(batch))

    def validation(summed: Callable[[Sequence[VisualQuestion]], Tensor]) -> Callable[[], float]:
        measured = parts.validation[:: 1 + len(parts.validation) // MAX_VALIDATED]
        return lambda: sum(float(summed(batch)) for batch in batches(measured, FLOW_BATCH)) / len(measured)

    trainer.fit(name, flow, flow_loss, parts.flow, None, own, identity, validate=validation(unlikelihood))
    flow.requires_grad_(False)
    if agent.knowledge:
        reader, identity = agent.add_reader(), identity | {"knowledge": fingerprint(agent.knowledge.passages)}
        own = replace(own, learning_rate=READER_RATE)
        validate = validation(lambda batch: reader_loss(reader, batch)[0])
        trainer.fit(
            _name("reader", agent, questions), reader, reader_loss, parts.flow, None, own, identity, validate=validate
        )
        reader.requires_grad_(False)


def train_retrieval(
    agent: VisionAgent, questions: Sequence[VisualQuestion], budget: TrainingSettings, trainer: StageTrainer
) -> None:
    """B2. The connector and the fusion learn from the answer, given the best passages.

    No passage is labelled as right, so the query learns to favour the candidates with most of the answer's words.
    Moving it by the question's text has a penalty, or it would learn to avoid the facts that training never asks about.
    """
    assert agent.knowledge is not None
    passages = agent.knowledge.passages
    start = {name: value for name, value in agent.weights().items() if not name.startswith("flow.")}
    identity = asdict(agent.design) | {"b0": digest(start), "knowledge": fingerprint(passages)}
    rag = agent.add_retrieval()
    rag.image_scale.fit(agent.context(questions)[0])
    words = lru_cache(100_000)(lambda text: frozenset(normalise(text).split()))

    def loss(policy: VisualTextFusion, batch: list[VisualQuestion]) -> tuple[Tensor, Tensor]:
        images, texts = agent.context(batch)
        query = rag.query(images, texts)
        found = rag.retrieve(query, [question.group for question in batch])
        rows = zip(batch, found.candidates.tolist(), strict=True)
        shared = torch.tensor([[len(words(q.target) & words(passages[at].text)) for at in row] for q, row in rows])
        # Where no candidate has a word of the answer, all are the best, and the term is 0.
        is_best = (shared == shared.max(1, keepdim=True).values).to(query.device)
        log_probs = rag.logits(query, found.candidates).log_softmax(1)
        summed, terms = _answer_loss(agent, batch, found.passages)
        summed = summed + QUERY_PENALTY * rag.from_text(texts).float().square().sum()
        return summed - log_probs.masked_fill(~is_best, -torch.inf).logsumexp(1).sum(), terms

    name = _name("b2", agent, questions)
    trainer.fit(name, agent.policy, loss, questions, budget.retrieval_epochs, budget, identity, _length)


def _answer_loss(agent: VisionAgent, batch: Sequence[VisualQuestion], passages: Tensor | None) -> tuple[Tensor, Tensor]:
    policy = agent.policy
    answers = policy.answer_ids([question.target for question in batch])
    prompts = policy.prompts([question.text for question in batch], agent.patches(batch), passages)
    return -policy.log_probs(prompts, answers).sum(), (answers != IGNORED).sum()


def _name(stage: str, agent: VisionAgent, questions: Sequence[VisualQuestion]) -> str:
    """On text alone, a model and its blind twin are one."""
    is_twin = agent.blind and any(each.image for each in questions)
    return f"blind-{stage}".removesuffix("-b0") if is_twin else stage


def _length(question: VisualQuestion) -> int:
    return len(question.text) + len(question.target)


def _identity(agent: VisionAgent, questions: Sequence[VisualQuestion]) -> dict[str, Any]:
    models = agent.frozen._asdict() | {"lora_targets": list(agent.frozen.lora_targets)}
    return models | {"grid": agent.design.grid, "data": fingerprint(questions)}
