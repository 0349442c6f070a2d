"""`--report FILE`: a diagnosis as JSON, Markdown or HTML."""

import argparse
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainwire.cli.render import example_line, printable
from trainwire.common.atomic import atomic_write
from trainwire.diagnosis.wording import evidence_place, headline
from trainwire.schemas import Diagnosis
from trainwire.schemas.plain import plain

if TYPE_CHECKING:
    from trainwire.diagnosis.report.content import RunReport

FIELDS = ("status", "summary", "fix", "location", "ranks", "examples", "faults", "worth_reading", "notes")


def add_report_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", type=_report_path, metavar="FILE", help="write the diagnosis to a .json, .md or .html file"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="also show the usual causes, checks and fixes")


def _report_path(name: str) -> Path:
    """Checked before the job starts, and not after it has run for a day."""
    path = Path(name).absolute()
    if path.suffix.lower() not in (".json", ".md", ".html"):
        raise argparse.ArgumentTypeError(f"{name} must end in .json, .md or .html")
    if not path.parent.is_dir() or path.is_dir():
        raise argparse.ArgumentTypeError(f"{name} must be a file in a folder that exists")
    return path


def as_json(source: str, diagnosis: Diagnosis) -> dict[str, Any]:
    return {"source": source, **{name: plain(getattr(diagnosis, name)) for name in FIELDS}}


def is_html(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".html"


def write_report(
    path: Path, answers: Sequence[tuple[str, Diagnosis]], in_full: "Callable[[], Sequence[RunReport]]"
) -> None:
    """Each answer is a source and its diagnosis. Several make a JSON list. Only HTML needs them `in_full`."""
    if is_html(path):
        from trainwire.diagnosis.report.page import render_html

        text = render_html(in_full()).rstrip()
    elif path.suffix.lower() == ".json":
        records = [as_json(*each) for each in answers]
        text = json.dumps(records[0] if len(records) == 1 else records, indent=2)
    else:
        text = "\n\n".join(block for each in answers for block in _markdown(*each))
    with atomic_write(path) as file:
        file.write(f"{text}\n".encode(errors="replace"))


def _markdown(source: str, diagnosis: Diagnosis) -> Iterator[str]:
    yield f"# {_escaped(source)}: {_escaped(headline(diagnosis))}"
    yield _escaped(diagnosis.summary)
    if diagnosis.fix:
        yield f"**Fix:** {_escaped(diagnosis.fix)}"
    if place := diagnosis.location:
        yield f"**Location:** {_escaped(':'.join(map(str, filter(None, [place.file, place.line]))))}"
    if diagnosis.examples:
        yield "## Examples"
        yield "\n".join(f"    {printable(example_line(example))}" for example in diagnosis.examples)
    top = diagnosis.faults[0] if diagnosis.status == "fault" else None
    if evidence := top.evidence if top else diagnosis.worth_reading:
        yield "## Evidence"
        yield "\n".join(f"    {printable(f'{evidence_place(item)} | {item.text}')}" for item in evidence)
    sections = {"Notes": [" ".join(filter(None, [note.text, note.place])) for note in diagnosis.notes]}
    if top:
        sections |= {"Usual causes": top.root_causes, "Checks": top.checks, "Other fixes": top.actions}
    for heading, texts in sections.items():
        if texts:
            yield f"## {heading}"
            yield "\n".join(f"- {_escaped(text)}" for text in texts)


def _escaped(text: str) -> str:
    """A log's text must not become a link, an image or HTML. Code spans show their content as text already."""
    parts = re.split(r"((?<!`)`[^`]+`(?!`))", printable(text))
    return "".join(
        part if odd % 2 else re.sub(r"[\\`*_\[\]<>&#|~$]", r"\\\g<0>", part) for odd, part in enumerate(parts)
    )
