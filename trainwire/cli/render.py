"""A diagnosis, laid out for a terminal."""

import os
import re
import shutil
import textwrap
from collections.abc import Iterable
from typing import TextIO

from trainwire.diagnosis.wording import NOTE_HEADINGS, evidence_place, headline
from trainwire.schemas import Diagnosis, Evidence, Example, Note, RankedFault

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "1;31", "1;32", "1;33"
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """A log's text must not be able to drive the terminal that shows it."""
    return _CONTROL.sub(" ", text)


class Terminal:
    """Writes wrapped and coloured text to a stream."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._width = max(40, min(shutil.get_terminal_size((110, 24)).columns, 120))

    def styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{printable(text)}\x1b[0m" if self._colour else printable(text)

    def line(self, text: str = "") -> None:
        encoding = self._stream.encoding or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding), file=self._stream)

    def item(self, marker: str, text: str, style: str = DIM) -> None:
        width = max(30, self._width - len(marker) - 3)  # a marker may be a long path
        rows = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
        for number, row in enumerate(rows):
            lead = self.styled(marker, style) if number == 0 else " " * len(marker)
            self.line(f"  {lead} {row}" if marker else f"  {row}")

    def heading(self, text: str) -> None:
        self.line()
        self.line(self.styled(text, BOLD))

    def section(self, heading: str, texts: Iterable[str], numbered: bool = False) -> None:
        for number, text in enumerate(texts, 1):
            if number == 1:
                self.heading(heading)
            self.item(f"{number}." if numbered else "-", text)


def render(diagnosis: Diagnosis, title: str, stream: TextIO, verbose: bool = False) -> None:
    """The answer about this run comes first. `verbose` adds what the catalogue says of its fault in general."""
    page = Terminal(stream)
    colour = {"healthy": GREEN, "fault": RED}.get(diagnosis.status, YELLOW)
    page.line(f"{page.styled(f'{title}:', BOLD)} {page.styled(headline(diagnosis), colour)}")
    page.item("", diagnosis.summary)
    if diagnosis.fix:
        page.item("Fix:", diagnosis.fix, BOLD)
    if diagnosis.status == "unknown":
        _evidence(page, "Most worth reading", diagnosis.worth_reading)
        render_notes(page, diagnosis.notes)
        page.section("Leads", map(_mention, diagnosis.faults if verbose else ()))
    elif diagnosis.status == "fault":
        fault, *others = diagnosis.faults
        page.section("Examples", map(example_line, diagnosis.examples))
        _evidence(page, "Evidence", fault.evidence)
        render_notes(page, diagnosis.notes)
        least = 0.02 if verbose else 0.15
        page.section("Also possible", (_mention(f) for f in others if not f.caused_by and f.confidence > least))
        if verbose:
            page.section("What followed from it", (_mention(f) for f in others if f.caused_by))
            page.section("Usual causes", fault.root_causes)
            page.section("Checks", fault.checks)
            page.section("Fixes", fault.actions, numbered=True)
            page.section("Sources", fault.sources)
        else:
            page.line()
            page.line(page.styled(f"More causes, checks and fixes: trainwire faults {fault.id}", DIM))
    stream.flush()


def render_notes(page: Terminal, notes: list[Note]) -> None:
    for kind, heading in NOTE_HEADINGS.items():
        for number, note in enumerate(note for note in notes if note.kind == kind):
            if number == 0:
                page.heading(heading)
            page.item("-", note.text)
            details = [("at", note.place), ("when", note.condition), ("code", note.code)]
            for label, text in [*details, *(("see", url) for url in note.sources)]:
                if text:
                    page.item(f"  {label:<4}", text)


def example_line(example: Example) -> str:
    reward = None if example.reward is None else f"reward {example.reward:.4g}"
    step = None if example.step is None else f"step {example.step}"
    about = ", ".join(filter(None, [step, reward, example.note]))
    return f'{about}: "{example.text}"' if example.text else f"{about}: an empty reply"


def _evidence(page: Terminal, heading: str, items: list[Evidence]) -> None:
    page.heading(heading)
    width = max((len(evidence_place(item)) for item in items), default=0)
    for item in sorted(items, key=lambda item: (item.source or "", item.line or float("inf"))):
        page.item(f"{evidence_place(item):>{width}} |" if width else "-", item.text)


def _mention(fault: RankedFault) -> str:
    details = [fault.id] if fault.caused_by else [fault.id, f"{fault.confidence:.0%}"]
    places = [place for place in map(evidence_place, fault.evidence[:1]) if place]
    return f"{fault.title} ({', '.join(details + places)})"
