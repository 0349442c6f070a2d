"""A repair example (the bug, its known fix and its tests), and how it is formatted as a prompt."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainwire.training.repair.graph import CodeGraph, CodeNode
from trainwire.training.settings import setting

INSTRUCTION = "Fix the bug."
MAX_NODES = 32
PATCH_SYSTEM_PROMPT = "Fix the bug. For each edit write `@@ path:start-end`, then the lines that replace those."
_FAILURE_DETAIL = re.compile(r"^(?:_+ .* _+|\s*[~^]+)\n|^(E .*\nE .*\n)(?:E\b.*\n)+", re.MULTILINE)


@dataclass(frozen=True)
class Snippet:
    """Consecutive lines of a file."""

    path: str
    start: int  # counted from 1
    lines: tuple[str, ...]

    @property
    def end(self) -> int:
        return self.start + len(self.lines) - 1


@dataclass(frozen=True, kw_only=True)
class RepairTask:
    """A repository, as a folder, as `files`, or as the one with the other written over it."""

    folder: Path | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    tests: tuple[str, ...] = ()  # for pytest: files, folders or `file::name`
    script: str | None = None  # in place of those, a file that passes by running to its end
    mounts: Mapping[str, Path] = field(default_factory=dict)  # by their place in the copy; not copied, and read-only


@dataclass(frozen=True, kw_only=True)
class CGMExample:
    """One bug: what a model is shown, its fix if known, and the tests that check a patch."""

    prompt: str = INSTRUCTION
    answer: str | None = None
    issue: str = ""
    failure: str = ""  # what the tests print
    plan: str = ""
    graph: CodeGraph | None = None
    snippets: tuple[Snippet, ...] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    task: RepairTask | None = None
    id: str = ""
    split_group: str = ""  # rows that share one are all held out, or none
    digest: str = ""  # of its row
    place: str = "an example"  # its file and row, for errors
    is_prepared: bool = False  # a workspace has added the tests' failure and the suspect code


@dataclass(frozen=True)
class Prompt:
    """A system message, and a user message in sections."""

    system: str
    sections: Mapping[str, str]

    @property
    def body(self) -> str:
        return "\n\n".join(f"[{title}]\n{text}" for title, text in self.sections.items() if text)

    def messages(self) -> list[dict[str, str]]:
        return [{"role": "system", "content": self.system}, {"role": "user", "content": self.body}]


@dataclass(frozen=True, kw_only=True)
class GraphLinearizer:
    """Formats a code graph as text, within limits on its size."""

    max_nodes: int | None = setting(
        None, f"graph nodes in a prompt (default: {MAX_NODES} of a row's own graph, none of a computed one)", minimum=0
    )
    max_chars: int = setting(512, "characters of each node's code, and of its summary", minimum=0)

    @property
    def _limit(self) -> int:
        return MAX_NODES if self.max_nodes is None else self.max_nodes

    def focus(self, graph: CodeGraph, about: str) -> CodeGraph:
        """Of a graph that is too large, the nodes that `about` names, then their neighbours, then the first others."""
        if len(graph.nodes) <= self._limit:
            return graph
        ranked = {node.id: node for node in graph.around(graph.find(about), 2)} | graph.nodes
        return graph.part(list(ranked.values())[: self._limit])

    def linearize(self, graph: CodeGraph, shown: Sequence[Snippet] = ()) -> str:
        """Each node with its edges to the others. Code that is in `shown` is not repeated."""
        nodes = {node.id: node for node in list(graph.nodes.values())[: self._limit]}
        targets: dict[str, dict[str, list[str]]] = {each: {} for each in nodes}
        for edge in graph.edges:
            if edge.source in nodes and edge.target in nodes:
                targets[edge.source].setdefault(edge.kind, []).append(nodes[edge.target].label)
        lines = []
        for node in nodes.values():
            lines.append(f"{node.kind} {node.label}")
            lines += [f"  {kind} {', '.join(labels)}" for kind, labels in targets[node.id].items()]
            lines += [f"  | {line}" for line in self._content(node, shown)]
        return "\n".join(lines)

    def _content(self, node: CodeNode, shown: Sequence[Snippet]) -> list[str]:
        if not self.max_chars or any(each.path == node.path and each.start <= node.start <= each.end for each in shown):
            return []
        parts = [] if node.comment[:40] in node.text[: self.max_chars] else [node.comment]
        # Without their definitions, which are nodes of their own.
        parts.append(clean if isinstance(clean := node.fields.get("clean_text"), str) else node.text)
        cut = (part[: self.max_chars] + " ..." * (len(part) > self.max_chars) for part in parts)
        return [line for part in cut for line in part.split("\n") if line.strip()]


@dataclass(frozen=True, kw_only=True)
class SnippetFormatter:
    """Formats snippets as text, within limits on their number and length."""

    max_snippets: int = setting(5, "snippets of code in a prompt", minimum=1)
    max_lines: int = setting(40, "lines of each snippet", minimum=1)

    def fitted(self, snippets: Sequence[Snippet]) -> list[Snippet]:
        return [Snippet(each.path, each.start, each.lines[: self.max_lines]) for each in snippets[: self.max_snippets]]

    def format(self, snippets: Sequence[Snippet]) -> str:
        """`path:start-end`, then the lines with their numbers, which a patch refers to."""
        lines = []
        for snippet in self.fitted(snippets):
            lines.append(f"{snippet.path}:{snippet.start}-{snippet.end}")
            lines += [f"{number}|{line}" for number, line in enumerate(snippet.lines, snippet.start)]
        return "\n".join(lines)


@dataclass(frozen=True, kw_only=True)
class PromptSettings:
    """The limits on a prompt, and its construction from an example."""

    max_length: int = setting(8192, "tokens in a prompt and its reply; the model's own limit also holds", minimum=16)
    max_failure_lines: int = setting(200, "lines of what the tests print", minimum=1)
    graph: GraphLinearizer = field(default_factory=GraphLinearizer)
    snippets: SnippetFormatter = field(default_factory=SnippetFormatter)

    def subgraph(self, example: CGMExample) -> CodeGraph:
        return self.graph.focus(
            example.graph or CodeGraph((), ()), f"{example.issue}\n{example.prompt}\n{example.plan}"
        )

    def failure(self, printed: str) -> str:
        """Its end. One that is too long first loses pytest's rulers, and each error's lines after the second."""
        if printed.count("\n") >= self.max_failure_lines:
            printed = _FAILURE_DETAIL.sub(lambda found: found[1] or "", printed + "\n").rstrip("\n")
        return "\n".join(printed.split("\n")[-self.max_failure_lines :])

    def prompt(self, example: CGMExample) -> Prompt:
        sections = {
            "Issue": example.issue,
            "Failure": self.failure(example.failure),
            "Instruction": example.prompt,
            "Plan": example.plan,
            "Subgraph": self.graph.linearize(self.subgraph(example), self.snippets.fitted(example.snippets)),
            "Snippets": self.snippets.format(example.snippets),
        }
        return Prompt(PATCH_SYSTEM_PROMPT, sections)
