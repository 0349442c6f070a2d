"""`trainwire train`: run a recipe from start to end."""

import argparse
import dataclasses
import inspect

from trainwire.cli import recipes
from trainwire.cli.recipes import Recipe
from trainwire.common.plugins import load_plugin, plugin_targets
from trainwire.errors import TrainwireError

GROUP = "trainwire.recipes"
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
    summaries = {name: recipe.summary for name, recipe in RECIPES.items()}
    installed = {name: f"your own: {target}" for name, target in plugin_targets(GROUP).items() if name not in RECIPES}
    recipes.add_choice(parser, "RECIPE", summaries | installed)


def main(args: argparse.Namespace) -> int:
    return recipes.run("train", args, RECIPES.get(args.name) or _installed(args.name))


def _installed(name: str) -> Recipe:
    """An entry point names a function. Its first parameter's annotation is the class of its settings."""
    function, target = load_plugin(GROUP, name), plugin_targets(GROUP)[name]
    try:
        first = next(iter(inspect.signature(function).bind("settings", "reporter").arguments))
        settings = inspect.get_annotations(function, eval_str=True).get(first)
        if not (isinstance(settings, type) and dataclasses.is_dataclass(settings)):
            raise TypeError(f"{first} is not annotated with a dataclass")
    except (TypeError, NameError) as error:
        raise TrainwireError(f"{target} must be a function of (settings: YourDataclass, reporter): {error}") from error
    summary = (function.__doc__ or target).strip().partition("\n")[0]
    return Recipe(summary, f"{settings.__module__}:{settings.__qualname__}", target, name)
