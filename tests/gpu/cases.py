"""Every path of Trainwire that uses CUDA, with no network and no servers."""

import json
import math
import os
import runpy
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.torch
import torch
from gymnasium import spaces

from trainwire.history.collect import _hardware
from trainwire.launcher.system_metrics import GpuSampler
from trainwire.training.devices import DeviceSettings
from trainwire.training.gym.cloning import Demonstrations, cloning_loss
from trainwire.training.gym.envs import make_env
from trainwire.training.gym.networks import make_policy
from trainwire.training.gym.normalizer import ObservationNormalizer
from trainwire.training.sft import Epochs, SFTSettings, fit

GRPO = "train grpo --data prompts.jsonl --reward scoring:size"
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
    assert command(f"{words} 1024")["metrics"]["updates"] == 1
    metrics = command(f"{words} 8192")["metrics"]
    assert metrics["updates"] == 8
    assert metrics["eval_return"] > {"CartPole-v1": 50, "Pendulum-v1": -1800}[env]


class Stripes(gymnasium.Env):
    """Frames of Atari's size, in which a stripe shows the rewarded action."""

    observation_space, action_space = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.MultiDiscrete([2, 2])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted, frames = self.np_random.integers(2), np.zeros(self.observation_space.shape, np.uint8)
        frames[:, 40 * self.wanted :][:, :40] = 255
        return frames, {}

    def step(self, action):
        reward = float((action == self.wanted).mean())
        return self.reset()[0], reward, False, False, {}


gymnasium.register("Stripes-v0", Stripes, max_episode_steps=4)


def test_a_cnn_trains_and_resumes(command, precision):
    words = f"train gym --env Stripes-v0 --policy cnn --precision {precision} --run-id cnn --lr 2e-4 --no-anneal"
    words += " --rollout-steps 8 --minibatch 32 --epochs 2 --eval-episodes 4 --steps"
    command(f"{words} 64")
    assert command(f"{words} 384")["metrics"]["eval_return"] == 4


def test_a_policy_is_cloned(device, folder, precision):
    """The loop of `train clone`, whose replay would need Kafka."""
    with make_env("Stripes-v0") as env:
        policy, normalize = make_policy(env, "cnn"), ObservationNormalizer(env, running=False)
        frames, wanted = zip(*((env.reset(seed=n)[0], [env.unwrapped.wanted] * 2) for n in range(16)), strict=True)
    data = Demonstrations(torch.tensor(np.stack(frames)), torch.tensor(np.array(wanted)), {})
    devices = DeviceSettings(device=device, precision=precision)
    loop = SFTSettings(learning_rate=3e-4, batch_size=16, max_steps=10, devices=devices)
    collate = partial(data.batch, normalize=normalize)
    assert fit(policy, cloning_loss, Epochs(range(16), None), loop, folder / "c", collate=collate).metrics["loss"] < 1
    assert next(policy.parameters()).device.type == device


@pytest.mark.parametrize(("env", "policy"), [("CartPole-v1", "mlp"), ("Stripes-v0", "cnn")])
def test_ppo_speed(command, speed, device, env, policy):
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    length, epochs = (32, 1) if (device, policy) == ("cpu", "cnn") else (256, 10)
    steps, options = 32 * length, {"n_steps": length, "batch_size": 256, "n_epochs": epochs, "device": device}
    peer = PPO(f"{policy.title()}Policy", make_vec_env(partial(gymnasium.make, env), 8), **options).learn(8 * length)
    started = time.monotonic()
    peer.learn(steps)
    theirs = steps / (time.monotonic() - started)
    ours = command(
        f"train gym --env {env} --policy {policy} --rollout-steps {length} --epochs {epochs} --steps {steps}"
    )
    speed(f"PPO, {policy}, steps/s", ours["metrics"]["steps_per_second"], "Stable-Baselines3", theirs)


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


@pytest.fixture
def prompts(folder):
    rows = [{"prompt": f"{number:03}:" * 16} for number in range(40)]
    Path("prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("scoring.py").write_text("def size(completions, **_): return [sum(text.encode()) for text in completions]")
    return rows


@pytest.mark.parametrize("flags", ["--kl-coef 0.1", "--lora-rank 0 --kl-coef 0.1 --gradient-checkpointing"])
def test_grpo_trains_on_the_actors_log_probs_and_resumes(command, prompts, precision, flags, monkeypatch):
    gaps = []
    monkeypatch.setattr("trainwire.Run.log", lambda _, values, step: gaps.append(values.get("train/log_prob_gap")))
    for updates in (1, 2):
        words = f"{GRPO} --model llama --max-new-tokens 8 --precision {precision} {flags} --run-id grpo"
        assert command(f"{words} --updates {updates}")["metrics"]["updates"] == updates
    assert [gap < {"fp32": 1e-3, "bf16": 0.05}[precision] for gap in gaps if gap is not None] == [True, True]


def test_grpo_speed(command, prompts, speed, device):
    """Both load a random Llama, train LoRA adapters on as many completions in the same precision, and save them."""
    import datasets
    import transformers as hf
    from accelerate.state import AcceleratorState
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    width, layers, updates, tokens = (1024, 8, 10, 64) if device == "cuda" else (64, 2, 3, 8)
    bf16 = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=258, num_attention_heads=8, **sizes)).save_pretrained("large")
    hf.AutoTokenizer.from_pretrained("llama").save_pretrained("large")

    def ours(updates):
        command(f"{GRPO} --model large --held-out 0 --max-new-tokens {tokens} --updates {updates}")

    def theirs(updates):
        AcceleratorState._reset_state(reset_partial_state=True)
        options = {"use_cpu": device == "cpu", "bf16": bf16, "gradient_checkpointing": False, "report_to": []}
        options |= {"model_init_kwargs": {"dtype": "bfloat16" if bf16 else "float32"}, "max_completion_length": tokens}
        config = GRPOConfig("trl", max_steps=updates, gradient_accumulation_steps=4, **options)
        lora = LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=16, target_modules="all-linear")
        reward, rows = runpy.run_path("scoring.py")["size"], datasets.Dataset.from_list(prompts)
        GRPOTrainer("large", reward, config, train_dataset=rows, peft_config=lora).train()

    def rate(train):
        train(1)
        started = time.monotonic()
        train(updates)
        return 32 * updates / (time.monotonic() - started)

    speed("GRPO, completions/s", rate(ours), "TRL", rate(theirs))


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
