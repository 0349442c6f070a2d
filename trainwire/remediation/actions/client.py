"""Submits an executor's actions to the policy gate, receives decisions, and records each step before it is taken."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from trainwire.common.console import warn_once
from trainwire.common.locks import lock_file
from trainwire.errors import TrainwireError
from trainwire.kafka.publisher import Publisher
from trainwire.remediation.actions.gate import HOUR, GatePolicy, check_approval, decide
from trainwire.remediation.actions.heartbeat import HEARTBEAT_S, lock_path
from trainwire.remediation.actions.ledger import OPEN, WAITING, ActionLedger, Journal, read_journals
from trainwire.remediation.actions.signing import invited_executor, load_signer
from trainwire.remediation.actions.submissions import LOCAL_GATE, submission
from trainwire.schemas import Action, Diagnosis, Event, Feedback, Symptom
from trainwire.schemas.events import ActionState
from trainwire.settings import Settings

MAX_INCIDENTS = 10_000


class ActionClient:
    """An executor's access to the gate and the journal, for one run or for all. It never waits for Kafka."""

    def __init__(self, settings: Settings, policy: GatePolicy, executor: str, run_id: str | None = None) -> None:
        self._login = settings.invitation.login if settings.invitation else None
        self.policy, self.executor = policy, invited_executor(executor, self._login) if self._login else executor
        self.home, self._run_id = settings.home, run_id
        self.signer = load_signer(settings)
        self.ledger = ActionLedger(self.signer, read_journals(settings.home, run_id))
        self.diagnoses: dict[str, tuple[Diagnosis, float]] = {}  # the stack's, by incident, with when each came
        self.symptoms: dict[str, Symptom] = {}  # of one run, by id: they say whose evidence a diagnosis rests on
        self.is_connected = bool(settings.brokers)
        self._journal = None if run_id is None else Journal.of_run(settings.home, run_id)
        self._publisher = Publisher(settings) if settings.brokers else None
        self._received: deque[Event] = deque()
        self._closed = threading.Event()
        self._lock: IO[bytes] | None = None
        self._heartbeat: threading.Thread | None = None
        topics = ("diagnoses", "actions") if run_id is None else ("symptoms", "diagnoses", "actions")
        self._readers = [
            threading.Thread(target=self._consume, args=[topic, settings], name=f"trainwire-{topic}", daemon=True)
            for topic in (topics if settings.brokers else ())
        ]
        for reader in self._readers:
            reader.start()

    def try_lock(self, name: str) -> bool:
        """Take an exclusive lock on this name in the home, until `close` or exit. False if another process has it."""
        path = lock_path(self.home, name)
        try:
            self._lock = lock_file(path, wait=False)
        except BlockingIOError:
            return False
        except OSError as error:
            raise TrainwireError(f"cannot lock {path}: {error.strerror}") from error
        return True

    def own_actions(self) -> list[Action]:
        return [action for action in self.ledger if action.executor == self.executor]

    def refresh(self) -> None:
        for event in self._journal.read_new() if self._journal else ():
            self.ledger.add(event)
        self.poll_stack()

    def poll_stack(self) -> None:
        while self._received:
            event = self._received.popleft()
            if isinstance(event, Diagnosis):
                known, _ = self.diagnoses.get(event.incident_id, (None, 0.0))
                if known and (event.revision < known.revision or event.id == known.id):
                    continue  # a repeat, which may come after a later revision
                self.diagnoses.pop(event.incident_id, None)
                self.diagnoses[event.incident_id] = event, time.monotonic()
                if len(self.diagnoses) > MAX_INCIDENTS:
                    del self.diagnoses[next(iter(self.diagnoses))]
            elif isinstance(event, Symptom):
                self.symptoms[event.id] = event
                if len(self.symptoms) > MAX_INCIDENTS:
                    del self.symptoms[next(iter(self.symptoms))]
            elif isinstance(event, Action) and event.playbook:
                if not self.signer.is_genuine(event):
                    warn_once(event.action_id, f"refused a step of action {event.action_id}: its signature is wrong")
                elif self.ledger.add(event) and event.executor == self.executor:
                    self.write_journal(event)

    def write_journal(self, event: Event) -> None:
        Journal.of_run(self.home, event.run_id).append(event)

    def publish(self, event: Event) -> None:
        if self._run_id is not None and self._heartbeat is None:
            self._start_heartbeat()
        self.write_journal(event)
        self.ledger.add(event)
        self._send(event)

    def resend(self, actions: Sequence[Action]) -> None:
        """An executor that was killed may have written its open and its latest actions only to the journal.

        A result that the gate never receives would make it refuse the run's next action.
        """
        latest = max((action.ts for action in actions), default=0.0)
        unconfirmed = {action.action_id for action in actions if action.state in OPEN or action.ts > latest - HOUR}
        if self._publisher and unconfirmed:
            for event in read_journals(self.home, self._run_id):
                if isinstance(event, Action | Feedback) and event.action_id in unconfirmed:
                    self._send(event)

    def step(self, action: Action, state: ActionState, reason: str = "", **changes: Any) -> Action:
        self.publish(step := self.signer.step(action, state, self.executor, reason, **changes))
        return step

    def run_local_gate(self, run_id: str) -> None:
        for step in decide(self.ledger, run_id, self.policy, self.signer, time.time(), LOCAL_GATE):
            self.publish(step)

    def begin(self, action_id: str, **changes: Any) -> Action | None:
        """Mark the action as executing, at most once. That is on disk first, so a kill never repeats an action."""
        action = self.ledger.get(action_id)
        if action is None or action.state != "approved" or action.executor != self.executor:
            return None
        if refusal := check_approval(action, self.policy, time.time()):
            self.step(action, "refused", refusal.reason, rule=refusal.rule)
            return None
        return self.step(action, "executing", **changes)

    def record_result(self, action: Action, success: bool, reason: str) -> None:
        """Record the result of the recovery check, and publish it as feedback."""
        step = self.step(action, "verified" if success else "failed", reason)
        self.publish(
            Feedback(
                run_id=step.run_id,
                ts=step.ts,
                incident_id=step.incident_id,
                diagnosis_id=step.diagnosis_id,
                fault=step.fault,
                success=success,
                author=self.executor,
                action_id=step.action_id,
                note=step.reason,
                source="outcome",
                remedy=step.name,
            )
        )

    def close(self) -> None:
        self._closed.set()
        if self._heartbeat:
            self._heartbeat.join()
        if self._publisher:
            self._publisher.close()
        for reader in self._readers:
            reader.join(0.5)
        if self._lock:
            self._lock.close()

    def _send(self, event: Event) -> None:
        if self._publisher and (sent := submission(event, self._login) if self._login else event):
            self._publisher.send(sent)

    def _start_heartbeat(self) -> None:
        path = lock_path(self.home, self.executor)
        try:
            lock = lock_file(path, wait=False)
        except OSError:  # the journal reports a home that cannot be written
            return

        def beat() -> None:
            with lock:
                while not self._closed.wait(HEARTBEAT_S):
                    with suppress(OSError):
                        path.touch()
                    for action in self.own_actions():
                        if action.state in WAITING and self.is_connected:
                            self._send(self.ledger.steps(action.action_id)[0])
                if not any(action.state in WAITING for action in self.own_actions()):
                    with suppress(OSError):
                        path.unlink()

        self._heartbeat = threading.Thread(target=beat, name="trainwire-executor-heartbeat", daemon=True)
        self._heartbeat.start()

    def _consume(self, topic: str, settings: Settings) -> None:
        from trainwire.kafka.consumer import BatchReader

        offsets = None
        while not self._closed.is_set():
            try:
                with BatchReader(topic, run_id=self._run_id, offsets=offsets, settings=settings) as reader:
                    self.is_connected = True
                    while not self._closed.is_set():
                        self._received.extend(received.event for received in reader.poll(timeout=0.1))
                        offsets = reader.offsets
            except TrainwireError:
                self.is_connected = False
                self._closed.wait(5)
