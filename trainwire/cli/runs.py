"""`trainwire runs`."""

import argparse
import json
import sys
import time
from contextlib import closing
from typing import Any

from trainwire.cli.render import BOLD, Terminal, printable
from trainwire.diagnosis.catalogue import load_catalogue, user_paths
from trainwire.diagnosis.past_runs import PastRuns
from trainwire.errors import TrainwireError
from trainwire.history.store import RunRecord, RunStore
from trainwire.launcher.run_lock import is_alive
from trainwire.schemas.events import FAILED
from trainwire.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="the newest N runs (default 50)")
    parser.add_argument("--local", action="store_true", help="list this home's runs, as it does with no stack")
    parser.add_argument("--json", action="store_true", help="print a JSON line for each run")


def main(args: argparse.Namespace) -> int:
    if not 0 < args.limit < 2**31:
        raise TrainwireError(f"--limit is {args.limit}; give a number of runs, from 1 up")
    settings = Settings.load()
    runs = None
    if settings.neo4j_uri and not args.local:
        try:
            runs = _in_graph(settings, args.limit)
        except ConnectionError as error:
            if next(RunStore(settings.home).recent(), None) is None:
                raise
            print(f"trainwire: these are only this home's runs: {error}", file=sys.stderr)
    if runs is None:
        past = PastRuns(settings.home, load_catalogue(user_paths(settings.home)))
        runs = [_remembered(record, settings) for record in past.recent(args.limit)]
    if args.json:
        for run in runs:
            print(json.dumps(run))
    elif runs:
        _table([("RUN", "STARTED", "STATUS", "TRAINING", "DIAGNOSIS"), *map(_row, runs)])
    else:
        print("No runs yet. Start one with `trainwire run -- python train.py`.", file=sys.stderr)
    return 0


def _in_graph(settings: Settings, limit: int) -> list[dict[str, Any]]:
    # Imported here, as they need the server extra.
    from trainwire.knowledge.attempts import HEARTBEAT_TIMEOUT_S
    from trainwire.knowledge.graph import Graph
    from trainwire.knowledge.queries import recent_runs

    with closing(Graph(settings)) as graph:
        rows = recent_runs(graph, limit)
    since = time.time() - HEARTBEAT_TIMEOUT_S
    return [_summary(row["run"], row["diagnosis"], row["run"].get("alive_ts", 0) > since) for row in rows]


def _remembered(record: RunRecord, settings: Settings) -> dict[str, Any]:
    diagnosis = record.diagnosis
    verdict: dict[str, Any] | None = None
    if diagnosis and diagnosis.status in FAILED:
        top = diagnosis.faults[0] if diagnosis.status == "fault" else None
        verdict = {"incident_id": None, "status": diagnosis.status, "fault": top and top.id}
        verdict["confidence"] = top.confidence if top else 0.0
    run = vars(record) | record.facts.training | {"algo": record.facts.training.get("algorithm")}
    return _summary(run, verdict, is_alive(record, settings.home))


def _summary(run: dict[str, Any], diagnosis: dict[str, Any] | None, is_alive: bool) -> dict[str, Any]:
    silent = run["status"] == "running" and not is_alive
    failed = run["status"] == "failed"
    return {
        "run_id": run["run_id"],
        "status": "silent" if silent else run["status"],
        "start_ts": run.get("start_ts"),
        "framework": run.get("framework"),
        "algorithm": run.get("algo"),
        "env": run.get("env"),
        "exit_code": run.get("exit_code") if failed else 0 if run["status"] == "finished" else None,
        "signal": run.get("signal") if failed else None,
        "dropped": run.get("dropped", 0),
        "diagnosis": diagnosis,
    }


def _row(run: dict[str, Any]) -> tuple[str, ...]:
    started = time.strftime("%Y-%m-%d %H:%M", time.localtime(run["start_ts"])) if run["start_ts"] else ""
    status = run["status"]
    if status == "failed":
        status += f" (signal {run['signal']})" if run["signal"] else f" (exit {run['exit_code']})"
    training = " ".join(filter(None, (run["framework"], run["algorithm"], run["env"])))
    diagnosis = run["diagnosis"] or {"status": "", "fault": None}
    verdict = {"healthy": "" if status == "stopped" else "recovered"}.get(diagnosis["status"], diagnosis["status"])
    if diagnosis["fault"]:
        verdict = f"{diagnosis['fault']} ({diagnosis['confidence']:.0%})"
    return run["run_id"], started, status, training, verdict


def _table(rows: list[tuple[str, ...]]) -> None:
    page = Terminal(sys.stdout)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        text = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        page.line(page.styled(text, BOLD) if row is rows[0] else printable(text))
