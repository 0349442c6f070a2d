"""What happened to a run, in order: from the graph, and from the `actions` and `feedback` topics."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from trainwire.diagnosis.incidents import incidents
from trainwire.diagnosis.model import NEW_FACTS, Subgraph
from trainwire.knowledge.attempts import Attempt
from trainwire.knowledge.explorer import strongest_symptoms
from trainwire.knowledge.queries import RunRecord
from trainwire.remediation.actions.audit import outcome
from trainwire.schemas import Action, Diagnosis, Feedback, Symptom

UNLISTED = "unlisted"  # as the fault of feedback: the catalogue lacks the cause, which the note gives


@dataclass(frozen=True, kw_only=True)
class TimelineEntry:
    """One event in a run's timeline."""

    ts: float
    kind: Literal["start", "symptom", "diagnosis", "action", "feedback", "end"]
    title: str
    text: str = ""
    incident_id: str | None = None
    action: Action | None = None
    action_id: str | None = None
    outcome: str | None = None  # a playbook's state, or else `stopped` or `not verified`
    feedback: Feedback | None = None


def timeline(
    attempts: list[Attempt], record: RunRecord, subgraph: Subgraph, actions: list[Action], feedback: list[Feedback]
) -> list[TimelineEntry]:
    """Oldest first. At equal times a cause comes before what followed from it."""
    entries = [
        TimelineEntry(ts=attempt.start_ts, kind="start", title=f"Started again (attempt {n})" if n > 1 else "Started")
        for n, attempt in enumerate(attempts, 1)
    ]
    for incident_id, symptoms in incidents(record.symptoms).items():
        answer = record.diagnoses.get(incident_id)
        if answer and answer.status == "healthy":  # what it recovered from has been withdrawn
            symptoms = [
                replace(symptom, strength=symptom.strength or 1.0) for symptom in symptoms if symptom.name != NEW_FACTS
            ]
        entries += _symptoms(incident_id, strongest_symptoms(symptoms, subgraph))
    entries += (TimelineEntry(ts=each.end_ts, kind="end", title=_ending(each)) for each in attempts if each.end_ts)
    entries += map(_diagnosis, record.diagnoses.values())
    entries += (_action(step, feedback) for step in actions)
    entries += map(_feedback, _without_repeats(feedback))
    return sorted(entries, key=lambda entry: entry.ts)


def _ending(attempt: Attempt) -> str:
    if attempt.status != "failed":
        return attempt.status.title()
    return f"Killed by signal {attempt.signal}" if attempt.signal else f"Exited with code {attempt.exit_code}"


def _without_repeats(feedback: list[Feedback]) -> Iterator[Feedback]:
    """What people said, once however often it was sent. An outcome is shown by its action's step."""
    last: dict[object, tuple[bool, str]] = {}
    for event in sorted((event for event in feedback if event.source == "person"), key=lambda event: event.ts):
        subject = event.author, event.incident_id, event.fault, event.action_id
        if last.get(subject) != (event.success, event.note):
            last[subject] = event.success, event.note
            yield event


def _symptoms(incident_id: str, symptoms: list[Symptom]) -> Iterator[TimelineEntry]:
    by_name = defaultdict(list)
    for symptom in sorted(symptoms, key=lambda symptom: (symptom.ts, symptom.position)):
        by_name[symptom.name].append(symptom)
    for name, (first, *others) in by_name.items():
        yield TimelineEntry(
            ts=first.ts,
            kind="symptom",
            title=f"{name}, in {len(others) + 1} streams" if others else name,
            text=first.statement or (first.evidence[-1].text if first.evidence else ""),
            incident_id=incident_id,
        )


def _diagnosis(diagnosis: Diagnosis) -> TimelineEntry:
    title = {"healthy": "Recovered", "inconclusive": "Inconclusive"}.get(diagnosis.status, "The cause is unknown")
    if diagnosis.status == "fault" and diagnosis.faults:
        title = diagnosis.faults[0].title
    return TimelineEntry(ts=diagnosis.ts, kind="diagnosis", title=title, incident_id=diagnosis.incident_id)


def _action(step: Action, feedback: list[Feedback]) -> TimelineEntry:
    return TimelineEntry(
        ts=step.ts,
        kind="action",
        title=step.playbook or step.name,
        text=step.text,
        incident_id=step.incident_id,
        action=step,
        action_id=step.action_id,
        outcome=outcome(step, feedback) if step.playbook else None,
    )


def _feedback(event: Feedback) -> TimelineEntry:
    if event.action_id:
        title = f"{event.author}: the action {'helped' if event.success else 'did not help'}"
    elif event.fault == UNLISTED:
        title = f"{event.author}: the cause is not in the catalogue"
    else:
        title = f"{event.author}: {event.fault} is {'right' if event.success else 'wrong'}"
    return TimelineEntry(
        ts=event.ts,
        kind="feedback",
        title=title,
        text=event.note,
        incident_id=event.incident_id,
        action_id=event.action_id,
        feedback=event,
    )
