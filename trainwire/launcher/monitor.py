"""Diagnoses the job in this process, so that an answer needs no server."""

from __future__ import annotations

import base64
import json
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from heapq import heappop, heappush
from itertools import islice
from pathlib import Path
from typing import Any

from trainwire.diagnosis.frameworks import framework_named
from trainwire.errors import TrainwireError
from trainwire.history.facts import RunFacts
from trainwire.history.log_store import LogWriter
from trainwire.history.rollout_store import RolloutStore
from trainwire.history.store import RunRecord
from trainwire.launcher.process import Exit
from trainwire.schemas import Completion, Diagnosis, Symptom, Trajectory
from trainwire.schemas.codec import Codec, UnreadableEvent
from trainwire.schemas.completions import Rollout, as_rollout
from trainwire.schemas.events import FAILED

MAX_FOLDERS, MAX_ENTRIES, SEARCH_TIMEOUT_S = 100, 5000, 1.0  # in a search for a job's files
REMARKS = "supervisor"  # the stream of what `trainwire run` itself has seen
SAMPLES_TO_EXIT = 4  # system samples that a job may take to exit after its error

_CODEC = Codec()


class LocalDiagnoser:
    """Feeds one attempt's output and metrics to the diagnosis engine. All methods run in the diagnosis thread."""

    def __init__(self) -> None:
        self.final: Diagnosis | None = None  # set with `symptoms`, when the job has ended
        self.symptoms: list[Symptom] = []
        self.facts = RunFacts()  # set as they are collected
        self.is_altered = False  # a playbook has changed the running job
        self.remarks: deque[str] = deque()  # lines of ours that the engine has read, and Kafka has yet to get
        self.logged_splits: set[str] = set()  # whose completions the job sends itself, so that its dumps are repeats
        self._cached: Diagnosis | None = None
        self._likeliest: str | None = None
        self._samples = 0  # since that fault became the likeliest
        self._announced: set[str] = set()
        self._remembered: str | None = None

    def load(
        self,
        run_id: str,
        since: float,
        home: Path,
        announce: Callable[[Diagnosis], None],
        remember: Callable[[Diagnosis | None], None],
        warnings: list[str],
    ) -> None:
        """Call it first. `announce` gets each fault once, when it is the likeliest in a job that is still running.

        `remember` gets it then too, each time that it comes, and None when it has gone.
        """
        self._log, self._remember = LogWriter(home, run_id, since, warnings), remember
        # Imported here, so that the job neither waits for these imports nor depends on their success.
        from trainwire.diagnosis.catalogue import load_catalogue, user_paths
        from trainwire.diagnosis.engine import DiagnosisEngine
        from trainwire.diagnosis.past_runs import PastRuns

        try:
            catalogue = load_catalogue(user_paths(home))
        except (TrainwireError, OSError) as error:
            catalogue = load_catalogue()
            warnings.append(f"only the built-in faults were used: {error}")
        self._announce, self._new_engine = announce, partial(DiagnosisEngine, catalogue, run_id)
        self._catalogue, self.last_good = catalogue, partial(PastRuns(home, catalogue).last_good, start_ts=since)
        self.engine = self._new_engine()
        self._keep: Callable[[list[Completion]], None] | None = partial(RolloutStore(home).add, run_id, since)
        self._warnings = warnings

    def reset(self) -> None:
        """Discard all evidence so far, as after a rollback."""
        self.engine, self._cached, self.is_altered = self._new_engine(), None, True

    def diagnosis(self) -> Diagnosis:
        """The same object, until a symptom changes."""
        self._cached = self._cached or self.engine.diagnosis()
        return self._cached

    def on_lines(self, stream: str, lines: list[str]) -> None:
        if self.engine.read(stream, self._to_diagnose(lines), time.time(), first_line=self._log.add(stream, lines)):
            self._cached = None

    def _to_diagnose(self, lines: list[str]) -> list[str]:
        return lines

    def remark(self, lines: list[str]) -> None:
        """Add evidence that the job's own output does not hold."""
        self.engine.read(REMARKS, lines, time.time(), first_line=self._log.add(REMARKS, lines))
        self.remarks.extend(lines)
        self._cached = None

    def on_system_metrics(self, values: dict[str, float]) -> None:
        self._log.write()
        if self.engine.measure("system", values, time.time()):
            self._cached = None
        diagnosis = self.diagnosis()
        fault = diagnosis.faults[0] if diagnosis.status == "fault" else None
        self._samples = self._samples + 1 if fault and fault.id == self._likeliest else 0
        self._likeliest = fault.id if fault else None
        # It must persist, so that a job that is about to exit gets no notice.
        needed = SAMPLES_TO_EXIT if any(each.fatal and each.strength for each in self.engine.symptoms) else 1
        if fault and self._samples >= needed and fault.id not in self._announced:
            self._announced.add(fault.id)
            self._announce(diagnosis)
        if self._likeliest != self._remembered and (fault is None or self._samples >= needed):
            self._remembered = self._likeliest
            self._remember(self._with_facts() if fault else None)

    def on_metric_messages(self, stream: str, texts: list[bytes], ts: float) -> None:
        """What one of the job's processes gave to `run.log` and `run.log_rollouts`, as JSON."""
        rollouts: list[Rollout] = []
        for text in texts:
            with suppress(KeyError, ValueError, UnreadableEvent):  # the job may have another release of the SDK
                message = json.loads(text)
                if message["kind"] == "metrics":
                    self.on_metrics(stream, message["values"], ts, message["step"])
                elif isinstance(event := _CODEC.decode("trajectories", base64.b64decode(message["event"])), Trajectory):
                    rollouts.append(as_rollout(event))
        if rollouts:
            self.logged_splits.update(each.split for each in rollouts if isinstance(each, Completion))
            self.on_rollouts(f"rollouts of {stream}", rollouts, ts)

    def on_rollouts(self, stream: str, rollouts: Sequence[Rollout], ts: float) -> None:
        """They are redacted already."""
        from trainwire.diagnosis.readers.rollout_dumps import review

        self.engine.open(stream, "rollouts")
        if review(self.engine, stream, rollouts, ts):
            self._cached = None
        try:
            if self._keep and (completions := [each for each in rollouts if isinstance(each, Completion)]):
                self._keep(completions)
        except OSError as error:
            self._keep = None
            self._warnings.append(f"completions are not kept for `trainwire rollouts`: {error}")

    def on_metrics(self, stream: str, values: dict[str, float], ts: float, step: int | None) -> None:
        if self.engine.measure(stream, values, ts, step):
            self._cached = None

    def on_message(self, message: dict[str, Any]) -> None:
        """Any other message from the SDK. Only remediation has a use for them."""

    def on_exit(self, ended: Exit, stopped_ts: float | None) -> None:
        self.engine.exited(ended.code, ended.signal, time.time(), stopped_ts)
        self.conclude()
        self._log.write(everything=True)

    def conclude(self) -> None:
        self._cached = None
        self.symptoms, self.final = self.engine.symptoms, self.diagnosis()
        if self.final.status in FAILED:
            self.final = self._with_facts()

    def _with_facts(self) -> Diagnosis:
        frameworks = list(filter(None, [framework_named(self.facts.training.get("framework", ""))]))
        return self.engine.diagnosis(frameworks, self.facts, self.last_good(self.facts))

    def completed(self, record: RunRecord, diagnosis: Diagnosis | None) -> RunRecord:
        """With this diagnosis and the curves. After `on_exit`, any thread may call it."""
        from trainwire.diagnosis.answer import failure_of

        if diagnosis is None:
            return replace(record, diagnosis=None, failure=None)
        failure = failure_of(diagnosis, self.symptoms or self.engine.symptoms, self._catalogue)
        return replace(record, diagnosis=diagnosis, failure=failure, curves=self.engine.curves())


def files_under(folders: Iterable[Path]) -> Iterator[os.DirEntry[str]]:
    """Those of the most recently changed folders, for a limited time."""
    waiting = sorted((-math.inf, str(folder)) for folder in folders)
    deadline = time.monotonic() + SEARCH_TIMEOUT_S
    for _ in range(MAX_FOLDERS):
        if not waiting or time.monotonic() > deadline:
            break
        with suppress(OSError), os.scandir(heappop(waiting)[1]) as entries:
            for entry in islice(entries, MAX_ENTRIES):
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif not entry.name.startswith("."):
                    heappush(waiting, (-entry.stat().st_mtime, entry.path))
