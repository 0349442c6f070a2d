"""Pages of a log: around a line, forwards, backwards, searched or filtered. Only the blocks that are needed are read.

A line has a number within its stream, which evidence cites, and a position among all the log's lines, from 0.
"""

from __future__ import annotations

import re
import time
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, Protocol

from trainwire.diagnosis.logs.failed_ranks import may_name_rank, rank_in
from trainwire.diagnosis.logs.lines import parse_line, without_escapes
from trainwire.diagnosis.stack_reports import STREAM as STACKS
from trainwire.redact import redact
from trainwire.schemas import LogChunk

MAX_PAGE_CHARACTERS = 1_000_000
MAX_COMPARED_STREAMS = 16
_LABEL = re.compile(r"\D*(?=\d)")


@dataclass(frozen=True, kw_only=True)
class LogQuery:
    """Give one of `around`, `at`, `after` and `before`. With none, it is the last lines, or the first matches."""

    around: int | None = None  # a line's number. The next three choose among the streams that have it
    source: str | None = None
    since: float | None = None
    quote: str = ""  # what evidence says of that line
    at: int | None = None  # these three are positions
    after: int | None = None
    before: int | None = None
    search: str = ""
    rank: int | None = None
    stream: str | None = None
    name: str | None = None
    limit: int = 200
    seconds: float = float("inf")  # after which a search returns what it has


@dataclass(frozen=True, kw_only=True)
class LogStream:
    """One output of one process."""

    stream: str
    name: str
    source: str  # as evidence names it
    host: str
    rank: int | None
    since: float
    lines: int  # the number of its last line

    @classmethod
    def up_to(cls, chunk: LogChunk) -> LogStream:
        known = {name: getattr(chunk, name) for name in ("stream", "name", "source", "host", "rank", "since")}
        return cls(**known, lines=chunk.first_line + len(chunk.lines) - 1)


@dataclass(frozen=True, kw_only=True)
class LogLine:
    """A line, redacted and without colour codes."""

    line: int
    stream: str
    text: str  # a progress bar's last state; line feeds separate what else a carriage return would have hidden
    position: int
    source: str
    rank: int | None
    since: float
    ts: float


@dataclass(frozen=True, kw_only=True)
class LogPage:
    """Lines in order, and the positions at which the next pages begin."""

    lines: list[LogLine]
    anchor: int | None  # the position of the line that was asked for, if the log has it
    before: int | None  # None at the start of the log
    after: int
    total: int
    complete: bool  # False if time ran out: go on from `after`, or from `before` if you asked for that


class Block(NamedTuple):
    """The chunks that hold a range of positions, each with that of its first line."""

    positions: range
    chunks: Sequence[tuple[int, LogChunk]]


class Log(Protocol):
    """A log that can be read from any position."""

    @property
    def total(self) -> int: ...

    def streams(self) -> Sequence[LogStream]:
        """In the order of their first lines."""

    def position_of(self, stream: str, line: int) -> int | None: ...

    def blocks(self, position: int, *, backward: bool, search: str) -> Iterator[Block]:
        """From the one with this position. It may leave out the chunks that cannot hold `search`, in lower case."""


class ChunkLog:
    """A log in memory."""

    def __init__(self, chunks: Iterable[LogChunk]) -> None:
        self._chunks = [chunk for chunk in chunks if chunk.lines]
        self._starts = list(accumulate((len(chunk.lines) for chunk in self._chunks), initial=0))

    @property
    def total(self) -> int:
        return self._starts[-1]

    def streams(self) -> Sequence[LogStream]:
        return [*map(LogStream.up_to, {chunk.stream: chunk for chunk in self._chunks}.values())]

    def position_of(self, stream: str, line: int) -> int | None:
        return position_in(zip(self._starts, self._chunks, strict=False), stream, line)

    def blocks(self, position: int, *, backward: bool, search: str) -> Iterator[Block]:
        first = bisect_right(self._starts, position) - 1
        for index in range(first, -1, -1) if backward else range(first, len(self._chunks)):
            start, stop = self._starts[index : index + 2]
            yield Block(range(start, stop), [(start, self._chunks[index])])


def position_in(chunks: Iterable[tuple[int, LogChunk]], stream: str, line: int) -> int | None:
    holders = ((start, c) for start, c in chunks if c.stream == stream and 0 <= line - c.first_line < len(c.lines))
    return next((start + line - chunk.first_line for start, chunk in holders), None)


def read_page(log: Log, query: LogQuery) -> LogPage:
    total, deadline = log.total, time.monotonic() + query.seconds
    anchor = query.at if query.around is None else _locate(log, query, query.around)
    anchor = anchor if anchor is not None and anchor < total else None
    if anchor is not None:
        start, earlier, later = anchor, query.limit // 2, query.limit - query.limit // 2
    elif query.after is not None or (query.search and query.before is None):
        start, earlier, later = min(query.after or 0, total), 0, query.limit
    else:
        start, earlier, later = total if query.before is None else min(query.before, total), query.limit, 0
    following, after, has_following = _scan(log, query, range(start, total), later, deadline)
    preceding, before, has_preceding = _scan(log, query, range(start - 1, -1, -1), earlier, deadline)
    return LogPage(
        lines=preceding[::-1] + following,
        anchor=anchor,
        before=before + 1 or None,
        after=after,
        total=total,
        complete=has_following and has_preceding,
    )


