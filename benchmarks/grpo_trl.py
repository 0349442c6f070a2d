"""`train grpo` beside TRL's GRPOTrainer: held-out reward and time, with SmolLM2-135M-Instruct on sums.

    python benchmarks/grpo_trl.py [--seeds 1 2 3]

Both get the same reward functions, settings and prompts in the same order, with a bf16 model and float32 adapters.
They run at the same time, on one thread each, and the whole process is timed. Trainwire has no stack here, and writes a
checkpoint at every update; TRL writes none, and has its gradient checkpointing turned off. Transformers' `generate`
then scores both adapters. A CPU without bf16 instructions is slow at this.
"""

import argparse
import json
import os
import random
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

from trainwire.files.jsonl import write_jsonl
from trainwire.training.ppo.recipe import schedule

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REWARDS = Path(__file__).resolve().parents[1] / "examples/grpo_rewards.py"
WEIGHTS = {"correct": 1.0, "brief": 0.5}
UPDATES, PROMPTS, GROUP, MAX_NEW_TOKENS, LR, RANK, HELD_OUT = 20, 2, 8, 12, 5e-4, 8, 100


def sums() -> tuple[list[dict], list[dict]]:
    system = {"role": "system", "content": "Be brief."}
    rows = [
        {"prompt": [system, {"role": "user", "content": f"What is {a} + {b}?"}], "answer": a + b}
        for a in range(20)
        for b in range(20)
    ]
    random.Random(0).shuffle(rows)
    return rows[HELD_OUT:], rows[:HELD_OUT]


def train_with_trl(seed: int, output: str) -> None:
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    rows, functions = sums()[0], runpy.run_path(str(REWARDS))
    config = GRPOConfig(
        output_dir=output,
        model_init_kwargs={"dtype": "bfloat16"},
        reward_weights=list(WEIGHTS.values()),
        max_steps=UPDATES,
        num_generations=GROUP,
        per_device_train_batch_size=GROUP,
        gradient_accumulation_steps=PROMPTS,
        max_completion_length=MAX_NEW_TOKENS,
        learning_rate=LR,
        seed=seed,
        shuffle_dataset=False,
        use_cpu=True,
        bf16=True,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = GRPOTrainer(
        model=MODEL,
        reward_funcs=[functions[name] for name in WEIGHTS],
        args=config,
        train_dataset=Dataset.from_list(schedule(range(UPDATES * PROMPTS), rows, 1, seed)[1]),
        peft_config=LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear"),
    )
    trainer.train()
    trainer.save_model(f"{output}/adapter")


def commands(seed: int, folder: Path) -> dict[str, list]:
    write_jsonl(folder / "sums.jsonl", sums()[0])
    ours = ["-m", "trainwire.cli", "train", "grpo", "--model", MODEL, "--data", folder / "sums.jsonl", "--held-out", 0]
    ours += ["--reward", *(f"{REWARDS}:{name}" for name in WEIGHTS), "--reward-weights", *WEIGHTS.values()]
    ours += ["--updates", UPDATES, "--prompts", PROMPTS, "--group", GROUP, "--max-new-tokens", MAX_NEW_TOKENS]
    ours += ["--lr", LR, "--lora-rank", RANK, "--seed", seed, "--device", "cpu", "--precision", "bf16"]
    return {
        "trainwire": [*ours, "--no-progress", "--output", folder / "trainwire"],
        "trl": [__file__, "--seeds", seed, "--trl-output", folder / "trl"],
    }


def timed(arguments: list, home: Path) -> dict[str, float]:
    started, environment = time.monotonic(), os.environ | {"OMP_NUM_THREADS": "1", "TRAINWIRE_HOME": str(home)}
    environment.pop("TRAINWIRE_BROKERS", None)
    child = subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return {"wall_s": round(time.monotonic() - started), "cpu_s": round(usage.ru_utime + usage.ru_stime)}


def held_out_rewards(adapter: Path | None) -> dict[str, float]:
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    rows, functions = sums()[1], runpy.run_path(str(REWARDS))
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="bfloat16")
    model = PeftModel.from_pretrained(model, adapter) if adapter else model
    prompts = [row["prompt"] for row in rows]
    given = tokenizer.apply_chat_template(prompts, add_generation_prompt=True, padding=True, return_tensors="pt")
    made = model.generate(**given, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)[:, given["input_ids"].shape[1] :]
    columns = {"completions": tokenizer.batch_decode(made, skip_special_tokens=True)}
    means = {name: fmean(functions[name](**columns, answer=[row["answer"] for row in rows])) for name in WEIGHTS}
    means["reward"] = sum(WEIGHTS[name] * mean for name, mean in means.items())
    return {name: round(mean, 3) for name, mean in means.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3])
    parser.add_argument("--no-baseline", action="store_true", help="do not score the untrained model")
    parser.add_argument("--trl-output", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.trl_output:
        return train_with_trl(args.seeds[0], args.trl_output)
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(2) as pool:
            runs = commands(seed, folder := Path(name))
            times = list(pool.map(timed, runs.values(), [folder / "home"] * 2))
            for trainer, taken in zip(runs, times, strict=True):
                found = held_out_rewards(folder / trainer / "adapter")
                print(json.dumps({"trainer": trainer, "seed": seed, **found, **taken}), flush=True)
    if not args.no_baseline:
        print(json.dumps({"trainer": "none", **held_out_rewards(None)}))


if __name__ == "__main__":
    main()
