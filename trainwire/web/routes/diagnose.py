"""Diagnoses a log or an event without storing it, and accepts events for a run."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException
from pydantic import Discriminator, Field, Tag

from trainwire.diagnosis.engine import DiagnosisEngine
from trainwire.diagnosis.frameworks import framework_named
from trainwire.diagnosis.note_query import NoteQuery, question
from trainwire.diagnosis.readers.files import FileDiagnosis, diagnose_text
from trainwire.diagnosis.readers.log_copy import LogCopy
from trainwire.knowledge.graph import GraphUnavailable
from trainwire.knowledge.ingest.notes import notes_on
from trainwire.redact import redact
from trainwire.schemas import Diagnosis, Evidence, Example, Location, Note, RankedFault
from trainwire.schemas.events import FAILED, Status
from trainwire.web.access import READ, WRITE
from trainwire.web.backend import Backend, BackendDep
from trainwire.web.models import Name, RequestBody, Text, UnifiedEvent

MAX_EVENTS = 1000
FAILING_LEVELS = ("ERROR", "CRITICAL", "FATAL")
MAX_QUOTED_CHARS = 600  # characters

router = APIRouter(tags=["diagnose"])


class LogRequest(RequestBody):
    """A log, or the text of a metrics file."""

    text: Annotated[Text, Field(examples=["torch.OutOfMemoryError: CUDA out of memory."])]


class NotesRequest(RequestBody):
    """The error lines and the fixes of a diagnosis that was made elsewhere."""

    lines: Annotated[list[Text], Field(max_length=20, description="Errors, each after its last frames.")]
    fault: Name | None = None
    fixes: Annotated[list[Text], Field(max_length=50, default_factory=list)]
    frameworks: Annotated[list[Name], Field(max_length=50, default_factory=list)]


@dataclass(frozen=True)
class DiagnoseResponse:
    """A diagnosis that is not stored."""

    source: str
    status: Status
    summary: str
    fix: str | None
    location: Location | None
    ranks: list[int]
    examples: list[Example]
    faults: list[RankedFault]
    worth_reading: list[Evidence]
    notes: list[Note]
    notices: list[str]


@dataclass(frozen=True)
class EventsReceipt:
    """How many events Kafka has stored."""

    stored: int


def _kind(body: Any) -> str:
    return "log" if isinstance(body, dict) and "text" in body else "event"


def _count(body: Any) -> str:
    return "events" if isinstance(body, list) else "event"


LogOrEvent = Annotated[Annotated[LogRequest, Tag("log")] | Annotated[UnifiedEvent, Tag("event")], Discriminator(_kind)]
OneOrMany = Annotated[
    Annotated[UnifiedEvent, Tag("event")] | Annotated[list[UnifiedEvent], Field(max_length=MAX_EVENTS), Tag("events")],
    Discriminator(_count),
]


@router.post("/v1/diagnose", dependencies=[READ])
def diagnose(body: Annotated[LogOrEvent, Body()], backend: BackendDep) -> DiagnoseResponse:
    """Say why a log or an event shows a failure, as `trainwire diagnose --json` does. Nothing is stored."""
    source, found, result = diagnose_body(backend, body)
    answer = found.status, found.summary, found.fix, found.location, found.ranks, found.examples
    return DiagnoseResponse(source, *answer, found.faults, found.worth_reading, found.notes, result.notices)


@router.post("/v1/notes", dependencies=[READ])
def notes(body: NotesRequest, backend: BackendDep) -> list[Note]:
    """Say where ingested code raises these errors, and which pages explain these fixes. Nothing is stored."""
    lines = [line[:MAX_QUOTED_CHARS] for line in body.lines]
    return notes_on(
        backend.graph, NoteQuery(lines=lines, fault=body.fault, fixes=body.fixes, frameworks=body.frameworks)
    )


@router.post("/v1/events", dependencies=[WRITE], status_code=202)
async def add_events(body: Annotated[OneOrMany, Body()], backend: BackendDep) -> EventsReceipt:
    """Add an event, or a list of them, to a run's log. The answer comes once Kafka has them; diagnosis follows."""
    events = body if isinstance(body, list) else [body]
    await backend.intake.submit([event.to_log_record() for event in events])
    return EventsReceipt(len(events))


def diagnose_body(
    backend: Backend, body: LogRequest | UnifiedEvent, copy: LogCopy | None = None
) -> tuple[str, Diagnosis, FileDiagnosis]:
    """Its name, its diagnosis with the graph's notes, and all that was read. `copy` gets its text."""
    if isinstance(body, LogRequest):
        source, frameworks = "text", []
        with backend.diagnose_slots:
            result = diagnose_text(backend.catalogue, source, body.text, copy)
    else:
        source, frameworks = body.run_id, [framework_named(body.source)]
        result = _diagnose_event(backend, body, frameworks, copy)
    if (found := result.diagnosis) is None:
        raise HTTPException(422, "; ".join(result.errors))
    try:
        notes = notes_on(backend.graph, question(found, result.symptoms, frameworks)) if found.status in FAILED else []
    except GraphUnavailable:
        notes = []
        result.notices.append("no notes from ingested code: Neo4j is unavailable")
    return source, replace(found, notes=notes), result


def _diagnose_event(
    backend: Backend, event: UnifiedEvent, frameworks: list[str], copy: LogCopy | None
) -> FileDiagnosis:
    text = event.to_log_record().text
    lines, engine = text.split("\n"), DiagnosisEngine(backend.catalogue, event.run_id)
    if copy:
        copy.add(event.source or "text", text.encode(errors="replace"))
    symptoms = engine.read(event.source, lines, last=True)
    found = engine.diagnosis(frameworks)
    if found.status not in FAILED and (event.level or "").upper() in FAILING_LEVELS:
        first = [Evidence(1, redact(lines[0])[:MAX_QUOTED_CHARS])]
        summary = f"The event reports an error of unknown cause: {first[0].text}"[:500]
        found = replace(found, status="unknown", summary=summary, worth_reading=first)
    return FileDiagnosis(found, symptoms, engine.curves())
