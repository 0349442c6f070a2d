"""ALFRED's trials as whole plans or as episodes of single steps, and the results of its simulator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.training.vision.questions import ImageImporter, VisualQuestion
from trainwire.training.vision.recipe import DataSettings

TRIAL = "traj_data.json"
REMEMBERED = 4  # of the actions before a step, in its question


class _Step(NamedTuple):
    action: str
    subgoal: int
    frame: tuple[str, int]  # the field of `images` that marks its first frame, and the value


def is_alfred(path: Path) -> bool:
    return path.is_dir() or path.name == TRIAL


def trials(path: Path) -> list[Path]:
    if not (found := sorted(path.rglob(TRIAL)) if path.is_dir() else [path]):
        raise TrainwireError(f"{path} holds no {TRIAL} of ALFRED; for other data, give its files and not their folder")
    return found


def read_trial(path: Path, settings: DataSettings, importer: ImageImporter) -> list[VisualQuestion]:
    """A plan's image is the first frame, in the download that has frames. The others have text alone."""
    trial, frames = _object(path), path.with_name("raw_images")
    if "plan" not in trial:
        raise TrainwireError(f"{path} has no plan: ALFRED's test splits can be judged only by its leaderboard")

    def image(step: _Step | None) -> str | None:
        if not frames.is_dir():
            return None
        own = (each for each in trial["images"] if step is None or each[step.frame[0]] >= step.frame[1])
        file = frames / next(own, trial["images"][-1])["image_name"]
        return importer.add([file.with_suffix(".jpg"), file], str(path))  # the JSON says .png for JPEG files

    def questions(id: str, annotation: dict[str, Any]) -> Iterator[VisualQuestion]:
        goal, actions = annotation["task_desc"].strip(), [step.action for step in steps]
        if not settings.alfred_steps:
            yield VisualQuestion(id, goal, image(None), (", ".join(actions),), name)
            return
        for number, step in enumerate(steps):
            done = ", ".join(actions[max(0, number - REMEMBERED) : number]).lower() or "nothing"
            now = "".join(f" Now: {text.strip()}" for text in annotation["high_descs"][step.subgoal :][:1])
            yield VisualQuestion(f"{id}/{number}", f"{goal} Done: {done}.{now}", image(step), (step.action,), name)

    try:
        steps, name = list(_steps(trial["plan"], settings)), str(trial["task_id"])
        if not (steps and (annotations := trial["turk_annotations"]["anns"])):
            raise TrainwireError(f"{path} has no {'annotations' if steps else 'actions'}")
        return [question for n, each in enumerate(annotations) for question in questions(f"{name}/{n}", each)]
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise TrainwireError(f"{path} is not a trial of ALFRED: {type(error).__name__}: {error}") from error


def _steps(plan: dict[str, Any], settings: DataSettings) -> Iterator[_Step]:
    if settings.alfred_actions == "low":
        for number, step in enumerate(plan["low_actions"]):
            yield _Step(step["discrete_action"]["action"], step.get("high_idx", 0), ("low_idx", number))
        return
    for number, step in enumerate(each["discrete_action"] for each in plan["high_pddl"]):
        if step["action"] != "NoOp":  # some plans end in it and some do not
            yield _Step(" ".join([step["action"], *filter(None, step["args"])]), number, ("high_idx", number))


def simulator_metrics(path: Path) -> dict[str, float]:
    """From the `task_results_*.json` that ALFRED's own evaluation writes. Nothing else here is a success rate."""
    results = _object(path)

    def total(name: str, weighted: bool = False) -> float:
        old = name.replace("goal_condition", "postcondition")  # its name in early releases
        return math.fsum(
            episode[name if name in episode else old] * (episode["path_len_weight"] if weighted else 1)
            for episode in episodes
        )

    try:
        episodes = [*results["successes"], *results["failures"]]
        return {
            "episodes": len(episodes),
            "task_success_rate": len(results["successes"]) / len(episodes),
            "goal_condition_rate": total("completed_goal_conditions") / total("total_goal_conditions"),
            "path_weighted_success_rate": total("success_spl", True) / total("path_len_weight"),
            "path_weighted_goal_condition_rate": total("goal_condition_spl", True) / total("path_len_weight"),
        }
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise TrainwireError(f"{path} is not ALFRED's task results: {type(error).__name__}: {error}") from error


def _object(path: Path) -> dict[str, Any]:
    if len(rows := [row for _, row in read_rows(path)]) != 1:
        raise TrainwireError(f"{path}: expected one JSON object, not {len(rows)}")
    return rows[0]
