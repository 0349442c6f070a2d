"""The reward functions of language-model RL: one that is dead, and one that takes the gain while the task stalls."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import lru_cache

from trainwire.diagnosis.detectors.base import Anomaly, Observation, Series, TrainingState
from trainwire.diagnosis.detectors.names import Role, term_of, words_of
from trainwire.diagnosis.detectors.trends import (
    Periodic,
    Trend,
    figure,
    has_lasted,
    is_language,
    is_long,
    mean,
    onset,
    place,
    share_of_range,
    trend,
)

FLOOR, CEILING = 0.1, 0.85  # of a score's range
DOMINANT = 1.25  # a gain of this many times the task's full reward outweighs the task
_BROKEN_POLICY = (
    "metric-not-finite", "kl-blows-up", "gradient-explodes", "entropy-rises", "responses-vanish", "responses-hit-cap",
)  # fmt: skip


class Purpose(Enum):
    """What a reward function is for, by its name."""

    PENALTY = auto()  # a sound one may never apply
    FORMAT = auto()  # a sound one may be earned by every reply
    SHAPING = auto()
    TASK = auto()
    UNKNOWN = auto()


_PURPOSES = (
    (Purpose.PENALTY, r"penal\w*|punish\w*|overlong|repetition|toxic\w*|safe\w*|refus\w*|no|non\w*"),
    (Purpose.FORMAT, r"format\w*|fmt|tags?|xml\w*|json|struct\w*|schema|box\w*|pars\w*|valid\w*|eos|ends?|stops?|int"
                     r"|think|language|lang|syntax|compiles?"),
    (Purpose.SHAPING, r"len|length|long|short|brev\w*|concis\w*|verbos\w*|keywords?|style|bonus|aux|shap\w*|steps"),
    (Purpose.TASK, r"correct\w*|acc|accura\w*|answers?|solved?|solution|success\w*|pass\w*|exact|em|f1|task|outcome"
                   r"|verif\w*|tests?|math|equation|gold|truth|win"),
)  # fmt: skip


@lru_cache(maxsize=1024)
def purpose_of(term: str) -> Purpose:
    words = words_of(term)
    found = (kind for kind, pattern in _PURPOSES if any(re.fullmatch(pattern, word) for word in words))
    return next(found, Purpose.UNKNOWN)


def _purpose(series: Series) -> Purpose:
    return purpose_of(term_of(series.key.name))


def terms(run: TrainingState) -> list[Series]:
    return [series for series in run.all_of(Role.REWARD_TERM) if not series.key.evaluation]


def task_terms(run: TrainingState) -> list[Series]:
    return [series for series in terms(run) if _purpose(series) is Purpose.TASK]


def is_task_learned(run: TrainingState) -> bool:
    return any(trend(series).rose(0.1 * max(series.largest, 1)) for series in task_terms(run))


def missing_term(name: str, first: Observation, last: Observation, reports: int, run: TrainingState) -> Anomaly | None:
    """A function that has returned None for every completion of this many reports in a row."""
    known = next((series for series in terms(run) if series.key.name == name), None)
    total = run.main.get(Role.REWARD)
    # With several tasks, each function scores only its own rows, and some batches have none of them.
    had_gaps = known and (known.count < 10 or (total and known.count + reports < total.count - 1))
    if had_gaps or not is_long(reports, first.step, last.step):
        return None
    since = place(first.step, known.count + 1 if known else 1)
    statement = f"From {since}, the reward function `{term_of(name)}` has returned None or NaN for every completion"
    before = known.sample() if known else None
    return Anomaly("reward-term-missing", 1.0, before, [first, last], "a number", statement, term_of(name))


class DeadTerm(Periodic):
    """A reward function that gives every completion the same value."""

    clear_after = 1

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        term, value, repeats = term_of(series.key.name), series.values[-1], series.repeats
        spread = next((each for each in run.all_of(Role.TERM_SPREAD) if term_of(each.key.name) == term), None)
        if repeats < 5 or (spread and spread.values[-1] > 1e-6):
            return None
        if repeats == series.count:
            if not (has_lasted(series, repeats) and self._is_suspect(series, run)):
                return None
            since = place(series.first.step, 1)
            statement = f"From {since}, the reward function `{term}` has given every completion {value:.4g}"
            return Anomaly(
                "reward-term-constant", 1.0, None, [series.first, series.sample()], "varying", statement, term
            )
        if self.found:
            return self.found._replace(strength=1.0)  # the values before it may have left the series
        return self._died(series, term, run) if repeats + 5 <= len(series.values) else None

    def _is_suspect(self, series: Series, run: TrainingState) -> bool:
        value, purpose = series.values[-1], _purpose(series)
        others = [each for each in terms(run) if each is not series]
        if value == 0:
            if purpose is Purpose.PENALTY or not any(each.largest for each in others):
                return False  # with no reward at all, a task that is too hard looks the same
            cut, lengths = run.main.get(Role.TRUNCATED), run.main.get(Role.LENGTH)
            if cut and lengths and cut.start >= 0.95 and lengths.start >= 64:
                return False  # no reply gets as far as its answer
            return not (purpose in (Purpose.TASK, Purpose.UNKNOWN) and run.alarm_state.is_raised("one-term-takes-gain"))
        if others and value > 0 and purpose in (Purpose.FORMAT, Purpose.PENALTY):
            return False
        return not (abs(value) == 1 and (purpose is Purpose.TASK or not others))  # too easy, or too hard

    def _died(self, series: Series, term: str, run: TrainingState) -> Anomaly | None:
        """A policy loses a reward over several steps. A service that goes down takes it all at once."""
        value, repeats = series.values[-1], series.repeats
        earlier = series.values[:-repeats][-6:-1]  # the step of the failure itself may be partly scored
        margin = 0.1 * series.largest
        is_abrupt = min(earlier[-2:]) > value + margin / 2 and mean(earlier) > value + 2 * margin
        if not is_abrupt or (repeats < 8 and not has_lasted(series, repeats)):
            return None
        if any(map(run.alarm_state.is_raised, (*_BROKEN_POLICY, "one-term-takes-gain", "entropy-collapses"))):
            return None
        first = series.sample(-repeats)
        statement = (
            f"From {place(first.step, series.count - repeats + 1)}, the reward function `{term}` has given every "
            f"completion {value:.4g}, after a mean of {figure(mean(earlier))} just before"
        )
        before = series.sample(-repeats - 1)
        return Anomaly("reward-term-constant", 1.0, before, [first, series.sample()], "varying", statement, term)


class GainOfOneTerm(Periodic):
    """The reward rises through one function, while the one that scores the task does not."""

    def applies(self, series: Series, run: TrainingState) -> bool:
        return Role.REWARD_TERM in run.main and series is run.main[Role.REWARD]

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        trends = {each: trend(each) for each in terms(run) if each.count >= 5}
        if len(trends) < 2 or not has_lasted(series, series.count) or not (total := trend(series)).rose(0.1):
            return None
        gainer = max(trends, key=lambda each: trends[each].gain)
        tasks = [each for each in trends if _purpose(each) is Purpose.TASK]
        tasks = tasks or [each for each in trends if _purpose(each) is Purpose.UNKNOWN and each is not gainer]
        if not tasks or gainer in tasks or not trends[gainer].rose(0.1):
            return None
        task = max(tasks, key=lambda each: trends[each].gain)
        if not self._is_given_up(task, trends[task], gainer, total):
            return None
        name, gained = term_of(gainer.key.name), trends[gainer]
        share = gained.gain / sum(max(each.gain, 0) for each in trends.values())
        since = onset(gainer, gained.early + gained.gain / 10)
        statement = (
            f"From {since}, `{name}` supplies "
            f"{'all' if share > 0.95 else 'most'} of the reward's gain ({figure(total.early)} to {figure(total.late)}) "
            f"while `{term_of(task.key.name)}` {_stalled(trends[task])}"
        )
        after, healthy = [gainer.sample(), task.sample()], "rising with the reward"
        return Anomaly("one-term-takes-gain", 1.0, gainer.first, after, healthy, statement, name, since.number)

    def _is_given_up(self, task: Series, score: Trend, gainer: Series, total: Trend) -> bool:
        """A shaping reward that is earned early, beside a task that holds its level, is doing its job."""
        full = max(task.largest, 1.0)
        is_dominant = total.gain > DOMINANT * full and _purpose(gainer) is not Purpose.FORMAT
        if score.gain > 0.12 * full or score.rose(0.04 * full) or score.late >= CEILING * full:
            return False
        if is_dominant or _purpose(task) is not Purpose.TASK:
            return is_dominant and task.largest > 0
        if task.repeats == task.count:
            return False  # it may be dead
        is_lost = score.fell(max(0.1 * full, 0.3 * abs(score.early)))
        level = share_of_range(task, score.late)
        is_unlearned = (score.late / full if level is None else level) < FLOOR / 2 and task.count >= 40
        return is_lost or is_unlearned


class HeldOutGap(Periodic):
    """The training reward rises, and no held-out score does."""

    def applies(self, series: Series, run: TrainingState) -> bool:
        return series is run.main[Role.REWARD] and not series.key.evaluation and is_language(run)

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        scores = {each: trend(each) for each in _held_out(run) if each.count >= 4}
        if not scores or not has_lasted(series, series.count):
            return None
        total, full = trend(series), max(series.largest, 1.0)
        if not total.rose(0.1 * full) or any(score.gain > max(0.02, score.error) for score in scores.values()):
            return None
        worst = min(scores, key=lambda each: scores[each].gain)
        score, size = scores[worst], max(worst.largest, 1.0)
        is_lost = score.fell(max(0.05 * size, 0.15 * abs(score.early)))
        # A benchmark that is far harder than the training set, or already solved, stays level in a sound run.
        is_stalled = total.gain > 0.3 * full and worst.count >= 5 and FLOOR < score.early / size < CEILING
        if not (is_lost or is_stalled):
            return None
        since = onset(series, total.early + total.gain / 5)
        statement = (
            f"From {since}, the training reward rises ({figure(total.early)} to "
            f"{figure(total.late)}) while the held-out `{worst.key.name.strip()[-80:]}` {_stalled(score)}"
        )
        after, strength = [series.sample(), worst.sample()], 1.0 if is_lost else 0.8
        return Anomaly("held-out-score-stalls", strength, worst.first, after, "rising", statement, began=since.number)


def _held_out(run: TrainingState) -> list[Series]:
    """A task's own score says more than a total that has the shaping rewards in it."""
    tasks = [each for each in run.all_of(Role.REWARD_TERM) if each.key.evaluation and _purpose(each) is Purpose.TASK]
    return [*run.all_of(Role.HELD_OUT), *tasks] or [each for each in run.all_of(Role.REWARD) if each.key.evaluation]


def _stalled(score: Trend) -> str:
    if score.fell(0.02):
        return f"falls from {figure(score.early)} to {figure(score.late)}"
    return f"stays {'at' if score.late == score.early else 'near'} {figure(round(score.late, 2))}"
