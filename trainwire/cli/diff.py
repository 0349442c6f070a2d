"""`trainwire diff GOOD BAD`."""

import argparse
import json
import sys

from trainwire.cli.named_runs import named_run
from trainwire.cli.options import add_catalogue_option, chosen_catalogue
from trainwire.cli.render import BOLD, Terminal
from trainwire.diagnosis.past_runs import PastRuns
from trainwire.history.changes import ROUTINE, changes, describe, differences
from trainwire.history.curves import parting
from trainwire.settings import Settings

MAX_SHOWN = 25


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("good", metavar="GOOD", help="a run's id, or a log, a metrics file or a run's folder")
    parser.add_argument("bad", metavar="BAD", help="the same, for the run that failed or did worse")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every change")
    add_catalogue_option(parser)


def main(args: argparse.Namespace) -> int:
    catalogue = chosen_catalogue(args)
    past = PastRuns(Settings.load().home, catalogue)
    good, bad = (named_run(name, past, catalogue) for name in (args.good, args.bad))
    found, apart = changes(good.facts, bad.facts, bad.failure), parting(good.curves, bad.curves)
    if args.json:
        print(json.dumps({"changes": differences(found, apart)}))
        return 0
    page = Terminal(sys.stdout)
    page.line(page.styled(f"From {good.run_id} to {bad.run_id}", BOLD))
    if bad.has_failed and bad.failure and bad.diagnosis:
        page.item("", bad.failure.error[:300] or bad.diagnosis.summary.partition(" Since the last good run")[0])
    real = [describe(change) for change in found if change.score > ROUTINE]
    more = [f"and {len(real) - MAX_SHOWN} more, which --json lists"] if len(real) > MAX_SHOWN else []
    page.section("What changed, likeliest cause first", real[:MAX_SHOWN] + more, numbered=True)
    page.section("Unlikely to matter", [describe(change) for change in found if change.score <= ROUTINE][:MAX_SHOWN])
    if not found:
        page.item("", "They show no difference in settings, packages, code or hardware.")
    if apart:
        values = f"{apart.good:.4g} in the good run, and {apart.bad:.4g} in the bad one"
        text = f"{apart.name} parts at step {apart.step:.0f}: {values}."
        page.section("Curves", [text])
    elif shared := good.curves.keys() & bad.curves.keys():
        page.section("Curves", [f"These do not part over the steps that both have: {', '.join(sorted(shared))}."])
    return 0
