"""`trainwire run -- CMD...`: run a command as it is, say why if it fails, and with `--fix` apply playbooks."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainwire.cli.annotations import NotesClient
from trainwire.cli.render import printable, render
from trainwire.cli.report_file import add_report_options, write_report
from trainwire.diagnosis.model import PREEMPTED
from trainwire.errors import TrainwireError
from trainwire.launcher.control_server import ControlServer
from trainwire.launcher.monitor import LocalDiagnoser
from trainwire.launcher.process import CannotStart
from trainwire.launcher.slurm import SlurmJob
from trainwire.launcher.supervisor import Attempt, RunContext, RunOutcome
from trainwire.redact import redact
from trainwire.schemas import Diagnosis
from trainwire.settings import Settings

if TYPE_CHECKING:
    from trainwire.diagnosis.report.content import RunReport

_RESTART_OPTIONS = ("resume_with", "checkpoint_budget")


def configure(parser: argparse.ArgumentParser) -> None:
    options = "[-h] [--run-id ID] [--fix MODE] [OPTION]..."
    parser.usage = f"%(prog)s {options} -- CMD..."
    parser.add_argument(
        "--run-id", metavar="ID", help="the run's name (default: TRAINWIRE_RUN_ID, Slurm's job id, or a new one)"
    )
    parser.add_argument(
        "--fix",
        choices=("advise", "approve", "auto"),
        metavar="MODE",
        help="apply playbooks to faults: advise (only say how), approve (once a person agrees) or auto",
    )
    parser.add_argument(
        "--param",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a value that replaces {NAME} in CMD, and that a playbook may change",
    )
    parser.add_argument(
        "--resume-with",
        type=_arguments,
        metavar="ARGS",
        help="arguments to add when the job is restarted, as in --resume-with='--resume {checkpoint}'",
    )
    parser.add_argument(
        "--checkpoint-budget",
        type=_gibibytes,
        metavar="GIB",
        help="the disk space for copies of the job's checkpoints (default: 20)",
    )
    parser.add_argument(
        "--nodes",
        type=_count,
        metavar="N",
        help="how many `trainwire run` form this run (default: from torchrun's or accelerate's flags, or srun's tasks)",
    )
    parser.add_argument(
        "--requeue", type=_count, metavar="N", help="under Slurm, requeue the job at its time limit, up to N times"
    )
    parser.add_argument("--dry-run", action="store_true", help="run the job and ask the gate, but change nothing")
    add_report_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="CMD", help="the command and its arguments")


def main(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise TrainwireError("no command to run: give one, as in `trainwire run -- python train.py`")
    mode = args.fix or ("advise" if args.param or args.dry_run or args.resume_with is not None else None)
    _fill_closed_streams()
    try:
        restarts = {name: value for name in _RESTART_OPTIONS if (value := getattr(args, name)) is not None}
        outcome = run_job(command, args.param, mode, args.run_id, args.dry_run, args.nodes, **restarts)
    except CannotStart as error:
        print(f"trainwire: {error}", file=sys.stderr)
        unstarted = Diagnosis(run_id=args.run_id or "", status="unknown", faults=[], summary=redact(str(error)))
        for warning in _write_report(args.report, unstarted):
            print(f"trainwire: {warning}", file=sys.stderr)
        return error.exit.status

    # Even if the report fails, the exit status is the job's.
    diagnosis = outcome.diagnosis or outcome.final
    if outcome.diagnosis and not outcome.is_of_all_nodes:  # the stack's has its notes
        with suppress(Exception):  # notes are optional
            diagnosis = NotesClient(Settings.load()).annotate(outcome.diagnosis, outcome.symptoms)
    warnings = [*outcome.warnings, *_write_report(args.report, diagnosis, outcome)]
    shown = diagnosis if outcome.diagnosis or args.verbose else None
    slurm = SlurmJob.find(os.environ)
    if slurm and slurm.task and shown and outcome.is_of_all_nodes:  # srun merges the output, and task 0 shows it whole
        warnings, shown = [f"run {outcome.run_id}: {printable(shown.summary)}", *warnings], None
    if slurm and args.requeue and not slurm.task and outcome.slurm_end and outcome.slurm_end.is_time_limit:
        warnings.append(_requeue(slurm, args.requeue, outcome))
    with suppress(OSError):
        if outcome.mid_line and (shown or warnings or outcome.stop):
            print(file=sys.stderr)
        if outcome.stop:
            print(f"trainwire: run {outcome.run_id} was stopped by {outcome.stop.signal.name}", file=sys.stderr)
        if shown:
            try:
                render(
                    shown, f"run {outcome.run_id}" + f", on {shown.host}" * bool(shown.host), sys.stderr, args.verbose
                )
            except Exception as error:
                warnings.append(f"the diagnosis could not be shown: {error!r}")
        for warning in warnings:
            print(f"trainwire: {warning}", file=sys.stderr)
        sys.stderr.flush()
    # Not a return: a failed flush at exit would turn the status into 120.
    os._exit(outcome.exit.reraise())


def run_job(
    command: Sequence[str],
    parameters: Sequence[str],
    mode: str | None,
    run_id: str | None,
    dry_run: bool = False,
    nodes: int | None = None,
    **restarts: Any,
) -> RunOutcome:
    """The outcome of the job's last attempt. Takes over this process's signals. Raises CannotStart."""
    with closing(RunContext(run_id, command, nodes)) as context:
        if mode is None:
            return Attempt(context, command, LocalDiagnoser(), ControlServer()).wait()
        # Imported here, so that a job that is only watched starts sooner.
        from trainwire.remediation.command import JobCommand, parse_parameters
        from trainwire.remediation.controller import RemediationController
        from trainwire.remediation.job import RestartOptions

        job, options = JobCommand(command, parse_parameters(parameters)), RestartOptions(**restarts)
        with closing(RemediationController(context, job, options, mode, dry_run)) as controller:
            return controller.run()


def _requeue(job: SlurmJob, limit: int, outcome: RunOutcome) -> str:
    """Returns what to tell the user."""
    fault = outcome.final.faults[0] if outcome.final and outcome.final.status == "fault" else None
    if fault and fault.id != PREEMPTED:
        return f"job {job.id} is not requeued, because it had a fault before its time limit ({fault.id})"
    if job.restarts >= limit:
        return f"job {job.id} is not requeued, because it has had all {limit} restarts that --requeue allows"
    try:
        job.requeue()
    except TrainwireError as error:
        return f"job {job.id} is not requeued: {error}"
    return f"job {job.id} is requeued ({job.restarts + 1} of {limit})"


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r}")
    return int(text)


def _arguments(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of arguments: {str(error).lower()}") from None


def _gibibytes(text: str) -> int:
    with suppress(ValueError, OverflowError):
        if float(text) >= 0:
            return int(float(text) * 2**30)
    raise argparse.ArgumentTypeError(f"expected a number of GiB, such as 50 or 0.5, not {text!r}")


def _write_report(path: Path | None, diagnosis: Diagnosis | None, outcome: RunOutcome | None = None) -> list[str]:
    """Returns a warning if it cannot."""
    if path is None:
        return []
    failed = Diagnosis(run_id="", status="inconclusive", faults=[], summary="The diagnosis had an internal error.")
    diagnosis = diagnosis or failed
    try:
        write_report(path, [(diagnosis.run_id, diagnosis)], partial(_in_full, diagnosis, outcome))
    except Exception as error:
        return [f"the report was not written: {error}"]
    return []


def _in_full(diagnosis: Diagnosis, outcome: RunOutcome | None) -> "list[RunReport]":
    # Imported here, so that the job starts sooner.
    from trainwire.cli.run_states import StackApi
    from trainwire.diagnosis.catalogue import load_catalogue, user_paths
    from trainwire.diagnosis.kept_logs import log_of_run
    from trainwire.diagnosis.log_query import read_page
    from trainwire.diagnosis.past_runs import PastRuns
    from trainwire.diagnosis.report.content import RunReport, run_report

    if outcome is None or (record := outcome.record) is None:
        return [RunReport(title=f"run {diagnosis.run_id}", diagnosis=diagnosis)]
    settings, catalogue = Settings.load(), load_catalogue()
    with suppress(TrainwireError, OSError):  # the diagnosis has warned of it
        catalogue = load_catalogue(user_paths(settings.home))
    compared = PastRuns(settings.home, catalogue).last_good(record.facts, record.start_ts), record
    shown = f"run {outcome.run_id}", diagnosis, outcome.symptoms, catalogue, record.curves
    report = partial(run_report, *shown, compared=compared)
    if outcome.is_of_all_nodes and settings.api:  # its evidence may be another node's
        with suppress(TrainwireError):
            return [report(partial(StackApi(settings).log_page, outcome.run_id))]
    return [report(partial(read_page, log_of_run(settings.home, outcome.run_id)), since=record.start_ts)]


def _fill_closed_streams() -> None:
    """After `>&-`, the next file that we opened would become the job's output."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    sys.stderr = sys.stderr or os.fdopen(2, "w")
