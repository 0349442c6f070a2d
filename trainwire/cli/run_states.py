"""How each run stands now, and its log: from this home's history, and from the stack's API if there is one."""

from __future__ import annotations

import time
from dataclasses import dataclass, fields, replace
from typing import Any
from urllib.parse import quote, urlencode

from trainwire.common.http import HttpStatusError, request_json
from trainwire.diagnosis.catalogue import load_catalogue, user_paths
from trainwire.diagnosis.log_query import LogLine, LogPage, LogQuery
from trainwire.diagnosis.past_runs import PastRuns
from trainwire.errors import TrainwireError
from trainwire.history.store import RunRecord
from trainwire.launcher.run_lock import is_alive, is_in_use
from trainwire.remediation.actions.approvals import is_pending
from trainwire.remediation.actions.heartbeat import abandoned
from trainwire.remediation.actions.ledger import OPEN, ActionLedger, read_journals
from trainwire.remediation.actions.signing import load_signer
from trainwire.schemas import Action, Diagnosis
from trainwire.schemas.events import FAILED
from trainwire.settings import Settings

API_TIMEOUT_S = 15.0
SAME_START_S = 5.0  # between the start of an attempt in the home and on the stack

Json = dict[str, Any]


class UnknownRun(TrainwireError):
    """Neither the home nor the stack has it."""


@dataclass(frozen=True, kw_only=True)
class RunState:
    """A run's latest attempt."""

    run_id: str
    status: str  # as `trainwire runs` has it
    start_ts: float | None
    exit_code: int | None = None
    signal: int | None = None
    diagnosis: Diagnosis | None = None
    fault: str | None = None  # its id, or "unknown"
    action: Action | None = None  # that is not finished
    is_between_attempts: bool = False  # its job has ended or is yet to start, and its `trainwire run` is at work
    is_local: bool = False  # the status is from the home
    is_on_stack: bool = False  # the diagnosis is the stack's, and so counts the lines of the stack's log

    @property
    def awaits_approval(self) -> bool:
        return self.action is not None and is_pending(self.action)


class StackApi:
    """Reads from the API."""

    def __init__(self, settings: Settings) -> None:
        self._url, self._token = (settings.api or "").rstrip("/"), settings.token

    def get(self, path: str, **parameters: Any) -> Any:
        query = urlencode(
            {name: value for name, value in parameters.items() if value is not None}, True, errors="replace"
        )
        return request_json("the stack's API", f"{self._url}/v1/{path}?{query}", self._token, API_TIMEOUT_S)

    def log_page(self, run_id: str, query: LogQuery) -> LogPage:
        """The API searches briefly at a time. This asks on until there is a match, or the query's time is up."""
        deadline, side = time.monotonic() + query.seconds, "after" if query.before is None else "before"
        while not ((page := self._log_page(run_id, query)).complete or page.lines or query.around):
            if time.monotonic() > deadline or getattr(page, side) == getattr(query, side):
                break
            query = replace(query, **{side: getattr(page, side)})
        return page

    def _log_page(self, run_id: str, query: LogQuery) -> LogPage:
        given = {name: value for name, value in vars(query).items() if name not in ("search", "seconds")}
        page = self.get("logs", run_id=run_id, q=query.search, **given)
        page["lines"] = [LogLine(**_known(LogLine, row)) for row in page["lines"]]
        return LogPage(**_known(LogPage, page))


