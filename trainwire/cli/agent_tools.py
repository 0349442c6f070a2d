"""The tools of `trainwire mcp`. Their names, annotations and docstrings are what a model reads. None can approve."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
import anyio.to_thread
from pydantic import Field

from trainwire.cli import wait
from trainwire.cli.agent_replies import MAX_LINE, Reply, fitted, log_parts, shortened, without_empty
from trainwire.cli.annotations import NotesClient
from trainwire.cli.named_runs import named_run
from trainwire.cli.rollouts import completions_named, no_completions
from trainwire.cli.run_states import RunState, RunStates
from trainwire.diagnosis import rollout_query
from trainwire.diagnosis.kept_logs import PackedLog, log_of_run
from trainwire.diagnosis.log_excerpts import Excerpt, ReadPage, excerpts, leading_evidence
from trainwire.diagnosis.log_query import LogQuery, read_page
from trainwire.diagnosis.readers.files import diagnose_files
from trainwire.diagnosis.readers.log_copy import LogCopy, log_of_files, logs_at
from trainwire.diagnosis.rollout_query import RolloutQuery, RolloutSearch
from trainwire.errors import TrainwireError
from trainwire.history import triage as failures
from trainwire.history.changes import ROUTINE, changes, differences
from trainwire.history.curves import parting
from trainwire.remediation.actions.counterproposals import MARK, leave_request, request_path
from trainwire.remediation.actions.ledger import ActionLedger, read_journals
from trainwire.remediation.actions.signing import load_signer
from trainwire.schemas import Action, Diagnosis
from trainwire.schemas.events import FAILED
from trainwire.settings import Settings

EXCERPT_LINES, MAX_IDS, MAX_TRIAGED, MAX_LISTED = 60, 10, 200, 500
SEARCH_S, GATE_TIMEOUT_S = 20.0, 30.0

RunId = Annotated[str, Field(min_length=1, description="A run's id.")]
OptionalRunId = Annotated[str | None, Field(description="A run's id. Give this or `path`.")]
OptionalPath = Annotated[str | None, Field(description="A log, a metrics file or a run's folder. Best absolute.")]
Position = Annotated[int | None, Field(ge=0, lt=2**53, description="To page: the value that an earlier reply gave.")]


def diagnose(path: OptionalPath = None, run_id: OptionalRunId = None) -> Reply:
    """Say why a training run broke: the cause, the fix, the line of the user's code, and the log around the evidence.

    `status` is fault, unknown (it failed, for a cause that is not recognised), healthy or inconclusive.
    """
    runs = _runs()
    if _is_run(path, run_id):
        return _about_run(runs, runs.find(str(run_id)), {})
    copy = LogCopy()
    found = diagnose_files(runs.catalogue, [_existing(str(path))], copy)
    if found.diagnosis is None:
        raise TrainwireError("; ".join(found.errors))
    diagnosis = NotesClient(runs.settings).annotate(found.diagnosis, found.symptoms)
    data = {"notices": [*found.errors, *found.notices][:MAX_IDS]}
    return _with_answer(data, diagnosis, partial(read_page, copy.log()), None)


def list_runs(
    status: Literal["running", "failed", "finished", "stopped", "silent", "awaiting-approval", "faulty"] | None = None,
    search: Annotated[str, Field(max_length=200, description="A part of the id.")] = "",
    limit: Annotated[int, Field(ge=1, le=200)] = 20,
) -> Reply:
    """List training runs, newest first, each with its status and fault. `faulty` is any run that has a fault."""
    runs = _runs()
    states = runs.recent(MAX_LISTED if status or search else limit + 1, search)
    rows = [
        _run_row(state) | without_empty({"summary": state.fault and state.diagnosis and state.diagnosis.summary})
        for state in states
        if status in (None, state.status, state.awaits_approval and "awaiting-approval", state.fault and "faulty")
    ]

    def build(count: int) -> Reply:
        data = without_empty({"runs": rows[:count], "notices": runs.notices}, ["runs"])
        return Reply(data, "There are more: raise `limit`, or filter." * (len(rows) > count))

    return fitted(build, limit)


async def wait_for_run(
    run_id: RunId,
    timeout: Annotated[float, Field(ge=0, le=86_400, description="Seconds. Stay under your client's own limit.")] = 50,
    until_end: Annotated[bool, Field(description="Go on waiting through faults and approvals.")] = False,
) -> Reply:
    """Wait until a run ends, has a fault while it still runs, or waits for approval. Use this, and do not poll.

    `outcome` is finished, failed, failing (still running), awaiting-approval, stopped, silent (killed) or timeout.
    """
    runs = await anyio.to_thread.run_sync(_runs)
    waiter = wait.RunWaiter(runs, run_id, timeout, until_end)
    while (result := await anyio.to_thread.run_sync(waiter.poll)) is None:
        await anyio.sleep(wait.POLL_S)
    return await anyio.to_thread.run_sync(_about_run, runs, result[1], {"outcome": result[0]})


def read_log(
    path: OptionalPath = None,
    run_id: OptionalRunId = None,
    around: Annotated[int | None, Field(ge=1, lt=2**53, description="A line's number, as evidence gives it.")] = None,
    source: Annotated[str | None, Field(description="Only this file or stream, as a reply names it.")] = None,
    search: Annotated[str, Field(max_length=1000, description="Only lines with this plain text, in any case.")] = "",
    rank: Annotated[int | None, Field(ge=0, lt=2**31, description="Only this rank's lines.")] = None,
    before: Position = None,
    after: Position = None,
    limit: Annotated[int, Field(ge=1, le=500, description="Lines. With few, long ones are cut less.")] = 60,
) -> Reply:
    """Read a log of any size: around a line, the first matches of `search`, or else its end. `after=0` is its start."""
    if sum(place is not None for place in (around, before, after)) > 1:
        raise TrainwireError("give only one of `around`, `before` and `after`")
    runs, notices = _runs(), list[str]()
    query = LogQuery(around=around, before=before, after=after, search=search, rank=rank, seconds=SEARCH_S)
    state = runs.find(str(run_id)) if _is_run(path, run_id) else None
    read, sources = _log_of_run(runs, state, notices) if state else _pages(_log_at(_existing(str(path))))
    if source is not None:
        if source not in sources:
            raise TrainwireError(f"there is no source {source!r}; the log has {', '.join(list(sources)[:30])}")
        query = replace(query, source=source, stream=sources[source])
    if state and state.diagnosis and around:
        quotes = (item.text for item in leading_evidence(state.diagnosis) if item.line == around)
        query = replace(query, quote=next(quotes, ""))

    def build(count: int) -> Reply:
        page = read(replace(query, limit=count))
        if around and page.anchor is None:
            raise TrainwireError("; ".join([f"the log has no line {around}", *notices]))
        parts = log_parts(page.lines, state.start_ts if state else None, search, max(MAX_LINE, 6000 // limit))
        data = {"log": parts, "total_lines": page.total, "before": page.before, "notices": notices + runs.notices}
        data["after"] = page.after if page.after < page.total or (state and state.status == "running") else None
        hint = "To read on, give `before` or `after` with the same filters." * bool(data["before"] or data["after"])
        return Reply(without_empty(data, ["log"]), "The search is not finished. " * (not page.complete) + hint)

    return fitted(build, limit)


def read_rollouts(
    path: Annotated[str | None, Field(description="A framework's dump of rollouts, or a folder of them.")] = None,
    run_id: OptionalRunId = None,
    first_step: int | None = None,
    last_step: int | None = None,
    group: str | None = None,
    split: Literal["train", "eval"] | None = None,
    function: Annotated[str | None, Field(description="Bound and sort by this reward function.")] = None,
    min_reward: float | None = None,
    max_reward: float | None = None,
    errors: Annotated[bool, Field(description="Only those whose tool, sandbox or grader failed.")] = False,
    search: Annotated[str | None, Field(description="Plain text in the prompt, the completion or the error.")] = None,
    sort: Annotated[Literal["step", "best", "worst"], Field(description="By step, the latest are given.")] = "step",
    limit: Annotated[int, Field(ge=1, le=100, description="With few, long texts are cut less.")] = 8,
) -> Reply:
    """Read the completions of a language model's RL run, with their rewards. To see a hacked reward, sort by best."""
    name, notices = str(run_id) if _is_run(path, run_id) else _existing(str(path)), list[str]()
    query = RolloutQuery(first_step=first_step, last_step=last_step, group=group, split=split, function=function)
    query = replace(query, min_reward=min_reward, max_reward=max_reward, has_error=errors, search=search)
    found = RolloutSearch(replace(query, order=sort, limit=limit))
    completions = completions_named(name, path is not None, Settings.load(), notices.append)
    rows, width = list(map(rollout_query.as_json, found.select(completions))), max(300, 8000 // limit)
    if not found.total:
        raise no_completions(name, path is not None)
    for row in rows:
        del row["extras"], row["index"]
        row["text"] = shortened(row["text"], width, found.place_in(row["text"]) if search else None)
        row["prompt"] = shortened(row["prompt"], width // 3, len(row["prompt"]))  # its end has the question
        row["error"] = row["error"] and shortened(row["error"], width // 2)

    def build(count: int) -> Reply:
        shown = [without_empty(row, ["text", "reward"]) for row in (rows[-count:] if sort == "step" else rows[:count])]
        data = {"completions": shown, "matched": found.matched, "total": found.total, "notices": notices[:MAX_IDS]}
        return Reply(without_empty(data, ["completions"]))

    return fitted(build, limit)


def diff_runs(
    bad: Annotated[str, Field(min_length=1, description="The run that failed or did worse: an id or a path.")],
    good: Annotated[str | None, Field(description="An id or a path. Default: the script's last good run.")] = None,
) -> Reply:
    """List what changed from a good run to a bad one, likeliest cause first: settings, code, packages, hardware."""
    runs = _runs()
    if runs.api and not _are_here(runs, filter(None, [good, bad])):
        found = runs.api.get("diff", good=good, bad=bad)
        good, rows, may_matter = found["good"], found["changes"], found["may_matter"]
    else:
        worse = named_run(_not_a_stream(bad), runs.past, runs.catalogue)
        if not good and (last := runs.past.last_good(worse.facts, worse.start_ts)):
            good = last.run_id
        if not good:
            raise TrainwireError(f"no earlier run of the same script as {bad!r} ended well: name one as `good`")
        better = named_run(_not_a_stream(good), runs.past, runs.catalogue)
        found = changes(better.facts, worse.facts, worse.failure)
        rows, may_matter = (
            differences(found, parting(better.curves, worse.curves)),
            sum(c.score > ROUTINE for c in found),
        )
    listed = [
        row | {"routine": True} if at >= may_matter else row for at, row in enumerate(rows) if row["kind"] != "curve"
    ]
    curve = next((row for row in rows if row["kind"] == "curve"), None)

    def build(count: int) -> Reply:
        data = {"good": good, "bad": bad, "changes": listed[:count], "total": len(listed), "curves_part": curve}
        return Reply(without_empty(data, ["changes"]))

    return fitted(build, 40)


def triage_runs(
    runs: Annotated[list[str] | None, Field(description="Ids or paths. Default: the recent runs.")] = None,
) -> Reply:
    """Group the runs of a sweep that failed alike, with the settings that they share and that no good run has."""
    known, names = _runs(), list(dict.fromkeys(runs or ()))
    if known.api and not _are_here(known, names):
        groups = known.api.get("triage", run_id=names)
    elif names or not (groups := known.from_stack("triage", limit=MAX_TRIAGED)):
        records = [named_run(_not_a_stream(name), known.past, known.catalogue) for name in names]
        groups = list(map(vars, failures.triage(records or known.past.recent(MAX_TRIAGED))))
    rows = [without_empty(group | {"count": len(group["runs"]), "runs": group["runs"][:MAX_IDS]}) for group in groups]

    def build(count: int) -> Reply:
        return Reply(without_empty({"groups": rows[:count], "total": len(rows), "notices": known.notices}, ["groups"]))

    return fitted(build, 20)


def propose_action(
    run_id: RunId,
    values: Annotated[dict[str, int | float | str], Field(description="By the names in the action's `values`.")],
    reason: Annotated[str, Field(min_length=1, max_length=300, description="Why, for the person who decides.")],
) -> Reply:
    """Propose other values for the action that a run under `trainwire run --fix approve` waits with.

    The policy gate checks them. If it allows them they replace that action, and a person must still approve.
    """
    runs = _runs()
    state, home = runs.find(run_id), runs.settings.home
    if state.action is None or not state.awaits_approval:
        raise TrainwireError(f"run {run_id!r} has no action that awaits approval, so there is none to change")
    if not state.is_local:
        raise TrainwireError(f"run {run_id!r} was started from another home: propose it from that one")
    signer = load_signer(runs.settings)

    def proposed() -> list[Action]:
        return [action for action in ActionLedger(signer, read_journals(home, run_id)) if MARK in action.text]

    earlier, deadline = len(proposed()), time.monotonic() + GATE_TIMEOUT_S
    leave_request(home, state.action, values, reason)
    while not (decided := [action for action in proposed()[earlier:] if action.state != "proposed"]):
        if time.monotonic() > deadline:
            request_path(home, state.action).unlink(missing_ok=True)
            raise TrainwireError(f"no decision came in {GATE_TIMEOUT_S:g} s: `list_runs` shows what awaits approval")
        time.sleep(0.2)
    is_refused = decided[0].state == "refused"
    return Reply({"action": _action_row(decided[0])}, "The gate refused it." if is_refused else _ASK_A_PERSON)


TOOLS = (diagnose, list_runs, wait_for_run, read_log, read_rollouts, diff_runs, triage_runs, propose_action)
_ASK_A_PERSON = "Only a person may approve the action, with `trainwire approve ACTION_ID`: tell the user."


def _runs() -> RunStates:
    """Anew for each call, as a stack may have been started or stopped."""
    return RunStates(Settings.load())


def _is_run(path: str | None, run_id: str | None) -> bool:
    if bool(path) == bool(run_id):
        raise TrainwireError("give either `path` or `run_id`")
    return bool(run_id)


def _existing(path: str) -> str:
    if not os.path.exists(path := os.path.expanduser(path)):  # noqa: PTH110, PTH111 (they raise for no name)
        raise TrainwireError(f"there is no file {path!r}; this server's folder is {Path.cwd()}")
    return _not_a_stream(path)


def _not_a_stream(name: str) -> str:
    """A pipe may never end."""
    if name == "-" or (os.path.exists(name) and not (Path(name).is_file() or Path(name).is_dir())):  # noqa: PTH110
        raise TrainwireError(f"{name!r} is a pipe or a device: name a file or a folder")
    return name


def _are_here(runs: RunStates, names: Iterable[str]) -> bool:
    return all(os.path.lexists(name) or runs.past.find(name) for name in names)


def _log_at(path: str) -> PackedLog:
    if not (names := logs_at(path)):
        raise TrainwireError(f"{path} holds no log: name the log itself")
    try:
        return _copied(tuple((name, (status := Path(name).stat()).st_size, status.st_mtime_ns) for name in names))
    except OSError as error:
        raise TrainwireError(f"{error.filename} cannot be read: {error.strerror}") from error


@lru_cache(2)
def _copied(files: tuple[tuple[str, int, int], ...]) -> PackedLog:
    return log_of_files([name for name, *_ in files])


def _pages(log: PackedLog) -> tuple[ReadPage, dict[str, str]]:
    """With the latest stream of each source."""
    return partial(read_page, log), {stream.source: stream.stream for stream in log.streams()}


def _log_of_run(runs: RunStates, state: RunState, notices: list[str]) -> tuple[ReadPage, dict[str, str]]:
    """The copy whose lines the run's diagnosis counts."""
    log = PackedLog(()) if state.is_on_stack else log_of_run(runs.settings.home, state.run_id)
    if not log.total and runs.api and (streams := runs.from_stack("logs/streams", run_id=state.run_id)):
        return partial(runs.api.log_page, state.run_id), {each["source"]: each["stream"] for each in streams}
    if state.is_on_stack:
        log = log_of_run(runs.settings.home, state.run_id)
    if not log.total:
        notices.append("no output of this run is kept; with no stack, only `trainwire run` keeps a job's output")
    elif log.missing:
        notices.append(f"{log.missing:,} lines are not kept, as the log is long or came very fast")
    return _pages(log)


def _about_run(runs: RunStates, state: RunState, data: dict[str, Any]) -> Reply:
    notices = list[str]()
    read, _ = _log_of_run(runs, state, notices)
    data = data | {"run": _run_row(state), "notices": notices + runs.notices}
    hint = _ASK_A_PERSON * state.awaits_approval
    if state.diagnosis is None:
        last = log_parts(read(LogQuery(limit=10)).lines, state.start_ts)
        return Reply(without_empty(data | {"log": last}), hint or "No fault has been diagnosed in this run.")
    reply = _with_answer(data, state.diagnosis, read, None if state.is_on_stack else state.start_ts)
    return replace(reply, hint=f"{hint} {reply.hint}".strip())


def _with_answer(data: dict[str, Any], diagnosis: Diagnosis, read: ReadPage, since: float | None) -> Reply:
    top, *others = diagnosis.faults if diagnosis.status == "fault" else [None]
    answer = {name: getattr(diagnosis, name) for name in ("status", "summary", "fix", "location", "ranks", "host")}
    answer |= {
        "fault": top and {"id": top.id, "title": top.title, "confidence": top.confidence, "checks": top.checks[:3]},
        "evidence": leading_evidence(diagnosis),
        "examples": [without_empty(vars(each), ["text"]) for each in diagnosis.examples],
        "also_possible": [each.id for each in others if each and not each.caused_by and each.confidence > 0.15],
        "notes": [" ".join(filter(None, [note.text, note.place])) for note in diagnosis.notes],
    }
    found = excerpts(diagnosis, read, since)[:1] if diagnosis.status in FAILED else []

    def build(count: int) -> Reply:
        parts = log_parts(_nearest(found, count))
        return Reply(without_empty(answer | data | {"log": parts}), "`read_log` shows more of the log." * bool(parts))

    return fitted(build, EXCERPT_LINES)


def _nearest(found: Sequence[Excerpt], count: int) -> list[Any]:
    """The lines that lead up to the last evidence, and a few after it."""
    lines = [line for excerpt in found for line in excerpt.lines]
    cited = [index for index, line in enumerate(lines) if line.position in found[0].cited]
    end = min(len(lines), cited[-1] + 1 + count // 6) if cited else len(lines)
    return lines[max(0, end - count) : end]


def _run_row(state: RunState) -> dict[str, Any]:
    started = state.start_ts and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(state.start_ts))
    row = {name: getattr(state, name) for name in ("run_id", "status", "exit_code", "signal", "fault")}
    return without_empty(row | {"started": started, "action": state.action and _action_row(state.action)})


def _action_row(action: Action) -> dict[str, Any]:
    row = {name: getattr(action, name) for name in ("action_id", "playbook", "text", "state", "rule", "reason")}
    return without_empty(row | {"values": action.parameters, "previous": action.previous})
