"""Logs, metrics and rollouts → symptoms.

A stream's reader and detectors live in memory, and are never saved. When a partition comes to this process
in mid-stream, they are rebuilt by reading its recent events again. That gives exactly the state that the
last owner had, with no stored format to keep compatible.
"""

from __future__ import annotations

import logging
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.engine import DiagnosisEngine
from trainwire.diagnosis.readers.rollout_dumps import review
from trainwire.schemas import Event, LogChunk, Metrics, Symptom, Trajectory
from trainwire.schemas.events import STOPPED_OUTPUT, source_name
from trainwire.streams.runtime.stage import Delivery, History, Stage, caused_by
from trainwire.streams.stages.attempts import LiveAttempts
from trainwire.streams.stages.rollouts import RolloutReport, keyed_by_run, report_of

HISTORY = 50_000  # messages of a partition that are read again, at most
HISTORY_LINES = 1_000_000  # of one stream among them
RELEASE_EVERY = 10.0  # seconds
MAX_STREAMS = 4000  # in a partition; the one that was silent longest is forgotten first

Reading = LogChunk | Metrics | RolloutReport

log = logging.getLogger(__name__)


@dataclass
class _Reports:
    """How many events of metrics an attempt's processes have sent, apart from their own counts of progress."""

    count: int = 0


@dataclass(slots=True)
class _Stream:
    name: str
    since: float
    engine: DiagnosisEngine | None = None  # its process's; None once the stream has ended, or its attempt is over
    ended: bool = False
    expected: int = 1  # the next line, or the next measurement
    reports: _Reports | None = None

    def release(self) -> None:
        if self.engine:
            self.engine.release(self.name)
            self.engine = None


@dataclass
class _Partition:
    resumed_at: int
    caught_up: bool = False
    streams: OrderedDict[tuple[str, str], _Stream] = field(default_factory=OrderedDict)
    engines: WeakValueDictionary[tuple[object, ...], DiagnosisEngine] = field(default_factory=WeakValueDictionary)
    reports: WeakValueDictionary[tuple[str, float], _Reports] = field(default_factory=WeakValueDictionary)


