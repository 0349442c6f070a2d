"""Retrieves what a plan is built from: the related faults, the run's context, and similar incidents."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from trainwire.diagnosis.incidents import incidents
from trainwire.diagnosis.model import FRAMEWORKS, UNEXPLAINED, Fault
from trainwire.diagnosis.similarity import is_plain_bug
from trainwire.knowledge import queries
from trainwire.knowledge.explanations.context import RunContext, gpu_count, resource_usage, settings_of
from trainwire.knowledge.explanations.plan import SimilarRun
from trainwire.knowledge.graph import Graph, Row
from trainwire.schemas import Diagnosis, Feedback, Symptom

HOPS = 2  # along LEADS_TO, from a fault back to its possible causes
UPSTREAM_SHARE = 0.3  # the share of a fault's confidence that is divided among its upstream faults
SIMILARITY_CONFIDENCE = 0.2  # for a fault found only by semantic search, times the symptom's weight
ERRORS_LOOKED_UP = 2


@dataclass(frozen=True, kw_only=True)
class RetrievedFault:
    """A candidate fault, and how it was found."""

    fault: Fault
    confidence: float
    found_by: Literal["evidence", "meaning", "graph"]
    symptoms: Sequence[str] = ()  # the run's that suggest it
    leads_to: str | None = None  # if found by the graph: the diagnosed fault that it can cause
    explained: bool = False  # the diagnosis considers it an effect of another fault


@dataclass(frozen=True, kw_only=True)
class Retrieval:
    """The input of the planner."""

    diagnosis: Diagnosis
    context: RunContext
    faults: Sequence[RetrievedFault]  # the diagnosis's first, in its order
    similar_runs: Sequence[SimilarRun]  # most similar first; includes this incident if one of its fixes has feedback


def retrieve(
    graph: Graph,
    diagnosis: Diagnosis,
    similar_symptoms: Callable[[str], Sequence[str]],
    feedback: Sequence[Feedback],
    peaks: Mapping[str, float],
) -> Retrieval:
    """`similar_symptoms` is the semantic search. `peaks` are as `context.resource_usage` takes them."""
    records = queries.run_records(graph, [diagnosis.run_id])
    seen = incidents(symptom for record in records for symptom in record.symptoms).get(diagnosis.incident_id, [])
    symptoms = [symptom for symptom in seen if symptom.strength > 0]
    faults = _expand(
        graph, diagnosis, {symptom.name for symptom in symptoms}, _semantic_matches(symptoms, similar_symptoms)
    )
    suspected = [
        candidate.fault.id for candidate in faults if candidate.found_by != "graph" and not candidate.explained
    ]
    return Retrieval(
        diagnosis=diagnosis,
        context=_context(graph, diagnosis, symptoms, peaks),
        faults=faults,
        similar_runs=similar_runs(graph, diagnosis, suspected, symptoms, feedback),
    )


def _semantic_matches(symptoms: Sequence[Symptom], similar_symptoms: Callable[[str], Sequence[str]]) -> set[str]:
    """Looks up the errors that no pattern or detector has matched."""
    errors = dict.fromkeys(s.evidence[-1].text for s in symptoms if s.name == UNEXPLAINED and s.evidence)
    unknown = [text for text in errors if not is_plain_bug(text)][:ERRORS_LOOKED_UP]
    return {name for text in unknown for name in similar_symptoms(text)}


def _expand(graph: Graph, diagnosis: Diagnosis, shown: set[str], resembled: set[str]) -> list[RetrievedFault]:
    """Symptom → Fault → (RootCause, Check, Action, VersionedDoc), and the same for upstream faults.

    Fixes come in the catalogue's order, because the planner weights outcomes itself, by the similarity of their runs.
    """
    listed = {fault.id: fault for fault in diagnosis.faults}
    rows = graph.read(
        f"""CALL {{
            UNWIND $listed AS id MATCH (f:Fault {{id: id}}) RETURN f, 0 AS way, 0.0 AS share
            UNION ALL
            UNWIND $resembled AS name MATCH (:Symptom {{name: name}})-[link:SUGGESTS_FAULT]->(f)
            RETURN f, 1 AS way, link.weight AS share
            UNION ALL
            MATCH path = (:Fault {{id: $likeliest}})<-[:LEADS_TO*1..{HOPS}]-(f)
            RETURN f, 2 AS way,
                reduce(left = 1.0, n IN nodes(path)[..-1] | left * $unseen / COUNT {{ (n)<-[:LEADS_TO]-() }}) AS share
        }}
        WITH f, way, share ORDER BY way, share DESC
        WITH f, head(collect([way, share])) AS best
        RETURN {queries.FAULT_COLUMNS}, best,
            [(s)-[:SUGGESTS_FAULT]->(f) WHERE s.name IN $shown | s.name] AS symptoms,
            COLLECT {{ MATCH (f)-[r:MITIGATED_BY]->(n) WHERE n.text IS NOT NULL
                RETURN properties(n) ORDER BY coalesce(r.curated, r.priority) }} AS actions
        ORDER BY id""",
        listed=list(listed),
        likeliest=next(iter(listed), ""),
        resembled=sorted(resembled),
        shown=sorted(shown),
        unseen=UPSTREAM_SHARE,
    )
    candidate = {row["id"]: _retrieved_fault(row, diagnosis) for row in rows}
    return [candidate.pop(fault_id) for fault_id in listed if fault_id in candidate] + list(candidate.values())


def _retrieved_fault(row: Row, diagnosis: Diagnosis) -> RetrievedFault:
    (way, share), symptoms = row.pop("best"), sorted(row.pop("symptoms"))
    actions = [queries.remedy_from(action) for action in row.pop("actions")]
    fault = Fault(**row, actions=actions)
    if way == 1:
        return RetrievedFault(fault=fault, confidence=SIMILARITY_CONFIDENCE * share, found_by="meaning")
    if way == 2:
        top = diagnosis.faults[0]
        return RetrievedFault(fault=fault, confidence=top.confidence * share, found_by="graph", leads_to=top.id)
    ranked = next(each for each in diagnosis.faults if each.id == fault.id)
    return RetrievedFault(
        fault=fault,
        confidence=ranked.confidence,
        found_by="evidence",
        symptoms=symptoms,
        explained=ranked.caused_by is not None and ranked is not diagnosis.faults[0],
    )


def _context(graph: Graph, diagnosis: Diagnosis, symptoms: Sequence[Symptom], peaks: Mapping[str, float]) -> RunContext:
    rows = graph.read(
        """MATCH (run:TrainingRun {run_id: $run_id})
        RETURN run {.framework, .config, .command, .start_ts} AS run, COLLECT {
            MATCH (algorithm:Algorithm)-[:USES_COMPONENT]->(component) WHERE algorithm.name = toUpper(run.algo)
            RETURN DISTINCT [algorithm.name, component.name] } AS parts""",
        run_id=diagnosis.run_id,
    )
    run, parts = (rows[0]["run"], rows[0]["parts"]) if rows else ({}, [])
    in_use = {run.get("framework"), *(name for symptom in symptoms for name in symptom.frameworks)}
    # The graph keeps the latest attempt's config, which says nothing of an earlier attempt's fault.
    restarted = (run.get("start_ts") or 0) > diagnosis.ts
    return RunContext(
        frameworks=[name for name in FRAMEWORKS if name in in_use],
        algorithm=parts[0][0] if parts else None,
        components=sorted(component for _, component in parts),
        settings={} if restarted else settings_of(json.loads(run.get("config") or "{}"), run.get("command") or []),
        gpus=gpu_count(peaks),
        resource_usage=resource_usage(peaks),
    )


MAX_COMPARED = 100  # the newest incidents, and as many again of the newest that have feedback

# What each thing in common adds to the similarity. They sum to 1.
SAME_FAULT, SAME_SYMPTOMS, SAME_STACK = 0.35, 0.2, 0.1
SAME_FACT = {"framework": 0.1, "algorithm": 0.1, "environment": 0.1, "commit": 0.05}
_INCIDENT_FIELDS = ("run_id", "incident_id", "ts", "fault", "facts", "symptoms", "has_same_stack", "actions")


def similar_runs(
    graph: Graph, diagnosis: Diagnosis, faults: Sequence[str], symptoms: Sequence[Symptom], feedback: Sequence[Feedback]
) -> list[SimilarRun]:
    # The latest feedback on each action wins, so a replayed event counts once and a correction holds.
    latest_feedback: dict[str, dict[str | None, Feedback]] = defaultdict(dict)
    for event in sorted((event for event in feedback if event.fault in faults), key=lambda event: -event.ts):
        latest_feedback[event.incident_id].setdefault(event.action_id, event)
    # One row of lists: the driver takes several times as long to read a row for each incident, or maps.
    (read,) = graph.read(
        """CALL {
            UNWIND $faults AS fault
            CALL { WITH fault MATCH (d:Diagnosis) WHERE d.fault = fault AND d.ts IS NOT NULL
                RETURN d ORDER BY d.ts DESC LIMIT $limit }
            RETURN d ORDER BY d.ts DESC LIMIT $limit
            UNION UNWIND $judged AS id MATCH (d:Diagnosis {incident_id: id}) RETURN d
        }
        MATCH (run:TrainingRun)-[:HAS_DIAGNOSIS]->(d)
        RETURN collect([run.run_id, d.incident_id, d.ts, d.fault,
            [run.framework, toUpper(run.algo), run.env, run.git_sha],
            COLLECT { MATCH (run)-[:EMITS]->(e)-[:INDICATES]->(s) WHERE e.confidence > 0 RETURN DISTINCT s.name },
            size($stacks) > 0 AND EXISTS { (run)-[:EMITS]->()-[:RAISED]->(x) WHERE x.stack_hash IN $stacks },
            COLLECT { MATCH (d)-[advice:ADVISES]->(action) WHERE d.incident_id IN $judged
                RETURN [advice.action_id, action.name] }]) AS incidents""",
        stacks=[symptom.stack_hash for symptom in symptoms if symptom.stack_hash],
        faults=list(faults),
        judged=[diagnosis.incident_id, *list(latest_feedback)[:MAX_COMPARED]],
        limit=MAX_COMPARED,
    )
    rows = [dict(zip(_INCIDENT_FIELDS, values, strict=True)) for values in read["incidents"]]
    own: list[str | None] = next((row["facts"] for row in rows if row["incident_id"] == diagnosis.incident_id), [])
    found = []
    for row in rows:
        by_action = latest_feedback.get(row["incident_id"], {})
        # Skip a diagnosis that was marked wrong. A recovered one no longer names its fault.
        fault = row["fault"] or next((event.fault for event in by_action.values()), "")
        wrong = None in by_action and by_action[None].success != (by_action[None].fault == fault)
        if fault in faults and row["ts"] is not None and not wrong:
            advised = dict(row["actions"])
            tried = (event for event in reversed(by_action.values()) if event.action_id and event.fault == fault)
            outcomes = {name: e.success for e in tried if (name := e.remedy or advised.get(e.action_id))}
            similarity, shares = _compare(row, own, symptoms, diagnosis.run_id)
            found.append(
                SimilarRun(
                    run_id=row["run_id"],
                    incident_id=row["incident_id"],
                    ts=row["ts"],
                    fault=fault,
                    similarity=round(similarity, 2),
                    shares=shares,
                    cured_by=sorted(name for name, helped in outcomes.items() if helped),
                    not_cured_by=sorted(name for name, helped in outcomes.items() if not helped),
                )
            )
    return sorted(found, key=lambda run: (-run.similarity, -run.ts, run.incident_id))


def _compare(row: Row, own: list[str | None], symptoms: Sequence[Symptom], run_id: str) -> tuple[float, list[str]]:
    if row["run_id"] == run_id:
        return 1.0, ["run"]
    ours, theirs = {symptom.name for symptom in symptoms}, set(row["symptoms"])
    facts = zip(SAME_FACT.items(), own, row["facts"], strict=False)
    shares = {name: weight for (name, weight), mine, other in facts if mine and mine == other}
    if common := ours & theirs:
        shares["symptoms"] = SAME_SYMPTOMS * len(common) / len(ours | theirs)
    if row["has_same_stack"]:
        shares["traceback"] = SAME_STACK
    return SAME_FAULT + sum(shares.values()), list(shares)
