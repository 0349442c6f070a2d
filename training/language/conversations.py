"""Parses OpenAI, Anthropic, ShareGPT and TRL conversations, and locates the replies in a rendered chat template."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from jinja2 import TemplateError

REASONING = ("reasoning_content", "thinking", "reasoning")  # each model's template reads one of these
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "bot", "model", "ai"), "assistant"),
    **dict.fromkeys(("function_call", "tool_call"), "call"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_response", "tool_response"), "tool"),
}
_WEIGHTS = ("weight", "train", "training", "loss", "masked")  # `masked` is the opposite of the others
_UNSUPPORTED = ("train_detail", "training_detail", "loss_scale", "loss_mask", "mask", "audio", "images", "tools")
_READ = ("role", "from", "content", "value", "tool_calls", "function_call", "refusal", *_WEIGHTS, *REASONING)
Span = tuple[int, int]
MARKER = "TrainwireMarker"  # letters alone, which no template escapes or trims


class BadExample(ValueError):
    """A row is not a valid example. The message gives the cause, and the caller adds the location."""


@dataclass
class Turn:
    """A message, where in the row it came from, and whether the loss covers it."""

    role: str
    content: str
    origin: str
    learned: bool = False
    calls: list[dict[str, Any]] = field(default_factory=list)
    reasoning: str = ""
    extra: dict[str, Any] = field(default_factory=dict)  # such as `name` and `tool_call_id`
    parts: list[str] = field(default_factory=list)  # the texts that `content` joins, if there were several

    def message(self, in_parts: bool = False) -> dict[str, Any]:
        message: dict[str, Any] = self.extra | {"role": self.role, "content": self.content}
        if in_parts and self.parts and self.content == "\n".join(self.parts):  # not once a marker has replaced it
            message["content"] = [{"type": "text", "text": part} for part in self.parts]
        if self.reasoning:
            message |= dict.fromkeys(REASONING, self.reasoning)
        return message | ({"tool_calls": self.calls} if self.calls else {})


def is_empty(value: Any) -> bool:
    """Tables fill an absent field with null, NaN, or an empty text or list."""
    if isinstance(value, str):
        return value.strip() in ("", "[]", "{}")
    return (
        value is None or (isinstance(value, float) and value != value) or (isinstance(value, list | dict) and not value)
    )


def as_text(value: Any, name: str, may_be_empty: bool = False) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value != value:
        raise BadExample(f"{name} must be text, not {value!r:.40}")
    if not (may_be_empty or str(value).strip()):
        raise BadExample(f"{name} is empty")
    return str(value)


def parsed(value: Any, name: str) -> Any:
    """CSV, OpenAI's arguments and LLaMA-Factory's tools hold JSON as text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadExample(f"{name} is not valid JSON ({error}): {value!r:.40}") from error


def read_text(value: Any, name: str) -> str:
    """Text, or a list of texts or of text blocks."""
    if not isinstance(value, list):
        return as_text(value, name, may_be_empty=True)
    for block in value:
        if isinstance(block, dict) and block.get("type", "text") not in ("text", "input_text", "output_text"):
            raise BadExample(f"{name} has a block of type {block['type']!r}, and only text can be trained on")
        if isinstance(block, dict) and (found := [key for key in _WEIGHTS if block.get(key) is not None]):
            raise BadExample(f"{name} has a block with {found[0]}, which only a whole message can have")
    texts = [block.get("text", block.get("content")) if isinstance(block, dict) else block for block in value]
    return "\n".join(as_text(text, name, may_be_empty=True) for text in texts)


def read_tools(value: Any, name: str) -> list[dict[str, Any]]:
    """As OpenAI's list of functions."""
    tools = []
    for tool in _objects(value, name):
        function = tool.get("function") or {key: item for key, item in tool.items() if key != "type"}
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise BadExample(f"each of {name} must be a function with a name, not {tool!r:.40}")
        function = {"parameters" if key == "input_schema" else key: item for key, item in function.items()}
        if "parameters" in function:
            function["parameters"] = parsed(function["parameters"], f"the parameters in {name}")
        tools.append({"type": "function", "function": function})
    return tools


def is_message(value: Any) -> bool:
    """An agent's state may have a `role` of another kind, such as a player's in a game."""
    return (
        isinstance(value, dict)
        and str(value.get("role", value.get("from"))).lower() in _ROLES
        and not value.keys().isdisjoint(("content", "value", "tool_calls", "function_call"))
    )


