"""A run's completions for browsing. They are read from Kafka once, and kept by step in a temporary file."""

from __future__ import annotations

import math
import pickle
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from trainwire.diagnosis.rollout_query import RolloutQuery, RolloutSearch, as_json
from trainwire.kafka.consumer import BatchReader
from trainwire.redact import redact_fields
from trainwire.schemas import Completion, Trajectory
from trainwire.schemas.completions import Source
from trainwire.settings import Settings
from trainwire.web.index.runs import CATCH_UP_S, RunIndex

MAX_CACHED_RUNS = 8
MAX_CHARTED_STEPS, MAX_FUNCTIONS = 400, 24
READ_BUDGET_S = 0.3  # per request; the next request continues


class UnknownFunction(ValueError):
    """The query names a reward function that the run lacks."""


@dataclass(frozen=True, kw_only=True)
class StepRewards:
    """The mean rewards of one step's completions in training."""

    step: int
    reward: float | None
    rewards: dict[str, float]  # by function


@dataclass(frozen=True, kw_only=True)
class RunRollouts:
    """The completions that match a query, and an outline of all the run's."""

    completions: list[dict[str, Any]]  # as `trainwire rollouts --json` has them
    matched: int
    total: int
    functions: list[str]
    steps: list[StepRewards]  # evenly spaced, if there are many
    first_step: int | None
    last_step: int | None
    previous_step: int | None  # the nearest with completions outside the query's range
    next_step: int | None
    episodes: int  # the run's other trajectories, such as Gymnasium's, which are not listed
    complete: bool  # False while there is more to read: ask again


@dataclass
class _Step:
    """What one launch reported of one step."""

    blocks: list[tuple[int, int]] = field(default_factory=list)  # offsets and sizes in the file
    ids: set[int] = field(default_factory=set)  # hashed, to drop duplicates
    sums: dict[str | None, list[float]] = field(default_factory=dict)  # with the count; None is the total

    def count_rewards(self, completion: Completion) -> None:
        rewards: list[tuple[str | None, float | None]] = [(None, completion.reward), *completion.rewards.items()]
        for name, value in rewards[: MAX_FUNCTIONS + 1] if completion.split == "train" else ():
            if value is not None and math.isfinite(value):
                total, count = self.sums.get(name, (0.0, 0))
                self.sums[name] = [total + value, count + 1]


