"""What a detector is, what it reads (a metric's series and the training's state), and the alarms that it raises."""

from __future__ import annotations

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import eq, itemgetter
from typing import NamedTuple

from trainwire.diagnosis.detectors.names import MetricKey, Role
from trainwire.diagnosis.frameworks import REINFORCEMENT, SUPERVISED
from trainwire.history.curves import ThinnedCurve
from trainwire.redact import redact
from trainwire.schemas import Evidence

HISTORY = 128
OPENING = 20  # first values that are kept for good

# Where a value was reported: the line or the observation's number, the line's text if it was printed, and the step.
Place = tuple[int, bytes, float | None]


class Observation(NamedTuple):
    """One value of a metric, with its place."""

    name: str
    value: float
    position: int
    text: bytes = b""
    step: float | None = None


class Anomaly(NamedTuple):
    """What a detector found, and the samples that show it."""

    symptom: str
    strength: float
    before: Observation | None  # while all was well
    after: Sequence[Observation]  # the trouble, from its beginning
    healthy: str  # what a healthy run would show
    statement: str = ""  # what happened, if the samples alone do not say
    subject: str = ""  # the reward function that it is about
    began: float | None = None  # the step, or else the report, at which a trend began that `after` only ends


class Batch(NamedTuple):
    """The next values of one series, all finite."""

    values: list[float]
    low: float
    high: float


