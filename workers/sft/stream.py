"""The SFT worker's use of Kafka: it reads samples.

No offset is committed to Kafka. They are saved in the checkpoint, atomically with the weights, so after a crash
both return to the same point and every sample is trained on exactly once.
"""

from __future__ import annotations

import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from trainwire.kafka.blobs import BlobStore, pack
from trainwire.kafka.config import BrokerUnavailable
from trainwire.kafka.consumer import BatchReader, Received
from trainwire.kafka.producer import EventWriter
from trainwire.schemas import DeadLetter
from trainwire.schemas.topics import TOPICS
from trainwire.training.language.conversations import BadExample
from trainwire.training.language.examples import TokenSequence
from trainwire.training.settings import setting

DEDUPLICATION_WINDOW = 100_000  # ids of the latest samples, kept to detect duplicates

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StreamSettings:
    """How long the worker waits for samples."""

    max_wait: float = setting(5.0, "seconds to wait for a full batch before training on a part of one", above=0)
    idle_timeout: float | None = setting(None, "stop once no sample has come for this many seconds", above=0)


class SampleStream:
    """A run's samples as the SFT loop's source. The first rank reads; SIGTERM or Ctrl-C ends it after the step."""

    def __init__(
        self, run_id: str, encode: Callable[[Mapping[str, Any]], list[TokenSequence]], settings: StreamSettings
    ) -> None:
        self._run_id, self._encode, self._settings = run_id, encode, settings
        self._is_first = PartialState().is_main_process
        self._counts = dict.fromkeys(("trained", "repeated", "invalid", "unreadable", "expired"), 0)
        self._recent: deque[str] = deque()
        self._seen: set[str] = set()
        self._stopping = self._is_unavailable = False
        self._idle_since: float | None = None
        self._stack = ExitStack()

    def __enter__(self) -> SampleStream:
        if self._is_first:
            self._writer = EventWriter()
            self._reader = self._stack.enter_context(BatchReader("samples", run_id=self._run_id))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def counts(self) -> dict[str, int]:
        """What became of every sample read, over all restarts."""
        counts = dict(self._counts)
        if self._is_first:
            counts["unreadable"] += self._reader.unreadable
            counts["expired"] += self._reader.expired
        return {f"samples_{name}": count for name, count in counts.items()}

    def open(self, size: int, position: Any) -> None:
        self._size = size
        if position and self._is_first:
            self._reader.seek(position["offsets"])
            self._counts = {name: position["counts"][f"samples_{name}"] for name in self._counts}
            self._recent, self._seen = deque(position["recent"]), set(position["recent"])
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._stack.callback(signal.signal, number, signal.signal(number, self._stop))

    def position(self) -> dict[str, Any]:
        return {"offsets": self._reader.offsets, "counts": self.counts(), "recent": list(self._recent)}

    def take(self) -> list[TokenSequence] | None:
        batch: list[TokenSequence] | None = broadcast_object_list([self._gather() if self._is_first else None])[0]
        return batch

    def with_retry(self, action: Callable[[], None]) -> None:
        """Try again while Kafka is unavailable, unless the worker has been told to stop."""
        while True:
            try:
                return action()
            except BrokerUnavailable as error:
                if self._stopping:
                    raise
                self._warn_unavailable(error)
                time.sleep(0.5)

    def _warn_unavailable(self, error: BrokerUnavailable) -> None:
        if not self._is_unavailable:
            _log.warning("%s; waiting for it", error)
        self._is_unavailable = True

    def _stop(self, number: int, frame: object) -> None:
        if self._stopping and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._stopping = True

    def _gather(self) -> list[TokenSequence] | None:
        """Never reads ahead: the reader's offsets must cover what is trained on, and no more."""
        batch: list[TokenSequence] = []
        started, idle_timeout = time.monotonic(), self._settings.idle_timeout
        self._idle_since = self._idle_since or started
        while len(batch) < self._size and not self._stopping:
            arrived = self._poll(self._size - len(batch))
            for received in arrived:
                batch += self._accept(received)
            now = time.monotonic()
            if arrived or self._is_unavailable:
                self._idle_since = now
            elif idle_timeout and now - self._idle_since > idle_timeout and self._is_at_end():
                break
            if now - started > self._settings.max_wait and len(batch) < self._size:
                return batch
        if len(batch) >= self._size:
            self._idle_since = None  # the time that the step takes is not idle
        return batch or None

    def _poll(self, count: int) -> list[Received]:
        try:
            arrived = self._reader.poll(count, timeout=0.2)
        except BrokerUnavailable as error:
            self._warn_unavailable(error)
            return []
        self._is_unavailable = False
        return arrived

    def _is_at_end(self) -> bool:
        """The worker is not idle while it skips other runs' samples, or while Kafka is unavailable."""
        try:
            ends = self._reader.end_offsets()
        except BrokerUnavailable as error:
            self._warn_unavailable(error)
            return False
        return all(self._reader.offsets.get(number, end) >= end for number, end in ends.items())

    def _accept(self, received: Received) -> list[TokenSequence]:
        sample = received.event
        if sample.id in self._seen:
            self._counts["repeated"] += 1
            return []
        try:
            sequences = self._encode(sample.payload)
        except BadExample as error:
            self._dead_letter(received, f"the sample {sample.sample_id!r} is not an example: {error}")
            return []  # and not remembered, so that it can be corrected and sent again
        self._counts["trained"] += 1
        self._seen.add(sample.id)
        self._recent.append(sample.id)
        if len(self._recent) > DEDUPLICATION_WINDOW:
            self._seen.remove(self._recent.popleft())
        return sequences

    def _dead_letter(self, received: Received, reason: str) -> None:
        _log.warning("%s; it goes to dead-letters", reason)
        self._counts["invalid"] += 1
        letter = DeadLetter(
            run_id=self._run_id,
            ts=time.time(),
            source_topic=TOPICS["samples"].kafka_name,
            partition=received.partition,
            offset=received.offset,
            reason=reason[:2000],
            payload=pack(received.event, BlobStore()),
        )
        self._writer.send(letter)
        self._writer.flush()
