"""`trainwire watch`: diagnoses the files of a job that we did not start, and sends each line to the stack once.

The files are always read from their start, so that the answer here rests on all of them. What an earlier watch of the
run has sent is read, and not sent again.
"""

from __future__ import annotations

import glob
import json
import os
import re
import socket
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from trainwire.common.atomic import write_private
from trainwire.common.console import warn, warn_once
from trainwire.common.locks import lock_file
from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.engine import DiagnosisEngine
from trainwire.diagnosis.readers.dump_follower import DumpFollower, NewRollouts
from trainwire.diagnosis.readers.folders import files_in, may_be_log
from trainwire.diagnosis.readers.follower import Follower, FoundFile, Restart, Update
from trainwire.diagnosis.readers.growing import Lines, Steps
from trainwire.diagnosis.readers.opening import UnreadableFile, display_name
from trainwire.diagnosis.readers.rollout_dumps import Dump, note_dump, review
from trainwire.errors import TrainwireError
from trainwire.redact import Redactor
from trainwire.schemas import Diagnosis, LogChunk, Metrics
from trainwire.schemas.codec import encode
from trainwire.schemas.completions import Completion, Rollout, Source
from trainwire.schemas.events import derive_id
from trainwire.sdk.channels import chunks
from trainwire.sdk.rollout_channel import redacted
from trainwire.sdk.run import start_command
from trainwire.sdk.values import encodable
from trainwire.settings import Settings

STATE_VERSION = 1
MAX_UNSAVED_CHUNKS = 16

# As logrotate, Python's logging and loguru name them: train.log.1, train.log-20260101.gz, train.2026-01-01_10.log
_ROTATED = re.compile(
    r"(?P<name>.+\.[a-z]\w*?|[^.]+?)(?:[.-]\d[\d._T:-]*|\.old|\.bak)(?:\.(?:gz|bz2|xz))?"
    r"|(?P<stem>.+?)[.-]\d{4}-\d\d-\d\d[\d._T:-]*(?P<suffix>\.[a-z]+)(?:\.(?:gz|bz2|xz))?"
)


