"""The parts of a log that show a diagnosis: its evidence, with the whole traceback and a few lines on either side."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trainwire.diagnosis.log_query import LogLine, LogPage, LogQuery
from trainwire.diagnosis.logs.lines import without_escapes
from trainwire.schemas import Diagnosis, Evidence

CONTEXT, LAST_LINES = 10, 40
MAX_LINES, MAX_EXCERPTS = 2000, 4
MAX_GAP = 30  # lines between two parts of one traceback: a long message, or other ranks' output

_TRACEBACK = re.compile(
    r'Traceback \(most recent|File "[^"]*", line \d|During handling of the above|was the direct cause of'
    r"|\bframe #\d|\.py:\d+(?: in |, in )|Cell In ?\[\d"
)

ReadPage = Callable[[LogQuery], LogPage]


@dataclass(frozen=True)
class Excerpt:
    """Consecutive lines of one stream; or, with no `cited`, the end of the log."""

    lines: list[LogLine]
    cited: frozenset[int] = frozenset()  # the positions of the evidence


def leading_evidence(diagnosis: Diagnosis) -> list[Evidence]:
    return diagnosis.faults[0].evidence if diagnosis.status == "fault" else diagnosis.worth_reading


def excerpts(diagnosis: Diagnosis, read: ReadPage, since: float | None = None) -> list[Excerpt]:
    """That of the first evidence comes first. `since` is when the attempt began, if the log has several."""
    found: list[Excerpt] = []
    for item in leading_evidence(diagnosis):
        if new := _around(item, read, since):
            joined = next((index for index, old in enumerate(found) if _touch(old, new)), None)
            if joined is not None:
                lines = {line.position: line for line in [*new.lines, *found[joined].lines]}
                found[joined] = Excerpt([lines[at] for at in sorted(lines)], found[joined].cited | new.cited)
            elif len(found) < MAX_EXCERPTS:
                found.append(new)
    last = [line for line in read(LogQuery(limit=LAST_LINES)).lines if since is None or line.since >= since]
    if found:  # a fault in the metrics may have ended in a crash, far from its evidence
        has_traceback = any(_TRACEBACK.search(line.text) for each in found for line in each.lines)
        after = [line for line in last if line.position > max(each.lines[-1].position for each in found)]
        last = [] if has_traceback or not any(_TRACEBACK.search(line.text) for line in after) else after
    return [*found, Excerpt(last)] if any(line.text.strip() for line in last) else found


def _around(item: Evidence, read: ReadPage, since: float | None) -> Excerpt | None:
    if item.line is None:
        return None
    query = LogQuery(around=item.line, source=item.source, since=since, quote=item.text, limit=1)
    cited = next((line for line in read(query).lines if line.line == item.line), None)
    # The line may have been trimmed, or be a row of a metrics file or another node's.
    if cited is None or not _quotes(item.text, cited.text):
        return None
    lines = read(replace(query, around=None, at=cited.position, stream=cited.stream, limit=MAX_LINES)).lines
    at = next((index for index, line in enumerate(lines) if line.position == cited.position), None)
    if at is None:
        return None
    first, last = at - _reach(lines[at::-1]), at + _reach(lines[at:])
    return Excerpt(lines[max(0, first - CONTEXT) : last + CONTEXT + 1], frozenset([cited.position]))


def _reach(lines: Sequence[LogLine]) -> int:
    """How far a traceback goes on from the first of these."""
    reach = 0
    for distance, line in enumerate(lines):
        if distance - reach > MAX_GAP:
            break
        reach = distance if _TRACEBACK.search(line.text) else reach
    return reach


def _quotes(evidence: str, line: str) -> bool:
    """Evidence may lack either end of the line, and joins its parts in its own way."""
    words, text = re.findall(r"\w+", without_escapes(evidence)), set(re.findall(r"\w+", line))
    return bool(text) and 2 * sum(word in text for word in words) > len(words)


def _touch(one: Excerpt, other: Excerpt) -> bool:
    (a, *_, b), (c, *_, d) = one.lines * 2, other.lines * 2
    return a.stream == c.stream and a.line <= d.line + 1 and c.line <= b.line + 1
