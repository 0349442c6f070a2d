"""The diagnosis engine: logs, metrics, rollouts and an exit status go in, and symptoms and a diagnosis come out.

Files, `trainwire run`, the API, alerts and the stream processors all use it. The processors send its symptoms through
Kafka, and rank those of all a run's processes with the same `ranking.diagnose`. Evidence is redacted as it is taken.
"""

from __future__ import annotations

import signal as signals
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from trainwire.diagnosis.answer import Coverage, answer
from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.detectors.base import Series
from trainwire.diagnosis.detectors.monitor import MetricMonitor
from trainwire.diagnosis.frameworks import REINFORCEMENT, TRAITS, frameworks_in
from trainwire.diagnosis.logs.findings import Finding, from_alarm, internal_error
from trainwire.diagnosis.logs.reader import LogReader
from trainwire.diagnosis.model import DUMPS_READ, FAILURE_REPORTED, INTERNAL_ERROR, PROFILE_TAKEN, STACKS_TAKEN, STOPPED
from trainwire.diagnosis.ranking import diagnose
from trainwire.diagnosis.stack_reports import GONE_ON, ReportReader, is_report_stream
from trainwire.errors import TrainwireError
from trainwire.history.curves import MAX_CURVES, Curves
from trainwire.history.facts import GoodRun, RunFacts
from trainwire.schemas import Completion, Diagnosis, Evidence, Symptom, Trajectory

if TYPE_CHECKING:
    from trainwire.diagnosis.rollouts.completions import CompletionReview
    from trainwire.diagnosis.rollouts.episodes import EpisodeReview

MAX_NAMES = 200  # of a stream's metrics, enough to tell its framework
LATER = 2.0  # seconds after which a line surely followed one in another stream
TOGETHER = 0.1  # seconds within which two streams' lines were read as one batch


@dataclass(slots=True)
class _Stream:
    source: str
    findings: Mapping[str, Finding] = field(default_factory=dict)
    symptoms: dict[str, Symptom] = field(default_factory=dict)
    metric_names: set[str] = field(default_factory=set)
    frameworks: set[str] = field(default_factory=set)  # that the metric names show
    errors: dict[str, Finding] = field(default_factory=dict)  # internal ones
    completions: CompletionReview | None = None
    episodes: EpisodeReview | None = None

    @property
    def reviews(self) -> list[CompletionReview | EpisodeReview]:
        return [review for review in (self.completions, self.episodes) if review]