class WatchedPaths:
    """Files, folders and patterns. None need exist yet."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = [os.path.abspath(path) for path in paths]  # noqa: PTH100 (a link may be moved to a newer log)
        self.dumps: dict[str, Dump] = {}  # as of the last search
        self._names: set[str] = set()
        self._last: dict[str, list[str]] = {}
        self._own_output = set()
        for descriptor in (1, 2):  # `nohup trainwire watch .` must not read its own answers
            with suppress(OSError):
                self._own_output.add(_identity(os.fstat(descriptor)))
        for path in self.paths:
            if not os.path.lexists(path):
                if not glob.glob(path):  # noqa: PTH207
                    warn(f"{display_name(path)} does not exist yet")
            elif Path(path).is_dir():
                self._files_in(path)
            elif Path(path).exists() and not Path(path).is_file():
                raise TrainwireError(f"{display_name(path)} is a pipe or a device: use `trainwire diagnose` for that")

    def search(self) -> Iterator[FoundFile]:
        named, inside = list[str](), list[str]()
        for pattern in self.paths:
            matches = [] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
            for path in matches or [pattern]:
                if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises in a folder that is closed to us)
                    inside += self._files_in(path)
                elif not note_dump(path, self.dumps, is_named=True):
                    named.append(path)
        beside = [path for folder in {os.path.dirname(path) for path in named} for path in _listed(folder)]  # noqa: PTH120
        self._names.update(named, inside)
        logs = set(named)
        for path in dict.fromkeys([*named, *inside, *(path for path in beside if _former_name(path) in logs)]):
            name = former if (former := _former_name(path)) in self._names else path
            with suppress(OSError):
                if _identity(Path(path).stat()) in self._own_output:
                    continue
            yield FoundFile(path, name, name in logs or may_be_log(name), name in logs)

    def _files_in(self, folder: str) -> list[str]:
        def unlisted(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                warn_once(error.filename, f"{display_name(error.filename)}: cannot be listed: {error.strerror}")

        try:
            self._last[folder] = files_in(folder, unlisted, self.dumps)
        except UnreadableFile as error:
            if folder not in self._last and not self._names:
                raise TrainwireError(f"{display_name(folder)}: {error}") from error
            warn_once(folder, f"{display_name(folder)}: {error}. Its new files are not followed")
        return self._last.get(folder, [])


def _former_name(path: str) -> str:
    folder, name = os.path.split(path)
    found = _ROTATED.fullmatch(name)
    return os.path.join(folder, found["name"] or found["stem"] + found["suffix"]) if found else ""  # noqa: PTH118


def _listed(folder: str) -> list[str]:
    try:
        return [os.path.join(folder, name) for name in os.listdir(folder)]  # noqa: PTH118, PTH208
    except OSError:
        return []


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def default_run_id(paths: WatchedPaths) -> str:
    """The same each time, so that a watch that is started again goes on with its run."""
    name = re.sub(r"[^A-Za-z0-9._]+", "-", Path(paths.paths[0]).stem)[:40].strip("-")
    return f"watch-{name}-{derive_id(socket.gethostname(), *sorted(paths.paths))[:6]}"


class Watch:
    """Call `poll` now and then, and `finish` at the end."""

    def __init__(self, paths: WatchedPaths, run_id: str, catalogue: Catalogue, settings: Settings) -> None:
        self.engine = DiagnosisEngine(catalogue, run_id)
        self.has_read = False
        self._sender = _Sender(run_id, settings, paths) if settings.brokers else None
        self._follower = Follower(paths.search, warn, self._sender.files if self._sender else ())
        self._dumps = DumpFollower(paths.dumps.values, warn)
        self._streams: dict[str, set[str]] = {}  # the engine's, for each of the follower's

    def poll(self, search: bool = False) -> Generator[bool, None, None]:
        """Read what has been added. After each chunk, it yields whether a symptom has changed, and may be left."""
        unsaved = 0
        try:
            for updates in self._follower.poll(search):
                changed = [self._diagnose(update) for update in updates]
                if self._sender:
                    unsaved += any([self._sender.send(update) for update in updates])  # noqa: C419
                    if unsaved >= MAX_UNSAVED_CHUNKS:
                        self._sender.save(self._follower.state)
                        unsaved = 0
                yield any(changed)
            for new in self._dumps.poll(search):
                has_changed = self._review(new)
                unsaved += bool(self._sender and self._sender.send_rollouts(new))
                yield has_changed
        finally:
            if self._sender and unsaved:
                self._sender.save(self._follower.state)

    def finish(self, is_hurried: bool = False) -> Diagnosis:
        """An unended last line or step is read here. It is not sent, as the job may yet write the rest of it."""
        for update in self._follower.close():
            self._diagnose(update)
        for new in () if is_hurried else self._dumps.poll(is_last=True):
            self._review(new)
        self.engine.close()
        if self._sender:
            self._sender.close()
        return self.diagnosis()

    def diagnosis(self) -> Diagnosis:
        diagnosis = self.engine.diagnosis()
        sources = {(item.line, item.text): s.source for s in self.engine.symptoms for item in s.evidence}

        def placed(items: list[Any]) -> list[Any]:
            return [replace(item, source=sources.get((item.line, item.text))) for item in items]

        faults = [replace(fault, evidence=placed(fault.evidence)) for fault in diagnosis.faults]
        return replace(diagnosis, faults=faults, worth_reading=placed(diagnosis.worth_reading))

    def _diagnose(self, update: Update) -> bool:
        self.has_read, part = True, update.part
        if isinstance(part, Restart):
            for stream in self._streams.pop(update.stream, ()):
                self.engine.release(stream)
            return True
        if isinstance(part, Lines):
            return bool(self.engine.read(self._open(update), part.lines, update.ts, first_line=part.first_line))
        measured = [
            self.engine.measure(self._open(update, f"/metrics/{run}"), values, ts, step)
            for run, values, ts, step in part.measurements(update.ts)
        ]
        return any(measured)

    def _review(self, new: NewRollouts) -> bool:
        self.has_read = True
        self.engine.open(new.folder, label(new.folder))
        return bool(review(self.engine, new.folder, new.rollouts, new.ts))

    def _open(self, update: Update, suffix: str = "") -> str:
        stream, known = update.stream + suffix, self._streams.setdefault(update.stream, set())
        if stream not in known:
            known.add(stream)
            self.engine.open(stream, label(update.name))
        return stream


def label(path: str) -> str:
    with suppress(OSError, ValueError):
        path = str(Path(path).relative_to(Path.cwd()))
    return display_name(path)


def _place(rollout: Rollout) -> list[float]:
    return [rollout.step, rollout.split == "eval", rollout.index] if isinstance(rollout, Completion) else []


@dataclass
class _Sent:
    """How much of a stream the stack has."""

    since: float
    count: int = 0
    latest: list[float] = field(default_factory=list)  # of rollouts: the file's time, and the last one's `_place`


class _Sender:
    """Numbers lines and metrics as the last watch of this run left off.

    The state is saved once Kafka or the spool has the events. What is sent twice, after a kill between those two, has
    the same numbers both times, and the stack takes it once.
    """

    def __init__(self, run_id: str, settings: Settings, paths: WatchedPaths) -> None:
        self._host = encodable(socket.gethostname())
        self._path = settings.home / "watch" / f"{derive_id(run_id, self._host)}.json"
        try:
            self._lock = lock_file(self._path.with_suffix(".lock"), wait=False)
        except BlockingIOError:
            raise TrainwireError(
                f"another `trainwire watch` on this host sends the run {run_id!r}: name all its paths in one command"
            ) from None
        except OSError as error:
            raise TrainwireError(f"cannot keep what was sent in {self._path.parent}: {error.strerror}") from error
        state = self._load()
        self._since: float = state["since"]
        self.files: list[dict[str, Any]] = state["files"]
        self._sent = {stream: _Sent(**each) for stream, each in state["streams"].items()}
        self._sent_before = {stream: sent.latest for stream, sent in self._sent.items() if sent.latest}
        self._redactors: dict[str, Redactor] = {}
        self._repeated: dict[str, list[str]] = {}  # the last lines, in which a secret may have begun
        self._next_lines: dict[str, int] = {}  # in the files
        self._write(self.files)
        # Its start and end are this watch's. The streams have an earlier `since`, so the stack keeps their detectors.
        self._run = start_command(["trainwire", "watch", *paths.paths], run_id, settings=settings)

    def send(self, update: Update) -> bool:
        """Returns whether the update was new."""
        part, stream = update.part, f"file-{derive_id(self._host, update.stream)}"
        if isinstance(part, Restart):
            self._since = max(time.time(), update.ts)  # its successor's symptoms open a new incident
            self._sent = {name: sent for name, sent in self._sent.items() if not name.startswith(stream)}
            for table in (self._redactors, self._repeated, self._next_lines):
                table.pop(stream, None)
        elif isinstance(part, Lines):
            self._send_lines(stream, part, update)
        elif not update.is_repeat:
            self._send_steps(stream, part, update.ts)
        return not update.is_repeat

    def send_rollouts(self, new: NewRollouts) -> bool:
        """Returns whether any was new."""
        stream, rollouts = f"dumps-{derive_id(self._host, new.folder)}", new.rollouts
        written_ts, *last = self._sent_before.get(stream, [0.0])
        sent = self._sent.setdefault(stream, _Sent(self._since))
        if last and (new.ts <= written_ts or _place(rollouts[0])[:2] == last[:2]):  # that step's file may have grown
            rollouts = [each for each in rollouts if _place(each) > last]
        for rollout in redacted(rollouts):
            sent.count += 1
            source = Source(stream=stream, seq=sent.count, since=sent.since, ts=new.ts, host=self._host)
            event = source.stamp(rollout, self._run.run_id)
            self._run.publisher.send(event, encode(event))
            sent.latest = [max([new.ts, *sent.latest[:1]]), *_place(rollout)]
        return bool(rollouts)

    def save(self, files: list[dict[str, Any]]) -> None:
        self._run.publisher.flush()
        try:
            self._write(files)
        except TrainwireError as error:
            warn_once("watch state", f"{error}; a later watch of this run will send some lines again")

    def close(self) -> None:
        self._run.finish(None)
        self._lock.close()

    def _send_lines(self, stream: str, part: Lines, update: Update) -> None:
        gap = part.first_line - self._next_lines.get(stream, 1)  # rows of metrics lie between
        self._next_lines[stream] = part.first_line + len(part.lines)
        if update.is_repeat:
            self._repeated[stream] = [*self._repeated.get(stream, ()), *part.lines][-200:]
            return
        if stream not in self._redactors:
            self._redactors[stream] = Redactor()
            self._redactors[stream].redact("\n".join(self._repeated.pop(stream, ())))
        sent = self._sent.setdefault(stream, _Sent(self._since))
        sent.count += max(gap, 0)
        named: dict[str, Any] = {"stream": stream, "name": label(update.name)[-200:], "host": self._host}
        for lines in chunks(encodable(self._redactors[stream].redact("\n".join(part.lines))).split("\n")):
            place: dict[str, Any] = {"ts": update.ts, "since": sent.since, "first_line": sent.count + 1}
            self._run.publisher.send(LogChunk(run_id=self._run.run_id, lines=lines, **named, **place))
            sent.count += len(lines)

    def _send_steps(self, stream: str, part: Steps, written_ts: float) -> None:
        for run, values, ts, step in part.measurements(written_ts):
            name = f"{stream}-{derive_id(run)[:8]}"
            sent = self._sent.setdefault(name, _Sent(self._since))
            sent.count += 1
            place: dict[str, Any] = {"stream": name, "seq": sent.count, "since": sent.since, "host": self._host}
            self._run.publisher.send(Metrics(run_id=self._run.run_id, ts=ts, values=values, step=step, **place))

    def _load(self) -> dict[str, Any]:
        try:
            state: dict[str, Any] = json.loads(self._path.read_bytes())
            if state["version"] != STATE_VERSION:
                raise ValueError(f"it has version {state['version']}")
        except FileNotFoundError:
            return {"since": time.time(), "files": [], "streams": {}}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise TrainwireError(
                f"cannot read what was sent from {self._path} ({error}): delete it, and give a new --run-id"
            ) from error
        return state

    def _write(self, files: list[dict[str, Any]]) -> None:
        streams = {stream: asdict(sent) for stream, sent in self._sent.items()}
        state = {"version": STATE_VERSION, "since": self._since, "files": files, "streams": streams}
        write_private(self._path, json.dumps(state))
