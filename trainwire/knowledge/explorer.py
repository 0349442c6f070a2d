"""Subgraphs for the page's graph view: a node's neighbours, and the evidence chain of a diagnosis."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from trainwire.diagnosis.incidents import incidents
from trainwire.diagnosis.logs.lines import parse_line
from trainwire.diagnosis.model import Remedy, Subgraph
from trainwire.knowledge.graph import KEYS, Graph, Row, key_pattern, node_id, parse_id
from trainwire.knowledge.queries import GraphFilter, RunRecord, matching_run_ids, run_filter_clause
from trainwire.schemas import Diagnosis, Symptom
from trainwire.schemas.events import derive_id

_INTERNAL = ("claims", "config", "edition", "embedded", "embedding", "examples", "launches", "pattern", "record")


@dataclass(frozen=True, kw_only=True)
class GraphNode:
    """A node as the API returns it."""

    id: str  # its type and its key, as in "Fault:gpu-oom"
    type: str
    name: str
    degree: int
    properties: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class GraphEdge:
    """A relation as the API returns it."""

    source: str
    target: str
    type: str
    weight: float | None  # 0 to 1, where the relation has a weight, a confidence or a priority


@dataclass(frozen=True, kw_only=True)
class Neighbourhood:
    """A subgraph to draw."""

    nodes: list[GraphNode]
    edges: list[GraphEdge]
    more: bool = False  # the limit left neighbours out


def node_filter_clause(node: str) -> str:
    """Evidence is filtered by its run. A node with no framework, algorithm or version always matches."""
    return f"""CASE
        WHEN coalesce($framework, $algorithm, $version) IS NULL THEN true
        WHEN {node}:TrainingRun THEN {run_filter_clause(node)}
        WHEN {node}:LogEvent OR {node}:Diagnosis
            THEN EXISTS {{ ({node})<-[:EMITS|HAS_DIAGNOSIS]-(its) WHERE {run_filter_clause("its")} }}
        ELSE coalesce(CASE WHEN {node}:Framework THEN {node}.name ELSE {node}.framework END = $framework, true)
            AND coalesce(NOT {node}:Algorithm OR toLower({node}.name) = $algorithm, true)
            AND coalesce({node}.version = $version, true) END"""


def node_projection(node: str) -> str:
    """Cypher for the row that `node_from` takes. It leaves out vectors and stored records."""
    blanked = ", ".join(f"{name}: null" for name in _INTERNAL)
    return f"{{labels: labels({node}), degree: COUNT {{ ({node})--() }}, properties: {node} {{.*, {blanked}}}}}"


def node_from(row: Row, frameworks: Collection[str | None]) -> GraphNode:
    """An action's text is the variant for the given frameworks, as in a diagnosis."""
    label = next((label for label in row["labels"] if label in KEYS), "".join(row["labels"][:1]))
    properties = {name: _json_value(value) for name, value in row["properties"].items() if value is not None}
    if label == "Action":
        wordings = json.loads(properties.pop("frameworks", "{}"))
        remedy = Remedy(name="", text=properties.get("text", ""), frameworks=wordings)
        properties["text"] = remedy.text_for(list(filter(None, frameworks)))
    keys = [str(properties.get(key, "")) for key in KEYS.get(label, ("name",))]
    names = (properties.get(name) for name in ("title", "name", "message", "fault", "status") if label != "TrainingRun")
    name = str(next(filter(None, names), keys[0]))
    return GraphNode(
        id=node_id(label, *keys),
        type=label,
        name=parse_line(0, name).body.strip() or name if label == "LogEvent" else name,
        degree=row["degree"],
        properties=properties,
    )


def _json_value(value: Any) -> Any:
    """A user's own Cypher may have stored a date or a point."""
    if isinstance(value, list):
        return [_json_value(item) for item in value]
    return value if isinstance(value, str | int | float) else str(value)


def edge_between(source: GraphNode, kind: str, target: GraphNode, properties: Row) -> GraphEdge:
    weight = properties.get("weight", properties.get("confidence"))
    if kind == "INDICATES":
        weight = source.properties.get("confidence")
    elif weight is None and properties.get("priority"):
        weight = round(1 / properties["priority"], 3)
    return GraphEdge(source=source.id, target=target.id, type=kind, weight=weight)


# These grow with every run (one symptom may have 100,000), so they are listed after curated relations.
HISTORY_RELATIONS = (
    "HAS_DIAGNOSIS", "EMITS", "INDICATES", "RAISED", "ADVISES", "RUNS_ALGO", "USES_ENV", "FAILED_ON", "RAN_ON",
)  # fmt: skip
RELATION_ORDER = ("MITIGATED_BY", "HAS_ROOT_CAUSE", "DIAGNOSE_BY", "REVEALS", "SUGGESTS_FAULT", "DESCRIBES")
HUB_DEGREE = 2000
MAX_EVIDENCE = 6
MAX_ACTIONS = 4

_OF_RUNS = "UNWIND $runs AS id MATCH (:TrainingRun {run_id: id})-[:EMITS|HAS_DIAGNOSIS*0..1]->(m) WITH DISTINCT n, m"


