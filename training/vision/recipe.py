"""The settings of the vision recipe. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from trainwire.errors import TrainwireError
from trainwire.training.devices import DeviceSettings
from trainwire.training.ppo.recipe import PPOSettings, RolloutSettings
from trainwire.training.settings import setting

STAGES = ("b0", "b1", "b2", "b3")
ALPHA = 0.5
PPO_LR, PPO_PASSES = 5e-4, 2
CONNECTOR = "mlp"
GRID = 7  # all the patches of CLIP B/32
SMALL_POOL = 2  # the language model's time grows with the image's tokens, and a small one gains little from more


class FrozenModels(NamedTuple):
    """The pretrained models: names on Hugging Face, or folders. A leading `./` is relative to the run's output."""

    encoder: str
    language_model: str
    embedder: str
    lora_targets: tuple[str, ...] = ()


_CLIP, _MINILM = "openai/clip-vit-base-patch32", "sentence-transformers/all-MiniLM-L6-v2"
PRESETS = {
    "small": FrozenModels(_CLIP, "HuggingFaceTB/SmolLM2-135M-Instruct", _MINILM, ("q_proj", "v_proj")),
    "mamba": FrozenModels(_CLIP, "state-spaces/mamba-2.8b-hf", _MINILM, ("in_proj",)),
    "vicuna": FrozenModels(_CLIP, "lmsys/vicuna-13b-v1.5", _MINILM, ("q_proj", "v_proj")),
}


@dataclass(frozen=True, kw_only=True)
class ModelSelection:
    """The preset of frozen models, and any overrides."""

    preset: Literal["small", "mamba", "vicuna"] | None = setting(
        None, "the frozen models (default: small, or stand-ins for the generated task)"
    )
    encoder: str | None = setting(None, "a vision encoder in place of the preset's: a name or a folder")
    language_model: str | None = setting(None, "a causal language model in place of the preset's")
    embedder: str | None = setting(None, "a sentence-transformers model in place of the preset's")
    lora_targets: tuple[str, ...] = setting((), "the layers that LoRA adapts (default: the preset's)")

    @property
    def is_given(self) -> bool:
        return any((self.preset, self.encoder, self.language_model, self.embedder))

    def frozen(self) -> FrozenModels:
        preset = PRESETS[self.preset or "small"]
        given = (self.encoder, self.language_model, self.embedder)
        encoder, language, embedder = (_absolute_paths(own) if own else preset[at] for at, own in enumerate(given))
        targets = self.lora_targets or (() if self.language_model else preset.lora_targets)
        return FrozenModels(str(encoder), str(language), str(embedder), targets)


@dataclass(frozen=True, kw_only=True)
class ArchitectureSettings:
    """The sizes of the trained modules."""

    connector: Literal["bidirectional", "cross", "mlp"] | None = setting(None, "a Mamba-2 scan, or none (default: mlp)")
    width: int | None = setting(None, "of the connector (default: the language model's, up to 512)", minimum=32)
    grid: int | None = setting(None, "pool patches to a square of this side (default: 7; stand-ins 4)", minimum=1)
    pool: int | None = setting(
        None, "after the connector, pool to a square of tokens of this side (default: 2 for --preset small)", minimum=1
    )
    lora_rank: int = setting(0, "in B0 and B2, also train LoRA adapters of this rank", minimum=0)
    documents: int = setting(2, "passages in a prompt", minimum=1)
    candidates: int = setting(32, "nearest passages, among which those are drawn", minimum=1)
    seed: int = setting(0, "for new weights, sampling and the generated task", minimum=0, maximum=2**32 - 1)

    def __post_init__(self) -> None:
        if self.width and self.width % 32:
            raise TrainwireError(f"--width must be a multiple of 32, not {self.width}")
        if self.candidates < self.documents:
            raise TrainwireError(f"--candidates must be at least --documents, which is {self.documents}")


