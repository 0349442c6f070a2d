"""The runs of a home: one private file for each, in bounded space.

A file's name gives its run's start, script and outcome, so finding and pruning read no file. Every write is atomic and
no two runs share a file, so parallel runs need no lock.
"""

from __future__ import annotations

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trainwire.common.atomic import atomic_write
from trainwire.history.curves import Curves
from trainwire.history.facts import Failure, RunFacts, known_fields
from trainwire.schemas import Diagnosis
from trainwire.schemas.events import FAILED, derive_id

FOLDER = "runs"
MAX_RECORDS, MAX_BYTES = 1000, 50_000_000

Outcome = Literal["running", "finished", "failed", "stopped"]
_NAME = re.compile(r"(\d{16})-(\w+)-(\w+)\.(good|unchecked|other)\.json\.gz")


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One run: what it ran with, how it went, and its diagnosis."""

    run_id: str
    start_ts: float = 0.0
    status: Outcome = "running"
    exit_code: int | None = None
    signal: int | None = None
    host: str = ""
    pid: int = 0
    launcher: str = ""  # the name of the lock that its `trainwire run` holds for as long as it lives
    facts: RunFacts = field(default_factory=RunFacts)
    curves: Curves = field(default_factory=dict)
    exception: str = ""  # a traceback that is yet to be diagnosed
    diagnosis: Diagnosis | None = None  # the SDK leaves it to the first reader, so that the job does not pay for it
    failure: Failure | None = None

    @property
    def has_failed(self) -> bool:
        return self.status == "failed" or (self.diagnosis is not None and self.diagnosis.status in FAILED)

    @property
    def is_good(self) -> bool:
        return self.status == "finished" and self.exit_code == 0 and not self.has_failed


class _Entry(NamedTuple):
    path: Path
    start_ts: float
    script: str  # a hash, as is the next
    run: str
    verdict: str


class RunStore:
    """Reads and writes the records in a home."""

    def __init__(self, home: Path) -> None:
        self._folder = home / FOLDER

    def save(self, record: RunRecord) -> None:
        """Replaces an earlier record of the same start of the run. Raises WriteError."""
        is_baseline = record.is_good and record.facts.is_baseline
        verdict = "other" if not is_baseline else "good" if record.diagnosis else "unchecked"
        start, run = f"{round(record.start_ts * 1e6):016}", derive_id(record.run_id)
        path = self._folder / f"{start}-{derive_id(record.facts.script)}-{run}.{verdict}.json.gz"
        with atomic_write(path, private=True) as file:
            file.write(gzip.compress(json.dumps(_to_json(record)).encode(), 3))
        entries = self._entries()
        replaced = [e for e in entries if e.run == run and e.path.name.startswith(start) and e.path != path]
        _remove(replaced + _surplus([entry for entry in entries if entry not in replaced]))

    def recent(self) -> Iterator[RunRecord]:
        """Newest first."""
        return _read(self._entries())

    def find(self, run_id: str) -> RunRecord | None:
        """The latest run with this id."""
        run = derive_id(run_id)
        return next(_read([entry for entry in self._entries() if entry.run == run]), None)

    def finished(self, script: str, before: float) -> Iterator[RunRecord]:
        """The script's earlier runs that are good, or may prove so once they are diagnosed. Newest first."""
        wanted = derive_id(script)
        entries = (e for e in self._entries() if e.script == wanted and e.verdict != "other")
        return _read([entry for entry in entries if entry.start_ts < round(before * 1e6) / 1e6])  # as in its name

    def prune(self, before: float, dry_run: bool = False) -> int:
        """Remove the runs last written before this time, but for each script's last good one. Returns how many."""
        entries = self._entries()
        kept = _baselines(entries)
        old = [entry for entry in entries if entry not in kept and _stat(entry)[1] < before]
        if not dry_run:
            _remove(old)
        return len(old)

    def _entries(self) -> list[_Entry]:
        try:
            paths = sorted(self._folder.iterdir(), key=lambda path: path.name, reverse=True)
        except OSError:
            return []
        names = ((path, _NAME.fullmatch(path.name)) for path in paths)
        return [_Entry(path, int(name[1]) / 1e6, name[2], name[3], name[4]) for path, name in names if name]


def _baselines(entries: list[_Entry]) -> set[_Entry]:
    return set({(e.script, e.verdict): e for e in reversed(entries) if e.verdict != "other"}.values())


def _surplus(entries: list[_Entry]) -> list[_Entry]:
    """The oldest go first, and each script's last good run goes last. The newest always stays."""
    kept, size = {*_baselines(entries)}, 0
    ordered = entries[:1] + sorted(entries[1:], key=lambda entry: entry not in kept)
    for count, entry in enumerate(ordered):
        size += _stat(entry)[0]
        if count and (count >= MAX_RECORDS or size > MAX_BYTES):
            return ordered[count:]
    return []


def _stat(entry: _Entry) -> tuple[int, float]:
    try:
        found = entry.path.stat()
    except OSError:  # another run has just removed it
        return 0, 0.0
    return found.st_size, found.st_mtime


def _remove(entries: list[_Entry]) -> None:
    for entry in entries:
        with suppress(OSError):
            entry.path.unlink()


def _read(entries: list[_Entry]) -> Iterator[RunRecord]:
    for entry in entries:
        try:
            record = _from_json(json.loads(gzip.decompress(entry.path.read_bytes())))
        except (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError):  # just pruned, or damaged
            continue
        yield record


def _to_json(record: RunRecord) -> dict[str, Any]:
    return vars(record) | {
        "facts": record.facts.to_json(),
        "curves": {name: [(step, float(f"{v:.6g}")) for step, v in points] for name, points in record.curves.items()},
        "diagnosis": record.diagnosis and record.diagnosis.to_record(),
        "failure": record.failure and asdict(record.failure),
    }


def _from_json(data: dict[str, Any]) -> RunRecord:
    parts: dict[str, Any] = {
        "facts": RunFacts.from_json(data["facts"]),
        "curves": {name: [(step, value) for step, value in points] for name, points in data["curves"].items()},
        "diagnosis": data["diagnosis"] and Diagnosis.from_record(data["diagnosis"]),
        "failure": data["failure"] and Failure(**known_fields(Failure, data["failure"])),
    }
    return RunRecord(**{name: data[name] for name in RunRecord.__dataclass_fields__ if name in data} | parts)
