"""What reading one run costs beside 10,000 other runs and 1 GB of their events, and on a stack that has only it.

It starts both stacks, and asks them in turn. Each measured run has 2,000 events of metrics, 20,000 lines and 200
trajectories (11 MB). A "short" run is written while 6 like it are. A "long" one is spread evenly over all the others'
events, which is the worst case for an index of offsets. A chart is timed at its first request, so there are several
runs of each kind, and the figures are medians.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
from api_latency import fill
from confluent_kafka import Producer

import trainwire
from trainwire.common.http import request_json
from trainwire.diagnosis.catalogue import load_catalogue
from trainwire.infra import stack
from trainwire.kafka.admin import partition_offsets
from trainwire.kafka.config import producer_config
from trainwire.knowledge.graph import Graph
from trainwire.schemas import LogChunk, Metrics, Trajectory
from trainwire.schemas.codec import encode
from trainwire.schemas.topics import TOPICS
from trainwire.settings import Settings
from trainwire.streams.app import GROUP

COPIES, PARTS, AT_ONCE = 7, 200, 16
TOPICS_READ = ("logs", "metrics", "trajectories")


def events(run_id, part, metrics, chunks, lines):
    """One part of a run. The trajectory is noise, which Kafka's compression cannot shrink."""
    chance, common = random.Random(f"{run_id} {part}"), {"run_id": run_id, "stream": "job", "since": 1.7e9}
    for seq in range(part * metrics + 1, (part + 1) * metrics + 1):
        values = {name: 1 + chance.random() / 9 for name in ("loss", "reward", "entropy", "grad_norm", "value_loss")}
        yield Metrics(**common, ts=1.7e9 + seq, seq=seq, step=seq, values=values)
    for first in range(part * chunks * lines, (part + 1) * chunks * lines, lines):
        text = [f"[rank{n % 4}]: wrote shard {n} to /data/shards/{chance.randbytes(30).hex()}" for n in range(lines)]
        yield LogChunk(**common, ts=1.7e9 + first, first_line=first + 1, lines=text)
    observations = np.frombuffer(chance.randbytes(55_000), np.uint8).reshape(500, -1)
    yield Trajectory.from_arrays({"observations": observations}, run_id=run_id, trajectory_id=f"{run_id}-{part}")


def all_events(runs):
    """In the order of writing. The other runs write in groups, and the short runs in the middle, all at once."""
    groups, part_of_long = range(0, runs, AT_ONCE), 0
    for index, first in enumerate(groups):
        yield from together(events(f"run-{n}", 0, 10, 10, 45) for n in range(first, min(runs, first + AT_ONCE)))
        while part_of_long < PARTS * (index + 1) / len(groups):
            yield from together(events(f"long-{copy}", part_of_long, 10, 10, 10) for copy in range(COPIES))
            part_of_long += 1
        for part in range(PARTS) if index == len(groups) // 2 else ():
            yield from together(events(f"short-{copy}", part, 10, 10, 10) for copy in range(COPIES))


def together(streams):
    return chain.from_iterable(zip(*streams, strict=True))


def send(settings, stream):
    producer, size = Producer(producer_config(settings)), 0
    for count, event in enumerate(stream):
        producer.produce(TOPICS[event.topic].kafka_name, value := encode(event), event.key)
        size += len(value) * event.run_id.startswith("run-")
        if count % 5000 == 0:
            producer.flush()
            print(f"\r{size / 1e6:.0f} MB of other runs' events", end="", file=sys.stderr)
    producer.flush()
    return size


def get(settings, path, **query):
    return request_json("the API", f"{settings.api}/v1/{path}?{urlencode(query)}", settings.token, 120)


def settle(settings):
    """Waits for the processors and the index."""
    while True:
        places = partition_offsets(settings, TOPICS_READ, GROUP)
        known = {topic: get(settings, "offsets", topic=topic, run_id="-")["partitions"] for topic in TOPICS_READ}
        ends = [(known[topic].get(str(n)), each) for topic in TOPICS_READ for n, each in places[topic].items()]
        if all(index and index["indexed"] == each.end and not each.lag for index, each in ends):
            return
        time.sleep(2)


def charts(settings, run_id):
    while not (found := get(settings, "series", run_id=run_id))["complete"]:
        pass
    return sum(series["count"] for series in found["series"])


def replayed(topic):
    return lambda settings, run_id: sum(1 for _ in trainwire.replay(topic, run_id=run_id, settings=settings))


READS = {
    "first charts": charts,
    "log window": lambda settings, run_id: get(settings, "logs", run_id=run_id, around=12_345)["lines"][100]["text"],
    "replay trajectories": replayed("trajectories"),
    "replay metrics": replayed("metrics"),
    "replay logs": replayed("logs"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--homes", type=Path, help="keep both stacks up, in this folder's `full` and `empty`")
    args = parser.parse_args()
    os.environ["TRAINWIRE_API_RATE"] = "100000"
    with ExitStack() as cleanup:
        folder, stacks = (args.homes or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))).absolute(), []
        for name in ("empty", "full"):
            settings, is_new = Settings(home=folder / name), not (folder / name).exists()
            if not args.homes:
                cleanup.callback(stack.down, settings)
            ports = dict.fromkeys(("kafka", "neo4j", "api"), 0) if is_new else {}
            stacks.append(settings := stack.up(settings, backend="jvm", ports=ports))
            if is_new and name == "full":
                print(f"\n{args.runs:,} runs, {send(settings, all_events(args.runs)) / 1e9:.2f} GB of their events")
                fill(cleanup.enter_context(closing(Graph(settings))), load_catalogue(), args.runs)
            elif is_new:  # one run after another
                own = (event for event in all_events(1) if not event.run_id.startswith("run-"))
                send(settings, sorted(own, key=lambda event: event.run_id))
        for settings in stacks:
            settle(settings)
        print(f"{'':<28}{'empty ms':>9}{'full ms':>9}{'ratio':>7}")
        for name, read in READS.items():
            for kind in ("short", "long"):
                seconds = [[], []]
                for copy in range(COPIES):
                    results = []
                    for settings, taken in list(zip(stacks, seconds, strict=True))[:: (-1) ** copy]:
                        began = time.perf_counter()
                        results.append(read(settings, f"{kind}-{copy}"))
                        taken.append(time.perf_counter() - began)
                    assert results[0] and results[0] == results[1], (name, results)
                empty, full = map(statistics.median, seconds)
                print(f"{f'{name}, {kind}':<28}{empty * 1e3:>9.0f}{full * 1e3:>9.0f}{full / empty:>7.2f}", flush=True)
        began = time.perf_counter()
        replayed("trajectories")(replace(stacks[1], api=None), "short-0")
        print(f"{'replay trajectories, no index':<37}{(time.perf_counter() - began) * 1e3:>9.0f}")
        used = {name: sum(f.stat().st_size for f in (folder / "full" / name).rglob("*")) for name in ("index", "kafka")}
        print(f"On disk: Kafka {used['kafka'] / 1e6:.0f} MB, the index {used['index'] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