def read_history(value: Any, name: str, ignored: Collection[str]) -> list[Turn]:
    """Messages, or pairs of a prompt and its answer. As in LLaMA-Factory, the answers are learned too."""
    value = parsed(value, name)
    if isinstance(value, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        roles = ("user", "assistant")
        value = [{"role": role, "content": text} for pair in value for role, text in zip(roles, pair, strict=True)]
    return read_turns(value, name, ignored)


def read_turns(value: Any, name: str, ignored: Collection[str], learned: bool = True) -> list[Turn]:
    """`learned` holds for the assistant's messages that have no weight of their own."""
    if not (isinstance(value, list) and value and all(isinstance(message, dict) for message in value)):
        raise BadExample(f"{name} must be a list of objects with role and content, not {value!r:.40}")
    turns: list[Turn] = []
    called: dict[str, str] = {}  # the function of each call's id
    for number, given in enumerate(value, 1):
        message = {key: item for key, item in given.items() if item is not None and key.lower() not in ignored}
        if isinstance(blocks := message.get("content"), list):
            message["content"] = [b for b in blocks if not (isinstance(b, dict) and str(b.get("type")) in ignored)]
        for turn in _turns(message, f"message {number} in {name}", learned):
            called |= {call["id"]: call["function"]["name"] for call in turn.calls if "id" in call}
            if function := called.get(str(turn.extra.get("tool_call_id"))):
                turn.extra.setdefault("name", function)
            is_only_calls = turn.calls and not (turn.content or turn.reasoning)
            if is_only_calls and turns and (turns[-1].role, turns[-1].learned) == (turn.role, turn.learned):
                turns[-1].calls += turn.calls  # one reply, which some formats write as a message for each call
            else:
                turns.append(turn)
    return turns


def _turns(message: Mapping[str, Any], origin: str, learned: bool) -> list[Turn]:
    """Several only for Anthropic's tool results, which are blocks of the user's message."""
    named = as_text(message.get("role", message.get("from")), f"the role of {origin}")
    if (role := _ROLES.get(named.lower())) is None:
        raise BadExample(f"the role of {origin} is {named!r}, and must be system, user, assistant or tool")
    if found := [key for key in _UNSUPPORTED if not is_empty(message.get(key))]:
        raise BadExample(f"{origin} has {found[0]}, which is not supported; --ignore-fields {found[0]} leaves it out")
    extra = {key: item for key, item in message.items() if key not in _READ}
    turn, results = Turn("assistant" if role == "call" else role, "", origin, extra=extra), list[Turn]()
    for key in ("tool_calls", "function_call"):
        if not is_empty(message.get(key)):
            turn.calls += _calls(message[key], f"{key} of {origin}")
    if found := [key for key in REASONING if not is_empty(message.get(key))]:
        turn.reasoning = as_text(message[found[0]], f"{found[0]} of {origin}")
    content = message.get("content", message.get("value", message.get("refusal", "" if turn.calls else None)))
    place = f"the content of {origin}"
    if role == "call":
        turn.calls, content = turn.calls + _calls(content, f"the {named} of {origin}"), ""
    elif isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content):
        content, results = _take_blocks(content, turn)
    elif role == "tool" and isinstance(content, dict | list):
        content = json.dumps(content, ensure_ascii=False, default=str)
    turn.content = read_text(content, place)
    if isinstance(content, list) and len(content) > 1:
        turn.parts = [read_text([block], place) for block in content]
    if turn.role != "assistant" and (turn.calls or turn.reasoning):
        raise BadExample(f"{origin} has tool_calls or reasoning, and its role is {named!r}, not assistant")
    turn.learned = _is_learned(message, turn, learned)
    if turn.learned and not (turn.content.strip() or turn.calls):
        unread = f", and {', '.join(extra)} cannot be read" if extra else ""
        raise BadExample(f"{place} is empty{unread}: the model would learn to say nothing")
    return results if results and not turn.content else [*results, turn]


def _take_blocks(blocks: list[dict[str, Any]], turn: Turn) -> tuple[list[dict[str, Any]], list[Turn]]:
    """Moves calls and reasoning to the turn. Returns the other blocks, and the tools' results."""
    others, results = [], []
    for block in blocks:
        if block["type"] == "tool_use":
            turn.calls += _calls(block, f"the tool_use of {turn.origin}")
        elif block["type"] == "thinking":
            turn.reasoning += as_text(block.get("thinking"), f"the thinking of {turn.origin}")
        elif block["type"] == "tool_result":
            origin = f"the tool_result of {turn.origin}"
            extra = {"tool_call_id": block["tool_use_id"]} if block.get("tool_use_id") else {}
            results.append(Turn("tool", read_text(block.get("content") or "", origin), origin, extra=extra))
        else:
            others.append(block)
    return others, results