class _RunRollouts:
    def __init__(self, run_id: str, index: RunIndex, settings: Settings) -> None:
        self._run_id, self._index, self._settings = run_id, index, settings
        self.lock = threading.Lock()
        self._file = tempfile.SpooledTemporaryFile(8 << 20)  # noqa: SIM115
        self._offsets: dict[int, int] = {}
        self._steps: dict[tuple[int, float], _Step] = defaultdict(_Step)  # by step, and by the launch's `since`
        self._functions: set[str] = set()
        self._episodes = 0
        self._select = lru_cache(8)(self._search)

    def __del__(self) -> None:
        self._file.close()

    def read_more(self) -> bool:
        """Whether it reached the end."""
        topic = self._index.topics["trajectories"]
        is_indexed, known = topic.update(CATCH_UP_S), topic.spans(self._run_id.encode(errors="replace"))
        if all(end <= self._offsets.get(n, 0) for n, each in known.partitions.items() for _, end in each.spans[-1:]):
            return is_indexed
        # If the offsets are invalid, as a deleted topic's are, the next read starts over.
        offsets, self._offsets = self._offsets, {}
        with BatchReader(
            "trajectories", run_id=self._run_id, offsets=offsets, settings=self._settings, find_spans=lambda *_: known
        ) as reader:
            ends, deadline = reader.end_offsets(), time.monotonic() + READ_BUDGET_S
            while (is_behind := any(at < ends[n] for n, at in reader.offsets.items())) and time.monotonic() < deadline:
                self._add([received.event for received in reader.poll(200, timeout=0.005)])
            self._offsets = reader.offsets
        return not is_behind

    def _add(self, trajectories: list[Trajectory]) -> None:
        by_step = defaultdict(list)
        for trajectory in trajectories:
            with suppress(ValueError):  # the processor has made a dead letter of it
                if (completion := Completion.from_trajectory(trajectory)) is None:
                    self._episodes += 1
                    continue
                source = Source.of(trajectory)
                key = completion.step, source.since if source else 0.0
                if (identity := hash(trajectory.id)) not in self._steps[key].ids:
                    self._steps[key].ids.add(identity)
                    by_step[key].append(replace(completion, sampler_log_probs=None, trainer_log_probs=None))
        for key, completions in redact_fields(by_step).items():  # before any search, which could spell a secret out
            for completion in completions:
                self._steps[key].count_rewards(completion)
                self._functions.update(list(completion.rewards)[: max(0, MAX_FUNCTIONS - len(self._functions))])
            self._steps[key].blocks.append((self._file.seek(0, 2), self._file.write(pickle.dumps(completions))))
            self._select.cache_clear()

    def find(self, query: RolloutQuery, offset: int | None, span: tuple[float, float], complete: bool) -> RunRollouts:
        if query.function is not None and self._steps and query.function not in self._functions:
            known = ", ".join(sorted(self._functions)) or "none by name"
            raise UnknownFunction(f"there is no reward function {query.function!r}; the run has {known}")
        by_step = self._by_step(span)
        steps = list(by_step)
        rows, matched = self._select(query, offset, span)
        first = -math.inf if query.first_step is None else query.first_step
        last = math.inf if query.last_step is None else query.last_step
        charted = steps[:: -math.ceil(len(steps) / MAX_CHARTED_STEPS) or 1][::-1]
        return RunRollouts(
            completions=rows,
            matched=matched,
            total=sum(len(part.ids) for parts in by_step.values() for part in parts),
            functions=sorted(self._functions),
            steps=[_rewards(step, by_step[step]) for step in charted if any(part.sums for part in by_step[step])],
            first_step=min(steps, default=None),
            last_step=max(steps, default=None),
            previous_step=max((step for step in steps if step < first), default=None),
            next_step=min((step for step in steps if step > last), default=None),
            episodes=self._episodes,
            complete=complete,
        )

    def _by_step(self, span: tuple[float, float]) -> dict[int, list[_Step]]:
        by_step = defaultdict(list)
        for step, since in sorted(self._steps):
            if not since or span[0] <= since < span[1]:
                by_step[step].append(self._steps[step, since])
        return by_step

    def _search(
        self, query: RolloutQuery, offset: int | None, span: tuple[float, float]
    ) -> tuple[list[dict[str, Any]], int]:
        skipped, limit = offset or 0, query.limit or 0
        is_from_start = query.order == "step" and offset is not None
        search = RolloutSearch(replace(query, limit=None if is_from_start else skipped + limit))
        search.functions = set(self._functions)  # a step may lack one that the run has
        selected = search.select(self._completions(query, span))
        return [as_json(each) for n, each in enumerate(selected) if skipped <= n < skipped + limit], search.matched

    def _completions(self, query: RolloutQuery, span: tuple[float, float]) -> Iterator[Completion]:
        for step, parts in self._by_step(span).items():
            if query.has_step(step):
                for part in parts:
                    found = [each for block in part.blocks for each in self._load(*block)]
                    yield from sorted(found, key=lambda each: (each.split == "eval", each.index))

    def _load(self, offset: int, size: int) -> list[Completion]:
        self._file.seek(offset)
        completions: list[Completion] = pickle.loads(self._file.read(size))  # only this process can write there
        return completions


def _rewards(step: int, parts: list[_Step]) -> StepRewards:
    names = {name for part in parts for name in part.sums}
    sums = {name: [part.sums[name] for part in parts if name in part.sums] for name in names}
    means = {name: sum(total for total, _ in each) / sum(n for _, n in each) for name, each in sums.items()}
    return StepRewards(step=step, reward=means.get(None), rewards={n: mean for n, mean in means.items() if n})


class RolloutCache:
    """Keeps the completions of the most recently requested runs."""

    def __init__(self, index: RunIndex, settings: Settings) -> None:
        self._index = index
        self._run = lru_cache(MAX_CACHED_RUNS)(lambda run_id, deletions: _RunRollouts(run_id, index, settings))

    def find(self, run_id: str, query: RolloutQuery, offset: int | None, span: tuple[float, float]) -> RunRollouts:
        """`span` bounds when the launches began whose completions count. With no `offset`, steps give their latest."""
        run = self._run(run_id, self._index.deletions)
        with run.lock:
            return run.find(query, offset, span, run.read_more())
