"""Where in a topic a run's events are. The API keeps that index; a reader without it reads the whole topic."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from urllib.parse import urlencode

from trainwire.errors import TrainwireError
from trainwire.settings import Settings

INDEXED = ("runs", "logs", "metrics", "symptoms", "diagnoses", "samples", "claims", "trajectories")
LOOKUP_TIMEOUT_S = 3.0


@dataclass(frozen=True)
class PartitionSpans:
    """Before `indexed`, the run has no event outside `spans`. Each is a first offset, and the one after its last."""

    indexed: int
    spans: list[tuple[int, int]]

    def next_offset(self, offset: int) -> int:
        """The first from `offset` on that may be the run's."""
        index = bisect_right(self.spans, offset, key=itemgetter(1))
        return max(offset, self.spans[index][0] if index < len(self.spans) else self.indexed)


@dataclass(frozen=True)
class RunSpans:
    """The offsets of a run's events in one topic of one cluster."""

    cluster_id: str | None
    partitions: dict[int, PartitionSpans]


FindSpans = Callable[[str, str], RunSpans | None]  # by topic and run


def ask_api(settings: Settings, topic: str, run_id: str) -> RunSpans | None:
    if not (settings.api and settings.token):
        return None
    from trainwire.common.http import request_json  # a job that reads nothing need not load urllib

    query = urlencode({"topic": topic, "run_id": run_id}, errors="replace")
    try:
        found = request_json(
            "the API", f"{settings.api.rstrip('/')}/v1/offsets?{query}", settings.token, LOOKUP_TIMEOUT_S
        )
    except TrainwireError:
        return None
    return RunSpans(found["cluster_id"], {int(n): PartitionSpans(**each) for n, each in found["partitions"].items()})
