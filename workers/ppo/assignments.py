"""Which actor collects which rollout. Actors collect only what is assigned, which bounds staleness.

The assignment is in the header of the safetensors file that a policy event names, so one hash covers both.
"""

from __future__ import annotations

import json
import logging
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trainwire.errors import TrainwireError
from trainwire.training.checkpoints import weights_header

FORMAT = 1
# Stored keys: the assignment in a safetensors header, and the training id in a rollout's metadata.
HEADER_KEY, TRAINING_ID_KEY = "trainwire.orders", "lineage"
STARTUP_S = 60.0  # added to the timeout of a new process, which imports torch before its first rollout

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """The open rollout indices of each actor, for one policy version."""

    recipe: str
    settings: dict[str, Any]
    training_id: str  # differs from that of an earlier training with the same run id
    version: int
    batch: int
    round: str  # when this changes, an index that is still listed must be collected again
    assigned: dict[str, list[int]]  # by actor; all that the learner knows are here
    unassigned: list[int]
    finished: bool = False

    def header(self) -> dict[str, str]:
        fields = {"format": FORMAT, **vars(self)}
        fields[TRAINING_ID_KEY] = fields.pop("training_id")
        return {HEADER_KEY: json.dumps(fields)}

    @classmethod
    def read(cls, weights: bytes) -> Assignment:
        try:
            fields = json.loads(weights_header(weights)[HEADER_KEY])
            if (found := fields.pop("format")) != FORMAT:
                raise TrainwireError(f"the learner's assignment is in format {found}, not {FORMAT}: upgrade Trainwire")
            return cls(training_id=fields.pop(TRAINING_ID_KEY), **fields)
        except (ValueError, KeyError, TypeError) as error:
            raise TrainwireError(f"this run's policy was not published by a PPO worker ({error!r})") from error

    def open_indices(self) -> list[int]:
        return sorted(
            [*self.unassigned, *(rollout_index for indices in self.assigned.values() for rollout_index in indices)]
        )


class Dispatcher:
    """Spreads the open indices over the actors, and reassigns those of one that times out. Times are seconds."""

    def __init__(self, actors: Iterable[str], timeout: float, now: float, starting: Iterable[str] = ()) -> None:
        self.round = uuid.uuid4().hex
        self._timeout = timeout
        self._last_seen = dict.fromkeys(actors, now)  # or when it was given work, if it had none
        self._timeouts: dict[str, float] = {}
        self._startup = dict.fromkeys(starting, STARTUP_S)
        self._owners: dict[int, str | None] = {}

    @property
    def actors(self) -> list[str]:
        return list(self._last_seen)

    def indices_of(self, actor: str | None) -> list[int]:
        return sorted(rollout_index for rollout_index, owner in self._owners.items() if owner == actor)

    def set_open(self, indices: Iterable[int]) -> None:
        """Replace the set of open indices. Those that stay open keep their actor."""
        self._owners = {rollout_index: self._owners.get(rollout_index) for rollout_index in indices}

    def on_rollout(self, actor: str, now: float) -> None:
        if actor not in self._last_seen:
            _log.info("actor %s has joined", actor)
        self._last_seen[actor] = now
        self._startup.pop(actor, None)

    def new_round(self) -> None:
        self.round = uuid.uuid4().hex

    def remove_timed_out(self, now: float) -> list[str]:
        """The last actor stays, as no other could take its work. A removed one rejoins by sending a rollout."""
        removed = []
        for actor in sorted(self._last_seen, key=self._last_seen.__getitem__):
            timeout, indices = self._timeouts.get(actor, self._timeout), self.indices_of(actor)
            limit = timeout + self._startup.get(actor, 0)
            if indices and now - self._last_seen[actor] > limit and len(self._last_seen) > 1:
                _log.info("actor %s timed out after %.0f s: its %d rollouts go to others", actor, limit, len(indices))
                del self._last_seen[actor]
                self._timeouts[actor] = 2 * timeout  # if it is only slow, it is eventually given enough time
                self._owners |= dict.fromkeys(indices)
                removed.append(actor)
        return removed

    def assign(self, now: float) -> bool:
        """Give each unassigned index to the actor with the fewest. False if there was none."""
        free = self.indices_of(None) if self._last_seen else []
        load = Counter(self._owners.values())
        for rollout_index in free:
            actor = self._owners[rollout_index] = min(self._last_seen, key=load.__getitem__)
            if not load[actor]:
                self._last_seen[actor] = now
            load[actor] += 1
        return bool(free)
