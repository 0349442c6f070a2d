"""`trainwire rollouts RUN`."""

import argparse
import json
import math
import re
import sys
from collections.abc import Iterable
from typing import Any

from trainwire.cli.render import BOLD, DIM, RED, Terminal, printable
from trainwire.diagnosis import rollout_query
from trainwire.diagnosis.rollout_query import Notify, RolloutQuery, RolloutSearch
from trainwire.errors import TrainwireError
from trainwire.schemas import Completion, Trajectory
from trainwire.settings import Settings

SHOWN, MAX_NOTICES = 40, 5
PROMPT_WIDTH, TEXT_WIDTH = 200, 300  # characters, without --full


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN_OR_PATH", help="a run's id, or a framework's dump or folder of dumps")
    parser.add_argument("--step", type=_steps, metavar="N[:M]", help="this step, or these; either end may be left out")
    parser.add_argument("--group", metavar="G", help="this group; those of each step are numbered from 0")
    parser.add_argument("--split", choices=("train", "eval"), help="only those of training, or of evaluation")
    parser.add_argument("--min-reward", type=_number, metavar="X", help="a reward of X or more")
    parser.add_argument("--max-reward", type=_number, metavar="X", help="a reward of X or less")
    parser.add_argument("--function", metavar="NAME", help="bound and sort by this reward function, not the total")
    parser.add_argument("--errors", action="store_true", help="only those whose tool, sandbox or grader failed")
    parser.add_argument("--search", metavar="TEXT", help="with this in the prompt, text or error, in any case")
    parser.add_argument("--regex", action="store_true", help="the search is a regular expression, in RE2's syntax")
    parser.add_argument("--sort", choices=("step", "best", "worst"), default="step", help="the order (default step)")
    parser.add_argument(
        "--limit",
        type=int,
        metavar="N",
        help=f"the latest, best or worst N; 0 is all (default {SHOWN}, and all with --json)",
    )
    parser.add_argument("--full", action="store_true", help="print whole texts, and the extra columns")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each completion")


def main(args: argparse.Namespace) -> int:
    search, settings, notices = RolloutSearch(_query(args)), Settings.load(), list[str]()

    def notify(notice: str) -> None:
        if len(notices) < MAX_NOTICES:
            notices.append(notice)
            print(f"trainwire: notice: {printable(notice)}", file=sys.stderr)

    is_path = rollout_query.is_path(args.run, settings.home)
    completions = completions_named(args.run, is_path, settings, notify)
    rows, shown = map(rollout_query.as_json, search.select(completions)), 0
    terminal, group = Terminal(sys.stdout), None
    for shown, row in enumerate(rows, 1):
        if args.json:
            print(json.dumps(row, default=str))
            continue
        if group != (group := (row["step"], row["split"], row["group"], row["prompt"])):
            _print_group(terminal, row, args.full, is_first=shown == 1)
        _print_completion(terminal, row, args.full, search.place_in(row["text"]))
    if not search.total:
        raise no_completions(args.run, is_path)
    if not args.json:
        more = f"; {shown:,} are shown, and --limit 0 shows all" if shown < search.matched else ""
        sys.stdout.flush()
        print("\n" * bool(shown) + f"{search.matched:,} of {search.total:,} completions match{more}", file=sys.stderr)
    return 0


def completions_named(name: str, is_path: bool, settings: Settings, notify: Notify) -> Iterable[Completion]:
    def stored(run_id: str) -> Iterable[Trajectory]:
        from trainwire.kafka.consumer import replay

        return replay("trajectories", run_id=run_id, settings=settings)

    if is_path:
        return rollout_query.completions_in(name, notify)
    return rollout_query.completions_of_run(name, settings.home, stored if settings.brokers else None, notify)


def no_completions(name: str, is_path: bool) -> TrainwireError:
    return TrainwireError(
        f"{printable(name)} holds no completions that could be read"
        if is_path
        else f"{name!r} is neither a file nor a run with completions: `trainwire runs` lists the runs, and "
        "`trainwire rollouts FOLDER` reads a framework's dumps"
    )


