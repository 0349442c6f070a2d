"""`--backend rllm`: the dataset, settings and workflow, handed to rLLM's trainer. Importing this needs no rLLM."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

from trainwire.errors import TrainwireError
from trainwire.training.repair.prompts import CGMExample
from trainwire.training.repair.recipe import RepairSettings
from trainwire.training.settings import flatten

NEEDED = ("rllm.workflows.multi_turn_workflow", "rllm.data.dataset", "hydra", "verl")
MAX_UNSAVED_UPDATES = 20


def require_rllm() -> None:
    for module in NEEDED:
        try:
            import_module(module)
        except ImportError as error:
            raise TrainwireError(
                f"--backend rllm needs rLLM 0.3 with verl, and a GPU ({error}). Install it from "
                "https://github.com/rllm-org/rllm with its `verl` extra, or leave --backend out"
            ) from error


def register(name: str, split: str, examples: Sequence[CGMExample]) -> Any:
    """A row only names its task. The workflow reads the dataset itself, so paths and mounts keep their meaning."""
    from rllm.data.dataset import DatasetRegistry

    rows = [{"id": each.id, "digest": each.digest, "data_source": "trainwire-repair"} for each in examples if each.task]
    return DatasetRegistry.register_dataset("trainwire-" + re.sub(r"[^\w-]", "_", name), rows, split) if rows else None


def overrides_for(settings: RepairSettings, model: str, name: str, updates: int, output: Path) -> list[str]:
    import torch

    if settings.critic:
        raise TrainwireError("rLLM trains no critic: leave out --critic or --backend")
    sampling = settings.rules.sampling
    values = {
        "actor_rollout_ref.model.path": model,
        "actor_rollout_ref.model.lora_rank": settings.lora_rank,
        "actor_rollout_ref.model.lora_alpha": 2 * settings.lora_rank,
        "actor_rollout_ref.actor.optim.lr": settings.lr,
        "actor_rollout_ref.actor.ppo_epochs": settings.epochs,
        "actor_rollout_ref.actor.ppo_mini_batch_size": settings.tasks,
        "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu": settings.micro_batch,
        "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu": settings.micro_batch,
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu": settings.micro_batch,
        "actor_rollout_ref.rollout.name": "vllm",
        "actor_rollout_ref.rollout.load_format": "safetensors",  # LoRA needs the base model's weights there
        "actor_rollout_ref.rollout.tensor_model_parallel_size": 1,
        "trainer.n_gpus_per_node": math.gcd(torch.cuda.device_count() or 1, settings.tasks),  # they share a batch
        "trainer.default_local_dir": str(output),
        "rllm.algorithm.norm_adv_by_std_in_grpo": False,
        "rllm.algorithm.eps_clip": settings.clip,
        "rllm.data.seed": settings.seed,
        "rllm.data.train_batch_size": settings.tasks,
        "rllm.data.max_prompt_length": settings.rules.prompts.max_length - sampling.max_new_tokens,
        "rllm.data.max_response_length": sampling.max_new_tokens,
        "rllm.rollout.n": settings.group,
        "rllm.rollout.train.temperature": sampling.temperature,
        "rllm.rollout.train.top_p": sampling.top_p,
        "rllm.rollout.train.top_k": sampling.top_k or -1,
        "rllm.rollout.val.temperature": 0.0,
        "rllm.trainer.experiment_name": name,
        # It saves at multiples of this, and not at the end.
        "rllm.trainer.save_freq": max(each for each in range(1, MAX_UNSAVED_UPDATES + 1) if not updates % each),
        "rllm.trainer.total_batches": updates,
        "rllm.trainer.total_epochs": updates,  # which would otherwise end the run first
    }
    return [f"++{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]


def compose(overrides: list[str]) -> Any:
    """As `hydra.main` would: rLLM asks Hydra which keys were given, to choose between its own and verl's."""
    import hydra
    from hydra.core.hydra_config import HydraConfig

    try:
        with hydra.initialize_config_module("rllm.trainer.config", version_base=None):
            HydraConfig.instance().set_config(hydra.compose("unified", overrides, return_hydra_config=True))
            return hydra.compose("unified", overrides)
    except hydra.errors.HydraException as error:
        raise TrainwireError(f"rLLM refuses these settings: {error}") from error


def validate(overrides: list[str]) -> None:
    """The checks that rLLM's trainer makes when it starts. They need no GPU."""
    from rllm.trainer.verl.utils import sync_config

    sync_config(config := compose(overrides), overrides)
    validate_for_verl(config)


def validate_for_verl(config: Any) -> None:
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException
    from verl.utils.config import validate_config

    try:
        OmegaConf.resolve(config)
        with redirect_stdout(sys.stderr):
            validate_config(config, use_reference_policy=config.actor_rollout_ref.actor.use_kl_loss, use_critic=False)
    except (AssertionError, ValueError, HydraException, OmegaConfBaseException) as error:
        raise TrainwireError(f"verl refuses these settings, which --rllm-overrides can change: {error}") from error


def last_checkpoint(output: Path) -> str | None:
    saved = output.glob("global_step_*")
    return str(last) if (last := max(saved, key=lambda path: int(path.name.split("_")[-1]), default=None)) else None


def launch(
    settings: RepairSettings,
    name: str,
    training: Sequence[CGMExample],
    held_out: Sequence[CGMExample],
    overrides: list[str],
) -> None:
    from rllm.trainer import AgentTrainer

    from trainwire.training.repair.rllm_bridge import RepairWorkflow

    AgentTrainer(
        config=compose(overrides),
        workflow_class=RepairWorkflow,
        workflow_args={"settings": flatten(settings)},
        train_dataset=register(name, "train", training),
        val_dataset=register(name, "test", held_out),
        backend="verl",
    ).train()
