"""`train grpo --agent` with SmolLM2-135M-Instruct and examples/grpo_agent.py, killed in mid-run.

    python benchmarks/grpo_agent.py [--stack] [--model M] [--updates 10] [--precision bf16] [--folder DIR]

The agent must call a tool to multiply two numbers, and then give the product. In the middle of two batches, the learner
and the endpoint get SIGKILL, and the command is run again. With --stack the endpoint is in an actor's process, and the
first time only that is killed; the stack is started if it is not up. A shell counts the agent's runs that end well,
apart from anything of ours: there must be as many as were trained on.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil
from grpo_trl import MODEL, REWARDS
from ppo_speed import servers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from trainwire.files.jsonl import write_jsonl

PROMPTS, GROUP = 2, 8
BATCH = PROMPTS * GROUP


def command(folder: Path, args: argparse.Namespace) -> list[str]:
    pairs = random.Random(0).sample([(a, b) for a in range(12, 100) for b in range(12, 100)], 1000)
    rows = [{"prompt": f"What is {a} times {b}?", "answer": a * b} for a, b in pairs]
    write_jsonl(folder / "products.jsonl", rows[100:])
    write_jsonl(folder / "held-out.jsonl", rows[: args.held_out])
    agent = shlex.join([sys.executable, str(REWARDS.with_name("grpo_agent.py"))])
    counted = shlex.join(["sh", "-c", f"{agent} && echo >> {shlex.quote(str(folder / 'finished'))}"])
    words = [sys.executable, "-m", "trainwire.cli", "train", "grpo", "--model", args.model, "--agent", counted]
    words += ["--data", folder / "products.jsonl", "--reward", f"{REWARDS}:correct", "--seed", args.seed]
    words += ["--eval-data", folder / "held-out.jsonl", "--eval-temperature", 1] if args.held_out else ["--held-out", 0]
    words += ["--updates", args.updates, "--prompts", PROMPTS, "--group", GROUP, "--lr", 1e-3, "--max-new-tokens", 18]
    words += ["--output", folder / "run", "--run-id", f"agent-{uuid.uuid4().hex[:8]}", "--precision", args.precision]
    return [*map(str, words), "--device", "cpu", "--tensorboard", "--no-progress", "--json"]


def measure(folder: Path, args: argparse.Namespace) -> dict:
    words, environment = command(folder, args), os.environ | {"OMP_NUM_THREADS": "1"}
    if not args.stack:
        environment |= {"TRAINWIRE_HOME": str(folder / "home"), "TRAINWIRE_BROKERS": ""}
    (folder / "finished").touch()

    def finished() -> int:
        return (folder / "finished").stat().st_size - args.held_out

    def start() -> psutil.Popen:
        return psutil.Popen(words, env=environment, stdout=subprocess.PIPE)

    learner, kills = start(), []
    for batch in sorted({args.updates // 3, 2 * args.updates // 3} - {0}):
        while finished() < batch * BATCH + BATCH // 4:
            if learner.poll() is not None:
                raise SystemExit("the run ended before it was killed")
            time.sleep(0.05)
        time.sleep(random.uniform(0, 1))
        actors = [child for child in learner.children() if "actor-0" in child.cmdline()]
        victims = actors if actors and not kills else [learner, *actors]
        for victim in victims:
            victim.kill()
        kills.append(f"{finished() - batch * BATCH} of {BATCH} episodes into batch {batch + 1}")
        if learner in victims:
            learner.communicate()
            learner = start()
    metrics = json.loads(learner.communicate()[0])["metrics"]

    lines = (folder / "run/batches.jsonl").read_text().splitlines()
    trained = {each["trajectory_id"] for line in lines for each in json.loads(line)["trained"]}
    curves = EventAccumulator(str(folder / "run/tensorboard"), purge_orphaned_data=False).Reload()
    found = {"kills": kills, "agent_runs_finished": finished() - args.held_out, "trained": len(trained)}
    for name in {"reward", "train/log_prob_gap", "rollout/unscored_rate"} & set(curves.Tags()["scalars"]):
        found[name] = {each.step: float(f"{each.value:.3g}") for each in curves.Scalars(name)}
    return metrics | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--updates", type=int, default=10)
    parser.add_argument("--held-out", type=int, default=32, help="prompts, up to 100")
    parser.add_argument("--precision", choices=["bf16", "fp32"], default="bf16")
    parser.add_argument("--stack", action="store_true")
    parser.add_argument("--folder", type=Path, help="an empty one, to keep the results")
    args = parser.parse_args()
    if args.stack:
        servers()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(args.folder or Path(scratch), args)))


if __name__ == "__main__":
    main()
