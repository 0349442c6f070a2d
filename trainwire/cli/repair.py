"""`trainwire repair`. It prints a diff, and never changes the repository."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from trainwire.cli.render import printable
from trainwire.errors import TrainwireError
from trainwire.training.devices import DeviceSettings
from trainwire.training.repair.data import RowParser
from trainwire.training.repair.episodes import EpisodeRunner
from trainwire.training.repair.patch_api import KEY_VARIABLE, PatchServer
from trainwire.training.repair.patches import BadPatch, Patch
from trainwire.training.repair.prompts import CGMExample, PromptSettings
from trainwire.training.repair.recipe import EpisodeSettings, SamplingSettings
from trainwire.training.repair.sandbox import SandboxLimits
from trainwire.training.settings import add_flags, load, setting


@dataclass(frozen=True, kw_only=True)
class RepairOptions:
    """The settings of `trainwire repair`."""

    test: tuple[str, ...] = setting((), "what must pass, for pytest: files, folders or FILE::NAME")
    test_script: str | None = setting(None, "in place of --test, a Python file that passes by running to its end")
    issue: str = setting("", "what is wrong, in words")
    model_path: str | None = setting(None, "the patch model: its name on Hugging Face, or a folder")
    url: str | None = setting(None, f"a patch server, in its place; {KEY_VARIABLE} is its key")
    planner: str | None = setting(None, "a planner model, to choose where the patch model works")
    attempts: int = setting(8, "patches to try; the first takes the likeliest tokens", minimum=1)
    serve: int | None = setting(None, "serve --model-path on this port, and repair nothing", minimum=0, maximum=65535)
    host: str = setting("127.0.0.1", f"with --serve; any but loopback needs {KEY_VARIABLE}")
    sampling: SamplingSettings = field(default_factory=lambda: SamplingSettings(temperature=0.8))
    prompts: PromptSettings = field(default_factory=PromptSettings)
    limits: SandboxLimits = field(default_factory=SandboxLimits)
    devices: DeviceSettings = field(default_factory=DeviceSettings)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", nargs="?", default=".", help="a folder of Python code (default: this one)")
    parser.add_argument("--json", action="store_true", help="print a line with `fixed`, `attempts`, `diff` and `patch`")
    add_flags(parser, RepairOptions)


def main(args: argparse.Namespace) -> int:
    (options,) = load(args, RepairOptions)
    if bool(options.model_path) == bool(options.url) or (options.serve is not None and options.url):
        raise TrainwireError("give the patch model with one of --model-path and --url; --serve needs the first")
    shared = {name: getattr(options, name) for name in ("sampling", "prompts", "limits", "devices")}
    rules = EpisodeSettings(agent="planner" if options.planner else "cgm", patch_url=options.url, **shared)
    runner = EpisodeRunner(rules, options.model_path or "")
    if options.serve is not None:
        with PatchServer(runner.patcher, options.host, options.serve, os.environ.get(KEY_VARIABLE)) as server:
            _status(f"serving {server.url}")
            server.serve_forever()
    example = _example(args.repository, options)
    workspace = runner.workspace(example)
    if workspace.unpatched.passed:
        raise TrainwireError("the tests already pass, so there is nothing to repair")
    workspace.check_setup()
    _status(f"The tests fail:\n{workspace.unpatched.output}\n")
    _status(f"Suspects: {', '.join(node.label for node in workspace.suspects[:5])}")
    fix, tried = None, 0
    for tried, patch in enumerate(_attempts(runner, example, options), 1):
        try:
            result = patch if isinstance(patch, str) else workspace.test_patch(patch).status
        except BadPatch as error:
            result = str(error)
        _status(f"attempt {tried}: {result}")
        if isinstance(patch, Patch) and result == "passed":
            fix = patch
            break
    diff = fix.diff(workspace.editable) if fix else b""
    if args.json:
        found = {"diff": diff.decode(errors="replace"), "patch": fix and fix.to_json()}
        print(json.dumps({"fixed": bool(fix), "attempts": tried, **found}))
    elif sys.stdout.isatty():
        print(_shown(diff.decode(errors="replace")), end="")
    else:
        sys.stdout.buffer.write(diff)
    _status(
        "The named tests pass with this diff. Read it, and run the others." if fix else "No patch passed the tests."
    )
    return 0 if fix else 1


def _example(repository: str, options: RepairOptions) -> CGMExample:
    if bool(options.test) == bool(options.test_script):
        raise TrainwireError("name the failing test with one of --test and --test-script")
    if not (folder := Path(repository).resolve()).is_dir():
        raise TrainwireError(f"there is no folder {repository}")

    def inside(test: str) -> str:
        """A test is named from the repository, or as the shell completes it."""
        path, separator, name = test.partition("::")
        whole = (folder / path if (folder / path).exists() else Path(path)).resolve()
        if not (whole.exists() and whole.is_relative_to(folder)) or whole == folder:
            raise TrainwireError(f"there is no file or folder {path} inside {folder}")
        return f"{whole.relative_to(folder).as_posix()}{separator}{name}"

    script = options.test_script and inside(options.test_script)
    row = {"repo_path": ".", "tests": list(map(inside, options.test)), "test_script": script, "issue": options.issue}
    return RowParser(row, repository, folder).example({})


def _attempts(runner: EpisodeRunner, example: CGMExample, options: RepairOptions) -> Iterator[Patch | str]:
    """A patch, or why there is none."""
    temperatures = [0.0] + [options.sampling.temperature] * (options.attempts - 1)
    if options.planner:
        from trainwire.training.repair.inference import HuggingFaceChatClient

        planner = HuggingFaceChatClient(options.planner, options.sampling, options.prompts, options.devices)
        for number, temperature in enumerate(temperatures):
            (episode,) = runner.play(planner, [example], number << 16, temperature=temperature)
            if fallbacks := sum(turn.decision.fallback for turn in episode.turns):
                _status(f"a rule chose {fallbacks} of the planner's {len(episode.turns)} actions")
            yield episode.env.patch or "the planner got no patch"
        return
    model_input = runner.workspace(example).model_input()
    for temperature in temperatures:
        try:
            yield runner.patcher.generate(model_input, temperature, options.sampling.max_new_tokens)
        except BadPatch as error:
            yield f"no patch: {error}"


def _shown(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.split("\n"))


def _status(text: str) -> None:
    print(_shown(text), file=sys.stderr)
