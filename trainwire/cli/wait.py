"""`trainwire wait RUN`."""

import argparse
import json
import math
import sys
import time
from contextlib import suppress
from typing import Any

from trainwire.cli.render import printable, render
from trainwire.cli.report_file import as_json
from trainwire.cli.run_states import RunState, RunStates, UnknownRun
from trainwire.remediation.actions.gate import describe
from trainwire.schemas.plain import plain
from trainwire.settings import Settings

# Each reason to return, with its exit status and its words.
OUTCOMES = {
    "finished": (0, "has finished"),
    "failed": (1, "has failed"),
    "failing": (3, "has a fault, and is still running"),
    "awaiting-approval": (4, "waits for a person to approve an action"),
    "stopped": (5, "was stopped"),
    "silent": (6, "has gone silent: its process was killed, or is cut off"),
    "timeout": (124, "is still running"),
}
POLL_S = 0.5
APPEAR_S = 30.0  # for a run that has only just been started
RERUN_S = 2.0  # for a `trainwire run` that has just been started with an ended run's id to show itself
SETTLE_S = 5.0  # for a playbook to be proposed, and for the stack to revise its diagnosis
DIAGNOSIS_S = 30.0  # for the stack to diagnose a run that has failed
OUTAGE_S = 120.0  # for a stack that has stopped answering


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id")
    parser.add_argument("--timeout", type=_seconds, metavar="SECONDS", help="give up after this long (default: never)")
    parser.add_argument("--until-end", action="store_true", help="go on waiting through faults and approvals")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    statuses = ", ".join(f"{status} {name}" for name, (status, _) in OUTCOMES.items())
    parser.epilog = f"Exit status: {statuses}; 2 if there is no such run."


def main(args: argparse.Namespace) -> int:
    runs = RunStates(Settings.load())
    waiter = RunWaiter(runs, args.run, args.timeout, args.until_end)
    while (result := waiter.poll()) is None:
        time.sleep(POLL_S)
    outcome, state = result
    status, words = OUTCOMES[outcome]
    for notice in runs.notices:
        print(f"trainwire: notice: {printable(notice)}", file=sys.stderr)
    if args.json:
        print(json.dumps(_as_json(outcome, state)))
        return status
    ending = f" (signal {state.signal})" if state.signal else f" (exit {state.exit_code})" * bool(state.exit_code)
    print(printable(f"Run {state.run_id} {words}{ending}."))
    if state.diagnosis and state.fault:
        render(state.diagnosis, f"run {state.run_id}", sys.stdout)
    if state.action and state.awaits_approval:
        print(printable(f"To allow {describe(state.action)}, run `trainwire approve {state.action.action_id}`."))
    return status


class RunWaiter:
    """Call `poll` until it gives one of the `OUTCOMES`, and the run's state."""

    def __init__(self, runs: RunStates, run_id: str, timeout: float | None, until_end: bool) -> None:
        self._runs, self._run_id, self._until_end = runs, run_id, until_end
        self._seen_at = self._changed_at = time.monotonic()
        self._deadline = self._seen_at + (math.inf if timeout is None else timeout)
        self._latest: object = None
        self._has_run = False

    def poll(self) -> tuple[str, RunState] | None:
        """Raises UnknownRun if the run does not appear, or is no longer known."""
        self._runs.notices = []
        try:
            state = self._runs.find(self._run_id)
        except UnknownRun:
            patience = OUTAGE_S if self._latest and self._runs.notices else APPEAR_S
            if time.monotonic() >= min(self._deadline, self._seen_at + patience):
                raise
            return None
        now = self._seen_at = time.monotonic()
        outcome = self._outcome(state)
        self._has_run |= state.status == "running"
        if self._latest != (latest := (outcome, state.start_ts, state.fault)):
            self._latest, self._changed_at = latest, now
        if outcome and now >= min(self._deadline, self._changed_at + self._delay(outcome, state)):
            return outcome, state
        return ("timeout", state) if now >= self._deadline else None

    def _outcome(self, state: RunState) -> str | None:
        if state.awaits_approval:
            return None if self._until_end else "awaiting-approval"
        if state.status in ("running", "untracked"):
            is_left_alone = not (self._until_end or state.is_between_attempts or state.action)
            return "failing" if state.fault and is_left_alone else None
        return "failed" if state.status == "finished" and state.fault else state.status

    def _delay(self, outcome: str, state: RunState) -> float:
        """For how long an outcome must stand."""
        if outcome == "awaiting-approval":
            return 0.0
        if outcome == "failed" and not state.fault and not state.is_local:
            return DIAGNOSIS_S
        if outcome == "failing" or not state.is_local:
            return SETTLE_S
        return 0.0 if self._has_run else RERUN_S


def _as_json(outcome: str, state: RunState) -> dict[str, Any]:
    return {
        "outcome": outcome,
        **{name: getattr(state, name) for name in ("run_id", "status", "exit_code", "signal")},
        "diagnosis": state.diagnosis and as_json(state.run_id, state.diagnosis),
        "action": plain(state.action),
    }


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number of seconds, from 0, not {text!r}")
