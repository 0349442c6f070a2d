"""A run's attempts: each restart or rerun under its id is one.

Every launch has a `since` of its own, and so has each node, and each rank that starts by itself. The run's node keeps
the latest event of each launch, and launches that overlap in time are one attempt.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from trainwire.schemas import RunEvent
from trainwire.schemas.events import end_status

MAX_LAUNCHES = 100
HEARTBEAT_TIMEOUT_S = 60.0  # after this, a run's status is "silent"
LAST_HEARTBEAT_S = 5.0  # for how long a launch that was killed may have outlived its last heartbeat
_WIDTH = 17  # of a time, so that entries sort as text

# Keeps the greatest entry of each launch, in order, so duplicates and the order of events change nothing.
RECORD_LAUNCH = f"""run.launches = CASE WHEN row.launch IS NULL THEN run.launches ELSE (
    [old IN coalesce(run.launches, []) WHERE old < left(row.launch, {_WIDTH})]
    + coalesce(head([old IN run.launches WHERE old > row.launch AND old STARTS WITH left(row.launch, {_WIDTH})]),
        row.launch)
    + [old IN coalesce(run.launches, []) WHERE left(old, {_WIDTH}) > left(row.launch, {_WIDTH})]
    )[-{MAX_LAUNCHES}..] END"""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One start of a run, and how it ended."""

    start_ts: float
    end_ts: float | None  # None while it runs, and if it was killed before it could say
    status: str
    exit_code: int | None = None
    signal: int | None = None


class _Launch(NamedTuple):
    since: float
    ts: float  # of its latest event
    status: str
    exit_code: int | None
    signal: int | None


def launch_entry(event: RunEvent) -> str | None:
    since = event.since or (event.ts if event.kind == "start" else 0.0)
    if not (0 < since < 1e10 and 0 < event.ts < 1e10):
        return None
    status = end_status(event) if event.kind == "end" else "alive"  # at equal times, any end sorts later
    return f"{since:0{_WIDTH}.6f} {event.ts:0{_WIDTH}.6f} {status} {event.exit_code} {event.signal}"


def attempts(entries: Iterable[str], now: float) -> list[Attempt]:
    """Oldest first."""
    groups: list[list[_Launch]] = []
    until = -math.inf
    for launch in (_launch(entry, now) for entry in entries):
        if launch.since >= until:
            groups.append([])
        groups[-1].append(launch)
        until = max(until, launch.ts + {"running": math.inf, "silent": LAST_HEARTBEAT_S}.get(launch.status, 0.0))
    return list(map(_attempt, groups))


def _launch(entry: str, now: float) -> _Launch:
    since, ts, status, *numbers = entry.split()
    if status == "alive":
        status = "silent" if now - float(ts) > HEARTBEAT_TIMEOUT_S else "running"
    exit_code, signal = (None if each == "None" else int(each) for each in numbers)
    return _Launch(float(since) - 1e-6, float(ts), status, exit_code, signal)  # `since` may have been rounded up


def _attempt(launches: list[_Launch]) -> Attempt:
    telling = min(launches, key=lambda each: ("failed", "running", "stopped", "silent", "finished").index(each.status))
    return Attempt(
        start_ts=launches[0].since,
        end_ts=None if telling.status in ("running", "silent") else max(each.ts for each in launches),
        status=telling.status,
        exit_code=telling.exit_code,
        signal=telling.signal,
    )
