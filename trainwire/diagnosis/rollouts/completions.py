"""Reviews a run's completions. Each step's figures go to the detectors of metrics, and its text explains their alarms.

A step is judged when the next one begins, so how the completions are batched never changes the findings.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from trainwire.diagnosis.detectors.base import Alarm
from trainwire.diagnosis.detectors.monitor import MetricMonitor
from trainwire.diagnosis.detectors.names import Role, term_of
from trainwire.diagnosis.detectors.reward_terms import Purpose, purpose_of
from trainwire.diagnosis.detectors.trends import figure, mean, trend
from trainwire.diagnosis.logs.findings import Finding, from_alarm
from trainwire.diagnosis.model import PHRASE_SPREADS
from trainwire.diagnosis.rollouts.samples import FAVOURED, Measure, Pattern, RunSample, distinct, example
from trainwire.diagnosis.rollouts.steps import FAILURES, LOG_PROB_GAP, StepSummary
from trainwire.diagnosis.rollouts.text import GIBBERISH, REPETITION, defect
from trainwire.redact import redact
from trainwire.schemas import Completion, Evidence, Example

DEGENERATE, RECOVERED = 0.4, 0.2  # shares of the replies
MIN_STEPS = 5
DEGENERATES = "text-degenerates"
REPEATS_FOR_TERM = "term-pays-for-repetition"


class CompletionReview:
    """The findings of one stream of completions. It reads no clock, and its memory is bounded."""

    def __init__(self) -> None:
        self.count = 0
        self._monitor = MetricMonitor()
        self._open: dict[str, StepSummary] = {}  # by split
        self._explained: dict[str, tuple[Alarm, Finding]] = {}
        self._reports = 0
        self._begin()

    def _begin(self) -> None:
        self._sample = RunSample()
        self._restarted_at = self._monitor.restarted_at
        self._of_text: dict[str, Finding] = {}
        self._first_shares: list[float] = []  # of degenerate replies
        self._shares = deque[float](maxlen=MIN_STEPS)
        self._onset: tuple[int, int] | None = None  # the step from which they are common, and its position
        self._next_look = {DEGENERATES: 0, PHRASE_SPREADS: 16}  # in steps; each look reads the whole sample

    @property
    def findings(self) -> dict[str, Finding]:
        return {name: finding for name, (_, finding) in self._explained.items()} | self._of_text

    @property
    def checked(self) -> dict[str, int]:
        return self._monitor.checked | ({"completions": self.count} if self.count else {})

    def add(self, completions: Iterable[Completion]) -> None:
        for completion in completions:
            summary = self._open.get(completion.split)
            if summary is None or summary.step != completion.step:
                self._end_steps(completion)
                summary = self._open[completion.split] = StepSummary(completion.step)
            summary.add(completion)
            self.count += 1

    def close(self) -> None:
        self._end_steps(None)
        self._monitor.close()
        if self._sample.steps:
            self._next_look = dict.fromkeys(self._next_look, 0)
            self._explained = {}
            self._judge()

    def _end_steps(self, following: Completion | None) -> None:
        for split, summary in sorted(self._open.items(), key=lambda each: (each[1].step, each[0] == "eval")):
            if following is None or following.split == split or following.step > summary.step:
                del self._open[split]
                self._reports += 1
                if split == "eval":
                    self._monitor.observe(summary.held_out_metrics(), summary.step)
                else:
                    self._end_training_step(summary)

    def _end_training_step(self, summary: StepSummary) -> None:
        self._monitor.observe(summary.metrics(), summary.step)
        if self._monitor.restarted_at != self._restarted_at:
            self._begin()
        self._sample.add(summary)
        share = summary.defects.total() / summary.count
        self._shares.append(share)
        if len(self._first_shares) < 3:
            self._first_shares.append(share)
        if mean(self._shares) < RECOVERED and share < RECOVERED:
            self._onset = None
            self._next_look[DEGENERATES] = min(self._next_look[DEGENERATES], self._sample.steps + 4 * MIN_STEPS)
        elif self._onset is None and share >= RECOVERED:
            self._onset = (summary.step, self._reports)
        self._judge()

    def _judge(self) -> None:
        for name, alarm in self._monitor.alarms.items():
            known = self._explained.get(name)
            if not alarm.strength:
                self._explained.pop(name, None)
            elif known is None or known[0] is not alarm:
                self._explained[name] = (alarm, self._explain(alarm))
        if self._onset is None:
            self._of_text.pop(DEGENERATES, None)
            self._of_text.pop(REPEATS_FOR_TERM, None)
        elif len(self._shares) == MIN_STEPS and mean(self._shares) >= DEGENERATE and self._is_due(DEGENERATES):
            self._judge_degenerate(*self._onset)
        if self._sample.steps >= 2 * MIN_STEPS and self._is_due(PHRASE_SPREADS):
            self._judge_phrase()

    def _is_due(self, look: str) -> bool:
        steps = self._sample.steps
        if steps < self._next_look[look]:
            return False
        self._next_look[look] = steps + max(steps // 2, MIN_STEPS)
        return True

    def _explain(self, alarm: Alarm) -> Finding:
        """Adds what the text shows."""
        sample, term = self._sample, alarm.subject
        remark, examples = "", list[Example]()
        if alarm.name in ("one-term-takes-gain", "held-out-score-stalls"):
            pattern = sample.pattern(_term(term) if term else _reward)
            remark = pattern.statement if pattern else ""
            examples = sample.pair(_term(term), term) if term else sample.pair(pattern.measure) if pattern else []
        elif alarm.name == "tools-fail":
            remark, examples = self._failures()
        elif alarm.name in ("groups-tied", "no-gradient", "reward-never-changes"):
            examples = [example(each, "its whole group got this reward") for each in distinct(sample.tied_group())]
        examples = examples or [example(each, "", term) for each in distinct(reversed(sample.now))]
        statement = alarm.statement.replace(LOG_PROB_GAP, "the mean gap between their log-probs")
        statement = ". ".join(filter(None, [statement, redact(remark)]))
        return replace(from_alarm(alarm), statement=statement, examples=examples)

    def _failures(self) -> tuple[str, list[Example]]:
        steps, failed = self._sample.latest, self._sample.odd(FAILURES)
        if not failed:
            return "", []
        [(error, _)] = sum((each.errors for each in steps), Counter[str]()).most_common(1)
        remark = f'The commonest error is "{error}"'
        count, scored = sum(each.failed.count for each in steps), sum(each.reward.count for each in steps)
        if not count:
            remark += ". Those attempts have no reward"
        elif scored > count:
            earned = sum(each.failed.mean * each.failed.count for each in steps)
            others = (sum(each.reward.mean * each.reward.count for each in steps) - earned) / (scored - count)
            remark += f". Those attempts score {figure(earned / count)}, and the others {figure(others)}"
        examples = [example(failed[0], f"failed: {failed[0].error}")]
        peer = self._sample.peer(
            failed[0], lambda each: not each.error and (each.reward or 0) > (failed[0].reward or 0)
        )
        return remark, examples + ([example(peer, "did not fail, in the same group")] if peer else [])

    def _judge_degenerate(self, step: int, position: int) -> None:
        sample, start, share = self._sample, mean(self._first_shares), mean(self._shares)
        defects = sum((each.defects for each in sample.latest), Counter[str]())
        [(kind, _)] = defects.most_common(1)
        is_long = 2 * sum(each.long_defects for each in sample.latest) >= defects.total()
        gainer = self._gaining_term()
        pattern = sample.pattern(_term(gainer) if gainer else _reward)
        is_paid = kind == REPETITION and self._pays_for_repetition(pattern, _term(gainer) if gainer else _reward)
        self._of_text.pop(DEGENERATES, None)
        self._of_text.pop(REPEATS_FOR_TERM, None)
        if share < start + 0.3 and not (is_long and (kind == REPETITION or share > 0.8) and not self._is_learning()):
            return
        if not is_long and not is_paid and self._is_learning():
            return  # a short reply that gives its answer several times is right all the same
        remark = f". {pattern.statement}" if pattern and pattern.spread and kind == REPETITION else ""
        verb = "end in repetition" if kind == REPETITION else "are gibberish"
        statement = f"From step {step}, {share:.0%} of the replies {verb}" + f", up from {start:.0%}" * (
            share > start + 0.1
        )
        odd = sample.odd(kind)[0]
        examples = sample.pair(pattern.measure, gainer) if pattern and is_paid else []
        if not examples:
            sound = sample.peer(odd, _is_sound) or next(filter(_is_sound, sample.first), None)
            examples = [example(odd, kind), *([example(sound, "a sound reply")] if sound else [])]
        evidence = [Evidence(None, f"{share:.0%} of the replies {verb} at step {odd.step} (healthy: under 10%)")]
        finding = Finding(
            strength=1.0, evidence=evidence, position=position, statement=redact(statement + remark), examples=examples
        )
        self._of_text[DEGENERATES] = finding = replace(finding, step=step)
        if gainer and is_paid and "one-term-takes-gain" not in self._explained:
            paid = f"From step {step}, `{gainer}` pays for repetition, and supplies most of the reward's gain{remark}"
            self._of_text[REPEATS_FOR_TERM] = replace(finding, statement=redact(paid))

    def _pays_for_repetition(self, pattern: Pattern | None, reward: Measure) -> bool:
        """Within a group, so that the two do not merely rise together over time."""
        if pattern is None or pattern.spread is None or pattern.correlation < FAVOURED:
            return False
        return any(self._pays_for_more(measure, reward) for measure in (pattern.measure, _repeats))

    def _pays_for_more(self, measure: Measure, reward: Measure) -> bool:
        orders = [
            ((measure(one) or 0) - (measure(other) or 0), (reward(one) or 0) - (reward(other) or 0))
            for group in self._sample.groups()
            for one, other in pairwise(group)
            if measure(one) and measure(other)
        ]
        gains = [more * paid > 0 for more, paid in orders if more and paid]
        return len(gains) >= 8 and mean(gains) > 0.85

    def _gaining_term(self) -> str:
        """The one of several functions that has most of the gain, unless it scores the task."""
        gains = {
            term_of(series.key.name): max(trend(series).gain, 0)
            for series in self._monitor.series
            if series.key.role is Role.REWARD_TERM and not series.key.evaluation
        }
        term = max(gains, key=gains.__getitem__, default="")
        is_gainer = len(gains) > 1 and gains[term] > sum(gains.values()) / 2
        return term if is_gainer and purpose_of(term) is not Purpose.TASK else ""

    def _is_learning(self) -> bool:
        rewards = (each for each in self._monitor.series if each.key.name == "reward")
        return any(trend(each).rose(0.05 * max(each.largest, 1)) for each in rewards)

    def _judge_phrase(self) -> None:
        """No fault by itself. It explains a held-out score that stalls, which only the job's log may show.

        TRL writes an evaluation's replies over those of its step, and they weaken the correlation.
        """
        pattern = self._sample.pattern(_reward) if self._is_learning() else None
        self._of_text.pop(PHRASE_SPREADS, None)
        if pattern and pattern.spread and pattern.correlation >= FAVOURED / 3:
            statement = redact(pattern.statement)
            self._of_text[PHRASE_SPREADS] = Finding(
                strength=1.0,
                evidence=[Evidence(None, statement)],
                position=0,
                statement=statement,
                examples=self._sample.pair(pattern.measure),
            )


def _reward(completion: Completion) -> float | None:
    return completion.reward


def _repeats(completion: Completion) -> float:
    """Of its commonest word, which need not be the same in all replies."""
    return max(Counter(completion.text.split()).values(), default=1) - 1


def _term(name: str) -> Measure:
    return lambda completion: completion.rewards.get(name)


def _is_sound(completion: Completion) -> bool:
    return defect(completion.text) not in (REPETITION, GIBBERISH)
