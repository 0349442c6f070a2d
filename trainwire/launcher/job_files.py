"""Follows the files that a job writes under `trainwire run`. CleanRL, for one, gives losses only to TensorBoard."""

from __future__ import annotations

import math
import os
import re
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from trainwire.history.probe.sitecustomize import DUMP_NAME
from trainwire.launcher.monitor import MAX_ENTRIES, LocalDiagnoser, files_under
from trainwire.launcher.output import WORKER_TIMEOUT_S, OutputWorker
from trainwire.launcher.system_metrics import MAX_CPU_SHARE, open_for_writing
from trainwire.sdk.rollout_channel import RolloutChannel, redacted
from trainwire.sdk.run import Run

if TYPE_CHECKING:
    from trainwire.diagnosis.detectors.names import MetricKey
    from trainwire.diagnosis.readers.dump_follower import DumpFollower, NewRollouts
    from trainwire.diagnosis.readers.follower import Follower, Update
    from trainwire.diagnosis.readers.growing import Measurement
    from trainwire.diagnosis.readers.rollout_dumps import Dump

POLL_S, SEARCH_S = 0.2, 3.0
MAX_FILES = 256
TOO_MANY = f"only the first {MAX_FILES} of the job's files were read"
MAX_HELD = 16  # chunks
MAX_UNMATCHED = 20  # values of a metric, beyond ten for each that the job reported in another way
STREAM = "tensorboard"
_EVENT_FILE = re.compile(r"events\.out\.tfevents\.(?P<ts>\d+)\.(?P<host>.*)\.(?P<pid>\d+)\.\d+(?:\.v2)?")


@dataclass(frozen=True)
class JobFiles:
    """What tells a job's files from those of other jobs."""

    reported: Callable[[], Iterable[str]]  # by the job's own writers
    dump_folders: Callable[[], Iterable[str]]
    pids: Callable[[], Collection[int]]
    since: float

    def search(self) -> Iterator[str]:
        """For a writer that does not report: TensorFlow's holds its file open, and PyTorch's puts a pid in its name."""
        pids = self.pids()
        yield from (path for pid in pids for path in open_for_writing(pid) if ".tfevents." in Path(path).name)
        for entry in files_under([Path()]):
            name = _EVENT_FILE.fullmatch(entry.name)
            is_ours = name and name["host"] == socket.gethostname() and int(name["pid"]) in pids
            if name and is_ours and int(name["ts"]) >= int(self.since):
                yield entry.path


class JobDumps:
    """Finds the rollouts that this attempt has written."""

    def __init__(self, files: JobFiles) -> None:
        self.patterns: dict[str, str] = {}  # for the files of each folder that is known to be the job's
        self._files = files
        self._dumps: dict[str, Dump] = {}

    def find_folders(self) -> None:
        """The engine is not imported until there is a dump."""
        for folder in self._files.dump_folders():
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in () if os.path.abspath(folder) in self.patterns else islice(entries, MAX_ENTRIES):  # noqa: PTH100
                    if re.fullmatch(DUMP_NAME, entry.name) and self._note(entry.path):
                        dump = self._dumps[os.path.abspath(entry.path)]  # noqa: PTH100
                        self.patterns[dump.folder] = "**/*.jsonl" if dump.is_appended_to else "*"
                        break

    def search(self) -> Iterator[Dump]:
        for folder, pattern in self.patterns.items():
            yield from (self._dumps[path] for path in map(str, Path(folder).glob(pattern)) if self._note(path))

    def _note(self, path: str) -> bool:
        from trainwire.diagnosis.readers.rollout_dumps import note_dump

        path = os.path.abspath(path)  # noqa: PTH100
        with suppress(OSError):
            is_ours = path in self._dumps or Path(path).stat().st_mtime > self._files.since
            return is_ours and bool(re.fullmatch(DUMP_NAME, Path(path).name)) and note_dump(path, self._dumps)
        return False