class RunStates:
    """If the stack does not answer, it goes on with the home alone, and says so in `notices`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.catalogue = settings, load_catalogue(user_paths(settings.home))
        self.past = PastRuns(settings.home, self.catalogue)
        self.api = StackApi(settings) if settings.api else None
        self.notices: list[str] = []

    def find(self, run_id: str) -> RunState:
        """Raises UnknownRun."""
        record, row = self.past.find(run_id), self.from_stack(f"runs/{quote(run_id, '', errors='replace')}")
        if (state := self._state(run_id, record, row)) is None:
            why = f" ({self.notices[-1]})" if self.notices else ""
            raise UnknownRun(f"there is no run {run_id!r}{why}: `trainwire runs` lists them")
        if state.is_on_stack and row["diagnosis"] and (stored := self.from_stack(_diagnosis_path(row))):
            state = replace(state, diagnosis=Diagnosis.from_record(stored))
        return self._with_actions([state])[0]

    def recent(self, limit: int, text: str = "") -> list[RunState]:
        """Newest first, with the stack's that need attention however old they are. `text` is a part of the id."""
        records = {record.run_id: record for record in reversed(self.past.recent(limit))}
        lists = (self.from_stack("runs", limit=limit, q=text, attention=each) or [] for each in (False, True))
        rows = {row["run_id"]: row for rows in lists for row in rows}
        names = [name for name in {**records, **rows} if text.lower() in name.lower()]
        states = filter(None, (self._state(name, records.get(name), rows.get(name)) for name in names))
        return self._with_actions(sorted(states, key=lambda state: -(state.start_ts or 0)))

    def from_stack(self, path: str, **parameters: Any) -> Any:
        """None if there is no stack, or it lacks the thing or is unavailable."""
        try:
            return self.api.get(path, **parameters) if self.api else None
        except TrainwireError as error:
            if not (isinstance(error, HttpStatusError) and error.status == 404):
                self.notices = [f"only this home was read: {error}"]
            return None

    def _state(self, run_id: str, record: RunRecord | None, row: Json | None) -> RunState | None:
        home = self.settings.home
        is_starting = is_in_use(run_id, home)
        if record and row and row["start_ts"] and abs(row["start_ts"] - record.start_ts) > SAME_START_S:
            is_newer = row["start_ts"] > record.start_ts and not (record.launcher and is_alive(record, home))
            record, row = (None, row) if is_newer else (record, None if row["start_ts"] < record.start_ts else row)
        if record is None or (row and not record.launcher and record.status == "running" and is_alive(record, home)):
            if row:
                return _of_stack(row)
            waiting = RunState(run_id=run_id, status="running", start_ts=None, is_between_attempts=True, is_local=True)
            return waiting if is_starting else None
        state = _of_home(record, is_alive(record, home), is_starting)
        # The stack also sees workers on other machines. But what `trainwire run` has printed stands.
        is_own = record.launcher and state.diagnosis and state.fault and not state.diagnosis.incident_id
        if row and not is_own:
            return replace(state, is_on_stack=True, fault=_of_stack(row).fault or state.fault)
        return state

    def _with_actions(self, states: list[RunState]) -> list[RunState]:
        local = [state.run_id for state in states if state.is_local and state.status == "running"]
        events = [event for run_id in local for event in read_journals(self.settings.home, run_id)]
        actions = [a for a in ActionLedger(load_signer(self.settings), events) if a.state in OPEN] if events else []
        gone = abandoned(actions, replace(self.settings, brokers=None))
        by_run = {action.run_id: action for action in actions if action.action_id not in gone}
        if any(not state.is_local for state in states):
            for row in self.from_stack("approvals") or ():
                by_run.setdefault(row["action"]["run_id"], Action(**_known(Action, row["action"])))
        return [replace(state, action=by_run.get(state.run_id)) for state in states]


def _diagnosis_path(row: Json) -> str:
    return f"diagnoses/{quote(row['diagnosis']['incident_id'], '')}"


def _of_home(record: RunRecord, lives: bool, is_starting: bool) -> RunState:
    state = RunState(run_id=record.run_id, status="running", start_ts=record.start_ts, is_local=True)
    if is_starting and not (lives and record.launcher):  # the record is of an earlier run with this id
        return replace(state, start_ts=None, is_between_attempts=True)
    if record.diagnosis:
        is_failure, faults = record.diagnosis.status in FAILED, record.diagnosis.faults
        fault = faults[0].id if record.diagnosis.status == "fault" else "unknown" if is_failure else None
        state = replace(state, diagnosis=record.diagnosis, fault=fault)
    if record.status == "running":
        return state if lives else replace(state, status="silent")
    if lives and record.launcher:
        return replace(state, is_between_attempts=True)
    is_failed = record.status == "failed"
    exit_code = record.exit_code if is_failed else 0 if record.status == "finished" else None
    return replace(state, status=record.status, exit_code=exit_code, signal=record.signal if is_failed else None)


def _of_stack(row: Json) -> RunState:
    latest = row["diagnosis"] or {"status": None}
    fault = latest["fault"] if latest["status"] == "fault" else "unknown" if latest["status"] in FAILED else None
    known = {name: row[name] for name in ("run_id", "status", "start_ts", "exit_code", "signal")}
    return RunState(**known, fault=fault, is_on_stack=True)


def _known(kind: type[Any], row: Json) -> Json:
    """A later release's API may give more."""
    return {field.name: row[field.name] for field in fields(kind) if field.name in row}
