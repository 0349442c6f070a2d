"""Reading one run through the API's index."""

import os
import random
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from dataclasses import dataclass, replace

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

import trainwire
from trainwire.diagnosis.log_query import LogQuery, read_page
from trainwire.errors import TrainwireError
from trainwire.kafka.admin import ensure_topics
from trainwire.kafka.config import client_config, producer_config
from trainwire.kafka.consumer import BatchReader, read_stored
from trainwire.kafka.spans import RunSpans, ask_api
from trainwire.schemas import LogChunk, Sample
from trainwire.schemas.codec import Codec, encode
from trainwire.schemas.topics import Topic
from trainwire.web.index import copies
from trainwire.web.index.topic import TopicIndex


def chunk(first, stop, stream="out", run_id="r"):
    lines = [f"{stream} {number}" for number in range(first, stop)]
    return LogChunk(run_id=run_id, ts=1.0, stream=stream, first_line=first, lines=lines)


@pytest.mark.parametrize("seed", range(20))
def test_lines_that_come_twice_late_or_cut_anew_are_kept_once_and_found(seed, monkeypatch):
    monkeypatch.setattr(copies, "BLOCK_BYTES", 300)
    chance, db, expected = random.Random(seed), sqlite3.connect(":memory:"), {}
    db.executescript(copies.SCHEMA + "CREATE TABLE partitions (number, low); INSERT INTO partitions VALUES (0, 0)")
    for _ in range(10):
        starts = [chance.randrange(1, 150) for _ in range(chance.randrange(1, 6))]
        sent = [chunk(first, first + chance.randrange(12), chance.choice(["out", "err"])) for first in starts]
        copies.append(db, Codec(), "logs", b"r", 0, [(0, encode(each)) for each in sent] + [(0, b"junk")])
        expected |= dict.fromkeys(line for each in sent for line in each.lines)
    log = copies.RunCopy(db, Codec(), "logs", b"r")
    assert [line.text for line in read_page(log, LogQuery(limit=999)).lines] == list(expected)
    for position, text in enumerate(expected):
        assert log.position_of(text.split()[0], int(text.split()[1])) == position
    db.close()


def test_a_failed_job_s_evidence_opens_its_traceback(trainwire_stack, api, eventually, tmp_path):
    script, run_id = tmp_path / "job.py", f"logs/{uuid.uuid4().hex[:8]}"
    script.write_text("for n in range(3000):\n    print(f'[rank{n % 2}]: row {n} <b>é</b>')\nprint({}['reward'])\n")
    command = [sys.executable, "-m", "trainwire.cli", "run", "--run-id", run_id, "--", sys.executable, script]
    assert subprocess.run(command, capture_output=True).returncode == 1

    def get(path="logs", **query):
        return api.client.get(f"/v1/{path}", params={"run_id": run_id, **query}).raise_for_status().json()

    def cited():
        evidence = [item for each in get("diagnoses") for fault in each["faults"] for item in fault["evidence"]]
        return next((item for item in evidence if "KeyError" in item["text"]), None)

    page = get(around=eventually(cited)["line"])
    assert next(line["text"] for line in page["lines"] if line["position"] == page["anchor"]) == "KeyError: 'reward'"
    assert "Traceback (most recent call last):" in [line["text"] for line in page["lines"]]
    assert [line["line"] for line in get(q="ROW 299", rank=1)["lines"]] == [300, 2992, 2994, 2996, 2998, 3000]
    assert get(q="row 7 <B>É")["lines"][0]["text"] == "[rank1]: row 7 <b>é</b>"
    assert {each["name"]: each["lines"] for each in get("logs/streams")}["stdout"] == 3000

    end = get()["after"]
    api.client.post("/v1/events", json={"run_id": run_id, "message": "later"}).raise_for_status()
    assert [line["text"] for line in eventually(lambda: get(after=end)["lines"])] == ["later"]
    assert api.client.get("/v1/logs", params={"run_id": run_id, "around": 1, "after": 1}).status_code == 422


def test_a_run_s_reader_skips_other_runs_and_misses_none_of_its_own(api, eventually):
    run_id, settings = f"own-{uuid.uuid4().hex[:8]}", api.settings
    producer = Producer(producer_config(settings))

    def send(owner, numbers, size=0):
        for number in numbers:
            sample = Sample(run_id=owner, sample_id=str(number), payload={"text": os.urandom(size).hex()})
            producer.produce("trainwire.samples", encode(sample), "one partition")
        assert producer.flush(30) == 0

    for first in (0, 2, 4):
        send("other", range(60), 100_000)
        send(run_id, [first, first + 1])
    eventually(lambda: api.app.state.backend.index.topics["samples"].update(5))
    known = ask_api(settings, "samples", run_id)
    send(run_id, [6])
    assert sum(len(message) > 100_000 for message in read_stored(settings, "samples", run_id=run_id)) < 90

    no_api = replace(settings, token="unknown")
    wrong = RunSpans("another cluster", {n: replace(each, spans=[]) for n, each in known.partitions.items()})
    for each in (settings, no_api):
        assert [int(e.sample_id) for e in trainwire.replay("samples", run_id=run_id, settings=each)] == [*range(7)]
    for spans in (known, wrong):
        with BatchReader("samples", run_id=run_id, settings=settings, find_spans=lambda *_, s=spans: s) as reader:
            assert [int(each.event.sample_id) for each in reader.drain()] == [*range(7)]
            assert reader.offsets == reader.end_offsets()


@dataclass(frozen=True)
class OwnTopic(Topic):
    kafka_name: str = ""


def test_the_index_follows_deletions_a_new_topic_and_damage(trainwire_stack, tmp_path, eventually):
    settings, topic = replace(trainwire_stack.settings, home=tmp_path), OwnTopic(LogChunk, 1, kafka_name="own-logs")
    admin = AdminClient(client_config(settings))

    def create(*chunks):
        def is_created():
            ensure_topics(settings, topics={"logs": topic})
            return topic.kafka_name in admin.list_topics(timeout=10).topics

        eventually(is_created)
        producer = Producer(producer_config(settings))
        for each in chunks:
            producer.produce(topic.kafka_name, encode(each), each.key)
        assert producer.flush(30) == 0

    def lines(*run_ids):
        with closing(TopicIndex("logs", settings)) as index:
            index.decoder.topic = topic
            eventually(lambda: index.update(5))
            with index.reading() as db:
                logs = (copies.RunCopy(db, Codec(), "logs", run_id.encode()) for run_id in run_ids)
                return [[line.text for line in read_page(log, LogQuery()).lines] for log in logs]

    create(chunk(1, 2, run_id="old"), chunk(1, 2), chunk(2, 3))
    assert lines("old", "r") == [["out 1"], ["out 1", "out 2"]]
    for deletion in admin.delete_records([TopicPartition(topic.kafka_name, 0, 2)]).values():
        deletion.result()
    assert lines("old", "r") == [[], ["out 2"]]

    for name in ("first", "second"):  # the second has the same offsets as the first
        admin.delete_topics([topic.kafka_name])[topic.kafka_name].result()
        eventually(lambda: topic.kafka_name not in admin.list_topics(timeout=10).topics)
        create(chunk(1, 2, name))
        assert lines("r") == [[f"{name} 1"]]

    (tmp_path / "index" / "logs.v1.sqlite").write_bytes(b"damaged" * 1000)
    with pytest.raises(TrainwireError, match="cannot use the index"):
        lines("r")
    assert lines("r") == [["second 1"]]
    admin.delete_topics([topic.kafka_name])[topic.kafka_name].result()
