"""A run's metrics, downsampled for charts. Spikes and NaNs are always kept."""

from __future__ import annotations

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from trainwire.diagnosis.detectors.monitor import Reading
from trainwire.diagnosis.detectors.names import COUNTERS, MAX_NAME_LENGTH, Role, classify
from trainwire.diagnosis.logs.lines import clean
from trainwire.diagnosis.logs.metric_formats import WORDS, format_of, training_bar
from trainwire.diagnosis.logs.prefilter import METRIC, Prefilter
from trainwire.schemas import LogChunk, Metrics
from trainwire.web.index.runs import RunIndex

MAX_NAMES = 1000
MAX_BUCKETS = 300
MAX_SERIES = 120  # of a run; as many again may be ones that the detectors know
MAX_LAUNCHES = 8  # of a series: the latest
MAX_CACHED_RUNS = 16
READ_BUDGET_S = 1.0  # per request; the next request continues


class PrintedMetricParser:
    """Parses the metrics that a job prints. If several ranks or actors print one, only the first is used."""

    def __init__(self) -> None:
        self._prefilter = Prefilter({METRIC: WORDS})
        self._next_lines: dict[str, int] = {}  # by stream, so that a resent chunk is read once
        self._owners: dict[str, object] = {}
        self._step: int | None = None

    def values(self, chunk: LogChunk) -> Iterator[tuple[str, MetricPoint]]:
        """Each value by its name, with the last step that the job printed."""
        expected = self._next_lines.get(chunk.stream, 1)
        self._next_lines[chunk.stream] = max(expected, chunk.first_line + len(chunk.lines))
        text = "".join(f"{line}\n" for line in chunk.lines[max(0, expected - chunk.first_line) :])
        block = self._prefilter.filter(clean(text.encode(errors="replace")), max(expected, chunk.first_line))
        for index in block.indexes(METRIC):
            found = format_of(line := block.lines[index])
            if found.is_bar and (bar := training_bar(line.decode(errors="replace"))):
                self._step = bar.steps  # as the detectors count, so that a fault's step is the chart's
            process = chunk.rank, found.labels(line)[: found.process_labels]
            for name, value in self._line(found.readings(line), process).items():
                yield name, MetricPoint(chunk.ts, self._step, value, block.numbers[index])

    def _line(self, readings: Iterable[Reading], process: object) -> dict[str, float]:
        values = {}
        for key, value in readings:
            if len(self._owners) < MAX_NAMES:
                self._owners.setdefault(key.name, process)
            if self._owners.get(key.name) != process or key.role is Role.EPOCH:
                continue
            if key.role not in COUNTERS:
                values[key.name] = value
            elif 0 <= value < 2**53:
                self._step = int(value)
        return values


class MetricPoint(NamedTuple):
    """One value of a metric."""

    ts: float
    step: int | None
    value: float
    line: int | None = None  # of the log, if it was printed


@dataclass(frozen=True, kw_only=True)
class SeriesLaunch:
    """The part of a series that one launch of the job reported. Parts must not be joined by a line."""

    index: int  # of its first point
    since: float  # when the launch began
    stream: str
    is_counted: bool  # it was printed with no steps, so `steps` count its values


@dataclass(frozen=True, kw_only=True)
class MetricSeries:
    """One metric of one rank, downsampled."""

    name: str
    rank: int | None
    role: str | None  # what the detectors take it for, such as "loss" or "reward"
    count: int  # before downsampling
    ts: list[float]
    steps: list[int | None]
    values: list[float | None]  # None where it was NaN or infinite
    lines: list[int | None] | None = None  # where each value was printed, if it was
    launches: list[SeriesLaunch] = field(default_factory=list)  # oldest first


@dataclass(frozen=True, kw_only=True)
class RunSeries:
    """A run's metrics."""

    series: list[MetricSeries]
    complete: bool  # False while there is more to read: ask again
    truncated: bool  # the run has more metrics than are kept


class Downsampler:
    """Min-max downsampling. Each bucket keeps its lowest point, its highest, and its first that is not finite."""

    def __init__(self) -> None:
        self._buckets: list[list[MetricPoint]] = []
        self._width = 1
        self._ends: list[MetricPoint] = []
        self._points: list[MetricPoint] | None = None
        self.count = 0

    def add(self, point: MetricPoint) -> None:
        if self.count % self._width == 0:
            if len(self._buckets) == MAX_BUCKETS:
                pairs = zip(self._buckets[::2], self._buckets[1::2], strict=True)
                self._buckets = [_extremes(one + other) for one, other in pairs]
                self._width *= 2
            self._buckets.append([])
        bucket = self._buckets[-1]
        bucket.append(point)
        if len(bucket) > 64 or (self.count + 1) % self._width == 0:
            self._buckets[-1] = _extremes(bucket)
        self._ends = [self._ends[0] if self._ends else point, point]
        self._points = None
        self.count += 1

    def points(self) -> list[MetricPoint]:
        if self._points is None:
            inner = (point for bucket in self._buckets for point in _extremes(bucket))
            kept = dict.fromkeys([*self._ends[:1], *inner, *self._ends[1:]])
            self._points = sorted(kept, key=lambda point: point.ts)
        return self._points


