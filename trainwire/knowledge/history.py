"""Writes runs' events into the graph, and prunes old runs.

Every statement is a MERGE that keeps the newest state, so duplicates and the order of the topics do not affect the
result. A node is locked, by setting its key, before its revision is compared, because another processor may be
writing it too.

Pruning keeps the catalogue, ingested sources and feedback.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from trainwire.diagnosis.frameworks import framework_named
from trainwire.history.changes import is_routine, shown, used_packages
from trainwire.history.facts import RunFacts, Value
from trainwire.knowledge.attempts import RECORD_LAUNCH, launch_entry
from trainwire.knowledge.feedback import record_feedback
from trainwire.knowledge.graph import Batch, Graph, Row
from trainwire.launcher.node_layout import STARTS_OTHER_NODES
from trainwire.schemas import Action, Diagnosis, Event, Feedback, RunEvent, Symptom
from trainwire.schemas.events import derive_id, end_status
from trainwire.schemas.plain import plain

TOPICS = ("runs", "symptoms", "diagnoses", "actions", "feedback")  # the graph's run history is built from these

MAX_LINKS = 200  # from a run to its packages, and to its settings
MAX_KEY = 250  # characters; Neo4j cannot index a long key

_FROM_LOG = "source: 'log', confidence: 1.0"
_RUN = f"""
    MERGE (run:TrainingRun {{run_id: row.run_id}})
    ON CREATE SET run += {{{_FROM_LOG}, provenance: 'trainwire.runs', status: 'running'}}"""


def _latest(name: str, value: str) -> str:
    return f"run.{name} = CASE WHEN run.{name} IS NULL OR {value} > run.{name} THEN {value} ELSE run.{name} END"


_RUNS = f"""{_RUN}
    SET run += row.facts
    SET {_latest("start_ts", "row.since")}, {_latest("alive_ts", "row.alive_ts")},
        {_latest("end_ts", "row.end_ts")}, {_latest("failed_ts", "row.failed_ts")},
        {_latest("stopped_ts", "row.stopped_ts")}, {_latest("failed_since", "row.failed_since")},
        {_latest("stopped_since", "row.stopped_since")}, {_latest("zero_exit_ts", "row.zero_exit_ts")},
        {RECORD_LAUNCH}
    SET run.status = CASE
        WHEN run.failed_ts >= run.start_ts AND NOT coalesce(run.failed_since = run.stopped_since, false) THEN 'failed'
        WHEN run.end_ts IS NULL OR run.end_ts < coalesce(run.alive_ts, 0) THEN 'running'
        WHEN run.stopped_ts >= run.start_ts THEN 'stopped' ELSE 'finished' END"""
# A run keeps the links of all its attempts, so that the order of the events does not matter.
_FACTS = f"""
    MATCH (run:TrainingRun {{run_id: row.run_id}})
    FOREACH (_ IN CASE WHEN coalesce(run.facts_ts, 0) <= row.ts THEN [1] ELSE [] END |
        SET run += {{facts_ts: row.ts, record: row.record, script: row.script, is_baseline: row.is_baseline}})
    FOREACH (each IN row.packages |
        MERGE (package:PackageVersion {{name: each[0], version: each[1]}})
        ON CREATE SET package += {{{_FROM_LOG}, provenance: 'trainwire.runs', kind: 'package'}}
        CREATE (run)-[:RAN_WITH]->(package))
    FOREACH (each IN row.settings |
        MERGE (setting:Setting {{name: each[0], value: each[1]}})
        ON CREATE SET setting += {{{_FROM_LOG}, provenance: 'trainwire.runs', kind: each[2]}}
        CREATE (run)-[:RAN_WITH]->(setting))"""
_ALGORITHMS = f"""
    MATCH (run:TrainingRun {{run_id: row.run_id}})
    MERGE (algorithm:Algorithm {{name: row.algorithm, framework: row.framework}})
    ON CREATE SET algorithm += {{{_FROM_LOG}, provenance: 'trainwire.runs'}}
    MERGE (run)-[:RUNS_ALGO]->(algorithm)
    WITH row, algorithm WHERE row.framework <> ''
    MERGE (framework:Framework {{name: row.framework}})
    ON CREATE SET framework += {{{_FROM_LOG}, provenance: 'trainwire.runs'}}
    MERGE (framework)-[:SUPPORTS]->(algorithm)"""
_ENVIRONMENTS = f"""
    MATCH (run:TrainingRun {{run_id: row.run_id}})
    MERGE (env:Environment {{name: row.env}}) ON CREATE SET env += {{{_FROM_LOG}, provenance: 'trainwire.runs'}}
    MERGE (run)-[:USES_ENV]->(env)"""
_HOST = f"""MERGE (host:Host {{name: row.host}}) ON CREATE SET host += {{{_FROM_LOG}, provenance: 'trainwire.runs'}}"""
_HOSTS = f"MATCH (run:TrainingRun {{run_id: row.run_id}}) {_HOST} MERGE (run)-[:RAN_ON]->(host)"
_SYMPTOMS = f"""{_RUN}
    MERGE (symptom:Symptom {{name: row.name}})
    ON CREATE SET symptom += {{{_FROM_LOG}, provenance: 'trainwire.symptoms'}}
    MERGE (event:LogEvent {{event_id: row.event_id}})
    MERGE (run)-[:EMITS]->(event)
    MERGE (event)-[:INDICATES]->(symptom)
    SET event.event_id = row.event_id
    WITH row, event WHERE coalesce(event.revision, 0) <= row.facts.revision
    SET event += row.facts"""
_EXCEPTIONS = f"""
    MATCH (event:LogEvent {{event_id: row.event_id}})
    MERGE (exception:Exception {{stack_hash: row.stack_hash}})
    SET exception += {{{_FROM_LOG}, provenance: 'trainwire.symptoms', name: row.name, signature: row.name}}
    REMOVE exception.extracted, exception.method, exception.sources  // a past log may have had it first
    MERGE (event)-[:RAISED]->(exception)"""
_DIAGNOSIS = f"""{_RUN}
    MERGE (diagnosis:Diagnosis {{incident_id: row.incident_id}})
    ON CREATE SET diagnosis += {{{_FROM_LOG}, provenance: 'trainwire.diagnoses'}}
    MERGE (run)-[:HAS_DIAGNOSIS]->(diagnosis)"""
_DIAGNOSES = f"""{_DIAGNOSIS}
    SET diagnosis.incident_id = row.incident_id
    WITH row, diagnosis WHERE coalesce(diagnosis.revision, 0) <= row.facts.revision
    SET diagnosis += row.facts"""
# A later revision may name another host, or none. A replay may skip the earlier one, so that leaves no node behind.
_FAILED_HOSTS = f"""
    MATCH (diagnosis:Diagnosis {{incident_id: row.incident_id}})
    WITH DISTINCT diagnosis
    OPTIONAL MATCH (diagnosis)-[link:FAILED_ON]->(old) WHERE old.name <> coalesce(diagnosis.host, '')
    DELETE link
    WITH diagnosis, old
    FOREACH (unused IN CASE WHEN old IS NOT NULL AND NOT EXISTS {{ (old)--() }} THEN [old] ELSE [] END | DELETE unused)
    WITH DISTINCT diagnosis, {{host: diagnosis.host}} AS row WHERE row.host IS NOT NULL
    {_HOST} MERGE (diagnosis)-[:FAILED_ON]->(host)"""
_ACTIONS = f"""{_DIAGNOSIS}
    MERGE (action:Action {{id: row.action}})
    ON CREATE SET action += {{{_FROM_LOG}, provenance: 'trainwire.actions', name: row.name}}
    MERGE (diagnosis)-[:ADVISES {{action_id: row.action_id}}]->(action)"""


def record(graph: Graph, events: Sequence[Event]) -> None:
    """Uses one transaction, and another for feedback. Events outside TOPICS are ignored."""
    graph.write(_batch(events))
    record_feedback(graph, events)


def warmup_queries(graph: Graph) -> list[Callable[[], object]]:
    """Each runs one of `record`'s statements on no rows, so that Neo4j caches its plan."""
    return [partial(graph.run, f"UNWIND $rows AS row {statement}", rows=[]) for statement, _ in _batch([])]


