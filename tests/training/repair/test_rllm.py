"""verl 0.8, which `make` installs into a folder of its own, validates the settings that rLLM would hand it."""

import json
import os
import subprocess
import sys
from pathlib import Path

from trainwire.training.repair.recipe import EpisodeSettings, RepairSettings
from trainwire.training.repair.rllm_launch import last_checkpoint, overrides_for

# rLLM is not on PyPI. It copies these of its keys to verl's, which the validation reads.
COPIED = {
    "rllm.data.train_batch_size": "data.train_batch_size",
    "rllm.rollout.n": "actor_rollout_ref.rollout.n",
    "rllm.rollout.train.temperature": "actor_rollout_ref.rollout.temperature",
}
VALIDATE = """
import json, sys, hydra
from trainwire.errors import TrainwireError
from trainwire.training.repair.rllm_launch import validate_for_verl
with hydra.initialize_config_module("verl.trainer.config", version_base=None):
    for overrides in json.load(sys.stdin):
        try:
            validate_for_verl(hydra.compose("ppo_trainer", overrides))
            print("accepted")
        except TrainwireError as error:
            print(" ".join(str(error).split()))
"""


def given(updates=20, **changes):
    settings = RepairSettings(rules=EpisodeSettings(agent="cgm"), dataset="", model_path="", **changes)
    return dict(each[2:].split("=", 1) for each in overrides_for(settings, "model", "run", updates, Path("out")))


def test_verl_accepts_our_settings_and_refuses_them_without_a_batch_size():
    whole = given(lora_rank=0, tasks=3)
    lora = given() | {"actor_rollout_ref.rollout.name": "sglang"}  # with LoRA, the check for vLLM imports vLLM
    lacking = {key: value for key, value in whole.items() if "log_prob" not in key}
    # With no `++`, Hydra also refuses a key that verl does not have.
    cases = [
        [f"{name}={value}" for key, value in case.items() if not (name := COPIED.get(key, key)).startswith("rllm.")]
        for case in (whole, lora, lacking)
    ]
    environment = os.environ | {"PYTHONPATH": str(Path(sys.prefix, "verl"))}
    done = subprocess.run(
        [sys.executable, "-c", VALIDATE], input=json.dumps(cases), env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    *accepted, refused = done.stdout.splitlines()
    assert accepted == ["accepted"] * 2 and "log_prob_micro_batch_size_per_gpu" in refused


def test_the_last_update_is_saved_and_only_a_checkpoint_that_exists_is_reported(tmp_path):
    assert [given(updates)["rllm.trainer.save_freq"] for updates in (3, 30, 100)] == ["3", "15", "20"]
    assert last_checkpoint(tmp_path) is None
    for step in (9, 10):
        (tmp_path / f"global_step_{step}").mkdir()
    assert last_checkpoint(tmp_path) == str(tmp_path / "global_step_10")
