"""The planner agent, its JSON actions and its environment. It explores the code graph and directs the patch model."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainwire.training.repair.cgm import AgentDecision, StepResult, known_fix
from trainwire.training.repair.graph import CodeNode
from trainwire.training.repair.patches import BadPatch, Patch
from trainwire.training.repair.prompts import CGMExample, Prompt
from trainwire.training.repair.recipe import EpisodeSettings
from trainwire.training.repair.workspace import Workspace

PLANNER_SYSTEM_PROMPT = (
    'Plan the fix of a bug. Reply {"thought": ..., "action": {"type": ...}} with one of these types.\n'
    "explore: op (find, read, expand), anchors\n"
    "memory: intent (commit, delete), selector\n"
    "repair: plan, plan_targets\n"
    "submit"
)


class BadAction(ValueError):
    """The planner's reply is not a valid action."""


@dataclass(frozen=True)
class ExploreAction:
    """Find, read or expand nodes of the code graph."""

    op: str  # find, read or expand
    names: tuple[str, ...]
    hop: int = 1
    limit: int = 10


@dataclass(frozen=True)
class MemoryAction:
    """Add nodes and a note to the planner's memory, or delete nodes."""

    intent: str  # commit or delete
    names: tuple[str, ...]  # none: what was found last
    note: str = ""


@dataclass(frozen=True)
class RepairAction:
    """Apply a patch, given or written by the patch model, and run the tests."""

    plan: str = ""
    names: tuple[str, ...] = ()
    places: tuple[tuple[str, int, int], ...] = ()
    patch: Patch | None = None
    apply: bool = True


@dataclass(frozen=True)
class SubmitAction:
    """End the episode."""


@dataclass(frozen=True)
class NoopAction:
    """Do nothing for a step."""


PlannerAction = ExploreAction | MemoryAction | RepairAction | SubmitAction | NoopAction


def parse_action(reply: str) -> PlannerAction:
    """`{"thought": ..., "action": {"type": ...}}`, or the inner object alone. Text around it is ignored."""
    try:
        whole = json.JSONDecoder().raw_decode(reply, reply.index("{"))[0]
    except (ValueError, RecursionError):
        raise BadAction("the reply holds no JSON object") from None
    fields = whole.get("action", whole)
    if not isinstance(fields, dict):
        raise BadAction("`action` must be an object with a `type`")
    match _choice(fields, "type", ("explore", "memory", "repair", "submit", "noop"), None):
        case "explore":
            op, names = _choice(fields, "op", ("find", "read", "expand"), "find"), _names(fields, "anchors", "nodes")
            if not names and op == "find":
                raise BadAction("`find` needs `anchors`")
            return ExploreAction(op, names, _number(fields, "hop", 1, 0, 2), _number(fields, "limit", 10, 1, 100))
        case "memory":
            names = tuple(name for name in _names(fields, "selector", "nodes") if name != "latest")
            intent = _choice(fields, "intent", ("commit", "delete"), "commit")
            return MemoryAction(intent, names, " ".join(_names(fields, "note")))
        case "repair":
            return _repair(fields)
        case kind:
            return SubmitAction() if kind == "submit" else NoopAction()


def format_action(**fields: Any) -> str:
    """A reply as the planner is taught to write it."""
    return json.dumps({"action": fields}, ensure_ascii=False)


def _repair(fields: dict[str, Any]) -> RepairAction:
    targets = _listed(fields.get("plan_targets"))
    spans = [each for each in targets if isinstance(each, dict) and "path" in each]
    if not all(isinstance(each["path"], str) for each in spans) or type(fields.get("apply", True)) is not bool:
        raise BadAction("a target's `path` must be text, and `apply` true or false")
    places = [(s["path"], _number(s, "start", 1, 1, 10**9), _number(s, "end", 10**9, 1, 10**9)) for s in spans]
    names = _names({"plan_targets": [each for each in targets if each not in spans]}, "plan_targets")
    try:
        given = fields.get("patch")
        patch = None if not given else Patch.parse(given) if isinstance(given, str) else Patch.from_json(given)
    except BadPatch as error:
        raise BadAction(f"`patch` is malformed: {error}") from error
    return RepairAction("\n".join(_names(fields, "plan")), names, tuple(places), patch, fields.get("apply", True))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _names(fields: dict[str, Any], *keys: str) -> tuple[str, ...]:
    names = []
    for key in keys:
        for each in _listed(fields.get(key)):
            name = each.get("id", each.get("text")) if isinstance(each, dict) else each
            if type(name) not in (str, int):
                raise BadAction(f"`{key}` must hold text")
            names.append(str(name))
    return tuple(names)


