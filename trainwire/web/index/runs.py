"""The indexes of all topics, kept current in the background."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from trainwire.errors import TrainwireError
from trainwire.kafka.spans import INDEXED, RunSpans
from trainwire.settings import Settings
from trainwire.web.index.copies import RunCopy
from trainwire.web.index.topic import TopicIndex

INTERVAL_S = 3.0
CATCH_UP_S = 0.25  # that a request waits for the newest events

log = logging.getLogger(__name__)


class RunIndex:
    """Finds one run's events. It connects on first use."""

    def __init__(self, settings: Settings) -> None:
        self.topics = {topic: TopicIndex(topic, settings) for topic in INDEXED}
        self._closing = threading.Event()
        threading.Thread(target=self._follow, name="index", daemon=True).start()

    @property
    def deletions(self) -> int:
        """Rises when events leave the index. What was computed from it before may then be out of date."""
        return sum(index.deletions for index in self.topics.values())

    def spans(self, topic: str, run_id: str) -> RunSpans:
        self.topics[topic].update(CATCH_UP_S)
        return self.topics[topic].spans(run_id.encode(errors="replace"))

    @contextmanager
    def copy(self, topic: str, run_id: str) -> Iterator[tuple[RunCopy, bool]]:
        """A run's logs or metrics, and whether they are all that Kafka has."""
        index = self.topics[topic]
        is_current = index.update(CATCH_UP_S)
        with index.reading() as db:
            yield RunCopy(db, index.decoder.codec, topic, run_id.encode(errors="replace")), is_current

    def close(self) -> None:
        self._closing.set()
        for index in self.topics.values():
            index.close()

    def _follow(self) -> None:
        is_current, log_once = True, cache(log.warning)
        while not self._closing.wait(INTERVAL_S if is_current else 0):
            is_current = True
            for topic, index in self.topics.items():
                try:
                    is_current &= self._closing.is_set() or index.update(CATCH_UP_S)
                except ConnectionError:  # Kafka starts later, and its outages are reported elsewhere
                    break
                except TrainwireError as error:
                    log_once("cannot index %s: %s", topic, str(error))
