"""Every stage of `trainwire train vision` on its generated task, with the default settings.

    python benchmarks/vision_signs.py [--seeds 3 4 5] [--folder DIR] [-- FLAGS OF train vision]

The seed makes the facts, the pictures, the stand-in models and the samples. `unasked` is the accuracy on the facts
that no training question is about, which only the knowledge base holds. It fails unless, on every seed, B0 beats the
blind model, B2 beats B0, and B3 earns more flow reward than B2 and is no less accurate.
With the same --folder, a stopped run goes on. It goes through Kafka if the stack is up.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import fmean

from ppo_speed import python

from trainwire.training.vision.evaluation import LABELS


def train(output: Path, *flags: object) -> dict[str, dict[str, float]]:
    place = ["--output", output, "--run-id", f"{output.parent.name}-{output.name}", "--json", "--no-progress"]
    before = os.times()
    metrics = python("-m", "trainwire.cli", "train", "vision", *place, *flags)["metrics"]
    print(f"{output.name}: {sum(os.times()[2:4]) - sum(before[2:4]):.0f} s of CPU, actors included", flush=True)
    return metrics


def answers(output: Path, stage: str) -> list[dict]:
    return [json.loads(line) for line in (output / "evaluations" / f"{stage}.jsonl").read_text().splitlines()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[3, 4, 5], help="the settings were chosen on 0, 1 and 2"
    )
    parser.add_argument("--folder", type=Path, help="keep the runs here")
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_args()
    runs, holds = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            output = (arguments.folder or Path(scratch)) / f"signs-{seed}"
            runs.append(found := train(output, "--seed", seed, *arguments.flags))
            for stage in LABELS:
                unasked = [row for row in answers(output, stage) if row["question_id"].endswith("unasked")]
                found[stage]["unasked"] = fmean(row["scores"]["vqa_accuracy"] for row in unasked)
            blind, b0, b2, b3 = (found[stage]["vqa_accuracy"] for stage in ("blind", "b0", "b2", "b3"))
            holds.append(blind < b0 < b2 <= b3 and found["b3"]["flow_reward"] > found["b2"]["flow_reward"])
            print(f"  commonest answer: {found['commonest']}, flow model: {found['flow']}", flush=True)
    names = list(runs[0]["b3"])
    print(f"| stage | {' | '.join(names)} |")
    for stage, label in LABELS.items():
        cells = (", ".join(f"{run[stage][name]:.3f}" for run in runs) for name in names)
        print(f"| {label} | {' | '.join(cells)} |")
    return not all(holds)


if __name__ == "__main__":
    sys.exit(main())
