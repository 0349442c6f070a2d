"""The typed events. Each has a schema in `avro/`, whose field names these classes share.

Times are seconds since the epoch, on the clock of the process that made the event. Every event has an
`id` derived from its content and position, so a second delivery is recognised as the same event.
"""

from __future__ import annotations

import hashlib
import json
import signal
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeVar

Record = dict[str, Any]
Status = Literal["fault", "unknown", "healthy", "inconclusive"]
FAILED = ("fault", "unknown")  # the statuses of a job in which something is wrong
Way = Literal["restart", "live", "stop", "host"]
ActionState = Literal[
    "proposed",
    "awaiting-approval",
    "endorsed",  # one person's approval; the gate says "approved" once it has enough of them
    "approved",
    "denied",
    "expired",
    "refused",
    "executing",  # begun, and not yet checked
    "verified",
    "failed",
    "undone",
]
E = TypeVar("E", bound="Event")

PROGRESS_METRICS = ("sys/progress", "sys/io_activity")  # counts that rise while a job is seen to work
STOPPED_OUTPUT = "stopping"  # names the lines of a job that a playbook is ending; they are no evidence


def derive_id(*parts: object) -> str:
    text = "\x1f".join(map(str, parts))
    return hashlib.blake2b(text.encode("utf-8", "replace"), digest_size=12).hexdigest()


class Event:
    """What the codec needs from an event. The defaults suit a flat one, keyed by its run."""

    topic: ClassVar[str]
    json_fields: ClassVar[tuple[str, ...]] = ()  # free-form values, which travel as JSON text
    run_id: str

    @property
    def id(self) -> str:
        raise NotImplementedError

    @property
    def key(self) -> str:
        return self.run_id

    def to_record(self) -> Record:
        record = dict(vars(self))
        for name in self.json_fields:
            record[name] = json.dumps(record[name])
        return record

    @classmethod
    def from_record(cls: type[E], record: Record) -> E:
        for name in cls.json_fields:
            record[name] = json.loads(record.get(name, "{}"))
            if not isinstance(record[name], dict):
                raise ValueError(f"{name} is not a JSON object")
        return cls(**record)


@dataclass(frozen=True, kw_only=True)
class RunEvent(Event):
    """One process of a run starts, is alive, or ends."""

    topic = "runs"
    json_fields = ("config", "facts")

    run_id: str
    kind: Literal["start", "heartbeat", "end"]
    ts: float
    stream: str = ""  # unique to the process
    since: float = 0.0  # when this attempt at the run began; a restart has a later one
    host: str = ""
    pid: int = 0
    rank: int | None = None
    framework: str | None = None
    algorithm: str | None = None
    env: str | None = None
    seed: int | None = None
    git_sha: str | None = None
    command: list[str] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    exit_code: int | None = None
    signal: int | None = None
    dropped: int = 0  # events that this process has lost so far
    stopped_ts: float | None = None  # when the job was told to stop, if that is what ended it
    facts: dict[str, Any] = field(default_factory=dict)  # a `RunFacts`, if more is known than the last event said

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.stream, self.kind, self.ts)


def end_status(end: RunEvent) -> Literal["stopped", "failed", "finished"]:
    return outcome_of(end.exit_code, end.signal, end.stopped_ts)


def outcome_of(
    code: int | None, number: int | None, stopped_ts: float | None
) -> Literal["stopped", "failed", "finished"]:
    """From an exit code, the number of a signal, and when the job was told to stop."""
    if stopped_ts is not None or number == signal.SIGINT or code == 128 + signal.SIGINT:
        return "stopped"
    return "failed" if code or number else "finished"


@dataclass(frozen=True, kw_only=True)
class NodeState(Event):
    """What one node of a run tells the others. A higher `seq` replaces a lower one."""

    topic = "nodes"
    json_fields = ("healing",)

    run_id: str
    ts: float
    stream: str  # unique to the node's `trainwire run`
    seq: int
    host: str = ""
    node: int | None = None  # its rank among the nodes
    attempt: int = 0
    since: float = 0.0
    status: Literal["running", "finished", "failed", "stopped"] = "running"  # of its job
    activity: int = 0  # rises while its job prints or logs
    symptoms: list[str] = field(default_factory=list)  # the names of its errors, once its job has ended
    has_left: bool = False  # it will not start its job again
    healing: dict[str, Any] = field(default_factory=dict)  # under `--fix`

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.stream, self.seq)