class JobFollower:
    """Reads in a thread of its own, so that a hung file system blocks only that."""

    def __init__(
        self, files: JobFiles, diagnoser: LocalDiagnoser, worker: OutputWorker, run: Run | None, warnings: list[str]
    ) -> None:
        self._files, self._diagnoser, self._worker, self._run, self._warnings = files, diagnoser, worker, run, warnings
        self._paths: dict[str, None] = {}
        self._scalars: dict[str, _Scalars] = {}
        self._held: deque[Update] = deque()  # for one poll, in which the job may print the same values
        self._dumps = JobDumps(files)
        self._dump_follower: DumpFollower | None = None
        self._channels: dict[str, RolloutChannel] = {}
        self._is_wanted = True
        self._closing = threading.Event()
        self._last_read = self._next_search = time.monotonic() + SEARCH_S

    def start(self, note_progress: Callable[[], None]) -> None:
        self._thread = threading.Thread(target=self._follow, args=[note_progress], name="trainwire-files", daemon=True)
        self._thread.start()

    def abandon(self) -> None:
        """What the job writes from now on is not diagnosed."""
        self._is_wanted = False

    def close(self) -> None:
        """Read the rest, once the job has ended."""
        self._closing.set()
        self._last_read = time.monotonic()
        while self._is_wanted and self._thread.is_alive() and time.monotonic() - self._last_read < WORKER_TIMEOUT_S:
            self._thread.join(POLL_S)
        if self._is_wanted and self._thread.is_alive():
            self._warnings.append(f"reading the job's files timed out after {WORKER_TIMEOUT_S:.0f} s")
        self.abandon()

    def _follow(self, note_progress: Callable[[], None]) -> None:
        try:
            follower, is_last = None, False
            while self._is_wanted and not is_last:
                is_last = self._closing.wait(POLL_S)
                has_more = self._find(is_last)
                self._follow_dumps(is_last, note_progress)
                if not self._paths:
                    continue
                follower = follower or self._new_follower()
                self._release(len(self._held))
                for updates in follower.poll(search=has_more):
                    if not self._is_wanted:
                        return
                    note_progress()
                    self._held += updates
                    self._release(len(self._held) - MAX_HELD)
            self._release(len(self._held))
        except Exception as error:
            self._warnings.append(f"the job's files were not all read: {error!r}")

    def _follow_dumps(self, is_last: bool, note_progress: Callable[[], None]) -> None:
        if not self._dumps.patterns:
            return
        from trainwire.diagnosis.readers.dump_follower import DumpFollower

        self._dump_follower = self._dump_follower or DumpFollower(self._dumps.search, self._warnings.append)
        for new in self._dump_follower.poll(is_last=is_last):
            if not self._is_wanted:
                return
            note_progress()
            done = threading.Event()
            self._worker.call(partial(self._review, new, done))
            self._worker.hurry()
            done.wait(WORKER_TIMEOUT_S)
            self._last_read = time.monotonic()
        for channel in self._channels.values() if is_last else ():
            channel.close()

    def _review(self, new: NewRollouts, done: threading.Event) -> None:
        """In the diagnosis thread."""
        try:
            logged = self._diagnoser.logged_splits
            if rollouts := redacted([each for each in new.rollouts if getattr(each, "split", "") not in logged]):
                self._diagnoser.on_rollouts(new.folder, rollouts, new.ts)
                if self._run:
                    self._channels.setdefault(new.folder, self._run.rollout_stream()).send(rollouts)
        finally:
            done.set()

    def _new_follower(self) -> Follower:
        # Imported here, so that the job does not wait for the engine's imports.
        from trainwire.diagnosis.readers.follower import Follower, FoundFile

        return Follower(
            lambda: [FoundFile(path, path, may_be_log=False) for path in self._paths], self._warnings.append
        )

    def _find(self, is_last: bool) -> bool:
        """Returns whether there are new files."""
        paths, count = list(self._files.reported()), len(self._paths)
        if time.monotonic() > self._next_search or is_last:
            before = time.thread_time()
            paths += self._files.search()
            self._dumps.find_folders()
            self._next_search = time.monotonic() + max(SEARCH_S, (time.thread_time() - before) / MAX_CPU_SHARE)
        for path in map(os.path.realpath, paths):
            if len(self._paths) < MAX_FILES:
                self._paths[path] = None
            elif path not in self._paths and TOO_MANY not in self._warnings:
                self._warnings.append(TOO_MANY)
        return len(self._paths) > count

    def _release(self, count: int) -> None:
        """Waits for the diagnosis thread, so that what it has no time for stays in the files."""
        if count > 0 and self._is_wanted:
            done = threading.Event()
            self._worker.call(partial(self._diagnose, [self._held.popleft() for _ in range(count)], done))
            if self._held:
                self._worker.hurry()
                done.wait(WORKER_TIMEOUT_S)
        self._last_read = time.monotonic()

    def _diagnose(self, updates: list[Update], done: threading.Event) -> None:
        """In the diagnosis thread."""
        from trainwire.diagnosis.readers.growing import Steps

        try:
            for update in updates:
                if isinstance(update.part, Steps):
                    if update.stream not in self._scalars:
                        self._scalars[update.stream] = _Scalars(f"{STREAM} {len(self._scalars)}", self._run)
                    streams = [each.stream for each in self._scalars.values()]
                    steps = list(update.part.measurements(update.ts))
                    self._scalars[update.stream].diagnose(steps, self._diagnoser, streams)
        finally:
            done.set()


