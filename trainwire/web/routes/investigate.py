"""What `diff`, `triage` and `rollouts` answer, for the runs of this stack."""

import math
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query

from trainwire.diagnosis.rollout_query import RolloutQuery, RolloutSearch
from trainwire.errors import TrainwireError
from trainwire.history.triage import FailureGroup
from trainwire.knowledge import queries
from trainwire.knowledge.run_comparison import last_good_run
from trainwire.web.access import READ
from trainwire.web.backend import BackendDep
from trainwire.web.comparison import RunDiff, diff, stored_records
from trainwire.web.models import NOT_FOUND, FilterDep, NameQuery, RunId
from trainwire.web.rollouts import RunRollouts, UnknownFunction

MAX_TRIAGED = 1000

router = APIRouter(tags=["runs"], dependencies=[READ])

Number = Annotated[float | None, Query(allow_inf_nan=False)]


@router.get("/v1/diff", responses=NOT_FOUND)
def get_diff(
    bad: RunId,
    backend: BackendDep,
    good: Annotated[str | None, Query(max_length=2000, description="Default: the script's last good run.")] = None,
) -> RunDiff:
    """What changed from a good run to a bad one, likeliest cause first, and where their curves part."""
    if not good and (last := last_good_run(backend.graph, bad)):
        good = last.run_id
    records = stored_records(backend.graph, backend.catalogue, list(filter(None, [bad, good])))
    for run_id in (bad, good):
        if run_id and run_id not in records:
            raise HTTPException(404, f"there is no run {run_id[:200]!r}")
    if not good:
        raise HTTPException(404, f"no earlier run of the same script as {bad[:200]!r} ended well: name one as `good`")
    return diff(records[good], records[bad], *(backend.series.of(each, or_printed=True) for each in (good, bad)))


@router.get("/v1/triage", responses=NOT_FOUND)
def get_triage(
    backend: BackendDep,
    filters: FilterDep,
    run_id: Annotated[list[str] | None, Query(max_length=MAX_TRIAGED, description="Repeat it for each run.")] = None,
    q: NameQuery = None,
    limit: Annotated[int, Query(ge=1, le=MAX_TRIAGED)] = 200,
) -> list[FailureGroup]:
    """The runs that failed alike, largest group first.

    With no `run_id`, it takes the latest `limit` runs whose id holds `q`, and as many of those that need attention.
    """
    if run_id and (unknown := set(run_id) - queries.run_versions(backend.graph, run_id).keys()):
        raise HTTPException(404, f"there is no run {min(unknown)[:200]!r}")
    return backend.triage.groups(run_id or queries.ids_to_triage(backend.graph, filters, q or "", limit))


@router.get("/v1/rollouts")
def get_rollouts(
    run_id: RunId,
    backend: BackendDep,
    first_step: int | None = None,
    last_step: int | None = None,
    group: NameQuery = None,
    split: Literal["train", "eval"] | None = None,
    function: Annotated[str | None, Query(max_length=500, description="Bound and sort by this reward.")] = None,
    min_reward: Number = None,
    max_reward: Number = None,
    errors: Annotated[bool, Query(description="Only those whose tool, sandbox or grader failed.")] = False,
    q: Annotated[str | None, Query(max_length=1000, description="In the prompt, text or error, in any case.")] = None,
    regex: Annotated[bool, Query(description="`q` is a regular expression, in RE2's syntax.")] = False,
    sort: Literal["step", "best", "worst"] = "step",
    limit: Annotated[int, Query(ge=0, le=500, description="With 0, only the outline is given.")] = 40,
    offset: Annotated[
        int | None, Query(ge=0, le=10_000_000, description="From the first match. Without it, steps give their latest.")
    ] = None,
    since: Annotated[float, Query(allow_inf_nan=False, description="Only attempts that began at or after this.")] = 0,
    until: Annotated[float | None, Query(allow_inf_nan=False, description="And before this.")] = None,
) -> RunRollouts:
    """A run's completions, with each step's mean rewards. Ask again while `complete` is false."""
    query = RolloutQuery(
        first_step=first_step,
        last_step=last_step,
        group=group,
        split=split,
        function=function,
        min_reward=min_reward,
        max_reward=max_reward,
        has_error=errors,
        search=q,
        is_regex=regex,
        order=sort,
        limit=limit,
    )
    try:
        RolloutSearch(query)
    except TrainwireError as error:
        raise HTTPException(422, f"query.q: {error}") from None
    try:
        return backend.rollouts.find(run_id, query, offset, (since, math.inf if until is None else until))
    except UnknownFunction as error:
        raise HTTPException(422, f"query.function: {error}") from None
