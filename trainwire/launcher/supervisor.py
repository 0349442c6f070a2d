"""Runs a command as it would run alone, and watches it.

    trainwire run ─ reaper ─ job ─ ...        the reaper knows which processes are the job's
        │ main thread      signals → job
        │ OutputTee        job's output → ours, and → workers
        │ SystemMonitor    system metrics → workers
        │ RankMonitor      reports on the job's stacks → workers
        │ ControlServer    SDK messages → the diagnosis worker
        │ FactsCollector   what the job runs with → Kafka, the diagnosis and the run's record
        │ JobFollower      the job's TensorBoard files and rollouts → the diagnosis worker → Kafka
        │ NodeGroup        the other nodes of the run, and the stack's diagnosis of all
        │ OutputWorker     one → Kafka, one → diagnosis

The job blocks only on a tee, and a tee only on the reader of our output.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trainwire.common.console import warn
from trainwire.diagnosis import stack_reports
from trainwire.errors import TrainwireError
from trainwire.history.facts import RunFacts
from trainwire.history.store import RunRecord, RunStore
from trainwire.launcher.control_server import ControlServer
from trainwire.launcher.facts_collector import FactsCollector
from trainwire.launcher.job_files import JobFiles, JobFollower
from trainwire.launcher.monitor import REMARKS, LocalDiagnoser
from trainwire.launcher.node_layout import find_layout
from trainwire.launcher.nodes import NodeGroup
from trainwire.launcher.output import OutputWorker, open_tees
from trainwire.launcher.process import CannotStart, Exit, JobProcess
from trainwire.launcher.rank_monitor import RankMonitor
from trainwire.launcher.reaper import descendants, killed_message, names, send
from trainwire.launcher.recorder import FlightRecorder
from trainwire.launcher.run_lock import RunLock
from trainwire.launcher.signals import STOPPING, GroupSignalProbe, Signals, StopRequest
from trainwire.launcher.slurm import SlurmEnd, SlurmJob
from trainwire.launcher.system_metrics import Cgroup, SystemMonitor
from trainwire.schemas import Diagnosis, Symptom
from trainwire.schemas.events import FAILED, PROGRESS_METRICS, STOPPED_OUTPUT, outcome_of
from trainwire.sdk.channels import LogChannel
from trainwire.sdk.run import Run, new_run_id, start_command
from trainwire.settings import Settings

SEND_INTERVAL_S, DIAGNOSE_INTERVAL_S = 0.02, 1.0  # output is batched, as each step has a fixed cost
FLUSH_TIMEOUT_S = 2.0  # for the reader of our last output, once we have been told to stop
KILL_TIMEOUT_S = 10.0  # between our SIGTERM and our SIGKILL
HANGS = ("training-hang", "collective-mismatch")  # such a job may never end, nor may its progress bar's line
NODES_TIMEOUT_S = 5.0  # for the diagnosis of all nodes, once we have been told to stop
MESSAGE_OVERHEAD = 1000  # bytes that queued metrics take besides their text


class RunContext:
    """What all attempts of one `trainwire run` share. Create it in the main thread."""

    def __init__(self, run_id: str | None, command: Sequence[str], nodes: int | None = None) -> None:
        self.warnings: list[str] = []  # about Trainwire itself; printed after the job's output
        self.layout, self.slurm = find_layout(command, os.environ, nodes), SlurmJob.find(os.environ)
        given = run_id or os.environ.get("TRAINWIRE_RUN_ID")
        with suppress(OSError):  # no folder for temporary files
            given = given or (self.slurm.run_id(self.layout.count) if self.slurm else None)
        self.run_id, self.is_named = given or new_run_id(), bool(given)
        try:
            self.settings = Settings.load()
        except (TrainwireError, RuntimeError) as error:  # the second: a user with no home folder
            self.settings = Settings(home=Path(os.devnull))
            self.warnings.append(f"nothing was sent: {error}")
        self.signals = Signals(expects_repeats=self.slurm is not None)
        self.lock = RunLock(given if self.layout.count == 1 else None, self.settings.home)
        has_group = self.layout.count > 1 and self.is_named and self.settings.brokers
        self.nodes = NodeGroup(self.run_id, self.layout, self.settings) if has_group else None
        for clash in self.lock.new_clashes():
            warn(clash)

    def why_alone(self) -> str | None:
        """Why this node does not hear all the others."""
        count = self.layout.count
        if count > 1 and not self.is_named:
            return f"its {count} nodes need the same --run-id"
        if self.nodes is None:
            return f"its {count} nodes need a stack (`trainwire up --listen`)" if count > 1 else None
        if not self.nodes.is_connected:
            return "Kafka is unavailable, so the other nodes cannot be reached"
        if self.nodes.missing:
            return (
                f"{self.nodes.missing} of its {count} nodes did not join run {self.run_id}: each needs `trainwire run` "
                "with this run id and stack (if this job is on its own, give `--nodes 1`)"
            )
        return None

    def close(self) -> None:
        self.lock.close()
        if self.nodes:
            self.nodes.close()


@dataclass(frozen=True)
class RunOutcome:
    """How an attempt ended, and what to tell the user."""

    run_id: str
    exit: Exit
    diagnosis: Diagnosis | None  # None if there is nothing to report
    symptoms: list[Symptom]  # that the diagnosis was ranked from
    warnings: list[str]
    mid_line: bool  # the job left standard error without a final line feed
    stop: StopRequest | None  # the signal to us that ended the job
    final: Diagnosis | None = None  # whatever its status; None if the diagnosis itself failed
    is_of_all_nodes: bool = False  # the diagnosis is the stack's, which the other nodes have too
    slurm_end: SlurmEnd | None = None
    record: RunRecord | None = None


class Attempt:
    """One start of the job. Call `poll` until `outcome` is set, or `wait`."""

    def __init__(
        self,
        context: RunContext,
        command: Sequence[str],
        diagnoser: LocalDiagnoser,
        control: ControlServer,
        env: Mapping[str, str] | None = None,
        tick: float | None = None,
    ) -> None:
        """Takes over this process's signals and starts the job, or raises CannotStart.

        With a `tick`, `poll` returns and the output is diagnosed that often.
        """
        sys.setswitchinterval(0.0005)  # so that a busy worker does not keep the GIL from the tees
        self._context, self._diagnoser, self._control, self._tick = context, diagnoser, control, tick
        self._signals, self._warnings = context.signals, context.warnings
        self._signals.capture()
        self.since = time.time()
        self.outcome: RunOutcome | None = None
        self._stopping: float | None = None  # when we began to end the job
        self._killed: dict[int, str] = {}
        self._diagnosing = OutputWorker("diagnosis", diagnoser, tick or DIAGNOSE_INTERVAL_S, self._warnings)
        self._workers = [self._diagnosing]
        self._sender = None
        if context.settings.brokers:
            run = start_command(command, context.run_id, settings=context.settings, since=self.since)
            self._sender = _KafkaSender(run, self._warnings)
            self._workers.insert(0, self._sender.worker)
            warn(f"run {context.run_id}")
        if control.error:
            self._warnings.append(f"values given to `run.log` were not diagnosed here: {control.error}")
        self._system = SystemMonitor(Cgroup(), self._warnings)
        self._ranks = RankMonitor(self._system, self._warnings)
        self._recorder = FlightRecorder(context.settings.home, context.run_id, self.since)
        self._collector = FactsCollector(command, self._warnings)
        host, lock = socket.gethostname(), context.lock.name
        self._record = RunRecord(run_id=context.run_id, start_ts=self.since, host=host, pid=os.getpid(), launcher=lock)
        self._recording = threading.Lock()
        self._outputs = open_tees(self._on_output)
        self._tees = list(dict.fromkeys(self._outputs.values()))
        try:
            inlets = {fd: tee.inlet for fd, tee in self._outputs.items()}
            self._job = JobProcess(command, self._environment(env or {}), inlets, self._signals.ignored)
        except CannotStart as error:
            if self._sender:
                self._sender.run.finish(error.exit.code)
            self._system.close()
            self._ranks.close()
            self._collector.close()
            control.close()
            raise
        for tee in self._tees:
            tee.start()
        if self._sender:
            self._sender.worker.start()
        home, on_fault = context.settings.home, (self._announce_own, self._remember_fault)
        load = partial(diagnoser.load, context.run_id, self.since, home, *on_fault, self._warnings)
        self._diagnosing.start(load)
        control.start(lambda message: self._on_sdk_call(partial(diagnoser.on_message, message)), self._on_metrics)
        self._system.start(self._job, self._on_system_metrics)
        self._ranks.start(self._job.reaper, self._on_stacks)
        self._collector.start(self._on_facts)
        reported = self._collector.event_files, self._collector.dump_folders
        files = JobFiles(*reported, lambda: {self._job.pid, *self._system.pids}, self.since)
        sent_to = self._sender.run if self._sender else None
        self._events = JobFollower(files, diagnoser, self._diagnosing, sent_to, self._warnings)
        self._events.start(self._note_progress)
        if context.nodes:
            context.nodes.begin(self.since, self._system.note_progress, self._announce)
        self._probe = GroupSignalProbe()

    @property
    def has_succeeded(self) -> bool:
        """Whether the job exited with 0 by itself. That is known before its `outcome`."""
        return self._job.exit == Exit(0) and not self._stopping

    @property
    def facts(self) -> RunFacts:
        return self._collector.facts

    @property
    def pids(self) -> list[int]:
        return descendants(self._job.reaper)

    def after_output(self, call: Callable[[], object]) -> None:
        """Make this call in the diagnosis thread, once it has read the output so far. It may never be made."""
        if all(tee.catch_up(FLUSH_TIMEOUT_S) for tee in self._tees):
            self._diagnosing.call(call)

    def poll(self) -> None:
        """Handle the next signal or change of the job's state, or return after a tick."""
        received = self._signals.forward(self._job, self._probe, self._tick)
        if signal.SIGCONT in received:
            self._system.note_progress()  # time spent stopped by Ctrl-Z is not a hang
        # On SIGCONT too, as a stopped job is not told when the window changes.
        if received & {signal.SIGCONT, signal.SIGWINCH} and [tee for tee in self._tees if tee.resize()]:
            # The terminal has told the job's processes already, but they may have read the size before we set it.
            os.killpg(0, signal.SIGWINCH)
        self._send_remarks()
        if self._job.is_over:
            self.outcome = self._finish()

    def wait(self) -> RunOutcome:
        while self.outcome is None:
            self.poll()
        return self.outcome

    def expect_stop(self) -> None:
        """We cause the job's output from now on, and its exit status, so they are not diagnosed."""
        if self._job.exit is None and self.outcome is None and not self._stopping:
            self._stopping = time.time()
            self._events.abandon()

    def stop(self, why: str) -> None:
        """End the job if it still runs."""
        if self._job.exit is None and self.outcome is None:
            self.expect_stop()
            self._killed = names(descendants(self._job.reaper))
            send([self._job.pid], signal.SIGTERM, signal.SIGCONT)
            deadline = time.monotonic() + KILL_TIMEOUT_S
            while self.outcome is None:
                if time.monotonic() > deadline and self._job.exit is None:
                    send(descendants(self._job.reaper), signal.SIGKILL)
                self.poll()
            self.warn(killed_message(self._killed, why))
        self.wait()

    def kill_leftovers(self, why: str) -> None:
        """Kill the processes that an ended job left, which may still hold its port or its GPU."""
        if killed := self._job.kill_leftovers():
            self.warn(killed_message(killed, why))

    def warn(self, message: str) -> None:
        """Print a line at once, even in the middle of a progress bar."""
        if not self._outputs[2].at_line_start:
            self._outputs[2].tail += b"\n"
            with suppress(OSError):
                os.write(2, b"\n")
        warn(message)

    def _environment(self, extra: Mapping[str, str]) -> dict[str, str]:
        # In a pipe Python would buffer its output for minutes, and lose it if the job were killed.
        env = {} if self._outputs[1].is_terminal else {"PYTHONUNBUFFERED": "1"}
        env |= {**os.environ, **self._control.environment, **self._ranks.environment}
        env |= {**self._recorder.environment, **extra}
        env |= self._collector.environment(env)
        env |= {"TRAINWIRE_RUN_ID": self._context.run_id, "TRAINWIRE_SINCE": repr(self.since)}
        if self._system.progress_file:
            env["TRAINWIRE_PROGRESS_FILE"] = str(self._system.progress_file)
        return env

    def _note_progress(self) -> None:
        self._system.note_progress()
        if self._context.nodes and not (self._stopping or self._signals.is_stopping):
            self._context.nodes.activity += 1

    def _on_output(self, stream: str, data: bytes) -> None:
        self._note_progress()
        if not self._stopping:
            for worker in self._workers:
                worker.buffer.put(stream, data)
        elif self._sender:
            self._sender.worker.buffer.put(STOPPED_OUTPUT, data)

    def _send_remarks(self) -> None:
        while self._sender and self._diagnoser.remarks:
            self._sender.worker.buffer.put(REMARKS, f"{self._diagnoser.remarks.popleft()}\n".encode())

    def _on_system_metrics(self, values: dict[str, float]) -> None:
        if self._stopping or self._signals.is_stopping:  # what a hung job prints as it stops is not a recovery
            values = {name: value for name, value in values.items() if name not in PROGRESS_METRICS}
        for worker in self._workers:
            worker.put_system_metrics(values)

    def _on_stacks(self, lines: list[str]) -> None:
        if not (self._stopping or self._signals.is_stopping):
            for worker in self._workers:
                worker.buffer.put(stack_reports.STREAM, "\n".join([*lines, ""]).encode(errors="replace"))

    def _on_metrics(self, stream: str, texts: list[bytes]) -> None:
        call = partial(self._diagnoser.on_metric_messages, stream, texts, time.time())
        self._on_sdk_call(call, MESSAGE_OVERHEAD + sum(map(len, texts)))

    def _on_sdk_call(self, call: Callable[[], None], size: int = 0) -> None:
        self._note_progress()
        if not self._stopping:
            self._diagnosing.call(call, size)

    def _on_facts(self, facts: RunFacts) -> None:
        self._diagnoser.facts = facts
        if self._sender:
            self._sender.run.report_facts(facts, at_once=True)
        with suppress(TrainwireError):  # reported when the final record fails too
            self._update_record(partial(replace, facts=facts))

    def _remember_fault(self, diagnosis: Diagnosis | None) -> None:
        with suppress(TrainwireError):
            self._update_record(partial(self._diagnoser.completed, diagnosis=diagnosis))

    def _update_record(self, change: Callable[[RunRecord], RunRecord]) -> None:
        with self._recording:
            if self._record.status == "running":  # a thread that timed out may still be at work
                self._record = change(self._record)
                RunStore(self._context.settings.home).save(self._record)

    def _remember(self, facts: RunFacts, ended: Exit, stopped_ts: float | None) -> None:
        status = outcome_of(ended.code, ended.signal, stopped_ts)
        record = replace(self._record, status=status, exit_code=ended.code, signal=ended.signal, facts=facts)
        try:
            self._update_record(lambda _: self._diagnoser.completed(record, self._diagnoser.final))
        except Exception as error:  # the exit status must still be the job's
            self._warnings.append(f"this run is not remembered: {error}")

    def _announce_own(self, diagnosis: Diagnosis) -> None:
        # One of several nodes may see only the loss of its peer, so the stack's diagnosis is announced.
        if self._context.nodes is None or self._context.why_alone():
            self._announce(diagnosis)

    def _announce(self, diagnosis: Diagnosis) -> None:
        fault, summary = diagnosis.faults[0], "".join(c if c.isprintable() else " " for c in diagnosis.summary)
        place = f"\ntrainwire: {summary}" if diagnosis.ranks or fault.id in HANGS or self._context.nodes else ""
        notice = f"trainwire: {fault.title} ({fault.id}); the job is still running{place}"
        self._outputs[2].insert_line(notice, may_wait=fault.id not in HANGS)

    def _ask_slurm(self, stop: StopRequest | None) -> SlurmEnd | None:
        if not (self._context.slurm and stop and stop.signal == signal.SIGTERM):
            return None
        try:
            return self._context.slurm.why_ended()
        except TrainwireError as error:
            self._warnings.append(f"Slurm did not say whether it ended the job: {error}")
            return None

    def _join_diagnoses(self, ended: Exit, stopped_ts: float | None) -> bool:
        """Take the stack's diagnosis of all nodes for our own, if it shows a failure. Returns whether it does."""
        group, diagnoser, found = self._context.nodes, self._diagnoser, None
        if group:
            group.end(outcome_of(ended.code, ended.signal, stopped_ts), diagnoser.symptoms)
            if stopped_ts is None:
                found = group.await_diagnosis()
            else:
                found = group.await_diagnosis(timeout=0 if self._stopping else NODES_TIMEOUT_S)
            if ended.status and stopped_ts is None:
                self._warnings += group.describe_lost()
        is_joined = bool(found and found.diagnosis.status in FAILED)
        if found and is_joined:
            diagnoser.final, diagnoser.symptoms = found.diagnosis, found.symptoms
        elif ended.status and stopped_ts is None and self._context.layout.count > 1:
            why = self._context.why_alone() or "the stack gave none in time"
            self._warnings.append(f"this diagnosis has only this node's output, because {why}")
        return is_joined

    def _finish(self) -> RunOutcome:
        job, signals = self._job, self._signals
        ended = job.close(spare=self._probe.pid)
        self._probe.close()
        self._system.close()
        self._ranks.close()
        self._control.close()
        if self._stopping:
            ended = Exit(1)
        stop = signals.stop_that_caused(ended)
        if self._stopping:
            self._killed |= job.kill_leftovers()
        elif stop and ended.status and (killed := job.kill_leftovers()):
            self._warnings.append(killed_message(killed, f"after {stop.signal.name}"))
        stopped_ts = self._stopping or (stop.ts if stop else None)
        signals.limit_shutdown(ended)
        for tee in self._tees:
            tee.close(FLUSH_TIMEOUT_S if signals.came_recently(STOPPING) else None)
            if tee.error:
                self._warnings.append(f"some of the job's {tee.name} was not written: {tee.error.strerror}")
        if line := self._system.out_of_memory(job, ended):
            self._on_output(REMARKS, f"{line}\n".encode())
        if ended.status and (report := self._recorder.report(self._warnings)):
            self._on_stacks(report)
        if slurm_end := self._ask_slurm(stop):
            self._on_output(REMARKS, f"{slurm_end.line}\n".encode())
        self._events.close()
        facts = self._diagnoser.facts = replace(self._collector.close(), is_altered=self._diagnoser.is_altered)
        self._diagnosing.finish(partial(self._diagnoser.on_exit, ended, stopped_ts))
        self._send_remarks()
        if self._sender:
            self._sender.run.report_facts(facts)
            self._sender.finish(ended, stopped_ts, is_our_stop=bool(self._stopping))
        is_joined = self._join_diagnoses(ended, stopped_ts)
        self._remember(facts, ended, stopped_ts)

        diagnosis, warnings = self._diagnoser.final, list(dict.fromkeys(self._warnings))
        has_failed = ended.status not in (0, 128 + signal.SIGINT) and stopped_ts is None
        reported = ("fault", "unknown") if has_failed or is_joined else ("fault",)
        if diagnosis and (diagnosis.status not in reported or self._was_cut_off(ended)):
            diagnosis = None
        mid_line = not self._outputs[2].at_line_start
        symptoms, final = self._diagnoser.symptoms, self._diagnoser.final
        run_id, record = self._context.run_id, self._record
        return RunOutcome(
            run_id, ended, diagnosis, symptoms, warnings, mid_line, stop, final, is_joined, slurm_end, record
        )

    def _was_cut_off(self, ended: Exit) -> bool:
        """Whether the job ended because its reader, such as `head`, closed the pipe. That is not a fault."""
        broken_pipe = ended.status == 128 + signal.SIGPIPE or any(b"Broken pipe" in tee.tail for tee in self._tees)
        return broken_pipe and any(tee.reader_left for tee in self._tees)


class _KafkaSender:
    def __init__(self, run: Run, warnings: list[str]) -> None:
        self.run, self.worker = run, OutputWorker("sending", self, SEND_INTERVAL_S, warnings)
        self._streams: dict[str, LogChannel] = {}
        self._system = run.metric_stream("system")

    def on_lines(self, stream: str, lines: list[str]) -> None:
        if stream not in self._streams:
            self._streams[stream] = self.run.log_stream(stream)
        self._streams[stream].write(lines)

    def on_system_metrics(self, values: dict[str, float]) -> None:
        self._system.log(values)

    def finish(self, ended: Exit, stopped_ts: float | None, is_our_stop: bool) -> None:
        def close_streams() -> None:
            for stream in self._streams.values():
                stream.close(ended.code)

        self.worker.finish(close_streams)
        self.run.note_stop(stopped_ts)
        self.run.finish(None if is_our_stop else ended.code, ended.signal)