class _Scalars:
    """One stream of TensorBoard's values."""

    def __init__(self, stream: str, run: Run | None) -> None:
        self.stream = stream
        self._channel = run.metric_stream(STREAM) if run else None
        self._taken: dict[str, MetricKey] = {}
        self._unmatched = Counter[str]()
        self._elsewhere = Counter[object]()

    def diagnose(self, steps: list[Measurement], diagnoser: LocalDiagnoser, streams: list[str]) -> None:
        self._choose(steps, diagnoser, streams)
        for _, values, ts, step in steps:
            if taken := {name: value for name, value in values.items() if name in self._taken}:
                diagnoser.on_metrics(self.stream, taken, ts, step)
                if self._channel:
                    self._channel.send(taken, step, ts)

    def _choose(self, steps: list[Measurement], diagnoser: LocalDiagnoser, streams: list[str]) -> None:
        """A metric is left out while the job also prints or logs it. Once taken it stays, so its curve has no gap."""
        from trainwire.diagnosis.detectors.names import Role, classify_reported

        def identity(key: MetricKey) -> object:
            return key.role, key.evaluation, key.name.rpartition("/")[2] if key.role is Role.NAMED_LOSS else ""

        before, self._elsewhere = self._elsewhere, Counter()
        for series in diagnoser.engine.series_outside(streams):
            self._elsewhere[identity(series.key)] += series.count
        finite = Counter[str]()
        for _, values, _, _ in steps:
            finite.update({name: math.isfinite(value) for name, value in values.items() if name not in self._taken})
        keys = {name: key for name in finite if (key := classify_reported(name))}
        for name, key in keys.items():
            count = self._elsewhere[identity(key)]
            matched = 10 * abs(count - before[identity(key)])
            self._unmatched[name] = max(self._unmatched[name] + finite[name] - matched, 0)
            if not count or self._unmatched[name] > MAX_UNMATCHED:
                self._taken[name] = key
        # These are judged against their own stream's return: entropy that falls while it rises is no fault.
        relative = {Role.ENTROPY, Role.NEGATED_ENTROPY, Role.ACTION_STD, Role.LENGTH, Role.VALUE_LOSS, Role.Q, Role.KL}
        if any(key.role in relative for key in self._taken.values()):
            self._taken |= {name: key for name, key in keys.items() if key.role is Role.REWARD}
