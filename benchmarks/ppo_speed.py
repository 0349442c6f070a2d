"""Steps per second of `trainwire train gym` through Kafka, beside the PPO of Stable-Baselines3 and SBX.

    pip install sbx-rl
    python benchmarks/ppo_speed.py      (starts the stack if it is not up)

All have two 64x64 tanh networks, equal batches and 10 epochs, on the same cores. The rate covers the training
loop: ours includes the broker, which shares these cores, and a checkpoint at every update. The peers are warmed up, so
SBX's compilation is stated apart. Stable-Baselines3 gets one thread or all cores, whichever a trial finds faster. The
libraries take turns, and a figure is the median of the rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median
from typing import Any

from trainwire.infra import stack
from trainwire.settings import Settings

STEPS = 32_768
GOAL = 3  # times the faster peer, with our defaults
CASES = [  # environment, its copies, steps in a batch, minibatch
    ("CartPole-v1", 4, 1024, 256),  # our defaults
    ("Pendulum-v1", 4, 1024, 256),
    ("CartPole-v1", 8, 2048, 256),  # more copies, which suit the peers better
    ("Pendulum-v1", 8, 2048, 256),
    ("CartPole-v1", 1, 2048, 64),  # the peers' defaults
]


def servers() -> None:
    """Start the home's stack if need be. Brokers named in the environment are used as they are."""
    settings = Settings.load()
    if not os.environ.get("TRAINWIRE_BROKERS") and not stack.status(settings)["kafka"]["pid"]:
        stack.up(settings)


def python(*arguments: object) -> dict[str, Any]:
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


def train_gym(env: str, *flags: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        shared = ["--output", folder, "--device", "cpu", "--json", "--no-progress"]
        return python("-m", "trainwire.cli", "train", "gym", "--env", env, *shared, *flags)


def our_rate(env: str, *flags: object) -> float:
    return train_gym(env, "--eval-episodes", 1, *flags)["metrics"]["steps_per_second"]


def peer_rate(model: Any, steps: int, threads: int = 1) -> float:
    import torch

    torch.set_num_threads(threads)
    started = time.monotonic()
    model.learn(steps)
    return steps / (time.monotonic() - started)


def compare(env: str, copies: int, batch: int, minibatch: int, rounds: int, variants: list[str]) -> float:
    """Prints a case, and returns our rate over the faster peer's."""
    import sbx
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env

    options = {"n_steps": batch // copies, "batch_size": minibatch, "n_epochs": 10, "device": "cpu", "seed": 0}
    sb3, jax = (each.PPO("MlpPolicy", make_vec_env(env, copies, 0), **options) for each in (stable_baselines3, sbx))
    compilation = batch / peer_rate(jax, batch) - batch / peer_rate(jax, batch)
    peer_rate(sb3, batch)
    threads = max({1, os.cpu_count()}, key=partial(peer_rate, sb3, batch))
    shape = ["--steps", STEPS, "--rollouts", copies, "--rollout-steps", batch // copies, "--minibatch", minibatch]
    runs = {"SB3": partial(peer_rate, sb3, STEPS, threads), "SBX": partial(peer_rate, jax, STEPS)}
    runs |= {f"ours {flags}".strip(): partial(our_rate, env, *shape, *flags.split()) for flags in ["", *variants]}
    rates = dict(zip(runs, zip(*([run() for run in runs.values()] for _ in range(rounds)), strict=True), strict=True))
    faster = max(median(rates["SB3"]), median(rates["SBX"]))
    print(f"{env}, {copies} envs, batch {batch}, minibatch {minibatch}; SBX compiled for {compilation:.1f} s")
    for name, found in rates.items():
        each = ", ".join(f"{rate:.0f}" for rate in found)
        print(f"  {name:24}{median(found):7.0f}{median(found) / faster:6.2f}x  ({each})", flush=True)
    return median(rates["ours"]) / faster


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)), help="by position, from 0")
    parser.add_argument("--variants", nargs="*", default=["--actors 1", "--max-staleness 1"], help="more flags to time")
    args = parser.parse_args()
    servers()
    print(f"steps/s on {os.cpu_count()} cores, at a load of {os.getloadavg()[0]:.1f}")
    ratios = [compare(*CASES[case], args.rounds, args.variants) for case in args.cases]
    return 0 if min(ratios) >= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
