"""`trainwire seed-bugs`. It tests each bug on a copy, and never changes the repositories."""

import argparse
import json
import sys
from pathlib import Path

from trainwire.cli.render import printable
from trainwire.errors import TrainwireError
from trainwire.training.repair.seeding import SeedingSettings, seed_bugs
from trainwire.training.settings import add_flags, load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repository", nargs="+", type=Path, help="folders of Python code whose tests pass under pytest")
    add_flags(parser, SeedingSettings)


def main(args: argparse.Namespace) -> int:
    (settings,) = load(args, SeedingSettings)
    named: dict[str, Path] = {}
    for folder in args.repository:
        if not folder.is_dir():
            raise TrainwireError(f"there is no folder {folder}")
        if (other := named.setdefault(folder.resolve().name, folder.resolve())) != folder.resolve():
            raise TrainwireError(f"{other} and {folder} have one name, which the bugs' ids begin with: rename one")
    total = 0
    for name, folder in named.items():
        before = total
        for row in seed_bugs(folder, settings):
            print(json.dumps(row), flush=True)
            total += 1
        print(printable(f"{name}: {total - before} bugs"), file=sys.stderr)
    return 0 if total else 1