def source_name(host: str, rank: int | None, name: str) -> str:
    """How evidence names a stream."""
    return "/".join(filter(None, [host, "" if rank is None else f"rank{rank}", name]))


@dataclass(frozen=True, kw_only=True)
class LogChunk(Event):
    """Consecutive whole lines of one stream, without their line feeds."""

    topic = "logs"
    json_fields = ("fields",)

    run_id: str
    ts: float
    stream: str  # unique to the process and the output
    first_line: int  # counts from 1 within the stream
    lines: list[str]
    name: str = ""  # for people: "stdout", "stderr", "logging"
    since: float = 0.0
    host: str = ""
    pid: int = 0
    rank: int | None = None
    level: str | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    last: bool = False  # the stream ends here

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.stream, self.first_line, len(self.lines), self.last)

    @property
    def source(self) -> str:
        return source_name(self.host, self.rank, self.name)

    def to_record(self) -> Record:
        # One string costs a fifth of an array of strings to encode and to decode.
        record = super().to_record()
        lines = record.pop("lines")
        return record | {"text": "\n".join(lines) + "\n" if lines else ""}

    @classmethod
    def from_record(cls, record: Record) -> LogChunk:
        text = record.pop("text")
        return super().from_record(record | {"lines": text.removesuffix("\n").split("\n") if text else []})


@dataclass(frozen=True, kw_only=True)
class Metrics(Event):
    """The values that one process measured at one step."""

    topic = "metrics"

    run_id: str
    ts: float
    stream: str
    seq: int  # counts from 1 within the stream
    values: dict[str, float]
    step: int | None = None
    since: float = 0.0
    host: str = ""
    rank: int | None = None

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.stream, self.seq)


@dataclass(frozen=True)
class Evidence:
    """A line of a log, or a statement about metrics that were never printed (`line` is None)."""

    line: int | None
    text: str
    source: str | None = None  # the file or stream, where an answer rests on several


@dataclass(frozen=True)
class StackFrame:
    """One entry of a traceback."""

    file: str
    line: int | None
    function: str
    code: str = ""  # the source line, if the traceback shows it


@dataclass(frozen=True, kw_only=True)
class ErrorRecord:
    """An exception or a logged error, without the prefixes of launchers and loggers."""

    text: str
    frames: list[StackFrame] = field(default_factory=list)  # outermost first
    causes: list[str] = field(default_factory=list)  # the earlier exceptions of its chain, oldest first
    origin: str = ""  # the rank, actor or host that printed it
    options: list[str] = field(default_factory=list)  # the flags in the usage text before a command-line error


@dataclass(frozen=True)
class Location:
    """A place in the user's own code."""

    file: str
    line: int | None
    function: str


@dataclass(frozen=True, kw_only=True)
class Example:
    """A rollout that shows a fault."""

    step: int | None
    text: str
    prompt: str = ""
    group: str = ""
    reward: float | None = None
    note: str = ""  # why it is shown


