"""The latest output of the jobs that `trainwire run` has run from this home, so that it can be read with no stack.

A file is a row of records: a header, a stream's name, and consecutive lines, compressed. So a reader can find any line
from the headers alone.
"""

from __future__ import annotations

import struct
import time
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

from trainwire.history.segments import SegmentLimits, Segments
from trainwire.redact import Redactor
from trainwire.schemas import LogChunk

FOLDER = "logs"
FORMAT = 1
LIMITS = SegmentLimits(segment=2_000_000, run=50_000_000, total=500_000_000)
# Redaction takes time from the diagnosis. So a flood of output waits, and then loses its oldest lines.
CHARACTERS_A_SECOND, MAX_WAITING = 4_000_000, 32_000_000

_HEADER = struct.Struct("<BddQIHI")  # the format, the fields of `PackedLines`, and the sizes of the name and the lines


class PackedLines(NamedTuple):
    """Consecutive lines of one stream, not yet decompressed."""

    since: float
    ts: float
    first_line: int
    lines: int
    name: str
    buffer: bytes | mmap
    start: int
    end: int

    @property
    def stream(self) -> str:
        return f"{self.name}-{self.since:.6f}" if self.since else self.name

    def chunk(self, lines: list[str]) -> LogChunk:
        known = {name: getattr(self, name) for name in ("stream", "name", "since", "ts", "first_line")}
        return LogChunk(run_id="", lines=lines, **known)

    def read(self) -> LogChunk:
        with suppress(zlib.error):
            lines = zlib.decompress(self.buffer[self.start : self.end]).decode(errors="replace").split("\n")
            if len(lines) == self.lines:
                return self.chunk(lines)
        return self.chunk(["[trainwire: the kept copy of this line is damaged]"] * self.lines)


def pack(name: str, first_line: int, text: bytes, since: float = 0.0, ts: float = 0.0) -> bytes:
    """`text` has no line feed after its last line."""
    label, data = name.encode(errors="replace"), zlib.compress(text, 1)
    return _HEADER.pack(FORMAT, since, ts, first_line, text.count(b"\n") + 1, len(label), len(data)) + label + data


def unpack(buffer: bytes | mmap) -> Iterator[PackedLines]:
    """Up to any record that is damaged, or still being written."""
    end = 0
    while end + _HEADER.size <= len(buffer):
        version, since, ts, first_line, lines, name_size, size = _HEADER.unpack_from(buffer, end)
        start = end + _HEADER.size + name_size
        if version != FORMAT or (end := start + size) > len(buffer) or not 0 < lines <= 1032 * size:  # zlib's best
            return
        name = buffer[start - name_size : start].decode(errors="replace")
        yield PackedLines(since, ts, first_line, lines, name, buffer, start, end)


class LogStore:
    """Reads and prunes the logs in a home."""

    def __init__(self, home: Path) -> None:
        self.segments = Segments(home / FOLDER, ".lines", LIMITS)

    def read(self, run_id: str) -> Iterator[PackedLines]:
        """Of all the run's attempts, in order."""
        for path in self.segments.files(run_id):
            with suppress(OSError):  # it has just been removed
                yield from unpack(path.read_bytes())


class LogWriter:
    """Numbers, redacts and stores the lines of one attempt."""

    def __init__(self, home: Path, run_id: str, since: float, warnings: list[str]) -> None:
        self._segments: Segments | None = LogStore(home).segments
        self._run_id, self._since, self._warnings = run_id, since, warnings
        self._counts = Counter[str]()
        self._redactors: dict[str, Redactor] = defaultdict(Redactor)
        self._waiting: deque[tuple[str, int, str, float]] = deque()
        self._size, self._resume_at = 0, 0.0

    def add(self, stream: str, lines: list[str]) -> int:
        """Returns the number of the first."""
        first = self._counts[stream] + 1
        if lines:
            text = "\n".join(lines)
            self._counts[stream] += text.count("\n") + 1
            self._waiting.append((stream, first, text, time.time()))
            self._size += len(text)
        while self._size > MAX_WAITING:
            self._size -= len(self._waiting.popleft()[2])
        self.write()
        return first

    def write(self, everything: bool = False) -> None:
        """Store as many of the waiting lines as the rate allows."""
        while self._waiting and (everything or time.monotonic() >= self._resume_at):
            stream, first, text, ts = self._waiting.popleft()
            self._size -= len(text)
            self._resume_at = max(self._resume_at, time.monotonic() - 1) + len(text) / CHARACTERS_A_SECOND
            try:
                if self._segments:
                    safe = self._redactors[stream].redact(text).encode(errors="replace")
                    self._segments.append(self._run_id, self._since, pack(stream, first, safe, self._since, ts))
            except OSError as error:
                self._segments = None
                self._warnings.append(f"the job's output is not kept in the home: {error}")
