"""Repair datasets: row parsing (also HumanEvalPack), the registry of named datasets, shards and the held-out split."""

from __future__ import annotations

import glob
import hashlib
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import yaml

from trainwire.common.rows import read_rows
from trainwire.errors import TrainwireError
from trainwire.settings import Settings
from trainwire.training.repair.graph import CodeGraph
from trainwire.training.repair.patches import BadPatch, Patch, inner_path
from trainwire.training.repair.prompts import INSTRUCTION, CGMExample, RepairTask, Snippet
from trainwire.training.repair.recipe import RepairSettings

PROMPTS = ("prompt", "question", "input")
ANSWERS = ("answer", "response", "output")
PLANS = ("plan_text", "plan", "repair_plan")
SNIPPETS = ("snippets", "chunks", "candidate_snippets")


class CodeFuseCGMDataset(Sequence[CGMExample]):
    """The examples in some files, all validated at once. A path in a row is relative to the row's file."""

    def __init__(self, paths: Path | str | Iterable[Path | str], mounts: Mapping[str, Path] | None = None) -> None:
        self._examples: list[CGMExample] = []
        graphs: dict[Path, CodeGraph] = {}
        for path in map(Path, [paths] if isinstance(paths, Path | str) else paths):
            rows = [RowParser(row, place, path.absolute().parent, graphs) for place, row in read_rows(path)]
            if not rows:
                raise TrainwireError(f"there are no examples in {path}")
            self._examples += [row.example(mounts or {}) for row in rows]

    def __len__(self) -> int:
        return len(self._examples)

    @overload
    def __getitem__(self, index: int) -> CGMExample: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[CGMExample]: ...
    def __getitem__(self, index: int | slice) -> CGMExample | Sequence[CGMExample]:
        return self._examples[index]


