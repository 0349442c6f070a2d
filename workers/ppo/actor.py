"""The actor worker, which collects its assigned rollouts, and the pool of actors that a learner starts."""

from __future__ import annotations

import json
import logging
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import IO, TYPE_CHECKING, Any

from trainwire.common.plugins import load_plugin
from trainwire.common.retry import retry
from trainwire.errors import TrainwireError
from trainwire.kafka.blobs import BlobStore
from trainwire.kafka.config import BrokerUnavailable
from trainwire.kafka.consumer import BatchReader, Received
from trainwire.kafka.producer import EventWriter
from trainwire.schemas import Trajectory
from trainwire.training.ppo.recipe import INDEX_KEY, Actor
from trainwire.training.settings import setting
from trainwire.workers.policies import fetch_weights
from trainwire.workers.ppo.assignments import TRAINING_ID_KEY, Assignment

if TYPE_CHECKING:
    from trainwire.workers.reporting import Reporter

# Assignments name a recipe and not a class, so that stored ones stay valid when a module moves.
ACTORS = {
    "gym": "trainwire.training.gym.actor:GymActor",
    "grpo": "trainwire.training.grpo.actor:GRPOActor",
    "repair": "trainwire.training.repair.ppo:RepairActor",
    "vision": "trainwire.workers.recipes.vision:make_actor",
}
ACTOR_GROUP = "trainwire.actors"  # the entry points of users' own recipes
MAX_RESTARTS = 3  # of one actor within RESTART_WINDOW_S
RESTART_WINDOW_S = 300.0
SHUTDOWN_TIMEOUT_S = 5.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ActorWorkerSettings:
    """The settings of `trainwire worker actor`."""

    name: str | None = setting(None, "unique in the run; under its old name a restarted actor gets its work back")


class RolloutWorker:
    """Tracks the current assignment and collects its rollouts, independently of the transport."""

    def __init__(self, run_id: str, name: str) -> None:
        self.assignment: Assignment | None = None
        self._run_id, self._name = run_id, name
        self._actor: Actor | None = None
        self._collected: set[int] = set()
        self._joined = False

    def load(self, weights: bytes) -> None:
        before, assignment = self.assignment, Assignment.read(weights)
        self.assignment = assignment
        if assignment.finished:
            return
        same_round = before is not None and before.round == assignment.round
        if self._actor is None or before is None or _identity(before) != _identity(assignment):
            self._actor, before = _actor_class(assignment.recipe)(assignment.settings), None
        if before is None or not same_round or before.version != assignment.version:
            self._actor.load(weights)
            self._joined = False
        self._collected &= set(assignment.open_indices() if same_round else ())

    def collect(self) -> Iterator[Trajectory]:
        """At most a batch, so that a new assignment is seen in between."""
        if not (indices := self._pending()):
            return
        assert self.assignment is not None and self._actor is not None
        for in_order, rollout in zip(indices, self._actor.collect(indices), strict=True):
            rollout_index = rollout.metadata.get(INDEX_KEY, in_order)
            self._collected.add(rollout_index)
            yield replace(
                rollout,
                run_id=self._run_id,
                trajectory_id=uuid.uuid4().hex,
                agent_id=self._name,
                policy_version=self.assignment.version,
                metadata=rollout.metadata | {INDEX_KEY: rollout_index, TRAINING_ID_KEY: self.assignment.training_id},
            )

    def _pending(self) -> list[int]:
        if self.assignment is None:
            return []
        if self._name in self.assignment.assigned:
            ours = [
                rollout_index
                for rollout_index in self.assignment.assigned[self._name]
                if rollout_index not in self._collected
            ]
            return ours[: self.assignment.batch]
        # An actor joins by sending one rollout, which another actor may duplicate.
        joined, self._joined = self._joined, True
        return [] if joined else self.assignment.open_indices()[-1:]


def act(run_id: str, name: str, offsets: Mapping[int, int] | None = None) -> int:
    """Serve a run until its learner publishes the end, and return the number of rollouts made."""
    worker, store, made = RolloutWorker(run_id, name), BlobStore(), 0
    with EventWriter(batching=True) as writer, BatchReader("policies", run_id=run_id, offsets=offsets) as reader:
        if not (events := reader.drain()):
            _log.info("waiting for the learner of %s", run_id)
        while True:
            if events:
                worker.load(fetch_weights(events[-1].event, reader, store)[1])
            if worker.assignment is not None and worker.assignment.finished:
                return made
            before, key = made, uuid.uuid4().hex  # in one partition, a batch is one request to the broker
            for rollout in worker.collect():
                writer.send(rollout, key=key if rollout.key == rollout.trajectory_id else None)
                made += 1
            if busy := made > before:
                writer.flush()
            events = poll_with_retry(reader, 0 if busy else 1)


