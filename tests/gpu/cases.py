"""Every path of Trainwire that uses CUDA, with no network and no servers."""

import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

from trainwire.history.collect import _hardware
from trainwire.launcher.system_metrics import GpuSampler

SFT = "train sft --model llama --data examples.jsonl --eval-data examples.jsonl --lr 0.01 --max-steps 8"


@pytest.fixture(params=["fp32", "bf16"])
def precision(request, device):
    if (request.param, device) == ("bf16", "cuda") and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bf16")
    return request.param


def stored_run(name):
    """The command of a run that the release made on a CPU. A later flag replaces one of its own."""
    return json.loads(Path("said.json").read_text())[name]["words"]


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_ppo_trains_and_resumes(command, precision, env):
    words = f"train gym --env {env} --precision {precision} --run-id ppo --steps"
    assert command(f"{words} 2048")["metrics"]["updates"] == 1
    metrics = command(f"{words} 8192")["metrics"]
    assert metrics["updates"] == 4
    assert metrics["eval_return"] > {"CartPole-v1": 50, "Pendulum-v1": -1800}[env]


def test_ppo_speed(command, speed, device):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    peer = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), n_steps=256, batch_size=256, device=device).learn(2048)
    started = time.monotonic()
    peer.learn(8192)
    theirs = 8192 / (time.monotonic() - started)
    ours = command("train gym --env CartPole-v1 --steps 8192")["metrics"]["steps_per_second"]
    speed("PPO with an MLP, steps/s", ours, "Stable-Baselines3", theirs)


@pytest.mark.parametrize("flags", ["", "--lora-rank 2 --gradient-checkpointing"])
def test_sft_lowers_the_loss(command, precision, flags):
    first, last = (command(f"{SFT} --precision {precision} {flags} --max-steps {steps}") for steps in (1, 8))
    assert last["metrics"]["eval_loss"] < first["metrics"]["eval_loss"]


@pytest.mark.parametrize("sharding", ["none", "fsdp"])
def test_sft_under_torchrun_reaches_the_weights_of_one_process(command, device, sharding):
    ranks = min(2, torch.cuda.device_count()) if device == "cuda" else 2
    if ranks == 1:
        pytest.skip("this needs two GPUs")
    words = f"{SFT} --precision fp32 --lr 0.001"
    alone = command(f"{words} --batch-size 8")["checkpoint"]
    launch = f"-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node {ranks} -m trainwire.cli"
    flags = f"--batch-size 4 --sharding {sharding} --device {device} --run-id ranks --json"
    output = subprocess.check_output([sys.executable, *f"{launch} {words} {flags}".split()], timeout=200)
    together = json.loads(output.splitlines()[-1])["checkpoint"]
    weights = (safetensors.torch.load_file(f"{path}/model.safetensors") for path in (alone, together))
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


def test_sft_speed(command, speed, device):
    """Both load a random Llama, train it on the same tokens in the same precision, and save it."""
    import datasets
    import transformers as hf
    from accelerate.state import AcceleratorState
    from trl import SFTConfig, SFTTrainer

    width, layers, steps = (1024, 8, 50) if device == "cuda" else (64, 2, 10)
    bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=258, num_attention_heads=8, **sizes)).save_pretrained("large")
    hf.AutoTokenizer.from_pretrained("llama").save_pretrained("large")
    rows = [{"prompt": f"{number:05}:", "completion": "ab" * 124} for number in range(8 * steps)]
    Path("long.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def ours(steps):
        command(f"train sft --model large --data long.jsonl --eval-fraction 0 --batch-size 8 --max-steps {steps}")

    def theirs(steps):
        AcceleratorState._reset_state(reset_partial_state=True)
        options = {"use_cpu": device == "cpu", "bf16": bf16, "gradient_checkpointing": False, "report_to": []}
        config = SFTConfig("trl", max_steps=steps, per_device_train_batch_size=8, **options)
        SFTTrainer("large", config, train_dataset=datasets.Dataset.from_list(rows)).train()

    def rate(train):
        train(1)
        started = time.monotonic()
        train(steps)
        return len(rows) / (time.monotonic() - started)

    speed("SFT, examples/s", rate(ours), "TRL", rate(theirs))


@pytest.mark.parametrize("recipe", ["repair", "vision"])
def test_a_recipe_trains_every_stage(command, precision, recipe):
    result = command(f"{stored_run(recipe)} --precision {precision} --run-id new --output new")
    weights = safetensors.torch.load_file("new/v00000001/weights.safetensors")
    assert result["checkpoint"]
    assert weights and all(tensor.isfinite().all() for tensor in weights.values())


@pytest.mark.parametrize("recipe", ["repair", "vision"])
def test_a_run_from_a_cpu_goes_on(command, recipe):
    command(f"{stored_run(recipe)} --updates 2")
    assert Path(recipe, "v00000002").is_dir()


def test_a_vision_model_answers(command):
    assert math.isfinite(command(stored_run("ask"))["flow_reward"])


def test_a_patch_model_is_asked(command):
    Path("bug").mkdir()
    Path("bug/one.py").write_text("ONE = 2\n")
    Path("bug/check.py").write_text("from one import ONE\nassert ONE == 1\n")
    words = "repair bug --test-script check.py --model-path llama --attempts 2 --max-new-tokens 4"
    assert command(words, code=1)["attempts"] == 2  # a random model fixes nothing


def test_the_gpu_is_named_and_its_memory_is_sampled(device):
    if device == "cpu":
        pytest.skip("this needs NVIDIA's driver")
    held = torch.ones(2**28, dtype=torch.uint8, device=device)
    used = [value for name, value in GpuSampler().sample().items() if name.endswith("memory_used_bytes")]
    assert max(used) >= held.numel()
    assert _hardware(os.environ)["gpu"] in torch.cuda.get_device_name()
