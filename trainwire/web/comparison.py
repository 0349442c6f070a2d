"""`diff` and `triage` for the runs of a stack, from the graph and the runs' series."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainwire.diagnosis.answer import failure_of
from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.detectors.names import TRAINING
from trainwire.history.changes import ROUTINE, changes, differences
from trainwire.history.curves import Curves, parting
from trainwire.history.facts import RunFacts
from trainwire.history.job_settings import flags_in, flattened
from trainwire.history.store import Outcome, RunRecord
from trainwire.history.triage import FailureGroup, triage
from trainwire.knowledge import queries
from trainwire.knowledge.graph import Graph
from trainwire.web.series import RunSeries

MAX_CACHED_RUNS, MAX_CACHED_ANSWERS = 2000, 16
_TRAINING = {role.name.lower() for role in TRAINING}
_OUTCOMES: dict[str, Outcome] = {"failed": "failed", "stopped": "stopped", "finished": "finished"}


@dataclass(frozen=True, kw_only=True)
class RunDiff:
    """How a run differs from one that worked."""

    good: str
    bad: str
    changes: list[dict[str, Any]]  # as `trainwire diff --json` has them, likeliest cause first
    may_matter: int  # how many of the first are not ones that nearly always differ, such as a seed
    complete: bool  # False while the curves are still being read: ask again


def stored_records(graph: Graph, catalogue: Catalogue, run_ids: Sequence[str]) -> dict[str, RunRecord]:
    """Each run's latest attempt, as the home's history would have it, but for its curves."""
    stored = {record.run_id: record for record in queries.run_records(graph, run_ids)}
    records = {}
    for run, setup in queries.find_runs(graph, list(stored)):
        own = stored[run.run_id]
        diagnosis = own.diagnoses.get(run.diagnosis.incident_id) if run.diagnosis else None
        records[run.run_id] = RunRecord(
            run_id=run.run_id,
            status=_OUTCOMES.get(run.status, "running"),
            exit_code=run.exit_code,
            signal=run.signal,
            facts=replace(  # a job on another producer's SDK has told only these
                own.facts,
                settings=own.facts.settings or flags_in(setup.command[2:]) | flattened(setup.config),
                commit=own.facts.commit or run.git_sha or "",
            ),
            diagnosis=diagnosis,
            failure=failure_of(diagnosis, own.symptoms, catalogue) if diagnosis else None,
        )
    return records


def diff(good: RunRecord, bad: RunRecord, good_series: RunSeries, bad_series: RunSeries) -> RunDiff:
    found = changes(good.facts, bad.facts, bad.failure)
    return RunDiff(
        good=good.run_id,
        bad=bad.run_id,
        changes=differences(found, parting(training_curves(good_series), training_curves(bad_series))),
        may_matter=sum(change.score > ROUTINE for change in found),
        complete=good_series.complete and bad_series.complete,
    )


def training_curves(run: RunSeries) -> Curves:
    curves: Curves = {}
    for series in run.series:
        if series.role in _TRAINING and not series.rank:
            points = list(zip(series.steps, series.values, strict=True))[series.launches[-1].index :]
            curves[series.name] = [(x, math.nan if y is None else y) for x, y in points if x is not None]
    return curves


class TriageCache:
    """A run's facts and symptoms are large, so they are read again only when the run has changed."""

    def __init__(self, graph: Graph, catalogue: Catalogue) -> None:
        self._graph, self._catalogue = graph, catalogue
        self._lock = threading.Lock()
        self._records: dict[tuple[str, str], RunRecord] = {}
        self._answers: dict[tuple[tuple[str, str], ...], list[FailureGroup]] = {}

    def groups(self, run_ids: Sequence[str]) -> list[FailureGroup]:
        keys = tuple(queries.run_versions(self._graph, run_ids).items())
        with self._lock:
            if keys not in self._answers:
                if len(self._answers) == MAX_CACHED_ANSWERS:
                    del self._answers[next(iter(self._answers))]
                self._answers[keys] = triage(self._records_of(dict(keys)))
            return self._answers[keys]

    def _records_of(self, versions: dict[str, str]) -> list[RunRecord]:
        if len(self._records) > MAX_CACHED_RUNS:
            self._records.clear()
        missing = [key[0] for key in versions.items() if key not in self._records]
        for run_id, record in stored_records(self._graph, self._catalogue, missing).items():
            self._records[run_id, versions[run_id]] = replace(record, facts=_without_code(record.facts))
        return [self._records[key] for key in versions.items() if key in self._records]


def _without_code(facts: RunFacts) -> RunFacts:
    return replace(facts, sources={}, uncommitted={}, crash=[])
