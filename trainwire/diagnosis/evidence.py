"""What a diagnosis rests on, for showing it: where its lines are, its traceback, its onset, and the ranks' stacks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trainwire.diagnosis.answer import failing_error
from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.model import PROFILE_TAKEN, REPORTS, STACKS_TAKEN
from trainwire.diagnosis.ranks import latest_reports, merged_groups
from trainwire.diagnosis.stack_reports import Group, State, name_ranks
from trainwire.diagnosis.tracebacks import library_of
from trainwire.schemas import Diagnosis, StackFrame, Symptom
from trainwire.schemas.events import FAILED


@dataclass(frozen=True, kw_only=True)
class QuotedLine:
    """A line of evidence, with what `GET /v1/logs` needs to find it."""

    line: int
    text: str
    source: str
    since: float
    stream: str


@dataclass(frozen=True, kw_only=True)
class Onset:
    """Where the fault first showed. `step` is known if a metric shows it, and `line` if a log does."""

    ts: float
    since: float
    step: int | None
    stream: str
    line: int | None


@dataclass(frozen=True, kw_only=True)
class Frame:
    """One entry of a traceback or a stack."""

    file: str
    line: int | None
    function: str
    code: str
    library: str | None  # None for the user's own code


@dataclass(frozen=True, kw_only=True)
class StackGroup:
    """Ranks, or other processes and threads, that do the same thing at the same place."""

    who: str
    ranks: list[int]
    host: str  # empty if they are on several
    doing: str
    is_waiting: bool  # for other ranks
    is_at_fault: bool
    frames: list[Frame]  # outermost first


@dataclass(frozen=True, kw_only=True)
class IncidentEvidence:
    """The details of one incident."""

    onset: Onset | None
    lines: list[QuotedLine]
    traceback: list[Frame]  # outermost first
    stacks: list[StackGroup]  # of a pause, or else of a slow rank; those at fault first
    silent_for: int | None  # seconds without progress when the stacks were taken


def incident_evidence(
    diagnosis: Diagnosis | None, symptoms: Sequence[Symptom], catalogue: Catalogue
) -> IncidentEvidence:
    """Stacks are taken at any long pause, so they may come with no diagnosis."""
    active = [symptom for symptom in symptoms if symptom.strength > 0]
    failed = diagnosis if diagnosis and diagnosis.status in FAILED else None
    paused = [report for _, report in latest_reports(active, STACKS_TAKEN)]
    if paused:
        groups = merged_groups(group for report in paused for group in report.groups)
    else:
        profiles = latest_reports(active, PROFILE_TAKEN) if failed and failed.ranks else []
        groups = [group for _, report in profiles for group in report.groups]
    stacks = [_stack(group, failed.ranks if failed else [], is_profile=not paused) for group in groups]
    error = failing_error(failed, symptoms, catalogue) if failed else None
    return IncidentEvidence(
        onset=_onset(failed, active) if failed else None,
        lines=_lines(failed, active) if failed else [],
        traceback=_frames(error.frames) if error else [],
        stacks=sorted(stacks, key=lambda stack: (not stack.is_at_fault, stack.is_waiting)),
        silent_for=min((report.silent for report in paused), default=None),
    )


def _showing(diagnosis: Diagnosis, symptoms: Sequence[Symptom]) -> list[Symptom]:
    """Those that the answer quotes for its first fault."""
    items = diagnosis.faults[0].evidence if diagnosis.status == "fault" else diagnosis.worth_reading
    return [
        symptom
        for symptom in symptoms
        if any(
            (item.line, item.text) == (own.line, own.text) and item.source in (None, symptom.source)
            for item in items
            for own in symptom.evidence
        )
    ]


def _onset(diagnosis: Diagnosis, symptoms: Sequence[Symptom]) -> Onset | None:
    if not (showing := _showing(diagnosis, symptoms) or symptoms):
        return None
    # Symptoms that were read together share their time, so a step or a line tells which came first.
    stepped = [symptom for symptom in showing if symptom.step is not None]
    first = min(stepped or showing, key=lambda symptom: (symptom.step or 0, symptom.ts, symptom.position))
    is_in_log = first.name not in REPORTS and any(item.line for item in first.evidence)
    line = first.position if is_in_log else None
    return Onset(ts=first.ts, since=first.since, step=first.step, stream=first.stream, line=line)


def _lines(diagnosis: Diagnosis, symptoms: Sequence[Symptom]) -> list[QuotedLine]:
    items = [*diagnosis.worth_reading, *(item for fault in diagnosis.faults for item in fault.evidence)]
    found = (
        QuotedLine(line=own.line, text=own.text, source=symptom.source, since=symptom.since, stream=symptom.stream)
        for item in items
        for symptom in symptoms
        for own in symptom.evidence
        if own.line and (item.line, item.text) == (own.line, own.text) and item.source in (None, symptom.source)
    )
    return list(dict.fromkeys(found))


def _stack(group: Group, guilty: Sequence[int], is_profile: bool) -> StackGroup:
    shares = f"{group.waits}% of the time in collectives, {group.here}% here"
    return StackGroup(
        who=" of ".join(filter(None, [group.helper, name_ranks(group.ranks)])),
        ranks=list(group.ranks),
        host=group.host,
        doing=shares if is_profile else f"{group.state.value} {group.detail}".strip(),
        is_waiting=group.state is State.WAITING,
        is_at_fault=not set(guilty).isdisjoint(group.ranks),
        frames=_frames(group.frames),
    )


def _frames(frames: Iterable[StackFrame]) -> list[Frame]:
    return [Frame(**vars(frame), library=library_of(frame.file)) for frame in frames]
