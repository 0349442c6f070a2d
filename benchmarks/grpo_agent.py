"""`train grpo --agent` with SmolLM2-135M-Instruct and examples/grpo_agent.py, through Kafka, killed in mid-run.

    python benchmarks/grpo_agent.py [--seed 1] [--updates 12] [--folder DIR]

The agent must call a tool to multiply two numbers, and then give the product. In the middle of one batch the actor,
which holds the endpoint, gets SIGKILL. In another, the learner and the actor do, and the command is run again.
A shell counts the agent's runs that end well, apart from anything of ours: each must be trained on, once.
The stack is started if it is not up.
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

import trainwire
from trainwire.files.jsonl import write_jsonl

PROMPTS, GROUP, HELD_OUT = 2, 8, 40
BATCH = PROMPTS * GROUP


def command(folder: Path, run_id: str, seed: int, updates: int) -> list[str]:
    pairs = random.Random(0).sample([(a, b) for a in range(12, 100) for b in range(12, 100)], 1000)
    rows = [{"prompt": f"What is {a} times {b}?", "answer": a * b} for a, b in pairs]
    write_jsonl(folder / "held-out.jsonl", rows[:HELD_OUT])
    write_jsonl(folder / "products.jsonl", rows[HELD_OUT:])
    agent = shlex.join([sys.executable, str(REWARDS.with_name("grpo_agent.py"))])
    counted = shlex.join(["sh", "-c", f"{agent} && echo >> {shlex.quote(str(folder / 'finished'))}"])
    words = [sys.executable, "-m", "trainwire.cli", "train", "grpo", "--model", MODEL, "--agent", counted]
    words += ["--data", folder / "products.jsonl", "--eval-data", folder / "held-out.jsonl", "--seed", seed]
    words += ["--reward", f"{REWARDS}:correct", "--updates", updates, "--prompts", PROMPTS, "--group", GROUP]
    words += ["--lr", 5e-4, "--max-new-tokens", 20, "--output", folder / "run"]
    return [*map(str, words), "--run-id", run_id, "--device", "cpu", "--no-progress", "--json"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--updates", type=int, default=12)
    parser.add_argument("--folder", type=Path, help="an empty one, to keep the results")
    args = parser.parse_args()
    servers()
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.folder or Path(scratch), args.seed, args.updates)


def measure(folder: Path, seed: int, updates: int) -> None:
    run_id, environment = f"agent-{uuid.uuid4().hex[:8]}", os.environ | {"OMP_NUM_THREADS": "1"}
    words = command(folder, run_id, seed, updates)
    (folder / "finished").touch()

    def finished() -> int:
        return (folder / "finished").stat().st_size

    learner, kills = subprocess.Popen(words, env=environment), []
    for batches, with_learner in ((updates // 3, False), (2 * updates // 3, True)):
        while finished() < HELD_OUT + batches * BATCH + BATCH // 2:
            if learner.poll() is not None:
                raise SystemExit("the run ended before it was killed")
            time.sleep(0.05)
        time.sleep(random.uniform(0, 2))
        [actor] = [child for child in psutil.Process(learner.pid).children() if "actor-0" in child.cmdline()]
        if with_learner:
            learner.kill()
        actor.kill()
        kills.append({"learner": with_learner, "finished_in_that_batch": (finished() - HELD_OUT) % BATCH})
    learner.wait()
    result = json.loads(subprocess.run(words, env=environment, stdout=subprocess.PIPE, check=True).stdout)

    lines = (folder / "run/batches.jsonl").read_text().splitlines()
    trained = [each["trajectory_id"] for line in lines for each in json.loads(line)["trained"]]
    stored = [each for each in trainwire.replay("trajectories", run_id=run_id) if "token_ids" in each.columns]
    metrics = sorted(trainwire.replay("metrics", run_id=run_id), key=lambda each: each.step or 0)
    gaps = {each.step: gap for each in metrics if (gap := each.values.get("train/log_prob_gap")) is not None}
    found = {
        "kills": kills,
        "agent_runs_finished": finished() - 2 * HELD_OUT,
        "stored": len(stored),
        "trained_once": len(set(trained) & {each.trajectory_id for each in stored}),
        "with_errors": sum(bool(each.metadata["error"]) for each in stored),
        "with_two_turns": sum(len(each.steps) == 2 for each in stored),
        "log_prob_gap_by_update": gaps,
        "reward_by_update": {each.step: each.values["reward"] for each in metrics if "reward" in each.values},
    }
    print(json.dumps(result["metrics"] | found))


if __name__ == "__main__":
    main()
