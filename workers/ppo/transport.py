"""How a learner reaches its actors: through Kafka, or in process when there is no broker."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Protocol

from trainwire.common.atomic import atomic_write
from trainwire.kafka.blobs import BlobStore
from trainwire.kafka.consumer import BatchReader, Received
from trainwire.kafka.producer import EventWriter
from trainwire.kafka.redact_events import redact_event
from trainwire.schemas import Event, Policy
from trainwire.schemas.codec import Codec, encode
from trainwire.training.ppo.recipe import INDEX_KEY
from trainwire.workers.lease import broker_unavailable_reason
from trainwire.workers.ppo.actor import ActorPool, RolloutWorker, poll_with_retry

KEPT_POLICIES = 4  # an actor that misses one takes the newest, so this only spares it a second try
NO_PARTITION = -1

_log = logging.getLogger(__name__)


class RolloutTransport(Protocol):
    """Carries policies to the actors, and rollouts to the learner."""

    actors: Sequence[str]  # those known to exist before they deliver

    def open(self, offsets: Mapping[int, int] | None) -> list[Received]:
        """Start from `offsets`, or else from now, and return what is there already."""

    def publish(self, version: int, weights: bytes) -> None: ...

    def poll(self) -> list[Received]:
        """Empty only if nothing came for a moment."""

    def finish(self) -> list[Received]:
        """What is left, once the end has been published."""

    def offsets(self) -> dict[int, int] | None: ...

    def close(self) -> None: ...


class KafkaRolloutTransport:
    """Uses the `policies` and `trajectories` topics, and starts `actors` child processes."""

    def __init__(self, run_id: str, actors: int = 0, threads: int = 1) -> None:
        self._run_id, self._writer, self._store = run_id, EventWriter(), BlobStore()
        self._reader: BatchReader | None = None
        self._published: deque[str] = deque()
        self._pool = ActorPool(run_id, actors, threads)
        self.actors: Sequence[str] = self._pool.names

    def open(self, offsets: Mapping[int, int] | None) -> list[Received]:
        self._reader = BatchReader("trajectories", run_id=self._run_id, from_end=True)
        ends = self._reader.offsets
        if offsets and any(offset > ends.get(partition, 0) for partition, offset in offsets.items()):
            # Safe, as indices and not offsets keep a rollout from counting twice.
            _log.warning("the checkpoint's offsets are not from this cluster: untrained rollouts are made again")
        elif offsets:
            self._reader.seek(offsets)
        return self._reader.drain()

    def publish(self, version: int, weights: bytes) -> None:
        ref, run_id = self._store.put(weights), self._run_id
        digest = ref.removeprefix("sha256:")
        self._writer.send(
            Policy(run_id=run_id, ts=time.time(), policy_id=run_id, version=version, uri=ref, sha256=digest)
        )
        self._writer.flush()
        self._published.append(ref)
        if len(self._published) > KEPT_POLICIES and (old := self._published.popleft()) not in self._published:
            self._store.delete(old)

    def poll(self) -> list[Received]:
        assert self._reader is not None
        self._pool.watch()
        return poll_with_retry(self._reader, 0.25)

    def finish(self) -> list[Received]:
        assert self._reader is not None
        self._pool.shut_down()
        return self._reader.drain()

    def offsets(self) -> dict[int, int] | None:
        return None if self._reader is None else self._reader.offsets

    def close(self) -> None:
        self._pool.close()
        if self._reader is not None:
            if self._reader.unreadable:
                _log.warning(
                    "%d events on the topic were unreadable, and are not in batches.jsonl", self._reader.unreadable
                )
            self._reader.close()


class LocalRolloutTransport:
    """One actor in the learner's process. A rollout is stored only in the folder `pending`, until it is trained on."""

    actors: Sequence[str] = ("local",)

    def __init__(self, run_id: str, pending: Path | None = None) -> None:
        self._worker, self._pending = RolloutWorker(run_id, "local"), pending
        self._offsets: dict[int, int] | None = None
        self._numbers = count()

    def open(self, offsets: Mapping[int, int] | None) -> list[Received]:
        self._offsets = dict(offsets) if offsets else None  # kept for when the run is on Kafka again
        return [self._received(Codec().decode("trajectories", path.read_bytes())) for path in self._stored()]

    def publish(self, version: int, weights: bytes) -> None:
        self._worker.load(weights)
        assert self._worker.assignment is not None
        for path in self._stored():
            if int(path.stem) < version * self._worker.assignment.batch:
                path.unlink()

    def poll(self) -> list[Received]:
        found = []
        for rollout in self._worker.collect():
            if self._pending:
                with atomic_write(self._pending / f"{rollout.metadata[INDEX_KEY]}.avro") as file:
                    file.write(encode(redact_event(rollout)))
            found.append(self._received(rollout))
        return found

    def _received(self, rollout: Event) -> Received:
        return Received(rollout, NO_PARTITION, next(self._numbers))

    def _stored(self) -> list[Path]:
        return sorted(self._pending.glob("[0-9]*.avro")) if self._pending else []

    def finish(self) -> list[Received]:
        return []

    def offsets(self) -> dict[int, int] | None:
        return self._offsets

    def close(self) -> None:
        pass


def open_transport(run_id: str, actors: int, pending: Path | None = None, threads: int = 1) -> RolloutTransport:
    """Kafka, with `actors` child processes. If some are asked for and there is no broker, act in this process."""
    if actors and (reason := broker_unavailable_reason()):
        _log.warning(
            "%s, so this run stays in one process. It has checkpoints, but its rollouts are not kept, and only "
            "`trainwire run` diagnoses it. Run `trainwire up` first to train through Kafka.",
            reason,
        )
        return LocalRolloutTransport(run_id, pending)
    return KafkaRolloutTransport(run_id, actors, threads)
