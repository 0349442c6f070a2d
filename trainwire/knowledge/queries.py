"""Reads runs, diagnoses and faults from the graph. The API's lists scan an index and stop at their limit."""

from __future__ import annotations

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from trainwire.diagnosis.frameworks import framework_named
from trainwire.diagnosis.model import REPORTS, VERDICTS, Fault, Link, Remedy, Subgraph
from trainwire.history.facts import RunFacts
from trainwire.knowledge.attempts import HEARTBEAT_TIMEOUT_S, Attempt, attempts
from trainwire.knowledge.graph import Graph, Row
from trainwire.knowledge.run_comparison import facts_from
from trainwire.schemas import Diagnosis, Symptom
from trainwire.schemas.events import Status

ATTENTION_S = 7 * 86_400.0  # for how long a run that has ended badly needs attention
MAX_IDS = 300

# Silent: no heartbeat for a minute. Untracked: known only from lines that were sent for it.
RunStatus = Literal["running", "silent", "failed", "stopped", "finished", "untracked"]

# The fields of a `Fault` that are read from the node `f`.
FAULT_COLUMNS = """f.id AS id, f.name AS title, f.category AS category,
    COLLECT { MATCH (f)-[r:HAS_ROOT_CAUSE]->(n) RETURN n.name ORDER BY r.priority } AS root_causes,
    COLLECT { MATCH (f)-[r:DIAGNOSE_BY]->(n) RETURN n.name ORDER BY r.priority } AS checks,
    COLLECT { MATCH (f)<-[r:DESCRIBES]-(n) RETURN n.url ORDER BY r.priority } AS sources"""


@dataclass(frozen=True)
class RunRecord:
    """A run's stored symptoms, diagnoses and advised actions."""

    run_id: str
    framework: str | None
    symptoms: list[Symptom]
    diagnoses: dict[str, Diagnosis]  # the latest for each incident
    action_ids: set[str]
    has_feedback: bool = False
    facts: RunFacts = field(default_factory=RunFacts)


def run_records(graph: Graph, run_ids: Iterable[str]) -> list[RunRecord]:
    rows = graph.read(
        """UNWIND $run_ids AS run_id MATCH (run:TrainingRun {run_id: run_id})
        RETURN run_id, run.framework AS framework, EXISTS { (:Feedback {run_id: run_id}) } AS judged,
            run.record AS facts,
            [(run)-[:EMITS]->(event) | event.record] AS symptoms,
            [(run)-[:HAS_DIAGNOSIS]->(diagnosis) | diagnosis.record] AS diagnoses,
            [(run)-[:HAS_DIAGNOSIS]->()-[advice:ADVISES]->() | advice.action_id] AS action_ids""",
        run_ids=list(run_ids),
    )
    records = []
    for row in rows:
        symptoms = [Symptom.from_record(json.loads(text)) for text in row["symptoms"] if text]
        diagnoses = [_diagnosis(text) for text in row["diagnoses"] if text]
        by_incident = {diagnosis.incident_id: diagnosis for diagnosis in diagnoses}
        advised, facts = set(row["action_ids"]), facts_from(row["facts"])
        records.append(RunRecord(row["run_id"], row["framework"], symptoms, by_incident, advised, row["judged"], facts))
    return records


def subgraph(graph: Graph, symptom_names: Iterable[str]) -> Subgraph:
    """Symptom → Fault → (RootCause, Check, Action), with the faults' effects and sources."""
    names = set(symptom_names)
    rows = graph.read(
        f"""UNWIND $names AS name MATCH (:Symptom {{name: name}})-[link:SUGGESTS_FAULT]->(f:Fault)
        WITH f, collect([name, link.weight, link.consequence]) AS links
        RETURN {FAULT_COLUMNS}, f.severity AS severity, links,
            COLLECT {{ MATCH (f)-[:LEADS_TO]->(n) RETURN n.id ORDER BY n.id }} AS leads_to,
            COLLECT {{ MATCH (f)-[r:MITIGATED_BY]->(n) RETURN properties(n) ORDER BY r.priority }} AS actions""",
        names=sorted(names if names.isdisjoint(REPORTS) else names.union(VERDICTS)),
    )
    links: dict[str, list[Link]] = defaultdict(list)
    faults = {}
    for row in rows:
        for name, weight, consequence in row.pop("links"):
            links[name].append(Link(row["id"], weight, bool(consequence)))
        row["actions"] = [remedy_from(action) for action in row["actions"]]
        faults[row["id"]] = Fault(**row)
    return Subgraph(links, faults)


def remedy_from(node: Row) -> Remedy:
    frameworks = json.loads(node["frameworks"])
    return Remedy(
        name=node["name"], text=node["text"], kind=node["kind"], risk=node["risk_level"], frameworks=frameworks
    )


