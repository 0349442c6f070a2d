"""PPO's returns beside Stable-Baselines3's, at equal steps, on MuJoCo and MinAtar.

    pip install "gymnasium[mujoco]" minatar
    python benchmarks/ppo_tasks.py [--only trainwire] [--seeds 3]      (starts the stack if it is not up)

Our defaults were chosen on Walker2d, HalfCheetah, CartPole and Pendulum, and the normalisation also on Hopper, with
seeds from 100. The score is the mean return of 20 greedy episodes, from the same seeds for both libraries. All settings
are each library's defaults, apart from what a row's name says.
Stable-Baselines3's CnnPolicy cannot take MinAtar's 10x10 frames.
"""

import argparse
import os
import re
import sys
from itertools import product
from pathlib import Path
from statistics import fmean

from ppo_speed import python, servers, train_gym

import trainwire
from trainwire.schemas.codec import encode

STEPS = 102_400
MUJOCO = "Hopper-v5", "InvertedDoublePendulum-v5", "Reacher-v5", "Swimmer-v5"
BREAKOUT = "minatar_games:MinAtar/Breakout-v1"
ROWS = [*product([*MUJOCO, BREAKOUT], ["sb3", "trainwire"]), (BREAKOUT, "trainwire --policy cnn")]
PEER = """
import json, sys, gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
name, steps, seed = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
envs = make_vec_env(lambda: gymnasium.make(name), 1, seed=seed)
model = PPO("MlpPolicy", envs, device="cpu", seed=seed).learn(steps)
env, total = gymnasium.make(name), 0.0
for episode in range(20):
    seen = env.reset(seed=1_000_000 + episode)[0]
    for _ in range(10_000):
        action = model.predict(seen, deterministic=True)[0]
        seen, reward, ended, cut, _ = env.step(action)
        total += float(reward)
        if ended or cut:
            break
print(json.dumps({"metrics": {"eval_return": total / 20}}))
"""


def stored_over_raw(run_id: str) -> float:
    """The size of a run's encoded rollouts, before Kafka compresses them, over one byte for each pixel of each step."""
    sizes = [
        (len(encode(rollout)), rollout.arrays()["observations"].size)
        for rollout in trainwire.replay("trajectories", run_id=run_id)
    ]
    return sum(stored for stored, _ in sizes) / sum(raw for _, raw in sizes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="the rows that match this regular expression")
    parser.add_argument("--seeds", type=int, default=3, help="runs for each row, with seeds from 0")
    arguments = parser.parse_args()
    only, seeds = arguments.only, range(arguments.seeds)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    for env, name in (row for row in ROWS if re.search(only, " ".join(row))):
        library, *flags = name.split()
        if library == "sb3":
            results = [python("-c", PEER, env, STEPS, seed) for seed in seeds]
        else:
            servers()
            results = [train_gym(env, "--steps", STEPS, "--seed", seed, *flags) for seed in seeds]
        scores = [result["metrics"]["eval_return"] for result in results]
        line = f"{env.rpartition(':')[2]:27}{name:24}{fmean(scores):8.1f}  ({', '.join(f'{s:.1f}' for s in scores)})"
        if (env, library) == (BREAKOUT, "trainwire"):
            line += f"  stored: {stored_over_raw(results[0]['run_id']):.3f} x the frames"
        print(line, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