def _locate(log: Log, query: LogQuery, line: int) -> int | None:
    """Of the streams with such a line, the one that holds the quote; else the latest attempt's, and standard error."""
    streams = [each for each in log.streams() if each.lines >= line and _is_wanted(each, query)]
    streams = [each for each in streams if each.source == query.source] or streams
    streams.sort(key=lambda each: (each.since != query.since, -each.since, each.name != "stderr"))
    places = (log.position_of(each.stream, line) for each in streams[:MAX_COMPARED_STREAMS])
    positions = [position for position in places if position is not None]
    for position in positions if query.quote and len(positions) > 1 else ():
        found, *_ = _scan(log, replace(query, search="", rank=None), range(position, position + 1), 1, float("inf"))
        if any(_is_quoted(part, query.quote) for each in found for part in each.text.split("\n")):
            return position
    return next(iter(positions), None)


def _scan(log: Log, query: LogQuery, positions: range, limit: int, deadline: float) -> tuple[list[LogLine], int, bool]:
    """The matching lines in the order of `positions`, the first position not looked at, and whether time sufficed."""
    found: list[LogLine] = []
    if not (limit and positions):
        return found, positions.start, True
    step, search, size = positions.step, query.search.lower(), 0
    for block in log.blocks(positions.start, backward=step < 0, search=search):
        for start, chunk in block.chunks[::step]:
            for line in _matches(start, chunk, query, positions):
                found.append(line)
                if len(found) == limit or (size := size + len(line.text)) > MAX_PAGE_CHARACTERS // 2:
                    return found, line.position + step, True
        if (following := block.positions[::step][-1] + step) not in positions:
            break
        if time.monotonic() > deadline:
            return found, following, False
    return found, positions.stop, True


def _matches(start: int, chunk: LogChunk, query: LogQuery, positions: range) -> Iterator[LogLine]:
    first, last = sorted((positions[0], positions[-1]))
    wanted = range(max(first, start), min(last + 1, start + len(chunk.lines)))[:: positions.step]
    if not (wanted and _is_wanted(chunk, query)):
        return
    text, search = "\n".join(chunk.lines), query.search.lower()
    plain = without_escapes(text)
    if search not in plain.lower() or not (query.rank in (None, chunk.rank) or may_name_rank(plain, query.rank)):
        return
    # Redacted before it is searched, or a search would tell what another producer's secret is.
    lines = without_escapes(redact(text)).split("\n")
    for position in wanted:
        if search not in (line := lines[position - start]).lower():
            continue
        if not (query.rank in (None, chunk.rank) or may_name_rank(line, query.rank)):
            continue
        printed = rank_in(parse_line(0, line).origin) if may_name_rank(line) else None
        rank = chunk.rank if printed is None else printed
        if query.rank in (None, rank):
            yield LogLine(
                line=chunk.first_line + position - start,
                stream=chunk.stream,
                text=_without_redraws(line, query),
                position=position,
                source=chunk.source,
                rank=rank,
                since=chunk.since,
                ts=chunk.ts,
            )


def _is_wanted(stream: LogChunk | LogStream, query: LogQuery) -> bool:
    if query.stream is not None:
        return stream.stream == query.stream
    return stream.name != STACKS if query.name is None else stream.name == query.name


def _is_quoted(text: str, quote: str) -> bool:
    """Evidence may leave out a line's prefix, and shortens a long one."""
    text, quote = " ".join(text.split()), " ".join(quote.split())
    return bool(text and quote) and (quote[:80] in text or quote[-80:] in text)


def _without_redraws(line: str, query: LogQuery) -> str:
    """Leaves out each state of a progress bar that the next replaces, unless it is the one that is looked for."""
    if "\r" not in line and "\b" not in line:
        return line
    parts = [part for part in re.split(r"[\r\x08]+", line) if part.strip()]
    search, kept = query.search.lower(), list[str]()
    for part, following in zip(parts, [*parts[1:], ""], strict=False):
        label, next_label = _LABEL.match(part.lstrip()), _LABEL.match(following.lstrip())
        is_replaced = label and next_label and label[0].strip() == next_label[0].strip()
        is_first_match = search and search in part.lower() and not any(search in each.lower() for each in kept)
        is_cited = query.quote and " ".join(query.quote.split()) in " ".join(part.split())
        if not is_replaced or len(part) > len(following) + 20 or is_first_match or is_cited:
            kept.append(part)
    return "\n".join(kept)