def _calls(value: Any, name: str) -> list[dict[str, Any]]:
    """Templates take arguments as an object. Given OpenAI's text, most would write it as one quoted string."""
    calls = []
    for call in _objects(value, name):
        function = call.get("function") or call
        if not (isinstance(function, dict) and isinstance(function.get("name"), str) and function["name"]):
            raise BadExample(f"{name} must name a function, not {call!r:.40}")
        given: Any = next(
            (function[key] for key in ("arguments", "input", "parameters", "args") if function.get(key)), {}
        )
        if not isinstance(arguments := parsed(given, f"arguments in {name}"), dict):
            raise BadExample(f"arguments in {name} must be an object, not {given!r:.40}")
        identity = {"id": as_text(call["id"], f"the id in {name}")} if call.get("id") else {}
        calls.append({**identity, "type": "function", "function": {"name": function["name"], "arguments": arguments}})
    return calls


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    value = parsed(value, name)
    items = [parsed(item, name) for item in value] if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise BadExample(f"{name} must be a list of objects, not {value!r:.40}")
    return items


def _is_learned(message: Mapping[str, Any], turn: Turn, default: bool) -> bool:
    if (key := next((key for key in _WEIGHTS if not is_empty(message.get(key))), None)) is None:
        return default and turn.role == "assistant"
    if message[key] not in (0, 1):
        raise BadExample(f"{key} of {turn.origin} must be 0 or 1, not {message[key]!r:.40}")
    learned = bool(message[key]) != (key == "masked")
    if learned and turn.role != "assistant":
        raise BadExample(f"{key} of {turn.origin} asks for a loss on the {turn.role}'s turn; only replies are learned")
    return learned


