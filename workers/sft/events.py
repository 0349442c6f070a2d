"""Turns stored samples and trajectories into SFT rows."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from trainwire.common.console import warn_once
from trainwire.errors import TrainwireError
from trainwire.schemas import Sample, Trajectory
from trainwire.schemas.rollouts import COMPLETION, SOURCE
from trainwire.training.language.examples import MASKS
from trainwire.workers.sft.steps import prompt_text, reply_text, rows_of_steps

Rows = Iterator[tuple[str, Mapping[str, Any]]]  # each with its place, for an error to name

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrajectoryChoice:
    """Which trajectories a model learns from, and how."""

    model: str
    min_return: float | None = None
    join_steps: bool = False
    decode: Callable[[list[int]], str] | None = None  # by the model's tokenizer


def rows_of_events(events: Iterable[Sample | Trajectory], origin: str, choice: TrajectoryChoice) -> Rows:
    total = kept = 0
    for event in _without_reports(events):
        if isinstance(event, Sample):
            if choice.min_return is not None:
                raise TrainwireError(f"{origin}--min-return chooses among trajectories, and these are samples")
            yield f"{origin}the sample {event.sample_id!r}", event.payload
            continue
        about = marked if isinstance(marked := event.metadata.get(COMPLETION), dict) else event.metadata
        if about is marked and about.get("split") == "eval":
            continue  # a reply to a held-out prompt
        place, arrays = f"{origin}the trajectory {event.trajectory_id!r}", event.arrays()
        total += 1
        if choice.min_return is not None and not _return(place, event, about) >= choice.min_return:
            continue
        kept += 1
        if "token_ids" in arrays and not len(arrays["token_ids"]):
            continue  # the agent never asked the model
        if "token_ids" in arrays and (event.tokenizer in (None, choice.model) or _can_use_ids(event, choice)):
            yield from _turns(place, event, arrays)
        elif not event.steps:
            raise TrainwireError(f"{place} has neither token_ids nor steps; `train clone` learns from Gymnasium's")
        elif not (about.get("truncated") is True and (about is marked or "token_ids" in arrays)):
            # As text, a reply that was cut at its limit would teach the model to stop there.
            yield from ((f"{place}, {steps}", row) for steps, row in rows_of_steps(event.steps, choice.join_steps))
    if choice.min_return is not None and total:
        _log.info("%d of %d trajectories have a return of %g or more", kept, total, choice.min_return)


def _without_reports(events: Iterable[Sample | Trajectory]) -> Iterator[Sample | Trajectory]:
    """A run that stores its episodes also reports them for diagnosis, and those copies must not count again."""
    reports: list[Trajectory] = []
    has_others = False
    for event in events:
        if not (isinstance(event, Trajectory) and SOURCE in event.metadata):
            has_others, reports = True, []
            yield event
        elif not has_others:
            reports.append(event)
    yield from reports


def _return(place: str, trajectory: Trajectory, about: Mapping[str, Any]) -> float:
    """NaN for an episode that could not be scored."""
    if "reward" in about and isinstance(reward := about["reward"], int | float | None):
        return math.nan if reward is None else reward
    if "rewards" in trajectory.columns:
        return float(trajectory.arrays()["rewards"].sum())
    if not trajectory.steps:
        raise TrainwireError(f"{place} has no rewards for --min-return to compare")
    return sum(step.reward for step in trajectory.steps)


def _can_use_ids(trajectory: Trajectory, choice: TrajectoryChoice) -> bool:
    """A fine-tuned model has its base's tokenizer under another name. Then the ids spell what the steps say."""
    texts = [reply_text(step.action) for step in trajectory.steps]
    if choice.decode is None or not texts or None in texts:
        message = f"these token ids are those of {trajectory.tokenizer}: {choice.model} must use the same"
        warn_once(("tokenizer", message), message)
        return True
    spelt = choice.decode(trajectory.arrays()["token_ids"].clip(0).tolist())
    texts.append(prompt_text(trajectory.steps[0].state))  # many tokenizers agree on a reply of one character
    return any(texts) and all(text in spelt for text in texts if text)


def _turns(place: str, trajectory: Trajectory, arrays: Mapping[str, Any]) -> Rows:
    """Concatenated turns are split into their sequences. A reply that was not a valid action is skipped."""
    columns = {name: arrays[name] for name in ("token_ids", *MASKS) if name in arrays}
    if (lengths := arrays.get("turns/lengths")) is None:
        yield place, columns
        return
    count = len(columns["token_ids"])
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or (lengths < 0).any() or lengths.sum() != count:
        raise TrainwireError(f"{place}: turns/lengths must be whole numbers that add up to its {count} token_ids")
    steps = trajectory.steps if len(trajectory.steps) == len(lengths) else []
    for index, (start, end) in enumerate(pairwise([0, *lengths.cumsum().tolist()])):
        row = {name: column[start:end] for name, column in columns.items()}
        is_learned = "loss_mask" not in row or row["loss_mask"][1:].any()
        if is_learned and not (steps and steps[index].info.get("fallback")):
            yield f"{place}, turn {index + 1}", row
