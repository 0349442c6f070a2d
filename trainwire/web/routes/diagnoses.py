"""Stored diagnoses, their feedback and their plans. An `incident_id` stays the same across revisions."""

import asyncio
import time
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field, StrictBool

from trainwire.errors import TrainwireError
from trainwire.knowledge import explorer, queries
from trainwire.knowledge.explanations.plan import FixPlan
from trainwire.knowledge.explanations.planner import templated_plan
from trainwire.knowledge.explanations.retrieval import retrieve
from trainwire.knowledge.explorer import Neighbourhood
from trainwire.schemas import Diagnosis, Feedback
from trainwire.web.access import READ, Writer
from trainwire.web.backend import BackendDep
from trainwire.web.models import NOT_FOUND, Name, NameQuery, RequestBody, Text
from trainwire.web.series import RunSeries
from trainwire.web.timeline import UNLISTED

BEFORE_S, AFTER_S = 120.0, 5.0  # seconds around a diagnosis in which resource usage counts

router = APIRouter(tags=["diagnoses"])


class FeedbackRequest(RequestBody):
    """Whether a fault was right, or an action helped."""

    success: Annotated[StrictBool, Field(description="Whether the fault is right, or the action helped.")]
    fault: Annotated[
        Name | None,
        Field(description="Default: the action's, or else the likeliest. `unlisted` is none that is known."),
    ] = None
    action_id: Annotated[Name | None, Field(description="From the run's timeline.")] = None
    note: Annotated[Text, Field(max_length=2000)] = ""


@router.get("/v1/diagnoses", dependencies=[READ])
def list_diagnoses(
    backend: BackendDep,
    run_id: Annotated[str | None, Query(max_length=2000)] = None,
    fault: NameQuery = None,
    before: Annotated[float | None, Query(allow_inf_nan=False, description="The last `ts` seen, to read on.")] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
) -> list[Diagnosis]:
    """The latest answer for each incident, newest first."""
    return queries.recent_diagnoses(backend.graph, run_id, fault, before, limit)


@router.get("/v1/diagnoses/{incident_id}", dependencies=[READ], responses=NOT_FOUND)
def get_diagnosis(incident_id: str, backend: BackendDep) -> Diagnosis:
    """The latest answer for one incident."""
    if (diagnosis := queries.find_diagnosis(backend.graph, incident_id)) is None:
        raise HTTPException(404, f"there is no diagnosis {incident_id[:200]!r}")
    return diagnosis


@router.get("/v1/diagnoses/{incident_id}/graph", dependencies=[READ], responses=NOT_FOUND)
def get_diagnosis_graph(incident_id: str, backend: BackendDep) -> Neighbourhood:
    """The chain from the run, through its evidence and symptoms, to the faults and their actions."""
    diagnosis = get_diagnosis(incident_id, backend)
    (run,) = queries.run_records(backend.graph, [diagnosis.run_id])
    return explorer.evidence_chain(backend.graph, run, diagnosis, backend.catalogue.subgraph)


@router.get("/v1/faults", dependencies=[READ])
async def list_faults(backend: BackendDep) -> dict[str, str]:
    """The catalogue's faults: each id with its title."""
    return {fault.id: fault.title for fault in backend.catalogue.faults.values()}


@router.post("/v1/diagnoses/{incident_id}/feedback", status_code=201, responses=NOT_FOUND)
async def add_feedback(incident_id: str, body: FeedbackRequest, caller: Writer, backend: BackendDep) -> Feedback:
    """Say whether a fault is right, or an action helped. It is recorded under the token's name."""
    diagnosis = await asyncio.to_thread(get_diagnosis, incident_id, backend)
    fault = body.fault or next((fault.id for fault in diagnosis.faults), None)
    remedy = None
    if body.action_id is not None:
        actions = await asyncio.to_thread(backend.actions.of, diagnosis.run_id)
        action = next((a for a in actions if (a.action_id, a.incident_id) == (body.action_id, incident_id)), None)
        if action is None or body.fault not in (None, action.fault):
            raise HTTPException(422, f"body.action_id: this incident and fault have no action {body.action_id!r}")
        fault, remedy = action.fault, action.name
    if fault is None:
        raise HTTPException(422, "body.fault: this diagnosis names no fault, so say which it was")
    if fault not in (UNLISTED, *backend.catalogue.faults, *(listed.id for listed in diagnosis.faults)):
        raise HTTPException(422, f"body.fault: there is no fault {fault!r}; `trainwire faults` lists them")
    event = Feedback(
        run_id=diagnosis.run_id,
        ts=time.time(),
        incident_id=incident_id,
        fault=fault,
        success=body.success,
        author=caller.name,
        action_id=body.action_id,
        note=body.note,
        remedy=remedy,
        diagnosis_id=diagnosis.id,
    )
    await backend.publisher.publish([event])
    return event


@router.get("/v1/diagnoses/{incident_id}/plan", dependencies=[READ], responses=NOT_FOUND)
def get_plan(incident_id: str, backend: BackendDep) -> FixPlan:
    """What to check and to change in this run, with each step's impact and source, and what cured similar runs.

    It never waits for a language model. While `model.state` is `writing` the plan is the templated one: ask again.
    """
    diagnosis = get_diagnosis(incident_id, backend)
    feedback, peaks, notices = [], {}, list(backend.plan_notices)
    try:
        feedback = backend.feedback.all()
        metrics = backend.series.of(diagnosis.run_id)
        peaks = _peaks(metrics, diagnosis)
        if not metrics.complete:
            notices.append("the run's metrics are still being read, so its resources may not count yet: ask again")
    except TrainwireError as error:
        notices.append(f"past cures and the run's resources are left out: {error}")
    retrieved = retrieve(backend.graph, diagnosis, backend.semantic_search.symptoms, feedback, peaks)
    plan = replace(templated_plan(retrieved), notices=notices)
    return backend.plan_writer.improve(plan, retrieved) if backend.plan_writer else plan


def _peaks(metrics: RunSeries, diagnosis: Diagnosis) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for series in metrics.series:
        for ts, value in zip(series.ts, series.values, strict=True):
            if series.name.startswith("sys/") and value is not None and -BEFORE_S <= ts - diagnosis.ts <= AFTER_S:
                values.setdefault(series.name, []).append(value)
    return {name: min(seen) if name.endswith("_free_bytes") else max(seen) for name, seen in values.items()}
