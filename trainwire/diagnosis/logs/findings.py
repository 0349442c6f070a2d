"""Sums a log's matches into one finding for each symptom, and decides which are failures of the job.

An error is not a failure if the job only quoted it, went on training after it, or was launched again.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import lru_cache
from itertools import takewhile
from operator import itemgetter
from pathlib import Path

from trainwire.diagnosis.detectors.base import Alarm
from trainwire.diagnosis.logs.failed_ranks import (
    Bystander,
    Exit,
    bystander,
    failed_rank,
    finished_early,
    first_to_exit,
    is_bystander,
    places_of_all,
    rank_in,
)
from trainwire.diagnosis.logs.lines import Level, Line
from trainwire.diagnosis.logs.matching import IN_OTHER_WARNING, Match
from trainwire.diagnosis.logs.messages import LogPosition, Message
from trainwire.diagnosis.logs.metric_formats import format_of
from trainwire.diagnosis.model import FAILURE_REPORTED, LOST_PEER, RANKS_WAIT_APART, TIMED_OUT, UNEXPLAINED
from trainwire.diagnosis.ranks import merged_groups, mismatch
from trainwire.diagnosis.tracebacks import is_wrapper
from trainwire.redact import redact
from trainwire.schemas import ErrorRecord, Evidence, Example, StackFrame
from trainwire.schemas.events import derive_id

MAX_EVIDENCE = 3
MAX_TEXT = 600
MAX_ERROR_TEXT, MAX_ERROR_LINES = 1500, 12

_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")
_RAY_REPEATS = re.compile(r" ?\[repeated \d+x across cluster\].*")
_BUFFERED = re.compile(r"runpy|multiprocessing/")
_LAST_WORDS = re.compile(r"slurmstepd|srun|: error: |[Ee]xiting|[Aa]borting|giving up")
_OPTION = re.compile(r"(?:\[|\| )(--[\w.-]{1,60})")
_CLOCK = re.compile(rb"(20\d\d)[-/](\d\d)[-/](\d\d)[T _](\d\d):(\d\d):(\d\d)")


@dataclass(frozen=True, kw_only=True)
class Finding:
    """All that one stream shows of one symptom."""

    strength: float
    evidence: list[Evidence]
    position: int
    fatal: bool = False
    exception: str | None = None
    stack_hash: str | None = None
    frames: list[str] = field(default_factory=list)
    error: ErrorRecord | None = None
    statement: str = ""
    ranks: list[int] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    step: int | None = None
    logged_at: float = 0.0  # by the log's own timestamps; orders the failures of several files
    # The rest serve to tell whether the job outlived it. They change with every repeat, which is no news.
    last: LogPosition = field(default=LogPosition(), compare=False)
    missing_repeats: int = field(default=0, compare=False)
    wording: str = field(default="", compare=False)  # its frames and its words, without numbers
    consequence: bool = field(default=False, compare=False)
    lasting: bool = field(default=False, compare=False)
    permanent: bool = field(default=False, compare=False)
    logged: bool = field(default=False, compare=False)  # the job wrote it as an error of its own accord
    uncaught: bool = field(default=False, compare=False)
    buffered: bool = field(default=False, compare=False)  # earlier output may come after it
    was_outlived: bool = field(default=False, compare=False)  # an earlier one with the same wording


def merged(known: Finding | None, match: Match, message: Message, rank: int | None) -> Finding:
    """The strongest sighting gives the evidence. Equal ones add theirs, if it reads differently.

    `rank` printed it, as an error of its own.
    """
    ranks = [rank] if rank is not None and match.fatal else []
    missing = max(0, (known.missing_repeats if known else match.repeats) - 1)
    last = max(message.moment, known.last, key=itemgetter(0)) if known else message.moment
    head = message.head
    places = [frame.place.rpartition("/")[2] for frame in message.frames]
    wording = derive_id(_NUMBERS.sub("", head.body[:40]), *places)
    is_stronger = known is None or (match.fatal, match.strength) > (known.fatal, known.strength)
    if known is None or is_stronger or (message.script and known.frames and not known.uncaught and match.fatal):
        return Finding(
            strength=max(match.strength, 0 if known is None or is_stronger else known.strength),
            evidence=[_evidence(line) for line in match.lines],
            position=min(message.position, known.position) if known and known.fatal else message.position,
            fatal=match.fatal,
            exception=message.exception,
            stack_hash=derive_id(message.exception, *places) if message.exception else None,
            frames=[_evidence(frame.line).text for frame in message.frames[-2:]] if message.exception else [],
            error=_record(message, match),
            ranks=ranks,
            logged_at=_clock(message),
            last=last,
            missing_repeats=missing,
            wording=wording,
            consequence=match.consequence,
            lasting=match.lasting,
            permanent=match.permanent,
            logged=head.level is Level.ERROR and not match.consequence and not _LAST_WORDS.search(head.text),
            uncaught=bool(message.script),
            buffered=bool(_BUFFERED.search(message.outermost)),
        )
    if known.fatal and not match.fatal:
        return replace(known, missing_repeats=missing)
    evidence, line = known.evidence, match.lines[-1]
    is_equal = (match.fatal, match.strength) == (known.fatal, known.strength)
    if is_equal and len(evidence) < MAX_EVIDENCE and not any(_alike(line.text[:MAX_TEXT], e.text) for e in evidence):
        evidence = list(dict.fromkeys([*evidence, _evidence(line)]))
    was_outlived = known.was_outlived and wording == known.wording
    if ranks and wording == known.wording and rank not in known.ranks:
        known = replace(known, ranks=sorted([*known.ranks, *ranks]))
    return replace(known, evidence=evidence, last=last, missing_repeats=missing, was_outlived=was_outlived)


def from_alarm(alarm: Alarm) -> Finding:
    return Finding(
        strength=alarm.strength,
        evidence=alarm.evidence,
        position=alarm.position,
        statement=alarm.statement,
        step=alarm.step,
    )


def internal_error(what: str, error: Exception) -> Finding:
    place = traceback.extract_tb(error.__traceback__)[-1]
    text = f"Trainwire had an internal error reading {what}: {error!r} at {Path(place.filename).name}:{place.lineno}"
    return Finding(strength=1.0, evidence=[Evidence(None, redact(text)[:MAX_TEXT])], position=0)


def _evidence(line: Line) -> Evidence:
    """Redacted before it is cut, or the first half of a secret would get through."""
    return Evidence(line.number, redact(line.text).strip()[:MAX_TEXT])


def _record(message: Message, match: Match) -> ErrorRecord:
    """Lines that follow an exception with no prefix of their own are its message, unless they report metrics."""
    lines = message.lines if message.exception and message.lines else match.lines[-1:]
    lines = [lines[0], *takewhile(lambda line: not format_of(line.text.encode()).layout, lines[1:MAX_ERROR_LINES])]
    lines += [line for line in match.lines[-1:] if line not in lines]
    frames = [StackFrame(_safe(f.file), f.number, _safe(f.function), _safe(f.code, 200)) for f in message.frames]
    text = _safe(" ".join(_RAY_REPEATS.sub("", line.body).strip() for line in lines), MAX_ERROR_TEXT)
    text = text[max(0, text.find(f"{message.exception}:", 0, 300)) :]  # after a prefix that we do not know
    if not message.lines:
        text = "The traceback is cut off before its exception" + (
            f", at `{frames[-1].code}`" if frames[-1].code else ""
        )
    causes = [_safe(cause, 300) for cause in message.causes if not is_wrapper(cause)]
    usage = message.before().decode(errors="replace") if ": error: " in text else ""
    options = [_safe(option) for option in dict.fromkeys(_OPTION.findall(usage))]
    return ErrorRecord(text=text, frames=frames, causes=causes, origin=_safe(message.head.origin), options=options)


@lru_cache(maxsize=1024)  # a live traceback is recorded again with each line that comes
def _safe(text: str, limit: int = 500) -> str:
    return redact(text)[:limit]


def _alike(one: str, other: str) -> bool:
    """The same words, as when each rank reports one error, or a parent quotes its worker."""
    one, other = _NUMBERS.sub("", one.strip()), _NUMBERS.sub("", other)
    return one[-40:] in other or other[-40:] in one


def _clock(message: Message) -> float:
    stamps = _CLOCK.findall(message.before() + message.head.text[:200].encode())
    try:
        year, month, day, hour, minute, second = map(int, stamps[-1])
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
    except (IndexError, ValueError):
        return 0.0


# Steps after an error that show the job to have outlived it. Other ranks print a step or two after one has died.
OUTLIVED, OUTLIVED_UNCAUGHT = 3, 5
OUTLIVED_UNTRAINED = 10  # with no step before it: a report may give the error first, and some metrics below
OUTLIVED_BY_WORKER = 20  # where a later error says only that something else had failed
STDOUT_BUFFER = 8192  # bytes that `python -m` and multiprocessing write out only after the traceback
LAST_LINES = 5
NEAR_STOP = 30  # lines before a KeyboardInterrupt in which its effects on other processes can show

_LAUNCHER_ENDED = re.compile(r"ChildFailedError|exits with return code|CalledProcessError")
_SEVERAL_PROCESSES = re.compile(rb"(?i)\brank|nccl|gloo|torch[./]distributed|deepspeed|accelerate|mpi|srun")
_INTERRUPT = re.compile(r"KeyboardInterrupt|got signal: 2$")


@dataclass(frozen=True)
class LogState:
    """Where a log stands now."""

    line: int
    steps: int
    closed: bool
    report_bytes: int  # the length of a line of metrics
    finished_at: int  # the last line that said training was over
    restart_steps: int  # the steps before the last new training
    steps_elsewhere: Callable[[float], int]  # in the process's other streams, since a time
    succeeded_after: Callable[[float], bool]  # whether the process went on after a time, and exited with 0


class FailureTracker:
    """The findings of one stream, and which of them stand."""

    def __init__(self) -> None:
        self.launch = LogPosition()  # where the last launch began, if an earlier one had failed
        self.interrupt: LogPosition | None = None
        self._findings: dict[str, Finding] = {}
        self._ended: LogPosition | None = None  # the last uncaught exception
        self._script = ""  # that it ended
        self._launcher_ended: LogPosition | None = None
        self._several_processes = False
        self._bystanders: dict[int, Bystander] = {}  # by rank
        self._unnamed_bystander = -1  # the line of the last

    def copy(self) -> FailureTracker:
        other = FailureTracker()
        vars(other).update(vars(self), _findings=dict(self._findings), _bystanders=dict(self._bystanders))
        return other

    def add(self, message: Message, matches: Sequence[Match]) -> None:
        now = message.moment
        if message.script:
            self._note_uncaught(message, matches)
        if matches and _LAUNCHER_ENDED.search(message.head.body):
            self._launcher_ended = now
        if message.exception and _INTERRUPT.search(message.head.body):
            self.interrupt = now
        rank = failed_rank(message, matches)
        if is_bystander(matches):
            if (waiter := rank_in(message.head.origin)) is not None:
                self._bystanders[waiter] = bystander(message, matches, waiter)
            else:
                self._unnamed_bystander = message.position
        for match in matches:
            known = self._findings.get(match.name)
            is_error = (match.fatal or match.name == UNEXPLAINED) and match.repeats == 1 and not match.lasting
            if known and is_error and now.steps - known.last.steps >= OUTLIVED:
                # The evidence is the error that came last, not one like it that the job outlived.
                finding = merged(None, match, message, rank)
                self._findings[match.name] = replace(finding, was_outlived=finding.wording == known.wording)
            else:
                self._findings[match.name] = merged(known, match, message, rank)

    def _note_uncaught(self, message: Message, matches: Sequence[Match]) -> None:
        """An uncaught exception ends its process, so the next one from the same script is of another launch."""
        if not self._several_processes:
            places = " ".join(frame.place for frame in message.frames).encode()
            self._several_processes = bool(_SEVERAL_PROCESSES.search(message.before() + places))
        failed = [f.last for f in self._findings.values() if f.fatal and f.position < message.position]
        opening = message.moment.opening
        reopened = opening if opening and any(each.line < opening.line for each in failed) else None
        began = self._launcher_ended
        if any(match.name == FAILURE_REPORTED for match in matches):
            began = None  # a launcher's traceback is about the errors before it
        elif not self._several_processes:
            ended = self._ended if self._script == message.script else None
            began = max(filter(None, [reopened, ended]), key=lambda moment: moment.line, default=None)
        elif began and any(match.consequence for match in matches) and not (reopened and began.line < reopened.line):
            began = None  # another node of the same launch, which has lost its peers
        if began and self.launch.line < began.line < message.position:
            self.launch, self.interrupt = began, None
            self._findings = {name: f for name, f in self._findings.items() if f.last.line > began.line}
        self._ended, self._script = message.moment, message.script

    def current(self, now: LogState) -> dict[str, Finding]:
        findings = {name: finding for name, finding in self._findings.items() if not finding.missing_repeats}
        errors = {name: finding for name, finding in findings.items() if finding.fatal or name == UNEXPLAINED}
        failures = {name: error for name, error in errors.items() if not self._is_over(error, now)}
        if (error := failures.get(UNEXPLAINED)) and not error.fatal:
            # Libraries log errors and go on, so an unfamiliar one matters only as a log's last word.
            if now.closed and now.line - error.last.line <= LAST_LINES and error.last.steps == now.steps:
                failures[UNEXPLAINED] = replace(error, fatal=True)
            else:
                del failures[UNEXPLAINED]
        if all(_looks_caught(name, error, now) for name, error in failures.items()):
            failures = {}
        if (stop := self.interrupt) and now.steps - stop.steps < OUTLIVED:
            effects = (name for name, f in failures.items() if f.consequence and f.position >= stop.line - NEAR_STOP)
            failures = _without(failures, effects)
        if failures and all(error.consequence for error in failures.values()):
            failures |= {
                name: error
                for name, error in errors.items()
                if error.frames and now.steps - error.last.steps < OUTLIVED_BY_WORKER
            }
        warnings = {name: f for name, f in _without(findings, errors).items() if f.last.steps >= now.restart_steps}
        if any(error.frames and not error.consequence for error in failures.values()):
            # Beside a traceback that tells its own cause, a warning can only support it.
            warnings = {name: replace(f, strength=min(f.strength, IN_OTHER_WARNING)) for name, f in warnings.items()}
        return warnings | failures | {name: finding for name, finding in findings.items() if finding.permanent}

    def with_ranks(self, findings: dict[str, Finding], exits: Iterable[Exit]) -> dict[str, Finding]:
        """Adds what torchrun's list and the ranks' errors show together."""
        listed = [each for each in exits if each.line > self.launch.line]
        bystanders = {rank: each for rank, each in self._bystanders.items() if each.line >= self.launch.line}
        timeout = next((findings[name] for name in TIMED_OUT if name in findings), None)
        if timeout and len(places := merged_groups(places_of_all(listed, bystanders))) > 1:
            guilty, statement, _ = mismatch(places)
            ranks = sorted(rank for group in guilty for rank in group.ranks)
            frames = list(guilty[0].frames) if guilty else []
            error = ErrorRecord(text=statement, frames=frames, origin=f"[rank{ranks[0]}]" if ranks else "")
            apart = replace(timeout, strength=1.0, consequence=False, error=error, ranks=ranks)
            return findings | {RANKS_WAIT_APART: apart}
        lost, is_explained = findings.get(LOST_PEER), any(each.ranks for each in findings.values())
        early = finished_early(listed, bystanders, lost.error.text) if lost and lost.error else None
        if lost and early is not None and not (is_explained or "collectives-differ" in findings):
            who = f"Rank {early[0]}" if early else "One rank"
            error = ErrorRecord(text=f"{who} exited with 0 while the others still had a collective to finish")
            apart = replace(lost, strength=1.0, consequence=False, error=error, ranks=early)
            return findings | {RANKS_WAIT_APART: apart}
        first = first_to_exit(listed, bystanders, self._unnamed_bystander >= self.launch.line)
        if first is None or is_explained or "collectives-differ" in findings:
            return findings
        said = f"Rank {first.rank} was the first to fail, with exit code {first.code}"

        def blamed(error: Finding) -> Finding:
            return replace(error, ranks=[first.rank], statement=said if error.consequence or first.code < 0 else "")

        return {name: blamed(each) if each.fatal else each for name, each in findings.items()}

    def _is_over(self, error: Finding, now: LogState) -> bool:
        """Whether the job trained on after the error."""
        needed = OUTLIVED_UNCAUGHT if error.uncaught else OUTLIVED
        if error.lasting:
            needed = OUTLIVED_BY_WORKER
        if now.steps_elsewhere(error.last.ts) >= needed:
            return True
        if not error.last.steps:
            needed = max(needed, OUTLIVED_UNTRAINED)
        if error.buffered and not error.last.steps <= now.restart_steps > 0:
            needed += STDOUT_BUFFER // max(now.report_bytes, 20)
        return now.steps - error.last.steps >= needed


def _looks_caught(name: str, error: Finding, now: LogState) -> bool:
    """With no steps after it to go by: the job has outlived the same error before, or it says that it finished."""
    if error.uncaught or error.lasting:
        return False
    if now.succeeded_after(error.last.ts):
        return True
    may_be_caught = bool(error.frames) or error.logged
    if error.was_outlived:
        return may_be_caught or name == FAILURE_REPORTED  # the exit status of a program that the job ran
    return may_be_caught and now.finished_at > error.last.line


def _without(findings: dict[str, Finding], names: Iterable[str]) -> dict[str, Finding]:
    unwanted = set(names)
    return {name: finding for name, finding in findings.items() if name not in unwanted}
