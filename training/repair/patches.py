"""A patch: edits of whole lines, as a model writes them, as JSON carries them, and as a diff shows them."""

from __future__ import annotations

import difflib
import io
import json
import re
import tokenize
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from trainwire.errors import TrainwireError

_HEADER = re.compile(r"^@@ (.+):([0-9]{1,9})-([0-9]{1,9})[ \t]*(?:\n|\Z)", re.MULTILINE)
_FENCED = re.compile(r"^```\w*\n(.*)^```[ \t]*$", re.MULTILINE | re.DOTALL)


class BadPatch(TrainwireError):
    """A patch is malformed, or cannot be applied."""


@dataclass(frozen=True)
class Edit:
    """Replaces lines `start` to `end`, counted from 1. With `end` one below `start`, it inserts before `start`."""

    path: str
    start: int
    end: int
    new_text: str


@dataclass(frozen=True)
class Patch:
    """Edits of whole lines. All line numbers refer to the files before any edit."""

    edits: tuple[Edit, ...]
    summary: str = ""

    @classmethod
    def parse(cls, reply: str) -> Patch:
        """Blocks that start with `@@ path:start-end`, or the JSON form. Words before them are the summary."""
        first, fenced = _HEADER.search(reply), _FENCED.search(reply)
        if fenced and (first is None or fenced.start() < first.start()):
            reply = reply[: fenced.start()] + fenced[1] if first else fenced[1]
        summary, *parts = _HEADER.split(reply)
        if parts:
            blocks = zip(parts[::4], parts[1::4], parts[2::4], parts[3::4], strict=True)
            edits = [{"path": p, "start": int(s), "end": int(e), "new_text": text} for p, s, e, text in blocks]
            if broken := re.search(r"^@@.*", "\n".join([summary, *parts[3::4]]), re.MULTILINE):
                raise BadPatch(f"{broken[0]!r:.80} is not of the form `@@ path:start-end`")
            return cls.from_json({"edits": edits, "summary": summary.strip()})
        try:
            return cls.from_json(json.loads(reply))
        except (ValueError, RecursionError):
            raise BadPatch("it has no `@@ path:start-end` line, and is not JSON") from None

    @classmethod
    def from_json(cls, value: Any) -> Patch:
        """`{"edits": [...], "summary": ...}`, which may be inside `{"patch": ...}`."""
        inner = value.get("patch", value) if isinstance(value, dict) else None
        if not (isinstance(inner, dict) and isinstance(inner.get("edits"), list) and inner["edits"]):
            raise BadPatch("a patch needs `edits`, a list of at least one")
        summary = inner.get("summary") or value.get("summary") or ""
        if not isinstance(summary, str):
            raise BadPatch(f"the summary must be text, not {summary!r:.40}")
        return cls(tuple(_edit(edit, number) for number, edit in enumerate(inner["edits"], 1)), summary)

    @classmethod
    def between(cls, path: str, before: str, after: str) -> Patch:
        old, new = (io.StringIO(text, newline=None).readlines() for text in (before, after))
        changes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        edits = [Edit(path, i + 1, j, _ended("".join(new[k:m]))) for tag, i, j, k, m in changes if tag != "equal"]
        return cls(tuple(edits))

    def to_json(self) -> dict[str, Any]:
        return {"edits": [asdict(edit) for edit in self.edits], "summary": self.summary}

    def text(self) -> str:
        return "".join(f"@@ {edit.path}:{edit.start}-{edit.end}\n{edit.new_text}" for edit in self.edits)

    def apply(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """The files that change, each in its own encoding and line ends. `files` are all that may be edited."""
        changed = {}
        for path in dict.fromkeys(edit.path for edit in self.edits):
            if path not in files:
                raise BadPatch(f"{path} may not be edited: it is a test, or no Python file of the repository")
            edits = sorted((edit for edit in self.edits if edit.path == path), key=lambda edit: (edit.start, edit.end))
            if any(later.start <= earlier.end for earlier, later in pairwise(edits)):
                raise BadPatch(f"two edits of {path} overlap")
            if (content := _edited(files[path], edits)) != files[path]:
                changed[path] = content
        if not changed:
            raise BadPatch("it changes nothing")
        return changed

    def diff(self, files: Mapping[str, bytes]) -> bytes:
        """For `git apply` and `patch -p1`."""
        lines: list[bytes] = []
        for path, after in self.apply(files).items():
            sides = (io.BytesIO(content).readlines() for content in (files[path], after))
            names = (f"{side}/{path}".encode(errors="surrogateescape") + b"\t" * (" " in path) for side in "ab")
            lines += difflib.diff_bytes(difflib.unified_diff, next(sides), next(sides), next(names), next(names))
        return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def patch_or_error(make: Callable[..., Patch], *arguments: Any) -> Patch | BadPatch:
    try:
        return make(*arguments)
    except BadPatch as error:
        return BadPatch(str(error))  # with no traceback, which would keep its frames in a cache


def inner_path(path: object) -> str:
    """The plain form of a path that stays inside its folder. Any other is a ValueError."""
    pure = PurePosixPath(path if isinstance(path, str) else "")
    if not pure.parts or pure.is_absolute() or ".." in pure.parts or not str(pure).isprintable():
        raise ValueError(f"{path!r:.80} is not a relative path inside the repository")
    return str(pure)


def _edit(value: Any, number: int) -> Edit:
    kinds = {"path": str, "start": int, "end": int, "new_text": str}
    for name, kind in kinds.items():
        if not isinstance(value, dict) or type(value.get(name)) is not kind:
            raise BadPatch(f"edit {number} needs `{name}`, as {'text' if kind is str else 'a whole number'}")
    if not 1 <= value["start"] <= value["end"] + 1:
        raise BadPatch(f"edit {number} has the lines {value['start']}-{value['end']}; they count from 1, upwards")
    try:
        return Edit(inner_path(value["path"]), value["start"], value["end"], _ended(value["new_text"]))
    except ValueError as error:
        raise BadPatch(f"edit {number}: {error}") from error


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else text + "\n"


def _edited(content: bytes, edits: list[Edit]) -> bytes:
    try:
        encoding = tokenize.detect_encoding(io.BytesIO(content).readline)[0]
        "".encode(encoding)  # a declared codec need not be one for text
    except (SyntaxError, LookupError, UnicodeError):  # which may be the very bug
        encoding = "utf-8"
    mark = content[:3] if encoding == "utf-8-sig" else b""
    lines = content[len(mark) :].splitlines(keepends=True)  # of bytes: only where Python ends a line
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    if edits[-1].end > len(lines):
        raise BadPatch(f"{edits[-1].path} has {len(lines)} lines, not {edits[-1].end}")
    if lines and edits[-1].start > len(lines) and not lines[-1].endswith((b"\n", b"\r")):
        lines[-1] += newline
    for edit in reversed(edits):
        try:
            new = edit.new_text.encode(encoding.removesuffix("-sig"))
        except UnicodeEncodeError as error:
            raise BadPatch(f"{edit.path} is in {encoding}, which lacks {error.object[error.start]!r}") from error
        lines[edit.start - 1 : edit.end] = [line + newline for line in new.splitlines()]
    return mark + b"".join(lines)
