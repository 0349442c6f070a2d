"""The client and the server of `POST /generate`. The server writes patches, and never runs or applies one. No torch."""

from __future__ import annotations

import hmac
import ipaddress
import json
import os
import threading
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Protocol

from trainwire.common.http import HttpStatusError, request_json
from trainwire.errors import TrainwireError
from trainwire.training.repair.data import RowParser
from trainwire.training.repair.patches import BadPatch, Patch, patch_or_error
from trainwire.training.repair.prompts import CGMExample, PromptSettings
from trainwire.training.repair.sandbox import SandboxLimits
from trainwire.training.repair.workspace import prepare_example

KEY_VARIABLE = "TRAINWIRE_CGM_KEY"
NO_PATCH = 422  # the request was valid, but the model's reply was not a patch
MAX_REQUEST_BYTES = 16 << 20


class Patcher(Protocol):
    """A patch model, local or remote."""

    def generate(self, example: CGMExample, temperature: float = 0.0, max_tokens: int | None = None) -> Patch:
        """Raises BadPatch for a malformed patch, and another TrainwireError for any other failure."""

    def generate_all(self, examples: Sequence[CGMExample]) -> list[Patch | BadPatch]:
        """With the likeliest tokens."""


class CodeFuseCGMClient:
    """A patch model at a `url` such as `http://127.0.0.1:8100/generate`. The key defaults to TRAINWIRE_CGM_KEY."""

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        *,
        model: str | None = None,
        timeout: float = 60.0,
        prompts: PromptSettings | None = None,
        limits: SandboxLimits | None = None,
    ) -> None:
        self._url, self._key, self._timeout = url, api_key or os.environ.get(KEY_VARIABLE), timeout
        self._model, self._prompts, self._limits = model, prompts or PromptSettings(), limits or SandboxLimits()

    def generate(self, example: CGMExample, temperature: float = 0.0, max_tokens: int | None = None) -> Patch:
        config = {"model": self._model, "temperature": temperature, "max_tokens": max_tokens}
        example = prepare_example(example, self._limits, self._prompts)
        request = self._request(example) | {"model_config": {k: v for k, v in config.items() if v is not None}}
        try:
            return Patch.from_json(request_json("the patch server", self._url, self._key, self._timeout, request))
        except HttpStatusError as error:
            if error.status == NO_PATCH:
                raise BadPatch(str(error)) from error
            raise

    def generate_all(self, examples: Sequence[CGMExample]) -> list[Patch | BadPatch]:
        return [patch_or_error(self.generate, example) for example in examples]

    def _request(self, example: CGMExample) -> dict[str, Any]:
        title, _, body = example.issue.partition("\n")
        graph, snippets = self._prompts.subgraph(example).to_json(), self._prompts.snippets.fitted(example.snippets)
        places = [{"path": each.path, "start": each.start, "end": each.end} for each in snippets]
        return {
            "issue": {"title": title, "body": body} if title else {"body": example.issue},
            "plan": {"targets": places, "priority_tests": list(example.task.tests if example.task else ())},
            "plan_text": example.plan,
            "subgraph": graph["nodes"],
            "snippets": [place | {"snippet": each.lines} for place, each in zip(places, snippets, strict=True)],
            # Our own additions, without which a served model would see less than a local one.
            "edges": graph["edges"],
            "prompt": example.prompt,
            "failure": example.failure,
        }


class PatchServer(ThreadingHTTPServer):
    """Serves a patch model over HTTP, one request at a time. Call `serve_forever`."""

    def __init__(self, patcher: Patcher, host: str = "127.0.0.1", port: int = 0, key: str | None = None) -> None:
        self.patcher, self.key, self.lock = patcher, key, threading.Lock()
        if not (key or _is_loopback(host)):
            raise TrainwireError(f"other hosts could reach {host!r}: set {KEY_VARIABLE}, which clients then need")
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            raise TrainwireError(f"cannot listen on {host}:{port}: {error}") from error
        self.url = f"http://{host}:{self.server_port}/generate"


def read_request(body: Any) -> tuple[CGMExample, float, int | None]:
    """The example, the temperature and the most tokens."""
    if not (isinstance(body, dict) and isinstance(config := body.get("model_config") or {}, dict)):
        raise TrainwireError("the request, and its model_config, must be JSON objects")
    temperature, limit = config.get("temperature") or 0.0, config.get("max_tokens")
    if type(temperature) not in (int, float) or not (temperature == 0 or 1e-4 <= temperature <= 100):
        raise TrainwireError(f"the temperature must be 0, or from 0.0001 to 100, not {temperature!r:.40}")
    if limit is not None and (type(limit) is not int or limit < 1):
        raise TrainwireError(f"max_tokens must be a whole number from 1, not {limit!r:.40}")
    if isinstance(body.get("subgraph"), list):
        body = body | {"subgraph": {"nodes": body["subgraph"], "edges": body.get("edges")}}
    if "plan_text" in body and body.get("snippets"):  # the targets would only repeat the snippets' places
        body = body | {"plan": None}
    example = CGMExample(**RowParser(body, "the request").context())
    if not (example.snippets or (example.graph and example.graph.nodes)):
        raise TrainwireError("the request shows no code: it needs snippets or a subgraph")
    return example, temperature, limit


class _Handler(BaseHTTPRequestHandler):
    server: PatchServer
    timeout = 60

    def do_POST(self) -> None:
        status, answer = self._answer()
        content = json.dumps(answer if status == 200 else {"error": answer}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _answer(self) -> tuple[int, Any]:
        size, key = self.headers.get("Content-Length", ""), self.server.key
        if not (size.isdecimal() and len(size) < 10 and int(size) <= MAX_REQUEST_BYTES):
            return 413, f"a request needs a Content-Length of at most {MAX_REQUEST_BYTES}"
        content = self.rfile.read(int(size))
        if key and not hmac.compare_digest(self.headers.get("Authorization", "").encode(), f"Bearer {key}".encode()):
            return 401, f"the bearer key is missing or wrong ({KEY_VARIABLE})"
        if self.path != "/generate":
            return 404, "the one route is POST /generate"
        if (
            self.headers.get_content_type() != "application/json"
        ):  # which a web page cannot send without a CORS preflight
            return 415, "the Content-Type must be application/json"
        try:
            request = read_request(json.loads(content))
        except (TrainwireError, ValueError, RecursionError) as error:
            return 400, str(error)
        try:
            with self.server.lock:
                return 200, {"patch": self.server.patcher.generate(*request).to_json()}
        except TrainwireError as error:
            return NO_PATCH if isinstance(error, BadPatch) else 500, str(error)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
