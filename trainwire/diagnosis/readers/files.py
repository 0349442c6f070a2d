"""Diagnoses files and folders as one run."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from trainwire.diagnosis import stack_reports
from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.engine import DiagnosisEngine
from trainwire.diagnosis.model import MISMATCH
from trainwire.diagnosis.readers.folders import files_in, may_be_log
from trainwire.diagnosis.readers.formats import InputFile
from trainwire.diagnosis.readers.opening import EmptyFile, UnreadableFile, UnsupportedFile, display_name
from trainwire.diagnosis.readers.rollout_dumps import Dump, DumpReader, batches, by_run, identify, review
from trainwire.history.curves import Curves
from trainwire.schemas import Diagnosis, Evidence, Symptom

if TYPE_CHECKING:
    from trainwire.diagnosis.readers.flight_recorder import Dumps
    from trainwire.diagnosis.readers.history import MetricHistory, MetricRow
    from trainwire.diagnosis.readers.log_copy import LogCopy

MAX_NOTICES = 5  # for one file


@dataclass
class FileDiagnosis:
    """The diagnosis of a run's files, and what went wrong in reading them."""

    diagnosis: Diagnosis | None = None  # None if nothing could be read
    symptoms: list[Symptom] = field(default_factory=list)
    curves: Curves = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def diagnose_files(catalogue: Catalogue, names: Sequence[str], copy: LogCopy | None = None) -> FileDiagnosis:
    """`copy` gets the text of the logs."""
    run = _RunFiles(catalogue, names, copy)
    for name in dict.fromkeys(names):
        run.attempt(name, run.read_folder if name != "-" and os.path.isdir(name) else run.read_file)  # noqa: PTH112
    return run.finish()


def diagnose_metrics(catalogue: Catalogue, name: str) -> FileDiagnosis:
    """A file that was found, and has no log's name: if it holds no metrics, it may be a data set that quotes errors."""
    run = _RunFiles(catalogue)
    run.attempt(name, lambda name: run.read_file(name, may_be_log=False))
    return run.finish()


def diagnose_text(catalogue: Catalogue, name: str, text: str, copy: LogCopy | None = None) -> FileDiagnosis:
    """Pasted text, read as a file of that name would be."""
    run = _RunFiles(catalogue, copy=copy)
    run.attempt(name, lambda name: run.read_file(name, content=text.encode(errors="replace")))
    return run.finish()