class RenderedChat:
    """A conversation rendered by the chat template, which takes the `options`. Raises if it drops any content."""

    def __init__(self, tokenizer: Any, turns: Sequence[Turn], options: Mapping[str, Any]) -> None:
        if not tokenizer.chat_template:
            raise BadExample("the model has no chat template: use an instruct model, or plain prompts and completions")
        self._tokenizer, self._turns, self._options = tokenizer, turns, options
        self._text_arguments = self._in_parts = False
        try:
            self.text = self._render(turns)
        except BadExample as error:
            if not isinstance(error.__cause__, TypeError):
                raise
            self._text_arguments = True  # some templates, such as DeepSeek-V3's, take them only as OpenAI writes them
            self.text = self._render(turns)
        if any(turn.parts for turn in turns):
            self._keep_parts()
        self._check_nothing_is_dropped()

    def replies(self) -> list[Span]:
        """Nothing comes before the first turn to predict it from."""
        return [self._reply(index) for index, turn in enumerate(self._turns) if turn.learned and index]

    def preamble(self) -> int:
        """How many characters hold the row's system prompt, tools and documents."""
        first = next((index for index, turn in enumerate(self._turns) if turn.role != "system"), 0)
        if not (first or self._options.keys() & {"tools", "documents"}):
            return 0
        return len(_shared_start(self.text, self._render(self._marked(first))))

    def _keep_parts(self) -> None:
        """A template that takes content parts joins them in its own way. Others fail, drop them or print the list."""
        probe = [replace(t, content=f"{MARKER}\n{MARKER}", parts=[MARKER] * 2) if t.parts else t for t in self._turns]
        expected = self._render(probe).count(MARKER)
        self._in_parts = True
        try:
            text = self._render(probe)
        except BadExample:
            text = ""
        self._in_parts = text.count(MARKER) == expected and not re.search(rf"""['"]{MARKER}['"]""", text)
        self.text = self._render(self._turns)

    def _check_nothing_is_dropped(self) -> None:
        """A template ignores what it does not support. So each part is replaced by a marker, and looked for."""
        names: dict[str, str] = {}

        def mark(name: str) -> str:
            names[marker := f"{MARKER}{len(names)}x"] = name
            return marker

        options, turns = dict(self._options), []
        if "tools" in options:
            options["tools"] = [_renamed(tool, mark("tools")) for tool in options["tools"]]
        if "documents" in options:
            options["documents"] = [document | {"text": mark("documents")} for document in options["documents"]]
        for turn in self._turns:
            calls = [_renamed(call, mark(f"the tool_calls of {turn.origin}")) for call in turn.calls]
            for call in calls:
                if call["function"]["arguments"]:
                    call["function"]["arguments"] = {"a": mark(f"the arguments in the tool_calls of {turn.origin}")}
            content = turn.content.strip() and mark(f"{turn.origin} (role {turn.role})")
            turns.append(replace(turn, content=content, calls=calls))
        # Only the last: reasoning models are not shown their earlier reasoning, and their templates remove it.
        if turns[-1].reasoning and turns[-1].learned:
            turns[-1].reasoning = mark(f"the reasoning_content or thinking of {turns[-1].origin}")
        text = self._render(turns, options=options)
        if dropped := [name for marker, name in names.items() if marker not in text]:
            raise BadExample(
                f"the model's chat template leaves out {' and '.join(list(dict.fromkeys(dropped))[:2])}: "
                "use a model whose template supports that, or name the field in --ignore-fields"
            )

    def _reply(self, index: int) -> Span:
        turns, turn = self._turns, self._turns[index]
        before, after = self._render(turns[:index], prompting=True), self._render(turns[: index + 1])
        if self.text.startswith(after) and after.startswith(before):
            return len(before), len(after.rstrip())
        # The template writes a turn differently once others follow, as those of reasoning models do.
        if turn.calls:
            return self._start(index), self._end_of_calls(index)
        head, tail = self._around(index)
        stops = [len(token) for token in self._stop_tokens(tail)]
        start = self._start(index) if turn.reasoning else len(_shared_start(head, self.text))
        return start, len(self.text) - len(tail) + max(stops, default=0)

    def _stop_tokens(self, tail: str) -> list[str]:
        tokens = [*self._tokenizer.all_special_tokens, *self._tokenizer.get_added_vocab()]
        return [token for token in tokens if tail.startswith(token)]

    def _start(self, index: int) -> int:
        """After the turn before, and as much of the generation prompt as the text has there."""
        tail = self._around(index - 1)[1]
        opening = self._render(self._marked(index - 1)[:index], prompting=True).rpartition(MARKER)[2]
        shared = re.sub(r"<[^<>]*$", "", _shared_start(opening, tail))  # <think> and <tool_call> begin alike
        return len(self.text) - len(tail) + len(shared)

    def _end_of_calls(self, index: int) -> int:
        """From the last call's name, as far as the text agrees with a conversation that ends with this turn."""
        turns, (*others, last) = list(self._turns), self._turns[index].calls
        turns[index] = replace(turns[index], calls=[*others, _renamed(last, MARKER)])
        head, found, _ = self._render(turns).partition(MARKER)
        if not (found and self.text.startswith(head)):
            raise self._lost(index)
        ending = MARKER + self._render(turns[: index + 1]).partition(MARKER)[2].rstrip()
        shared = _shared_start(ending.replace(MARKER, last["function"]["name"]), self.text[len(head) :])
        return len(head) + len(re.sub(r"<[^<>]*$", "", shared).rstrip())

    def _around(self, index: int) -> tuple[str, str]:
        head, found, tail = self._render(self._marked(index)).rpartition(MARKER)
        if not (found and self.text.endswith(tail)):
            raise self._lost(index)
        return head, tail

    def _marked(self, index: int) -> list[Turn]:
        return [replace(turn, content=MARKER) if at == index else turn for at, turn in enumerate(self._turns)]

    def _lost(self, index: int) -> BadExample:
        origin = self._turns[index].origin
        return BadExample(f"cannot tell where the chat template puts {origin}: give token_ids and loss_mask")

    def _render(self, turns: Sequence[Turn], prompting: bool = False, options: Mapping[str, Any] | None = None) -> str:
        options = options or self._options
        try:
            if self._text_arguments:
                turns = [replace(turn, calls=[*map(_with_text_arguments, turn.calls)]) for turn in turns]
            messages = [turn.message(self._in_parts) for turn in turns]
            return str(
                self._tokenizer.apply_chat_template(
                    messages, tokenize=False, add_generation_prompt=prompting, **options
                )
            )
        except (TemplateError, TypeError, ValueError) as error:
            parts = [*options, *(["tool_calls"] if any(turn.calls for turn in turns) else [])]
            parts += [f"a {role} message" for role in ("system", "tool") if any(turn.role == role for turn in turns)]
            having = f", which have {', '.join(parts)}" if parts else ""
            raise BadExample(f"the chat template refuses these messages{having}: {error}") from error


def _renamed(item: Mapping[str, Any], name: str) -> dict[str, Any]:
    """A tool or a call, for another function."""
    return {**item, "function": item["function"] | {"name": name}}


def _shared_start(one: str, other: str) -> str:
    return one[: next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(other))]


def _with_text_arguments(call: Mapping[str, Any]) -> dict[str, Any]:
    arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return {**call, "function": call["function"] | {"arguments": arguments}}
