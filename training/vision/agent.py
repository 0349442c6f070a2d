"""The vision agent, which combines the encoders, policy, retriever and flow model, and its saved form."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.training.checkpoints import load_checkpoint, pack_weights, save_checkpoint
from trainwire.training.devices import DeviceSettings, choose_device
from trainwire.training.language.causal_lm import IGNORED, ModelSettings
from trainwire.training.vision.encoders import ImageFeatures, SentenceVectors
from trainwire.training.vision.flow import FlowGuidedDecoder, FlowInput, FlowModel
from trainwire.training.vision.policy import VisualTextFusion
from trainwire.training.vision.questions import Fetch, Passage, VisualQuestion
from trainwire.training.vision.reader import PassageReader, Reading
from trainwire.training.vision.recipe import GRID, STAGES, ArchitectureSettings, DecodingSettings, FrozenModels
from trainwire.training.vision.retrieval import KnowledgeBase, RAGModule, RetrievalResult

ACCURACIES = ("vqa_accuracy", "plan_exact_match", "step_accuracy", "token_f1")  # a later one breaks a tie


@dataclass(frozen=True)
class GeneratedAnswer:
    """An answer with its tokens, log-probs and retrieved passages."""

    text: str
    tokens: list[int]  # with the end, unless it was cut off
    log_probs: list[float]
    passages: list[Passage]
    retrieved: RetrievalResult | None  # one row of each


class ModelInfo(NamedTuple):
    """What a saved model records about how to use it."""

    stage: str
    decoding: DecodingSettings
    has_images: bool


class VisionAgent:
    """Answers questions. B1 adds `flow`, and B2 the policy's `rag`. A `blind` agent gets zeros for every image."""

    def __init__(
        self,
        frozen: FrozenModels,
        design: ArchitectureSettings,
        root: Path,
        fetch: Fetch,
        *,
        cache: Path | None = None,
        devices: DeviceSettings | None = None,
        gradient_checkpointing: bool = False,
    ) -> None:
        self.frozen, self.design, self._root = frozen, design, root
        self._device, self._bf16 = choose_device(devices or DeviceSettings())
        encoder, model, embedder = (str(root / name) if name.startswith("./") else name for name in frozen[:3])
        self.features = ImageFeatures(encoder, design.grid or GRID, fetch, cache, self._device)
        self.sentences = SentenceVectors(embedder, self._device)
        language = ModelSettings(
            model=model,
            lora_rank=design.lora_rank,
            lora_targets=frozen.lora_targets,
            gradient_checkpointing=gradient_checkpointing,
        )
        self.policy = VisualTextFusion(language, self.features.width, design, self._device, self._bf16)
        self._trained = {name for name, weight in self.policy.named_parameters() if weight.requires_grad}
        self.flow: FlowModel | None = None
        self.knowledge: KnowledgeBase | None = None
        self.blind = False

    def autocast(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = torch.autocast(self._device, torch.bfloat16, enabled=self._bf16)
        return context

    def patches(self, questions: Sequence[VisualQuestion]) -> Tensor:
        return self.features([None if self.blind else question.image for question in questions])

    def context(self, questions: Sequence[VisualQuestion]) -> tuple[Tensor, Tensor]:
        """The inputs of the flow model and the retriever: the mean patch, and the question's vector."""
        images = self.features.means([None if self.blind else question.image for question in questions])
        return images, self.sentences([question.text for question in questions])

    def flow_input(self, questions: Sequence[VisualQuestion], may_read: bool = True) -> FlowInput:
        """Its passages do not depend on the retriever, so the policy cannot choose its own evidence."""
        images, texts = self.context(questions)
        if not (may_read and self.knowledge and self.flow and self.flow.reader):
            return FlowInput(images, texts)
        found, words = self.knowledge.search(texts, [question.group for question in questions]), self.policy.word_ids
        distinct, places = found.unique(return_inverse=True)
        tokens = self.policy.padded([words(self.knowledge.passages[at].text) for at in distinct.tolist()])[places]
        asked = [torch.isin(row, row.new_tensor(words(q.text))) for row, q in zip(tokens, questions, strict=True)]
        return FlowInput(images, texts, Reading(tokens, self.knowledge.similarity(texts, found), torch.stack(asked)))

    def add_flow(self, text_dim: int) -> FlowModel:
        torch.manual_seed(self.design.seed)
        self.flow = flow = FlowModel(self.policy.vocabulary, self.features.width, text_dim)
        flow.to(self._device)
        return flow

    def add_reader(self) -> PassageReader:
        assert self.flow is not None
        torch.manual_seed(self.design.seed)
        words = self.policy.language.get_input_embeddings().weight
        self.flow.reader = reader = PassageReader(words, self.features.width, self.flow.text.in_features)
        reader.to(self._device)
        return reader

    def add_knowledge(self, passages: Sequence[Passage], vectors: Tensor | None = None) -> None:
        vectors = self.sentences.encode([passage.text for passage in passages]) if vectors is None else vectors
        self.knowledge = KnowledgeBase(passages, vectors.to(self._device), self.design.candidates)

    def add_retrieval(self) -> RAGModule:
        assert self.knowledge is not None
        torch.manual_seed(self.design.seed)
        rag = RAGModule(self.knowledge, self.features.width, self.policy.token_dim, self.design.documents)
        self.policy.rag = rag.to(self._device)
        return rag

    def answer(
        self,
        questions: Sequence[VisualQuestion],
        limit: int,
        alpha: float | Sequence[float] | None,
        random: torch.Generator | None = None,
    ) -> list[GeneratedAnswer]:
        """`alpha` may be one for each question; with none, decoding is not guided. With `random`, all is drawn."""
        policy, rag, flow = self.policy.eval(), self.policy.rag, None if alpha is None else self.flow
        with torch.no_grad(), self.autocast():
            found = None
            if rag:
                query = rag.query(*self.context(questions))
                found = rag.retrieve(query, [question.group for question in questions], random)
            texts = [question.text for question in questions]
            prompts = policy.prompts(texts, self.patches(questions), found.passages if found else None)
            decoder = FlowGuidedDecoder(flow, torch.tensor(alpha or 0.0, device=self._device).reshape(-1, 1))
            given = self.flow_input(questions, may_read=rag is not None) if flow else None  # B1 has no knowledge
            written, batch_log_probs = decoder.generate(policy, prompts, limit, given, random)
        places = found.passages.tolist() if found else [[]] * len(questions)
        answers = []
        for row, (padded, log_probs) in enumerate(zip(written.tolist(), batch_log_probs.tolist(), strict=True)):
            tokens = [token for token in padded if token != IGNORED]
            passages = [rag.knowledge.passages[place] for place in places[row]] if rag else []
            retrieved = RetrievalResult(*(part[row].cpu() for part in found)) if found else None
            answers.append(GeneratedAnswer(policy.text(tokens), tokens, log_probs[: len(tokens)], passages, retrieved))
        return answers

    def step_rewards(self, questions: Sequence[VisualQuestion], answers: Tensor) -> Tensor:
        assert self.flow is not None
        with torch.no_grad():
            return self.flow.rewards(self.flow_input(questions), answers)

    def rewards(self, questions: Sequence[VisualQuestion], answers: Tensor) -> list[float]:
        return list(self.step_rewards(questions, answers)[:, 0].tolist())

    def flow_answers(self, questions: Sequence[VisualQuestion], limit: int) -> list[str]:
        """The flow model's own, with no language model."""
        assert self.flow is not None
        with torch.no_grad():
            written = self.flow.answer(self.flow_input(questions), limit, self.policy.stops)
        return [self.policy.text(tokens) for tokens in written.tolist()]

    def weights(self) -> dict[str, Tensor]:
        """All that any stage has trained, and nothing of the frozen models."""
        kept = self.policy.state_dict().items()
        weights = {name: value for name, value in kept if name in self._trained or name.startswith("rag.")}
        return weights | (self.flow.state_dict(prefix="flow.") if self.flow else {})

    def save(self, saved: ModelInfo) -> Path:
        weights, rag, stage = self.weights(), self.policy.rag, saved.stage
        state = {
            "vision": 1,
            "stage": stage,
            "frozen": list(self.frozen),
            "design": asdict(self.design),
            "decoding": asdict(saved.decoding),
            "has_images": saved.has_images,
            "passages": [astuple(passage) for passage in rag.knowledge.passages] if rag else [],
        }
        if stage == "b0":
            weights = {name: value for name, value in weights.items() if not name.startswith("flow.")}
        folder = self._root / "models" / stage
        save_checkpoint(folder, 0, weights | ({"passages": rag.knowledge.vectors} if rag else {}), state=state)
        return folder


def best_stage(run: Path) -> Path | None:
    """The model that is most accurate on the held-out questions. Of equals, or with none measured, the last."""
    stages = [stage for stage in STAGES if (run / "models" / stage).is_dir()]
    files = {stage: run / "evaluations" / f"{stage}.jsonl" for stage in stages}
    measured = {stage: [row for _, row in read_rows(file)] for stage, file in files.items() if file.exists()}
    asked = {stage: [(r["question"], r["image"], r["references"]) for r in rows] for stage, rows in measured.items()}
    # Every run measures its stages from the first on. A later one with other questions is from an earlier run.
    current = [stage for stage in measured if asked[stage] == next(iter(asked.values()))]

    def accuracies(stage: str) -> list[float]:
        return [math.fsum(row["scores"].get(name, 0.0) for row in measured.get(stage, ())) for name in ACCURACIES]

    return run / "models" / max(reversed(current or stages), key=accuracies) if stages else None


def load_agent(
    path: Path, fetch: Fetch, *, cache: Path | None = None, devices: DeviceSettings | None = None
) -> tuple[VisionAgent, ModelInfo]:
    """From a stage's folder, or from a run's, where the best stage is taken."""
    checkpoint = load_checkpoint(best_stage(path) or path)
    if (state := checkpoint.state).get("vision") != 1:
        raise TrainwireError(
            f"{path} is not a model of `trainwire train vision`: give its OUTPUT or OUTPUT/models/STAGE"
        )
    encoder, model, embedder, targets = state["frozen"]
    frozen, root = (
        FrozenModels(encoder, model, embedder, tuple(targets)),
        checkpoint.path.resolve().parent.parent.parent,
    )
    agent = VisionAgent(frozen, ArchitectureSettings(**state["design"]), root, fetch, cache=cache, devices=devices)
    weights = checkpoint.weights()
    if state["passages"]:
        agent.add_knowledge([Passage(*row) for row in state["passages"]], weights.pop("passages"))
        agent.add_retrieval()
    if "flow.text.weight" in weights:
        agent.add_flow(weights["flow.text.weight"].shape[1]).requires_grad_(False)
    if "flow.reader.matches" in weights:
        agent.add_reader().eval().requires_grad_(False)
    own = agent.weights()
    if {name: value.shape for name, value in own.items()} != {name: value.shape for name, value in weights.items()}:
        raise TrainwireError(f"{checkpoint.path} does not fit {encoder} and {model}: they have changed since training")
    for name, value in own.items():
        value.copy_(weights[name])
    return agent, ModelInfo(state["stage"], DecodingSettings(**state["decoding"]), state["has_images"])


def digest(weights: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(pack_weights(weights)).hexdigest()[:16]


def batches(questions: Sequence[VisualQuestion], size: int) -> Iterator[Sequence[VisualQuestion]]:
    return (questions[start : start + size] for start in range(0, len(questions), size))
