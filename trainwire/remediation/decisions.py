"""Gets the diagnosis and the gate's decision: from the stack, or locally if there is none or it does not answer."""

from __future__ import annotations

import time
from dataclasses import replace

from trainwire.remediation.actions.client import ActionClient
from trainwire.remediation.actions.counterproposals import take_request
from trainwire.remediation.actions.gate import ACTION_TTL_S, check_approval, describe
from trainwire.remediation.actions.ledger import WAITING
from trainwire.remediation.actions.signing import invitation_of
from trainwire.remediation.health import ActiveFault
from trainwire.remediation.job import FINISHED, STOPPED, ManagedJob
from trainwire.schemas import Action, Diagnosis
from trainwire.schemas.events import derive_id

STACK_TIMEOUT_S = 20.0
SETTLE_S = 3.0  # without a revision, after which the stack's diagnosis overrides the local one
APPROVAL_TIMEOUT_S = 20.0  # for the approval of another node's action to reach this one


class DecisionClient:
    """Asks the stack for diagnoses and decisions, and falls back to the local ones after a timeout."""

    def __init__(self, job: ManagedJob, client: ActionClient, use_stack: bool, nodes: int = 1) -> None:
        self._job, self._client, self._use_stack, self._nodes = job, client, use_stack, nodes
        self._starts: set[float] = set()  # of every attempt, on every node
        self._fell_back = False

    def active_fault(self) -> ActiveFault | None:
        """The local one, or else one that only the stack can see, in workers on other machines."""
        self._client.poll_stack()
        if (own := self._job.fault) or self._job.has_final_fault:
            return own
        latest = self._stack_diagnosis()
        # The stack is not told of a live change, so after one its symptoms are out of date.
        is_fresh = self._job.is_running and not self._job.health.was_reset
        if is_fresh and latest and latest[0].status == "fault" and time.monotonic() - latest[1] >= SETTLE_S:
            return ActiveFault(latest[0], self._job.health.progress, latest[1], self._job.health.curve.onset())
        return None

    def diagnosis(self, fault: ActiveFault) -> Diagnosis:
        """The stack's ranking has learnt from feedback, so it is worth a short wait."""

        def answer() -> Diagnosis | None:
            self._client.poll_stack()
            latest = self._stack_diagnosis()
            if latest is None or latest[0].status != "fault":
                return None
            own = self._job.health.fault or fault
            agrees = latest[0].faults[0].id == own.id
            return latest[0] if agrees or time.monotonic() - max(began, latest[1]) >= SETTLE_S else None

        if self._job.has_final_fault:
            return fault.diagnosis
        began = time.monotonic()
        if self._has_stack() and not self._job.health.was_reset:
            self._job.wait(lambda: answer() or self.foreign_source() or not self._has_stack(), STACK_TIMEOUT_S)
            if found := answer():
                return found
            if not (self._job.stop_requested or self.foreign_source()):
                self._fall_back("diagnosis")
        own = (self._job.health.fault or fault).diagnosis
        latest = self._stack_diagnosis()
        incident = latest[0].incident_id if latest else derive_id(self._job.run_id, self._job.attempt.since)
        return replace(own, incident_id=incident)

    def decision(self, proposal: Action) -> Action:
        """Waits until the action is approved, or never will be."""
        client, job = self._client, self._job
        client.publish(client.signer.sign(proposal))
        due, is_announced = time.monotonic(), False
        replacement: Action | None = None

        def current() -> Action:
            return client.ledger.get(proposal.action_id) or proposal

        def why_obsolete() -> str | None:
            if job.stop_requested:
                return STOPPED
            if job.has_succeeded:
                return FINISHED
            return None if job.has_failed or self.active_fault() else "the fault has gone"

        def is_decided() -> bool:
            nonlocal due, is_announced, replacement
            client.refresh()
            action = current()
            if len(action.approvers) < action.approvals_needed:
                due = time.monotonic()
            elif action.state in ("proposed", "awaiting-approval") and time.monotonic() - due > STACK_TIMEOUT_S:
                self._fall_back("decision; has it the same signing key?")
            if not self._has_stack() or time.time() >= action.expires:
                client.run_local_gate(action.run_id)
            action = current()
            if action.state == "awaiting-approval" and not is_announced:
                is_announced, who = True, "two people run" if action.approvals_needed > 1 else "run"
                where = " on the stack's machine" * bool(invitation_of(action.executor) and action.actor == "gate")
                job.warn(f"to allow {describe(action)}, {who} `trainwire approve {action.action_id}`{where}")
            if action.state == "awaiting-approval" and (replacement := self._counterproposal(proposal)):
                return True
            return action.state not in ("proposed", "awaiting-approval") or why_obsolete() is not None

        job.wait(is_decided)
        action = current()
        if (reason := why_obsolete()) and action.state in WAITING:
            return client.step(action, "expired", reason)
        if replacement:
            client.step(action, "expired", "a coding agent has proposed other values")
            return self.decision(replacement)
        if action.state == "expired" and self._has_stack() and (skew := self._clock_skew(proposal)):
            self._fall_back(f"usable decision: its clock is {skew:.0f} s from this machine's")
            now = time.time()
            return self.decision(replace(proposal, number=proposal.number + 1, ts=now, expires=now + ACTION_TTL_S))
        return action

    def approval(self, action_id: str, mode: str) -> Action | str:
        """The leading node's action, if this node can see that the gate has approved it. Or else why not."""

        def approved() -> Action | None:
            self._client.refresh()
            action = self._client.ledger.get(action_id)
            return action if action and action.state == "approved" else None

        if (action := self._job.wait(approved, APPROVAL_TIMEOUT_S)) is None:
            return "no approval of the action was seen: every node needs an invitation, or the stack's signing key"
        if action.mode != mode:
            return f"--fix is {mode}, and not {action.mode}"
        refusal = check_approval(action, self._client.policy, time.time())
        return refusal.reason if refusal else action

    def _counterproposal(self, proposal: Action) -> Action | None:
        """One that the gate will refuse goes to it at once, and leaves the waiting action as it is."""
        client = self._client
        other = take_request(client.home, proposal, number=len(client.ledger.of_run(proposal.run_id)) + 1)
        if other and check_approval(other, client.policy, time.time()):
            client.publish(client.signer.sign(other))
            return None
        return other

    def _clock_skew(self, proposal: Action) -> float | None:
        """The difference between the gate's clock and ours, if it is enough to make a timely answer expire."""
        steps = self._client.ledger.steps(proposal.action_id)
        skew = next((abs(step.ts - proposal.ts) for step in steps if step.actor == "gate"), 0.0)
        return skew if skew > ACTION_TTL_S - STACK_TIMEOUT_S else None

    def _has_stack(self) -> bool:
        return self._use_stack and self._client.is_connected and not self._fell_back

    def _fall_back(self, what: str) -> None:
        if self._use_stack and not self._fell_back:
            self._fell_back = True
            self._job.warn(f"going on without the stack, which gave no {what}")

    def retry_stack(self) -> None:
        self._fell_back = False

    def foreign_source(self) -> str | None:
        """Where the stack has recently seen a symptom under our run id, in a process that is not our job's."""
        self._starts |= {*self._job.start_times, *self._job.starts}
        if len(self._job.starts) < self._nodes:  # a node that is not yet heard would be taken for another job
            return None
        began = self._job.start_times[0]
        foreign = (s for s in self._client.symptoms.values() if s.since not in self._starts and s.ts >= began)
        return next((symptom.source or symptom.stream for symptom in foreign), None)

    def _stack_diagnosis(self) -> tuple[Diagnosis, float] | None:
        """The stack's latest diagnosis of this attempt, unless it rests on another process's evidence too."""
        ours, symptoms = self._job.starts, self._client.symptoms
        self._starts |= ours

        def is_ours(diagnosis: Diagnosis) -> bool:
            starts = {symptoms[each].since if each in symptoms else None for each in diagnosis.symptom_ids}
            return diagnosis.ts >= min(ours) and starts <= ours

        return next((each for each in reversed(self._client.diagnoses.values()) if is_ours(each[0])), None)
