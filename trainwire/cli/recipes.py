"""What `trainwire train` and `trainwire worker` share: settings in, a reported run, a result out."""

import argparse
import json
import math
import os
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple

from trainwire.errors import TrainwireError


class Recipe(NamedTuple):
    """A recipe's entry points, as `module:attribute` names that are imported only when it is chosen.

    `function(settings, reporter)` returns the result: a dict with `checkpoint` and `metrics`.
    """

    summary: str
    settings: str  # a frozen dataclass; see trainwire.training.settings
    function: str
    algorithm: str | None = None


def add_choice(parser: argparse.ArgumentParser, metavar: str, summaries: Mapping[str, str]) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(f"  {name:9} {summary}" for name, summary in summaries.items())
    parser.add_argument("name", choices=summaries, metavar=metavar, help="one of those below")
    flags = parser.add_argument("flags", nargs=argparse.REMAINDER, metavar="...", help=f"see {metavar} --help")
    flags.required = False


def parser_of(command: str, name: str, recipe: Recipe) -> argparse.ArgumentParser:
    from trainwire.training.settings import add_flags

    parser = argparse.ArgumentParser(f"trainwire {command} {name}", description=recipe.summary, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print the result as a line of JSON")
    try:
        add_flags(parser, *_classes(recipe))
    except argparse.ArgumentError as error:
        raise TrainwireError(f"{recipe.settings} needs another name for a setting: {error}") from error
    return parser


def run(command: str, args: argparse.Namespace, recipe: Recipe, *, needs_run_id: bool = False) -> int:
    from trainwire.sdk.run_metadata import rank
    from trainwire.training.settings import flatten, load
    from trainwire.workers.reporting import rename_after_rollback, reporting

    flags = parser_of(command, args.name, recipe).parse_args(args.flags)
    settings, report_settings = load(flags, *_classes(recipe))
    if not (report_settings.run_id or os.environ.get("TRAINWIRE_RUN_ID")):
        if needs_run_id:
            raise TrainwireError("--run-id is required: it names the run whose events this worker handles")
        if os.environ.get("WORLD_SIZE", "1") != "1":
            raise TrainwireError("--run-id is required with several ranks, so that they share one run")
    if not needs_run_id:  # a worker's name is shared with others, who would not follow
        report_settings = rename_after_rollback(report_settings)
    function = resolve_name(recipe.function)
    with reporting(report_settings, flatten(settings), recipe.algorithm) as reporter:
        result: dict[str, Any] = {"run_id": reporter.run_id, "checkpoint": None, "metrics": {}}
        result |= function(settings, reporter) or {}
    if not rank():
        print(json.dumps(_finite(result), default=str) if flags.json else _text(result))
    return 0


def _classes(recipe: Recipe) -> tuple[type, type]:
    from trainwire.workers.reporting import ReportSettings

    return resolve_name(recipe.settings), ReportSettings


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _text(result: Mapping[str, Any], indent: str = "") -> str:
    lines = []
    for name, value in result.items():
        if isinstance(value, Mapping):
            lines += [f"{indent}{name}:", _text(value, indent + "  ")] if value else []
        elif value is not None:
            lines.append(f"{indent}{name}: {f'{value:.6g}' if isinstance(value, float) else value}")
    return "\n".join(lines)