class RowParser:
    """Parses one row into an example. With no `folder`, as for an HTTP request, the row cannot name a file."""

    def __init__(
        self,
        fields: Mapping[str, Any],
        place: str,
        folder: Path | None = None,
        graphs: dict[Path, CodeGraph] | None = None,
    ) -> None:
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self._place, self._folder, self._graphs = place, folder, {} if graphs is None else graphs
        try:
            whole = json.dumps(self._fields, sort_keys=True, ensure_ascii=False, default=str).encode()
        except UnicodeEncodeError as error:
            raise TrainwireError(f"{place}: its text holds half of a surrogate pair") from error
        self._digest = hashlib.sha256(whole).hexdigest()[:16]

    def example(self, mounts: Mapping[str, Path]) -> CGMExample:
        name = self._text("id", "task_id") or self._digest
        identity: dict[str, Any] = {"id": name, "digest": self._digest, "place": self._place}
        identity["split_group"] = self._text("split_group")
        if "buggy_solution" in self._fields:
            return self._humaneval(identity)
        task = self._task(mounts)
        for names in () if task else (PROMPTS, ANSWERS):
            if not self._first(*names):
                found = ", ".join(self._fields) or "none"
                raise self._error(names[0], f"is missing or empty (or {', '.join(names[1:])}); the fields are {found}")
        labels = {name: self._fields[name] for name in ("repo", "language", "task") if name in self._fields}
        metadata = labels | self._typed("metadata", dict, "an object")
        return CGMExample(**self.context(), **identity, answer=self._answer(task), task=task, metadata=metadata)

    def context(self) -> dict[str, Any]:
        """The fields of an example that a model is shown."""
        name = self._first(*SNIPPETS) or SNIPPETS[0]
        snippets = self._typed(name, list, "a list")
        return {
            "prompt": self._text(*PROMPTS) or INSTRUCTION,
            "issue": self._issue(),
            "failure": self._text("failure"),
            "plan": self._plan(),
            "graph": self._graph(),
            "snippets": tuple(self._snippet(each, f"{name}[{number}]") for number, each in enumerate(snippets)),
        }

    def _humaneval(self, identity: dict[str, Any]) -> CGMExample:
        names = ("declaration", "buggy_solution", "canonical_solution", "test", "entry_point")
        if missing := [name for name in names if not self._text(name)]:
            raise self._error(missing[0], "is missing, and a HumanEvalPack row needs it")
        if not identity["id"].lower().startswith("python") and "/" in identity["id"]:
            raise self._error("task_id", f"is {identity['id']}, and only Python's tests can be run")
        declaration, buggy, fixed, test, entry = map(self._text, names)
        check = f"import random\nrandom.seed(0)\nfrom solution import *\n\n{test.strip()}\n"
        return CGMExample(
            **identity,
            prompt=f"Fix the bug in {entry}.",
            answer=Patch.between("solution.py", declaration + buggy, declaration + fixed).text(),
            issue=self._text("docstring"),
            metadata={name: self._fields[name] for name in ("bug_type", "failure_symptoms") if name in self._fields},
            task=RepairTask(files={"solution.py": declaration + buggy, "check.py": check}, script="check.py"),
        )

    def _task(self, mounts: Mapping[str, Path]) -> RepairTask | None:
        given = self._fields.get("tests")
        tests = [given] if isinstance(given, str) else self._typed("tests", list, "text or a list")
        script, folder = self._text("test_script"), self._text("repo_path")
        files = {path: text for path, text in self._typed("files", dict, "an object").items() if text is not None}
        if not (tests or script):
            return None
        if tests and script:
            raise self._error("tests", "and test_script are both given: keep one")
        if not (files or folder):
            raise self._error("files", "or repo_path is needed, for the tests to run in")
        own = {place: path for place, path in self._typed("mounts", dict, "an object").items() if path is not None}
        for name, values in (("files", files.values()), ("mounts", own.values()), ("tests", tests)):
            if wrong := [value for value in values if not isinstance(value, str)]:
                raise self._error(name, f"must hold text, not {wrong[0]!r:.40}")
        task = RepairTask(
            folder=self._existing("repo_path", folder) if folder else None,
            files={self._inner("files", path): text for path, text in files.items()},
            tests=tuple(tests),
            script=self._inner("test_script", script) if script else None,
            mounts={
                **mounts,
                **{self._inner("mounts", at): self._existing("mounts", path) for at, path in own.items()},
            },
        )
        name = "tests" if tests else "test_script"
        for path in (self._inner(name, test.partition("::")[0]) for test in tests or [script]):
            is_given = any(f"{file}/".startswith(f"{path}/") for file in task.files)
            if not (is_given or (task.folder and (task.folder / path).exists())):
                raise self._error(name, f"names {path}, which is not in the repository")
        return task

    def _answer(self, task: RepairTask | None) -> str | None:
        """The fix of a task is a patch, in the form that the model is to write. Any other answer stays as it is."""
        if not (name := self._first(*ANSWERS)):
            return None
        try:
            if isinstance(self._fields[name], dict):
                return Patch.from_json(self._fields[name]).text()
            return Patch.parse(self._text(name)).text() if task else self._text(name)
        except BadPatch as error:
            raise self._error(name, f"is no patch: {error}") from error

    def _issue(self) -> str:
        if not isinstance(issue := self._fields.get("issue"), dict):
            return self._text("issue")
        inner = RowParser(issue, f"{self._place}, in issue")
        return "\n".join(filter(None, (inner._text("title"), inner._text("body", "description"))))

    def _plan(self) -> str:
        plan = self._fields.get(self._first(*PLANS) or "", "")
        if isinstance(plan, dict):  # as in a request: the places to change
            plan = plan.get("targets") or []
        if not isinstance(plan, list):
            return self._text(*PLANS)
        return "\n".join(step if isinstance(step, str) else json.dumps(step, default=str) for step in plan)

    def _snippet(self, fields: Any, name: str) -> Snippet:
        if not isinstance(fields, dict):
            raise self._error(name, f"must be an object, not {fields!r:.40}")
        inner = RowParser(fields, f"{self._place}, in {name}")
        body = inner._first("snippet", "lines", "text")
        if not (body and inner._text("path")):
            raise self._error(name, "needs path, and one of snippet, lines and text")
        lines = fields[body] if isinstance(fields[body], list) else list(io.StringIO(inner._text(body), newline=None))
        if not all(isinstance(line, str) for line in lines):
            raise inner._error(body, "must be text, or a list of lines")
        start = inner._fields.get("start", None if "end" in inner._fields else 1)
        if not (number := re.fullmatch(r"([1-9][0-9]{0,8})(\.0)?", str(start))):
            raise inner._error("start", f"must be a line number from 1, not {start!r:.40}")
        return Snippet(inner._text("path"), int(number[1]), tuple(line.rstrip("\r\n") for line in lines))

    def _graph(self) -> CodeGraph | None:
        name = self._first("graph", "subgraph")
        try:
            if name and not isinstance(self._fields[name], str):
                return CodeGraph.from_json(self._fields[name])
            if (path := self._existing(name, self._fields[name]) if name else self._repo_graph()) is None:
                return None
            if path not in self._graphs:
                self._graphs[path] = CodeGraph.from_json(json.loads(path.read_bytes()))
            return self._graphs[path]
        except (OSError, ValueError) as error:
            raise self._error(name or "repo", f"gives no graph: {error}") from error

    def _repo_graph(self) -> Path | None:
        if not (self._folder and (repo := self._text("repo"))):
            return None
        file = f"{repo.replace('/', '#').removesuffix('.json')}.json"
        found = next((path for path in (self._folder / "graphs" / file, self._folder / file) if path.is_file()), None)
        if found is None and not self._first(*SNIPPETS, "tests", "test_script"):
            raise self._error("repo", f"names the graph {file}, which is neither beside the data nor in graphs/")
        return found

    def _existing(self, name: str, path: str) -> Path:
        if self._folder is None:
            raise self._error(name, "must be given here, and not as a path")
        try:
            return (self._folder / Path(path).expanduser()).resolve(strict=True)
        except (OSError, ValueError, RuntimeError) as error:
            raise self._error(name, f"names {path!r:.200}, which is not in {self._folder}") from error

    def _inner(self, name: str, path: str) -> str:
        try:
            return inner_path(path)
        except ValueError as error:
            raise self._error(name, f"is wrong: {error}") from error

    def _first(self, *names: str) -> str | None:
        return next((name for name in names if self._fields.get(name, "") not in ("", [], {})), None)

    def _text(self, *names: str) -> str:
        value = self._fields[name] if (name := self._first(*names)) else ""
        if type(value) not in (str, int):
            raise self._error(name or "", f"must be text, not {value!r:.40}")
        return str(value)

    def _typed(self, name: str, kind: type, described: str) -> Any:
        if not isinstance(value := self._fields[name] if self._first(name) else kind(), kind):
            raise self._error(name, f"must be {described}, not {value!r:.40}")
        return value

    def _error(self, name: str, problem: str) -> TrainwireError:
        return TrainwireError(f"{self._place}: the field {name} {problem}")