def _batch(events: Sequence[Event]) -> Batch:
    runs = [event for event in events if isinstance(event, RunEvent)]
    # Neo4j may compare all of a statement's rows before it writes any, so the newest must come last.
    symptoms = sorted((event for event in events if isinstance(event, Symptom)), key=lambda event: event.revision)
    diagnoses = sorted((event for event in events if isinstance(event, Diagnosis)), key=lambda event: event.revision)
    described = sorted((event for event in runs if event.facts), key=lambda event: event.ts)
    algorithms = [
        {"run_id": e.run_id, "algorithm": e.algorithm, "framework": framework_named(e.framework or "")}
        for e in runs
        if e.algorithm
    ]
    exceptions = [
        {"event_id": _event_id(s), "stack_hash": s.stack_hash, "name": s.exception} for s in symptoms if s.stack_hash
    ]
    return [
        (_RUNS, [_run_row(event) for event in runs]),
        (_FACTS, [_facts_row(event) for event in described]),
        (_ALGORITHMS, algorithms),
        (_ENVIRONMENTS, [{"run_id": event.run_id, "env": event.env} for event in runs if event.env]),
        (_HOSTS, [{"run_id": event.run_id, "host": event.host[:MAX_KEY]} for event in runs if _is_on_host(event)]),
        (_SYMPTOMS, [symptom_row(symptom) for symptom in symptoms]),
        (_EXCEPTIONS, exceptions),
        (_DIAGNOSES, [diagnosis_row(diagnosis) for diagnosis in diagnoses]),
        (_FAILED_HOSTS, [{"incident_id": each} for each in {diagnosis.incident_id for diagnosis in diagnoses}]),
        (_ACTIONS, [_action_row(event) for event in events if isinstance(event, Action) and not event.playbook]),
    ]