def _query(args: argparse.Namespace) -> RolloutQuery:
    limit = (0 if args.json else SHOWN) if args.limit is None else args.limit
    if not 0 <= limit < 2**31:
        raise TrainwireError(f"--limit is {limit}; give a number of completions, or 0 for all")
    if args.regex and args.search is None:
        raise TrainwireError("--regex says how to read --search: give that too")
    first, last = args.step or (None, None)
    return RolloutQuery(
        first_step=first,
        last_step=last,
        group=args.group,
        split=args.split,
        function=args.function,
        min_reward=args.min_reward,
        max_reward=args.max_reward,
        has_error=args.errors,
        search=args.search,
        is_regex=args.regex,
        order=args.sort,
        limit=limit or None,
    )


def _print_group(terminal: Terminal, row: dict[str, Any], is_full: bool, is_first: bool) -> None:
    parts = [f"step {row['step']}", "eval" * (row["split"] == "eval"), row["group"] and f"group {row['group']}"]
    if not is_first:
        terminal.line()
    terminal.line(terminal.styled(", ".join(filter(None, parts)), BOLD))
    prompt = row["prompt"]
    if prompt:  # its end has the question, after any system prompt
        _print_text(terminal, ">", prompt if is_full else _excerpt(prompt, PROMPT_WIDTH, len(prompt)), is_full)


def _print_completion(terminal: Terminal, row: dict[str, Any], is_full: bool, place: int) -> None:
    terms = ", ".join(f"{name} {_shown(value)}" for name, value in row["rewards"].items())
    facts = [f"reward {_shown(row['reward'])}" + f" ({terms})" * bool(terms)]
    facts += [f"advantage {row['advantage']:+.2f}"] if row["advantage"] is not None else []
    facts += [f"{row['tokens']:,} tokens"] if row["tokens"] is not None else []
    facts += ["truncated"] * bool(row["truncated"])
    terminal.line(f"  {terminal.styled(', '.join(facts), DIM)}")
    if row["error"]:
        terminal.item("  error:", row["error"] if is_full else _excerpt(row["error"], TEXT_WIDTH, 0), RED)
    _print_text(terminal, "  |", row["text"] if is_full else _excerpt(row["text"], TEXT_WIDTH, place), is_full)
    for name, value in row["extras"].items() if is_full else ():
        terminal.line("    " + terminal.styled(f"{name}: {json.dumps(value, ensure_ascii=False, default=str)}", DIM))


def _print_text(terminal: Terminal, marker: str, text: str, is_full: bool) -> None:
    """Each line has the marker, so that a completion cannot pass for our own output."""
    if not is_full:
        terminal.item(marker, text if printable(text).strip() else "(empty)")
        return
    for line in text.split("\n"):
        terminal.line(f"  {terminal.styled(marker, DIM)} {printable(line.expandtabs(4))}")


def _excerpt(text: str, width: int, place: int) -> str:
    start = max(0, min(place - width // 3, len(text) - width))
    return "..." * bool(start) + " ".join(text[start : start + width].split()) + "..." * (start + width < len(text))


def _shown(value: float | None) -> str:
    return "none" if value is None else f"{value:.4g}"


def _steps(text: str) -> tuple[int | None, int | None]:
    found = re.fullmatch(r"(\d+)?(?:(:|-|\.\.)(\d+)?)?", text.strip())
    if not (found and (found[1] or found[3])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a step or a range, such as 12, 10:20 or 100:")
    first, last = (int(each) if each else None for each in (found[1], found[3] if found[2] else found[1]))
    if first is not None and last is not None and first > last:
        raise argparse.ArgumentTypeError(f"the range {text!r} ends before it begins")
    return first, last


def _number(text: str) -> float:
    try:
        if not math.isnan(value := float(text)):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number")