def recent_runs(graph: Graph, limit: int) -> list[Row]:
    """Newest first, each with the diagnosis of its latest attempt, if that has one."""
    return graph.read(
        """MATCH (run:TrainingRun) WITH run ORDER BY coalesce(run.start_ts, 0) DESC, run.run_id LIMIT $limit
        RETURN run {.*, record: null} AS run, head(COLLECT {
            MATCH (run)-[:HAS_DIAGNOSIS]->(diagnosis) WHERE diagnosis.ts >= coalesce(run.start_ts, 0)
            RETURN diagnosis {.incident_id, .status, .fault, .confidence} ORDER BY diagnosis.ts DESC
        }) AS diagnosis""",
        limit=limit,
    )


def run_filter_clause(run: str) -> str:
    """A Cypher condition on a run, which uses `GraphFilter.parameters`."""
    return f"""(($framework IS NULL OR {run}.framework = $framework)
        AND ($algorithm IS NULL OR toLower({run}.algo) = $algorithm)
        AND ($version IS NULL OR {run}.git_sha STARTS WITH $version))"""


# Whether a run has the status `$status`, as `_run` derives it.
_HAS_STATUS = """CASE WHEN run.status <> 'running' THEN run.status WHEN run.alive_ts IS NULL THEN 'untracked'
    WHEN run.alive_ts < $silent_before THEN 'silent' ELSE 'running' END = $status"""
_MATCHES = f"""{run_filter_clause("run")} AND ($text = '' OR toLower(run.run_id) CONTAINS $text)
    AND ($status IS NULL OR {_HAS_STATUS})"""
# Each of these gives runs, with times to order them by.
_NEWEST = f"""CALL {{
    MATCH (run:TrainingRun) WHERE run.start_ts IS NOT NULL AND {_MATCHES}
    RETURN run, run.start_ts AS ts ORDER BY ts DESC LIMIT $count
    UNION ALL
    MATCH (d:Diagnosis) WHERE d.ts >= $oldest WITH d ORDER BY d.ts DESC
    MATCH (run)-[:HAS_DIAGNOSIS]->(d) WHERE {_MATCHES}
    RETURN run, d.ts AS ts LIMIT 3 * $count }}"""
_BY_ID = """UNWIND $run_ids AS id MATCH (run:TrainingRun {run_id: id})
    UNWIND [(run)-[:HAS_DIAGNOSIS]->(d) | d.ts] + [run.start_ts] AS ts WITH run, ts WHERE ts IS NOT NULL"""
_IS_OPEN = """d.status IN ['fault', 'unknown', 'inconclusive'] AND d.ts >= coalesce(run.start_ts, 0)
    AND none(ts IN [(run)-[:HAS_DIAGNOSIS]->(other) | other.ts] WHERE coalesce(ts > d.ts, false))"""
_NEED_ATTENTION = f"""CALL {{
    MATCH (d:Diagnosis) WHERE d.ts >= $fresh WITH d ORDER BY d.ts DESC
    MATCH (run)-[:HAS_DIAGNOSIS]->(d) WHERE {_MATCHES} AND {_IS_OPEN}
    RETURN run, d.ts AS ts LIMIT $count
    UNION ALL
    MATCH (run:TrainingRun) USING INDEX run:TrainingRun(failed_ts)
    WHERE run.failed_ts >= $fresh AND run.status = 'failed' AND {_MATCHES}
    RETURN run, run.failed_ts AS ts ORDER BY ts DESC LIMIT $count
    UNION ALL
    MATCH (run:TrainingRun {{status: 'running'}}) WHERE run.alive_ts >= $fresh AND {_MATCHES}
    UNWIND CASE WHEN run.alive_ts < $silent_before THEN [run.alive_ts]
        ELSE [(run)-[:HAS_DIAGNOSIS]->(d) WHERE {_IS_OPEN} | d.ts] END AS ts
    RETURN run, ts }}"""
_FACTS = ("run_id", "status", "start_ts", "alive_ts", "end_ts", "failed_ts", "framework", "algo", "env", "git_sha",
          "exit_code", "signal")  # fmt: skip
# Lists and not maps, which take the driver twice as long to read. The last item is a DiagnosisSummary, in order.
_SUMMARY = f"""[{", ".join(f"run.{name}" for name in _FACTS)}, head(COLLECT {{
    MATCH (run)-[:HAS_DIAGNOSIS]->(d) WHERE d.ts >= coalesce(run.start_ts, 0) AND d.status IS NOT NULL
    WITH d ORDER BY d.ts DESC LIMIT 1
    OPTIONAL MATCH (f:Fault {{id: d.fault}})
    RETURN [d.incident_id, d.ts, d.status, d.fault, coalesce(f.name, d.fault), f.severity,
        CASE WHEN d.fault IS NOT NULL THEN d.confidence END] }})]"""


