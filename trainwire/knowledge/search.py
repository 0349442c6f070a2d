"""Searches nodes by name, by alias and by semantic similarity."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from neo4j.exceptions import ClientError

from trainwire.common.checked_yaml import as_text, list_of, map_of, read_checked
from trainwire.knowledge.explorer import GraphNode, node_filter_clause, node_from, node_projection
from trainwire.knowledge.fault_search import stem
from trainwire.knowledge.graph import KEYS, Graph, GraphUnavailable
from trainwire.knowledge.queries import GraphFilter

INDEX = "node_names"
# Evidence is not indexed: it would slow every write, and its lines would crowd out the other results.
_UNSEARCHED = ("LogEvent", "Diagnosis", "Feedback", "SourceFile", "GraphInfo", "PackageVersion", "Setting")
LABELS = [label for label in KEYS if label not in _UNSEARCHED]
FIELDS = ("name", "id", "run_id", "title", "type", "aliases", "text")
MAX_WORDS = 12
CANDIDATES = 2000  # fetched before a filter is applied

MatchKind = Literal["name", "alias", "meaning"]


@dataclass(frozen=True)
class SearchHit:
    """A node, and how it matched the query."""

    matched: MatchKind
    node: GraphNode


def ensure_index(graph: Graph) -> None:
    fields = ", ".join(f"n.{field}" for field in FIELDS)
    graph.run(f"CREATE FULLTEXT INDEX {INDEX} IF NOT EXISTS FOR (n:{'|'.join(LABELS)}) ON EACH [{fields}]")


def search(
    graph: Graph,
    text: str,
    filters: GraphFilter,
    limit: int,
    similar_symptoms: Sequence[str] = (),
    named_faults: Sequence[str] = (),
) -> list[SearchHit]:
    """`named_faults` come from `FaultSearch`, and `similar_symptoms` from semantic search, which ranks lowest."""
    words = _words(text)
    aliased = [
        name for name, aliases in load_aliases().items() if any(_matches_alias(words, alias) for alias in aliases)
    ]
    hits = [
        SearchHit("alias", node)
        for name in aliased[:3]
        for node in _fulltext_search(graph, name, filters, 10)
        if name in _names(node)
    ]
    named = f"UNWIND $ids AS id MATCH (n:Fault {{id: id}}) RETURN {node_projection('n')} AS node"
    faults = [node_from(row["node"], ()) for row in graph.read(named, ids=list(named_faults))] if named_faults else []
    hits += [SearchHit("name", node) for node in faults]
    for node in _fulltext_search(graph, text, filters, limit):
        by_alias = not _mentions(node, words) and "aliases" in node.properties
        hits.append(SearchHit("alias" if by_alias else "name", node))
    similar = f"""UNWIND $names AS name MATCH (s:Symptom {{name: name}})
        UNWIND COLLECT {{ MATCH (s)-[r:SUGGESTS_FAULT]->(f) RETURN f ORDER BY r.weight DESC LIMIT 1 }} + s AS n
        RETURN {node_projection("n")} AS node"""
    rows = graph.read(similar, names=list(similar_symptoms)) if similar_symptoms else []
    hits += [SearchHit("meaning", node_from(row["node"], filters.frameworks)) for row in rows]

    def rank(hit: SearchHit) -> tuple[int, bool]:
        is_exact = any(_words(name) == words for name in _names(hit.node))
        kind = 0 if is_exact else 1 if hit.matched == "alias" else 2 if hit.node.type in ("Fault", "TrainingRun") else 3
        return kind, hit.node.type == "VersionedDoc"

    best: dict[str, SearchHit] = {}
    for hit in sorted(hits, key=rank):
        best.setdefault(hit.node.id, hit)
    return list(best.values())[:limit]


def _fulltext_search(graph: Graph, text: str, filters: GraphFilter, limit: int) -> list[GraphNode]:
    """Every word must match, whole or as a prefix. Only letters and digits reach Lucene's parser."""
    words = [word[:60] for word in _words(text)[:MAX_WORDS]]
    if not words:
        return []
    # To the index, `learning_rate` and `torch.optim` are one word each.
    term = "({0}^3 OR {0}* OR {1}* OR /.*[_.]{1}.*/)"
    name = "_".join(words)
    try:
        rows = graph.read(
            f"""CALL db.index.fulltext.queryNodes('{INDEX}', $terms, {{limit: $candidates}}) YIELD node, score
            WHERE {node_filter_clause("node")}
            WITH node, score
            ORDER BY coalesce(toLower(node.name) = $name, false) DESC, node:Fault DESC, score DESC LIMIT $limit
            RETURN {node_projection("node")} AS node""",
            terms=f"({' AND '.join(term.format(word, stem(word)) for word in words)}) OR name:{name}^50",
            name=name,
            candidates=CANDIDATES if any(filters.parameters.values()) else 10 * limit,
            limit=limit,
            **filters.parameters,
        )
    except ClientError as error:
        if "no such fulltext" not in str(error):
            raise
        ensure_index(graph)
        raise GraphUnavailable("the search index is being built: try again") from error
    return [node_from(row["node"], filters.frameworks) for row in rows]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())


def _matches_alias(words: list[str], alias: str) -> bool:
    typed, whole = " ".join(words), " ".join(_words(alias))
    return typed == whole or (len(typed) >= 5 and whole.startswith(typed))


def _names(node: GraphNode) -> list[str]:
    return [node.name, *(str(node.properties[key]) for key in ("name", "id") if key in node.properties)]


def _mentions(node: GraphNode, words: list[str]) -> bool:
    text = " ".join([*_names(node), str(node.properties.get("text", ""))]).lower()
    return all(word in text or stem(word) in text for word in words)


@cache
def load_aliases() -> dict[str, list[str]]:
    return read_checked(Path(__file__).with_name("aliases.yaml"), map_of(as_text, list_of(as_text)))
