"""`trainwire worker`: run one part of a training, joined to the others by Kafka."""

import argparse

from trainwire.cli import recipes
from trainwire.cli.recipes import Recipe

WORKERS: dict[str, Recipe] = {
    "actor": Recipe(
        "collect the rollouts that a PPO worker assigns",
        "trainwire.workers.ppo.actor:ActorWorkerSettings",
        "trainwire.workers.ppo.actor:work",
    ),
    "ppo": Recipe(
        "learn by PPO from the rollouts of actors",
        "trainwire.workers.recipes.gym:PPOWorkerSettings",
        "trainwire.workers.recipes.gym:work",
        "ppo",
    ),
    "sft": Recipe(
        "fine-tune on samples as they come",
        "trainwire.workers.sft.train:SFTWorkerSettings",
        "trainwire.workers.sft.train:work",
        "sft",
    ),
}


def configure(parser: argparse.ArgumentParser) -> None:
    recipes.add_choice(parser, "KIND", {name: worker.summary for name, worker in WORKERS.items()})


def main(args: argparse.Namespace) -> int:
    return recipes.run("worker", args, WORKERS[args.name], needs_run_id=True)
