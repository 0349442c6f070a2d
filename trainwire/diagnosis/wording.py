"""Words for a diagnosis that the terminal and the reports share."""

from trainwire.schemas import Diagnosis, Evidence

NOTE_HEADINGS = {
    "history": "In other runs",
    "raise_site": "Where it was raised",
    "setting": "Settings to look at",
    "docs": "In the documentation",
}
_HEADLINES = {
    "healthy": "no fault found",
    "inconclusive": "inconclusive",
    "unknown": "something failed, and the cause is unknown",
}


def headline(diagnosis: Diagnosis) -> str:
    if diagnosis.status == "fault":
        fault = diagnosis.faults[0]
        return f"{fault.title} ({fault.id}, confidence {fault.confidence:.0%})"
    return _HEADLINES[diagnosis.status]


def evidence_place(item: Evidence) -> str:
    if item.source:
        return f"{item.source}:{item.line}" if item.line else item.source
    return f"line {item.line}" if item.line else ""
