"""The events that training is made of: samples, claims to them, trajectories and policies."""

from __future__ import annotations

import json
import math
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from trainwire.schemas.events import Event, Record, derive_id

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

# Booleans and numbers only: an array of objects is a list of pointers, and means nothing in another process.
_DTYPE = re.compile(r"\|[biu]1|[<>](?:[iuf][248]|c8|c16)")
_REF = re.compile(r"sha256:[0-9a-f]{64}")
# Keys of a trajectory's metadata, whose values `schemas.completions` defines.
COMPLETION, SOURCE = "completion", "trainwire"


def check_ref(ref: object) -> None:
    """A reference is a hash and never a place, so one from a topic cannot name a file."""
    if not (isinstance(ref, str) and _REF.fullmatch(ref)):
        raise ValueError(f"{ref!r:.100} is not a reference, which is 'sha256:' and 64 hex digits")


def to_json(value: Any) -> str:
    """States and actions often hold arrays, tensors or their scalars, which become lists and numbers."""
    return _ENCODER.encode(value)


def as_list(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON: use numbers, text, lists and dicts")
    return value.tolist()


_ENCODER = json.JSONEncoder(default=as_list, separators=(",", ":"))


def _from_json(text: str, kind: type) -> Any:
    value = kind() if text in ("{}", "[]") else json.loads(text)  # most are empty, and a replay reads millions
    if not isinstance(value, kind):
        raise ValueError(f"{text[:40]!r} is not a JSON {kind.__name__}")
    return value


@lru_cache(maxsize=64)
def _item_size(dtype: str) -> int:
    if not _DTYPE.fullmatch(dtype):
        raise ValueError(f"the dtype {dtype!r} is not a boolean or a number in NumPy's notation, such as '<f4'")
    return int(dtype[2:])


@dataclass(frozen=True, kw_only=True)
class Sample(Event):
    """Work for an agent, or a supervised example."""

    topic = "samples"

    sample_id: str
    payload: dict[str, Any]
    run_id: str = ""
    agent_id: str | None = None  # the one agent that may take it
    whitelist: list[str] | None = None  # the agents that may learn from it; None is all
    group_id: str | None = None  # shared by the attempts at one sample, each of which is a Sample
    group_size: int = 1  # how many they are
    ref: str | None = None  # only on the wire: the whole event, which is too large for Kafka, is this blob

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.sample_id)

    @property
    def key(self) -> str:
        return self.sample_id

    def to_record(self) -> Record:
        return vars(self) | {"payload": to_json(self.payload)}

    @classmethod
    def from_record(cls, record: Record) -> Sample:
        return cls(**record | {"payload": _from_json(record["payload"], dict)})


@dataclass(frozen=True, kw_only=True)
class Claim(Event):
    """A process takes a sample, still works on it, gives it back, or has stored its result."""

    topic = "claims"

    run_id: str
    ts: float
    sample_id: str
    kind: Literal["take", "renew", "release", "done"]
    holder: str
    attempt: int
    lease: float  # the seconds of silence after which another may take the sample

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.sample_id, self.kind, self.holder, self.attempt, self.ts)


@dataclass(frozen=True)
class Column:
    """A packed array in C order: its bytes, or a content-addressed reference to them."""

    dtype: str  # NumPy's notation with the byte order, such as "<f4"
    shape: list[int]
    data: bytes = field(default=b"", repr=False)
    ref: str | None = None

    def __post_init__(self) -> None:
        if not self.shape or min(self.shape) < 0:
            raise ValueError(f"the shape {self.shape} is not that of a column, which has one row for each step")
        size = math.prod(self.shape) * _item_size(self.dtype)
        if self.ref is not None:
            check_ref(self.ref)
        elif len(self.data) != size:
            raise ValueError(f"{self.dtype} of shape {self.shape} takes {size} bytes, and there are {len(self.data)}")