@dataclass(frozen=True)
class DiagnosisSummary:
    """The status and top fault of a diagnosis."""

    incident_id: str
    ts: float
    status: Status
    fault: str | None
    title: str | None
    severity: str | None
    confidence: float | None


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """A run as the API lists it."""

    run_id: str
    status: RunStatus
    start_ts: float | None  # of its latest attempt
    end_ts: float | None
    framework: str | None
    algorithm: str | None
    env: str | None
    git_sha: str | None
    exit_code: int | None
    signal: int | None
    diagnosis: DiagnosisSummary | None  # of its latest attempt


@dataclass(frozen=True, kw_only=True)
class RunSetup:
    """How a run was started, and how often."""

    seed: int | None
    command: list[str]
    config: dict[str, Any]
    attempts: list[Attempt]  # oldest first


@dataclass(frozen=True, kw_only=True)
class FilterOptions:
    """The values that the filters can take."""

    frameworks: list[str]
    algorithms: list[str]
    versions: list[str]


@dataclass(frozen=True)
class GraphFilter:
    """Restricts results to one framework, algorithm or version."""

    framework: str | None = None
    algorithm: str | None = None
    version: str | None = None  # of a package, or the start of a run's commit

    @property
    def frameworks(self) -> list[str]:
        return [framework_named(self.framework)] if self.framework else []

    @property
    def parameters(self) -> Row:
        return {
            "framework": framework_named(self.framework) if self.framework else None,
            "algorithm": self.algorithm.lower() if self.algorithm else None,
            "version": self.version or None,
        }


def ensure_index(graph: Graph) -> None:
    graph.run("CREATE INDEX by_Diagnosis_ts IF NOT EXISTS FOR (n:Diagnosis) ON (n.ts)")
    graph.run("CREATE INDEX by_Diagnosis_fault_ts IF NOT EXISTS FOR (n:Diagnosis) ON (n.fault, n.ts)")


def matching_run_ids(
    graph: Graph, filters: GraphFilter, text: str = "", status: RunStatus | None = None
) -> list[str] | None:
    """None if many runs match. If few do, an index scan would read nearly every run, so their ids are used."""
    if not (text or status or any(filters.parameters.values())):
        return None
    runs = "(run:TrainingRun {status: $stored})" if status else "(run:TrainingRun)"
    query = f"MATCH {runs} WHERE {_MATCHES} WITH run LIMIT {MAX_IDS + 1} RETURN collect(run.run_id) AS ids"
    stored = "running" if status in ("silent", "untracked") else status
    ids: list[str] = graph.read(query, stored=stored, **_matching(filters, text, status))[0]["ids"]
    return ids if len(ids) <= MAX_IDS else None


def _matching(filters: GraphFilter, text: str, status: RunStatus | None) -> Row:
    now = time.time()
    times = {"silent_before": now - HEARTBEAT_TIMEOUT_S, "fresh": now - ATTENTION_S, "oldest": -math.inf}
    return {"text": text.lower(), "status": status, **times, **filters.parameters}


def active_runs(
    graph: Graph,
    filters: GraphFilter,
    text: str,
    limit: int,
    *,
    offset: int = 0,
    status: RunStatus | None = None,
    need_attention: bool = False,
) -> list[RunSummary]:
    """Ordered by latest start or diagnosis, so a week-old run that has just failed comes first."""
    return list(map(_run, _listed(graph, _SUMMARY, filters, text, limit, offset, status, need_attention)))


def ids_to_triage(graph: Graph, filters: GraphFilter, text: str, limit: int) -> list[str]:
    """The latest runs, and those that need attention however many are newer."""
    lists = (_listed(graph, "run.run_id", filters, text, limit, 0, None, wanted) for wanted in (True, False))
    return list(dict.fromkeys(run_id for ids in lists for run_id in ids))


def _listed(
    graph: Graph,
    expression: str,
    filters: GraphFilter,
    text: str,
    limit: int,
    offset: int,
    status: RunStatus | None,
    need_attention: bool,
) -> list[Any]:
    run_ids = None if need_attention else matching_run_ids(graph, filters, text, status)
    (row,) = graph.read(
        f"""{_NEED_ATTENTION if need_attention else _NEWEST if run_ids is None else _BY_ID}
        WITH run, max(ts) AS ts ORDER BY ts DESC, run.run_id SKIP $offset LIMIT $limit
        RETURN collect({expression}) AS runs""",
        run_ids=run_ids,
        limit=limit,
        offset=offset,
        count=offset + limit,
        **_matching(filters, text, status),
    )
    return list(row["runs"])


def find_run(graph: Graph, run_id: str) -> tuple[RunSummary, RunSetup] | None:
    return next(iter(find_runs(graph, [run_id])), None)


