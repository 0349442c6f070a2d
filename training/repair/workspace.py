"""A task's repository: its code graph, fault localisation, and testing a patch. The repository is never modified."""

from __future__ import annotations

import logging
import random
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import decode_source

from trainwire.errors import TrainwireError
from trainwire.training.repair.graph import CodeGraph, CodeNode, build_graph, read_sources
from trainwire.training.repair.patches import Edit, Patch
from trainwire.training.repair.prompts import CGMExample, PromptSettings, Snippet
from trainwire.training.repair.sandbox import SandboxLimits, SandboxResult, run_tests

TEST_PATH = re.compile(r"(^|/)(tests?/|test_[^/]*\.py$|[^/]*_test\.py$|tests?\.py$|conftest\.py$)")
_FRAME = re.compile(r"^(?:E +File \")?(?:\./)?(\S[^:\"\n]*\.py)(?::|\", line )(\d+)", re.MULTILINE)
_UNKNOWN_TEST = re.compile(r"^ERROR: not found: (.*)", re.MULTILINE)
_MISSING_MODULE = re.compile(r"^(?:E +)?ModuleNotFoundError: No module named '([\w.]+)'", re.MULTILINE)
_CODE = ("function", "class", "attribute")
CALL_DEPTH = 6

_log = logging.getLogger(__name__)


