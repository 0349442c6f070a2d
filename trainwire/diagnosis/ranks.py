"""Compares the stacks, profiles and dumps of all a run's hosts, and names the ranks that hold up the others.

It is a pure function of the run's symptoms, so `trainwire run` and a stack come to the same verdict.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from statistics import median

from trainwire.diagnosis.model import (
    DUMPS_READ,
    NO_PROGRESS,
    PROFILE_TAKEN,
    RANK_IS_STUCK,
    RANK_STRAGGLES,
    RANK_WAS_LATE,
    RANKS_WAIT_APART,
    STACKS_TAKEN,
    TIMED_OUT,
)
from trainwire.diagnosis.stack_reports import (
    MAX_LISTED,
    ON_GPU,
    OUT_OF_ORDER,
    Cause,
    Group,
    Report,
    State,
    listed,
    name_ranks,
    parse_dump_report,
    parse_report,
    upper_first,
)
from trainwire.diagnosis.tracebacks import is_wrapper, library_of, own_frame
from trainwire.schemas import Evidence, StackFrame, Symptom

# Seconds of silence from which a rank in this state is a hang, if others wait for it.
PATIENCE_S = {State.STOPPED: 20, State.DEADLOCKED: 20, State.ENDLESS: 20, State.LOOPING: 60, State.BLOCKED: 60}
CERTAIN = (State.STOPPED, State.DEADLOCKED)  # these need nobody to wait
MISMATCH_PATIENCE_S = 30
USUAL_PAUSES = 2  # times the longest pause that the job has come out of, which a doubtful state must last
STRAGGLES = 40  # percentage points by which a rank waits less than the others

_VERBS = {
    State.STOPPED: "been stopped",
    State.DEADLOCKED: "been deadlocked",
    State.ENDLESS: "been in a loop with no exit",
    State.LOOPING: "been going round one loop",
    State.BLOCKED: "been blocked",
    State.SLEEPING: "been asleep",
    State.WORKING: "been busy",
    State.WAITING: "been waiting",
}
_FIXES = {
    State.STOPPED: "Resume it with `kill -CONT` on its process, and find what stopped it: a debugger, a scheduler, or "
    "a read from the terminal.",
    State.DEADLOCKED: "Find who holds the lock that {place} waits for. If it is this same thread, use an `RLock` or "
    "release it first; if it was held at a fork, start workers with `spawn`.",
    State.ENDLESS: "Give the loop at {place} a way to end.",
    State.LOOPING: "Find why the condition of the loop at {place} never changes, and give the loop a limit.",
    State.BLOCKED: "Check what the call at {place} is waiting for, and give it a timeout.",
}
_IF_SLOW = (
    "If the work at {place} should take this long, pass a longer `timeout` to `init_process_group()`, or share it "
    "among the ranks. Otherwise find why it does not end."
)
_FOR_A_HELPER = re.compile(r"worker|Ray|queue|child|another")
_BYSTANDER = re.compile(r"(?i)gloo|nccl|timed? ?out|KeyboardInterrupt|DistNetworkError|DistStoreError")
_BY_RANK = re.compile(r"(?i)\bif\b.*(?:rank(?:\(\))? *== *\w|is_main|is_master)")


@dataclass(frozen=True)
class Verdict:
    """What the comparison shows. Its symptom is ranked with the others, and is never stored."""

    symptom: Symptom
    fix: str
    frame: StackFrame | None  # the user's own
    may_end: bool = False  # a read or a loop can be long and still end


def verdicts(symptoms: Sequence[Symptom]) -> list[Verdict]:
    """`symptoms` are those of one incident that have strength."""
    stacks, profiles = latest_reports(symptoms, STACKS_TAKEN), latest_reports(symptoms, PROFILE_TAKEN)
    # Stacks give the line as well. Dumps can name a rank where every stack only waits for the GPU.
    hangs = filter(None, [_hang(stacks, symptoms) if stacks else None, _recorded(symptoms)])
    found = [max(hangs, key=lambda verdict: bool(verdict.symptom.ranks), default=None), _straggler(profiles)]
    return [verdict for verdict in found if verdict]


def is_certain_hang(symptoms: Sequence[Symptom]) -> bool:
    """Whether the stacks show a hang by themselves. If that may yet end, the silence must also be a long one."""
    alone = verdicts([symptom for symptom in symptoms if symptom.name == STACKS_TAKEN])
    return any(not verdict.may_end or any(each.name == NO_PROGRESS for each in symptoms) for verdict in alone)


def latest_reports(symptoms: Sequence[Symptom], name: str) -> list[tuple[Symptom, Report]]:
    """Without a report whose processes a later start has replaced."""
    found: dict[object, tuple[Symptom, Report]] = {}
    for symptom in sorted((each for each in symptoms if each.name == name), key=lambda each: each.since):
        if report := parse_report(item.text for item in symptom.evidence):
            found[report.host, min(_ranks(report.groups), default=None)] = symptom, report
    return list(found.values())


def _hang(reports: list[tuple[Symptom, Report]], symptoms: Sequence[Symptom]) -> Verdict | None:
    if any(map(_is_own_error, symptoms)):
        return None  # the stacks show only what followed it
    timed_out = any(each.name in TIMED_OUT for each in symptoms)
    is_confirmed = timed_out or any(each.name == NO_PROGRESS for each in symptoms)
    groups = merged_groups(group for _, report in reports for group in report.groups)
    mains = [group for group in groups if not group.helper]
    waiting = [group for group in mains if group.state is State.WAITING]
    odd = [group for group in mains if group not in waiting] if mains else groups
    unseen = max(report.world_size for _, report in reports) - len(_ranks(mains))
    silent, usual = min(report.silent for _, report in reports), max(report.usual for _, report in reports)
    seconds = min(report.seconds for _, report in reports)
    several_hosts = unseen > 0 or len({report.host for _, report in reports}) > 1

    def verdict(name: str, guilty: Sequence[Group], text: str, fix: str, frame: StackFrame | None) -> Verdict:
        shown = [*guilty, *(group for group in groups if group not in guilty)]
        symptom = _symptom(reports, name, guilty, text, [_line(group, several_hosts) for group in shown])
        may_end = bool(guilty) and guilty[0].state in (State.LOOPING, State.BLOCKED)
        return Verdict(replace(symptom, fatal=timed_out), fix, frame, may_end)

    if not odd:
        is_apart = len(waiting) > 1 and unseen <= 0 and not any(group.detail == ON_GPU for group in waiting)
        if is_apart and (is_confirmed or silent >= max(MISMATCH_PATIENCE_S, USUAL_PAUSES * usual)):
            guilty, text, fix = mismatch(waiting, several_hosts)
            frame = own_frame(guilty[0].frames) if guilty else None
            return verdict(RANKS_WAIT_APART, guilty, text, fix, frame)
        if not (is_confirmed and waiting) or timed_out:
            return None
        text = f"For {seconds} s, " + listed(_waits(group, several_hosts) for group in waiting[:3])
        if unseen > 0:
            text += f". No stacks came from the other {unseen} rank{'s' * (unseen > 1)}"
            return verdict(RANK_IS_STUCK, [], text, "Read the output of `trainwire run` on the other hosts.", None)
        fix = (
            "Check that the ranks give this collective the same sizes and group, and that their hosts reach each other."
        )
        return verdict(RANK_IS_STUCK, [], f"{text}. No rank is elsewhere", fix, None)

    # A rank that waits for its own worker or thread is as well as that is.
    causes = [_cause(group, groups) for group in odd]
    stuck = [cause for cause in causes if cause.state in PATIENCE_S]
    may_be_freed = len(stuck) < len(causes) or unseen > 0

    def is_due(group: Group) -> bool:
        if group.state is State.STOPPED or (group.state in CERTAIN and not may_be_freed):
            return silent >= PATIENCE_S[group.state]
        patience = max(PATIENCE_S[group.state], USUAL_PAUSES * usual)
        return bool(waiting) and not may_be_freed and silent >= patience

    due = [group for group in stuck if is_due(group)]
    if not (due or is_confirmed):
        return None
    guilty = sorted(due or stuck or causes, key=lambda group: (_telling(group), len(group.ranks)))
    if not waiting and len(_ranks(mains)) > 1 and not due:
        guilty = _minority(guilty) or guilty
    first = guilty[0]
    parts = [f"{_doing(first, seconds, several_hosts)}", *(_doing(g, None, several_hosts) for g in guilty[1:2])]
    if waiting:
        it = "it" if len(_ranks(guilty)) == 1 else "them"
        parts.append(listed(_waits(group, False, f" for {it}") for group in waiting[:2]))
    text = ". ".join(upper_first(part) for part in parts)
    text += f". The line is `{frame.code}`" if (frame := own_frame(first.frames)) and frame.code else ""
    is_late = first.state not in PATIENCE_S
    fix = _FIXES.get(first.state, _IF_SLOW if waiting else "See why the work at {place} does not end.")
    name = RANK_WAS_LATE if timed_out and is_late else RANK_IS_STUCK
    return verdict(name, guilty, text, fix.format(place=_place(first, short=True) or "that place"), frame)


def _recorded(symptoms: Sequence[Symptom]) -> Verdict | None:
    """From the host that names a rank, on the most dumps."""
    dumps = [symptom for symptom in symptoms if symptom.name == DUMPS_READ]
    reports = [(each, report) for each in dumps if (report := parse_dump_report([item.text for item in each.evidence]))]
    if not reports or any(map(_is_own_error, symptoms)):
        return None
    base, report = max(reports, key=lambda pair: (bool(pair[1].ranks), pair[1].read))
    alike = [each for _, each in reports if (each.cause, each.read) == (report.cause, report.read)]
    symptom = replace(
        base,
        name=RANKS_WAIT_APART if report.cause is Cause.MISMATCH else RANK_WAS_LATE,
        evidence=[Evidence(None, line) for line in [base.evidence[0].text, *report.details]],
        statement=report.summary,
        ranks=sorted({rank for each in alike for rank in each.ranks}),
        fatal=True,
    )
    return Verdict(symptom, report.fix, report.frame)


def _is_own_error(symptom: Symptom) -> bool:
    """An exception that tells of more than a lost peer or a launcher's failed child."""
    error = symptom.error
    return bool(
        symptom.fatal
        and error
        and own_frame(error.frames)
        and not (is_wrapper(error.text) and "RayTaskError" not in error.text)
        and not _BYSTANDER.search(error.text)
    )


