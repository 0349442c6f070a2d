"""Which rank failed first, from the prefixes of a log's errors and from torchrun's list of failures.

torchrun's own "Root Cause" is only the first exit that it noticed, which may be that of a rank that lost its peer.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trainwire.diagnosis.logs.matching import Match
from trainwire.diagnosis.logs.messages import Message
from trainwire.diagnosis.model import LOST_PEER, REPORTED, TIMED_OUT
from trainwire.diagnosis.stack_reports import Group, State
from trainwire.diagnosis.tracebacks import library_of
from trainwire.redact import redact
from trainwire.schemas import StackFrame

MAX_EXITS = 4096
TERMINATED = -15  # how torchrun ends the ranks that are left

# In this order, as `--tee` puts the local rank before PyTorch's own prefix.
_ORIGINS = [re.compile(each) for each in (r"\brank[ =]?(\d{1,7})\b", r"\[\d+,(\d{1,7})\]<", r"\[default(\d{1,7})\]")]
_LISTED = re.compile(rb"(Root Cause \(first)|\brank +: (\d{1,7}) \(local_rank: |\bexitcode +: (-?\d{1,10}) \(pid")
_LOOPBACK = re.compile(r"peer \[(?:127\.[\d.]+|::1)\]")
# Any rank may report these, whichever is at fault.
_SHARED_FAULTS = ("collective-mismatch", "rendezvous-failure", "training-hang", "job-preempted")


class Exit(NamedTuple):
    """One entry of torchrun's list."""

    line: int
    rank: int
    code: int
    is_root_cause: bool


class Bystander(NamedTuple):
    """A rank whose error only says that it lost its peer, or waited too long for it."""

    line: int
    timed_out: bool
    group: Group | None  # where it waited, if its traceback shows that


def rank_in(origin: str) -> int | None:
    return next((int(found[1]) for pattern in _ORIGINS if (found := pattern.search(origin))), None)


def may_name_rank(text: str, rank: int | None = None) -> bool:
    """Far quicker than parsing the lines' prefixes, and never false where `rank_in` would find that rank."""
    digits = r"\d" if rank is None else rf"0*{rank}\b"
    return any(re.search(before + digits, text) for before in (r"rank[ =]?", r"\[default", r"\[\d+,"))


def is_bystander(matches: Sequence[Match]) -> bool:
    return any(match.name in (*TIMED_OUT, LOST_PEER) for match in matches)


def failed_rank(message: Message, matches: Sequence[Match]) -> int | None:
    """The rank that printed an error, if the error is its own."""
    is_shared = any(match.fault in _SHARED_FAULTS and match.support >= REPORTED for match in matches)
    return None if is_shared or is_bystander(matches) else rank_in(message.head.origin)


def bystander(message: Message, matches: Sequence[Match], rank: int) -> Bystander:
    own = [frame for frame in message.frames if library_of(frame.file) is None][-1:]
    calls = (f.function for f in message.frames if f.file.endswith(("/distributed_c10d.py", "/autograd/__init__.py")))
    group = None
    if own and (call := next(calls, None)) and not call.startswith(("send", "recv")):
        frame = StackFrame(redact(own[0].file), own[0].number, redact(own[0].function), redact(own[0].code))
        group = Group(state=State.WAITING, ranks=(rank,), detail=f"in {redact(call)}", frames=(frame,))
    return Bystander(message.position, any(match.name in TIMED_OUT for match in matches), group)


class ExitList:
    """Reads torchrun's list, which is longer than any message that is kept whole."""

    def __init__(self) -> None:
        self.exits: deque[Exit] = deque(maxlen=MAX_EXITS)
        self._rank: int | None = None
        self._is_root_cause = False

    def feed(self, data: bytes, first_line: int) -> None:
        if not (b"(local_rank: " in data or self._rank is not None or b"Root Cause (" in data):
            return
        line, offset = first_line, 0
        for found in _LISTED.finditer(data):
            line, offset = line + data.count(b"\n", offset, found.start()), found.start()
            if found[1]:
                self._is_root_cause = True
            elif found[2]:
                self._rank = int(found[2])
            elif self._rank is not None:
                self.exits.append(Exit(line, self._rank, int(found[3]), self._is_root_cause))
                self._rank, self._is_root_cause = None, False


def first_to_exit(exits: Sequence[Exit], bystanders: Mapping[int, Bystander], has_unnamed: bool) -> Exit | None:
    """`has_unnamed` says that some rank lost its peer, and that no prefix says which."""
    own = [each for each in exits if each.rank not in bystanders and each.code != TERMINATED]
    if has_unnamed:  # such a rank raises or aborts
        own = [each for each in own if each.code not in (1, -6)]
    return next((each for each in own if each.is_root_cause), own[0] if len(own) == 1 else None)


def places_of_all(exits: Sequence[Exit], bystanders: Mapping[int, Bystander]) -> list[Group]:
    """Where the ranks waited, if one timed out and every rank that torchrun lists shows its place."""
    groups = [each.group for each in bystanders.values() if each.group]
    is_whole = bool(exits) and {each.rank for each in exits} <= {group.ranks[0] for group in groups}
    return groups if is_whole and any(each.timed_out for each in bystanders.values()) else []


def finished_early(exits: Sequence[Exit], bystanders: Mapping[int, Bystander], error: str) -> list[int] | None:
    """If every rank that failed only lost a peer on its own host, that peer exited with 0. Its rank, if that shows."""
    lost = {rank for rank, each in bystanders.items() if not each.timed_out}
    failed = {each.rank for each in exits if each.code != TERMINATED or each.is_root_cause}
    if not (failed and failed <= lost and len(lost) == len(bystanders) and _LOOPBACK.search(error)):
        return None
    known = lost | {each.rank for each in exits}
    unlisted = sorted(set(range(min(max(known), MAX_EXITS))) - known)
    return unlisted if len(unlisted) == 1 else []  # an older torchrun does not list the ranks that it ended
