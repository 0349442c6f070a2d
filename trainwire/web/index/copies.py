"""Compressed copies of each run's logs and metrics, in blocks.

Their small messages lie so finely among other runs' that Kafka cannot send one run's alone. A position counts a run's
lines, or its events of metrics. A line that was sent twice is kept once.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from sqlite3 import Connection
from typing import Any

import cramjam
import msgpack

from trainwire.diagnosis.log_query import Block, LogStream, position_in
from trainwire.schemas import LogChunk
from trainwire.schemas.codec import Codec, UnreadableEvent, encode

TOPICS = ("logs", "metrics")
BLOCK_BYTES = 2**15  # before compression
MAX_LINE_NUMBER = 2**62

TABLES = ("blocks", "streams", "lines")
SCHEMA = """
CREATE TABLE IF NOT EXISTS blocks (run, start, stop, partition, last_offset, bytes, data, UNIQUE (run, start));
CREATE INDEX IF NOT EXISTS expiry ON blocks (partition, last_offset);
CREATE TABLE IF NOT EXISTS streams (run, stream, facts, UNIQUE (run, stream));
CREATE TABLE IF NOT EXISTS lines (run, stream, first, stop, block, PRIMARY KEY (run, stream, first)) WITHOUT ROWID;
"""


def append(
    db: Connection, codec: Codec, topic: str, run: bytes, partition: int, messages: list[tuple[int, bytes]]
) -> None:
    """Add messages, each an offset and a value, to the run's last block until that is full."""
    query = "SELECT start, stop, partition, bytes, data FROM blocks WHERE run = ? ORDER BY start DESC LIMIT 1"
    start, position, last_partition, size, data = db.execute(query, (run,)).fetchone() or (0, 0, None, 0, b"")
    is_open = last_partition == partition and size < BLOCK_BYTES
    entries, start, size = (
        (msgpack.unpackb(cramjam.zstd.decompress(data)), start, size) if is_open else ([], position, 0)
    )
    lines = _LineRanges(db, codec, run)
    for count, (offset, value) in enumerate(messages, 1):
        for part, length in lines.add(value, start) if topic == "logs" else [(value, 1)]:
            entries.append((offset, position, part))
            position, size = position + length, size + len(part)
        if entries and (size >= BLOCK_BYTES or count == len(messages)):
            packed = bytes(cramjam.zstd.compress(msgpack.packb(entries), level=1))
            row = run, start, position, partition, entries[-1][0], size, packed
            db.execute("REPLACE INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            entries, start, size = [], position, 0
    lines.save()


def delete_before(db: Connection, partition: int, offset: int) -> None:
    expired = "FROM blocks WHERE partition = ? AND last_offset < ?"
    for run, last in db.execute(f"SELECT run, max(start) {expired} GROUP BY run", (partition, offset)).fetchall():
        db.execute("DELETE FROM lines WHERE run = ? AND block <= ?", (run, last))
        db.execute(
            "DELETE FROM streams WHERE run = :run AND stream NOT IN (SELECT stream FROM lines WHERE run = :run)",
            {"run": run},
        )
    db.execute(f"DELETE {expired}", (partition, offset))


@dataclass(slots=True)
class _Range:
    """Consecutive lines of a stream, in one block."""

    first: int
    stop: int
    block: int


class _LineRanges:
    """Records which lines of a run's streams are in which block."""

    def __init__(self, db: Connection, codec: Codec, run: bytes) -> None:
        self._db, self._codec, self._run = db, codec, run
        self._last: dict[str, _Range | None] = {}  # each stream's highest lines
        self._chunks: dict[str, LogChunk] = {}  # that brought them

    def add(self, value: bytes, block: int) -> Iterator[tuple[bytes, int]]:
        """Each part of an encoded chunk that has not come before, with its number of lines."""
        try:
            chunk = self._codec.decode("logs", value)
        except UnreadableEvent:  # it has its dead letter
            return
        assert isinstance(chunk, LogChunk)
        if chunk.run_id.encode(errors="replace") != self._run or abs(chunk.first_line) > MAX_LINE_NUMBER:
            return
        for first, stop in self._missing(chunk.stream, chunk.first_line, chunk.first_line + len(chunk.lines)):
            last = self._last[chunk.stream]
            if last and (last.stop, last.block) == (first, block):
                last.stop, self._chunks[chunk.stream] = stop, chunk
            elif last and first < last.stop:  # late, as from a spool
                self._write(chunk.stream, _Range(first, stop, block))
            else:
                self._write(chunk.stream, last)
                self._last[chunk.stream], self._chunks[chunk.stream] = _Range(first, stop, block), chunk
            if stop - first == len(chunk.lines):
                yield value, stop - first
            else:
                lines = chunk.lines[first - chunk.first_line : stop - chunk.first_line]
                yield encode(replace(chunk, first_line=first, lines=lines)), stop - first

    def save(self) -> None:
        for stream, chunk in self._chunks.items():
            self._write(stream, self._last[stream])
            self._db.execute(
                "INSERT INTO streams VALUES (?, ?, ?) ON CONFLICT (run, stream) DO UPDATE SET facts = excluded.facts",
                (self._run, stream, json.dumps(vars(LogStream.up_to(chunk)))),
            )

    def _missing(self, stream: str, first: int, stop: int) -> list[tuple[int, int]]:
        if stream not in self._last:
            self._last[stream] = next(_ranges_before(self._db, self._run, stream, 2 * MAX_LINE_NUMBER - 1), None)
        missing = []
        if (last := self._last[stream]) and first < last.stop:
            self._write(stream, last)
            for known in _ranges_before(self._db, self._run, stream, stop):
                if known.stop <= first:
                    break
                missing.append((known.stop, stop))
                stop = known.first
        return [(a, b) for a, b in [(first, stop), *reversed(missing)] if a < b]

    def _write(self, stream: str, lines: _Range | None) -> None:
        if lines:
            row = self._run, stream, lines.first, lines.stop, lines.block
            self._db.execute("REPLACE INTO lines VALUES (?, ?, ?, ?, ?)", row)


def _ranges_before(db: Connection, run: bytes, stream: str, line: int) -> Iterator[_Range]:
    query = "SELECT first, stop, block FROM lines WHERE run = ? AND stream = ? AND first < ? ORDER BY first DESC"
    return (_Range(*row) for row in db.execute(query, (run, stream, line)))


class RunCopy:
    """Reads one run's copy. For the topic `logs`, it is a `Log`."""

    def __init__(self, db: Connection, codec: Codec, topic: str, run: bytes) -> None:
        self._db, self._codec, self._topic, self._run = db, codec, topic, run
        self._lows: dict[int, int] = dict(db.execute("SELECT number, low FROM partitions"))
        last = db.execute("SELECT stop FROM blocks WHERE run = ? ORDER BY start DESC LIMIT 1", (run,)).fetchone()
        self.total: int = last[0] if last else 0

    def events(self, start: int) -> Iterator[tuple[int, Any]]:
        """From this position on, each with its own."""
        for _, partition, data in self._rows(start, backward=False):
            yield from self._decoded(partition, data, start=start)

    def streams(self) -> Sequence[LogStream]:
        rows = self._db.execute("SELECT facts FROM streams WHERE run = ? ORDER BY rowid", (self._run,))
        return [LogStream(**json.loads(facts)) for (facts,) in rows]

    def position_of(self, stream: str, line: int) -> int | None:
        lines = next(_ranges_before(self._db, self._run, stream, line + 1), None)
        block = lines and line < lines.stop and next(self.blocks(lines.block, backward=False, search=""), None)
        return position_in(block.chunks, stream, line) if block else None

    def blocks(self, position: int, *, backward: bool, search: str) -> Iterator[Block]:
        # Bytes have no case outside ASCII, and a colour code may stand within the text.
        needle = search.encode() if search.isascii() else b""
        for positions, partition, data in self._rows(position, backward):
            may_match = needle in data.lower() or b"\x1b[" in data
            yield Block(positions, list(self._decoded(partition, data, needle=needle)) if may_match else [])

    def _rows(self, position: int, backward: bool) -> Iterator[tuple[range, int, bytes]]:
        first = "coalesce((SELECT max(start) FROM blocks WHERE run = :run AND start <= :position), 0)"
        which = "start <= :position ORDER BY start DESC" if backward else f"start >= {first} ORDER BY start"
        query = f"SELECT start, stop, partition, data FROM blocks WHERE run = :run AND {which}"
        for start, stop, partition, data in self._db.execute(query, {"run": self._run, "position": position}):
            yield range(start, stop), partition, bytes(cramjam.zstd.decompress(data))

    def _decoded(self, partition: int, data: bytes, start: int = 0, needle: bytes = b"") -> Iterator[tuple[int, Any]]:
        for offset, position, value in msgpack.unpackb(data):
            may_match = not needle or needle in value.lower() or b"\x1b[" in value
            if may_match and position >= start and offset >= self._lows[partition]:
                with suppress(UnreadableEvent):  # it has its dead letter
                    yield position, self._codec.decode(self._topic, value)
