"""A run's log, in pages, and where its events are in Kafka."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from trainwire.diagnosis.log_query import LogPage, LogQuery, LogStream
from trainwire.kafka.spans import INDEXED, RunSpans
from trainwire.web.access import READ
from trainwire.web.backend import BackendDep
from trainwire.web.models import NameQuery, RunId

router = APIRouter(tags=["runs"], dependencies=[READ])

MAX_NUMBER = 2**53
SEARCH_S = 0.2


def _number(description: str) -> object:
    return Query(ge=0, le=MAX_NUMBER, description=description)


@router.get("/v1/logs")
def get_logs(
    run_id: RunId,
    backend: BackendDep,
    around: Annotated[int | None, _number("A line's number in its stream, as evidence gives it.")] = None,
    source: Annotated[str | None, Query(max_length=2000, description="With `around`: the evidence's.")] = None,
    since: Annotated[float | None, Query(description="With `around`: when the attempt began.")] = None,
    quote: Annotated[str, Query(max_length=2000, description="With `around`: the evidence's text.")] = "",
    at: Annotated[int | None, _number("The position to have in the middle.")] = None,
    after: Annotated[int | None, _number("Lines from this position on.")] = None,
    before: Annotated[int | None, _number("Lines before this position.")] = None,
    q: Annotated[str, Query(max_length=1000, description="Only lines with this text, in any case.")] = "",
    rank: Annotated[int | None, _number("Only this rank's lines.")] = None,
    stream: NameQuery = None,
    name: Annotated[str | None, Query(max_length=2000, description="Only streams of this name: `stderr`.")] = None,
    limit: Annotated[int, Query(ge=1, le=2000)] = 200,
) -> LogPage:
    """A page of a run's log: around a line, from a position, the first matches of `q`, or else its end."""
    places = {"around": around, "at": at, "after": after, "before": before}
    if len(given := [key for key, place in places.items() if place is not None]) > 1:
        raise HTTPException(422, f"give only one of {' and '.join(given)}")
    query = LogQuery(around=around, source=source, since=since, quote=quote, at=at, after=after, before=before)
    return backend.logs.page(
        run_id, replace(query, search=q, rank=rank, stream=stream, name=name, limit=limit, seconds=SEARCH_S)
    )


@router.get("/v1/logs/streams")
def list_log_streams(run_id: RunId, backend: BackendDep) -> list[LogStream]:
    """The outputs of a run's processes, in the order of their first lines."""
    with backend.index.copy("logs", run_id) as (log, _):
        return list(log.streams())


@router.get("/v1/offsets")
def get_offsets(
    run_id: RunId, topic: Annotated[str, Query(json_schema_extra={"enum": INDEXED})], backend: BackendDep
) -> RunSpans:
    """Where a run's events are in a topic. `replay`, `TrainerServer` and learners ask this, to skip other runs'."""
    if topic not in INDEXED:
        raise HTTPException(422, f"the topic must be one of {', '.join(INDEXED)}")
    return backend.index.spans(topic, run_id)
