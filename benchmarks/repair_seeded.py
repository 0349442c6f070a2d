"""pass@1 of a pretrained model on bugs seeded into real repositories, of which a quarter are held out.

    trainwire seed-bugs REPOSITORY... --count 30 --max-function-lines 10 --name-function --test-seconds 2 > bugs.jsonl
    python benchmarks/repair_seeded.py bugs.jsonl [--parts patch few graph planner] [--python PYTHON] [--folder DIR]

docs/results.md names the repositories. `patch` runs `train repair`: SFT, and then PPO on other tasks. `few` does so
where only a fifth of the fixes are known. `graph` repeats the first SFT with no graph in the prompt. `planner` takes
the function's name out of the issues, and sets a planner that was taught by demonstrations beside the rule that it
falls back on, both with the SFT model of `patch`. An interval comes from resampling the held-out functions. The sizes
suit one CPU core. With the same --folder, a stopped run goes on.

`--parts long` is for the bugs of `--count 60`: about as many known fixes as `few`, and one pass of PPO over the rest.
It computes in bf16, and so needs a CPU or a GPU that has it.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path

from intervals import gain, interval
from ppo_speed import python

import trainwire
from trainwire.training.language.causal_lm import ModelSettings
from trainwire.training.repair import CGMExample, CGMTrainingConfig, CodeFuseCGMDataset, CodeFuseCGMTrainer, Patch
from trainwire.training.repair.data import divide, split
from trainwire.training.repair.episodes import Episode, EpisodeRunner
from trainwire.training.repair.inference import HuggingFaceChatClient
from trainwire.training.repair.recipe import EpisodeSettings
from trainwire.training.settings import flatten, unflatten
from trainwire.training.sft import SFTSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RULES = {
    "agent": "cgm", "max_failure_lines": 4, "max_nodes": 3, "max_chars": 0, "max_snippets": 1, "max_lines": 12,
    "max_new_tokens": 56, "generation_batch": 32, "temperature": 0.8, "test_seconds": 2,
}  # fmt: skip
TRAINING = {
    "held_out": 0.25, "ppo_share": 0.5, "lora_rank": 16, "sft_epochs": 1, "sft_lr": 1e-3, "sft_batch": 1,
    "sft_accumulation": 2, "sft_every": 1000, "updates": 40, "tasks": 4, "group": 8, "lr": 5e-4, "minibatch": 32,
    "micro_batch": 8,
}  # fmt: skip
RUNS = {"patch": TRAINING, "few": TRAINING | {"ppo_share": 0.8, "updates": 24, "tasks": 8, "lr": 3e-4, "minibatch": 64}}
RUNS["long"] = RUNS["few"] | {"ppo_share": 0.88, "updates": 68, "precision": "bf16"}
DEMONSTRATED, PLANNED = 40, 100  # tasks


def rules(**changes: object) -> EpisodeSettings:
    return unflatten(EpisodeSettings, flatten(EpisodeSettings(agent="cgm")) | RULES | changes)


def tune(output: Path, examples: list[CGMExample], settings: EpisodeSettings) -> Path:
    loop = SFTSettings(learning_rate=TRAINING["sft_lr"], batch_size=1, accumulation=TRAINING["sft_accumulation"])
    base = ModelSettings(model=MODEL, lora_rank=TRAINING["lora_rank"])
    config = CGMTrainingConfig(model=base, output=output, loop=loop, rules=settings)
    return CodeFuseCGMTrainer(config, examples).train().model


def play(file: Path, model: Path | str, examples: list[CGMExample], settings: EpisodeSettings) -> list[dict]:
    """With the likeliest tokens. The results are kept in `file`."""

    def row(episode: Episode) -> dict:
        turns, place = episode.turns, Patch.parse(episode.example.answer).edits[0]
        asked = [getattr(turn.outcome.observation, "memory", ()) for turn in turns][-1]
        shown = [runner.workspace(episode.example).snippet(node) for node in asked[:1]]
        shown = shown if settings.agent == "planner" else episode.env.reset().snippets
        return {
            "id": episode.example.id,
            "passed": episode.passed and not any(turn.decision.fallback for turn in turns),
            "located": any(each.path == place.path and each.start <= place.start <= each.end for each in shown),
            "replies": [turn.reply for turn in turns],
        }

    if not file.exists():
        runner = EpisodeRunner(settings, str(model))
        policy = HuggingFaceChatClient(model, settings.sampling, settings.prompts)
        parts = (examples[start : start + 32] for start in range(0, len(examples), 32))
        trainwire.write_jsonl(file, [row(e) for part in parts for e in runner.play(policy, part, 0, temperature=0.0)])
    return read(file)


def read(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()]


def report(found: dict[str, list[dict]], tasks: list[CGMExample], score: str = "passed") -> None:
    """Each with its gain over the one before."""
    units, before = [(each.split_group, each.metadata["function"]) for each in tasks], None
    for name, rows in found.items():
        scores = [row[score] for row in rows]
        over = gain(scores, before, units) if before else ""
        print(f"| {name} | {sum(scores)} of {len(scores)} {score} | {interval(scores, units)} | {over} |", flush=True)
        before = scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--parts", nargs="+", default=["patch", "few", "graph", "planner"])
    parser.add_argument("--python", help="one with pytest and no plugins starts the tests sooner")
    parser.add_argument("--folder", type=Path, help="keep the models and results here")
    arguments = parser.parse_args()
    RULES.update({"python": arguments.python} if arguments.python else {})
    training, held_out = split(CodeFuseCGMDataset(arguments.dataset), TRAINING["held_out"])
    taught = divide(training, TRAINING["ppo_share"])[0]
    print(f"held out: {sorted({each.split_group for each in held_out})}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).absolute()
        for part in (part for part in RUNS if part in arguments.parts):
            known, rest = divide(training, RUNS[part]["ppo_share"])
            print(f"{part}: {len(known)} bugs for SFT, {len(rest)} for PPO")
            places = {"dataset": arguments.dataset, "model_path": MODEL, "output": folder / part}
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in (RULES | RUNS[part] | places).items()]
            python("-m", "trainwire.cli", "train", "repair", *flags, f"--run-id={folder.name}-{part}", "--json")
            stages = ("before", "after_sft", "after_ppo")
            report({f"{part}, {name}": read(folder / part / f"evaluations/{name}.jsonl") for name in stages}, held_out)
        if "graph" in arguments.parts:
            without = rules(max_nodes=0)
            rows = play(folder / "no-graph.jsonl", tune(folder / "no-graph", taught, without), held_out, without)
            report({"SFT, no graph": rows, "SFT, graph": read(folder / "patch/evaluations/after_sft.jsonl")}, held_out)
        if "planner" in arguments.parts:
            shown, asked = ([replace(each, issue="") for each in part] for part in (taught, held_out))
            shown, asked = shown[:: len(shown) // DEMONSTRATED][:DEMONSTRATED], asked[:PLANNED]
            planning = rules(agent="planner", patch_model=str(folder / "patch/sft/model"))
            planner = tune(folder / "planner", shown, planning)
            found = {"rule": play(folder / "rule.jsonl", folder / "patch/sft/model", asked, rules())}
            found["planner"] = play(folder / "planner.jsonl", planner, asked, planning)
            for score in ("located", "passed"):
                report(found, asked, score)


if __name__ == "__main__":
    main()
