"""An endpoint for OpenAI's chat completions that serves the policy, and records each reply's token ids and log-probs.

It listens on loopback alone. Each episode has a key of its own, which both admits its requests and tells whose they
are. A thread for each connection takes the requests, and one more answers them in batches.
"""

from __future__ import annotations

import json
import logging
import queue
import secrets
import threading
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any, NamedTuple

from trainwire.training.grpo.chat import ChatFormat, Message, read_reply
from trainwire.training.grpo.policy import Completion, LanguagePolicy
from trainwire.training.language.conversations import BadExample, read_tools, read_turns

MAX_REQUEST_BYTES = 2**24
POLL_S = 0.02
BATCH_WAIT_S = 0.5  # since the last request, for those of the other episodes
# With these, the replies would not be samples of the policy, or a group's would all be the same.
IGNORED = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "response_format")

Response = tuple[int, dict[str, Any]]

_log = logging.getLogger(__name__)


class Exchange(NamedTuple):
    """One request and its reply, in OpenAI's form and as tokens."""

    prompt: str | list[Message]
    tools: list[Message]
    reply: str | Message
    completion: Completion
    is_truncated: bool


@dataclass
class Request:
    """A request that waits for the model."""

    key: str
    body: dict[str, Any]
    response: Future[Response] = field(default_factory=Future)


class _Prompt(NamedTuple):
    request: Request
    ids: list[int]
    opening: str  # of a tool call that the request demands. It is part of the prompt, and so is not trained on
    names: list[str]  # of the tools that may be called
    stops: list[str]
    max_tokens: int


class PolicyEndpoint(ThreadingHTTPServer):
    """Serves while its `with` block lasts, in which nothing else may use the policy. `sampling` replaces settings."""

    request_queue_size = 1024

    def __init__(self, policy: LanguagePolicy, model_name: str, seed: int, **sampling: Any) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.model_name = f"http://127.0.0.1:{self.server_port}/v1", model_name
        self.requests = queue.SimpleQueue[Request]()
        self.episodes: dict[str, list[Exchange]] = {}  # by key
        self._policy, self._format = policy, ChatFormat(policy.tokenizer)
        self._seeds, self._sampling = count(seed), sampling
        self._closing, self._pool = threading.Event(), ThreadPoolExecutor(2)

    def __enter__(self) -> PolicyEndpoint:
        self._pool.submit(self.serve_forever, POLL_S)
        self._answering = self._pool.submit(self._answer_batches)
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self._closing.set()
        self._pool.shutdown()
        self.server_close()

    def check(self) -> None:
        """Raises what the model has raised."""
        if self._answering.done():
            self._answering.result()

    def open_episode(self) -> str:
        self.episodes[key := f"sk-{secrets.token_hex(24)}"] = []
        return key

    def close_episode(self, key: str) -> list[Exchange]:
        return list(self.episodes.pop(key))

    def _answer_batches(self) -> None:
        waiting, last_request = list[Request](), 0.0
        while waiting or not self._closing.is_set():
            with suppress(queue.Empty):
                while True:
                    waiting.append(self.requests.get(timeout=POLL_S))
                    last_request = time.monotonic()
            if waiting and (len(waiting) >= len(self.episodes) or time.monotonic() - last_request > BATCH_WAIT_S):
                self._answer(waiting)
                waiting = []

    def _answer(self, requests: Sequence[Request]) -> None:
        prompts = []
        for request in requests:
            try:
                prompts.append(self._prompt(request))
            except BadExample as error:
                request.response.set_result(_error(400, str(error)))

        def is_cut(row: int, ids: list[int]) -> bool:
            stops = prompts[row].stops
            text = self._policy.decode(ids) if stops else ""
            is_abandoned = prompts[row].request.key not in self.episodes
            return is_abandoned or len(ids) >= prompts[row].max_tokens or any(stop in text for stop in stops)

        completions = self._policy.complete([each.ids for each in prompts], next(self._seeds), is_cut, **self._sampling)
        for prompt, completion in zip(prompts, completions, strict=True):
            prompt.request.response.set_result((200, self._reply(prompt, completion)))

    def _prompt(self, request: Request) -> _Prompt:
        body = request.body
        if request.key not in self.episodes:
            raise BadExample("this episode has ended")
        if unsupported := [name for name in ("functions", "audio", "logprobs") if body.get(name)]:
            raise BadExample(f"{unsupported[0]} is not supported")
        if body.get("n") not in (None, 1):
            raise BadExample("n must be 1: send a request for each reply")
        for name in IGNORED:
            if body.get(name) is not None:
                _note_ignored(name)
        given = [body[name] for name in ("max_completion_tokens", "max_tokens") if body.get(name) is not None]
        if not all(type(limit) is int and limit > 0 for limit in given):
            raise BadExample(f"max_tokens must be a whole number from 1, not {given[0]!r:.40}")
        stops = [stop] if isinstance(stop := body.get("stop") or [], str) else stop
        if not (isinstance(stops, list) and all(isinstance(each, str) and each for each in stops)):
            raise BadExample(f"stop must be text or a list of texts, not {stop!r:.40}")
        tools = read_tools(body.get("tools") or [], "tools")
        names, opening = self._tool_choice(body.get("tool_choice"), [tool["function"]["name"] for tool in tools])
        ids = self._format.request_ids(read_turns(body.get("messages"), "messages", (), learned=False), tools, opening)
        if len(ids) >= (limit := self._policy.max_length):
            raise BadExample(f"the model's maximum context length is {limit} tokens, and the messages have {len(ids)}")
        return _Prompt(request, ids, opening, names, stops, min([limit, *given]))

    def _tool_choice(self, choice: Any, names: list[str]) -> tuple[list[str], str]:
        match choice:
            case None | "auto":
                return names, ""
            case "none":
                return [], ""
            case "required" if names:
                return names, self._format.call_opening(names[0] if len(names) == 1 else None)
            case {"function": {"name": str(name)}} if name in names:
                return [name], self._format.call_opening(name)
        raise BadExample(f"tool_choice must be auto, none, required, or one of the tools, not {choice!r:.60}")

    def _reply(self, prompt: _Prompt, completion: Completion) -> dict[str, Any]:
        text, body = self._policy.decode(completion.ids), prompt.request.body
        end = min((text.index(stop) for stop in prompt.stops if stop in text), default=None)
        message = read_reply(prompt.opening + text[:end], prompt.names)
        is_truncated = not completion.finished and end is None
        exchange = Exchange(body["messages"], body.get("tools") or [], message, completion, is_truncated)
        self.episodes.get(prompt.request.key, []).append(exchange)
        reason = "tool_calls" if "tool_calls" in message else "length" if is_truncated else "stop"
        usage = {"prompt_tokens": len(prompt.ids), "completion_tokens": len(completion.ids)}
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": self.model_name,
            "choices": [{"index": 0, "message": message, "finish_reason": reason, "logprobs": None}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }


