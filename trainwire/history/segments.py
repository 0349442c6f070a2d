"""What a home keeps of its runs' output: private files that only grow, in bounded space. The oldest go first."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainwire.schemas.events import derive_id

MAX_FILES = 2000


@dataclass(frozen=True, kw_only=True)
class SegmentLimits:
    """Bytes on disk: of a file, a run and the folder."""

    segment: int
    run: int
    total: int


class Segments:
    """One folder's files. A name gives the run, its attempt's start, and the segment's number."""

    def __init__(self, folder: Path, suffix: str, limits: SegmentLimits) -> None:
        self._folder, self._suffix, self._limits = folder, suffix, limits
        self._name = re.compile(rf"\w+-\d{{16}}-\d{{6}}{re.escape(suffix)}")
        self._segment = 0

    def append(self, run_id: str, since: float, data: bytes) -> None:
        """Raises OSError."""
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        path = self._folder / f"{derive_id(run_id)}-{round(since * 1e6):016}-{self._segment:06}{self._suffix}"
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
            is_new = not file.tell()
            file.write(data)
            self._segment += file.tell() > self._limits.segment
        if is_new:  # and it has yet to fill
            _trim(self.files(run_id), self._limits.run - self._limits.segment)
            _trim(self.files(), self._limits.total - self._limits.segment)

    def files(self, run_id: str | None = None) -> list[Path]:
        """Of all the run's attempts, in order."""
        prefix = "" if run_id is None else f"{derive_id(run_id)}-"
        with suppress(OSError):
            return sorted(path for path in self._folder.glob(f"{prefix}*") if self._name.fullmatch(path.name))
        return []

    def is_partial(self, run_id: str) -> bool:
        """Whether the run's first file has been removed."""
        return any(not path.name.endswith(f"-000000{self._suffix}") for path in self.files(run_id)[:1])

    def prune(self, before: float) -> None:
        """Remove the files of each run that last wrote before this time."""
        files = self.files()
        active = {path.name.partition("-")[0] for path in files if _stat(path)[0] >= before}
        for path in files:
            if path.name.partition("-")[0] not in active:
                path.unlink(missing_ok=True)


def _trim(paths: list[Path], limit: int) -> None:
    size, newest_first = 0, sorted(((_stat(path), path) for path in paths), key=_age, reverse=True)
    for count, ((_, its_size), path) in enumerate(newest_first):
        if (size := size + its_size) > limit or count >= MAX_FILES:
            path.unlink(missing_ok=True)


def _age(entry: tuple[tuple[float, int], Path]) -> tuple[float, Path]:
    return entry[0][0], entry[1]


def _stat(path: Path) -> tuple[float, int]:
    try:
        found = path.stat()
    except OSError:  # another run has just removed it
        return 0.0, 0
    return found.st_mtime, found.st_size
