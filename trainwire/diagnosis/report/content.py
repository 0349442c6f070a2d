"""What a report says of one run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.evidence import IncidentEvidence, incident_evidence
from trainwire.diagnosis.log_excerpts import Excerpt, ReadPage, excerpts
from trainwire.history.changes import Change, changes
from trainwire.history.curves import Curves
from trainwire.history.facts import GoodRun
from trainwire.history.store import RunRecord
from trainwire.schemas import Diagnosis, Symptom
from trainwire.schemas.events import FAILED


@dataclass(frozen=True, kw_only=True)
class RunReport:
    """The answer, and what shows it."""

    title: str
    diagnosis: Diagnosis
    evidence: IncidentEvidence | None = None
    curves: Curves = field(default_factory=dict)
    excerpts: Sequence[Excerpt] = ()
    good_run: str = ""  # the script's last
    changes: Sequence[Change] = ()  # since then, likeliest cause first
    notices: Sequence[str] = ()


def run_report(
    title: str,
    diagnosis: Diagnosis,
    symptoms: Sequence[Symptom],
    catalogue: Catalogue,
    curves: Curves,
    read: ReadPage,
    *,
    since: float | None = None,
    compared: tuple[GoodRun | None, RunRecord] | None = None,
    notices: Sequence[str] = (),
) -> RunReport:
    """`since` is when the attempt began. `compared` is the script's last good run, and this one."""
    good, record = compared if compared and diagnosis.status in FAILED else (None, None)
    return RunReport(
        title=title,
        diagnosis=diagnosis,
        evidence=incident_evidence(diagnosis, symptoms, catalogue) if diagnosis.status in FAILED else None,
        curves=curves,
        excerpts=excerpts(diagnosis, read, since),
        good_run=good.run_id if good else "",
        changes=changes(good.facts, record.facts, record.failure) if good and record else (),
        notices=notices,
    )