def find_runs(graph: Graph, run_ids: list[str]) -> list[tuple[RunSummary, RunSetup]]:
    rows = graph.read(
        f"""UNWIND $ids AS id MATCH (run:TrainingRun {{run_id: id}})
        RETURN run {{.command, .config, .seed, .launches}} AS setup, {_SUMMARY} AS run""",
        ids=run_ids,
    )
    return [(run := _run(row["run"]), _setup(run, row["setup"])) for row in rows]


def _setup(run: RunSummary, stored: Row) -> RunSetup:
    earlier = attempts(stored["launches"] or [], time.time())
    start_ts = earlier.pop().start_ts if earlier else run.start_ts
    ended = {name: getattr(run, name) for name in ("end_ts", "status", "exit_code", "signal")}
    return RunSetup(
        seed=stored["seed"],
        command=stored["command"] or [],
        config=json.loads(stored["config"] or "{}"),
        attempts=[] if start_ts is None else [*earlier, Attempt(start_ts=start_ts, **ended)],
    )


def run_versions(graph: Graph, run_ids: Iterable[str]) -> dict[str, str]:
    """For each run that exists, a text that changes with its outcome, its facts or its diagnoses."""
    (row,) = graph.read(
        """UNWIND $ids AS id MATCH (run:TrainingRun {run_id: id})
        RETURN collect(id) AS ids, collect(run.status + toString(reduce(
            sum = coalesce(run.start_ts, 0) + coalesce(run.facts_ts, 0),
            revision IN [(run)-[:HAS_DIAGNOSIS]->(d) | d.revision] | sum + coalesce(revision, 0)))) AS versions""",
        ids=list(run_ids),
    )
    return dict(zip(row["ids"], row["versions"], strict=True))


def find_diagnosis(graph: Graph, incident_id: str) -> Diagnosis | None:
    rows = graph.read("MATCH (d:Diagnosis {incident_id: $id}) RETURN d.record AS record", id=incident_id)
    return _diagnosis(rows[0]["record"]) if rows and rows[0]["record"] else None


def recent_diagnoses(
    graph: Graph, run_id: str | None, fault: str | None, before: float | None, limit: int
) -> list[Diagnosis]:
    start = "(d:Diagnosis)" if run_id is None else "(:TrainingRun {run_id: $run_id})-[:HAS_DIAGNOSIS]->(d)"
    rows = graph.read(
        f"""MATCH {start} WHERE d.ts < $before AND ($fault IS NULL OR d.fault = $fault)
        RETURN d.record AS record ORDER BY d.ts DESC LIMIT $limit""",
        run_id=run_id,
        fault=fault,
        before=float("inf") if before is None else before,
        limit=limit,
    )
    return [_diagnosis(row["record"]) for row in rows if row["record"]]


def filter_options(graph: Graph) -> FilterOptions:
    """Commits are taken from the newest runs only."""
    (row,) = graph.read(
        """WITH COLLECT {
            MATCH (run:TrainingRun) WHERE run.start_ts IS NOT NULL
            WITH run ORDER BY run.start_ts DESC LIMIT 200 RETURN run {.framework, .git_sha} } AS runs
        RETURN COLLECT { MATCH (n:Framework) RETURN n.name } + [run IN runs | run.framework] AS frameworks,
            COLLECT { MATCH (n:Algorithm) RETURN DISTINCT n.name } AS algorithms,
            COLLECT { MATCH (n:Framework|Component|Environment|VersionedDoc) WHERE n.version IS NOT NULL
                RETURN DISTINCT toString(n.version) LIMIT 100 } + [run IN runs | left(run.git_sha, 7)] AS versions"""
    )
    return FilterOptions(**{name: sorted(set(filter(None, values))) for name, values in row.items()})


def _diagnosis(record: str) -> Diagnosis:
    return Diagnosis.from_record(json.loads(record))


def _run(values: list[Any]) -> RunSummary:
    facts, latest = dict(zip(_FACTS, values[:-1], strict=True)), values[-1]
    status: Any = facts["status"]
    if status == "running" and facts["alive_ts"] is None:
        status = "untracked"
    elif status == "running" and time.time() - facts["alive_ts"] > HEARTBEAT_TIMEOUT_S:
        status = "silent"
    return RunSummary(
        run_id=facts["run_id"],
        status=status,
        start_ts=facts["start_ts"],
        end_ts=facts.get({"failed": "failed_ts", "stopped": "end_ts", "finished": "end_ts"}.get(status, "")),
        framework=facts["framework"],
        algorithm=facts["algo"],
        env=facts["env"],
        git_sha=facts["git_sha"],
        exit_code=facts["exit_code"] if status == "failed" else 0 if status == "finished" else None,
        signal=facts["signal"] if status == "failed" else None,
        diagnosis=DiagnosisSummary(*latest) if latest else None,
    )
