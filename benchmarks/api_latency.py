"""How quickly each route of the page answers 8 clients at once, with 10,000 runs and 100,000 evidence nodes.

It starts a stack of its own. The peer is a bare FastAPI app that reads the same body, or one node by its key.
Eight runs have 2,000 steps of metrics and 2,048 completions. Seven of those have 20,000 lines, and one a million.
To have 1 GB of other runs' events too, give the `full` home of one_run.py.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

import trainwire
from trainwire.diagnosis.catalogue import load_catalogue
from trainwire.diagnosis.incidents import advice, incidents
from trainwire.diagnosis.ranking import diagnose
from trainwire.infra import ports, stack
from trainwire.kafka.admin import partition_offsets
from trainwire.kafka.producer import EventWriter
from trainwire.knowledge import history
from trainwire.knowledge.graph import Graph
from trainwire.schemas import Completion, Evidence, LogChunk, Metrics, RunEvent, Symptom
from trainwire.schemas.events import derive_id
from trainwire.settings import Settings
from trainwire.streams.app import GROUP

CLIENTS = 8
RANKS = 10  # each shows its run's symptom, and so adds one evidence node
HUB = "gpu-out-of-memory"  # the symptom of every third run
TRAININGS = [("sb3", "PPO"), ("sb3", "SAC"), ("rllib", "PPO"), ("trl", "GRPO"), ("verl", "GRPO")]
SEARCHES = ["out of memory", "lr", "nccl timeout", "run-4", "the loss went to nan", "proximal policy", "checkp"]
PEER = """
import sys, uvicorn
from fastapi import FastAPI
from trainwire.knowledge.graph import Graph
from trainwire.settings import Settings
app, graph = FastAPI(), Graph(Settings.load())
@app.post("/read")
def read(body: dict): return len(body["text"])
@app.get("/node")
def node(id: str): return graph.read("MATCH (run:TrainingRun {run_id: $id}) RETURN run", id=id)
uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""