class DatasetRegistry:
    """A YAML file of `NAME: {paths: [...], mounts: {PLACE: PATH}}`; by default TRAINWIRE_HOME/datasets.yaml."""

    def __init__(self, path: Path | str | None = None) -> None:
        self.path = Path(path or Settings.load().home / "datasets.yaml").absolute()
        try:
            entries = yaml.safe_load(self.path.read_bytes()) if path or self.path.exists() else None
        except (OSError, yaml.YAMLError) as error:
            raise TrainwireError(f"cannot read {self.path}: {' '.join(str(error).split())}") from error
        if not isinstance(entries, dict | None):
            raise TrainwireError(f"{self.path}: expected datasets by name, each with `paths`")
        self._entries = {str(name): entry for name, entry in (entries or {}).items()}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def load(self, dataset: str, shard: str | None = None) -> list[CGMExample]:
        """`dataset` is a name, or else a file, a folder or a pattern. `shard` is `K/N`, with K from 0."""
        if dataset in self:
            examples = CodeFuseCGMDataset(*self._entry(dataset))
        elif files := _files(Path.cwd(), dataset):
            examples = CodeFuseCGMDataset(files)
        else:
            known = f"; it has {', '.join(self._entries)}" if self._entries else ""
            raise TrainwireError(f"there is no data file at {dataset!r}, and no such name in {self.path}{known}")
        parts = re.fullmatch(r"([0-9]+)/([0-9]+)", shard or "0/1")
        if not parts or int(parts[1]) >= int(parts[2]):
            raise TrainwireError(f"a shard is K/N, with K from 0 to N-1, such as 0/4; not {shard!r}")
        chosen = [example for example in examples if _rank("shard", example.id) % int(parts[2]) == int(parts[1])]
        if not chosen:
            raise TrainwireError(f"the shard {shard} has none of the {len(examples)} examples of {dataset}")
        return chosen

    def _entry(self, name: str) -> tuple[list[Path], dict[str, Path]]:
        entry: Any = self._entries[name]
        place, folder = f"{self.path}: {name}", self.path.parent
        if not (isinstance(entry, dict) and entry.get("paths") and entry.keys() <= {"paths", "mounts"}):
            raise TrainwireError(f"{place} must have `paths`, may have `mounts`, and nothing else")
        files = []
        for pattern in entry["paths"] if isinstance(entry["paths"], list) else [entry["paths"]]:
            if not (found := _files(folder, str(pattern))):
                raise TrainwireError(f"{place}: there is no data file at {pattern!r}, seen from {folder}")
            files += found
        try:
            given = dict(entry.get("mounts") or {}).items()
            mounts = {inner_path(at): (folder / Path(path).expanduser()).resolve(strict=True) for at, path in given}
        except (OSError, TypeError, ValueError) as error:
            raise TrainwireError(f"{place}: `mounts` must give an existing path for each place: {error}") from error
        return list(dict.fromkeys(files)), mounts


