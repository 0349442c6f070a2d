"""One step's completions: summed up as the metrics that a trainer would log, and a few of them kept."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from operator import sub

from trainwire.diagnosis.detectors.monitor import MAX_TERMS
from trainwire.diagnosis.rollouts.text import LONG_TEXT, TAIL, defect, is_verdict, tool_failure
from trainwire.schemas import Completion

MAX_GROUPS = 8192  # of one step
MAX_KEPT, MAX_KEPT_OF_GROUP, MAX_KEPT_OF_A_KIND = 32, 8, 2
MAX_ERRORS = 32
TIE = 1e-9

FAILURES = "tools/failure_frequency"
LOG_PROB_GAP = "sampling/sampling_logp_difference/mean"

_NUMBER = re.compile(r"\d+")


@dataclass(slots=True)
class Moments:
    """A running mean and deviation, which are exact for values that are all the same."""

    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        change = value - self.mean
        self.mean += change / self.count
        self.squares += change * (value - self.mean)

    @property
    def deviation(self) -> float:
        return math.sqrt(max(self.squares, 0.0) / max(self.count - 1, 1))


def total_reward(completion: Completion) -> float | None:
    """TRL's dumps have only the terms. Those that are left after an error are no total."""
    if completion.reward is not None:
        return completion.reward if math.isfinite(completion.reward) else None
    values = [value for value in completion.rewards.values() if value is not None and math.isfinite(value)]
    return sum(values) if values and not completion.error else None


@dataclass
class StepSummary:
    """All of a step's completions count towards its figures, in bounded memory."""

    step: int
    count: int = 0
    reward: Moments = field(default_factory=Moments)
    terms: dict[str, Moments] = field(default_factory=dict)
    tokens: Moments = field(default_factory=Moments)
    truncated: Moments = field(default_factory=Moments)
    log_prob_gap: Moments = field(default_factory=Moments)
    groups: dict[int, Moments] = field(default_factory=dict)
    defects: Counter[str] = field(default_factory=Counter)
    long_defects: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    failures: int = 0
    failed: Moments = field(default_factory=Moments)  # the rewards of those with an error, where they have one
    kept: list[Completion] = field(default_factory=list)  # the first few groups
    odd: dict[str, list[Completion]] = field(default_factory=dict)  # the first with each defect, or with an error
    _kept_groups: Counter[str] = field(default_factory=Counter)

    def add(self, completion: Completion) -> None:
        self.count += 1
        group = completion.group or f"prompt {hash(completion.prompt)}"
        if (reward := total_reward(completion)) is not None:
            self.reward.add(reward)
            if (completion.group or completion.prompt) and (
                hash(group) in self.groups or len(self.groups) < MAX_GROUPS
            ):
                self.groups.setdefault(hash(group), Moments()).add(reward)
        for name, value in completion.rewards.items():
            if name in self.terms or len(self.terms) < MAX_TERMS:
                moments = self.terms.setdefault(name, Moments())
                if value is not None and math.isfinite(value):
                    moments.add(value)
        if completion.split == "train":
            self._measure(completion, reward)
            if len(self.kept) < MAX_KEPT and self._kept_groups[group] < MAX_KEPT_OF_GROUP:
                self._kept_groups[group] += 1
                self.kept.append(_clipped(completion))

    def _measure(self, completion: Completion, reward: float | None) -> None:
        if completion.tokens is not None:
            self.tokens.add(completion.tokens)
        if completion.truncated is not None:
            self.truncated.add(completion.truncated)
        sampler, trainer = completion.sampler_log_probs, completion.trainer_log_probs
        if sampler and trainer and len(sampler) == len(trainer):
            gap = sum(map(abs, map(sub, sampler, trainer))) / len(sampler)
            if math.isfinite(gap):
                self.log_prob_gap.add(gap)
        if kind := defect(completion.text):
            self.defects[kind] += 1
            self.long_defects += len(completion.text) >= LONG_TEXT
            self._keep_odd(kind, completion)
        # A failure that the policy got round, or that it only wrote about, has cost it no reward.
        error = completion.error or (tool_failure(completion.text) if (reward or 0) <= 0 else "")
        if error and not is_verdict(error):
            self.failures += 1
            if reward is not None:
                self.failed.add(reward)
            error = " ".join(error[:200].split())
            alike = next((known for known in self.errors if _NUMBER.sub("", known) == _NUMBER.sub("", error)), error)
            if alike in self.errors or len(self.errors) < MAX_ERRORS:
                self.errors[alike] += 1
            self._keep_odd(FAILURES, replace(completion, error=error))

    def _keep_odd(self, kind: str, completion: Completion) -> None:
        if len(kept := self.odd.setdefault(kind, [])) < MAX_KEPT_OF_A_KIND:
            kept.append(_clipped(completion))

    def metrics(self) -> dict[str, float]:
        """Under TRL's names."""
        values = self._rewards()
        if self.reward.count > 1:
            values["reward_std"] = self.reward.deviation
        if groups := [group for group in self.groups.values() if group.count > 1]:
            values["frac_reward_zero_std"] = sum(group.deviation < TIE for group in groups) / len(groups)
        means = {
            "completions/mean_length": self.tokens,
            "completions/clipped_ratio": self.truncated,
            LOG_PROB_GAP: self.log_prob_gap,
        }
        values |= {name: moments.mean for name, moments in means.items() if moments.count}
        return values | {FAILURES: self.failures / self.count}

    def held_out_metrics(self) -> dict[str, float]:
        return {f"eval_{name}": value for name, value in self._rewards().items()}

    def _rewards(self) -> dict[str, float]:
        values = {"reward": self.reward.mean} if self.reward.count else {}
        for name, moments in self.terms.items():
            values[f"rewards/{name}/mean"] = moments.mean if moments.count else math.nan
            values[f"rewards/{name}/std"] = moments.deviation if moments.count else math.nan
        return {name: value for name, value in values.items() if not math.isinf(value)}


def _clipped(completion: Completion) -> Completion:
    """Small enough to keep."""
    rewards = dict(list(completion.rewards.items())[:MAX_TERMS])
    return Completion(
        step=completion.step,
        text=ends(completion.text, 2 * TAIL),
        prompt=ends(completion.prompt, TAIL),
        group=completion.group[:200],
        reward=total_reward(completion),
        rewards={name: value if value is None or math.isfinite(value) else None for name, value in rewards.items()},
        tokens=len(completion.text.split()),
        error=completion.error and completion.error[:200],
    )


def ends(text: str, limit: int) -> str:
    """Cut between words, so that no secret is left in halves that redaction would miss."""
    if len(text) <= limit:
        return text
    head, tail = text[: limit // 2], text[-limit // 2 :]
    head, tail = re.sub(r"[!-~]+\Z", "", head), re.sub(r"\A[!-~]+", "", tail)
    return f"{head.rstrip()} [...] {tail.lstrip()}"
