"""What remediation knows of the job: how far it has come, its active fault, and its last good checkpoint."""

from __future__ import annotations

import math
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass

from trainwire.diagnosis.detectors.system import is_computing
from trainwire.diagnosis.ranks import is_certain_hang
from trainwire.diagnosis.stack_reports import is_report_stream
from trainwire.launcher.control_server import Message
from trainwire.launcher.monitor import LocalDiagnoser
from trainwire.launcher.process import Exit
from trainwire.remediation.curve import LearningCurve, Onset
from trainwire.remediation.progress import JobProgress, MetricCount, readings
from trainwire.schemas import Diagnosis

SEVERE = ("high", "critical")
# The model itself is damaged, so its later checkpoints are too.
DIVERGENCES = ("nan-divergence", "exploding-gradients", "value-divergence", "kl-blowup", "bad-batch", "env-nonfinite")
IDLE_SAMPLES = 10  # in a row, before a silent job counts as stalled
SUMMARY = "train_runtime"  # marks Transformers' last report, whose mean loss holds the steps that were rolled back
MAX_SKIPPED = 100
PROOF = 3  # healthy values after a live checkpoint
IN_A_ROW = 3  # values that are not finite
FURTHER_REPORTS = 12  # more than any detector needs to withdraw an alarm
HIGH_RATE = "Trainwire: Adam runs at a learning rate of"
_TABLE_ROW = re.compile(r"(?:[-+.\d\s|,:/%eGMK]|nan|inf)+", re.IGNORECASE)


@dataclass(frozen=True)
class ActiveFault:
    """The likeliest fault of the current diagnosis, and where in the job it began."""

    diagnosis: Diagnosis  # its status is "fault"
    progress: JobProgress  # when it first showed
    since: float  # on the monotonic clock
    onset: Onset | None = None  # None if the job had shown no finite loss or return

    @property
    def id(self) -> str:
        return self.diagnosis.faults[0].id

    @property
    def confidence(self) -> float:
        return self.diagnosis.faults[0].confidence

    @property
    def is_divergence(self) -> bool:
        return self.id in DIVERGENCES

    @property
    def is_severe(self) -> bool:
        """A slow disk does not make a job's progress unhealthy."""
        return self.diagnosis.faults[0].severity in SEVERE


@dataclass(frozen=True)
class LiveCheckpoint:
    """A checkpoint that the SDK saved for a live rollback."""

    path: str
    step: int | None
    position: int  # `JobProgress.reports` when it was saved


