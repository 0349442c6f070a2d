"""`trainwire watch PATH...`: follow the files of a job that was started some other way."""

import argparse
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from trainwire.cli.annotations import NotesClient
from trainwire.cli.options import add_catalogue_option, chosen_catalogue
from trainwire.cli.render import render
from trainwire.cli.report_file import add_report_options, as_json, write_report
from trainwire.common.console import warn, warn_once
from trainwire.diagnosis.catalogue import Catalogue
from trainwire.diagnosis.kept_logs import PackedLog
from trainwire.diagnosis.log_query import read_page
from trainwire.diagnosis.readers.log_copy import log_of_files
from trainwire.diagnosis.report.content import RunReport, run_report
from trainwire.errors import TrainwireError
from trainwire.launcher.watch import Watch, WatchedPaths, default_run_id, label
from trainwire.schemas import Diagnosis
from trainwire.schemas.events import FAILED
from trainwire.settings import Settings

POLL_S = 0.5
SETTLE_S = 2.0  # for which an answer must stand before it is shown: a traceback is written in pieces


def configure(parser: argparse.ArgumentParser) -> None:
    summary = "a log, a metrics file, a run's folder or a quoted pattern; it need not exist yet"
    parser.add_argument("paths", nargs="+", metavar="PATH", help=summary)
    parser.add_argument(
        "--run-id", metavar="ID", help="the run's name (default: TRAINWIRE_RUN_ID, or one made from the paths)"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON line for each answer")
    add_report_options(parser)
    add_catalogue_option(parser)
    parser.epilog = (
        "It runs until Ctrl-C or SIGTERM, and then reads the rest and prints the final answer. "
        "Exit status: 0 for no failure, 1 for a fault or an unknown failure, 2 if nothing could be read."
    )


def main(args: argparse.Namespace) -> int:
    if not all(args.paths):
        raise TrainwireError("a path is empty; is a shell variable unset?")
    with _stop_requests() as stops:
        settings, paths = Settings.load(), WatchedPaths(args.paths)
        run_id = args.run_id or os.environ.get("TRAINWIRE_RUN_ID") or default_run_id(paths)
        watch = Watch(paths, run_id, catalogue := chosen_catalogue(args), settings)
        output = _Output(args, watch, run_id, NotesClient(settings), paths, catalogue)
        warn(f"watching run {run_id}{'' if settings.brokers else ', with no stack'}; Ctrl-C ends it")
        try:
            is_last = False
            while not is_last:
                is_last = bool(stops)
                with closing(watch.poll(search=is_last)) as chunks:
                    for has_changed in chunks:
                        output.is_stale |= has_changed
                        if len(stops) > 1:
                            warn("stopped before the end of the files")
                            is_last = True
                            break
                if not stops:
                    output.update()
                    time.sleep(POLL_S)
        finally:
            final = watch.finish(is_hurried=len(stops) > 1)
    if not watch.has_read:
        raise TrainwireError(f"no log, metrics or rollouts were found in {', '.join(args.paths)}")
    output.show(final, is_final=True)
    return int(final.status in FAILED)


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """The first signal has the rest of the files read, the second cuts that short, and the third ends us at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        received.append(number)
        if len(received) > 1:
            signal.signal(number, signal.SIG_DFL)

    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is not signal.SIG_IGN]
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class _Output:
    """Shows an answer when the fault changes, and at the end."""

    def __init__(
        self,
        args: argparse.Namespace,
        watch: Watch,
        run_id: str,
        notes: NotesClient,
        paths: WatchedPaths,
        catalogue: Catalogue,
    ) -> None:
        self._paths, self._catalogue = paths, catalogue
        self.is_stale = False
        self._args, self._watch, self._run_id, self._notes = args, watch, run_id, notes
        self._shown: object = None
        self._latest: object = None
        self._latest_since = 0.0
        self._count = 0

    def update(self) -> None:
        if not self.is_stale and self._latest == self._shown:
            return
        diagnosis, self.is_stale = self._watch.diagnosis(), False
        fault = diagnosis.faults[0].id if diagnosis.status == "fault" else None
        answer = (fault, diagnosis.location, diagnosis.ranks) if diagnosis.status in FAILED else None
        if answer != self._latest:
            self._latest, self._latest_since = answer, time.monotonic()
        if answer != self._shown and time.monotonic() - self._latest_since >= SETTLE_S:
            self._shown = answer
            self.show(diagnosis)

    def show(self, diagnosis: Diagnosis, is_final: bool = False) -> None:
        diagnosis = self._notes.annotate(diagnosis, self._watch.engine.symptoms)
        try:
            if self._args.report:
                write_report(self._args.report, [(self._run_id, diagnosis)], partial(self._in_full, diagnosis))
        except TrainwireError as error:
            warn_once(("report", is_final), f"the report was not written: {error}")
        if self._args.json:
            print(json.dumps(as_json(self._run_id, diagnosis)), flush=True)
        else:
            print(end="\n" * (self._count > 0 or (is_final and sys.stdout.isatty())))
            when = "" if is_final else time.strftime("%H:%M:%S ")
            render(diagnosis, f"{when}run {self._run_id}", sys.stdout, self._args.verbose)
        self._count += 1

    def _in_full(self, diagnosis: Diagnosis) -> list[RunReport]:
        engine, log = self._watch.engine, PackedLog(())
        with suppress(TrainwireError):  # the files have gone
            log = log_of_files([label(found.path) for found in self._paths.search() if found.may_be_log])
        title, read = f"run {self._run_id}", partial(read_page, log)
        return [run_report(title, diagnosis, engine.symptoms, self._catalogue, engine.curves(), read)]
