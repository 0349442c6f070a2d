"""The settings of code repair."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from trainwire.errors import TrainwireError
from trainwire.training.devices import DeviceSettings
from trainwire.training.grpo.recipe import SamplingSettings as SamplingSettings
from trainwire.training.ppo.recipe import PPOSettings, RolloutSettings
from trainwire.training.repair.prompts import PromptSettings
from trainwire.training.repair.sandbox import SandboxLimits
from trainwire.training.settings import REQUIRED, setting

UPDATES = 20


@dataclass(frozen=True, kw_only=True)
class EpisodeSettings:
    """The agent, rewards, prompts and test limits of an episode."""

    agent: Literal["planner", "cgm"] = setting(REQUIRED, "the planner chooses actions, and cgm writes patches")
    max_steps: int = setting(6, "the planner's actions in an episode", minimum=1)
    invalid_penalty: float = setting(0.1, "taken from the reward for each reply that cannot be used", minimum=0)
    step_penalty: float = setting(0.0, "taken from the reward for each of the planner's actions", minimum=0)
    patch_model: str | None = setting(None, "the model that writes the planner's patches (default: --model-path)")
    patch_url: str | None = setting(None, "a server that does so, in its place; TRAINWIRE_CGM_KEY is its key")
    prompts: PromptSettings = field(default_factory=PromptSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    limits: SandboxLimits = field(default_factory=SandboxLimits)
    devices: DeviceSettings = field(default_factory=DeviceSettings)

    def __post_init__(self) -> None:
        if self.patch_model and self.patch_url:
            raise TrainwireError("give one of --patch-model and --patch-url")


@dataclass(frozen=True, kw_only=True)
class RepairSettings:
    """The settings that actors share with the learner. They are sent as JSON."""

    rules: EpisodeSettings
    dataset: str = setting(REQUIRED, "a file, a folder, a pattern, or a name in the registry")
    model_path: str = setting(REQUIRED, "a causal language model: its name on Hugging Face, or a folder")
    registry: str | None = setting(None, "a YAML file of datasets (default: TRAINWIRE_HOME/datasets.yaml)")
    shard: str | None = setting(None, "use only the part K/N of the dataset, with K from 0")
    held_out: float = setting(0.2, "the share of the dataset that is kept for evaluation", minimum=0, maximum=0.99)
    ppo_share: float = setting(0.5, "the share of the known fixes that SFT leaves to PPO", minimum=0, maximum=0.99)
    critic: bool = setting(False, "train a value head as PPO's baseline, in place of the group's mean")
    lora_rank: int = setting(8, "train LoRA adapters of this rank; 0 trains every weight", minimum=0)
    gradient_checkpointing: bool = setting(False, "recompute activations, to save memory")
    seed: int = setting(0, "for the order of tasks, new weights and sampling", minimum=0, maximum=2**32 - 1)
    group: int = setting(4, "attempts at each task, whose rewards are compared", minimum=2)
    tasks: int = setting(8, "tasks in each PPO update", minimum=1)
    lr: float = setting(5e-5, "PPO's learning rate, which falls to 0 over the run", minimum=0)
    epochs: int = setting(1, "PPO's passes over each batch", minimum=1)
    minibatch: int = setting(16, "replies in each gradient step", minimum=1)
    micro_batch: int = setting(4, "replies in each forward pass of the learner", minimum=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    entropy_coef: float = setting(0.0, "the weight of the entropy bonus", minimum=0)

    def ppo(self) -> PPOSettings:
        shared = {name: getattr(self, name) for name in ("lr", "epochs", "minibatch", "clip", "entropy_coef")}
        return PPOSettings(**shared, max_grad_norm=1.0)


@dataclass(frozen=True, kw_only=True)
class TrainRepairSettings:
    """The settings of `trainwire train repair`."""

    repair: RepairSettings
    updates: int | None = setting(None, f"PPO updates (default: {UPDATES}, or after SFT none)", minimum=0)
    sft_epochs: int = setting(0, "passes over the rows that have an answer, before PPO", minimum=0)
    sft_lr: float = setting(5e-4, "SFT's peak learning rate, which falls as a cosine", above=0)
    sft_batch: int = setting(4, "examples in one forward pass of SFT", minimum=1)
    sft_accumulation: int = setting(1, "forward passes in one step of SFT", minimum=1)
    sft_every: int = setting(100, "SFT's steps between checkpoints and held-out losses", minimum=1)
    actors: int = setting(1, "actor processes to start; with 0, all come from `trainwire worker actor`", minimum=0)
    flow: RolloutSettings = field(default_factory=lambda: RolloutSettings(actor_timeout=600.0))
    backend: Literal["trainwire", "rllm"] = setting("trainwire", "the PPO implementation")
    rllm_overrides: tuple[str, ...] = setting((), "Hydra overrides for rLLM, such as trainer.n_gpus_per_node=1")
