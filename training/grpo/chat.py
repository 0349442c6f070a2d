"""OpenAI's messages and tools as a prompt's token ids, and a reply's text as a message with tool calls.

A chat template that writes tool calls as JSON is used as it is. For any other, tools are described in the system
prompt, and calls and their results are written as text, in the `<tool_call>` format of Hermes.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from trainwire.training.language.conversations import MARKER, BadExample, Turn

Message = dict[str, Any]
TOOLS = 'Tools:\n{}\nTo call one, write <tool_call>{{"name": <name>, "arguments": <object>}}</tool_call>'
_TAGS = re.compile(r"</?tool_calls?>|\[TOOL_CALLS\]\s*\[?|<\|python_tag\|>")


class ChatFormat:
    """One tokenizer's chat format. Its methods raise BadExample."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer

    def prompt_ids(self, prompt: str | Sequence[Mapping[str, Any]]) -> list[int]:
        """A row's prompt, as TRL encodes it: text as it is, and messages by the chat template."""
        if isinstance(prompt, str):
            return list(self._tokenizer(prompt, verbose=False)["input_ids"])
        return self._ids(self._render(prompt, [], True))

    def request_ids(self, turns: Sequence[Turn], tools: Sequence[Message], opening: str = "") -> list[int]:
        """`opening` is text that the reply must go on from."""
        if not self._native_call:
            turns, tools = _as_text(turns, tools), []
        return self._ids(self._render([turn.message() for turn in turns], tools, True) + opening)

    def call_opening(self, name: str | None) -> str:
        """How a call begins: up to the name, or with a `name` up to the arguments."""
        head, _, tail = (self._native_call or _call_text(MARKER, {MARKER: 0})).partition(MARKER)
        return head if name is None else head + name + tail[: tail.index("{") + 1].removesuffix("{").rstrip()

    @cached_property
    def _native_call(self) -> str | None:
        """What the template writes for a call, if it shows tools, calls and results, and the call is JSON."""
        function = {"name": MARKER, "description": f"{MARKER}A", "parameters": {"type": "object", "properties": {}}}
        tools, asked = [{"type": "function", "function": function}], [{"role": "user", "content": "?"}]
        call = {"id": "a" * 9, "type": "function", "function": {"name": MARKER, "arguments": {MARKER: 0}}}
        called: list[Message] = [*asked, {"role": "assistant", "content": "", "tool_calls": [call]}]
        result = {"role": "tool", "tool_call_id": call["id"], "name": MARKER, "content": f"{MARKER}B"}
        try:
            before, after = self._render(asked, tools, True), self._render(called, tools, False)
            whole = self._render([*called, result], tools, True)
        except BadExample:
            return None
        written = after[len(before) :] if after.startswith(before) else ""
        has_all = f"{MARKER}A" in whole and f"{MARKER}B" in whole and "tool_calls" in read_reply(written, [MARKER])
        return written if has_all else None

    def _render(self, messages: Sequence[Mapping[str, Any]], tools: Sequence[Message], prompting: bool) -> str:
        if not self._tokenizer.chat_template:
            raise BadExample("the model has no chat template: use an instruct model")
        options = {"tools": list(tools) or None, "add_generation_prompt": prompting}
        try:
            return str(self._tokenizer.apply_chat_template(list(messages), tokenize=False, **options))
        except (TemplateError, TypeError, ValueError) as error:
            raise BadExample(f"the model's chat template refuses these messages: {error}") from error

    def _ids(self, text: str) -> list[int]:
        text = text.encode(errors="replace").decode()  # half of a surrogate pair, which JSON can hold
        return list(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def read_reply(text: str, names: Collection[str]) -> Message:
    """The assistant's message. A call is a JSON object with one of these names; a malformed one stays text."""
    calls, first, end = [], 0, 0
    for brace in re.finditer(r"\{", text) if names else ():
        if brace.start() < end:
            continue
        try:
            found, stop = json.JSONDecoder().raw_decode(text, brace.start())
        except (ValueError, RecursionError):
            continue
        arguments = found.get("arguments", found.get("parameters"))
        if isinstance(name := found.get("name"), str) and name in names and isinstance(arguments, dict):
            function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
            calls.append({"id": uuid.uuid4().hex[:9], "type": "function", "function": function})  # Mistral's length
            first, end = first if end else brace.start(), stop
    if not calls:
        return {"role": "assistant", "content": text}
    return {"role": "assistant", "content": _TAGS.sub("", text[:first]).strip() or None, "tool_calls": calls}


def _call_text(name: str, arguments: Mapping[str, Any]) -> str:
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</tool_call>"


def _as_text(turns: Sequence[Turn], tools: Sequence[Message]) -> list[Turn]:
    plain: list[Turn] = []
    for at, turn in enumerate(turns):
        if turn.role != "tool":
            calls = [_call_text(**call["function"]) for call in turn.calls]
            plain.append(replace(turn, content="\n".join(filter(None, [turn.content, *calls])), calls=[]))
        elif at and turns[at - 1].role == "tool":  # many templates need the roles to alternate
            plain[-1].content += f"\n<tool_response>{turn.content}</tool_response>"
        else:
            plain.append(Turn("user", f"<tool_response>{turn.content}</tool_response>", turn.origin))
    if tools:
        described = TOOLS.format("\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools))
        given = [plain.pop(0).content] if plain[0].role == "system" else []
        plain.insert(0, Turn("system", "\n\n".join([described, *given]), "the tools"))
    return plain
