"""Calls the user's reward functions as TRL does, in a child process, so that one which hangs or crashes can be ended.

A function that fails gives no value. Its completion then has an error and no total, and is not trained on.
"""

from __future__ import annotations

import asyncio
import faulthandler
import inspect
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from trainwire.errors import TrainwireError
from trainwire.training.grpo.recipe import RewardSettings
from trainwire.training.subprocesses import kill_group

MAX_TIMEOUTS = 3  # in a row, after which the rest of a batch is not tried alone
MAX_ERROR = 500  # characters
_UNSCORED = ". Such a completion is recorded, and not trained on: `trainwire rollouts RUN --errors` lists them"
EXIT_S = 5.0  # for the child to print where it hangs, and exit

_log = logging.getLogger(__name__)


@dataclass
class Score:
    """One completion's rewards. A function's None means that it does not apply, unless there is an `error`."""

    reward: float | None = None  # the weighted sum
    rewards: dict[str, float | None] = field(default_factory=dict)
    error: str | None = None
    extras: dict[str, Any] = field(default_factory=dict)  # from `log_extra`
    metrics: dict[str, float] = field(default_factory=dict)  # from `log_metric`


class _Result(NamedTuple):
    values: Sequence[float | None] = ()
    extras: Mapping[str, list[Any]] = {}
    metrics: Mapping[str, float] = {}
    error: str | None = None
    timed_out: bool = False


class RewardFunctions:
    """The child process starts here, and imports the functions while the caller goes on."""

    def __init__(self, settings: RewardSettings) -> None:
        self._settings = settings
        short = [spec.rpartition(":")[2] for spec in settings.reward]
        self.names = [name if short.count(name) == 1 else f"{name}_{at}" for at, name in enumerate(short, 1)]
        self.files: list[str] = []  # that define the functions, known after `wait`
        self._warned: set[str] = set()
        self._is_ready = False
        self._start()

    def wait(self) -> None:
        """Raises if a function cannot be imported."""
        if self._is_ready:
            return
        try:
            problem, self.files = self._connection.recv()
        except (EOFError, ConnectionError):
            problem = f"importing {', '.join(self._settings.reward)} ended the process, with code {self._child.wait()}"
        if problem:
            self.close()
            raise TrainwireError(f"--reward: {problem}")
        self._is_ready = True

    def score(self, columns: Mapping[str, list[Any]], state: Mapping[str, Any]) -> list[Score]:
        """`columns` are the keyword arguments, with an item for each completion. `state` becomes `trainer_state`."""
        scores = [Score() for _ in columns["completions"]]
        for function, name in enumerate(self.names):
            for score, (result, row) in zip(scores, self._results(function, columns, state), strict=True):
                score.rewards[name] = None if result.error else result.values[row]
                score.extras |= {column: values[row] for column, values in result.extras.items()}
                score.metrics |= result.metrics
                if result.error:
                    score.error = score.error or f"the reward function `{name}` {result.error}"[:MAX_ERROR]
                    self._warn(name, result.error)
        weights = self._settings.reward_weights or [1.0] * len(self.names)
        for score in scores:
            terms = [w * value for w, value in zip(weights, score.rewards.values(), strict=True) if value is not None]
            score.reward = math.fsum(terms) if terms and not score.error else None
        return scores

    def close(self) -> None:
        self._stop()

    def _results(
        self, function: int, columns: Mapping[str, list[Any]], state: Mapping[str, Any]
    ) -> list[tuple[_Result, int]]:
        """For each completion, a call and its row there. After a failure each is tried alone, to find the cause."""
        count, whole = len(columns["completions"]), self._call(function, columns, state)
        if not whole.error or count == 1:
            return [(whole, row) for row in range(count)]
        results: list[_Result] = []
        for row in range(count):
            is_hopeless = sum(result.timed_out for result in results[-MAX_TIMEOUTS:]) == MAX_TIMEOUTS
            alone = {name: values[row : row + 1] for name, values in columns.items()}
            results.append(results[-1] if is_hopeless else self._call(function, alone, state))
        if not any(result.error for result in results):
            self._warn(self.names[function], f"{whole.error} for a whole batch, and not for any one completion", "")
        return [(result, 0) for result in results]

    def _call(self, function: int, columns: Mapping[str, list[Any]], state: Mapping[str, Any]) -> _Result:
        self.wait()
        started, timeout = time.monotonic(), self._settings.reward_timeout
        with suppress(EOFError, ConnectionError):
            self._connection.send((function, dict(columns), dict(state), timeout))
            if self._connection.poll(timeout + EXIT_S):
                return _Result(*self._connection.recv())
        timed_out = time.monotonic() - started >= timeout
        self._stop()
        error = f"timed out after {timeout:g} s" if timed_out else f"crashed, with exit code {self._child.returncode}"
        self._start()
        return _Result(error=error, timed_out=timed_out)

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-u", "-c", _CHILD, str(theirs.fileno()), *sys.path],
                stdin=subprocess.PIPE,
                stdout=2,  # standard output is the result's
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._stop, self._is_ready = weakref.finalize(self, _stop, self._child, self._connection), False
        self._connection.send(list(self._settings.reward))

    def _warn(self, name: str, error: str, effect: str = _UNSCORED) -> None:
        if (kind := f"{name} {error.partition(':')[0]}{effect}") not in self._warned:
            self._warned.add(kind)
            _log.warning("the reward function `%s` %s%s", name, error[:MAX_ERROR], effect)


