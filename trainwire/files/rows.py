"""A trajectory or a sample as a row of JSON, and back, with every bit kept."""

from __future__ import annotations

import base64
import json
import math
from dataclasses import fields
from typing import Any

from trainwire.schemas import Column, Sample, Trajectory, TrajectoryStep
from trainwire.schemas.events import derive_id

FORMAT = 1
_TYPES: dict[str, type] = {
    **dict.fromkeys(["policy_version", "group_size"], int),
    **dict.fromkeys(["steps", "trace", "whitelist"], list),
    **dict.fromkeys(["columns", "sampling", "metadata", "payload"], dict),
}
_NAMES = {str: "text", int: "a whole number", list: "a list", dict: "an object"}


def to_row(event: Sample | Trajectory) -> dict[str, Any]:
    row = {"format": FORMAT, **vars(event)}
    del row["ref"]
    if isinstance(event, Trajectory):
        row["steps"] = [vars(step) for step in event.steps]
        row["columns"] = {name: _column_row(array) for name, array in event.arrays().items()} if event.columns else {}
    return row


def from_row(row: Any, kind: type[Sample | Trajectory], place: int) -> Sample | Trajectory:
    """Raises ValueError. A row without an id gets one from its content and `place`, the same at every reading."""
    if not isinstance(row, dict):
        raise ValueError(f"expected an object, and found {json.dumps(row)[:40]}")
    if (version := row.pop("format", FORMAT)) != FORMAT:
        raise ValueError(f"it is in format {version!r}, and this Trainwire reads {FORMAT}")
    known = [field.name for field in fields(kind) if field.name != "ref"]
    if unknown := [name for name in row if name not in known]:
        raise ValueError(f"{kind.topic} have no field {unknown[0]!r}; they have {', '.join(known)}")
    given = {name: _checked(name, value) for name, value in row.items() if value is not None}
    needed = ("payload",) if kind is Sample else ("steps", "columns", "trajectory_id")
    if not any(name in given for name in needed):
        raise ValueError(f"it has no {' or '.join(needed[:2])}")
    if (identity := "sample_id" if kind is Sample else "trajectory_id") not in given:
        given[identity] = derive_id(place, json.dumps(row, sort_keys=True, default=lambda data: data.hex()))
    if kind is Trajectory:
        given["steps"] = [_step(step, number) for number, step in enumerate(given.get("steps", []), 1)]
        given["columns"] = {name: _column(name, column) for name, column in given.get("columns", {}).items()}
    return kind(**given)


def _checked(name: str, value: Any) -> Any:
    expected = _TYPES.get(name, str)
    if name.endswith("_id") and type(value) is int:
        return str(value)
    if expected is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    is_too_large = isinstance(value, int) and abs(value) >= 2**63
    if is_too_large or type(value) is not expected:
        raise ValueError(f"{name} must be {_NAMES[expected]}, not {value!r:.40}")
    if name == "whitelist" and isinstance(value, list) and not all(isinstance(agent, str) for agent in value):
        raise ValueError(f"whitelist must be a list of agent ids, not {value!r:.40}")
    return value


def _step(row: Any, number: int) -> TrajectoryStep:
    try:
        step = TrajectoryStep(**row)
    except TypeError:
        raise ValueError(f"step {number} must have state and action, and may have reward, done and info") from None
    for name, is_right, expected in (
        ("reward", isinstance(step.reward, int | float), "a number"),
        ("done", step.done in (True, False), "true or false"),
        ("info", isinstance(step.info, dict), "an object"),
    ):
        if not is_right:
            raise ValueError(f"in step {number}, {name} must be {expected}, not {row[name]!r:.40}")
    return step


def _column_row(array: Any) -> dict[str, Any]:
    import numpy as np

    row = {"dtype": array.dtype.str, "shape": list(array.shape)}
    if array.dtype.kind == "c" or not np.isfinite(array).all():  # JSON has no such numbers
        return row | {"base64": base64.b64encode(array.tobytes()).decode()}
    return row | {"values": array.tolist()}


def _column(name: str, row: Any) -> Column:
    try:
        if not isinstance(row, dict):
            row = {"values": row}
        if "values" not in row:
            data = row["data"] if "data" in row else base64.b64decode(row["base64"], validate=True)
            return Column(row["dtype"], [int(size) for size in row["shape"]], bytes(memoryview(data)))
        return _from_values(row)
    except KeyError as error:
        raise ValueError(f"the column {name} needs values, or dtype, shape and base64: it has no {error}") from None
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"the column {name}: {error}") from None


def _from_values(row: dict[str, Any]) -> Column:
    import numpy as np

    if row.get("dtype") and np.dtype(row["dtype"]) == np.uint64:  # NumPy would guess floats, and lose digits
        given = np.asarray(row["values"], dtype=object)
    elif (given := np.asarray(row["values"])).dtype.kind not in "biuf":
        raise ValueError("its values must be numbers or booleans, with none missing")
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(row.get("dtype") or given.dtype)
    fits = (np.isinf(array) == np.isinf(given)) if array.dtype.kind in "fc" else array == given
    if not np.all(fits):
        raise ValueError(f"not all its values fit {array.dtype.name}")
    shape = list(row.get("shape") or array.shape)
    if shape != list(array.shape) and (array.size or math.prod(shape)):
        raise ValueError(f"its shape is given as {shape}, and its values have {list(array.shape)}")
    return Column(array.dtype.str, shape, array.tobytes())