class DiagnosisEngine:
    """Diagnoses the streams of one process. Each method that takes evidence returns the symptoms that it changed."""

    def __init__(self, catalogue: Catalogue, run_id: str = "", since: float = 0.0) -> None:
        """`since` is when this attempt at the run began."""
        self._catalogue, self._run_id, self._since = catalogue, run_id, since
        self._streams: dict[str, _Stream] = {}
        self._readers: dict[str, LogReader] = {}
        self._reports: dict[str, ReportReader] = {}
        self._monitors: dict[str, MetricMonitor] = {}
        # A job's errors go to one stream, while its training steps may go to another.
        self._steps: deque[tuple[float, str, int]] = deque(maxlen=256)  # when, in which stream, and how many
        self._succeeded_ts: float | None = None

    def open(self, stream: str, source: str) -> None:
        """Name the source that a stream's evidence shows. Without this, it is the stream's own name."""
        self._streams.setdefault(stream, _Stream(source))

    def release(self, stream: str) -> None:
        """Free the memory of a stream. If it goes on, it is read as a new one."""
        for table in (self._streams, self._readers, self._reports, self._monitors):
            table.pop(stream, None)

    def read(
        self,
        stream: str,
        lines: Sequence[str],
        ts: float = 0.0,
        *,
        first_line: int | None = None,
        last: bool = False,
        succeeded: bool = False,
    ) -> list[Symptom]:
        """Take the next lines of a log. `last` ends the log, and `succeeded` says that the process exited with 0."""
        if is_report_stream(stream):
            return self._read_reports(stream, lines, ts, first_line, succeeded)
        reader = self._reader(stream)
        reader.next_line = first_line or reader.next_line
        before = reader.metrics.steps.total
        if lines:
            reader.feed(("\n".join(lines) + "\n").encode(errors="replace"), ts)
        if last:
            reader.close()
        if succeeded:
            self._succeeded_ts = ts
        affected = [stream]
        if steps := reader.metrics.steps.total - before:
            self._steps.append((ts, stream, steps))
            affected += [other for other in self._readers if other != stream and self._is_failing(other)]
        return [symptom for name in affected for symptom in self._update_log(name, ts)]

    def read_all(self, stream: str, blocks: Iterable[bytes]) -> list[Symptom]:
        """Take a whole log, in blocks of whole lines."""
        reader = self._reader(stream)
        try:
            for block in blocks:
                reader.feed(block)
        except (TrainwireError, OSError):
            raise
        except Exception as error:  # in the reader of the file's format
            self._streams[stream].errors[INTERNAL_ERROR] = internal_error(stream, error)
        return self.read(stream, [], last=True)

    def measure(
        self, stream: str, values: Mapping[str, float], ts: float | None = None, step: int | None = None
    ) -> list[Symptom]:
        """Take metrics that were reported together."""
        if stream not in self._monitors:
            self.open(stream, stream)
            self._monitors[stream] = MetricMonitor()
        state = self._streams[stream]
        if len(state.metric_names) < MAX_NAMES and not state.metric_names.issuperset(values):
            state.metric_names.update(values)
            state.frameworks = frameworks_in(" ".join(sorted(state.metric_names)))
        return self._update_metrics(stream, partial(self._monitors[stream].observe, values, step, ts), ts or 0.0)

    def review(self, stream: str, completions: Iterable[Completion], ts: float = 0.0) -> list[Symptom]:
        """Take completions, in the order of their steps. A step is judged when the next begins, or at `close`."""
        from trainwire.diagnosis.rollouts.completions import CompletionReview  # a log alone never needs it

        self.open(stream, stream)
        state = self._streams[stream]
        state.completions = state.completions or CompletionReview()
        return self._update_rollouts(stream, partial(state.completions.add, completions), ts)

    def review_trajectories(self, stream: str, trajectories: Iterable[Trajectory], ts: float = 0.0) -> list[Symptom]:
        """Take an agent's episodes. Columns that are still references are not read."""
        from trainwire.diagnosis.rollouts.episodes import EpisodeReview

        self.open(stream, stream)
        state = self._streams[stream]
        state.episodes = state.episodes or EpisodeReview()
        return self._update_rollouts(stream, partial(state.episodes.add, trajectories), ts)

    def close(self, ts: float = 0.0, succeeded: bool = False) -> list[Symptom]:
        """No more evidence will come."""
        logs = [*self._readers, *self._reports]
        changed = [self.read(stream, [], ts, last=True, succeeded=succeeded) for stream in logs]
        changed += [self._update_metrics(stream, monitor.close, 0.0) for stream, monitor in self._monitors.items()]
        reviews = [(stream, state.completions) for stream, state in self._streams.items() if state.completions]
        changed += [self._update_rollouts(stream, review.close, ts) for stream, review in reviews]
        return [symptom for symptoms in changed for symptom in symptoms]

    def exited(
        self,
        exit_code: int | None,
        signal: int | None,
        ts: float = 0.0,
        stopped_ts: float | None = None,
        stream: str = "exit",
    ) -> list[Symptom]:
        """Close, and take the process's exit. `stopped_ts` is when a person or a scheduler asked it to stop."""
        changed = self.close(ts, succeeded=exit_code == 0)
        self.open(stream, stream)
        if stopped_ts is not None:
            stop = Finding(strength=1.0, evidence=[Evidence(None, "The job was told to stop")], position=1)
            return changed + self._update(stream, {STOPPED: stop}, stopped_ts, set)
        if signal == signals.SIGINT or exit_code == 128 + signals.SIGINT or not (signal or exit_code):
            return changed
        # The exit is put in words, and the catalogue says what they suggest.
        name = next((f" ({known.name})" for known in signals.Signals if known == signal), "")
        text = f"The job was killed by signal {signal}{name}" if signal else f"The job exited with code {exit_code}"
        reader = LogReader(self._catalogue.matcher)
        reader.feed(f"{text}\n".encode())
        findings = {FAILURE_REPORTED: Finding(strength=1.0, evidence=[], position=1, fatal=True)} | reader.findings()
        unnumbered = {name: replace(f, evidence=[Evidence(None, text)]) for name, f in findings.items()}
        return changed + self._update(stream, unnumbered, ts, set)

    @property
    def symptoms(self) -> list[Symptom]:
        return [symptom for stream in self._streams.values() for symptom in stream.symptoms.values()]

    @property
    def checked(self) -> Counter[str]:
        """How many values of each training metric the detectors have seen."""
        checked = Counter[str]()
        for counts in [each.checked for each in self._readers.values()] + [m.checked for m in self._monitors.values()]:
            checked.update(counts)
        for review in (review for state in self._streams.values() for review in state.reviews):
            checked |= Counter(review.checked)  # the job has usually logged the same steps
        return checked

    def diagnosis(
        self, frameworks: Sequence[str] = (), facts: RunFacts | None = None, last_good: GoodRun | None = None
    ) -> Diagnosis:
        """`frameworks` are those that the run is known to use, beside any that its output shows."""
        interrupted_at = next(filter(None, (reader.interrupted_at for reader in self._readers.values())), None)
        symptoms = self.symptoms
        ranked = diagnose(self._run_id, symptoms, self._catalogue.subgraph, frameworks)
        return answer(
            ranked, symptoms, self._catalogue, frameworks, Coverage(self.checked, interrupted_at), facts, last_good
        )

    @property
    def series(self) -> list[Series]:
        """Each metric's latest values, as the detectors have them."""
        return self.series_outside(())

    def series_outside(self, streams: Container[str]) -> list[Series]:
        """Those of all logs, and of the streams of metrics other than these."""
        logged = [series for reader in self._readers.values() for series in reader.metrics.series]
        return logged + [
            series for name, each in self._monitors.items() if name not in streams for series in each.series
        ]

    def curves(self) -> Curves:
        """The longest training metrics, thinned. Of the processes that report one, that with the most values."""
        found = [curve for reader in self._readers.values() for curve in reader.metrics.curves()]
        found += [curve for monitor in self._monitors.values() for curve in monitor.curves()]
        found.sort(key=lambda curve: len(curve[1]))
        return dict(list(dict(found).items())[-MAX_CURVES:])

    def _reader(self, stream: str) -> LogReader:
        if stream not in self._readers:
            self.open(stream, stream)
            self._readers[stream] = LogReader(self._catalogue.matcher)
        return self._readers[stream]

    def _read_reports(
        self, stream: str, lines: Sequence[str], ts: float, first_line: int | None, succeeded: bool
    ) -> list[Symptom]:
        self.open(stream, stream)
        reader = self._reports.setdefault(stream, ReportReader())
        reader.next_line = first_line or reader.next_line
        reader.feed([*lines, GONE_ON] if succeeded else lines)
        found = {STACKS_TAKEN: (reader.stacks, reader.pause_began), PROFILE_TAKEN: (reader.profile, 1)}
        found[DUMPS_READ] = reader.dumps, 1
        findings = {
            name: Finding(strength=1.0, evidence=evidence, position=position)
            for name, (evidence, position) in found.items()
            if evidence
        }
        return self._update(stream, findings, ts, set)

    def _is_failing(self, stream: str) -> bool:
        return any(symptom.fatal and symptom.strength for symptom in self._streams[stream].symptoms.values())

    def _steps_elsewhere(self, stream: str, ts: float) -> int:
        """Two pipes are read out of order, so a step in another stream counts only if it came clearly later."""
        since = ts + LATER if self._succeeded_ts is None else ts - TOGETHER
        return sum(count for at, source, count in self._steps if source != stream and at >= since) if ts else 0

    def _succeeded_after(self, ts: float) -> bool:
        return self._succeeded_ts is not None and 0 < ts <= self._succeeded_ts - LATER

    def _update_log(self, stream: str, ts: float) -> list[Symptom]:
        reader = self._readers[stream]
        findings = reader.findings(partial(self._steps_elsewhere, stream), self._succeeded_after)
        return self._update(stream, findings | self._streams[stream].errors, ts, reader.traits)

    def _update_metrics(self, stream: str, work: Callable[[], None], ts: float) -> list[Symptom]:
        state, monitor = self._streams[stream], self._monitors[stream]
        try:
            work()
        except Exception as error:
            state.errors.setdefault(INTERNAL_ERROR, internal_error("the metrics", error))
        findings = {name: from_alarm(alarm) for name, alarm in monitor.alarms.items()}
        return self._update(stream, findings | state.errors, ts, lambda: state.frameworks | monitor.traits)

    def _update_rollouts(self, stream: str, work: Callable[[], None], ts: float) -> list[Symptom]:
        state = self._streams[stream]
        try:
            work()
        except (TrainwireError, OSError):  # from the reader of a dump
            raise
        except Exception as error:
            state.errors.setdefault(INTERNAL_ERROR, internal_error("the rollouts", error))
        findings = {name: finding for review in state.reviews for name, finding in review.findings.items()}
        return self._update(stream, findings | state.errors, ts, lambda: {REINFORCEMENT})

    def _update(
        self, stream: str, findings: Mapping[str, Finding], ts: float, traits: Callable[[], set[str]]
    ) -> list[Symptom]:
        """A new revision of each symptom whose finding has changed. One that is gone has no strength."""
        state = self._streams[stream]
        gone = {name: replace(f, strength=0.0) for name, f in state.findings.items() if name not in findings}
        current = {**gone, **findings}
        shown = sorted(traits()) if findings else []
        changed = sorted(
            name
            for name, finding in current.items()
            if finding != state.findings.get(name) or (finding.strength and _traits(state.symptoms[name]) != shown)
        )
        state.findings = current
        for name in changed:
            finding, known = current[name], state.symptoms.get(name)
            same_failure = known is not None and known.position == finding.position and known.strength > 0
            state.symptoms[name] = Symptom(
                run_id=self._run_id,
                stream=stream,
                source=state.source,
                since=self._since,
                name=name,
                strength=round(finding.strength, 3),
                evidence=finding.evidence,
                revision=known.revision + 1 if known else 1,
                ts=known.ts if known and same_failure else ts or finding.logged_at,
                position=finding.position,
                fatal=finding.fatal,
                exception=finding.exception,
                stack_hash=finding.stack_hash,
                frames=finding.frames,
                frameworks=[name for name in shown if name not in TRAITS],
                traits=[name for name in shown if name in TRAITS],
                error=finding.error,
                statement=finding.statement,
                ranks=finding.ranks,
                step=finding.step,
                examples=finding.examples,
            )
        return [state.symptoms[name] for name in changed]


def _traits(symptom: Symptom) -> list[str]:
    return sorted(symptom.frameworks + symptom.traits)
