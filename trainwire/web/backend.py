"""The clients and caches that the routes share. A route takes them as `backend: BackendDep`."""

from __future__ import annotations

import logging
import os
import threading
from collections import defaultdict
from typing import Annotated, Any

from fastapi import Depends, Request

from trainwire.diagnosis.catalogue import load_catalogue, user_paths
from trainwire.errors import TrainwireError
from trainwire.kafka.consumer import BatchReader
from trainwire.knowledge import explorer, queries, search
from trainwire.knowledge.explanations.llm import PlanWriter, configured_model
from trainwire.knowledge.fault_search import FaultSearch
from trainwire.knowledge.graph import Graph, GraphUnavailable
from trainwire.knowledge.queries import GraphFilter
from trainwire.remediation.actions.heartbeat import note_delivery, why_abandoned
from trainwire.remediation.actions.signing import Signer, load_key
from trainwire.schemas import Action
from trainwire.settings import Settings
from trainwire.web.comparison import TriageCache
from trainwire.web.index.runs import RunIndex
from trainwire.web.intake import AsyncPublisher, Intake
from trainwire.web.logs import RunLogs
from trainwire.web.rollouts import RolloutCache
from trainwire.web.semantic_search import SemanticSearch
from trainwire.web.series import SeriesCache

log = logging.getLogger(__name__)


class TopicCache:
    """All the events of a low-volume topic, by run. Its reader stays open, so a lookup is cheap."""

    def __init__(self, topic: str, settings: Settings) -> None:
        self._topic = topic
        self._settings = settings
        self._reader: BatchReader | None = None
        self._events: dict[str, dict[str, Any]] = defaultdict(dict)
        self._lock = threading.Lock()
        self.delivered: dict[str, float] = {}  # when each proposal was last sent

    def of(self, run_id: str) -> list[Any]:
        with self._lock:
            self._catch_up()
            return list(self._events.get(run_id, {}).values())

    def all(self) -> list[Any]:
        with self._lock:
            self._catch_up()
            return [event for events in self._events.values() for event in events.values()]

    def _catch_up(self) -> None:
        self._reader = self._reader or BatchReader(self._topic, settings=self._settings)
        for received in self._reader.drain():
            # The first event wins: a forged copy with the same id must not hide a signed step.
            self._events[received.event.run_id].setdefault(received.event.id, received.event)
            note_delivery(self.delivered, received.event, received.ts)

    def close(self) -> None:
        with self._lock:
            if self._reader:
                self._reader.close()


class Backend:
    """Shared state of the API. It connects lazily, so the API answers while Kafka or Neo4j is unavailable."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.catalogue = load_catalogue(user_paths(settings.home))
        self.graph = Graph(settings)  # blocks: use it from a plain `def` route, which runs in a thread
        self.publisher = AsyncPublisher(settings)
        self.intake = Intake(self.publisher)
        # More log readers would only contend for the GIL. With two, one long log blocks no other request.
        self.diagnose_slots = threading.Semaphore(2)
        self.index = RunIndex(settings)
        self.logs = RunLogs(self.index, self.graph)
        self.series = SeriesCache(self.index)
        self.rollouts = RolloutCache(self.index, settings)
        self.triage = TriageCache(self.graph, self.catalogue)
        self.actions = TopicCache("actions", settings)
        self.feedback = TopicCache("feedback", settings)
        self.semantic_search = SemanticSearch(self.catalogue, self.graph)
        self.faults = FaultSearch(self.catalogue.faults.values(), self.catalogue.rules.values(), search.load_aliases())
        self.plan_writer: PlanWriter | None = None
        self.plan_notices: list[str] = []
        try:
            if model := configured_model(os.environ):
                self.plan_writer = PlanWriter(model)
        except TrainwireError as error:  # a bad model setting must not stop the API
            self.plan_notices.append(str(error))
        self.warmed_up, self._closing = threading.Event(), threading.Event()
        threading.Thread(target=self._warm_up, name="warm-up", daemon=True).start()

    @property
    def signer(self) -> Signer:
        """Loaded on use, so that a bad key does not stop the API."""
        return Signer(load_key(self.settings.home))

    def why_abandoned(self, action: Action) -> str | None:
        return why_abandoned(action, self.settings.home, self.actions.delivered)

    def close(self) -> None:
        self._closing.set()
        self.index.close()
        for part in (self.plan_writer, self.semantic_search, self.actions, self.feedback, self.publisher, self.graph):
            if part:
                part.close()

    def _warm_up(self) -> None:
        """Compiles the patterns and plans the queries before the first request needs them."""
        self.catalogue.matcher.scan(b"")
        while not self._closing.is_set():
            try:
                _warm_up_graph(self.graph)
                return self.warmed_up.set()
            except TrainwireError as error:
                log.debug("waiting: %s", error)
                self._closing.wait(1)


def _warm_up_graph(graph: Graph) -> None:
    """Creates the indexes and runs each query once, because Neo4j takes up to a second to plan one."""
    # After an upgrade the processor adds constraints, and Neo4j can block for ever if an index is created meanwhile.
    if not graph.info().get("has_history") or graph.missing_schema():
        raise GraphUnavailable("the processors have not set the graph up yet")
    queries.ensure_index(graph)
    search.ensure_index(graph)
    graph.run("CALL db.awaitIndexes()")
    queries.active_runs(graph, GraphFilter(), "", 1)
    queries.active_runs(graph, GraphFilter(), "-", 1)
    queries.active_runs(graph, GraphFilter(), "", 1, need_attention=True)
    queries.active_runs(graph, GraphFilter(), "", 1, status="running")
    queries.run_versions(graph, queries.ids_to_triage(graph, GraphFilter(), "", 1))
    queries.filter_options(graph)
    queries.find_run(graph, "-")
    queries.find_diagnosis(graph, "-")
    queries.run_records(graph, ["-"])
    explorer.evidence_chain_rows(graph, "-", [], ["-"])
    explorer.expand(graph, "Fault:gpu-oom", GraphFilter(), 1)
    search.search(graph, "memory", GraphFilter(), 1, ["-"], ["-"])


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


BackendDep = Annotated[Backend, Depends(_backend)]