class Workspace:
    """The sources of one example, with its graph and test results cached."""

    def __init__(self, example: CGMExample, limits: SandboxLimits, prompts: PromptSettings) -> None:
        if example.task is None:
            raise TrainwireError(f"{example.place}: it has no tests or test_script, so no patch can be tested")
        self.example, self._task, self._limits, self._prompts = example, example.task, limits, prompts
        self._sources = read_sources(self._task.folder) if self._task.folder else {}
        self._sources |= {path: text.encode() for path, text in self._task.files.items()}
        self._tests = [
            test.removeprefix("./").partition("[")[0] for test in self._task.tests or [self._task.script or ""]
        ]
        named = {test.partition("::")[0] for test in self._tests}
        mounted = tuple(f"{place}/" for place in self._task.mounts)
        python = [path for path in self._sources if path.endswith(".py") and not f"{path}/".startswith(mounted)]
        self._guarded = {path for path in python if path in named or TEST_PATH.search(path)}
        self.editable = {path: self._sources[path] for path in python if path not in self._guarded}
        if not self.editable:
            raise TrainwireError(f"{example.place}: the repository has no Python file to edit, apart from tests")
        self._results: dict[tuple[Edit, ...], SandboxResult] = {}
        self._running: dict[tuple[Edit, ...], threading.Lock] = {}

    @cached_property
    def graph(self) -> CodeGraph:
        return build_graph(self._sources)

    @cached_property
    def unpatched(self) -> SandboxResult:
        result = run_tests(self._task, {}, self._guarded, self._limits)
        if result.passed:
            _log.warning("%s: the tests pass with no patch, so no patch gets a reward", self.example.place)
        return result

    @property
    def failure(self) -> str:
        return self.example.failure or self.unpatched.output

    def check_setup(self) -> None:
        """Raise if the tests fail for a reason that no patch can remove."""
        printed = self.unpatched.output
        if (unknown := _UNKNOWN_TEST.search(printed)) and "ERROR collecting" not in printed:
            raise TrainwireError(f"pytest finds no test {unknown[1]}")
        if (missing := _MISSING_MODULE.search(printed)) and self._frames and self._frames[-1][0] in self._guarded:
            raise TrainwireError(
                f"{self._frames[-1][0]} imports {missing[1]}, which is not installed: "
                "install it, or name the repository's own interpreter with --python"
            )

    def test_patch(self, patch: Patch) -> SandboxResult:
        """Raises BadPatch if it cannot be applied. The same edits are run once, from however many threads."""
        with self._running.setdefault(patch.edits, threading.Lock()):
            if patch.edits not in self._results:
                result = run_tests(self._task, patch.apply(self.editable), self._guarded, self._limits)
                if result.passed and self.unpatched.passed:
                    why = "The tests pass with no patch, so they show nothing about this one."
                    result = SandboxResult("failed", why)
                self._results[patch.edits] = result
        return self._results[patch.edits]

    @cached_property
    def suspects(self) -> list[CodeNode]:
        """Editable code, likeliest first: given as `path::name`, in the traceback, named, and reached from the test."""
        graph = self.graph
        in_traceback = [node for path, line in reversed(self._frames) if (node := graph.at(path, line))]
        tests = [node for test in self._tests for node in graph.named(re.sub(r"(::.*?)::", r"\1.", test))]
        starts = graph.around([node for node in in_traceback if node.path in self._guarded] or tests, 2, ("contains",))
        reached = graph.around([*starts, *in_traceback], CALL_DEPTH, ("calls", "references"))
        if not any(node.path in self.editable for node in reached):  # as when a fixture or a helper fails
            reached = graph.around(graph.around(tests, 2, ("contains",)), CALL_DEPTH, ("calls", "references"))
        named = [node for node in graph.find(f"{self.example.prompt}\n{self.example.issue}") if node.kind in _CODE]
        # Calls on an object are not edges, so the methods of a class that is reached are suspects too.
        methods = graph.around([node for node in reached if node.kind == "class"], 1, ("contains",))
        methods.sort(key=lambda node: not any(f".{node.name}" in start.text for start in starts))
        near = [node for node in [*reached, *methods] if node.kind in ("function", "attribute")]
        given = [node for node in named if node.label in re.findall(r"\S+::[\w.]*\w", self.example.issue)]
        ranked = [*given, *in_traceback, *(node for node in named if node in near), *near, *named]
        imports = graph.around(tests, 1, ("imports",))
        files = [node for path in self.editable for node in graph.named(path)]
        for nodes in (ranked, imports, files):
            if found := list({node.id: node for node in nodes if node.path in self.editable}.values()):
                return found
        return []

    def snippet(self, node: CodeNode, around: int | None = None) -> Snippet:
        """Of a long one, the part around a line: by default the one that failed."""
        start, end = (node.start, node.end) if node.start else (1, len(self._lines(node.path)))
        limit = self._prompts.snippets.max_lines
        failed = [line for path, line in self._frames if path == node.path and start <= line <= end]
        if middle := around or (failed and failed[-1]):
            start = max(start, min(middle - limit // 2, end - limit + 1))
        return self.lines(node.path, start, min(end, start + limit - 1))

    def lines(self, path: str, start: int, end: int) -> Snippet:
        return Snippet(path, start, tuple(self._lines(path)[start - 1 : end]))

    def model_input(
        self, nodes: Sequence[CodeNode] = (), snippets: Sequence[Snippet] = (), plan: str = ""
    ) -> CGMExample:
        """What the patch model is shown: the code chosen here, else the row's own, else the suspects."""
        example, chosen = self.example, bool(nodes or snippets)
        shown = list(snippets if chosen else example.snippets)
        focus = [node for each in shown if (node := self.graph.at(each.path, each.start))] + list(nodes)
        if not (chosen or shown):
            nodes = focus = self.suspects[: self._prompts.snippets.max_snippets]
        for snippet in (self.snippet(node) for node in nodes if node.path in self._sources):
            if not any(s.path == snippet.path and s.start <= snippet.start <= snippet.end <= s.end for s in shown):
                shown.append(snippet)
        near = [node for node in self.graph.around(focus, 1) if node in focus or node.kind in _CODE]
        return replace(
            example,
            is_prepared=True,
            failure=self.failure,
            plan=plan or example.plan,
            snippets=tuple(shown),
            graph=(None if chosen else example.graph) or self.graph.part(near[: self._prompts.graph.max_nodes or 0]),
        )

    def input_for(self, fix: Patch) -> CGMExample:
        """For SFT: the suspects give way to the fix's places, or the model would learn to edit what it cannot see."""
        shown = self.model_input()
        snippets = self._prompts.snippets.fitted(shown.snippets)

        def holds(snippet: Snippet, edit: Edit) -> bool:
            return snippet.path == edit.path and snippet.start - 1 <= edit.end <= snippet.end

        needed: list[Snippet] = []
        for edit in () if self.example.snippets else fix.edits:
            line = min(edit.start, max(edit.end, 1))
            if not any(holds(each, edit) for each in snippets + needed) and (node := self.graph.at(edit.path, line)):
                needed.append(self.snippet(node, line))
        if not needed:
            return shown
        snippets.sort(key=lambda snippet: not any(holds(snippet, edit) for edit in fix.edits))
        chosen = [*needed, *snippets][: self._prompts.snippets.max_snippets]
        random.Random(self.example.id).shuffle(chosen)
        return self.model_input(snippets=chosen)

    @cached_property
    def _frames(self) -> list[tuple[str, int]]:
        """From the row's own failure if it has any, which saves a run of the tests."""

        def of(printed: str) -> list[tuple[str, int]]:
            return [(path, int(line)) for path, line in _FRAME.findall(printed) if path in self._sources]

        return of(self.example.failure) or of(self.unpatched.output)

    def _lines(self, path: str) -> list[str]:
        try:
            return decode_source(self._sources[path]).removesuffix("\n").split("\n")
        except (SyntaxError, ValueError, LookupError):
            return [line.decode(errors="replace") for line in self._sources[path].splitlines()]


def prepare_example(example: CGMExample, limits: SandboxLimits, prompts: PromptSettings) -> CGMExample:
    """What a patch model is shown. For an example with tests, that has their failure and the suspect code."""
    return example if example.task is None or example.is_prepared else Workspace(example, limits, prompts).model_input()