class HealthMonitor(LocalDiagnoser):
    """Tracks one attempt's health. The diagnosis thread writes the public fields, and the controller reads them."""

    def __init__(self, compare: Callable[[HealthMonitor, bool], list[str]] | None = None) -> None:
        """`compare` says what this attempt shows beside its settings and earlier ones. It is told if it has ended."""
        super().__init__()
        self._compare, self._has_ended = compare, False
        self.curve = LearningCurve()
        self.fault: ActiveFault | None = None
        self.progress = JobProgress()
        self.good_checkpoint: LiveCheckpoint | None = None
        self.skipped: list[int] = []  # the first updates that a live command had the job leave out
        self.answers: dict[int, Message] = {}  # to commands, by their number
        self.is_stalled = False  # as measured: it neither reports, nor uses files, nor computes
        self.is_stuck = False  # by its stacks; ranks that wait for a stuck one may use a whole core or GPU
        self.was_reset = False  # by a live change
        self._idle_samples = 0
        self._unproven: LiveCheckpoint | None = None

    @property
    def is_idle(self) -> bool:
        return self._idle_samples > 1

    @property
    def is_improving(self) -> bool:
        return self.progress.is_finite and self.curve.is_improving()

    def on_lines(self, stream: str, lines: list[str]) -> None:
        super().on_lines(stream, lines)
        if not is_report_stream(stream):  # which is not the job's own output
            self.progress, self.is_stalled, self._idle_samples = self.progress.after_lines(lines), False, 0
        self._update()

    def _to_diagnose(self, lines: list[str]) -> list[str]:
        return ["" if SUMMARY in line else line for line in lines] if self.was_reset else lines

    def on_system_metrics(self, values: dict[str, float]) -> None:
        super().on_system_metrics(values)
        self._idle_samples = 0 if is_computing(values) else self._idle_samples + 1
        is_silent = any(symptom.name == "no-progress" and symptom.strength for symptom in self.engine.symptoms)
        self.is_stalled = is_silent and self._idle_samples >= IDLE_SAMPLES
        self._update()

    def on_metrics(self, stream: str, values: dict[str, float], ts: float, step: int | None) -> None:
        if not (self.was_reset and SUMMARY in values):
            super().on_metrics(stream, values, ts, step)
            self.progress, self.is_stalled, self._idle_samples = self.progress.after_log(step, values), False, 0
            self._update()

    def on_message(self, message: Message) -> None:
        if message["kind"] == "saved":
            self._on_saved(LiveCheckpoint(message["path"], message["step"], self.progress.reports))
        elif message["kind"] == "skipped":
            self.skipped = [*self.skipped, message["update"]][:MAX_SKIPPED]
        elif message["kind"] == "offer":  # perhaps from another model, which the checkpoints do not fit
            _discard(self.good_checkpoint, self._unproven)
            self.good_checkpoint = self._unproven = None
        elif message["kind"] == "done":
            if message["reset"] and "error" not in message:
                self.reset()
                self.fault, self.progress, self.curve, self.was_reset = None, JobProgress(), LearningCurve(), True
                _discard(self._unproven)
                self._unproven = None
            self.answers[message["number"]] = message

    def on_exit(self, ended: Exit, stopped_ts: float | None) -> None:
        super().on_exit(ended, stopped_ts)
        if ended.status:
            # Locate the fault again: its error may have been read before the last steps, from another stream.
            self.fault = None
        self._has_ended = stopped_ts is None
        if self._update():
            self.conclude()

    def _update(self) -> bool:
        """Returns whether the comparison with earlier attempts has added to the evidence."""
        self.curve.update(self.engine.series, self.progress)
        self._update_fault(self.diagnosis())
        self.is_stuck = is_certain_hang([each for each in self.engine.symptoms if each.strength])
        remarks = self._compare(self, self._has_ended) if self._compare else []
        if remarks:
            self.remark(remarks)
            self._update_fault(self.diagnosis())
        if (unproven := self._unproven) and self._is_proven(unproven):
            _discard(self.good_checkpoint)
            self.good_checkpoint, self._unproven = unproven, None
        return bool(remarks)

    def _update_fault(self, diagnosis: Diagnosis) -> None:
        known = self.fault
        if diagnosis.status != "fault":
            self.fault = None
        elif known is None or known.diagnosis is not diagnosis:
            # One fault may turn into another, as an explosion does into NaN. It began with the first.
            if known and (known.is_severe or known.id == diagnosis.faults[0].id):
                self.fault = ActiveFault(diagnosis, known.progress, known.since, known.onset)
            else:
                progress = self.progress.at_evidence(item.text for item in diagnosis.faults[0].evidence)
                self.fault = ActiveFault(diagnosis, progress, time.monotonic(), self.curve.onset())

    def _on_saved(self, checkpoint: LiveCheckpoint) -> None:
        if self.fault and self.fault.is_severe:
            _discard(checkpoint)
        elif self.good_checkpoint is None:
            self.good_checkpoint = checkpoint
        else:
            if self.curve.main() is None and self._unproven:  # with no curve, health at the next save is the proof
                self.good_checkpoint, self._unproven = self._unproven, self.good_checkpoint
            _discard(self._unproven)
            self._unproven = checkpoint

    def _is_proven(self, checkpoint: LiveCheckpoint) -> bool:
        """A fault shows some steps after it begins, so a checkpoint is good only once healthy values have followed."""
        found = self.curve.main()
        if found is None or len(found[1]) < PROOF or found[1][-PROOF].position <= checkpoint.position:
            return False
        onset = self.fault.onset if self.fault and self.fault.is_severe else self.curve.onset()
        return onset is not None and sum(point.position > checkpoint.position for point in onset.healthy) >= PROOF


def _discard(*checkpoints: LiveCheckpoint | None) -> None:
    for checkpoint in filter(None, checkpoints):
        shutil.rmtree(checkpoint.path, ignore_errors=True)


def is_confirmed(fault: ActiveFault, now: JobProgress) -> bool:
    """Whether the job's later reports still show the fault. Text that it printed once may be a prompt or a reply."""
    evidence, then = fault.diagnosis.faults[0].evidence, fault.progress
    if any(item.line is None for item in evidence):  # measured, or given to `run.log`
        # A job that leaves out a bad batch still reports its loss.
        has_recovered = now.finite_steps > then.finite_steps and not any(m.not_finite for m in now.metrics.values())
        return not (fault.id == "nan-divergence" and has_recovered)
    if any(item.text.startswith(HIGH_RATE) for item in evidence):  # made from many reports
        return True
    if any(_TABLE_ROW.fullmatch(item.text) for item in evidence):  # its names are in a header
        return now.reports - then.reports >= FURTHER_REPORTS
    shown = [reading for item in evidence for reading in readings(item.text)]
    counts = {key: (then.metrics.get(key, MetricCount()), now.metrics.get(key, MetricCount())) for key, _ in shown}
    if broken := [counts[key] for key, value in shown if not math.isfinite(value)]:
        # A name that never had a finite value, beside others that have, is not one of the job's metrics.
        return any(
            after.count > before.count
            and after.not_finite >= IN_A_ROW
            and (after.count > after.not_finite or not now.finite_steps)
            for before, after in broken
        )
    # The alarm has outlasted many more values of its metric.
    return any(after.count - before.count >= FURTHER_REPORTS for before, after in counts.values())