def work(settings: ActorWorkerSettings, reporter: Reporter) -> dict[str, Any]:
    made = act(reporter.run_id, settings.name or f"{socket.gethostname()}-{os.getpid()}")
    _log.info("the learner of %s has finished", reporter.run_id)
    return {"metrics": {"rollouts": made}}


def poll_with_retry(reader: BatchReader, timeout: float) -> list[Received]:
    """Retries for as long as Kafka is unavailable, with one warning."""
    try:
        return reader.poll(timeout=timeout)
    except BrokerUnavailable as error:
        _log.warning("%s; waiting for it", error)
    return retry(lambda: reader.poll(timeout=timeout), BrokerUnavailable, timeout=math.inf, delay=1)


def _actor_class(recipe: str) -> Any:
    if recipe in ACTORS:
        return resolve_name(ACTORS[recipe])
    if (installed := load_plugin(ACTOR_GROUP, recipe)) is None:
        raise TrainwireError(
            f"there is no actor for the recipe {recipe!r}: upgrade Trainwire, or install the package that adds it "
            f"to the entry points {ACTOR_GROUP}"
        )
    return installed


def _identity(assignment: Assignment) -> tuple[Any, ...]:
    return assignment.recipe, assignment.settings, assignment.training_id


class ActorPool:
    """The learner's own actor processes. They are restarted if they die, and exit when the learner does."""

    def __init__(self, run_id: str, count: int, threads: int) -> None:
        self._threads = threads
        self.names = [f"actor-{index}" for index in range(count)]
        self._deaths: dict[str, list[float]] = {name: [] for name in self.names}
        self._children: dict[str, tuple[subprocess.Popen[bytes], threading.Thread]] = {}
        if count:
            with BatchReader("policies") as reader:  # so that they skip an earlier run's `finished` assignment
                self._arguments = [run_id, json.dumps(reader.end_offsets())]
            self.watch()

    def watch(self) -> None:
        """Start the actors that are not running."""
        for name in self.names:
            if name in self._children:
                if (code := self._children[name][0].poll()) is None:
                    continue
                self._stop(name)
                now = time.monotonic()
                deaths = self._deaths[name] = [*(at for at in self._deaths[name] if now - at < RESTART_WINDOW_S), now]
                if len(deaths) > MAX_RESTARTS:
                    raise TrainwireError(f"{name} has died {len(deaths)} times, last with code {code}: see above")
                _log.warning("%s ended with code %d: starting it again", name, code)
            self._start(name)

    def shut_down(self) -> None:
        """Wait for the actors to exit, so that their last rollouts are on the topic."""
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_S
        for child, _ in self._children.values():
            with suppress(subprocess.TimeoutExpired):
                child.wait(max(0.0, deadline - time.monotonic()))
        self.close()

    def close(self) -> None:
        for name in list(self._children):
            self._stop(name)

    def _start(self, name: str) -> None:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(self._threads))
        child = subprocess.Popen(
            [sys.executable, "-u", "-c", _CHILD, json.dumps(sys.path), name, *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=threads | os.environ,
        )
        logger = threading.Thread(target=_log_output, args=(name, child.stdout), daemon=True)
        logger.start()
        self._children[name] = child, logger

    def _stop(self, name: str) -> None:
        child, logger = self._children.pop(name)
        assert child.stdin is not None
        child.kill()
        child.wait()
        child.stdin.close()
        logger.join(1)


def _log_output(name: str, output: IO[bytes]) -> None:
    """As log records, an actor's traceback reaches the diagnosis and stays off standard output."""
    with output:
        for line in output:
            _log.warning("(%s) %s", name, line.decode(errors="replace").rstrip())


# With the learner's import path, an actor finds the same Trainwire and the same environments.
_CHILD = f"import json, sys; sys.path[:] = json.loads(sys.argv[1]); import {__name__} as m; m._serve(*sys.argv[2:])"


def _serve(name: str, run_id: str, offsets: str) -> None:
    def exit_with_the_learner() -> None:
        os.read(0, 1)  # returns when the other end closes, however that process ends
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the learner too, which stops its actors
    threading.Thread(target=exit_with_the_learner, daemon=True).start()
    try:
        act(run_id, name, json.loads(offsets))
    except TrainwireError as error:
        sys.exit(str(error))