def expand(graph: Graph, identity: str, filters: GraphFilter, limit: int, offset: int = 0) -> Neighbourhood | None:
    """The node, then its neighbours. History is not sorted, so its size does not slow the first page."""
    if (parsed := parse_id(identity)) is None:
        return None
    label, keys = parsed
    found = graph.read(
        f"""MATCH (n:{key_pattern(label, "$keys")})
        RETURN elementId(n) AS element, {node_projection("n")} AS node,
            COLLECT {{ CALL db.relationshipTypes() YIELD relationshipType RETURN relationshipType }} AS kinds""",
        keys=keys,
    )
    if not found:
        return None
    knowledge = sorted(kind for kind in found[0]["kinds"] if kind not in HISTORY_RELATIONS and kind.isidentifier())
    # A filter may reject most of a hub's history. If few runs match, it is faster to start from them.
    runs = matching_run_ids(graph, filters) if found[0]["node"]["degree"] > HUB_DEGREE else None
    branches = [
        f"""WITH n MATCH (n)-[r:{"|".join(knowledge or RELATION_ORDER)}]-(m)
        RETURN r, m ORDER BY coalesce($ranks[type(r)], 9), r.weight DESC, r.priority, elementId(r)""",
        f"WITH n {'' if runs is None else _OF_RUNS} MATCH (n)-[r:{'|'.join(HISTORY_RELATIONS)}]-(m) RETURN r, m",
    ]
    rows = graph.read(
        f"""MATCH (n) WHERE elementId(n) = $element
        CALL {{ {" UNION ALL ".join(branches)} }}
        WITH n, r, m WHERE {node_filter_clause("m")}
        WITH n, r, m SKIP $offset LIMIT $limit
        RETURN {node_projection("m")} AS node, type(r) AS kind, properties(r) AS own, startNode(r) = n AS outgoing""",
        element=found[0]["element"],
        ranks={kind: rank for rank, kind in enumerate(RELATION_ORDER)},
        runs=runs,
        offset=offset,
        limit=limit + 1,
        **filters.parameters,
    )
    frameworks = filters.frameworks
    centre = node_from(found[0]["node"], frameworks)
    nodes, edges = {centre.id: centre}, []
    for row in rows[:limit]:
        other = node_from(row["node"], frameworks)
        nodes.setdefault(other.id, other)
        source, target = (centre, other) if row["outgoing"] else (other, centre)
        edges.append(edge_between(source, row["kind"], target, row["own"]))
    return Neighbourhood(nodes=list(nodes.values()), edges=edges, more=len(rows) > limit)


def evidence_chain(graph: Graph, run: RunRecord, diagnosis: Diagnosis, subgraph: Subgraph) -> Neighbourhood:
    """Run → evidence → symptoms → the listed faults → the likeliest fault's actions."""
    symptoms = strongest_symptoms(incidents(run.symptoms).get(diagnosis.incident_id, []), subgraph)
    drawn = _quoted_symptoms(symptoms, diagnosis)[:MAX_EVIDENCE]
    rows = evidence_chain_rows(graph, run.run_id, drawn, [fault.id for fault in diagnosis.faults])
    frameworks = {run.framework, *(name for symptom in symptoms for name in symptom.frameworks)}
    nodes: dict[str, GraphNode] = {}
    edges = []
    for row in rows:
        source, target = node_from(row["source"], frameworks), node_from(row["target"], frameworks)
        nodes |= {source.id: source, target.id: target}
        edges.append(edge_between(source, row["kind"], target, row["own"]))
    return Neighbourhood(nodes=list(nodes.values()), edges=edges, more=len(symptoms) > len(drawn))


def evidence_chain_rows(graph: Graph, run_id: str, symptoms: Sequence[Symptom], faults: list[str]) -> list[Row]:
    return graph.read(
        f"""CALL {{
            UNWIND $events AS id MATCH (:LogEvent {{event_id: id}})-[r:EMITS|INDICATES]-() RETURN r
            UNION UNWIND $symptoms AS name MATCH (:Symptom {{name: name}})-[r:SUGGESTS_FAULT]->(f)
                WHERE f.id IN $faults RETURN r
            UNION UNWIND $faults AS id MATCH (:Fault {{id: id}})-[r:LEADS_TO]->(f) WHERE f.id IN $faults RETURN r
            UNION MATCH (:Fault {{id: $faults[0]}})-[r:MITIGATED_BY]->() RETURN r ORDER BY r.priority LIMIT $actions
        }}
        WITH r, startNode(r) AS a, endNode(r) AS b
        RETURN {node_projection("a")} AS source, type(r) AS kind, properties(r) AS own,
            {node_projection("b")} AS target""",
        events=[derive_id(run_id, symptom.stream, symptom.name) for symptom in symptoms],
        symptoms=[symptom.name for symptom in symptoms],
        faults=faults,
        actions=MAX_ACTIONS,
    )


def strongest_symptoms(symptoms: list[Symptom], subgraph: Subgraph) -> list[Symptom]:
    """One error often matches a symptom and several hints. Keeps the strongest match for each error."""

    def support(symptom: Symptom) -> float:
        return symptom.strength * max((link.weight for link in subgraph.links.get(symptom.name, ())), default=0.0)

    best: dict[object, Symptom] = {}
    for symptom in sorted((s for s in symptoms if s.strength > 0), key=support, reverse=True):
        best.setdefault((symptom.stream, *symptom.evidence[-1:]), symptom)
    return list(best.values())


def _quoted_symptoms(symptoms: list[Symptom], diagnosis: Diagnosis) -> list[Symptom]:
    """The symptoms that the diagnosis quotes, in its order, once each however many ranks show them."""
    quoted = [item.text for fault in diagnosis.faults for item in fault.evidence]
    quoted += [item.text for item in diagnosis.worth_reading]

    def place(symptom: Symptom) -> int:
        return min((quoted.index(item.text) for item in symptom.evidence if item.text in quoted), default=len(quoted))

    first: dict[str, Symptom] = {}
    for symptom in sorted(symptoms, key=lambda symptom: (place(symptom), symptom.ts)):
        first.setdefault(symptom.name, symptom)
    return [symptom for symptom in first.values() if place(symptom) < len(quoted)] or list(first.values())