def _cause(group: Group, groups: Sequence[Group]) -> Group:
    if group.helper or group.state not in (State.BLOCKED, State.DEADLOCKED):
        return group
    helpers = [each for each in groups if each.helper and set(each.ranks) & set(group.ranks)]
    if working := [each for each in helpers if each.state not in PATIENCE_S]:
        return working[0]
    # An idle thread is blocked too, and only the rank's own wait shows that it matters.
    suspects = [
        each for each in helpers if each.state is not State.BLOCKED or _FOR_A_HELPER.search(group.detail)
        if each.detail != "on a queue"
    ]  # fmt: skip
    return min(suspects, key=_telling, default=group)


def _telling(group: Group) -> tuple[int, bool]:
    """Less for the likelier cause. One that waits for another process is not it."""
    return [*PATIENCE_S, *State].index(group.state), bool(_FOR_A_HELPER.search(group.detail))


def mismatch(waiting: Sequence[Group], several_hosts: bool = False) -> tuple[list[Group], str, str]:
    """For ranks that all wait, at different places: those at fault if that can be told, a summary, and a fix."""
    unusual = [group for group in waiting if group.detail.endswith(OUT_OF_ORDER)]
    guarded = [group for group in waiting if _guarded_frame(group)]
    guilty = _minority(waiting) or next((some for some in (guarded, unusual) if 0 < len(some) < len(waiting)), [])
    first, *others = [*guilty, *(group for group in waiting if group not in guilty)]
    text = f"{_waits(first, several_hosts)}, while {listed(_waits(group, False) for group in others[:2])}"
    if guilty and (guard := _guarded_frame(first)):
        fix = f"Move the collective out of the test of the rank at {_frame_place(guard)}, so that every rank calls it."
        return guilty, upper_first(text), fix
    call = f"the collective at {_place(first, short=True)}"
    fix = f"Make every rank call {call} and the one at {_place(others[0], short=True)}, in the same order. Look for a "
    return guilty, upper_first(text), fix + "branch or a `continue` that only some ranks take."


