"""The file that `--report FILE.html` writes, for a stored run or for a pasted log."""

import re
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException
from fastapi.responses import HTMLResponse

from trainwire.diagnosis.incidents import incidents
from trainwire.diagnosis.log_query import read_page
from trainwire.diagnosis.readers.log_copy import LogCopy
from trainwire.diagnosis.report.content import RunReport, run_report
from trainwire.diagnosis.report.page import render_html
from trainwire.knowledge import queries
from trainwire.knowledge.run_comparison import last_good_run
from trainwire.redact import redact
from trainwire.schemas import Diagnosis
from trainwire.web.access import READ
from trainwire.web.backend import BackendDep
from trainwire.web.comparison import stored_records, training_curves
from trainwire.web.models import NOT_FOUND, RunId
from trainwire.web.routes.diagnose import LogOrEvent, diagnose_body

MAX_SERIES_READS = 10

router = APIRouter(tags=["diagnose"], dependencies=[READ])

_FILE: dict[int | str, dict[str, Any]] = {200: {"content": {"text/html": {"schema": {"type": "string"}}}}}


@router.get("/v1/report", responses=_FILE | NOT_FOUND, response_model=None)
def get_report(run_id: RunId, backend: BackendDep) -> HTMLResponse:
    """A run's latest attempt as one redacted HTML file, with its answer, charts and log excerpt."""
    graph, catalogue = backend.graph, backend.catalogue
    if (found := queries.find_run(graph, run_id)) is None:
        raise HTTPException(404, f"there is no run {run_id[:200]!r}")
    run, (stored,) = found[0], queries.run_records(graph, [run_id])
    record = stored_records(graph, catalogue, [run_id])[run_id]
    summary = f"The run is {run.status}, and no fault has been diagnosed in it."
    diagnosis = record.diagnosis or Diagnosis(run_id=run_id, status="inconclusive", faults=[], summary=summary)
    for _ in range(MAX_SERIES_READS):
        if (series := backend.series.of(run_id, or_printed=True)).complete:
            break
    report = run_report(
        f"run {run_id}",
        diagnosis,
        incidents(stored.symptoms).get(diagnosis.incident_id, []),
        catalogue,
        training_curves(series),
        partial(backend.logs.page, run_id),
        compared=(last_good_run(graph, run_id), record),
        notices=["The charts lack the latest steps, which were still being read."] * (not series.complete),
    )
    return _download(report, run_id)


@router.post("/v1/report", responses=_FILE, response_model=None)
def make_report(body: Annotated[LogOrEvent, Body()], backend: BackendDep) -> HTMLResponse:
    """The same file for the body of `POST /v1/diagnose`. Nothing is stored."""
    copy = LogCopy()
    source, diagnosis, found = diagnose_body(backend, body, copy)
    read = partial(read_page, copy.log())
    report = run_report(source, diagnosis, found.symptoms, backend.catalogue, found.curves, read, notices=found.notices)
    return _download(report, source)


def _download(report: RunReport, name: str) -> HTMLResponse:
    """A browser must save it: the API's own content policy would leave it unstyled."""
    safe = re.sub(r"[^A-Za-z0-9._]+", "-", redact(name)).strip("-")[:80]
    return HTMLResponse(
        render_html([report]), headers={"Content-Disposition": f'attachment; filename="trainwire-{safe}.html"'}
    )