class _RunFiles:
    def __init__(self, catalogue: Catalogue, names: Sequence[str] = (), copy: LogCopy | None = None) -> None:
        self._catalogue, self._names, self._copy = catalogue, names, copy
        self._engine = DiagnosisEngine(catalogue)
        self._outcome = FileDiagnosis()
        self._history: MetricHistory | None = None
        self._dumps: Dumps | None = None
        self._opened: set[str] = set()
        self._read = 0
        self._in_folder = False
        self._empty: list[str] = []
        self._logs_with_symptoms: list[str] = []  # the first two logs that show a symptom
        self._symptoms = 0
        self._rollouts: list[Dump] = []  # read last, in the order of their steps

    def attempt(self, name: str, read: Callable[[str], None]) -> None:
        try:
            read(name)
        except UnreadableFile as error:
            (self._empty if isinstance(error, EmptyFile) else self._outcome.errors).append(
                f"{display_name(name)}: {error}"
            )
            if self._history:
                self._history.forget(display_name(name))

    def read_folder(self, folder: str) -> None:
        def unlisted(error: OSError) -> None:
            self._outcome.errors.append(f"{display_name(error.filename)}: cannot be listed: {error.strerror}")

        def read(name: str) -> None:
            with suppress(EmptyFile, UnsupportedFile):
                self.read_file(name, may_be_log(name))

        before, dumps, self._in_folder = self._read, dict[str, Dump](), True
        for name in files_in(folder, unlisted, dumps):
            self.attempt(name, read)
        self._rollouts += [dump for dump in dumps.values() if not dump.is_subset]
        if self._read == before and not dumps:
            raise EmptyFile("holds no log and no metrics file that could be read; name the log itself")

    def read_file(self, name: str, may_be_log: bool = True, content: bytes | None = None) -> None:
        if not name:
            raise UnreadableFile("the file's name is empty; is a shell variable unset?")
        if (path := os.path.abspath(name) if name != "-" else name) in self._opened:  # noqa: PTH100
            return
        self._opened.add(path)
        if may_be_log and content is None and (dump := identify(name, is_named=True)):
            self._rollouts.append(dump)
            return
        label, notices, rows, has_text = display_name(name), list[str](), 0, False

        def notify(notice: str) -> None:
            if len(notices) < MAX_NOTICES:
                notices.append(f"{label}: {notice}")

        def keep(row: MetricRow) -> None:
            nonlocal rows
            rows += 1
            # A run that resumes starts another event file in the same folder.
            self._rows().add(label, str(Path(path).parent) if source.kind == "events" else path, row)

        def blocks() -> Iterator[bytes]:
            nonlocal has_text
            for block in self._copy.of(label, source.blocks()) if self._copy else source.blocks():
                has_text = has_text or not block.isspace()
                yield block

        source = InputFile(name, notify, keep, may_be_log, content)
        try:
            changed = bool(self._engine.read_all(label, blocks()))
        finally:
            self._outcome.notices += notices if may_be_log or rows else []
        if source.trace:
            from trainwire.diagnosis.readers.flight_recorder import Dumps

            self._dumps = self._dumps or Dumps()
            self._dumps.add(label, source.trace)
        elif not (rows or has_text or changed or source.has_headings):
            raise EmptyFile("holds no text and no metric that the detectors know, such as a loss or a reward")
        self._read += 1
        if changed and len(self._logs_with_symptoms) < 2:
            before, self._symptoms = self._symptoms, len(self._engine.diagnosis().symptom_ids)
            self._logs_with_symptoms += [label] * (self._symptoms > before)

    def _read_rollouts(self, stream: str, dumps: list[Dump]) -> None:
        """A crash leaves a file half written, so one that cannot be read is an error only if nothing else can."""
        problems, count = list[str](), Counter[str]()

        def report(path: str, problem: str) -> None:
            count["problems"] += 1
            if len(problems) < MAX_NOTICES:
                problems.append(f"{display_name(path)}: {problem}")

        self._engine.open(stream, Path(stream).name)
        for batch in batches(DumpReader(report).read(dumps)):
            review(self._engine, stream, batch)
            count["rollouts"] += len(batch)
        if more := count["problems"] - len(problems):
            problems.append(f"{stream}: {more:,} more lines or files of rollouts could not be read")
        self._empty += problems or [f"{stream}: holds no rollouts"] * (not count["rollouts"])
        self._read += bool(count["rollouts"])

    def _rows(self) -> MetricHistory:
        if self._history is None:
            from trainwire.diagnosis.readers.history import MetricHistory

            self._history = MetricHistory()
        return self._history

    def finish(self) -> FileDiagnosis:
        outcome = self._outcome
        for folder, dumps in by_run({os.path.realpath(dump.path): dump for dump in self._rollouts}.values()).items():
            self._read_rollouts(display_name(folder), dumps)
        (outcome.notices if self._read else outcome.errors).extend(self._empty)
        try:
            outcome.diagnosis = self._diagnosis() if self._read else None
            outcome.symptoms, outcome.curves = self._engine.symptoms, self._engine.curves()
        finally:
            if self._history:
                self._history.close()
        return outcome

    def _diagnosis(self) -> Diagnosis:
        if self._dumps and (report := self._dumps.report()):
            self._engine.read(stack_reports.STREAM, report)
        elif self._dumps and not self._outcome.errors:
            self._outcome.notices.append("in the flight-recorder dumps, every collective has finished")
        if self._history:
            self._history.measure(self._engine)
        if self._history or self._rollouts:
            self._engine.close()
        diagnosis = self._engine.diagnosis()
        if self._names and diagnosis.faults and diagnosis.faults[0].id == MISMATCH:  # its cause is a setting
            from trainwire.diagnosis.readers.facts import facts_of

            diagnosis = self._engine.diagnosis(facts=facts_of(self._names[0]))
        faults = [replace(fault, evidence=self._placed(fault.evidence)) for fault in diagnosis.faults]
        return replace(diagnosis, faults=faults, worth_reading=self._placed(diagnosis.worth_reading))

    def _placed(self, evidence: list[Evidence]) -> list[Evidence]:
        """Among several files a line needs its file's name, even if only one of them shows anything."""
        several = self._in_folder or len(self._opened) > 1
        if several and len(self._logs_with_symptoms) == 1:
            evidence = [replace(item, source=self._logs_with_symptoms[0]) if item.line else item for item in evidence]
        return self._history.located(evidence, several) if self._history else evidence
