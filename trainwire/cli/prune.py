"""`trainwire prune`"""

import argparse
import json
from collections.abc import Collection
from contextlib import closing

from trainwire.cli.render import printable
from trainwire.errors import TrainwireError
from trainwire.history.log_store import LogStore
from trainwire.history.rollout_store import RolloutStore
from trainwire.history.store import RunStore
from trainwire.infra.maintenance import cluster, retention
from trainwire.infra.maintenance.restore_marker import refuse_unfinished_restore
from trainwire.kafka.consumer import BatchReader, replay
from trainwire.kafka.producer import EventWriter
from trainwire.knowledge import feedback, history
from trainwire.knowledge.graph import Graph
from trainwire.remediation.actions.ledger import Journal, read_journals
from trainwire.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The catalogue, ingested sources, what feedback has taught, policies and the audit all stay."
    parser.add_argument(
        "--days", type=_days, required=True, metavar="N", help="keep every run that was active in the last N days"
    )
    parser.add_argument("--dry-run", action="store_true", help="list what would be removed, and change nothing")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def main(args: argparse.Namespace) -> int:
    settings = Settings.load()
    refuse_unfinished_restore(settings.home)
    with closing(Graph(settings)) as graph:
        if not graph.info().get("has_history"):
            raise TrainwireError("the processors have not filled the graph yet: run `trainwire up` first")
        cutoff = cluster.broker_time(settings) - 86_400 * args.days
        known = history.last_activity(graph)  # before the plan, so that a run which begins meanwhile is not here
        found = retention.plan_prune(settings, cutoff)
        # A run of which such an event is left would be written into the graph again.
        waiting = {run_id for topic in history.TOPICS for run_id in found.left.get(topic, ())}
        # The graph has each job's own clock, which counts only for a run of which Kafka has nothing.
        old = {run_id for run_id, last in known.items() if run_id in found.old_runs or last < cutoff}
        runs = sorted(old - found.recent_runs - waiting)
        blobs = retention.unused_blobs(settings, found)
        if not args.dry_run:
            # What must outlive the runs is saved first, so an interrupted prune can simply be run again.
            _keep_audit(settings, found.old_runs)
            _keep_feedback(settings, graph, found.old_runs | set(runs))
            cluster.delete_before(settings, found.cuts)
            history.remove_runs(graph, {run_id: known[run_id] for run_id in runs})
            retention.delete_blobs(settings, list(blobs), cutoff)
    records = RunStore(settings.home).prune(cutoff, args.dry_run)
    if not args.dry_run:
        RolloutStore(settings.home).segments.prune(cutoff)
        LogStore(settings.home).segments.prune(cutoff)
    _report(args, found, runs, blobs, records)
    return 0


def _keep_audit(settings: Settings, run_ids: Collection[str]) -> None:
    """Copy each playbook's steps and their diagnoses to the journal, which the audit also reads."""
    steps = [step for step in replay("actions", settings=settings) if step.playbook and step.run_id in run_ids]
    cited = {step.diagnosis_id for step in steps}
    diagnoses = [each for each in replay("diagnoses", settings=settings) if each.id in cited] if cited else []
    journaled = {
        event.id for run_id in {step.run_id for step in steps} for event in read_journals(settings.home, run_id)
    }
    for event in [*diagnoses, *steps]:
        if event.id not in journaled:
            Journal.of_run(settings.home, event.run_id).append(event)


def _keep_feedback(settings: Settings, graph: Graph, run_ids: Collection[str]) -> None:
    with BatchReader("feedback", settings=settings) as reader:  # `replay` would hide the copies completed before
        stored = [received.event for received in reader.drain()]
    if completed := history.feedback_with_symptoms(graph, stored, run_ids):
        with EventWriter(settings) as writer:
            for event in completed:
                writer.send(event)
        feedback.record_feedback(graph, completed)


def _report(
    args: argparse.Namespace, found: retention.PrunePlan, runs: list[str], blobs: dict[str, int], records: int
) -> None:
    events, size = dict(sorted(found.events().items())), sum(blobs.values())
    waiting, holders = sorted(set().union(*found.left.values())), sorted(found.holders)
    if args.json:
        removed = {"runs": runs, "events": events, "blobs": len(blobs), "blob_bytes": size, "records": records}
        print(json.dumps({"dry_run": args.dry_run, **removed, "waiting": waiting, "held_by": holders}))
        return
    if runs or events or blobs or records:
        print("Would remove:" if args.dry_run else "Removed:")
        print(f"  runs    {len(runs):,}{_some(runs)}")
        print(
            f"  events  {sum(events.values()):,}{_some([f'{name} {n:,}' for name, n in events.items()], len(events))}"
        )
        print(f"  blobs   {len(blobs):,} ({size / 1e6:,.1f} MB)")
        if records:
            print(f"  and the home's records of {records:,} runs")
    else:
        print("There is nothing to remove.")
    if waiting:
        print(f"Old runs that keep events for now: {len(waiting):,}{_some(waiting)}.")
        print(f"Kafka deletes only from the front, and those lie behind events that stay{_some(holders)}.")


def _some(names: list[str], limit: int = 5) -> str:
    shown = [*map(printable, names[:limit]), *["..."] * (len(names) > limit)]
    return f" ({', '.join(shown)})" if shown else ""


def _days(text: str) -> int:
    # The gate's limits look back one day.
    if not (text.isdecimal() and 0 < int(text) <= retention.MAX_DAYS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of days from 1 to {retention.MAX_DAYS}")
    return int(text)