def load_examples(settings: RepairSettings) -> tuple[list[CGMExample], list[CGMExample]]:
    """Those to train on, and those held out."""
    return split(DatasetRegistry(settings.registry).load(settings.dataset, settings.shard), settings.held_out)


def split(examples: Sequence[CGMExample], held_out: float) -> tuple[list[CGMExample], list[CGMExample]]:
    """By a hash of the group or id, so that every seed, agent and order of rows is evaluated on the same share."""
    held = _share((each.split_group or each.id for each in examples), held_out, "held out")
    parts: tuple[list[CGMExample], list[CGMExample]] = [], []
    for example in examples:
        parts[(example.split_group or example.id) in held].append(example)
    return parts


def divide(training: Sequence[CGMExample], ppo_share: float) -> tuple[list[CGMExample], list[CGMExample]]:
    """The rows for SFT, and the tasks for PPO. With a share of 0, both have all.

    A model that has been taught a task's fix passes it in every attempt, and that teaches PPO nothing.
    """
    tasks = [each for each in training if each.task]
    if not (kept := _share((each.id for each in tasks if each.answer), ppo_share, "ppo")):
        return list(training), tasks
    return [each for each in training if each.id not in kept], [t for t in tasks if t.id in kept or not t.answer]


def _share(names: Iterable[str], share: float, purpose: str) -> set[str]:
    ranked = sorted(set(names), key=lambda name: _rank(purpose, name))
    return set(ranked[: int(len(ranked) * share)])


def fingerprint(examples: Sequence[CGMExample]) -> str:
    return hashlib.sha256(" ".join(example.digest for example in examples).encode()).hexdigest()[:16]


def _rank(purpose: str, identity: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{purpose}/{identity}".encode()).digest()[:8], "big")


def _files(folder: Path, pattern: str) -> list[Path]:
    path = folder / Path(pattern).expanduser()
    if path.is_dir():  # its .json files count only when it has no others, as graphs have that suffix too
        rows = [file for kind in ("*.jsonl", "*.jsonl.gz", "*.parquet") for file in path.glob(kind)]
        return sorted(file for file in rows or path.glob("*.json") if file.name[0] != ".")
    if path.exists():
        return [path]
    found = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207 (may be absolute)
    return sorted(folder / file for file in found)
