"""Hands samples to agents and gathers their results: over Kafka when brokers are set, in process otherwise."""

from __future__ import annotations

import random
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, TypeVar

from trainwire.agents.leases import LeaseTable
from trainwire.agents.results import Group, Result, ResultQueue
from trainwire.agents.stores import EventStore, KafkaEventStore, MemoryEventStore, as_stored
from trainwire.common import process_hooks
from trainwire.common.console import warn, warn_once
from trainwire.common.retry import attempts
from trainwire.errors import TrainwireError
from trainwire.schemas import Claim, Sample, Trajectory
from trainwire.settings import Settings

T = TypeVar("T")
SPREAD = 32  # agents that have collided choose among this many samples


class TrainerServer:
    """A work queue of samples. Servers with one `run_id` share it, on any host. Without one, a new run is made.

    A sample stays with the thread that took it while that lives. After `lease` seconds of silence it is given
    to another, up to `max_attempts` times in all. Only the agents in `whitelist` learn; None means all.
    """

    _store: EventStore | None

    def __init__(
        self,
        run_id: str | None = None,
        *,
        whitelist: Collection[str] | None = None,
        lease: float = 10.0,
        max_attempts: int = 5,
        settings: Settings | None = None,
    ) -> None:
        if run_id == "" or not lease > 0 or max_attempts < 1:
            raise TrainwireError(
                f"a server needs a name, a lease above 0 and at least 1 attempt: got {run_id!r}, {lease} and "
                f"{max_attempts}"
            )
        self.run_id = run_id or f"agents-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}"
        self.whitelist = whitelist
        self._lease, self._max_attempts = lease, max_attempts
        self._settings = settings or Settings.load()
        self._closed = False
        self._reset()
        if self._settings.brokers:
            self._store = KafkaEventStore(self._settings, self.run_id, is_new=run_id is None)
        else:
            self._store = MemoryEventStore()

    @property
    def whitelist(self) -> frozenset[str] | None:
        """Samples carry the list as it was when they were put, so it binds agents on other hosts too."""
        return self._whitelist

    @whitelist.setter
    def whitelist(self, agents: Collection[str] | None) -> None:
        if isinstance(agents, str):
            raise TrainwireError(f"the whitelist is a list of agent ids: write [{agents!r}]")
        self._whitelist = None if agents is None else frozenset(agents)

    def put_samples(self, batch: Iterable[Sample], *, group_size: int = 1) -> None:
        """An id names one piece of work in a run: putting it again, as a restarted trainer does, adds nothing.

        With a `group_size` above 1, each is handed out that many times, as `ID/0`, `ID/1` and so on.
        """
        if not isinstance(group_size, int) or group_size < 1:
            raise TrainwireError(f"group_size must be a whole number of at least 1, not {group_size!r}")
        samples = []
        for sample in batch:
            if not isinstance(sample, Sample):
                raise TrainwireError(f"put_samples takes Samples, not {sample!r:.80}")
            allowed = sample.whitelist
            if self._whitelist is not None:
                allowed = sorted(self._whitelist if allowed is None else self._whitelist.intersection(allowed))
            samples += _attempts(as_stored(replace(sample, run_id=self.run_id, whitelist=allowed)), group_size)
        with self._lock:
            if any(sample.sample_id in self._table.done for sample in samples):
                warn_once((self.run_id, "again"), f"some samples of {self.run_id} are done already, and are not redone")
            self._open().write(samples)
            self._add(samples)  # read back, they would lose their order among the partitions

    def get_sample(self, timeout: float = 0.0, *, agent_id: str | None = None) -> Sample | None:
        """Take a sample that is for any agent, or for `agent_id`. None if there is none within `timeout` seconds."""
        return self._wait_for(lambda: self._take(agent_id), timeout)

    def release_sample(self, sample_id: str) -> None:
        """Give a sample back unfinished. That uses up one of its attempts."""
        with self._lock:
            if held := self._held.pop(sample_id, None):
                self._open().write([self._claim("release", sample_id, held[0])])
                if held[0] >= self._max_attempts:
                    warn(f"the sample {sample_id!r} of {self.run_id} has failed {held[0]} times, and is set aside")

    def put_result(self, result: Result | Trajectory) -> None:
        """The first result for a sample counts. Its trajectory takes the sample's id as its own."""
        trajectory = result.trajectory if isinstance(result, Result) else result
        if not isinstance(trajectory, Trajectory) or result.sample_id is None:
            raise TrainwireError("put_result takes Result(sample_id, trajectory), or a Trajectory with a sample_id")
        name = result.sample_id
        # With equal ids, a repeat lands behind the first in its partition, and every reader drops the same one.
        trajectory = as_stored(replace(trajectory, run_id=self.run_id, trajectory_id=name, sample_id=name))
        with self._lock:
            self._open().write([replace(trajectory, group_id=self._table.group_of(name) or trajectory.group_id)])
            # Only now: a crash between the two repeats the work, and in the other order would lose it.
            self._open().write([self._claim("done", name, self._table.attempts(name))])
            self._held.pop(name, None)
            self._table.finish(name)

    def get_results_batch(self, max_items: int | None = None, timeout: float = 0.0) -> list[Result]:
        """The run's results that this server has not returned yet. Waits up to `timeout` seconds for the first."""
        _check_limit(max_items)
        return self._wait_for(lambda: self._gather(max_items), timeout)

    def get_groups_batch(self, max_items: int | None = None, timeout: float = 0.0) -> list[Group]:
        """Like `get_results_batch`, but a group comes whole, once each of its attempts has a result or has failed."""
        _check_limit(max_items)
        return self._wait_for(lambda: self._gather_groups(max_items), timeout)

    def failed_samples(self) -> list[str]:
        """The ids of the samples that have used up their attempts."""
        with self._lock:
            self._read_claims()
            return self._table.failed()

    def close(self) -> None:
        """Gives back the samples that it still holds."""
        with self._lock:
            try:
                for name in list(self._held):
                    self.release_sample(name)
            finally:
                self._closed = True
                self._held.clear()
                if self._store is not None:
                    self._store.close()

    def __enter__(self) -> TrainerServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        kept = ("run_id", "_whitelist", "_lease", "_max_attempts", "_settings", "_closed")
        return {name: vars(self)[name] for name in kept}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def after_fork(self) -> None:
        process_hooks.leak(self._store)
        self._reset()

    def _reset(self) -> None:
        self._store = None
        self._lock = threading.RLock()
        self._name = uuid.uuid4().hex
        self._random = random.Random()  # the global one may have the same seed in every agent
        self._table = LeaseTable(self._max_attempts)
        self._caught_up = self._renewing = False
        self._held: dict[str, tuple[int, threading.Thread]] = {}  # the attempt, and who works on it
        self._results = ResultQueue()
        process_hooks.call_after_fork(self)

    def _open(self) -> EventStore:
        if self._closed:
            raise TrainwireError(f"the server of {self.run_id} is closed")
        if self._store is None:
            if not self._settings.brokers:
                raise TrainwireError(
                    "agents in other processes need Kafka: run `trainwire up`, or set TRAINWIRE_BROKERS"
                )
            self._store = KafkaEventStore(self._settings, self.run_id, is_new=False)
        return self._store

    def _wait_for(self, look: Callable[[], T], timeout: float) -> T:
        for _ in attempts(timeout, 0.002, 0.1):
            with self._lock:
                if found := look():
                    break
        return found

    def _take(self, agent_id: str | None) -> Sample | None:
        choices = 1
        self._read_claims()
        while True:
            free = list(islice(self._table.free(agent_id), choices))
            if not free:
                if not (arrived := self._open().read("samples")):
                    return None
                self._add(arrived)
                continue
            sample = self._random.choice(free)
            attempt = self._table.attempts(sample.sample_id) + 1
            self._open().write([self._claim("take", sample.sample_id, attempt)])
            self._read_claims()
            lease = self._table.leases.get(sample.sample_id)
            if lease and (lease.holder, lease.attempt) == (self._name, attempt):
                self._held[sample.sample_id] = attempt, threading.current_thread()
                if not self._renewing:
                    self._renewing = True
                    threading.Thread(target=self._renew, name="trainwire-leases", daemon=True).start()
                return as_stored(sample)  # type: ignore[no-any-return]  # the agent may change its copy
            choices = SPREAD

    def _add(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            self._table.add(sample)
            self._results.expect(sample)

    def _read_claims(self) -> None:
        while claims := self._open().read("claims"):
            for claim in claims:
                # A new reader has only the writer's clock to tell the age of earlier claims.
                self._table.apply(claim, 0.0 if self._caught_up else max(0.0, time.time() - claim.ts))
        self._caught_up = True
        for name, (_, thread) in self._held.items():  # our own are alive, even if a renewal is late
            if (lease := self._table.leases.get(name)) and lease.holder == self._name and thread.is_alive():
                lease.until = time.monotonic() + self._lease

    def _renew(self) -> None:
        while True:
            time.sleep(self._lease / 4)
            with self._lock:
                self._held = {name: held for name, held in self._held.items() if held[1].is_alive()}
                if not self._held:
                    self._renewing = False
                    return
                try:
                    self._open().write([self._claim("renew", name, held[0]) for name, held in self._held.items()])
                except TrainwireError as error:
                    warn(f"another agent may be given this one's samples: {error}")

    def _gather(self, max_items: int | None) -> list[Result]:
        while (max_items is None or len(self._results) < max_items) and self._read_results():
            pass
        return self._results.take_results(max_items)

    def _gather_groups(self, max_items: int | None) -> list[Group]:
        while arrived := self._open().read("samples"):
            self._add(arrived)
        self._read_claims()
        failed = set(self._table.failed())  # before the results are read, so that none of theirs is missed
        while self._read_results():
            pass
        return self._results.take_groups(max_items, failed)

    def _read_results(self) -> bool:
        arrived = self._open().read("trajectories")
        for trajectory in arrived:
            if trajectory.sample_id is not None:
                self._table.finish(trajectory.sample_id)
                self._results.add(trajectory)
        return bool(arrived)

    def _claim(self, kind: Literal["take", "renew", "release", "done"], sample_id: str, attempt: int) -> Claim:
        return Claim(
            run_id=self.run_id,
            ts=time.time(),
            sample_id=sample_id,
            kind=kind,
            holder=self._name,
            attempt=attempt,
            lease=self._lease,
        )


def _attempts(sample: Sample, count: int) -> list[Sample]:
    name = sample.sample_id
    if count == 1:
        if (sample.group_id is None) != (sample.group_size < 2):
            raise TrainwireError(f"the sample {name!r} needs both a group_id and a group_size above 1, or neither")
        return [sample]
    return [replace(sample, sample_id=f"{name}/{number}", group_id=name, group_size=count) for number in range(count)]


def _check_limit(max_items: int | None) -> None:
    if max_items is not None and max_items < 1:
        raise TrainwireError(f"max_items must be at least 1, not {max_items}")