def _is_on_host(event: RunEvent) -> bool:
    """`trainwire watch` and a command such as `srun` show the output of a job that runs elsewhere."""
    is_elsewhere = event.command[:2] == ["trainwire", "watch"] or STARTS_OTHER_NODES.search(" ".join(event.command))
    return event.kind == "start" and bool(event.host) and not is_elsewhere


def _run_row(event: RunEvent) -> Row:
    ended = event.kind == "end"
    status = end_status(event) if ended else None
    failed = status == "failed"
    facts = {
        "framework": framework_named(event.framework or ""),
        "algo": event.algorithm,
        "env": event.env,
        "seed": event.seed,
        "git_sha": event.git_sha,
        "provenance": event.host if event.kind == "start" else None,
        "command": event.command,
        "config": json.dumps(plain(event.config)) if event.config else None,
        "dropped": event.dropped or None,
    }
    known = {name: value for name, value in facts.items() if value not in (None, "", [])}
    return {
        "run_id": event.run_id,
        "facts": known | ({"exit_code": event.exit_code, "signal": event.signal} if failed else {}),
        "since": event.since or (event.ts if event.kind == "start" else None),
        "launch": launch_entry(event),
        "alive_ts": None if ended else event.ts,
        "end_ts": event.ts if ended else None,
        "failed_ts": event.ts if failed else None,
        "zero_exit_ts": event.ts if ended and event.exit_code == 0 else None,
        "stopped_ts": event.ts if status == "stopped" else None,
        # The processes under one `trainwire run` share its `since`, and stop with any exit code.
        "failed_since": event.since if failed else None,
        "stopped_since": None if event.stopped_ts is None else event.since,
    }


def _facts_row(event: RunEvent) -> Row:
    facts = RunFacts.from_json(event.facts)
    given: list[tuple[str, Mapping[str, Value]]] = [("environment", facts.environment), ("setting", facts.settings)]
    settings = {n: [n[:MAX_KEY], shown(v)[:MAX_KEY], kind] for kind, named in given for n, v in named.items()}
    packages = [[name[:MAX_KEY], version[:MAX_KEY]] for name, version in used_packages(facts).items()]
    return {
        "run_id": event.run_id,
        "ts": event.ts,
        "record": json.dumps(facts.to_json()),
        "script": facts.script[-4 * MAX_KEY :] or None,
        "is_baseline": facts.is_baseline,
        "packages": packages[:MAX_LINKS],
        "settings": [each for name, each in settings.items() if not is_routine(name)][:MAX_LINKS],
    }


def _event_id(symptom: Symptom) -> str:
    return derive_id(symptom.run_id, symptom.stream, symptom.name)


