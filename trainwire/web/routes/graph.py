"""The knowledge graph."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query

from trainwire.knowledge import explorer, queries, search
from trainwire.knowledge.explorer import Neighbourhood
from trainwire.knowledge.queries import FilterOptions
from trainwire.knowledge.search import SearchHit
from trainwire.web.access import READ
from trainwire.web.backend import BackendDep
from trainwire.web.models import NOT_FOUND, FilterDep

router = APIRouter(tags=["graph"], dependencies=[READ])


@router.get("/v1/graph/search")
def search_graph(
    q: Annotated[str, Query(min_length=1, max_length=500, examples=["out of memory"])],
    filters: FilterDep,
    backend: BackendDep,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> list[SearchHit]:
    """Nodes by name, alias or meaning, best first."""
    return search.search(backend.graph, q, filters, limit, backend.semantic_search.symptoms(q), backend.faults.named(q))


@router.get("/v1/graph/expand", responses=NOT_FOUND)
def expand_node(
    node: Annotated[str, Query(max_length=4000, examples=["Fault:gpu-oom"])],
    filters: FilterDep,
    backend: BackendDep,
    limit: Annotated[int, Query(ge=1, le=200)] = 30,
    offset: Annotated[int, Query(ge=0, le=10_000)] = 0,
) -> Neighbourhood:
    """A node, which comes first, and its neighbours: knowledge before the evidence of runs."""
    if (found := explorer.expand(backend.graph, node, filters, limit, offset)) is None:
        raise HTTPException(404, f"there is no node {node[:200]!r}: take an id from a search, such as Fault:gpu-oom")
    return found


@router.get("/v1/graph/filters")
def list_filters(backend: BackendDep) -> FilterOptions:
    """The frameworks, algorithms and versions that there are to filter by."""
    return queries.filter_options(backend.graph)
