"""Each `trainwire run` locks a file in TRAINWIRE_HOME/running. That shows whether it lives, and who else has its id."""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from trainwire.common.locks import is_locked, lock_file
from trainwire.history.store import RunRecord
from trainwire.schemas.events import derive_id
from trainwire.sdk import run_metadata

FOLDER = "running"
HEARTBEAT_S, HEARTBEAT_TIMEOUT_S = 10.0, 60.0  # for other machines: a network file system may keep their locks apart
STALE_S = 86_400.0
CLOCK_ERROR_S = 60.0  # in the start time of a process


class RunLock:
    """Marks a run id as in use. A clash is only a warning, so a read-only home does not stop the job."""

    def __init__(self, run_id: str | None, home: Path) -> None:
        """`run_id` is None if it was generated, and so is unique."""
        self._run_id = run_id
        self._file: IO[bytes] | None = None
        self._seen: set[Path] = set()
        # The ranks of one job, and a `trainwire run` inside another, share an id on purpose.
        is_nested = "TRAINWIRE_SINCE" in os.environ and os.environ.get("TRAINWIRE_RUN_ID") == run_id
        self._may_clash = not (run_id is None or is_nested or run_metadata.rank())
        key = derive_id(run_id) if self._may_clash else os.urandom(12).hex()
        self._path = home / FOLDER / f"{key}.{os.getpid()}.{socket.gethostname()}"
        self.name = ""  # of the file, once it is held
        self._closed = threading.Event()
        self._seen.add(self._path)
        with suppress(OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            # It gets its name only once it is locked, or another process would remove it as stale.
            draft = self._path.with_name(f".{self._path.name}")
            self._file = lock_file(draft)
            draft.replace(self._path)
            self.name = self._path.name
            threading.Thread(target=self._beat, name="trainwire-lock-heartbeat", daemon=True).start()

    def _beat(self) -> None:
        with suppress(OSError):
            for path in self._path.parent.iterdir():
                if path.stat().st_mtime < time.time() - STALE_S and not is_locked(path):
                    path.unlink()  # its process was killed
        while not self._closed.wait(HEARTBEAT_S):
            with suppress(OSError):
                os.utime(self._path)

    def new_clashes(self) -> list[str]:
        """A message for each other process that has the id, once."""
        clashes = []
        with suppress(OSError):
            others = self._path.parent.glob(f"{derive_id(self._run_id)}.*") if self._file and self._may_clash else ()
            for path in set(others) - self._seen:
                self._seen.add(path)
                if is_locked(path):
                    _, pid, host = path.name.split(".", 2)
                    clashes.append(clash_message(str(self._run_id), f"pid {pid} on {host}"))
                else:
                    path.unlink(missing_ok=True)  # its process was killed
        return clashes

    def close(self) -> None:
        self._closed.set()
        if self._file:
            with self._file, suppress(OSError):
                self._path.unlink()


def is_in_use(run_id: str, home: Path) -> bool:
    """Whether a `trainwire run` that was given this id is at work."""
    with suppress(OSError):
        return any(map(is_locked, (home / FOLDER).glob(f"{derive_id(run_id)}.*")))
    return False


def is_alive(record: RunRecord, home: Path) -> bool:
    """Whether the process that wrote it still exists. A job on another machine, with no launcher, is taken to."""
    path, is_here = home / FOLDER / record.launcher, record.host == socket.gethostname()
    try:
        if record.launcher:
            return is_locked(path) if is_here else path.stat().st_mtime > time.time() - HEARTBEAT_TIMEOUT_S
        if not is_here:
            return True
        process = psutil.Process(record.pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < record.start_ts + CLOCK_ERROR_S
    except (OSError, psutil.Error) as error:
        return not isinstance(error, FileNotFoundError | psutil.NoSuchProcess)


def clash_message(run_id: str, other: str) -> str:
    return (
        f"run id clash: another process ({other}) also uses {run_id!r}. Its faults are not acted on here; "
        "give each job its own --run-id"
    )