@dataclass(frozen=True, kw_only=True)
class DecodingSettings:
    """How answers are decoded."""

    alpha: float = setting(ALPHA, "the weight of the flow model in decoding; 0 is plain decoding", minimum=0)
    max_new_tokens: int | None = setting(None, "in an answer (default: the longest in training)", minimum=1)


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The batches, steps and learning rates of every stage."""

    batch_size: int = setting(32, "questions in one forward pass", minimum=1)
    accumulation: int = setting(1, "forward passes in one step of B0 and B2", minimum=1)
    learning_rate: float = setting(2e-3, "the peak learning rate of B0, B2 and blind", above=0, alias="sft_lr")
    connector_epochs: int = setting(3, "passes of B0, and of the blind model", minimum=1)
    retrieval_epochs: int = setting(1, "passes of B2", minimum=1)
    max_steps: int | None = setting(None, "end each of those three after this many steps", minimum=1)
    flow_steps: int = setting(1000, "steps of the flow model at most, on 64 answers each", minimum=1)
    updates: int | None = setting(None, "of PPO (default: two passes over its questions; stand-ins 40)", minimum=1)
    questions: int = setting(96, "questions in each PPO update", minimum=1)
    group: int = setting(4, "attempts at each question, whose rewards are compared", minimum=2)
    lr: float | None = setting(None, "PPO's first learning rate (default: 5e-4; stand-ins 1.5e-3)", minimum=0)
    epochs: int = setting(1, "PPO's passes over each batch", minimum=1)
    minibatch: int = setting(48, "attempts in each gradient step of PPO", minimum=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    gradient_checkpointing: bool = setting(False, "in B0 and B2, recompute the language model's activations")
    devices: DeviceSettings = field(default_factory=DeviceSettings)

    def ppo(self) -> PPOSettings:
        lr = PPO_LR if self.lr is None else self.lr
        return PPOSettings(lr=lr, epochs=self.epochs, minibatch=self.minibatch, clip=self.clip, max_grad_norm=1.0)

    def with_rate(self, learning_rate: float, steps: int, batch_size: int) -> TrainingSettings:
        """A copy for a small model with its own schedule."""
        return replace(self, learning_rate=learning_rate, max_steps=steps, batch_size=batch_size, accumulation=1)


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """The questions, images and knowledge base."""

    data: tuple[Path, ...] = setting((), "lists of questions, OK-VQA's files or ALFRED's folders (default: generated)")
    eval_data: tuple[Path, ...] = setting((), "the same for evaluation, in place of --held-out")
    images: Path | None = setting(None, "the folder of the images (default: beside the data, or `images` there)")
    held_out: float = setting(0.2, "the share of images, or of trials, kept for evaluation", above=0, maximum=0.99)
    eval_limit: int | None = setting(None, "evaluate on this many questions, in whole episodes", minimum=1)
    knowledge: tuple[Path, ...] = setting((), "files or folders to retrieve from (default: the training answers)")
    alfred_actions: Literal["subgoals", "low"] = setting("subgoals", "which of ALFRED's plans to learn")
    alfred_steps: bool = setting(False, "ask for one action at a time, with that step's frame and instruction")

    def __post_init__(self) -> None:
        if not self.data and (self.eval_data or self.images or self.knowledge):
            raise TrainwireError("--eval-data, --images and --knowledge need --data: the generated task has its own")


def _absolute_paths(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.absolute()) if path.is_dir() or name.startswith(".") else name


@dataclass(frozen=True, kw_only=True)
class TrainVisionSettings:
    """The settings of `trainwire train vision`."""

    stage: Literal["blind", "b0", "b1", "b2", "b3", "all"] = setting(
        "all", "the stage to train and measure, with those that it needs"
    )
    sources: DataSettings = field(default_factory=DataSettings)
    models: ModelSelection = field(default_factory=ModelSelection)
    design: ArchitectureSettings = field(default_factory=ArchitectureSettings)
    decoding: DecodingSettings = field(default_factory=DecodingSettings)
    budget: TrainingSettings = field(default_factory=TrainingSettings)
    simulator_results: Path | None = setting(None, "a task_results file of ALFRED's simulator, to report success from")
    actors: int = setting(1, "actor processes to start; with 0, all come from `trainwire worker actor`", minimum=0)
    flow: RolloutSettings = field(default_factory=lambda: RolloutSettings(actor_timeout=600.0))

    @property
    def has_stand_ins(self) -> bool:
        return not (self.sources.data or self.models.is_given)
