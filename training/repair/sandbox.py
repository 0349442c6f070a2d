"""Runs a task's tests on a copy, within limits. docs/repair.md says what that does and does not promise."""

from __future__ import annotations

import logging
import marshal
import os
import re
import secrets
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from trainwire.common.python_ast import walk
from trainwire.errors import TrainwireError
from trainwire.redact import redact
from trainwire.training.repair.prompts import RepairTask
from trainwire.training.settings import setting
from trainwire.training.subprocesses import kill_group

PROTECTIONS = frozenset({"files", "network", "processes"})
MAX_OUTPUT_BYTES = 1 << 20
KEPT_OUTPUT = 2000  # characters, from its end
MAX_COPY_BYTES = 1 << 30
PARALLEL_RUNS = min(8, os.cpu_count() or 1)
WALL_CLOCK_FACTOR = 3  # wall-clock seconds for each second of CPU, as the machine may be busy

Status = Literal["passed", "failed", "exited", "timeout", "flooded", "tampered"]
_WHY = {
    "exited": "The process ended before the tests did.",
    "timeout": "The tests ran out of time.",
    "flooded": "The tests printed too much.",
    "tampered": "A test file was changed while the tests ran.",
}
# What differs between two runs of the same code, or is only decoration.
_NOISE = re.compile(
    r" at 0x[0-9a-f]+|^.* in \d+\.\d+s.*\n?|^[=!]{3,}.*\n|^[.FEsx]+ +\[ *\d+%\]\n|^[.sx]*F\n", re.MULTILINE
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SandboxLimits:
    """The interpreter and the resource limits of a test run."""

    test_seconds: int = setting(
        20, f"CPU time for one run of the tests; {WALL_CLOCK_FACTOR} times that on the clock", minimum=1
    )
    test_megabytes: int = setting(4096, "address space of each process of the tests", minimum=64)
    python: str | None = setting(None, "the interpreter that runs the tests (default: this one)")
    require_isolation: bool = setting(False, "stop, and not only warn, if the system lacks a part of the isolation")


@dataclass(frozen=True)
class SandboxResult:
    """The status of a test run, and the end of its output."""

    status: Status
    output: str

    @property
    def passed(self) -> bool:
        return self.status == "passed"


def run_tests(
    task: RepairTask, changed: Mapping[str, bytes], guarded: Iterable[str], limits: SandboxLimits
) -> SandboxResult:
    """`changed` is written over the copy. A run that touches a `guarded` file does not pass."""
    if limits.require_isolation and (missing := PROTECTIONS - isolation(limits.python)):
        raise TrainwireError(f"this system cannot isolate the tests' {' or '.join(sorted(missing))}")
    result, held = _run_on_copy(task, changed, guarded, limits)
    _warn(PROTECTIONS - held)
    return result


@cache
def isolation(python: str | None = None) -> frozenset[str]:
    """The PROTECTIONS that this system supports."""
    return _run_on_copy(RepairTask(files={"empty.py": ""}, script="empty.py"), {}, (), SandboxLimits(python=python))[1]


@cache
def _warn(missing: frozenset[str]) -> None:
    if missing:
        _log.warning("this system cannot isolate the %s of model-written code", " or ".join(sorted(missing)))


def _run_on_copy(
    task: RepairTask, changed: Mapping[str, bytes], guarded: Iterable[str], limits: SandboxLimits
) -> tuple[SandboxResult, frozenset[str]]:
    with tempfile.TemporaryDirectory(prefix="trainwire-repair-", ignore_cleanup_errors=True) as folder:
        work = Path(folder).resolve()
        try:
            _copy(task, changed, work / "copy")
            (work / "tmp").mkdir()
        except OSError as error:
            raise TrainwireError(f"cannot copy the repository to {work}: {error}") from error
        before = {path: _stamp(work / "copy" / path) for path in guarded}
        status, printed, held = _run(task, work, limits)
        if any(_stamp(work / "copy" / path) != stamp for path, stamp in before.items()):
            status = "tampered"
    text = printed.decode(errors="replace").replace(f"{work}/copy/", "").replace(str(work), "")
    text = _NOISE.sub("", redact(text[-4 * KEPT_OUTPUT :]))[-KEPT_OUTPUT:].strip()
    return SandboxResult(status, f"{text}\n{_WHY.get(status, '')}".strip()), held


def _copy(task: RepairTask, changed: Mapping[str, bytes], copy: Path) -> None:
    """Hidden files are not copied, such as `.env`. Links are made last, so nothing is written through one."""
    written = {path: text.encode() for path, text in task.files.items()} | dict(changed)
    links, size = dict(task.mounts), 0
    copy.mkdir()
    for file in walk(task.folder, [], ("",)) if task.folder else ():
        assert task.folder is not None
        path = file.relative_to(task.folder).as_posix()
        if path in written or any(f"{path}/".startswith(f"{place}/") for place in task.mounts):
            continue
        if file.is_symlink():
            if (target := file.resolve()).is_relative_to(root := task.folder.resolve()):
                links[path] = copy / target.relative_to(root)
        elif file.is_file():
            if (size := size + file.stat().st_size) > MAX_COPY_BYTES:
                raise TrainwireError(f"{task.folder} is over {MAX_COPY_BYTES >> 30} GB: make its data a mount")
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy / path)
    for path, content in written.items():
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).write_bytes(content)
    for path, target in sorted(links.items(), reverse=True):  # one inside another comes first, and then clashes
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).symlink_to(target)