def _stop(child: subprocess.Popen[bytes], connection: Connection) -> None:
    kill_group(child)
    connection.close()
    assert child.stdin is not None
    child.stdin.close()


_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m._serve(int(sys.argv[1]))"


def _serve(descriptor: int) -> None:
    def exit_with_the_parent(pipe: int) -> None:
        os.read(pipe, 1)  # returns when the other end closes, however that process ends
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=exit_with_the_parent, args=(os.dup(0),), daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.set_inheritable(descriptor, False)
    del sys.argv[1:]
    connection, loop = Connection(descriptor), asyncio.new_event_loop()
    try:
        functions = [_load(spec) for spec in connection.recv()]
    except TrainwireError as error:
        connection.send((str(error), []))
        return
    with suppress(EOFError, ConnectionError):
        connection.send((None, [getattr(inspect.getmodule(each), "__file__", None) or "" for each in functions]))
        while True:
            function, columns, state, timeout = connection.recv()
            # It needs no interpreter lock, so it also ends a regular expression that backtracks.
            faulthandler.dump_traceback_later(timeout, exit=True)
            result = _evaluate(functions[function], columns, state, loop)
            faulthandler.cancel_dump_traceback_later()
            connection.send(tuple(result))


def _load(spec: str) -> Callable[..., Any]:
    module, _, name = spec.rpartition(":")
    if not (module and name):
        raise TrainwireError(f"{spec!r} must be MODULE:FUNCTION or FILE.py:FUNCTION")
    folder = Path.cwd()
    if module.endswith(".py"):
        if not (path := Path(module).expanduser().absolute()).is_file():
            raise TrainwireError(f"there is no file {module}")
        folder, module = path.parent, path.stem
    sys.path.insert(0, str(folder))
    try:
        imported = import_module(module)
        if spec.rpartition(":")[0].endswith(".py") and Path(getattr(imported, "__file__", "")) != path:
            raise ImportError(f"another module is already named {module}, so rename the file")
        function: Callable[..., Any] = attrgetter(name)(imported)
    except Exception as error:  # the user's module may raise anything
        raise TrainwireError(f"importing {spec} {_raised(error)}") from error
    if not callable(function):
        raise TrainwireError(f"{spec} is a {type(function).__name__}, not a function")
    return function


def _evaluate(
    function: Callable[..., Any], columns: dict[str, list[Any]], state: dict[str, Any], loop: asyncio.AbstractEventLoop
) -> _Result:
    count, extras, metrics = len(columns["completions"]), dict[str, list[Any]](), dict[str, float]()

    def log_extra(column: str, values: Sequence[Any]) -> None:
        plain = (value.tolist() if hasattr(value, "tolist") else value for value in values)
        kept = [value if isinstance(value, str | int | float | None) else str(value) for value in plain]
        extras[str(column)] = (kept + [None] * count)[:count]

    def log_metric(name: str, value: float) -> None:
        metrics[str(name)] = float(value)

    given = columns | {"trainer_state": SimpleNamespace(**state), "log_extra": log_extra, "log_metric": log_metric}
    try:
        parameters = inspect.signature(function).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            given = {name: value for name, value in given.items() if name in parameters}
        returned = function(**given)
        returned = loop.run_until_complete(returned) if inspect.isawaitable(returned) else returned
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return _Result(error=_raised(error))
    try:
        values = [None if value is None or math.isnan(value) else float(value) for value in returned]
    except Exception:  # what it returned may be any object
        return _Result(error=f"returned no list of numbers: {returned!r:.60}")
    if len(values) != count:
        return _Result(error=f"returned the wrong number of values: {len(values)} for {count} completions")
    if any(value is not None and math.isinf(value) for value in values):
        return _Result(error="returned infinity")
    return _Result(values, extras, metrics)


def _raised(error: BaseException) -> str:
    """With the deepest line of the first file that is not ours or Python's."""
    machinery = (__file__, "<frozen", str(Path(os.__file__).parent / "importlib"), str(Path(asyncio.__file__).parent))
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(machinery)]
    lines = [f" at {each.filename}:{each.lineno}" for each in frames if each.filename == frames[0].filename]
    return f"raised {type(error).__name__}{''.join(lines[-1:])}: {' '.join(str(error).split())}"
