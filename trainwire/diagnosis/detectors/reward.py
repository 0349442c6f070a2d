"""Returns that fall and stay down, that swing, or that never rise."""

from __future__ import annotations

import math
from itertools import pairwise

from trainwire.diagnosis.detectors.base import Anomaly, Batch, Detector, Observation, Series, TrainingState, median
from trainwire.diagnosis.detectors.names import Role
from trainwire.diagnosis.detectors.trends import Periodic, figure, is_language, mean, noise, place, share_of_range

Point = tuple[float, Observation]  # a smoothed level, and the sample that brought it
MIN_TIMESTEPS = 30_000
LIVE_TIMESTEPS, LIVE_REPORTS, LIVE_EPISODES = 1_000_000, 200, 5000
GAUSSIAN_ENTROPY = 1.4189  # of one action with a deviation of 1


def _share(high: float, low: float) -> float:
    """The gap between two returns as a share of the larger, whatever their signs."""
    return (high - low) / (max(abs(high), abs(low)) or 1)


def _is_coarse(values: list[float]) -> bool:
    """Wins out of a few tries, which come in streaks. A plateau at the best return is not that."""
    best = max(values, default=0)
    plateau = values.count(best) >= max(8 if 0 < best < 1 else 5, len(values) / 2)  # a win rate repeats by chance
    return len(set(values)) <= 0.6 * len(values) and not plateau


