"""Makes repair tasks from a repository that passes its tests, by changing one line so that they fail."""

from __future__ import annotations

import ast
import logging
import random
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from trainwire.errors import TrainwireError
from trainwire.training.repair.graph import read_sources
from trainwire.training.repair.patches import Edit, Patch
from trainwire.training.repair.prompts import RepairTask
from trainwire.training.repair.sandbox import PARALLEL_RUNS, SandboxLimits, SandboxResult, run_tests
from trainwire.training.repair.workspace import TEST_PATH
from trainwire.training.settings import setting

OPPOSITES = (("<", ">="), (">", "<="), ("==", "!="), ("is", "is not"), ("in", "not in"), ("and", "or"), ("+=", "-="))
SWAPS = dict(OPPOSITES) | {b: a for a, b in OPPOSITES} | {"+": "-", "-": "+", "*": "+", "/": "*", "//": "*"}
TRIES_PER_FUNCTION = 4
_COLLECTED = re.compile(r"(^|/)(test_[^/]*|[^/]*_test|tests?)\.py$")
Function = ast.FunctionDef | ast.AsyncFunctionDef

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SeedingSettings:
    """How many bugs to make, and where."""

    count: int = setting(50, "bugs in each repository, at most", minimum=1)
    max_function_lines: int = setting(40, "leave out functions that are longer", minimum=1)
    name_function: bool = setting(False, "say in the issue which function is wrong, so that only the fix is left")
    seed: int = setting(0, "for the choice of bugs", minimum=0)
    limits: SandboxLimits = field(default_factory=SandboxLimits)


class Mutation(NamedTuple):
    """Replaces the bytes from `start` to `end` of a line."""

    kind: str
    line: int
    start: int
    end: int
    text: bytes


class _Candidate(NamedTuple):
    path: str
    function: str
    tests: tuple[str, ...]
    mutation: Mutation


def mutations(function: Function, lines: list[bytes]) -> Iterator[Mutation]:
    """Every change that can be made within one line of its body."""
    names = [each.arg for each in (*function.args.args, *function.args.kwonlyargs) if each.arg not in ("self", "cls")]

    def text(node: ast.expr) -> bytes:
        return lines[node.lineno - 1][node.col_offset : node.end_col_offset]

    def replaced(kind: str, first: ast.expr, last: ast.expr, new: bytes) -> Iterator[Mutation]:
        if first.lineno == last.end_lineno:
            yield Mutation(kind, first.lineno, first.col_offset, last.end_col_offset or 0, new)

    for node in (each for statement in function.body for each in ast.walk(statement)):
        for left, right in pairwise(_operands(node)):
            start, line = left.end_col_offset or 0, lines[right.lineno - 1]
            between = re.fullmatch(rb"[\s)]*(.+?)[\s(]*", line[start : right.col_offset])
            if left.end_lineno == right.lineno and between and (new := SWAPS.get(between[1].decode())):
                yield Mutation("operator", right.lineno, start + between.start(1), start + between.end(1), new.encode())
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield from replaced("negation", node, node, text(node).removeprefix(b"not").lstrip())
        elif isinstance(node, ast.If | ast.While | ast.IfExp) and isinstance(node.test, ast.Name | ast.Call):
            yield from replaced("negation", node.test, node.test, b"not " + text(node.test))
        elif isinstance(node, ast.Constant) and isinstance(node.value, int):
            other = not node.value if isinstance(node.value, bool) else node.value + 1
            yield from replaced("constant", node, node, repr(other).encode())
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names[: len(names) - 1]:
            yield from replaced("variable", node, node, names[names.index(node.id) + 1].encode())
        elif isinstance(node, ast.Call) and len(node.args) == 2 and text(node.args[0]) != text(node.args[1]):
            first, second = node.args
            if all(isinstance(each, ast.Name | ast.Attribute) for each in node.args):
                yield from replaced("arguments", first, second, text(second) + b", " + text(first))


