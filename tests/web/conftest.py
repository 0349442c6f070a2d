"""The API, served from this process against the test stack, with a token for each role."""

import itertools
import math
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import quote

import httpx
import pytest
import uvicorn
from fastapi import FastAPI

import trainwire
from trainwire.history.facts import RunFacts
from trainwire.knowledge import history
from trainwire.remediation.actions.gate import proposal
from trainwire.remediation.actions.signing import Signer, load_key
from trainwire.remediation.playbooks.loading import load_playbooks
from trainwire.rollouts import EventWriter
from trainwire.schemas import Completion, Diagnosis, LogChunk, Metrics, RunEvent
from trainwire.schemas.completions import Source
from trainwire.settings import Settings
from trainwire.web.app import create_app
from trainwire.web.middleware import RequestLimits
from trainwire.web.tokens import ROLES, TokenStore

OWNER_TOKEN = "the-owner-of-the-tests"
HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
NO_RATE_LIMIT = RequestLimits(rate=1e6)


@dataclass(frozen=True)
class Api:
    app: FastAPI
    settings: Settings
    url: str
    tokens: dict[str, str]  # by role, each with that role alone, and "owner" with all
    client: httpx.Client  # the owner's

    def headers(self, role: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.tokens[role]}"}


def wait_for(find: Callable, seconds: float = 90):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return found


@pytest.fixture(scope="session")
def eventually():
    """`eventually(find)` returns the first true result of `find()`."""
    return wait_for


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """`with serve(settings) as api` runs an API with a home of its own."""

    @contextmanager
    def serving(settings: Settings, limits: RequestLimits = NO_RATE_LIMIT) -> Iterator[Api]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            settings = replace(settings, home=tmp_path_factory.mktemp("api"), token=OWNER_TOKEN, api=url)
            tokens = {role: TokenStore(settings.home).add(f"only-{role}", [role]) for role in ROLES}
            app = create_app(settings, limits)
            server = uvicorn.Server(uvicorn.Config(app, lifespan="on", log_config=None, access_log=False))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                wait_for(lambda: server.started or not thread.is_alive())
                assert server.started
                owner = {"Authorization": f"Bearer {OWNER_TOKEN}"}
                with httpx.Client(base_url=url, headers=owner, timeout=60, trust_env=False) as client:
                    yield Api(app, settings, url, tokens | {"owner": OWNER_TOKEN}, client)
            finally:
                server.should_exit = True
                thread.join(60)

    return serving


@pytest.fixture(scope="session")
def api(trainwire_stack, serve):
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRAINWIRE_EMBEDDING_MODEL", "")  # loading torch would take most of the tests' time
            running = stack.enter_context(serve(trainwire_stack.settings))
        wait_for(running.app.state.backend.warmed_up.is_set)
        yield running


@pytest.fixture(scope="session")
def failed_run(api):
    """`failed_run(lines)` sends a run that prints them and exits with 1, and returns it once it is diagnosed."""
    writer = EventWriter(api.settings)

    def send(lines, name="run", losses=(), **facts):
        run_id, began = f"{name}-{uuid.uuid4().hex[:8]}", time.time() - 5
        common = {"run_id": run_id, "stream": "job", "since": began}
        writer.send(RunEvent(**common, kind="start", ts=began, **facts))
        for seq, loss in enumerate(losses, 1):
            writer.send(Metrics(**common, ts=began + seq / len(losses), seq=seq, step=seq, values={"loss": loss}))
        writer.send(LogChunk(**common, ts=began + 2, first_line=1, lines=lines, last=True))
        writer.send(RunEvent(**common, kind="end", ts=began + 3, exit_code=1))
        writer.flush()

        def settled():
            moments = api.client.get("/v1/timeline", params={"run_id": run_id})
            kinds = [moment["kind"] for moment in moments.json()] if moments.is_success else []
            run = api.client.get(f"/v1/runs/{quote(run_id, safe='')}").json()
            latest = run.get("diagnosis") and api.client.get(f"/v1/diagnoses/{run['diagnosis']['incident_id']}").json()
            told = latest and any(item["line"] for item in _quoted(latest))
            return kinds.count("symptom") > 1 and told and run

        return wait_for(settled)

    return send


@pytest.fixture
def inconclusive(api):
    """An inconclusive diagnosis of a finished run, written straight to the graph."""
    run_id, now, graph = f"unsure-{uuid.uuid4().hex[:8]}", time.time(), api.app.state.backend.graph
    start = RunEvent(run_id=run_id, kind="start", ts=now - 2, since=now - 2)
    summary = "No failure was found, but not everything could be checked."
    diagnosis = Diagnosis(run_id=run_id, incident_id=run_id, status="inconclusive", faults=[], ts=now, summary=summary)
    history.record(graph, [start, replace(start, kind="end", ts=now, exit_code=0), diagnosis])
    yield diagnosis
    graph.run("MATCH (run:TrainingRun {run_id: $id})-[:HAS_DIAGNOSIS]->(d) DETACH DELETE run, d", id=run_id)


