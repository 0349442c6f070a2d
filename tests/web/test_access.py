"""Tokens, roles and limits. No server is needed to refuse, so this API has none."""

import json
import re
import socket
from contextlib import closing

import httpx
import pytest

from trainwire.cli.main import main
from trainwire.kafka.admin import ensure_topics
from trainwire.settings import Settings
from trainwire.web import intake
from trainwire.web.app import ROUTERS
from trainwire.web.middleware import RequestLimits
from trainwire.web.tokens import ROLES

OPEN = {"/", "/docs", "/health"}
ROUTES = [(method, route.path) for router in ROUTERS for route in router.routes for method in sorted(route.methods)]
GUARDED = [(method, path) for method, path in ROUTES if path not in OPEN]
LOG = {"text": "MemoryError"}


def role_for(method, path):
    """The rule of docs/api.md, stated apart from the code that enforces it."""
    if path == "/v1/blobs":  # only an invitation has this role, so the route is not in the reference
        return "upload"
    if re.search(r"/(approve|deny)$", path):
        return "approve"
    return "read" if method == "GET" or path in ("/v1/diagnose", "/v1/notes", "/v1/report") else "write"


@pytest.fixture(scope="module")
def no_servers(tmp_path_factory):
    with socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        for name in (
            *(f"trainwire.kafka.{module}.TIMEOUT" for module in ("admin", "consumer", "producer")),
            "trainwire.web.intake.TIMEOUT",
        ):
            patch.setattr(name, 0.3)
        patch.setattr(ensure_topics, "__defaults__", (0.3, *ensure_topics.__defaults__[1:]))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        yield Settings(home=tmp_path_factory.mktemp("home"), brokers=address, neo4j_uri=f"bolt://{address}")


@pytest.fixture(scope="module")
def alone(serve, no_servers):
    with serve(no_servers) as api, httpx.Client(base_url=api.url, trust_env=False, timeout=60) as stranger:
        yield api, stranger


def call(client, method, path, headers=None):
    return client.request(method, re.sub(r"\{.*?\}", "x", path), headers=headers, json={} if method != "GET" else None)


def test_the_walk_covers_every_documented_route(alone):
    documented = alone[1].get("/openapi.json").json()["paths"]
    assert {(method.upper(), path) for path, methods in documented.items() for method in methods} == {
        (method, path.replace(":path", "")) for method, path in GUARDED if role_for(method, path) != "upload"
    }


@pytest.mark.parametrize(("method", "path"), GUARDED)
def test_every_route_refuses_no_token_a_wrong_token_and_a_wrong_role(alone, method, path):
    api, stranger = alone
    for header in (None, "Bearer", "Bearer wrong", f"Basic {api.tokens['owner']}", api.tokens["owner"]):
        answer = call(stranger, method, path, header and {"Authorization": header})
        assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    for role in set(ROLES) - {role_for(method, path)}:
        answer = call(stranger, method, path, api.headers(role))
        if path == "/v1/me":
            assert answer.json() == {"name": f"only-{role}", "roles": [role]}
        else:
            assert answer.status_code == 403 and f"needs the {role_for(method, path)} role" in answer.json()["detail"]


def test_the_page_needs_no_token_forbids_foreign_code_and_serves_only_its_own_files(alone):
    _, stranger = alone
    for path in (*OPEN, "/static/js/main.js"):
        answer = stranger.get(path)
        assert answer.status_code == 200
        assert "default-src 'none'" in (policy := answer.headers["Content-Security-Policy"]) and "unsafe" not in policy
    assert stranger.get("/static/%2e%2e/tokens.py").status_code == 404


