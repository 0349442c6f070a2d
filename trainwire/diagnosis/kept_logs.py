"""Packed lines as a log for `read_page`, such as a run's output in the home."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from trainwire.diagnosis.log_query import Block, LogStream
from trainwire.history.log_store import LogStore, PackedLines


class PackedLog:
    """Only the records that a page needs are decompressed."""

    def __init__(self, records: Iterable[PackedLines]) -> None:
        self._records = list(records)
        self._starts = list(accumulate((record.lines for record in self._records), initial=0))

    @property
    def total(self) -> int:
        return self._starts[-1]

    @property
    def missing(self) -> int:
        """How many lines of its streams it lacks."""
        return sum(stream.lines for stream in self.streams()) - self.total

    def streams(self) -> Sequence[LogStream]:
        latest = {(record.name, record.since): record for record in self._records}.values()
        return [replace(LogStream.up_to(each.chunk([])), lines=each.first_line + each.lines - 1) for each in latest]

    def position_of(self, stream: str, line: int) -> int | None:
        for start, record in zip(self._starts, self._records, strict=False):
            if 0 <= line - record.first_line < record.lines and record.stream == stream:
                return start + line - record.first_line
        return None

    def blocks(self, position: int, *, backward: bool, search: str) -> Iterator[Block]:
        first = bisect_right(self._starts, position) - 1
        for index in range(first, -1, -1) if backward else range(first, len(self._records)):
            start, stop = self._starts[index : index + 2]
            yield Block(range(start, stop), [(start, self._records[index].read())])


def log_of_run(home: Path, run_id: str) -> PackedLog:
    return PackedLog(LogStore(home).read(run_id))
