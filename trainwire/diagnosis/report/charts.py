"""A metric as an SVG chart. It needs no script: a style sheet shows the value under the pointer."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import groupby

from trainwire.history.curves import Point

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 520, 210, 72, 500, 28, 186
MAX_POINTS, NEAR_FAULT = 400, 20
LOG_RATIO = 1e3  # of the largest magnitude to the usual one, above which the axis is logarithmic

Scale = Callable[[float], float]


def exact(value: float) -> str:
    """With all the digits that it was reported with."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    return f"{value:.0f}" if value == int(value) and abs(value) < 1e15 else repr(float(value))


def thinned(points: Sequence[Point], step: int | None) -> list[Point]:
    """Keeps the ends, the points near `step`, and the extremes of each stretch."""
    points = [point for point in points if math.isfinite(point[0])]
    if len(points) <= MAX_POINTS:
        return points
    kept, size = {0, len(points) - 1}, math.ceil(3 * len(points) / MAX_POINTS)
    if step is not None:
        kept.update(sorted(range(len(points)), key=lambda index: abs(points[index][0] - step))[:NEAR_FAULT])
    for start in range(0, len(points), size):
        stretch = range(start, min(start + size, len(points)))
        finite = [index for index in stretch if math.isfinite(points[index][1])]
        kept.update(choose(finite, key=lambda index: points[index][1]) for choose in (min, max) if finite)
        kept.update([index for index in stretch if index not in finite][:1])
    return [points[index] for index in sorted(kept)]


def chart(name: str, points: Sequence[Point], step: int | None) -> str:
    """`step` is where the fault began. `points` are in the order of their reports, and not empty."""
    low, high = min(x for x, _ in points), max(x for x, _ in points)
    span = high - low or 1.0
    # Metrics may count different kinds of step, so one far outside this curve's is not its own.
    step = step if step is not None and low - span / 2 <= step <= high + span / 2 else None
    low, high = (low, high) if step is None else (min(low, step), max(high, step))
    x = _linear(low, high, LEFT, RIGHT)
    y, y_ticks, is_logarithmic = _value_axis([value for _, value in points if math.isfinite(value)])
    parts = [f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(name)} by step">']
    for value, label in zip(y_ticks, _labels(y_ticks), strict=True):
        parts.append(f'<path class="grid" d="M{LEFT} {y(value):.1f}H{RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y(value) + 4:.1f}" text-anchor="end">{label}</text>')
    for value in (tick for tick in _ticks(low, high, 4) if tick == int(tick)):
        label = f"{value:,.0f}" if abs(value) < 1e12 else f"{value:.6g}"
        parts.append(f'<text x="{x(value):.1f}" y="{BOTTOM + 18}" text-anchor="middle">{label}</text>')
    if is_logarithmic:
        parts.append(f'<text class="rest" x="{LEFT}" y="{TOP - 14}">log scale</text>')
    for stretch in _stretches(points):
        path = "L".join(f"{x(at):.1f} {y(value):.1f}" for at, value in stretch)
        parts.append(f'<path class="{"curve" if len(stretch) > 1 else "curve dot"}" d="M{path}h0"/>')
    if broken := "".join(f"M{x(at) - 3:.1f} {TOP - 3}l6 6m0-6l-6 6" for at, v in points if not math.isfinite(v)):
        parts.append(f'<path class="broken" d="{broken}"/>')
    if step is not None:
        anchor = "end" if x(step) > RIGHT - 70 else "middle"
        parts.append(f'<path class="fault" d="M{x(step):.1f} {TOP - 8}V{BOTTOM}"/>')
        place = f'x="{max(x(step), LEFT + 130):.1f}" y="{TOP - 14}" text-anchor="{anchor}"'
        parts.append(f'<text class="fault rest" {place}>fault at step {step:,}</text>')
    return "".join([*parts, *_readouts(points, x, y), "</svg>"])


def _readouts(points: Sequence[Point], x: Scale, y: Scale) -> Iterator[str]:
    ordered = sorted(dict(points).items())  # of a step that was repeated, the last value
    places = [x(at) for at, _ in ordered]
    edges = [LEFT - 8, *((a + b) / 2 for a, b in zip(places, places[1:], strict=False)), RIGHT + 8]  # noqa: RUF007
    for (at, value), place, start, end in zip(ordered, places, edges, edges[1:], strict=False):
        yield (
            f'<g><rect x="{start:.2f}" width="{end - start:.2f}" height="{BOTTOM}"/>'
            f'<circle cx="{place:.1f}" cy="{y(value) if math.isfinite(value) else TOP:.1f}" r="3"/>'
            f'<text x="{LEFT}" y="{TOP - 14}">step {exact(at)}: {exact(value)}</text></g>'
        )


def _stretches(points: Sequence[Point]) -> Iterator[list[Point]]:
    """A line breaks at a value that is not finite, and where the steps begin again."""
    for is_finite, group in groupby(points, lambda point: math.isfinite(point[1])):
        stretch: list[Point] = []
        for point in group if is_finite else ():
            if stretch and point[0] < stretch[-1][0]:
                yield stretch
                stretch = []
            stretch.append(point)
        if stretch:
            yield stretch


def _value_axis(values: Sequence[float]) -> tuple[Scale, list[float], bool]:
    low, high = min(values, default=0.0), max(values, default=0.0)
    sizes = [abs(value) for value in values if value]
    usual = min(sorted(sizes)[len(sizes) // 2], sorted(sizes[:5])[len(sizes[:5]) // 2]) if sizes else 1.0
    if max(-low, high) <= LOG_RATIO * usual and max(-low, high) < 1e300:
        return _linear(low, high, BOTTOM, TOP), _ticks(low, high, 4) if values else [], False
    # Logarithmic on both sides of zero, from a power of ten below the usual magnitude.
    least = math.floor(math.log10(min(sizes) if low > 0 else usual))

    def decades(value: float) -> float:
        return math.copysign(max(math.log10(abs(value)) - least + 1, 0.0), value) if value else 0.0

    first, last = math.ceil(decades(low)), math.floor(decades(high))
    stride, line = math.ceil((last - first + 1) / 5) or 1, _linear(decades(low), decades(high), BOTTOM, TOP)
    ticks = [math.copysign(10.0 ** (abs(n) + least - 1), n) if n else 0.0 for n in range(first, last + 1, stride)]
    return lambda value: line(decades(value)), ticks or [high], True


def _linear(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: start + (end - start) * ((value - low) / (high - low) if high > low else 0.5)


def _ticks(low: float, high: float, count: int) -> list[float]:
    """Round numbers within the range."""
    if (rough := (high - low) / count) < max(1e-300, 1e-14 * abs(high)):
        return [low]
    power = 10.0 ** math.floor(math.log10(rough))
    spacing = min((power * factor for factor in (1, 2, 5, 10)), key=lambda each: abs(math.log(each / rough)))
    return [number * spacing for number in range(math.ceil(low / spacing), math.floor(high / spacing) + 1)]


def _labels(ticks: Sequence[float]) -> list[str]:
    """With as many digits as it takes to tell them apart and to be right."""
    gap = min((abs(b - a) for a, b in zip(ticks, ticks[1:], strict=False)), default=0.0)  # noqa: RUF007
    for digits in range(6, 18):
        labels = [f"{tick:.{digits}g}" for tick in ticks]
        pairs = zip(map(float, labels), ticks, strict=True)
        if not gap or all(math.isclose(a, b, rel_tol=1e-15, abs_tol=gap / 100) for a, b in pairs):
            break
    return labels