def run_events(catalogue, signs, number):
    chance = random.Random(number)
    sign = catalogue.rules[HUB] if number % 3 == 0 else chance.choice(signs)
    (framework, algorithm), began = chance.choice(TRAININGS), 1.7e9 + 60 * number
    common = {"run_id": f"run-{number}", "since": began}
    facts = {
        "framework": framework,
        "algorithm": algorithm,
        "git_sha": derive_id(number // 100),
        "config": {"lr": 3e-4},
    }
    seen = {"name": sign.name, "strength": 1.0, "fatal": True, "evidence": [Evidence(900, sign.examples[0])]}
    symptoms = [Symptom(**common, **seen, stream=f"rank{n}", source=f"rank{n}", ts=began + 30) for n in range(RANKS)]
    (incident,) = incidents(symptoms)
    diagnosis = replace(diagnose(common["run_id"], symptoms, catalogue.subgraph, [framework]), incident_id=incident)
    start = RunEvent(**common, **facts, kind="start", ts=began)
    end = RunEvent(**common, kind="end", ts=began + 31, exit_code=1)
    return filter(None, [start, *symptoms, diagnosis, advice(diagnosis, catalogue.subgraph), end])


def fill(graph, catalogue, runs):
    """Through the processors' own statements. It goes on where an earlier call stopped."""
    signs = [sign for sign in catalogue.rules.values() if sign.examples]
    (found,) = graph.read("MATCH (run:TrainingRun) WHERE run.run_id STARTS WITH 'run-' RETURN count(run) AS runs")
    for first in range(found["runs"], runs, 100):
        numbers = range(first, min(runs, first + 100))
        history.record(graph, [event for number in numbers for event in run_events(catalogue, signs, number)])
        print(f"\r{numbers[-1] + 1} of {runs} runs", end="", file=sys.stderr)
    return graph.read("MATCH (event:LogEvent) RETURN count(event) AS count")[0]["count"]


def long_run(number):
    chance, common = random.Random(number), {"run_id": f"run-{number}", "stream": "long", "since": 1.7e9 + 60 * number}
    for step in range(1, 2001):
        values = {name: 1 + chance.random() / 9 for name in ("loss", "reward", "entropy", "grad_norm", "value_loss")}
        yield Metrics(**common, ts=common["since"] + step / 99, seq=step, step=step, values=values)
    for first in range(0, 20_000 if number else 1_000_000, 500):
        text = [
            f"[rank{n % 4}]: wrote shard {n} to /data/{chance.randbytes(16).hex()}" for n in range(first, first + 500)
        ]
        yield LogChunk(**common, ts=common["since"], first_line=first + 1, lines=text)
    for index in range(2048):
        text, reward = " ".join(chance.choices(SEARCHES, k=40)), chance.random()
        said = Completion(step=index // 32, index=index, group=str(index // 8), prompt="Why?", text=text, reward=reward)
        yield said.to_trajectory(common["run_id"])


def send_long_runs(settings):
    """Waits until the processors have read them."""
    if not any(each.step == 2000 for each in trainwire.replay("metrics", run_id="run-0", settings=settings)):
        with EventWriter(settings=settings) as writer:
            for event in itertools.chain.from_iterable(map(long_run, range(CLIENTS))):
                writer.send(event)
    while any(
        p.lag for topic in partition_offsets(settings, ("logs", "metrics"), GROUP).values() for p in topic.values()
    ):
        time.sleep(2)


def logs(catalogue):
    """2,000 lines of progress, then a traceback."""
    progress = "".join(f"step {n} | loss {1 / (n + 1):.4f} | reward {n / 9:.1f} | lr 3e-4\n" for n in range(2000))
    traceback = 'Traceback (most recent call last):\n  File "train.py", line 61, in <module>\n    learn()\n'
    errors = [sign.examples[0] for sign in catalogue.rules.values() if sign.examples][::10]
    return [json.dumps({"text": f"{progress}{traceback}{error}\n"}) for error in errors]


def timed(address, token, requests, seconds):
    """Each client sends its next request as soon as it has an answer. Returns every latency."""
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def client(number):
        latencies, deadline = [], time.monotonic() + seconds
        with closing(HTTPConnection(address, timeout=120)) as connection:
            for path, body in itertools.cycle(random.Random(number).sample(requests, len(requests))):
                began = time.monotonic()
                connection.request("POST" if body else "GET", path, body, headers)
                response = connection.getresponse()
                if (answer := response.read()) and response.status != 200:
                    raise ConnectionError(f"{path} answered {response.status}: {answer[:300]}")
                latencies.append(time.monotonic() - began)
                if time.monotonic() > deadline:
                    return latencies

    with ThreadPoolExecutor(CLIENTS) as pool:
        return [latency for latencies in pool.map(client, range(CLIENTS)) for latency in latencies]


def workloads(bodies, runs):
    def gets(path, queries):
        return [(f"/v1/{path}?{urlencode(query)}", None) for query in queries]

    ids = [f"run-{number}" for number in random.Random(0).sample(range(runs), min(runs, 200))]
    stored = [f"/v1/diagnoses/{derive_id(run_id, 0)}" for run_id in ids]
    nodes = [f"Symptom:{HUB}", "Fault:gpu-oom", "Algorithm:PPO|sb3", "Action:gpu-oom/lower-batch-size"]
    nodes += [f"TrainingRun:{run_id}" for run_id in ids[:4]]
    filters = [{}, {"framework": "verl"}, {"algorithm": "SAC"}, {"version": derive_id(0)[:7]}]
    lists = [*filters, {"q": "77"}, {"status": "failed"}, {"status": "running"}, {"attention": True}, {"offset": 5000}]
    long = [{"run_id": f"run-{number}"} for number in range(CLIENTS)]
    browsing = [{"limit": 0}, {"first_step": 9, "last_step": 9}, {"sort": "worst"}, {"q": "nccl timeout lr"}]
    return {
        "diagnose a log": [("/v1/diagnose", body) for body in bodies],
        "a diagnosis's graph": [(f"{path}/graph", None) for path in stored],
        "expand": gets("graph/expand", [{"node": node, "limit": 20} | only for node in nodes for only in filters]),
        "search": gets("graph/search", [{"q": text} | only for text in SEARCHES for only in filters]),
        "filters": gets("graph/filters", [{}]),
        "list of runs": gets("runs", [{"limit": 50} | only for only in lists]),
        "approvals": gets("approvals", [{}]),
        "faults": gets("faults", [{}]),
        "a run": [(f"/v1/runs/{run_id}", None) for run_id in ids],
        "a diagnosis": [(path, None) for path in stored],
        "evidence": gets("evidence", [{"run_id": run_id} for run_id in ids]),
        "charts": gets("series", long),
        "log streams": gets("logs/streams", long),
        "log window": gets("logs", [run | at for run in long for at in ({}, {"around": 12_345}, {"rank": 3})]),
        "log search": gets("logs", [run | {"q": "shard 19999 "} for run in long]),
        "rollouts": gets("rollouts", [run | query for run in long for query in browsing]),
        "diff": gets("diff", [{"bad": run["run_id"], "good": "run-1"} for run in long]),
        "triage": gets("triage", [{}, {"q": "77"}]),
        "report": gets("report", long),
        "timeline": gets("timeline", [{"run_id": run_id} for run_id in ids]),
        "plan": [(f"{path}/plan", None) for path in stored],
    }, [(f"/node?id={run_id}", None) for run_id in ids]


def p95(address, token, requests, seconds):
    for _ in range(60):  # warms it up, and waits while it starts or builds its index
        with suppress(ConnectionError):
            timed(address, token, requests, seconds / 2)
            break
        time.sleep(1)
    latencies = timed(address, token, requests, seconds)
    return len(latencies), statistics.median(latencies), statistics.quantiles(latencies, n=20, method="inclusive")[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evidence", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=8, help="for each row")
    parser.add_argument("--home", type=Path, help="keep the stack and its graph here, for the next time")
    parser.add_argument("--only", nargs="+", help="these rows")
    args = parser.parse_args()
    os.environ["TRAINWIRE_API_RATE"] = "100000"
    catalogue, runs = load_catalogue(), args.evidence // RANKS
    with ExitStack() as cleanup:
        settings = Settings(home=(args.home or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))).absolute())
        if not args.home:
            cleanup.callback(stack.down, settings)
        settings = stack.up(settings, backend="jvm", ports=dict.fromkeys(("kafka", "neo4j", "api"), 0))
        evidence = fill(cleanup.enter_context(closing(Graph(settings))), catalogue, runs)
        send_long_runs(settings)
        port = ports.choose(None)
        clean = {name: value for name, value in os.environ.items() if not name.startswith("TRAINWIRE_")}
        peer = subprocess.Popen([sys.executable, "-c", PEER, str(port)], env=clean | {"TRAINWIRE_HOME": settings.home})
        cleanup.callback(peer.terminate)

        bodies = logs(catalogue)
        ours, lookups = workloads(bodies, runs)
        reading = p95(f"127.0.0.1:{port}", "", [("/read", body) for body in bodies], args.seconds / 2)
        looking = p95(f"127.0.0.1:{port}", "", lookups, args.seconds / 2)
        print(f"\n{evidence:,} evidence nodes, {CLIENTS} clients, logs of {len(bodies[0]) // 1000} kB")
        print(f"{'':<24}{'requests':>9}{'median ms':>11}{'P95 ms':>8}{'P95 / peer':>12}")

        def report(name, figures, beside):
            count, median, high = figures
            print(f"{name:<24}{count:>9}{median * 1e3:>11.0f}{high * 1e3:>8.0f}{high / beside[2]:>12.1f}", flush=True)

        report("peer: read the body", reading, reading)
        report("peer: one node", looking, looking)
        for name, requests in ((name, ours[name]) for name in args.only or ours):
            figures = p95(settings.api.removeprefix("http://"), settings.token, requests, args.seconds)
            report(name, figures, reading if requests[0][1] else looking)


if __name__ == "__main__":
    main()
