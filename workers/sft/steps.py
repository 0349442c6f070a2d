"""Turns a trajectory's steps into SFT rows. A step's action is learned, and nothing else that the agent was shown."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trainwire.schemas import TrajectoryStep
from trainwire.training.language.conversations import REASONING, BadExample, is_empty, is_message, read_turns

Message = dict[str, Any]
_REQUEST_FIELDS = ("tools", "functions", "system", "documents", "chat_template_kwargs")


@dataclass
class _Conversation:
    first: int  # the number of its first step
    messages: list[Message]
    fields: dict[str, Any]  # of the request, such as its tools


def rows_of_steps(steps: Sequence[TrajectoryStep], join: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row, with the steps that it came from. With `join`, the agent is taken to remember its earlier steps."""
    current: _Conversation | None = None
    for number, step in enumerate(steps, 1):
        request, reply = _request(step.state), _reply(step.action)
        if not (join or request or reply):
            if not step.info.get("fallback") and (action := _as_text(step.action)).strip():
                yield f"step {number}", {"prompt": _as_text(step.state), "completion": action}
            continue
        shown, fields = request or ([{"role": "user", "content": _as_text(step.state)}], {})
        added = _added(current, shown, fields, join) if current else None
        if current is None or added is None:
            yield from _rows(current, number - 1)
            current, added = _Conversation(number, [], fields), shown
        current.messages += [message | {"weight": 0} for message in added]
        for message in reply or [{"role": "assistant", "content": _as_text(step.action)}]:
            says_nothing = not (message.get("content") or message.get("value") or _calls(message))
            current.messages.append(message | {"weight": 0} if step.info.get("fallback") or says_nothing else message)
        if any(map(_has_reasoning, reply or [{"content": step.action}])):
            # Templates leave out the reasoning of earlier replies, so this one is learned where it is the last.
            yield from _rows(current, number)
            current = _Conversation(number + 1, [m | {"weight": 0} for m in current.messages], current.fields)
    yield from _rows(current, len(steps))


def prompt_text(state: Any) -> str:
    """The last text that the model was shown, if that is plain."""
    text = request[0][-1].get("content") if (request := _request(state)) else state
    return text.strip() if isinstance(text, str) else ""


def reply_text(action: Any) -> str | None:
    """Text that the model wrote for this action: its content, or a tool's name. None if the action is not a reply."""
    if isinstance(action, str):
        return action
    match _reply(action):
        case [{"tool_calls": [{"function": {"name": str(text)}}, *_]}] | [{"content": str(text)}]:
            return text
    return None


def _request(state: Any) -> tuple[list[Message], dict[str, Any]] | None:
    """A message, a list of them, or a request to a chat API."""
    if isinstance(state, dict) and (messages := _messages(state.get("messages"))):
        return messages, {name: state[name] for name in _REQUEST_FIELDS if not is_empty(state.get(name))}
    return (messages, {}) if (messages := _messages(state)) else None


def _reply(action: Any) -> list[Message] | None:
    """A message, a list of them, or a chat API's response."""
    match action:
        case {"choices": [{"message": message}]}:
            action = message
        case {"tool_calls": [*_]}:
            action = {"role": "assistant"} | action
    return _messages(action)


def _messages(value: Any) -> list[Message] | None:
    listed = value if isinstance(value, list) else [value]
    if not all(map(is_message, listed)):
        return None
    return [
        message if "value" in message else message | {"content": message.get("content") or ""} for message in listed
    ]


def _added(current: _Conversation, shown: list[Message], fields: dict[str, Any], join: bool) -> list[Message] | None:
    """The messages by which a step goes on with the conversation. None if it begins another."""
    count = len(current.messages)
    if _is_same(shown[:count], current.messages):
        return shown[count:] if fields == current.fields else None
    roles = [message.get("role", message.get("from")) for message in shown]
    is_whole = not {"system", "developer", "assistant", "gpt"}.isdisjoint(roles)
    if (join and not is_whole) or roles[0] == "tool":  # a tool's result cannot open a conversation
        return shown if fields in ({}, current.fields) else None
    return None


def _is_same(ones: list[Message], others: list[Message]) -> bool:
    """An agent that repeats a reply in its next request often leaves out its empty fields."""

    def said(messages: list[Message]) -> list[tuple[Any, ...]]:
        turns = read_turns([message | {"weight": 0} for message in messages], "", ())
        return [(turn.role, turn.content, turn.calls) for turn in turns]

    try:
        return len(ones) == len(others) and said(ones) == said(others)
    except BadExample:  # the encoder reports it, with its place
        return False


def _rows(conversation: _Conversation | None, last: int) -> Iterator[tuple[str, dict[str, Any]]]:
    if conversation and any(message.get("weight") != 0 for message in conversation.messages):
        place = f"step {last}" if last == conversation.first else f"steps {conversation.first} to {last}"
        yield place, {"messages": conversation.messages, **conversation.fields}


def _calls(message: Message) -> Any:
    return message.get("tool_calls") or message.get("function_call")


def _has_reasoning(message: Message) -> bool:
    content = message.get("content")
    blocks = [block.get("type") for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    return any(message.get(name) for name in REASONING) or "thinking" in blocks or "</think>" in str(content)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