def _operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare():
            return [node.left, *node.comparators]
        case ast.BinOp():
            return [node.left, node.right]
        case ast.BoolOp():
            return node.values
        case ast.AugAssign():
            return [node.target, node.value]
    return []


def seed_bugs(folder: Path, settings: SeedingSettings) -> Iterator[dict[str, Any]]:
    """Rows of a dataset. A bug's tests are the passing test files that name its function, or else its module."""
    folder = folder.resolve()
    sources = {path: content for path, content in read_sources(folder).items() if path.endswith(".py")}
    guarded = {path for path in sources if TEST_PATH.search(path)}

    def run(tests: tuple[str, ...], changed: dict[str, bytes]) -> SandboxResult:
        return run_tests(RepairTask(folder=folder, tests=tests), changed, guarded, settings.limits)

    def attempt(candidate: _Candidate) -> dict[str, Any] | None:
        path, function, tests, (kind, number, start, end, text) = candidate
        lines = sources[path].splitlines(keepends=True)
        right = lines[number - 1]
        lines[number - 1] = right[:start] + text + right[end:]
        if (result := run(tests, {path: b"".join(lines)})).status != "failed" or "SyntaxError" in result.output:
            return None
        return {
            "id": f"{folder.name}/{path}:{number}:{start}-{end}:{kind}",
            "split_group": folder.name,
            "repo_path": str(folder),
            "files": {path: b"".join(lines).decode()},
            "tests": tests,
            "issue": f"The bug is in {path}::{function}" if settings.name_function else "",
            "failure": result.output,
            "answer": Patch((Edit(path, number, number, right.decode().rstrip("\r\n") + "\n"),)).text(),
            "metadata": {"bug_type": kind, "function": f"{path}::{function}"},
        }

    if not (files := sorted(filter(_COLLECTED.search, sources))):
        raise TrainwireError(f"{folder} has no test_*.py, *_test.py or tests.py")
    with ThreadPoolExecutor(PARALLEL_RUNS) as pool:
        results = dict(zip(files, pool.map(lambda file: run((file,), {}), files), strict=True))
        if not (passing := {file: sources[file] for file in files if results[file].passed}):
            raise TrainwireError(f"no test file of {folder} passes. {files[0]} prints:\n{results[files[0]].output}")
        for file in results.keys() - passing.keys():
            _log.info("%s does not pass as it is, and is left out", folder / file)
        editable = {path: content for path, content in sources.items() if path not in guarded}
        candidates, left = _candidates(editable, passing, settings), settings.count
        while left and candidates:
            tried, candidates = candidates[:left], candidates[left:]
            for row in filter(None, pool.map(attempt, tried)):
                left -= 1
                yield row


def _candidates(sources: dict[str, bytes], tests: dict[str, bytes], settings: SeedingSettings) -> list[_Candidate]:
    """Functions take turns, so that the bugs are spread over the repository."""
    chance, found = random.Random(settings.seed), []
    words = {file: set(re.findall(r"\w+", content.decode(errors="replace"))) for file, content in tests.items()}
    for path, content in sorted(sources.items()):
        try:
            tree = ast.parse(content.decode())  # a row holds the file as text
        except (SyntaxError, ValueError):
            continue
        module, lines = Path(path.removesuffix("/__init__.py")).stem, content.splitlines()
        for name, node in _functions(tree):
            if (node.end_lineno or 0) - node.lineno < settings.max_function_lines:
                names = [module] if node.name.startswith("__") else [node.name, module]
                naming = (tuple(file for file in tests if each in words[file]) for each in names)
                if (files := next(filter(None, naming), None)) and (own := list(mutations(node, lines))):
                    chance.shuffle(own)
                    found.append([_Candidate(path, name, files, each) for each in own[:TRIES_PER_FUNCTION]])
    chance.shuffle(found)
    return [each for turn in zip_longest(*found) for each in turn if each]


def _functions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, Function]]:
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        elif isinstance(node, Function):
            yield prefix + node.name, node