def _guarded_frame(group: Group) -> StackFrame | None:
    own = (frame for frame in group.frames if not library_of(frame.file))
    return next((frame for frame in own if _BY_RANK.search(frame.code)), None)


def _minority(groups: Sequence[Group]) -> list[Group]:
    """All but the largest group, if one is."""
    *smaller, largest = sorted(groups, key=lambda group: len(group.ranks))
    return smaller if smaller and len(smaller[-1].ranks) < len(largest.ranks) else []


def _straggler(reports: list[tuple[Symptom, Report]]) -> Verdict | None:
    groups = sorted((group for _, report in reports for group in report.groups), key=lambda group: group.waits)
    if len(groups) < 2:
        return None
    usual = median(group.waits for group in groups[len(groups) // 2 :])
    slow = [group for group in groups if usual - group.waits >= STRAGGLES]
    # With ranks unseen, a rank that waits at all may be waiting for one of those.
    if not slow or (len(groups) < max(report.world_size for _, report in reports) and slow[0].waits > STRAGGLES / 4):
        return None
    first, others = slow[0], [group for group in groups if group not in slow]
    times = (100 - first.waits) / max(100 - usual, 2)
    who = _who(Group(state=State.WORKING, ranks=tuple(sorted(_ranks(slow))), host=first.host), len(_hosts(slow)) == 1)
    text = f"{upper_first(who)} {'is' if len(slow) == 1 else 'are'} slow, taking about "
    text += f"{times:.{int(times < 3)}f} times as long as the others between collectives"
    place = _place(first)
    if place:
        text += f". {'It' if len(slow) == 1 else f'Rank {first.ranks[0]}'} spends {first.here}% of its time at {place}"
    waiters = Group(state=State.WAITING, ranks=tuple(sorted(_ranks(others))))
    text += f". R{_who(waiters, False)[1:]} wait{'s' * (len(others) == 1)} {usual:.0f}% of the time"
    fix = f"Find why {_place(first, short=True) or 'a step'} takes longer on rank {first.ranks[0]}: its share of the "
    fix += f"data, a branch that only it takes, or the disk, CPU or GPU of {first.host}."
    lines = [
        f"{_who(group, True)}: {group.waits}% of the time in collectives, {group.here}% at {_place(group) or 'others'}"
        for group in groups
    ]
    return Verdict(_symptom(reports, RANK_STRAGGLES, slow, text, lines), fix, own_frame(first.frames))


def _symptom(
    reports: list[tuple[Symptom, Report]], name: str, guilty: Sequence[Group], statement: str, lines: list[str]
) -> Symptom:
    base = min((symptom for symptom, _ in reports), key=lambda symptom: symptom.ts)
    evidence = [Evidence(None, line) for line in lines[:MAX_LISTED]]
    return replace(base, name=name, evidence=evidence, statement=statement, ranks=sorted(_ranks(guilty)))


def merged_groups(groups: Iterable[Group]) -> list[Group]:
    """Hosts may keep the code in different folders, so places are compared by the files' names."""
    merged: dict[object, Group] = {}
    for group in groups:
        places = [_frame_place(frame) for frame in group.frames if not library_of(frame.file)]
        is_waiting = group.state is State.WAITING
        detail = group.detail.removesuffix(OUT_OF_ORDER) if is_waiting else group.detail
        key = group.helper, group.state, detail if is_waiting and not places else "", *(places or [_place(group)])
        if known := merged.get(key):
            ranks = tuple(sorted({*known.ranks, *group.ranks}))
            group = replace(known, ranks=ranks, host=known.host if known.host == group.host else "")
        merged[key] = group
    return list(merged.values())


def _ranks(groups: Iterable[Group]) -> set[int]:
    return {rank for group in groups for rank in group.ranks}


def _hosts(groups: Iterable[Group]) -> Collection[str]:
    return {group.host for group in groups}


def _doing(group: Group, seconds: int | None, with_host: bool) -> str:
    """Such as "rank 1 has been blocked for 94 s at data.py:11 in load_batch, on a lock"."""
    has = "have" if len(group.ranks) > 1 and not group.helper else "has"
    place = _place(group)
    words = [_who(group, with_host), has, _VERBS[group.state], seconds and f"for {seconds} s", place and f"at {place}"]
    return " ".join(word for word in words if word) + f", {group.detail}" * bool(group.detail)


def _waits(group: Group, with_host: bool, for_whom: str = "") -> str:
    verb, place = "wait" if len(group.ranks) > 1 else "waits", _place(group, short=True)
    where = group.detail.removesuffix(OUT_OF_ORDER) + f" at {place}" * bool(place)
    return f"{_who(group, with_host)} {verb}{for_whom} {where}" + OUT_OF_ORDER * group.detail.endswith(OUT_OF_ORDER)


def _line(group: Group, with_host: bool) -> str:
    frames = [frame for frame in reversed(group.frames) if not library_of(frame.file)] or group.frames[::-1]
    places = ", called from ".join(map(_frame_place, frames[:3]))
    doing = f"{group.state.value} {group.detail}".strip()
    return f"{_who(group, with_host)}: {doing}" + f" at {places}" * bool(places)


def _who(group: Group, with_host: bool) -> str:
    who = " of ".join(filter(None, [group.helper, name_ranks(group.ranks)]))
    return who + f" on {group.host}" * bool(with_host and group.host)


def _place(group: Group, short: bool = False) -> str:
    """The user's deepest line. With none, the deepest of a library above PyTorch and Python."""
    frames = group.frames[::-1]
    above = next((frame for frame in frames if library_of(frame.file) not in ("python", "torch")), None)
    frame = own_frame(group.frames) or above or next(iter(frames), None)
    return "" if frame is None else _frame_place(replace(frame, function="") if short else frame)


def _frame_place(frame: StackFrame) -> str:
    function = f" in {frame.function}" if frame.function not in ("", "<module>") else ""
    return f"{PurePosixPath(frame.file).name}:{frame.line}{function}"