def median(values: Sequence[float]) -> float:
    """The upper one of an even count, so that it is always a value that occurred."""
    return sorted(values)[len(values) // 2]


class Series:
    """The finite values of one metric: at least the last HISTORY, and how it began."""

    def __init__(self, key: MetricKey, first: Observation) -> None:
        self.key = key
        self.first = first
        self.start = first.value  # the median of the first three
        self.count = 0
        self.repeats = 0  # how many values in a row equal the last
        self.largest = 0.0  # in magnitude
        self.values: list[float] = []
        self.places: list[Place] = []
        self.detectors: list[Detector] = []
        self.earlier = ThinnedCurve()  # the values that `trim` has dropped
        self._opening: list[float] = []

    @property
    def opening(self) -> list[float]:
        return self._opening or self.values[:OPENING]

    def add(self, value: float, place: Place) -> None:
        values = self.values
        self.repeats = self.repeats + 1 if values and values[-1] == value else 1
        values.append(value)
        self.places.append(place)
        self.count += 1
        if abs(value) > self.largest:
            self.largest = abs(value)
        if self.count == 3:
            self.start = median(values)
        elif len(values) >= 2 * HISTORY:
            self.trim()

    def extend(self, batch: Batch, places: Sequence[Place]) -> None:
        """`add` for each value of a series that is past its start. Call `trim` once the detectors have read them."""
        last, count = batch.values[-1], len(batch.values)
        same = count if batch.low == batch.high else next(n for n in range(count) if batch.values[-1 - n] != last)
        self.repeats = same + (self.repeats if same == count and self.values[-1] == last else 0)
        self.values += batch.values
        self.places += places
        self.count += count
        self.largest = max(self.largest, batch.high, -batch.low)

    def trim(self) -> None:
        self._opening = self.opening
        kept = HISTORY + self.count % HISTORY
        self.earlier.extend(self.values, self.places, max(len(self.values) - kept, 0))
        del self.values[:-kept], self.places[:-kept]

    def sample(self, index: int = -1) -> Observation:
        return Observation(self.key.name, self.values[index], *self.places[index])

    def last(self, count: int) -> list[Observation]:
        return [self.sample(index) for index in range(-min(count, len(self.values)), 0)]

    def ends(self, count: int) -> list[Observation]:
        """The first two and the last two of the last `count` samples."""
        indexes = range(-min(count, len(self.values)), 0)
        return [self.sample(index) for index in sorted({*indexes[:2], *indexes[-2:]})]

    def would_repeat(self, batch: Batch, times: int) -> bool:
        """Whether, with the batch, a value would come this many times in a row."""
        values = self.values[1 - times :] + batch.values
        return b"\x01" * (times - 1) in bytes(map(eq, values, values[1:]))

    def level(self, span: int = 3) -> float:
        return median(self.values[-span:])

    def level_at(self, position: int) -> float:
        """The level as it was when that line had been read."""
        end = max(bisect(self.places, position, key=itemgetter(0)), 1)
        return median(self.values[max(end - 3, 0) : end])

    def improved(self, share: float) -> bool:
        """Whether it has risen since the start by this share of its size."""
        level = self.level(5)
        return level - self.start > share * max(abs(level), abs(self.start))


class TrainingState:
    """What a detector may know of the process's other metrics."""

    alarm_state: AlarmState
    main: dict[Role, Series]  # the series that stands for each role
    step: float | None
    is_reinforcement: bool

    def has(self, *roles: Role) -> bool:
        return not self.main.keys().isdisjoint(roles)

    def all_of(self, role: Role) -> list[Series]:
        raise NotImplementedError

    @property
    def traits(self) -> set[str]:
        half = {"half"} if self.has(Role.SCALE, Role.SCALE_CUT) else set()
        if self.is_reinforcement or self.has(Role.KL, Role.ENTROPY, Role.EXPLORATION):
            return {REINFORCEMENT, *half}
        return {SUPERVISED, *half} if self.has(Role.LOSS) else half

    def latest(self, role: Role) -> float | None:
        series = self.main.get(role)
        return series.values[-1] if series else None

    @property
    def has_never_moved(self) -> bool:
        """With no reward and no gradient from the start, no update can have harmed the policy."""
        gradient, reward = self.main.get(Role.GRAD_NORM), self.main.get(Role.REWARD)
        return bool(gradient and reward and gradient.count >= 3 and not (gradient.largest or reward.largest))

    @property
    def is_value_based(self) -> bool:
        """DQN and its kin, whose only loss is the critic's."""
        return self.has(Role.EXPLORATION, Role.Q, Role.REWARD) and not self.has(
            Role.POLICY_LOSS, Role.VALUE_LOSS, Role.LENGTH, Role.KL, Role.SPREAD
        )


class Detector:
    """Judges one series after each value. `clear_after` clean checks in a row withdraw what it found.

    A long log is read in batches. If `passes` shows from a batch's range that no `check` in it would find anything,
    the checks are left out, and `track` alone sees the values. The result is the same either way.
    """

    clear_after = 5
    can_kill_model = False  # its fault can leave a dead model, whose calm numbers are no recovery
    clean = 0
    raised: str | None = None  # the symptom that it now holds up

    def check(self, series: Series, run: TrainingState) -> Anomaly | None:
        raise NotImplementedError

    def passes(self, series: Series, batch: Batch, run: TrainingState) -> bool:
        """Asked only of a series with HISTORY values and no alarm. False is always safe."""
        return False

    def track(self, series: Series, count: int, run: TrainingState) -> None:
        """Update what the detector remembers with the series' last `count` values."""

    def conclude(self, series: Series, run: TrainingState) -> Anomaly | None:
        """No more values will come, so what would have needed a second look is judged as it stands."""
        return None


@dataclass(frozen=True)
class Alarm:
    """A symptom that detectors report, with its evidence."""

    name: str  # a symptom in faults/signals.yaml
    strength: float  # 0 to 1; 0 once the run has recovered
    evidence: list[Evidence]
    position: int  # the line, or the number of the observation, at which the trouble began
    statement: str  # what the metric did, in a sentence
    subject: str = ""
    step: int | None = None  # at which the trouble began


class AlarmState:
    """The alarms of one stream. An alarm stays raised while any detector reports it."""

    def __init__(self) -> None:
        self.alarms: dict[str, Alarm] = {}
        self._holders: dict[str, set[object]] = {}

    def is_raised(self, symptom: str) -> bool:
        return bool(self._holders.get(symptom))

    def raise_alarm(self, holder: object, anomaly: Anomaly) -> None:
        """An alarm that is up changes only to grow stronger, since each change becomes an event."""
        name = anomaly.symptom
        holders = self._holders.setdefault(name, set())
        if not holders or anomaly.strength > self.alarms[name].strength:
            first, evidence, statement = anomaly.after[0], _evidence(anomaly), _statement(anomaly)
            began = first.step if anomaly.began is None else anomaly.began
            step = round(began) if began is not None and abs(began) < 2**53 else None
            self.alarms[name] = Alarm(
                name, anomaly.strength, evidence, first.position, statement, anomaly.subject, step
            )
        holders.add(holder)

    def release(self, holder: object, symptom: str) -> None:
        holders = self._holders.get(symptom)
        if holders and holder in holders:
            holders.remove(holder)
            if not holders:
                self.alarms[symptom] = replace(self.alarms[symptom], strength=0.0)


def _evidence(anomaly: Anomaly) -> list[Evidence]:
    after = anomaly.after if len(anomaly.after) <= 4 else [*anomaly.after[:2], *anomaly.after[-2:]]
    samples = dict.fromkeys([anomaly.before, *after] if anomaly.before else after)
    ordered = sorted(samples, key=lambda sample: sample.position)
    quoted = [_quote(sample, anomaly.healthy if sample is ordered[-1] else "") for sample in ordered]
    return list(dict.fromkeys(quoted))


def _statement(anomaly: Anomaly) -> str:
    def value(sample: Observation) -> str:
        number = "NaN" if math.isnan(sample.value) else f"{sample.value:.4g}"
        if sample.step is not None:
            return f"{number} at step {sample.step:.0f}"
        return f"{number} at line {sample.position}" if sample.text else number

    if anomaly.statement:
        return redact(anomaly.statement)
    first, last, before = anomaly.after[0], anomaly.after[-1], anomaly.before
    name = redact(first.name.strip())[-80:] or "steps per second"
    if not math.isfinite(first.value):
        return f"{name} became {value(first)}" + (f", after {value(before)}" if before else "")
    start = before or first
    if start.position == last.position:
        return f"{name} is {value(last)} (healthy: {anomaly.healthy})"
    if start.value == last.value:
        since, until = (value(sample).partition(" at ")[2] for sample in (start, last))
        span = f" from {since} to {until}" if since and until else ""
        return f"{name} stayed at {last.value:.4g}{span} (healthy: {anomaly.healthy})"
    return f"{name} went from {value(start)} to {value(last)} (healthy: {anomaly.healthy})"


def _excerpt(text: str, name: str) -> str:
    """About 300 characters around the metric."""
    start = max(min(text.find(name) - 100, len(text) - 300), 0)
    return text[start : start + 300].strip()


def _quote(sample: Observation, healthy: str) -> Evidence:
    if sample.text:
        return Evidence(sample.position, _excerpt(redact(sample.text.decode(errors="replace")), sample.name))
    step = "" if sample.step is None else f" at step {sample.step:.0f}"
    return Evidence(None, f"{redact(sample.name)} = {sample.value:.4g}{step}" + (healthy and f" (healthy: {healthy})"))
