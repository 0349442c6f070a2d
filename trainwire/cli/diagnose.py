"""`trainwire diagnose FILE...`."""

import argparse
import json
import sys
from functools import partial

from trainwire.cli.annotations import NotesClient
from trainwire.cli.options import add_catalogue_option, chosen_catalogue
from trainwire.cli.render import printable, render
from trainwire.cli.report_file import add_report_options, as_json, is_html, write_report
from trainwire.diagnosis.log_query import read_page
from trainwire.diagnosis.readers.files import diagnose_files
from trainwire.diagnosis.readers.formats import is_dump
from trainwire.diagnosis.readers.log_copy import LogCopy
from trainwire.diagnosis.readers.opening import display_name
from trainwire.diagnosis.report.content import run_report
from trainwire.errors import TrainwireError
from trainwire.schemas.events import FAILED
from trainwire.settings import Settings

HEALTHY, FAULTY, UNREADABLE = 0, 1, 2

MAX_NAMED = 4  # files in a title


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a log, a metrics file or a run's folder; - or nothing reads standard input",
    )
    parser.add_argument("--json", action="store_true", help="print a JSON line for each file")
    parser.add_argument("--one-run", action="store_true", help="read the files as one job, such as its ranks")
    add_report_options(parser)
    add_catalogue_option(parser)
    parser.epilog = "Exit status: 0 for no failure, 1 for a fault or an unknown failure, 2 if a file is unreadable."


def main(args: argparse.Namespace) -> int:
    if not args.files and (sys.stdin is None or sys.stdin.isatty()):
        raise TrainwireError("name a log, or pipe one in: trainwire diagnose train.log")
    catalogue = chosen_catalogue(args)
    files = args.files or ["-"]
    worst, answers, reports = HEALTHY, [], []
    notes_client = NotesClient(Settings.load())
    is_one_run = args.one_run or (len(files) > 1 and all(map(is_dump, files)))  # no dump means much alone
    for group in [files] if is_one_run else [[file] for file in files]:
        copy = LogCopy() if is_html(args.report) else None
        outcome = diagnose_files(catalogue, group, copy)
        for message in [*outcome.errors, *(f"notice: {notice}" for notice in outcome.notices)]:
            print(f"trainwire: {printable(message)}", file=sys.stderr)
        if outcome.errors:
            worst = UNREADABLE
        if (diagnosis := outcome.diagnosis) is None:
            continue
        diagnosis = notes_client.annotate(diagnosis, outcome.symptoms)
        title = ", ".join(map(display_name, group[:MAX_NAMED]))
        title += f" and {len(group) - MAX_NAMED} more" if len(group) > MAX_NAMED else ""
        answers.append((title, diagnosis))
        if copy:
            read, notices = partial(read_page, copy.log()), [*outcome.errors, *outcome.notices]
            reports.append(
                run_report(title, diagnosis, outcome.symptoms, catalogue, outcome.curves, read, notices=notices)
            )
        if args.json:
            print(json.dumps(as_json(", ".join(group), diagnosis)), flush=True)
        else:
            print(end="\n" * (len(answers) > 1))
            render(diagnosis, title, sys.stdout, args.verbose)
        worst = max(worst, FAULTY if diagnosis.status in FAILED else HEALTHY)
    if notes_client.warning:
        print(f"trainwire: notice: {printable(notes_client.warning)}", file=sys.stderr)
    if args.report and answers:
        write_report(args.report, answers, lambda: reports)
    return worst