def _extremes(points: list[MetricPoint]) -> list[MetricPoint]:
    if len(points) <= 2:
        return points
    finite = [point for point in points if math.isfinite(point.value)]
    kept = [choose(finite, key=lambda point: point.value) for choose in (min, max) if finite]
    kept += [point for point in points if not math.isfinite(point.value)][:1]
    return [point for point in points if any(point is each for each in kept)]


@dataclass
class _Launch:
    stream: str
    is_counted: bool
    downsampler: Downsampler = field(default_factory=Downsampler)


_Launches = dict[float, _Launch]  # of one series, by `since`


@dataclass
class _RunState:
    lock: threading.Lock = field(default_factory=threading.Lock)
    positions: dict[str, int] = field(default_factory=dict)  # the next to be read, by topic
    last_seq: dict[str, int] = field(default_factory=dict)  # by stream, to drop duplicates
    printed: dict[float, PrintedMetricParser] = field(default_factory=lambda: defaultdict(PrintedMetricParser))
    series: dict[str, dict[tuple[str, int | None], _Launches]] = field(default_factory=lambda: defaultdict(dict))
    truncated: bool = False

    def add_event(self, event: Metrics | LogChunk) -> None:
        if not math.isfinite(event.ts + event.since):
            return
        if isinstance(event, LogChunk):
            for name, point in self.printed[event.since].values(event):
                self._add(event, name, None, point)
        elif event.seq > self.last_seq.get(event.stream, 0):
            self.last_seq[event.stream] = event.seq
            for name, value in event.values.items():
                self._add(event, name, event.rank, MetricPoint(event.ts, event.step, value))

    def _add(self, event: Metrics | LogChunk, name: str, rank: int | None, point: MetricPoint) -> None:
        series = self.series[event.topic]
        if (name, rank) not in series:
            if len(series) >= MAX_SERIES and (len(series) >= 2 * MAX_SERIES or not _role(name)):
                self.truncated = True
                return
            series[name, rank] = {}
        launches, has_no_step = series[name, rank], point.line is not None and point.step is None
        if (launch := launches.get(event.since)) is None:
            launch = launches[event.since] = _Launch(event.stream, is_counted=has_no_step)
            if len(launches) > MAX_LAUNCHES:
                del launches[min(launches)]
        if has_no_step:  # steps may follow, as after an evaluation before training
            point = point._replace(step=launch.downsampler.count + 1)
        elif launch.is_counted:
            launch.is_counted, counted, launch.downsampler = False, launch.downsampler, Downsampler()
            for earlier in counted.points():
                launch.downsampler.add(earlier._replace(step=0))
        launch.downsampler.add(point)


class SeriesCache:
    """Keeps the series of the most recently requested runs, and how far each has been read."""

    def __init__(self, index: RunIndex) -> None:
        self._index = index
        self._state_of = lru_cache(MAX_CACHED_RUNS)(lambda run_id, deletions: _RunState())

    def of(self, run_id: str, or_printed: bool = False) -> RunSeries:
        """With `or_printed`, a run that has sent only system metrics has its log parsed for printed ones."""
        run = self._state_of(run_id, self._index.deletions)
        with run.lock:
            complete, found = self._read_more("metrics", run_id, run), run.series["metrics"]
            if or_printed and complete and all(name.startswith("sys/") for name, _ in found):
                complete = self._read_more("logs", run_id, run)
                found = run.series["logs"] | found
            series = [_series(name, rank, launches) for (name, rank), launches in found.items()]
            return RunSeries(series=series, complete=complete, truncated=run.truncated)

    def _read_more(self, topic: str, run_id: str, run: _RunState) -> bool:
        with self._index.copy(topic, run_id) as (stored, is_current):
            deadline = time.monotonic() + READ_BUDGET_S
            for position, event in stored.events(run.positions.get(topic, 0)):
                run.add_event(event)
                run.positions[topic] = position + 1
                if time.monotonic() > deadline:
                    return False
        return is_current


def _role(name: str) -> str | None:
    key = None if name.startswith("sys/") else classify(name[-MAX_NAME_LENGTH:])
    return key.role.name.lower() if key else None


def _series(name: str, rank: int | None, launches: _Launches) -> MetricSeries:
    points, parts = list[MetricPoint](), []
    for since, launch in sorted(launches.items()):
        parts.append(SeriesLaunch(index=len(points), since=since, stream=launch.stream, is_counted=launch.is_counted))
        points += launch.downsampler.points()
    return MetricSeries(
        name=name,
        rank=rank,
        role=_role(name),
        count=sum(launch.downsampler.count for launch in launches.values()),
        ts=[point.ts for point in points],
        steps=[point.step for point in points],
        values=[point.value if math.isfinite(point.value) else None for point in points],
        lines=None if points[0].line is None else [point.line for point in points],
        launches=parts,
    )
