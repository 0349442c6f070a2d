"""The metadata in a run's start event: its config as redacted JSON, its command, its commit and its rank."""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from itertools import islice
from pathlib import Path
from typing import Any

from trainwire.history.collect import git
from trainwire.redact import MASK, is_secret, name_of, redact, redact_words
from trainwire.sdk.values import encodable, whole_number

MAX_TEXT = 2000
MAX_KEY = 100
MAX_ITEMS = 500
MAX_DEPTH = 8
MAX_VALUES = 10_000
MAX_JSON_BYTES = 200_000
CUT = "[cut]"


def safe_text(value: object) -> str:
    try:
        text = str(value)
    except Exception:  # a foreign object may raise anything
        text = f"<{type(value).__name__}>"
    text = encodable(redact(text))
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + CUT


def plain_config(config: object) -> dict[str, Any]:
    """Any object as a JSON object of bounded size, without its secrets."""
    if config is None:
        return {}
    plain = _Walk().visit("", config, ())
    return bounded(plain if isinstance(plain, dict) else {"value": plain})


def bounded(fields: dict[str, Any]) -> dict[str, Any]:
    sizes = {name: len(json.dumps({name: value})) for name, value in fields.items()}
    room = MAX_JSON_BYTES
    for name in sorted(sizes, key=sizes.__getitem__):  # the small entries are the hyperparameters
        if (room := room - sizes[name]) < 0:
            fields[name] = CUT
    return fields


class _Walk:
    def __init__(self) -> None:
        self._budget = MAX_VALUES

    def visit(self, name: str, value: Any, parents: tuple[int, ...]) -> Any:
        self._budget -= 1
        try:
            return self._convert(name, value, parents)
        except Exception:  # as above
            return f"<{type(value).__name__}>"

    def _convert(self, name: str, value: Any, parents: tuple[int, ...]) -> Any:
        if isinstance(value, Enum):
            value = value.value
        if hasattr(value, "tolist") and hasattr(value, "shape") and not isinstance(value, type):
            small = len(value.shape) <= 1 and sum(value.shape) <= 32
            value = value.tolist() if small else f"<{type(value).__name__} of shape {tuple(value.shape)}>"
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return MASK if is_secret(name, str(value)) else value
        if isinstance(value, str):
            return MASK if is_secret(name, value) else safe_text(value)
        if callable(value) and hasattr(value, "__qualname__"):
            return f"{value.__module__}.{value.__qualname__}"
        if id(value) in parents or len(parents) >= MAX_DEPTH or (self._budget < 0 and len(parents) > 1):
            return CUT
        inside = (*parents, id(value))
        if (fields := _fields_of(value, top=not parents)) is not None:
            items = ((safe_text(key)[:MAX_KEY], item) for key, item in islice(fields.items(), MAX_ITEMS))
            plain = {key: self.visit(name_of(key, fields), item, inside) for key, item in items}
            return plain | ({CUT: len(fields) - MAX_ITEMS} if len(fields) > MAX_ITEMS else {})
        if isinstance(value, Sequence | Set):
            listed = [self.visit(name, item, inside) for item in islice(value, MAX_ITEMS)]
            return redact_words(listed) + [CUT] * (len(value) > MAX_ITEMS)
        # An address would make equal configs differ.
        return self._convert(name, re.sub(r" at 0x[0-9a-f]+", "", str(value)), parents)


def _fields_of(value: Any, top: bool) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    for method in ("to_dict", "model_dump", "_asdict"):
        if callable(getattr(value, method, None)) and isinstance(fields := getattr(value, method)(), Mapping):
            return fields
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if hasattr(value, "__dict__") and (top or type(value).__name__.endswith(("Namespace", "Config"))):
        attributes = {**vars(type(value)), **vars(value)}
        return {
            name: getattr(value, name)
            for name, item in attributes.items()
            if not name.startswith("_") and (name in vars(value) or not hasattr(item, "__get__"))
        }
    return None


def safe_command(command: Sequence[str]) -> list[str]:
    words = redact_words([safe_text(word) for word in command[:MAX_ITEMS]])
    while len(json.dumps(words)) > MAX_JSON_BYTES:
        words = [*words[: len(words) // 2], CUT]
    return words


def git_sha(folder: Path) -> str | None:
    return git(folder, "rev-parse", "HEAD").strip() or None


def script_folder() -> Path:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    is_installed = not script or "site-packages" in script or Path(script).parent == Path(sys.executable).parent
    return Path() if is_installed else Path(script or "").parent


def rank() -> int | None:
    ranks = (whole_number(os.environ.get(name)) for name in ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"))
    return next((number for number in ranks if number is not None), None)