class DetectionStage(Stage):
    """Feeds each stream of logs, metrics or rollouts to the diagnosis engine, and sends the symptoms that change."""

    def __init__(self, catalogue: Catalogue, history: History, attempts: LiveAttempts) -> None:
        self._catalogue = catalogue
        self._history = history
        self._attempts = attempts
        self._partitions: dict[int, _Partition] = {}
        self._released_at = attempts.clock()

    def reassigned(self, gained: Set[int], lost: Set[int]) -> None:
        for number in lost:
            self._partitions.pop(number, None)

    def keyed(self, delivery: Delivery) -> Delivery:
        return keyed_by_run(delivery) if delivery.topic == "trajectories" else delivery

    def process(self, batch: Sequence[tuple[Delivery, Event]]) -> list[Event]:
        events: list[tuple[Delivery, Reading]] = []
        results: list[Event] = []
        for delivery, given in batch:
            try:
                events += [(delivery, reading) for reading in _readings(given, delivery)]
            except ValueError as error:
                results.append(delivery.dead_letter(error))
        self._prepare(events)
        for delivery, event in events:
            try:
                results += self._take(self._partitions[delivery.partition], event)
            except Exception as error:
                log.exception("cannot read an event of the run %r", event.run_id)
                results.append(delivery.dead_letter(error))
        self._release()
        return results

    def _prepare(self, events: Sequence[tuple[Delivery, Reading]]) -> None:
        """All that can meet an outage comes before any detector moves, so the batch can be tried again."""
        begun = {_key(event) for _, event in events if _number(event) <= 1}
        for delivery, event in events:
            partition = self._partitions.get(delivery.partition)
            if partition is None:
                partition = self._partitions[delivery.partition] = _Partition(resumed_at=delivery.offset)
            if not (partition.caught_up or _key(event) in begun or _key(event) in partition.streams):
                self._catch_up(delivery, partition)

    def _catch_up(self, delivery: Delivery, partition: _Partition) -> None:
        def earlier() -> Iterator[Reading]:
            bounds = {"partition": delivery.partition, "before": partition.resumed_at, "last": HISTORY}
            for stored in self._history(delivery.topic, **bounds):
                with suppress(ValueError):  # it became a dead letter the first time
                    yield from _readings(stored, delivery)

        skipped, lines_to_come = set(partition.streams), Counter[tuple[str, str]]()
        for event in earlier() if delivery.topic == "logs" else ():
            assert isinstance(event, LogChunk)
            lines_to_come[_key(event)] += len(event.lines)
            if event.last:
                skipped.add(_key(event))
        rebuilt = _Partition(partition.resumed_at)
        for event in earlier():
            if isinstance(event, LogChunk):
                lines_to_come[_key(event)] -= len(event.lines)
            if _key(event) not in skipped and lines_to_come[_key(event)] < HISTORY_LINES:
                try:
                    self._take(rebuilt, event)
                except Exception:
                    continue  # it became a dead letter the first time
        partition.streams, partition.caught_up = rebuilt.streams | partition.streams, True
        partition.engines = WeakValueDictionary({**rebuilt.engines, **partition.engines})
        partition.reports = WeakValueDictionary({**partition.reports, **rebuilt.reports})

    def _release(self) -> None:
        """A stream of metrics never says that it has ended, nor does the log of a process that was killed."""
        if self._attempts.clock() - self._released_at < RELEASE_EVERY:
            return
        self._released_at = self._attempts.clock()
        live = self._attempts.live()
        for partition in self._partitions.values():
            for (run_id, _), stream in partition.streams.items():
                if (run_id, stream.since) not in live:
                    stream.release()

    def _take(self, partition: _Partition, event: Reading) -> list[Symptom]:
        stream = partition.streams.pop(_key(event), None) or _Stream(event.stream, event.since)
        partition.streams[_key(event)] = stream
        if len(partition.streams) > MAX_STREAMS:
            partition.streams.popitem(last=False)[1].release()
        if stream.ended:
            return []
        self._attempts.touch(event.run_id, stream.since)
        if isinstance(event, LogChunk) and event.name == STOPPED_OUTPUT:
            return []
        engine = stream.engine = stream.engine or self._open(partition, event)
        if isinstance(event, RolloutReport):
            return caused_by(event, _review(engine, stream, event))
        if isinstance(event, Metrics):
            if event.seq < stream.expected:
                return []
            stream.expected = event.seq + 1
            reports = stream.reports = partition.reports.setdefault((event.run_id, event.since), _Reports())
            return caused_by(event, engine.measure(event.stream, _with_workers(event, reports), event.ts, event.step))
        # A resent chunk overlaps what was read, and a lost one leaves a gap in the numbers.
        first_line = max(stream.expected, event.first_line)
        stream.expected = max(stream.expected, event.first_line + len(event.lines))
        lines = event.lines[first_line - event.first_line :]
        succeeded = event.last and event.fields.get("exit_code") == 0
        symptoms = engine.read(
            event.stream, lines, event.ts, first_line=first_line, last=event.last, succeeded=succeeded
        )
        if event.last:
            stream.ended = True
            stream.release()
        return caused_by(event, symptoms)

    def _open(self, partition: _Partition, event: Reading) -> DiagnosisEngine:
        pid: object
        name, pid = (event.name, event.pid) if isinstance(event, LogChunk) else ("metrics", None)
        if isinstance(event, RolloutReport):  # an engine of its own, as it is closed when the stream ends
            name, pid = "rollouts", event.stream
        new = DiagnosisEngine(self._catalogue, event.run_id, event.since)
        engine = partition.engines.setdefault((event.run_id, event.since, event.host, pid), new)
        engine.open(event.stream, source_name(event.host, event.rank, name))
        return engine


def _readings(event: Event, delivery: Delivery) -> list[Reading]:
    reading = report_of(event, delivery.partition, delivery.ts) if isinstance(event, Trajectory) else event
    return [reading] if isinstance(reading, Reading) else []


def _review(engine: DiagnosisEngine, stream: _Stream, event: RolloutReport) -> list[Symptom]:
    is_new = not event.seq or event.seq >= stream.expected
    stream.expected = max(stream.expected, event.seq + 1)
    symptoms = review(engine, event.stream, [event.rollout], event.ts) if is_new else []
    if event.last:
        symptoms += engine.close(event.ts)
        stream.ended = True
        stream.release()
    return symptoms


def _with_workers(event: Metrics, reports: _Reports) -> Mapping[str, float]:
    """A process that only waits for its workers is not hung. They may be on other hosts, so only we see them work."""
    if (progress := event.values.get("sys/progress")) is None:
        reports.count += 1
        return event.values
    return event.values | {"sys/progress": progress + reports.count}


def _key(event: Reading) -> tuple[str, str]:
    return event.run_id, event.stream


def _number(event: Reading) -> int:
    return event.first_line if isinstance(event, LogChunk) else event.seq
