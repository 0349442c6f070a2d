"""Runs, and the approval of their actions. A run id may hold slashes, so most routes take it as a query parameter."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from trainwire.diagnosis.evidence import IncidentEvidence, incident_evidence
from trainwire.diagnosis.incidents import incidents
from trainwire.knowledge import queries
from trainwire.knowledge.graph import Graph
from trainwire.knowledge.queries import RunSetup, RunStatus, RunSummary
from trainwire.remediation.actions.approvals import CannotVote, vote
from trainwire.remediation.actions.ledger import ActionLedger
from trainwire.remediation.actions.signing import MAX_REASON
from trainwire.schemas import Action
from trainwire.web.access import READ, Approver
from trainwire.web.backend import Backend, BackendDep
from trainwire.web.models import NOT_FOUND, FilterDep, NameQuery, RequestBody, RunId, Text, documented
from trainwire.web.series import RunSeries
from trainwire.web.timeline import TimelineEntry, timeline

router = APIRouter()


@dataclass(frozen=True, kw_only=True)
class RunDetail(RunSetup, RunSummary):
    """A run with its command, its config and its attempts."""


@router.get("/v1/runs", tags=["runs"], dependencies=[READ])
def list_runs(
    backend: BackendDep,
    filters: FilterDep,
    q: NameQuery = None,
    status: RunStatus | None = None,
    attention: Annotated[
        bool, Query(description="Only those that have a fault, or that failed or went silent in the last 7 days.")
    ] = False,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    offset: Annotated[int, Query(ge=0, le=1_000_000)] = 0,
) -> list[RunSummary]:
    """The runs that started or were diagnosed most recently. `q` is a part of the id."""
    return queries.active_runs(
        backend.graph, filters, q or "", limit, offset=offset, status=status, need_attention=attention
    )


@router.get("/v1/runs/{run_id:path}", tags=["runs"], dependencies=[READ], responses=NOT_FOUND)
def get_run(run_id: str, backend: BackendDep) -> RunDetail:
    """One run, with its command, its config and its attempts."""
    run, setup = _find_run(backend.graph, run_id)
    return RunDetail(**vars(run), **vars(setup))


@router.get("/v1/series", tags=["runs"], dependencies=[READ])
def get_series(run_id: RunId, backend: BackendDep) -> RunSeries:
    """A run's metrics, downsampled for charts. Spikes and values that are not finite are kept."""
    return backend.series.of(run_id, or_printed=True)


@router.get("/v1/timeline", tags=["runs"], dependencies=[READ], responses=NOT_FOUND)
def get_timeline(run_id: RunId, backend: BackendDep) -> list[TimelineEntry]:
    """A run's start, symptoms, diagnoses, actions, feedback and end, oldest first. Forged steps are left out."""
    _, setup = _find_run(backend.graph, run_id)
    (record,) = queries.run_records(backend.graph, [run_id])
    ledger = ActionLedger(backend.signer)
    actions = [step for step in backend.actions.of(run_id) if not step.playbook or ledger.add(step)]
    for action in ledger:
        # Only shown, and so unsigned: a silent executor may come back.
        if why := backend.why_abandoned(action):
            last = max(step.ts for step in ledger.steps(action.action_id))
            actions.append(replace(action, state="expired", actor="api", reason=why, ts=last, signature=""))
    return timeline(setup.attempts, record, backend.catalogue.subgraph, actions, backend.feedback.of(run_id))


@router.get("/v1/evidence", tags=["runs"], dependencies=[READ], responses=NOT_FOUND)
def get_evidence(run_id: RunId, backend: BackendDep, incident_id: NameQuery = None) -> IncidentEvidence:
    """Where a diagnosis's lines are in the log, its traceback, the step at which it began, and the ranks' stacks.

    By default it is that of the latest attempt.
    """
    run, setup = _find_run(backend.graph, run_id)
    (record,) = queries.run_records(backend.graph, [run_id])
    by_incident = incidents(record.symptoms)
    if incident_id and incident_id not in {*by_incident, *record.diagnoses}:
        raise HTTPException(404, f"this run has no diagnosis {incident_id!r}")
    began = setup.attempts[-1].start_ts if setup.attempts else 0.0
    current = [name for name, symptoms in by_incident.items() if symptoms[-1].since >= began]
    chosen = incident_id or (run.diagnosis.incident_id if run.diagnosis else "".join(current[-1:]))
    return incident_evidence(record.diagnoses.get(chosen), by_incident.get(chosen, []), backend.catalogue)


def _find_run(graph: Graph, run_id: str) -> tuple[RunSummary, RunSetup]:
    if (found := queries.find_run(graph, run_id)) is None:
        raise HTTPException(404, f"there is no run {run_id[:200]!r}")
    return found


_VOTE_ERRORS = NOT_FOUND | documented(
    {409: "It awaits no approval, has this person's already, or its `trainwire run` has died."}
)


class ApprovalRequest(RequestBody):
    """An approval or a denial. The approver is the token's name."""

    note: Annotated[Text, Field(max_length=MAX_REASON, description="Why, for the audit.")] = ""


@dataclass(frozen=True, kw_only=True)
class WaitingAction:
    """An action that awaits approval. Its `approvers` are those who have approved it so far."""

    action_id: str
    action: Action


@router.get("/v1/approvals", tags=["actions"], dependencies=[READ])
def list_approvals(backend: BackendDep) -> list[WaitingAction]:
    """The actions of all runs that await approval, the first to expire first."""
    steps, now = backend.actions.all(), time.time()
    runs = {step.run_id for step in steps if step.state == "awaiting-approval" and step.expires > now}
    ledger = ActionLedger(backend.signer, (step for step in steps if step.run_id in runs)) if runs else ()
    waiting = (action for action in ledger if action.state == "awaiting-approval" and action.expires > now)
    return [
        WaitingAction(action_id=action.action_id, action=action)
        for action in sorted(waiting, key=lambda action: action.expires)
        if not backend.why_abandoned(action)
    ]


@router.post("/v1/actions/{action_id}/approve", status_code=201, tags=["actions"], responses=_VOTE_ERRORS)
async def approve_action(action_id: str, body: ApprovalRequest, caller: Approver, backend: BackendDep) -> Action:
    """Approve an action. The policy gate allows it after one approval, or two if its risk is high."""
    return await _vote(action_id, caller.name, body, backend, approve=True)


@router.post("/v1/actions/{action_id}/deny", status_code=201, tags=["actions"], responses=_VOTE_ERRORS)
async def deny_action(action_id: str, body: ApprovalRequest, caller: Approver, backend: BackendDep) -> Action:
    """Deny an action. One denial is final."""
    return await _vote(action_id, caller.name, body, backend, approve=False)


async def _vote(action_id: str, name: str, body: ApprovalRequest, backend: Backend, *, approve: bool) -> Action:
    def signed_step() -> Action:
        signer = backend.signer
        steps = (step for step in backend.actions.all() if step.playbook and step.action_id == action_id)
        if (action := ActionLedger(signer, steps).get(action_id)) is None:
            raise HTTPException(404, f"there is no action {action_id[:200]!r} that is signed with this stack's key")
        try:
            return vote(action, name, signer, approve=approve, note=body.note, abandoned=backend.why_abandoned(action))
        except CannotVote as error:
            raise HTTPException(409, str(error)) from None

    step = await asyncio.to_thread(signed_step)
    await backend.publisher.publish([step])
    return step
