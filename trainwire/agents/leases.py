"""Which process holds which sample, derived from a run's claims.

Every process reads the same claims in the same order, so they agree without a coordinator: of the claims to one
attempt at a sample, the first wins. A consumer group would allow only as many agents as there are partitions.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from trainwire.schemas import Claim, Sample


@dataclass
class Lease:
    """One holder's claim to one attempt at a sample."""

    holder: str
    attempt: int
    until: float  # on this process's monotonic clock, so that the hosts' clocks need not agree


class LeaseTable:
    """The pending, leased and finished samples of a run."""

    def __init__(self, max_attempts: int) -> None:
        self.leases: dict[str, Lease] = {}
        self.done: set[str] = set()
        self._samples: dict[str, Sample] = {}  # those not done, oldest first
        self._max_attempts = max_attempts

    def add(self, sample: Sample) -> None:
        if sample.sample_id not in self.done:
            self._samples.setdefault(sample.sample_id, sample)

    def group_of(self, sample_id: str) -> str | None:
        """Known from when the sample is added until it is done."""
        return self._samples[sample_id].group_id if sample_id in self._samples else None

    def finish(self, sample_id: str) -> None:
        self.done.add(sample_id)
        self._samples.pop(sample_id, None)
        self.leases.pop(sample_id, None)

    def apply(self, claim: Claim, age: float = 0.0) -> None:
        name, until = claim.sample_id, time.monotonic() + claim.lease - age
        lease = self.leases.get(name)
        if claim.kind == "done" or name in self.done:
            self.finish(name)
        elif claim.kind == "take":
            if lease is None or claim.attempt > lease.attempt:
                self.leases[name] = Lease(claim.holder, claim.attempt, until)
        elif lease and (lease.holder, lease.attempt) == (claim.holder, claim.attempt):
            lease.until = until if claim.kind == "renew" else -float("inf")
            if claim.kind == "release" and name in self._samples:  # to the back, so that it blocks no other
                self._samples[name] = self._samples.pop(name)

    def attempts(self, sample_id: str) -> int:
        return self.leases[sample_id].attempt if sample_id in self.leases else 0

    def free(self, agent_id: str | None) -> Iterator[Sample]:
        now = time.monotonic()
        for name, sample in self._samples.items():
            lease = self.leases.get(name)
            is_free = lease is None or (lease.until < now and lease.attempt < self._max_attempts)
            if is_free and sample.agent_id in (None, agent_id):
                yield sample

    def failed(self) -> list[str]:
        now = time.monotonic()
        return [
            name for name, lease in self.leases.items() if lease.until < now and lease.attempt >= self._max_attempts
        ]
