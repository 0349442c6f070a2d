"""The latest completions of this home's runs, in bounded space, so that they can be looked at with no stack."""

from __future__ import annotations

import gzip
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from trainwire.history.segments import SegmentLimits, Segments
from trainwire.schemas import Completion

FOLDER = "rollouts"
FORMAT = 1
LIMITS = SegmentLimits(segment=4_000_000, run=100_000_000, total=500_000_000)

_KEPT = [field.name for field in fields(Completion) if not field.name.endswith("_log_probs")]


class RolloutStore:
    """Reads and writes the completions in a home."""

    def __init__(self, home: Path) -> None:
        self.segments = Segments(home / FOLDER, ".jsonl.gz", LIMITS)

    def add(self, run_id: str, since: float, completions: Sequence[Completion]) -> None:
        """They must be redacted already. Raises OSError."""
        rows = ({"format": FORMAT} | {name: getattr(each, name) for name in _KEPT} for each in completions)
        self.segments.append(run_id, since, gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode(), 1))

    def read(self, run_id: str) -> Iterator[Completion]:
        """Of all the run's attempts, in order."""
        for path in self.segments.files(run_id):
            # It may just have been removed, or end in a write that is under way.
            with suppress(OSError, EOFError, zlib.error, ValueError, LookupError), gzip.open(path) as file:
                for row in map(json.loads, file):
                    yield Completion(**{name: row[name] for name in _KEPT})

    def has(self, run_id: str) -> bool:
        return bool(self.segments.files(run_id))