def test_a_named_token_works_as_soon_as_it_is_added_and_until_it_is_revoked(alone, monkeypatch, capsys):
    api, stranger = alone
    monkeypatch.setenv("TRAINWIRE_HOME", str(api.settings.home))
    assert main(["token", "add", "on-call", "--role", "approve", "--role", "read"]) == 0
    token = capsys.readouterr().out.strip()
    headers = {"Authorization": f"Bearer {token}"}
    assert stranger.get("/v1/me", headers=headers).json() == {"name": "on-call", "roles": ["read", "approve"]}
    stored = api.settings.home / "tokens" / "on-call.json"
    assert stored.stat().st_mode & 0o777 == 0o600 and token not in stored.read_text()
    assert main(["token", "list", "--json"]) == 0
    assert {"name": "on-call", "roles": ["read", "approve"]} in map(json.loads, capsys.readouterr().out.splitlines())

    assert main(["token", "add", "on-call"]) == 2
    assert stranger.get("/v1/me", headers=headers).status_code == 200
    assert main(["token", "revoke", "on-call"]) == main(["token", "add", "on-call"]) == 0
    assert stranger.get("/v1/me", headers=headers).status_code == 401


@pytest.mark.parametrize("words", [["add", "owner"], ["add", "../env"], ["add", "On-Call"], ["revoke", "nobody"]])
def test_a_name_that_cannot_be_used_is_rejected(words, capsys):
    assert main(["token", *words]) == 2
    assert words[1] in capsys.readouterr().err


def test_a_damaged_token_file_locks_out_nobody_else(alone):
    api, stranger = alone
    (api.settings.home / "tokens" / "damaged.json").write_text("[")
    assert stranger.get("/v1/me", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert stranger.get("/v1/me", headers=api.headers("read")).status_code == 200


def opened(api, token, length):
    """A request whose body never comes."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(api.url).port), timeout=60)
    head = f"Host: api\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: {length}"
    connection.sendall(f"POST /v1/diagnose HTTP/1.1\r\n{head}\r\n\r\n".encode())
    return closing(connection)


def test_a_refusal_does_not_wait_for_the_body(alone):
    api, _ = alone
    for token, length, status in (("wrong", 100, b"401"), (api.tokens["read"], RequestLimits.body_bytes + 1, b"413")):
        with opened(api, token, length) as connection:
            assert connection.recv(100).split()[1] == status


def test_a_body_is_refused_if_it_grows_too_large_or_stalls(serve, no_servers):
    with serve(no_servers, RequestLimits(body_bytes=1000, body_seconds=1)) as api:
        answer = api.client.post("/v1/diagnose", content=iter([b" " * 600, b" " * 600]))
        assert answer.status_code == 413 and "1,000 bytes" in answer.json()["detail"]
        with opened(api, api.tokens["read"], 100) as connection:
            assert connection.recv(100).split()[1] == b"408"


def test_a_token_that_asks_too_often_or_too_much_at_once_is_refused_and_others_are_not(serve, no_servers, eventually):
    with serve(no_servers, RequestLimits(rate=0.001)) as api:
        first, second = (api.client.get("/v1/me") for _ in range(2))
        assert (first.status_code, second.status_code) == (200, 429) and int(second.headers["Retry-After"]) > 1
        assert api.client.get("/v1/me", headers=api.headers("read")).status_code == 200
    with serve(no_servers, RequestLimits(max_concurrent=1)) as api:
        with opened(api, api.tokens["owner"], 100):
            eventually(lambda: api.client.get("/v1/me").status_code == 429)
            assert api.client.get("/v1/me", headers=api.headers("read")).status_code == 200
        eventually(lambda: api.client.get("/v1/me").status_code == 200)


def test_without_its_servers_the_api_diagnoses_acknowledges_nothing_and_says_what_is_unavailable(alone, monkeypatch):
    api, _ = alone
    event = {"run_id": "r", "message": "hello"}
    assert api.client.post("/v1/diagnose", json=LOG).json()["status"] == "fault"
    for answer, server in ((api.client.post("/v1/events", json=event), "Kafka"), (api.client.get("/v1/runs"), "Neo4j")):
        assert answer.status_code == 503 and server in answer.json()["detail"] and answer.headers["Retry-After"]
    monkeypatch.setattr(intake, "MAX_PENDING", 0)
    assert "not keeping up" in api.client.post("/v1/events", json=event).json()["detail"]
