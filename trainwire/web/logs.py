"""Pages of a stored run's log."""

from __future__ import annotations

from dataclasses import replace

from trainwire.diagnosis.log_query import LogPage, LogQuery, read_page
from trainwire.knowledge import queries
from trainwire.knowledge.graph import Graph
from trainwire.web.index.runs import RunIndex

MAX_DIAGNOSES = 20


class RunLogs:
    """Several streams may have a line of one number. Unless the query says which, it is the one that evidence cites."""

    def __init__(self, index: RunIndex, graph: Graph) -> None:
        self._index, self._graph = index, graph

    def page(self, run_id: str, query: LogQuery) -> LogPage:
        if query.around is not None and not (query.quote or query.stream):
            query = replace(query, quote=self._quote(run_id, query.around, query.source))
        with self._index.copy("logs", run_id) as (log, is_current):
            page = read_page(log, query)
        return replace(page, complete=page.complete and is_current)

    def _quote(self, run_id: str, line: int, source: str | None) -> str:
        for diagnosis in queries.recent_diagnoses(self._graph, run_id, None, None, MAX_DIAGNOSES):
            for item in [*(item for fault in diagnosis.faults for item in fault.evidence), *diagnosis.worth_reading]:
                if item.line == line and source in (None, item.source):
                    return item.text
        return ""
