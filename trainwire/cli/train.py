"""`trainwire train`: run a recipe from start to end."""

import argparse

from trainwire.cli import recipes
from trainwire.cli.recipes import Recipe

RECIPES: dict[str, Recipe] = {
    "gym": Recipe(
        "PPO on a Gymnasium environment",
        "trainwire.workers.recipes.gym:TrainGymSettings",
        "trainwire.workers.recipes.gym:train",
        "ppo",
    ),
    "sft": Recipe(
        "fine-tune a language model on examples",
        "trainwire.workers.sft.train:TrainSFTSettings",
        "trainwire.workers.sft.train:train",
        "sft",
    ),
    "grpo": Recipe(
        "train a language model or an agent on your rewards",
        "trainwire.training.grpo.recipe:TrainGRPOSettings",
        "trainwire.workers.recipes.grpo:train",
        "grpo",
    ),
    "clone": Recipe(
        "clone a run's best episodes",
        "trainwire.workers.recipes.cloning:CloneSettings",
        "trainwire.workers.recipes.cloning:train",
        "bc",
    ),
    "repair": Recipe(
        "teach a model to fix bugs",
        "trainwire.training.repair.recipe:TrainRepairSettings",
        "trainwire.workers.recipes.repair:train",
        "ppo",
    ),
    "vision": Recipe(
        "answer questions about images",
        "trainwire.training.vision.recipe:TrainVisionSettings",
        "trainwire.workers.recipes.vision:train",
        "ppo",
    ),
    "teams": Recipe(
        "teach several agents to cooperate or compete",
        "trainwire.training.teams.games:TeamSettings",
        "trainwire.workers.recipes.teams:train",
        "reinforce",
    ),
}


def configure(parser: argparse.ArgumentParser) -> None:
    recipes.add_choice(parser, "RECIPE", RECIPES)


def main(args: argparse.Namespace) -> int:
    return recipes.run("train", args, RECIPES)
