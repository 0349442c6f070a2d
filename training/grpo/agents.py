"""Runs the user's agent program once for each episode, against the policy's endpoint."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from trainwire.errors import TrainwireError
from trainwire.training.grpo.endpoint import Exchange, PolicyEndpoint
from trainwire.training.grpo.recipe import AgentSettings
from trainwire.training.grpo.rewards import MAX_ERROR
from trainwire.training.subprocesses import kill_group

POLL_S = 0.02
MAX_OUTPUT_BYTES = 2**20


class Attempt(NamedTuple):
    """An episode that has ended, before it is scored."""

    position: int  # of its prompt, among those given
    exchanges: list[Exchange]
    output: str
    error: str | None = None


def agent_command(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise TrainwireError(f"--agent {text!r}: {error}") from error
    if not (words and shutil.which(words[0])):
        raise TrainwireError(f"--agent {text!r}: there is no such program; it is run with no shell")
    return words


def run_agents(settings: AgentSettings, endpoint: PolicyEndpoint, prompts: Sequence[Any]) -> Iterator[list[Attempt]]:
    """Yields episodes as they end."""
    command, unstarted = agent_command(settings.agent or ""), deque(enumerate(prompts))
    running: list[_AgentProcess] = []
    try:
        while unstarted or running:
            while unstarted and len(running) < settings.parallel_agents:
                running.append(_AgentProcess(command, *unstarted.popleft(), endpoint, settings.agent_timeout))
            time.sleep(POLL_S)
            ended = [agent for agent in running if agent.has_ended()]
            endpoint.check()
            if ended:
                running = [agent for agent in running if agent not in ended]
                yield [agent.finish() for agent in ended]
    finally:
        for agent in running:
            agent.finish()


class _AgentProcess:
    """Its streams are files, so that it never waits for a reader."""

    def __init__(
        self, command: list[str], position: int, prompt: Any, endpoint: PolicyEndpoint, timeout: float
    ) -> None:
        self._position, self._endpoint, self._timeout = position, endpoint, timeout
        self._key, self._deadline = endpoint.open_episode(), time.monotonic() + timeout
        unproxied = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
        variables = {
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), endpoint.url),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), unproxied),
            "OPENAI_API_KEY": self._key,
            "PYTHONIOENCODING": "utf-8",
        }
        self._streams = given, output, errors = [tempfile.TemporaryFile() for _ in range(3)]  # noqa: SIM115
        given.write((prompt if isinstance(prompt, str) else json.dumps(prompt)).encode(errors="replace"))
        given.seek(0)
        try:
            self._child = subprocess.Popen(
                command, stdin=given, stdout=output, stderr=errors, env=os.environ | variables, start_new_session=True
            )
        except OSError as error:
            raise TrainwireError(f"--agent: cannot run {command[0]}: {error.strerror}") from error

    def has_ended(self) -> bool:
        return self._child.poll() is not None or time.monotonic() > self._deadline

    def finish(self) -> Attempt:
        code = self._child.poll()
        kill_group(self._child)
        _, output, errors = (_read_end(stream).replace(self._key, "***") for stream in self._streams)
        error = None
        if code is None:
            error = f"the agent timed out after {self._timeout:g} s"
        elif code:
            last_line = errors.strip().rpartition("\n")[2]
            error = f"the agent failed with exit code {code}: {last_line}".removesuffix(": ")[:MAX_ERROR]
        return Attempt(self._position, self._endpoint.close_episode(self._key), output.removesuffix("\n"), error)


def _read_end(stream: IO[bytes]) -> str:
    with stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
        return stream.read().decode(errors="replace")
