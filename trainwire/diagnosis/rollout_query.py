"""Finds a run's completions, and chooses among them. It prints nothing, so any front end can use it."""

from __future__ import annotations

import heapq
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import re2

from trainwire.diagnosis.readers.folders import dumps_of_run
from trainwire.diagnosis.readers.opening import display_name
from trainwire.diagnosis.readers.rollout_dumps import DumpReader
from trainwire.errors import TrainwireError
from trainwire.history.rollout_store import RolloutStore
from trainwire.redact import redact_fields
from trainwire.schemas import Completion, Trajectory

Notify = Callable[[str], None]
Stored = Callable[[str], Iterable[Trajectory]]  # a run's events on the `trajectories` topic


@dataclass(frozen=True, kw_only=True)
class RolloutQuery:
    """What a completion must have. A field that is None asks for nothing."""

    first_step: int | None = None
    last_step: int | None = None
    group: str | None = None
    split: str | None = None
    function: str | None = None  # the reward function that bounds and order go by, in place of the total
    min_reward: float | None = None
    max_reward: float | None = None
    has_error: bool = False
    search: str | None = None  # in the prompt, the text or the error, in any case
    is_regex: bool = False
    order: Literal["step", "best", "worst"] = "step"
    limit: int | None = None  # by step, the latest are kept

    def has_step(self, step: int) -> bool:
        return _is_within(step, self.first_step, self.last_step)


@dataclass
class RolloutSearch:
    """One pass of a query over a run. The counts are complete once `select` is exhausted."""

    query: RolloutQuery
    total: int = 0
    matched: int = 0
    functions: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        options = re2.Options()
        options.case_sensitive, options.literal, options.log_errors = False, not self.query.is_regex, False
        try:  # RE2 takes linear time, whatever the pattern
            self._pattern = re2.compile(_encoded(self.query.search or ""), options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise TrainwireError(f"{self.query.search!r} is not a regular expression: {cause}") from None

    def select(self, completions: Iterable[Completion]) -> Iterator[Completion]:
        """With a limit, only that many are in memory."""
        query, matching = self.query, filter(self._matches, completions)
        if query.order == "step":
            yield from matching if query.limit is None else deque(matching, query.limit)
        elif query.limit is None:
            yield from sorted(matching, key=self._rank)
        else:
            yield from heapq.nsmallest(query.limit, matching, self._rank)
        if query.function is not None and self.total and query.function not in self.functions:
            known = ", ".join(sorted(self.functions)) or "none by name"
            raise TrainwireError(f"there is no reward function {query.function!r}; the run has {known}")

    def place_in(self, text: str) -> int:
        """The character at which the search first matches, or 0."""
        found = self._pattern.search(data := _encoded(text))
        return len(data[: found.start()].decode(errors="ignore")) if found else 0

    def _reward(self, completion: Completion) -> float | None:
        return completion.reward if self.query.function is None else completion.rewards.get(self.query.function)

    def _rank(self, completion: Completion) -> tuple[bool, float]:
        reward = self._reward(completion)
        return reward is None, (reward or 0.0) * (-1 if self.query.order == "best" else 1)

    def _matches(self, each: Completion) -> bool:
        query = self.query
        self.total += 1
        self.functions.update(each.rewards)
        is_match = (
            query.has_step(each.step)
            and _is_within(self._reward(each), query.min_reward, query.max_reward)
            and query.group in (None, each.group)
            and query.split in (None, each.split)
            and (query.function is None or query.function in each.rewards)
            and (not query.has_error or each.error is not None)
            and (
                not query.search
                or any(self._pattern.search(_encoded(text)) for text in (each.text, each.prompt, each.error) if text)
            )
        )
        self.matched += is_match
        return is_match


def completions_of_run(run_id: str, home: Path, stored: Stored | None, notify: Notify) -> Iterator[Completion]:
    """From the stack if it has any, and else from the home."""
    store, is_found = RolloutStore(home), False
    try:
        for trajectory in stored(run_id) if stored else ():
            with suppress(ValueError):  # the processor has made a dead letter of it
                if completion := Completion.from_trajectory(trajectory):
                    is_found = True
                    yield completion
    except ConnectionError as error:
        if is_found or not store.has(run_id):
            raise
        notify(f"these are the home's own copies: {error}")
    if not is_found:
        if store.segments.is_partial(run_id):
            notify("the home keeps only the latest completions of a run this long")
        yield from store.read(run_id)


def completions_in(path: str, notify: Notify) -> Iterator[Completion]:
    """From a framework's dump, or a folder of them."""
    reader = DumpReader(lambda file, problem: notify(f"{display_name(file)}: {problem}"))
    return (each for each in reader.read(dumps_of_run(path)) if isinstance(each, Completion))


def is_path(name: str, home: Path) -> bool:
    """A run's output folder often has its name, and the id comes first. `./NAME` is always the path."""
    return os.path.lexists(name) and not RolloutStore(home).has(name)


def as_json(completion: Completion) -> dict[str, Any]:
    """Redacted, without log-probs, and with null for a number that JSON lacks."""
    names = "step split group index prompt text reward rewards advantage tokens truncated error extras"
    row: dict[str, Any] = _finite({name: getattr(completion, name) for name in names.split()})
    return redact_fields(row)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _finite(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _is_within(value: float | None, low: float | None, high: float | None) -> bool:
    if value is None:
        return low is None and high is None
    return (low is None or value >= low) and (high is None or value <= high)


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")