def _choice(fields: dict[str, Any], key: str, choices: tuple[str, ...], default: str | None) -> str:
    if (value := fields.get(key, default)) not in choices:
        raise BadAction(f"`{key}` must be one of {', '.join(choices)}")
    return str(value)


def _number(fields: dict[str, Any], key: str, default: int, least: int, limit: int) -> int:
    if type(value := fields.get(key, default)) is not int or not least <= value <= limit:
        raise BadAction(f"`{key}` must be a whole number from {least} to {limit}")
    return value


@dataclass(frozen=True)
class PlannerObservation:
    """The planner's whole state. Each prompt is built from it alone, so prompts do not grow with the episode."""

    example: CGMExample
    failure: str
    steps_left: int
    found: tuple[CodeNode, ...] = ()
    memory: tuple[CodeNode, ...] = ()
    notes: tuple[str, ...] = ()
    code: str = ""
    history: tuple[str, ...] = ()  # a line for each action so far
    tried: bool = False  # to repair
    passing: bool = False


class PlannerAgent:
    """Parses each reply as an action, and falls back to a fixed rule if it is not one."""

    def prompt(self, observation: PlannerObservation) -> Prompt:
        sections = {
            "Issue": observation.example.issue,
            "Failure": observation.failure,
            "Instruction": observation.example.prompt,
            "Plan": observation.example.plan,
            "Snippets": observation.code,
            "Found": "\n".join(node.label for node in observation.found),
            "Memory": "\n".join([*(node.label for node in observation.memory), *observation.notes]),
            "Done": "\n".join([*observation.history, f"Steps left: {observation.steps_left}"]),
        }
        return Prompt(PLANNER_SYSTEM_PROMPT, sections)

    def decide(self, observation: PlannerObservation, reply: str | None) -> AgentDecision:
        try:
            if reply is None:
                raise BadAction("the reply was cut off")
            return AgentDecision(parse_action(reply))
        except BadAction as error:
            # The rule: repair once, in the places that are known or suspected, and then submit.
            return AgentDecision(SubmitAction() if observation.tried else RepairAction(), str(error), fallback=True)