class RewardTrend(Detector):
    """One detector for both faults, since a swing's low half must not be called a collapse."""

    clear_after = 3

    def __init__(self) -> None:
        self.noise = 0.0  # the usual change between two reports
        self.noise_at_fall = 0.0  # the calm after a fall must not make it look larger
        self.level = 0.0  # the latest, smoothed
        self.floor = math.inf  # the lowest level so far
        self.base = 0.0  # the lowest level before the peak
        self.peak: Point | None = None
        self.down = 0  # reports in a row far below the peak
        self.turn: Point | None = None  # the extreme of the present swing
        self.rising = True
        self.falls: list[tuple[int, Observation, Observation]] = []  # the last few: when, from, to

    def check(self, series: Series, run: TrainingState) -> Anomaly | None:
        self.track(series, 1, run)
        if self.peak is None or self._is_sparse(series, run):
            return None
        collapse = self._collapse(series, self.peak, run)
        return self._oscillation(series) or collapse

    def passes(self, series: Series, batch: Batch, run: TrainingState) -> bool:
        if self.peak is None or self.turn is None or self.down or self._swings_are_recent(series):
            return False
        low, high = min(batch.low, *series.values[-9:]), max(batch.high, *series.values[-9:])
        top, bottom = max(high, self.peak[0]), min(low, self.turn[0])
        # Levels of one sign, too close together for a fall or a swing.
        return (bottom > 0 or top < 0) and _share(top, low) < 0.5 and _share(max(high, self.turn[0]), bottom) <= 0.35

    def track(self, series: Series, count: int, run: TrainingState) -> None:
        values, averaged = series.values, series.key.averaged
        seen = series.count - count
        for index in range(len(values) - count, len(values)):
            seen += 1
            if seen > 1:
                self.noise += (abs(values[index] - values[index - 1]) - self.noise) / (50 if seen > 50 else seen - 1)
            if seen < 3:
                continue
            # One episode or one batch is far noisier than a mean over many.
            span = 1 if averaged else 10 if seen >= 50 else seen // 5
            recent = values[index + 1 - max(span, 3) : index + 1]
            level = sum(recent) / span if span > 2 else median(recent)
            self.level = level
            if level < self.floor:
                self.floor = min(level, series.first.value) if averaged else level
            if self.peak is None or level > self.peak[0]:
                self.peak, self.base = (level, series.sample(index)), self.floor
            if (seen < 40 or self.peak[0] < 0.15) and self._is_sparse(series, run):
                continue
            if self.turn is None or (level > self.turn[0]) == self.rising:
                self.turn = (level, series.sample(index))
            elif count == 1:  # a batch that passed has no swing
                self._follow_swing((level, series.sample()), self.turn, self.peak[0] - self.floor, seen)

    def _is_sparse(self, series: Series, run: TrainingState) -> bool:
        """A few lucky episodes in a hundred, or a few wins and losses."""
        if self.peak and 0 <= self.floor <= self.peak[0] < 0.15 and run.has(Role.EPISODE_LENGTH):
            return True
        return series.count < 40 and set(series.values) <= {-1, 0, 1}

    def _collapse(self, series: Series, peak: Point, run: TrainingState) -> Anomaly | None:
        top, level = peak[0], self.level
        gain, fall = top - self.base, top - level
        # Without a clear rise it takes a deeper fall: a new greedy policy is worse than a random one.
        depth = 0.5 if _share(top, self.base) >= 0.5 else 0.75
        ease = 0.8 if self.raised == "reward-collapses" else 1.0
        fallen = fall > 0.65 * ease * gain and _share(top, level) >= depth * ease
        self.down = self.down + 1 if fallen and (top > 0 or gain > 0.3 * -self.base) else 0
        if self.down == 1 or series.count < 15:
            # A short series has shown its noise only if it also went up on the way down.
            recent = series.values[-self.down - 2 :]
            is_steady = series.count < 15 and self.down > 1 and all(b < a for a, b in pairwise(recent))
            self.noise_at_fall = self.noise_at_fall if is_steady else self.noise
        needed = min(max(3, series.count // 7), 40)
        if not series.key.averaged:
            needed += 1 if run.has(Role.LENGTH, Role.SPREAD) else 4  # a batch, or one episode
        if self.down >= needed and _is_coarse(series.values[: -self.down][-20:]):
            needed += 8
            recent = series.values[-self.down :]
            fall = top - sum(recent) / len(recent)  # three zeros in a row come by chance
        if self.down < needed or fall < (2.5 if series.count < 15 else 3.5) * self.noise_at_fall * ease:
            return None
        lengths = run.main.get(Role.EPISODE_LENGTH)
        if lengths and level < 0 and gain < 0.25 * fall and lengths.level() > 3 * lengths.start:
            return None  # it never rose: the agent survives for longer, and pays a penalty at each step
        return Anomaly("reward-collapses", 1.0, peak[1], series.ends(self.down), f"near its peak of {top:.4g}")

    def _follow_swing(self, point: Point, turn: Point, extent: float, count: int) -> None:
        high, low = max(point[0], turn[0]), min(point[0], turn[0])
        if high - low > max(extent / 4, 3 * self.noise) and _share(high, low) > 0.35:
            if self.rising:
                self.falls = [*self.falls[-2:], (count, turn[1], point[1])]
            self.rising, self.turn = not self.rising, point

    def _swings_are_recent(self, series: Series) -> bool:
        """Three dips in a long run are not swings, and swings have ended when the next is long overdue."""
        if len(self.falls) < 3:
            return False
        first, last = self.falls[0][0], self.falls[-1][0]
        return last - first <= 200 and series.count - last <= last - first

    def _oscillation(self, series: Series) -> Anomaly | None:
        if not self._swings_are_recent(series):
            return None
        # Noise has no memory: each report differs from the next by more than from their mean.
        values = series.values[self.falls[0][0] - series.count - 3 :]
        centre = mean(values)
        if sum(abs(b - a) for a, b in pairwise(values)) > 0.9 * sum(abs(v - centre) for v in values):
            return None
        turns = [sample for _, high, low in self.falls for sample in (high, low)]
        return Anomaly("reward-swings", 1.0, None, turns, "no repeated deep falls")


class NotLearning(Periodic):
    """A return that has stayed at its starting level. It may be a slow start, so a live run gets far longer."""

    clear_after = 1

    def applies(self, series: Series, run: TrainingState) -> bool:
        """Each look ends a batch, so a live run is judged only if its metrics can show that it has room to rise."""
        shows_start = run.has(Role.ACTION_STD, Role.EXPLORATION, Role.ENTROPY, Role.NEGATED_ENTROPY)
        return series is run.main[Role.REWARD] and (shows_start or is_language(run))

    def check(self, series: Series, run: TrainingState) -> Anomaly | None:
        is_of_episodes = not (series.key.averaged or is_language(run))
        if series.count < (LIVE_EPISODES if is_of_episodes else LIVE_REPORTS):
            return None
        return super().check(series, run)

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        is_long = is_language(run) or (run.latest(Role.TOTAL_STEPS) or math.inf) >= LIVE_TIMESTEPS
        return self.conclude(series, run) if is_long else None

    def conclude(self, series: Series, run: TrainingState) -> Anomaly | None:
        if series is not run.main[Role.REWARD] or series.count < 20 or series.repeats > series.count / 2:
            return None
        values = _evenly_spaced(series)
        size = len(values) // 5
        early, late = mean(values[:size]), mean(values[-size:])
        best = max(mean(values[start : start + size]) for start in range(size, len(values) - size + 1, size // 2))
        error = noise(values) * math.sqrt(2 / size)
        # A window's mean moves slowly, so its steps understate its noise.
        slack = (0.12 if series.key.averaged and not is_language(run) else 0.03) * max(abs(early), abs(late))
        has_risen = late - min(early, mean(series.opening[:size])) > max(2 * error, slack)
        if has_risen or best - early > max(3.5 * error, 2 * slack) or early - late > max(4 * error, abs(early) / 2):
            return None
        lengths = run.main.get(Role.EPISODE_LENGTH)
        if lengths and abs(lengths.level(9) - lengths.start) > 0.5 * lengths.start and lengths.key.averaged:
            return None  # it is learning to survive, or to finish
        if not (room := self._room(series, values, run)):
            return None
        statement = (
            f"{series.key.name.strip()[-80:]} began near {figure(early)} and is {figure(late)} at "
            f"{place(series.places[-1][2], series.count)}: it has not risen, {room}"
        )
        began = 1 if series.first.step is None else series.first.step
        return Anomaly("reward-stays-level", 1.0, series.first, series.last(2), "rising", statement, began=began)

    def _room(self, series: Series, values: list[float], run: TrainingState) -> str:
        """What shows that a higher return is to be had. A run that is at its best from the start is level too."""
        first, last = series.first.step, series.places[-1][2]
        steps = series.count if first is None or last is None else last - first
        if is_language(run):
            level = share_of_range(series, mean(values))
            is_low = level is not None and ((level < 0.15 and steps >= 40) or (level < 0.7 and steps >= 200))
            return "although rewards vary" if is_low else ""
        if first is not None and first > steps / 2:
            return ""  # a resumed run
        if _began_at_random(run):
            # Few tasks are learned within the first thousands of an environment's steps.
            is_long = (run.latest(Role.TOTAL_STEPS) or math.inf) >= MIN_TIMESTEPS and steps >= 20
            return "although the policy began untrained" if is_long else ""
        if series.key.averaged or series.count < 200:
            return ""
        low, middle, high = (sorted(values)[len(values) * percent // 100] for percent in (5, 50, 95))
        # At its best, a policy's rare episodes are failures. Before it has learned, they are successes.
        is_skewed = high - middle > max(1.5 * (middle - low), 0.5 * abs(middle))
        is_rare_success = len(set(values)) > 2 or mean(values) - low < 0.1 * (high - low)
        return f"although its best episodes reach {figure(high)}" if is_skewed and is_rare_success else ""


def _evenly_spaced(series: Series) -> list[float]:
    """The latest values are kept closer together than the earlier ones."""
    values = [value for _, value in series.earlier.points(series.values, series.places)]
    earlier = len(series.earlier.points([], []))
    stride = max(round(series.earlier.count / earlier), 1) if earlier else 1
    return values[:earlier] + values[earlier::stride]


def _began_at_random(run: TrainingState) -> bool:
    """A new policy has a uniform choice of actions, a noise of 1, or an exploration rate near 1."""
    if spread := run.main.get(Role.ACTION_STD):
        return abs(spread.first.value - 1) < 0.03
    if exploration := run.main.get(Role.EXPLORATION):
        return exploration.first.value > 0.5 and exploration.values[-1] < 0.3
    entropy = run.main.get(Role.ENTROPY) or run.main.get(Role.NEGATED_ENTROPY)
    start = abs(entropy.first.value) if entropy else 0
    choices = round(math.exp(min(start, 4)) + 0.3)
    is_uniform = choices > 1 and -0.001 < math.log(choices) - start < 0.02
    return is_uniform or abs(start / GAUSSIAN_ENTROPY - max(round(start / GAUSSIAN_ENTROPY), 1)) < 0.01