class _Handler(BaseHTTPRequestHandler):
    server: PolicyEndpoint
    timeout = 60

    def do_GET(self) -> None:
        self.do_POST()

    def do_POST(self) -> None:
        status, answer, request = self._respond()
        kind, content = "application/json", json.dumps(answer)
        if status == 200 and request.get("stream"):
            events = [*map(json.dumps, _chunks(answer, request.get("stream_options"))), "[DONE]"]
            kind, content = "text/event-stream", "".join(f"data: {event}\n\n" for event in events)
        with suppress(ConnectionError):  # the agent has gone
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _respond(self) -> tuple[int, dict[str, Any], dict[str, Any]]:
        size = self.headers.get("Content-Length", "0")
        if not (size.isdecimal() and len(size) < 10 and int(size) <= MAX_REQUEST_BYTES):
            return *_error(413, f"a request needs a Content-Length of at most {MAX_REQUEST_BYTES}"), {}
        content, route = self.rfile.read(int(size)), (self.command, self.path.partition("?")[0])
        if (key := self.headers.get("Authorization", "").removeprefix("Bearer ")) not in self.server.episodes:
            return *_error(401, "the key is missing or wrong: use this episode's OPENAI_API_KEY"), {}
        if route == ("GET", "/v1/models"):
            model = {"id": self.server.model_name, "object": "model", "created": 0, "owned_by": "trainwire"}
            return 200, {"object": "list", "data": [model]}, {}
        if route != ("POST", "/v1/chat/completions"):
            return *_error(404, "the routes are POST /v1/chat/completions and GET /v1/models"), {}
        try:
            if not isinstance(body := json.loads(content), dict):
                raise ValueError(f"it is a {type(body).__name__}")
        except (ValueError, RecursionError) as error:
            return *_error(400, f"the request is no JSON object: {error}"), {}
        self.server.requests.put(request := Request(key, body))
        return *request.response.result(), body


def _chunks(whole: Mapping[str, Any], options: Any) -> Iterator[dict[str, Any]]:
    """The reply is complete before its first chunk is sent, so streaming changes nothing that is recorded."""
    [choice], head = whole["choices"], {name: whole[name] for name in ("id", "created", "model")}
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": choice["message"]["content"]}]
    deltas += [
        {"tool_calls": [call | {"index": at}]} for at, call in enumerate(choice["message"].get("tool_calls", ()))
    ]
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if isinstance(options, dict) and options.get("include_usage"):
        yield head | {"choices": [], "usage": whole["usage"]}


def _error(status: int, message: str) -> Response:
    return status, {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}


@cache
def _note_ignored(name: str) -> None:
    _log.warning("the agent's `%s` is ignored: replies are sampled with the settings of the training", name)