def symptom_row(symptom: Symptom) -> Row:
    """A LogEvent represents all the lines of one stream that show one symptom."""
    last_line = symptom.evidence[-1] if symptom.evidence else None
    facts = {
        "ts": symptom.ts,
        "level": "ERROR" if symptom.fatal else "WARNING",
        "message": last_line.text if last_line else "",
        "line": last_line.line if last_line else None,
        "file": symptom.source,
        "code": symptom.exception,
        "source": "log" if symptom.fatal or (last_line and last_line.line) else "metric",
        "provenance": symptom.source or symptom.stream,
        "confidence": symptom.strength,
        "revision": symptom.revision,
        "record": json.dumps(symptom.to_record()),
    }
    return {"run_id": symptom.run_id, "name": symptom.name, "event_id": _event_id(symptom), "facts": facts}


def diagnosis_row(diagnosis: Diagnosis) -> Row:
    top = diagnosis.faults[0] if diagnosis.status == "fault" and diagnosis.faults else None
    facts = {
        "ts": diagnosis.ts,
        "status": diagnosis.status,
        "fault": top.id if top else None,
        "confidence": top.confidence if top else 0.0,
        "signature": diagnosis.signature or None,
        "host": diagnosis.host[:MAX_KEY] or None,
        "revision": diagnosis.revision,
        "record": json.dumps(diagnosis.to_record()),
    }
    return {"run_id": diagnosis.run_id, "incident_id": diagnosis.incident_id, "facts": facts}


def _action_row(action: Action) -> Row:
    return {
        "run_id": action.run_id,
        "incident_id": action.incident_id,
        "action": f"{action.fault}/{action.name}",
        "name": action.name,
        "action_id": action.id,
    }


PRUNE_BATCH_RUNS = 200  # per transaction

_LAST_ACTIVITY = """reduce(last = 0.0,
    ts IN [run.alive_ts, run.end_ts] + [(run)-[:EMITS|HAS_DIAGNOSIS]->(part) | part.ts] |
    CASE WHEN ts > last THEN ts ELSE last END)"""


def last_activity(graph: Graph) -> dict[str, float]:
    """Each run's latest timestamp, on its own clock. Runs from ingested logs have claims, and are left out."""
    query = f"MATCH (run:TrainingRun) WHERE run.claims IS NULL RETURN run.run_id AS run_id, {_LAST_ACTIVITY} AS last"
    return {row["run_id"]: row["last"] for row in graph.read(query)}


def feedback_with_symptoms(graph: Graph, feedback: Iterable[Feedback], run_ids: Collection[str]) -> list[Feedback]:
    """The feedback on these runs that does not list its incident's symptoms yet, with the symptoms filled in.

    Weights depend on both, and after pruning a rebuilt graph would not find the symptoms in Kafka.
    """
    rows = graph.read(
        """UNWIND $run_ids AS run_id MATCH (n:Feedback {run_id: run_id}) WHERE size(n.symptoms) > 0
        RETURN DISTINCT run_id, n.incident_id AS incident_id, n.symptoms AS names""",
        run_ids=list(run_ids),
    )
    names = {(row["run_id"], row["incident_id"]): row["names"] for row in rows}
    relevant = [event for event in feedback if (event.run_id, event.incident_id) in names]
    done = {event.id for event in relevant if event.symptoms}
    missing = {event.id: event for event in relevant if event.id not in done}
    return [replace(event, symptoms=names[event.run_id, event.incident_id]) for event in missing.values()]


def remove_runs(graph: Graph, runs: Mapping[str, float]) -> None:
    """`runs` has each run's `last_activity`. A run that has been active since then is kept."""
    rows = [{"run_id": run_id, "last": last} for run_id, last in runs.items()]
    for start in range(0, len(rows), PRUNE_BATCH_RUNS):
        graph.run(
            f"""UNWIND $rows AS row MATCH (run:TrainingRun {{run_id: row.run_id}})
            WHERE run.claims IS NULL AND {_LAST_ACTIVITY} <= row.last
            FOREACH (part IN [(run)-[:EMITS|HAS_DIAGNOSIS]->(part) | part] | DETACH DELETE part) DETACH DELETE run""",
            rows=rows[start : start + PRUNE_BATCH_RUNS],
        )
    graph.run(
        """MATCH (n:Exception|Environment|Host|Symptom|Action|Algorithm|PackageVersion|Setting)
        WHERE n.edition IS NULL AND n.claims IS NULL AND n.extracted IS NULL
            AND NOT EXISTS { (n)-[r]-() WHERE type(r) <> 'SUPPORTS' OR r.extracted } DETACH DELETE n"""
    )
