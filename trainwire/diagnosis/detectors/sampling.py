"""What the sampling of rollouts shows in metrics: tied groups, failing tools, and an engine unlike the trainer."""

from __future__ import annotations

import re

from trainwire.diagnosis.detectors.base import Anomaly, Series, TrainingState
from trainwire.diagnosis.detectors.names import Role, term_of
from trainwire.diagnosis.detectors.reward_terms import CEILING, task_terms, terms
from trainwire.diagnosis.detectors.trends import (
    Periodic,
    figure,
    has_lasted,
    mean,
    onset,
    recent_level,
    share_of_range,
    trend,
)

MOST_GROUPS = 0.8
CONVERGED_REPORTS = 60  # for which a run that has learned something may sit with tied groups
FAILING_TOOLS = 0.25
FROM_THE_START = ", as it was from the start"

# Each framework measures the gap its own way. A name's pattern, the value with no gap, and the limit.
_MISMATCH_LIMITS = (
    (r"probs_diff", 0.0, 0.01),  # verl's FAQ
    (r"mult_prob_error", 1.0, 1.05),  # NeMo-RL's guide to adding a model
    (r"gen_kl_error", 0.0, 0.001),  # NeMo-RL's GRPO guide
    (r"kl_sample_train", 0.0, 0.01),  # Tinker's cookbook
    # The frameworks state no limit for the rest.
    (r"pearson", 1.0, 0.95),
    (r"kl", 0.0, 0.02),
    (r"", 0.0, 0.06),  # the mean absolute difference of log-probs, which is about 0.01 in a sound run
)


class Mismatch(Periodic):
    """The trainer and the rollout engine give the same tokens different probabilities."""

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        name = series.key.name.strip()
        ideal, limit = next(rest for pattern, *rest in _MISMATCH_LIMITS if re.search(pattern, name))
        gaps = sorted((value - ideal) / (limit - ideal) for value in series.values[-5:])
        if len(gaps) < 3 or gaps[-3] <= 1:
            return None
        is_high = limit > ideal
        healthy = f"{'under' if is_high else 'over'} {limit:g}"
        was_sound = (series.start - ideal) / (limit - ideal) <= 1
        since = onset(series, limit, is_high)
        statement = (
            f"From {since}, the trainer and the rollout engine disagree on the same tokens: "
            f"{name[-80:]} is {recent_level(series, 3):.3g} (healthy: {healthy})"
            + (f", up from {series.start:.3g}" if was_sound and is_high else "")
            + (FROM_THE_START * (not was_sound))
        )
        strength = (1.0 if gaps[-3] > 2 else 0.8) * (1.0 if "pearson" not in name else 0.9)
        return Anomaly(
            "log-probs-disagree", strength, series.first, series.last(3), healthy, statement, began=since.number
        )


class ToolFailures(Periodic):
    """A policy's own malformed calls fail too, but they are commonest at the start and then grow rarer."""

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        level, start = recent_level(series), series.start
        if series.count < 5 or level < FAILING_TOOLS:
            return None
        is_new = level > start + 0.2
        is_lasting = has_lasted(series, series.count) and not trend(series).fell(0.05)
        if not (is_new or is_lasting or min(series.values[-5:]) > 0.9):
            return None
        level = mean(series.values[-5:])
        since = onset(series, (start + level) / 2 if is_new else 0)
        statement = f"From {since}, tools or the sandbox fail for {level:.0%} of the attempts"
        statement += f", up from {start:.0%}" if is_new else ""
        strength = 1.0 if is_new or level > 0.9 else 0.7
        return Anomaly("tools-fail", strength, series.first, series.last(3), "near 0", statement, began=since.number)


class TiedGroups(Periodic):
    """Most groups have one reward for all their replies, and so give no gradient."""

    def judge(self, series: Series, run: TrainingState) -> Anomaly | None:
        span = min(series.count, 20)
        share = mean(series.values[-span:])
        if share < (0.9 * MOST_GROUPS if self.raised else MOST_GROUPS) or not has_lasted(series, span):
            return None
        scores = task_terms(run)
        reward = scores[0] if len(scores) == 1 else run.main.get(Role.REWARD)
        level = share_of_range(reward, mean(reward.values[-span:])) if reward else None
        was_tied = mean(series.opening[:5]) >= 0.7
        if not was_tied and self._has_converged(series, level, run):
            return None
        if reward and trend(reward).rose(0.1) and was_tied and series.count < CONVERGED_REPORTS:
            return None
        since = onset(series, -1 if was_tied else (series.start + share) / 2)
        statement = f"From {since}, {share:.0%} of the groups have one reward for all their replies, and so no gradient"
        if reward and level is not None:
            name = f"`{term_of(reward.key.name)}`" if reward in scores else "the mean reward"
            if len(terms(run)) == 1:
                name = f"`{term_of(terms(run)[0].key.name)}`"
            statement += f". {_difficulty(level, reward, run)} ({name} is {figure(mean(reward.values[-span:]))})"
        return Anomaly("groups-tied", 1.0, series.first, series.last(3), "under 0.5", statement, began=since.number)

    def _has_converged(self, series: Series, level: float | None, run: TrainingState) -> bool:
        """Groups also tie as the task is solved."""
        total = run.main.get(Role.REWARD)
        if total is None or not total.improved(0.1):
            return level is not None and level >= CEILING
        recent = series.values[-CONVERGED_REPORTS:]
        is_stuck = series.count > CONVERGED_REPORTS and mean(recent[:10]) >= MOST_GROUPS <= mean(recent)
        return not is_stuck or level is None or level >= CEILING


def _difficulty(level: float, reward: Series, run: TrainingState) -> str:
    if level <= 0.2:
        never = ", or the reward function never pays" * (reward.repeats == reward.count)
        return f"The prompts are too hard{never}"
    if level >= 0.8:
        return "The prompts are too easy"
    if (spread := run.main.get(Role.SPREAD)) and spread.key.name.endswith("reward_std") and spread.level(5) < 0.1:
        return "Nearly every reply gets the same partial reward"
    return "The prompts are neither all too easy nor all too hard"