def _stamp(file: Path) -> tuple[int, int, int] | None:
    """The time of the last change cannot be set back, so a file that was changed and restored shows too."""
    with suppress(OSError):
        found = file.lstat()
        return found.st_ino, found.st_size, found.st_ctime_ns
    return None


def _run(task: RepairTask, work: Path, limits: SandboxLimits) -> tuple[Status, bytes, frozenset[str]]:
    python = os.path.abspath(shutil.which(limits.python) or limits.python) if limits.python else sys.executable  # noqa: PTH100
    environment = {
        "PATH": f"{Path(python).parent}:/usr/bin:/bin",
        **dict.fromkeys(("HOME", "TMPDIR"), str(work / "tmp")),
        **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONUTF8"), "1"),
        "PYTHONHASHSEED": "0",
    }
    pass_token = secrets.token_hex(16).encode()
    with tempfile.TemporaryFile() as config, tempfile.TemporaryFile() as report:
        given = {"work": str(work), "tests": list(task.tests), "script": task.script, "proof": pass_token}
        given |= {"mounts": [str(path) for path in task.mounts.values()]}
        sizes = {"seconds": limits.test_seconds, "bytes": limits.test_megabytes << 20, "report": report.fileno()}
        config.write(marshal.dumps({**given, **sizes}, 2))
        config.seek(0)
        try:
            child = subprocess.Popen(
                [python, "-s", "-B", "-u", Path(__file__).with_name("jail.py")],
                stdin=config,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[report.fileno()],
                cwd=work,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise TrainwireError(f"cannot run the tests with {python}: {error.strerror}") from error
        printed, stopped = _watch(child, limits.test_seconds * WALL_CLOCK_FACTOR)
        report.seek(0)
        protections, _, said = report.read(1000).partition(b"\n")
    if not protections:
        why = printed.decode(errors="replace").strip()[-500:] or "it did not start in time"
        raise TrainwireError(f"cannot run the tests with {python} (--python): {why}")
    killed = child.returncode in (-signal.SIGKILL, -signal.SIGXCPU, 128 + signal.SIGKILL, 128 + signal.SIGXCPU)
    endings: dict[bytes, Status] = {pass_token: "passed", b"failed": "failed"}
    status = stopped or endings.get(said, "timeout" if killed else "exited")
    return status, printed, PROTECTIONS & set(protections.decode(errors="replace").split())


def _watch(child: subprocess.Popen[bytes], seconds: float) -> tuple[bytes, Status | None]:
    """Its output, and why it had to be stopped, if it had to."""
    assert child.stdout is not None
    deadline, printed, waiting = time.monotonic() + seconds, bytearray(), select.poll()
    waiting.register(child.stdout, select.POLLIN)
    try:
        while time.monotonic() < deadline:
            if len(printed) > MAX_OUTPUT_BYTES:
                return bytes(printed), "flooded"
            if not waiting.poll(100):
                if child.poll() is not None and not waiting.poll(0):  # a process that it left behind holds the pipe
                    return bytes(printed), None
            elif chunk := os.read(child.stdout.fileno(), 1 << 16):
                printed += chunk
            else:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(deadline - time.monotonic())
                    return bytes(printed), None
        return bytes(printed), "timeout"
    finally:
        kill_group(child)
        child.stdout.close()