@dataclass(frozen=True, kw_only=True)
class Symptom(Event):
    """All that one stream has shown of one symptom so far. A higher revision replaces a lower one."""

    topic = "symptoms"

    run_id: str
    stream: str
    name: str  # the symptom's name in the catalogue
    strength: float  # 0 to 1: how strongly its context supports it; 0 once it is withdrawn
    evidence: list[Evidence]
    revision: int = 1
    ts: float = 0.0  # when it was first seen
    since: float = 0.0
    position: int = 0  # where its failure begins in the stream; the symptoms of one failure share it
    fatal: bool = False  # part of an error, not of a warning or a trend
    exception: str | None = None  # the exception's class
    stack_hash: str | None = None
    frames: list[str] = field(default_factory=list)  # the last two of its traceback, as printed
    frameworks: list[str] = field(default_factory=list)  # those that the stream shows to be in use
    source: str = ""  # for people: the file, or the host and the output
    rests_on: str = ""  # the id of the event that caused this revision
    more: bool = False  # another symptom from that event follows, and they are to be ranked together
    error: ErrorRecord | None = None
    statement: str = ""  # what a metric did
    traits: list[str] = field(default_factory=list)  # of the run, such as "gloo" or "supervised"
    ranks: list[int] = field(default_factory=list)  # that it points to
    step: int | None = None  # at which it began, if a metric with steps shows it
    examples: list[Example] = field(default_factory=list)

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.stream, self.name, self.revision, self.rests_on)

    def to_record(self) -> Record:
        error = self.error and vars(self.error) | {"frames": [vars(frame) for frame in self.error.frames]}
        lists = {name: [vars(item) for item in getattr(self, name)] for name in ("evidence", "examples")}
        return vars(self) | {"error": error} | lists

    @classmethod
    def from_record(cls, record: Record) -> Symptom:
        if error := record.get("error"):
            error = ErrorRecord(**error | {"frames": [StackFrame(**frame) for frame in error["frames"]]})
        record["examples"] = [Example(**example) for example in record.get("examples", ())]
        return super().from_record(record | {"evidence": _evidence(record["evidence"]), "error": error})


@dataclass(frozen=True, kw_only=True)
class RankedFault:
    """One candidate fault in a diagnosis."""

    id: str
    title: str
    confidence: float
    evidence: list[Evidence]
    root_causes: list[str]
    checks: list[str]
    actions: list[str]
    sources: list[str]
    severity: str = "high"
    caused_by: str | None = None  # the fault in the same answer that explains this one


@dataclass(frozen=True, kw_only=True)
class Note:
    """What ingested code or documents add to a diagnosis. It changes neither the status nor the faults."""

    kind: str  # raise_site, setting, docs or history
    text: str
    confidence: float
    place: str = ""  # a source file and its line
    code: str = ""  # the statement there
    condition: str = ""  # under which that is reached
    sources: list[str] = field(default_factory=list)  # the pages that explain it


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Event):
    """The answer for one incident. As evidence comes, a higher revision replaces a lower one."""

    topic = "diagnoses"

    run_id: str
    status: Status
    faults: list[RankedFault]  # likeliest first
    worth_reading: list[Evidence] = field(default_factory=list)  # filled when the status is "unknown"
    incident_id: str = ""
    revision: int = 1
    ts: float = 0.0  # when its newest symptom was first seen
    symptom_ids: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    summary: str = ""  # what happened, or what was checked
    fix: str | None = None  # the one thing to do first
    location: Location | None = None  # the deepest frame in the user's own code
    signature: str = ""  # equal for runs that failed alike
    blamed: str = ""  # the change since the script's last good run that `fix` undoes, if it does
    ranks: list[int] = field(default_factory=list)  # at fault, ascending, without those that only wait
    examples: list[Example] = field(default_factory=list)  # for a fault in rollouts
    host: str = ""  # on a stack: where the fault showed, if only one host showed it

    @property
    def id(self) -> str:
        return derive_id(self.incident_id, self.revision, self.status, self.faults)

    def to_record(self) -> Record:
        faults = [vars(f) | {"evidence": [vars(item) for item in f.evidence]} for f in self.faults]
        lists = {name: [vars(item) for item in getattr(self, name)] for name in ("worth_reading", "notes", "examples")}
        return vars(self) | {"faults": faults, "location": self.location and vars(self.location)} | lists

    @classmethod
    def from_record(cls, record: Record) -> Diagnosis:
        if record["status"] == "fault" and not record["faults"]:
            raise ValueError("its status is fault, and it names none")
        record["faults"] = [RankedFault(**f | {"evidence": _evidence(f["evidence"])}) for f in record["faults"]]
        record["worth_reading"] = _evidence(record["worth_reading"])
        record["notes"] = [Note(**note) for note in record.get("notes", ())]
        record["examples"] = [Example(**example) for example in record.get("examples", ())]
        record["location"] = Location(**record["location"]) if record.get("location") else None
        return cls(**record)


