"""Follows one topic, and records the offsets of each run's messages in a SQLite file."""

from __future__ import annotations

import logging
import sqlite3
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from trainwire.errors import TrainwireError
from trainwire.kafka.consumer import EventDecoder, Message, TopicConsumer
from trainwire.kafka.spans import PartitionSpans, RunSpans
from trainwire.settings import Settings
from trainwire.web.index import copies

FOLDER = "index"
VERSION = 1  # in the files' names, so that another layout starts empty
ROUND_S, ROUND_BYTES = 0.2, 2**24  # read between two commits
MAX_GAP_BYTES = 2**18  # of other runs' messages within a span: reading them costs less than a seek
KAFKA_TIMEOUT_S = 5.0
ANY_RUN = b""  # the owner of an unreadable message, of which every reader warns

SCHEMA = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS partitions (number INTEGER PRIMARY KEY, low, indexed, bytes, last_offset, last_checksum);
CREATE TABLE IF NOT EXISTS spans (
    run, partition, first, stop, bytes, PRIMARY KEY (run, partition, first)) WITHOUT ROWID;
"""

log = logging.getLogger(__name__)


class _Partition(NamedTuple):
    number: int
    low: int = 0  # the first offset that Kafka still has
    indexed: int = 0
    bytes: int = 0  # read so far
    last_offset: int = -1
    last_checksum: int = 0


@dataclass(slots=True)
class _Span:
    first: int
    stop: int
    first_byte: int
    stop_byte: int


class _Mismatch(Exception):
    """Kafka has lost indexed events, or this is another topic of the same name."""


class TopicIndex:
    """The index of one topic. Any thread may call it."""

    def __init__(self, topic: str, settings: Settings) -> None:
        self._topic, self._settings = topic, settings
        self._path = settings.home / FOLDER / f"{topic}.v{VERSION}.sqlite"
        self._lock = threading.Lock()
        self._consumer: TopicConsumer | None = None
        self._writer: sqlite3.Connection | None = None
        self._current_at = 0.0  # all that Kafka had at this moment is indexed
        self._cluster_id: str | None = None  # once the index has been compared with that cluster
        self._error: TrainwireError | None = None  # of the last round
        self.decoder = EventDecoder(topic, None, settings)
        self.deletions = 0  # rises when events leave the index

    def update(self, seconds: float) -> bool:
        """Index what Kafka has now. Returns False if that takes longer."""
        asked_at = time.monotonic()
        while self._current_at < asked_at:
            left = asked_at + seconds - time.monotonic()
            # Until the first round has begun, there is no file to read.
            if (self._writer and left <= 0) or not self._lock.acquire(timeout=max(left, 0) if self._writer else -1):
                if self._error:
                    raise self._error.with_traceback(None)
                return False
            try:
                if self._current_at < asked_at:
                    self._round()
                self._error = None
            except TrainwireError as error:
                self._error = error
                raise
            finally:
                self._lock.release()
        return True

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One state of the index, whatever is written meanwhile. Call `update` first."""
        with self._file_errors(), closing(sqlite3.connect(f"{self._path.as_uri()}?mode=rw", uri=True)) as db:
            db.execute("BEGIN")
            yield db

    def spans(self, run: bytes) -> RunSpans:
        with self.reading() as db:
            found = {n: PartitionSpans(end, []) for n, end in db.execute("SELECT number, indexed FROM partitions")}
            query = "SELECT partition, first, stop FROM spans WHERE run IN (?, ?) ORDER BY first"
            for number, first, stop in db.execute(query, (run, ANY_RUN)):
                if (spans := found[number].spans) and first <= spans[-1][1]:
                    spans[-1] = spans[-1][0], max(stop, spans[-1][1])
                else:
                    spans.append((first, stop))
        return RunSpans(self._cluster_id, found)

    def close(self) -> None:
        if self._lock.acquire(timeout=1):  # a round that waits for Kafka must not hold up the API's exit
            for part in (self._consumer, self._writer):
                if part:
                    part.close()
            self._consumer = self._writer = None
            self._lock.release()

    @contextmanager
    def _file_errors(self) -> Iterator[None]:
        try:
            yield
        except TrainwireError:
            raise
        except (sqlite3.Error, OSError) as error:
            if type(error) is sqlite3.DatabaseError:  # it is damaged
                self._path.unlink(missing_ok=True)
            raise TrainwireError(f"cannot use the index {self._path}: {error}") from error

    def _open(self) -> sqlite3.Connection:
        if not (self._writer and self._path.exists()):
            if self._writer:
                self._writer.close()
                self._writer, self.deletions = None, self.deletions + 1
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            db = sqlite3.connect(self._path, check_same_thread=False)
            db.executescript(SCHEMA + copies.SCHEMA)
            self._writer = db
        return self._writer

    def _round(self) -> None:
        began = time.monotonic()
        with self._file_errors(), self._open() as db:
            consumer = self._consumer = self._consumer or TopicConsumer(self._settings, self.decoder.topic)
            try:
                is_current = self._advance(db, consumer)
            except _Mismatch:
                log.warning("the index of %s no longer matches Kafka: building it again", self._topic)
                for table in ("partitions", "spans", *copies.TABLES):
                    db.execute(f"DELETE FROM {table}")
                is_current, self.deletions = False, self.deletions + 1
        self._cluster_id = consumer.cluster_id
        if is_current:
            self._current_at = began

    def _advance(self, db: sqlite3.Connection, consumer: TopicConsumer) -> bool:
        marks = consumer.watermarks(KAFKA_TIMEOUT_S)
        known = {row[0]: _Partition(*row) for row in db.execute("SELECT * FROM partitions")}
        for number, state in known.items():
            if number not in marks or state.low > marks[number][0] or state.indexed > marks[number][1]:
                raise _Mismatch
        states = {number: known.get(number, _Partition(number)) for number in marks}
        for number, (low, _) in marks.items():
            if low > states[number].low:
                db.execute("DELETE FROM spans WHERE partition = ? AND stop <= ?", (number, low))
                copies.delete_before(db, number, low)
                states[number] = states[number]._replace(low=low, indexed=max(low, states[number].indexed))
                self.deletions += 1
        # At the first round, the last indexed message is compared even if no new one follows it.
        ends = {
            number: end
            for number, (low, end) in marks.items()
            if states[number].indexed < end or (not self._current_at and states[number].last_offset >= low)
        }
        if ends:
            self._read(db, consumer, states, ends)
        db.executemany("REPLACE INTO partitions VALUES (?, ?, ?, ?, ?, ?)", {*states.values()} - {*known.values()})
        return all(states[number].indexed >= end for number, end in ends.items())

    def _read(
        self, db: sqlite3.Connection, consumer: TopicConsumer, states: dict[int, _Partition], ends: dict[int, int]
    ) -> None:
        """Begins at the last indexed message, to see that it is still the same."""
        spans: dict[tuple[bytes, int], list[_Span]] = defaultdict(list)
        copied: dict[tuple[bytes, int], list[tuple[int, bytes]]] = defaultdict(list)
        sizes, last = {number: states[number].bytes for number in ends}, dict[int, Message]()
        began, limit, is_copied = time.monotonic(), sum(sizes.values()) + ROUND_BYTES, self._topic in copies.TOPICS
        consumer.assign({number: max(states[number].low, states[number].last_offset) for number in ends})
        try:
            while any(consumer.offsets[number] < end for number, end in ends.items()):
                for message in consumer.fetch(500):
                    number, offset, value = message.partition() or 0, message.offset() or 0, message.value() or b""
                    if offset == states[number].last_offset:
                        if _checksum(message) != states[number].last_checksum:
                            raise _Mismatch
                        continue
                    run, first_byte = self.decoder.run_of(message) or ANY_RUN, sizes[number]
                    sizes[number], last[number] = first_byte + len(value), message
                    if (own := spans[run, number]) and first_byte - own[-1].stop_byte <= MAX_GAP_BYTES:
                        own[-1].stop, own[-1].stop_byte = offset + 1, sizes[number]
                    else:
                        own.append(_Span(offset, offset + 1, first_byte, sizes[number]))
                    if run and is_copied:
                        copied[run, number].append((offset, value))
                if sum(sizes.values()) > limit or time.monotonic() - began > (ROUND_S if last else KAFKA_TIMEOUT_S):
                    break
            for number in ends:
                states[number] = states[number]._replace(indexed=max(states[number].indexed, consumer.offsets[number]))
        finally:
            consumer.assign({})
        for number, message in last.items():
            states[number] = states[number]._replace(
                bytes=sizes[number], last_offset=message.offset() or 0, last_checksum=_checksum(message)
            )
        for (run, number), own in spans.items():
            _add_spans(db, run, number, own)
        for (run, number), messages in copied.items():
            copies.append(db, self.decoder.codec, self._topic, run, number, messages)


def _checksum(message: Message) -> int:
    return zlib.crc32(message.value() or b"", message.timestamp()[1] % 2**32)


def _add_spans(db: sqlite3.Connection, run: bytes, number: int, spans: list[_Span]) -> None:
    query = "SELECT first, bytes FROM spans WHERE run = ? AND partition = ? ORDER BY first DESC LIMIT 1"
    if (last := db.execute(query, (run, number)).fetchone()) and spans[0].first_byte - last[1] <= MAX_GAP_BYTES:
        spans[0].first = last[0]
    rows = ((run, number, span.first, span.stop, span.stop_byte) for span in spans)
    db.executemany("REPLACE INTO spans VALUES (?, ?, ?, ?, ?)", rows)