@dataclass(frozen=True)
class TrajectoryStep:
    """One decision, in values that JSON can hold. `done` says that the episode ends here."""

    state: Any
    action: Any
    reward: float = 0.0
    done: bool = False
    info: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Trajectory(Event):
    """What an agent saw and did: as readable `steps`, as packed `columns`, or both.

    Columns with a plain name have one row for each step or token, so their lengths are equal. The standard
    ones are observations, actions, rewards, log_probs, values, terminated, truncated, token_ids and loss_mask.
    Columns of another length are named `GROUP/NAME`, and are as long as the others of their group.
    """

    topic = "trajectories"

    run_id: str = ""
    trajectory_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    steps: list[TrajectoryStep] = field(default_factory=list)
    columns: Mapping[str, Column] = field(default_factory=dict)
    agent_id: str = ""
    sample_id: str | None = None
    group_id: str | None = None  # shared by the attempts that are compared with each other
    policy_version: int = 0
    tokenizer: str | None = None  # whose token ids these are
    sampling: dict[str, Any] = field(default_factory=dict)  # temperature and the like, on which log_probs depend
    metadata: dict[str, Any] = field(default_factory=dict)
    trace: list[dict[str, Any]] = field(default_factory=list)  # calls: {"id", "name", "after": [ids], ...}
    ref: str | None = None  # only on the wire: the whole event, which is too large for Kafka, is this blob

    def __post_init__(self) -> None:
        first_of_group: dict[str, str] = {}
        for name, column in self.columns.items():
            first = first_of_group.setdefault(name.rpartition("/")[0], name)
            if column.shape[0] != self.columns[first].shape[0]:
                raise ValueError(
                    f"in the trajectory {self.trajectory_id!r}, {name} has {column.shape[0]} rows and {first} has "
                    f"{self.columns[first].shape[0]}; nothing is padded, and a column that is meant to have "
                    "another length needs a group of its own, as in 'bootstrap/observations'"
                )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, ArrayLike], **fields: Any) -> Trajectory:
        """Packs a copy of each array, so the caller may reuse its buffers."""
        import numpy as np

        columns = {}
        for name, values in arrays.items():
            try:
                array = np.asarray(values)
                columns[name] = Column(array.dtype.str, list(array.shape), array.tobytes())
            except ValueError as error:
                raise ValueError(f"the column {name}: {error}") from error
        return cls(columns=columns, **fields)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The columns as read-only views of their bytes."""
        import numpy as np

        arrays: dict[str, NDArray[Any]] = {}
        for name, column in self.columns.items():
            if column.ref is not None:
                raise ValueError(f"the column {name} is still a reference: `replay` and `subscribe` fetch it")
            arrays[name] = np.ndarray(column.shape, column.dtype, column.data)
        return arrays

    @property
    def id(self) -> str:
        return derive_id(self.run_id, self.trajectory_id)

    @property
    def key(self) -> str:
        """What a job reports for diagnosis stays in order. Training data is spread over the partitions."""
        return self.run_id if SOURCE in self.metadata else self.trajectory_id

    def to_record(self) -> Record:
        return vars(self) | {
            "steps": to_json([vars(step) for step in self.steps]),
            "columns": {name: vars(column) for name, column in self.columns.items()},
            "sampling": to_json(self.sampling),
            "metadata": to_json(self.metadata),
            "trace": to_json(self.trace),
        }

    @classmethod
    def from_record(cls, record: Record) -> Trajectory:
        unpacked = {
            "steps": [TrajectoryStep(**step) for step in _from_json(record["steps"], list)],
            "columns": {name: Column(**column) for name, column in record["columns"].items()},
            "sampling": _from_json(record["sampling"], dict),
            "metadata": _from_json(record["metadata"], dict),
            "trace": _from_json(record["trace"], list),
        }
        return cls(**record | unpacked)


@dataclass(frozen=True, kw_only=True)
class Policy(Event):
    """A version of a policy, and where its weights are."""

    topic = "policies"

    run_id: str
    ts: float
    policy_id: str
    version: int
    uri: str
    sha256: str

    @property
    def id(self) -> str:
        return derive_id(self.policy_id, self.version, self.sha256)

    @property
    def key(self) -> str:
        return self.policy_id