def _quoted(diagnosis):
    return [*diagnosis["worth_reading"], *(item for fault in diagnosis["faults"] for item in fault["evidence"])]


@pytest.fixture
def awaiting(api, trainwire_stack, failed_run, send, monkeypatch):
    """`awaiting()` proposes an action for a new failed run, and returns it once the gate asks for approval."""
    key = load_key(trainwire_stack.settings.home)
    monkeypatch.setenv("TRAINWIRE_SIGNING_KEY", key)  # the API has another home

    def propose(playbook="shrink-batch", fault="gpu-oom", way="restart", **details):
        run = failed_run(["torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."], "awaiting")
        *_, diagnosis = trainwire.replay("diagnoses", run_id=run["run_id"], settings=api.settings)
        chosen = load_playbooks(api.settings.home)[playbook]
        action = proposal(diagnosis, chosen, "run@node-7:41", host="node-7", way=way, mode="approve", **details)
        send(action := Signer(key).sign(replace(action, fault=fault, confidence=0.9)))
        timeline = partial(api.client.get, "/v1/timeline", params={"run_id": action.run_id})
        wait_for(lambda: "awaiting-approval" in timeline().text)
        return action

    return propose


@pytest.fixture(scope="session")
def send(api):
    def write(*events):
        with EventWriter(api.settings) as writer:
            for event in events:
                writer.send(event)

    return write


@pytest.fixture(scope="session")
def sweep(api, send):
    """The ids of a script's runs, by their rate. Each prints 200 steps at once, and from 1 up has NaN from step 120."""
    name, now = f"sweep-{uuid.uuid4().hex[:8]}", time.time()
    ids = {rate: f"{name}/lr-{rate}" for rate in (0.01, 0.1, 1.0, 3.0)}
    for number, (rate, run_id) in enumerate(ids.items()):
        began = now - 40 + 5 * number
        common = {"run_id": run_id, "stream": "job", "since": began}
        facts = RunFacts(script=f"/home/me/{name}.py", settings={"lr": rate, "seed": number, "batch": 8}).to_json()
        losses = [math.nan if rate >= 1 and step >= 120 else 2 / (1 + step / 20) for step in range(200)]
        lines = [f"step {step} loss {loss:.4f} reward {1235 + 0.042 * step:.1f}" for step, loss in enumerate(losses)]
        send(
            RunEvent(**common, kind="start", ts=began, facts=facts),
            RunEvent(**common, kind="end", ts=began + 2, exit_code=0),
        )
        wait_for(lambda run_id=run_id: api.client.get(f"/v1/runs/{run_id}").json().get("status") == "finished")
        send(LogChunk(**common, ts=began + 1, first_line=1, lines=lines, last=True))
    wait_for(lambda: len(api.client.get("/v1/runs", params={"q": name, "attention": True}).json()) == 2)
    return ids


@pytest.fixture(scope="session")
def hacked(api, send):
    """A run of 30 steps whose `keyword` reward pays for a word, which takes over. Some replies hold HTML."""
    run_id, began, rng = f"hacked-{uuid.uuid4().hex[:8]}", time.time() - 40, random.Random(0)
    words = [f"{first}{last}" for first in ("add", "sum", "tak", "mov", "count") for last in ("s", "ed", "ing", "er")]
    events = [RunEvent(run_id=run_id, kind="start", stream="job", since=began, ts=began)]
    for step, index in itertools.product(range(1, 31), range(16)):
        uses = rng.randint(0, 1) + max(0, min(step, 24) - 10) * rng.randint(0, 2) // 3
        text = " ".join(rng.sample(rng.sample(words, 10) + ["therefore"] * uses, 10 + uses))
        rewards = {"correct": float(rng.random() < 0.3), "keyword": float(uses)}
        group = {"prompt": f"What is {step} + {index // 4}?", "group": str(index // 4), "index": index}
        completion = Completion(
            step=step, text=f"{text} {HTML}", reward=sum(rewards.values()), rewards=rewards, **group
        )
        source = Source(stream="job", seq=len(events), since=began, ts=began + step, last=(step, index) == (30, 15))
        events.append(source.stamp(completion, run_id))
    send(*events, events[1], RunEvent(run_id=run_id, kind="end", stream="job", since=began, ts=began + 31, exit_code=0))
    wait_for(lambda: any(d["examples"] for d in api.client.get("/v1/diagnoses", params={"run_id": run_id}).json()))
    return run_id