@dataclass(frozen=True, kw_only=True)
class Action(Event):
    """One step in the life of an action. It names a remedy and its parameters, and never carries a command.

    The steps of one action share `action_id`, and each repeats what was proposed. Without a `playbook` it is
    advice for a person: unsigned, and never more than proposed.
    """

    topic = "actions"
    json_fields = ("parameters", "previous")

    run_id: str
    ts: float  # of this step
    incident_id: str
    diagnosis_id: str
    fault: str
    name: str  # the catalogue's remedy, or else the playbook
    text: str
    risk: str = "low"
    mode: str = "advise"
    parameters: dict[str, Any] = field(default_factory=dict)  # the new values, by the job's own names
    previous: dict[str, Any] = field(default_factory=dict)  # what an undo brings back
    playbook: str = ""
    way: Way | None = None
    host: str = ""  # where it takes effect
    executor: str = ""  # who proposed it, and alone may carry it out
    number: int = 0  # counts the run's actions, so that a second try is a new action
    dry_run: bool = False
    confidence: float = 0.0
    symptom_ids: list[str] = field(default_factory=list)
    fault_ts: float = 0.0  # when the fault showed
    diagnosed_ts: float = 0.0  # when the executor had the diagnosis
    state: ActionState = "proposed"
    actor: str = ""  # who took this step: the executor, "gate", or a person
    rule: str = ""  # the rule that refused it
    reason: str = ""  # for people
    approvals_needed: int = 0
    approvers: list[str] = field(default_factory=list)
    expires: float = 0.0  # of a proposal, a wait for approval, or an approval
    signature: str = ""

    @property
    def action_id(self) -> str:
        # Not derived from the diagnosis: a later revision must not propose the same action again.
        tried = (self.run_id, self.playbook, self.executor, self.number) if self.playbook else ()
        return derive_id(self.incident_id, self.fault, self.name, *tried)

    @property
    def id(self) -> str:
        return derive_id(self.action_id, self.state, self.actor, self.signature) if self.playbook else self.action_id


@dataclass(frozen=True, kw_only=True)
class Feedback(Event):
    """Whether a diagnosis was right, or an action helped."""

    topic = "feedback"

    run_id: str
    ts: float
    incident_id: str
    fault: str
    success: bool
    author: str
    action_id: str | None = None
    note: str = ""
    source: Literal["person", "outcome"] = "person"  # an outcome is an executor's check of its own action
    remedy: str | None = None  # the action's `name`
    diagnosis_id: str | None = None
    symptoms: list[str] = field(default_factory=list)  # the names of the incident's, once they are pruned

    @property
    def id(self) -> str:
        return derive_id(self.incident_id, self.fault, self.action_id, self.author, self.ts)


@dataclass(frozen=True, kw_only=True)
class Submission(Event):
    """An invited job's step of an action, or its outcome, which the stack checks and passes on."""

    topic = "submissions"

    run_id: str
    destination: str  # the topic of the event in `payload`
    payload: bytes

    @property
    def id(self) -> str:
        return derive_id(self.destination, self.payload.hex())


@dataclass(frozen=True, kw_only=True)
class WriterSchema(Event):
    """A schema that some producer writes with, so that an older reader can open a newer event."""

    topic = "schemas"
    run_id = ""

    fingerprint: str  # CRC-64-AVRO, in hex
    schema: str

    @property
    def id(self) -> str:
        return self.fingerprint

    @property
    def key(self) -> str:
        return self.fingerprint


@dataclass(frozen=True, kw_only=True)
class DeadLetter(Event):
    """A message that could not be processed, whole, with the reason."""

    topic = "dead-letters"

    run_id: str  # the message's key, as text
    ts: float
    source_topic: str
    partition: int
    offset: int
    reason: str
    payload: bytes

    @property
    def id(self) -> str:
        return derive_id(self.source_topic, self.partition, self.offset)


def _evidence(records: list[Record]) -> list[Evidence]:
    return [Evidence(**record) for record in records]
