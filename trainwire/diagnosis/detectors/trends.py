"""How a series has moved since its start, for the detectors of faults that build up over many steps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from trainwire.diagnosis.detectors.base import OPENING, Anomaly, Batch, Detector, Series, TrainingState, median
from trainwire.diagnosis.detectors.names import Role

LONG_REPORTS, LONG_STEPS = 20, 25  # either is long enough to judge a slow fault


class Trend(NamedTuple):
    """A series' mean at its start and now, and the standard error of their difference."""

    early: float
    late: float
    error: float

    @property
    def gain(self) -> float:
        return self.late - self.early

    def rose(self, least: float) -> bool:
        return self.gain > max(least, 2 * self.error)

    def fell(self, least: float) -> bool:
        return -self.gain > max(least, 2 * self.error)


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def noise(values: Sequence[float]) -> float:
    """The standard deviation about the trend, from the steps between neighbours."""
    return 0.89 * mean([abs(b - a) for a, b in pairwise(values)]) if len(values) > 1 else 0.0


def trend(series: Series) -> Trend:
    few = 1 if series.count < 6 else 2 if series.count < 15 else 3
    early = series.opening[: min(max(series.count // 12, few), OPENING)]
    late = series.values[-min(max(series.count // 5, few + 1), 64) :]
    spread = noise(series.values[-max(len(late), 5) :])
    error = math.hypot(
        max(spread, noise(series.opening[: 2 * len(early)])) / math.sqrt(len(early)), spread / math.sqrt(len(late))
    )
    return Trend(mean(early), mean(late), error)


def share_of_range(series: Series, level: float) -> float | None:
    """Where a level lies for a score from 0 to 1, or from -1 to 1. None for a score of another range."""
    if series.largest > 1:
        return None
    return (level + 1) / 2 if min(*series.opening, *series.values) < 0 else level


def is_language(run: TrainingState) -> bool:
    return run.has(Role.LENGTH, Role.TRUNCATED, Role.TIED_GROUPS, Role.REWARD_TERM, Role.HELD_OUT)


def is_long(reports: int, first_step: float | None, last_step: float | None) -> bool:
    """A job that reports every tenth step needs fewer reports."""
    steps = 0 if first_step is None or last_step is None else last_step - first_step
    return reports >= LONG_REPORTS or (reports >= 5 and steps >= LONG_STEPS)


def has_lasted(series: Series, reports: int) -> bool:
    return is_long(reports, series.places[-min(reports, len(series.places))][2], series.places[-1][2])


class Onset(NamedTuple):
    """It reads as "step 12", or as "report 12" for a series with no steps."""

    unit: str
    number: float

    def __str__(self) -> str:
        return f"{self.unit} {self.number:.0f}"


def onset(series: Series, level: float, rising: bool = True) -> Onset:
    """From where the series has stayed beyond the level."""
    points = series.earlier.points(series.values, series.places)
    sign = 1 if rising else -1
    # The split that leaves the fewest values on its wrong side, which a few outliers do not move.
    best = balance = index = 0
    for number, (_, value) in enumerate(points[:-1], 1):
        balance += -1 if sign * (value - level) > 0 else 1
        if balance > best:
            best, index = balance, number
    return Onset("report", points[index][0] + 1) if series.first.step is None else Onset("step", points[index][0])


def place(step: float | None, report: int) -> str:
    return f"report {report}" if step is None else f"step {step:.0f}"


def figure(value: float) -> str:
    return f"{round(value, 2) + 0.0:g}" if abs(value) >= 0.1 else f"{value + 0.0:.2g}"


def recent_level(series: Series, span: int = 5) -> float:
    return median(series.values[-span:])


class Periodic(Detector):
    """Judges each of a series' first 64 values, and then 32 in each doubling, so that a long log is read in batches."""

    clear_after = 3
    found: Anomaly | None = None
    raised_at = 0  # the series' count

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        raise NotImplementedError

    def applies(self, series: Series, run: TrainingState) -> bool:
        return True

    def check(self, series: Series, run: TrainingState) -> Anomaly | None:
        if series.count % _interval(series.count) == 0 and self.applies(series, run):
            self.found = self._firmer_with_time(self.judge(series, run), series.count)
        return self.found

    def passes(self, series: Series, batch: Batch, run: TrainingState) -> bool:
        interval = _interval(series.count)
        is_due = series.count % interval + len(batch.values) >= interval
        return not (is_due and self.applies(series, run))

    def conclude(self, series: Series, run: TrainingState) -> Anomaly | None:
        return self.judge(series, run) if self.applies(series, run) else None

    def _firmer_with_time(self, anomaly: Anomaly | None, count: int) -> Anomaly | None:
        """An alarm's figures are renewed only when it grows stronger, which it does four times as the run goes on."""
        if anomaly is None:
            return None
        if not self.raised:
            self.raised_at = count
        stage = min(int(math.log(count / self.raised_at, 1.4)), 4)
        return anomaly._replace(strength=anomaly.strength * (0.96 + 0.01 * stage))


def _interval(count: int) -> int:
    return 1 << max(count.bit_length() - 6, 0)
