"""A run's main metrics in bounded space, and the step at which those of two runs part."""

from __future__ import annotations

import math
import re
from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

Point = tuple[float, float]  # a step and a value
Curves = dict[str, list[Point]]

MAX_POINTS, LAST_POINTS, MAX_CURVES = 256, 64, 16
IN_A_ROW = 3  # points that must be apart
NOISE_WIDTHS, LEAST_SHARE = 4.0, 0.15  # how far apart: by the good curve's noise, and by its range

_MAIN = re.compile(r"(?i)loss|rew|return|grad_?norm|(?<![a-z])kl|entropy")


class ThinnedCurve:
    """Evenly spaced points of a series of any length."""

    __slots__ = ("_steps", "_stride", "_values", "count")

    def __init__(self) -> None:
        self.count, self._stride = 0, 1
        self._steps, self._values = array("d"), array("d")

    def extend(self, values: Sequence[float], places: Sequence[Sequence[object]], count: int) -> None:
        """Take the first `count` values. A value's step is the last item of its place, or else its number."""
        for index in range(-self.count % self._stride, count, self._stride):
            step = places[index][-1]
            self._steps.append(step if isinstance(step, int | float) else self.count + index)
            self._values.append(values[index])
        self.count += count
        while len(self._values) > MAX_POINTS:
            del self._steps[1::2], self._values[1::2]
            self._stride *= 2

    def points(self, values: Sequence[float], places: Sequence[Sequence[object]]) -> list[Point]:
        """With the values that have come since, which are not thinned."""
        latest = ThinnedCurve()
        latest.count = self.count
        latest.extend(values, places, len(values))
        return [*zip(self._steps + latest._steps, self._values + latest._values, strict=True)]


class CurveRecorder:
    """Keeps the main metrics that a job gives to the SDK."""

    def __init__(self) -> None:
        self._curves: dict[str, tuple[ThinnedCurve, list[float], list[tuple[int | None]]]] = {}
        self._is_main: dict[str, bool] = {}

    def add(self, values: Mapping[str, float], step: int | None) -> None:
        for name, value in values.items():
            if (curve := self._curves.get(name)) is None:
                if len(self._curves) == MAX_CURVES or not self._wants(name):
                    continue
                curve = self._curves[name] = ThinnedCurve(), [], []
            earlier, latest, places = curve
            places.append((step,))
            latest.append(value)
            if len(latest) >= 2 * LAST_POINTS:
                earlier.extend(latest, places, LAST_POINTS)
                del latest[:LAST_POINTS], places[:LAST_POINTS]

    def curves(self) -> Curves:
        return {name: earlier.points(*latest) for name, (earlier, *latest) in list(self._curves.items())}  # type: ignore[arg-type]

    def _wants(self, name: str) -> bool:
        if len(self._is_main) > 10_000:
            self._is_main.clear()
        if name not in self._is_main:
            self._is_main[name] = bool(_MAIN.search(name))
        return self._is_main[name]


class Parting(NamedTuple):
    """Where a metric of one run leaves that of another."""

    name: str
    step: float
    good: float
    bad: float


def parting(good: Curves, bad: Curves) -> Parting | None:
    """The earliest, among the metrics that both have."""
    found = (_parting(name, good[name], bad[name]) for name in good if name in bad)
    return min(filter(None, found), key=lambda each: each.step, default=None)


def _parting(name: str, good: Sequence[Point], bad: Sequence[Point]) -> Parting | None:
    good = sorted(point for point in good if math.isfinite(point[1]))
    if len(good) < 2:
        return None
    steps, values = zip(*good, strict=True)
    least = LEAST_SHARE * (max(values) - min(values) or abs(values[0]))
    jumps = [abs(a - b) for a, b in pairwise(values)]
    apart: list[Parting] = []
    for step, value in bad:
        if not steps[0] <= step <= steps[-1]:
            continue
        at = bisect_left(steps, step)
        gap = abs(value - values[at])
        gap = gap if steps[at] == step else min(abs(value - values[at - 1]), gap)
        near = jumps[max(at - 5, 0) : at + 5]
        if gap <= least or gap <= NOISE_WIDTHS * sorted(near)[len(near) // 2]:
            apart.clear()
            continue
        apart.append(Parting(name, step, values[at], value))
        if len(apart) == IN_A_ROW or not math.isfinite(value):
            return apart[0]
    return None