class PlannerEnv:
    """The planner's episode. Each repair replaces the last, on the original files, so line numbers never move."""

    def __init__(self, workspace: Workspace, rules: EpisodeSettings, write: Callable[[CGMExample], Patch]) -> None:
        self._workspace, self._rules, self._write = workspace, rules, write
        self.patch: Patch | None = None

    def reset(self) -> PlannerObservation:
        self.patch = None
        failure = self._rules.prompts.failure(self._workspace.failure)
        self._view = PlannerObservation(self._workspace.example, failure, self._rules.max_steps)
        return self._view

    def patch_request(self, action: PlannerAction) -> CGMExample | None:
        """What the patch model would be shown for this action, if it would be asked."""
        if not isinstance(action, RepairAction) or action.patch:
            return None
        workspace, is_aimed = self._workspace, bool(action.names or action.places)
        nodes = self._nodes(action.names) if is_aimed else list(self._view.memory or self._view.found)
        nodes = [node for node in nodes if node.path in workspace.editable]
        spans = [workspace.lines(*place) for place in action.places if place[0] in workspace.editable]
        spans = [span for span in spans if span.lines]
        return workspace.model_input(nodes, spans, action.plan) if nodes or spans or not is_aimed else None

    def step(self, decision: AgentDecision) -> StepResult:
        action, said = decision.action, "noop"
        if isinstance(action, ExploreAction):
            said = f"explore {action.op}: {self._explore(action)}"
        elif isinstance(action, MemoryAction):
            said = f"memory {action.intent}: {self._remember(action)}"
        elif isinstance(action, RepairAction):
            said = f"repair: {self._repair(action)}"
        elif isinstance(action, SubmitAction):
            said = "submit"
        submitted = isinstance(action, SubmitAction)
        view = self._view = replace(
            self._view, steps_left=self._view.steps_left - 1, history=(*self._view.history, said)
        )
        passed = submitted and view.passing
        earned = passed - self._rules.step_penalty
        reward = earned - self._rules.invalid_penalty * decision.fallback
        info = {"passed": passed, "result": said} | (
            {"problem": decision.problem, "action_reward": earned} if decision.fallback else {}
        )
        return StepResult(view, reward, submitted or not view.steps_left, info)

    def _nodes(self, names: Sequence[str]) -> list[CodeNode]:
        return list(dict.fromkeys(node for name in names for node in self._workspace.graph.named(name)))

    def _explore(self, action: ExploreAction) -> str:
        graph, code = self._workspace.graph, ""
        if action.op == "find":
            found = list(dict.fromkeys(node for name in action.names for node in graph.find(name)))
        else:
            found = self._nodes(action.names) if action.names else list(self._view.found)
        found = graph.around(found, action.hop if action.op == "expand" else 0)[: action.limit]
        if action.op == "read":
            code = self._rules.prompts.snippets.format([self._workspace.snippet(node) for node in found if node.path])
        self._view = replace(self._view, found=tuple(found), code=code)
        return f"{len(found)} found"

    def _remember(self, action: MemoryAction) -> str:
        chosen, held = self._nodes(action.names) if action.names else self._view.found, self._view.memory
        kept = dict.fromkeys([*held, *chosen]) if action.intent == "commit" else [n for n in held if n not in chosen]
        notes = (*self._view.notes, *filter(None, [action.note]))
        self._view = replace(self._view, memory=tuple(kept), notes=notes)
        return f"{len(kept)} kept"

    def _repair(self, action: RepairAction) -> str:
        workspace, view = self._workspace, replace(self._view, tried=True)
        self._view = view
        request = self.patch_request(action)
        try:
            if not (patch := action.patch or (request and self._write(request))):
                return "No target is code that may be edited."
            if not action.apply:
                self._view = replace(view, code=patch.text())
                return "Proposed, and not applied."
            result = workspace.test_patch(patch)
        except BadPatch:
            return "The patch could not be applied."
        self.patch = patch
        failure = "" if result.passed else self._rules.prompts.failure(result.output)
        self._view = replace(view, code=patch.text(), failure=failure, passing=result.passed)
        return "The tests pass." if result.passed else "The tests fail."


def demonstration(workspace: Workspace, rules: EpisodeSettings) -> Iterator[tuple[Prompt, str]]:
    """An episode to imitate, from a known fix: find and read the code, note what is wrong, plan, repair, submit."""
    fix, agent = known_fix(workspace), PlannerAgent()
    lines = [(edit.path, min(edit.start, max(edit.end, 1))) for edit in fix.edits]
    places = [(node, line) for path, line in lines if (node := workspace.graph.at(path, line))]
    targets = list(dict.fromkeys(node for node, _ in places))
    env = PlannerEnv(workspace, rules, lambda example: fix)
    view = env.reset()
    # The first suspect is named in the prompt, or reached from what is. The fix's place may be neither.
    seen = workspace.suspects[0]
    replies = [format_action(type="explore", op="find", anchors=[seen.name])]
    if set(targets) - {seen}:
        replies.append(format_action(type="explore", op="expand", hop=1))
    replies += [
        format_action(type="explore", op="read", nodes=[node.label for node in targets]),
        format_action(type="memory", note=" ".join(f"Line {line} of {node.name} is wrong." for node, line in places)),
        format_action(type="repair", plan=[f"Change line {line} of {node.name}." for node, line in places]),
        format_action(type="submit"),
    ]
    if len(replies) > rules.max_steps:  # with no room to read, the repair names its own targets
        replies[-4:-1] = [format_action(type="repair", plan_targets=[node.label for node in targets])]
    for reply in replies[-rules.max_steps :]:
        yield agent.prompt(view), reply
        view = env.step(agent.decide(view, reply)).observation
