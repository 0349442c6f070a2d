"""`trainwire skill [FOLDER]`."""

import argparse
from importlib.resources import files
from pathlib import Path

from trainwire.common.atomic import atomic_write


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "the agent's folder of skills, such as .claude/skills (default: print it)"
    parser.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help=summary)


def main(args: argparse.Namespace) -> int:
    text = files(__package__).joinpath("assets", "SKILL.md").read_text()
    if args.folder is None:
        print(text, end="")
        return 0
    path = args.folder.expanduser() / "trainwire" / "SKILL.md"
    with atomic_write(path) as file:
        file.write(text.encode())
    print(f"Wrote {path}")
    return 0
