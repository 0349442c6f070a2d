"""The report's routes, `trainwire wait` and the MCP tools, on runs that only the stack knows."""

import json

import pytest

from tests.cli.test_mcp import connected, texts
from trainwire.cli import wait
from trainwire.cli.main import main
from trainwire.cli.mcp import create_server

LOG = [
    "loading <b>shard</b> 3",
    "Traceback (most recent call last):",
    '  File "/app/train.py", line 9, in step',
    "    model(batch)",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
]


@pytest.fixture(scope="module")
def run_id(failed_run):
    return failed_run(LOG, "team/agents", [1 / step for step in range(1, 40)], config={"batch_size": 512})["run_id"]


@pytest.fixture
def elsewhere(api, tmp_path, monkeypatch):
    """A home that has only the API's address, and a token that may read."""
    given = {"HOME": tmp_path, "API": api.url, "TOKEN": api.tokens["read"]}
    for name, value in given.items():
        monkeypatch.setenv(f"TRAINWIRE_{name}", str(value))
    monkeypatch.setattr(wait, "SETTLE_S", 0)


def test_a_stored_run_and_a_pasted_log_give_the_same_excerpt(api, run_id):
    stored = api.client.get("/v1/report", params={"run_id": run_id}, headers=api.headers("read"))
    pasted = api.client.post("/v1/report", json={"text": "\n".join(LOG)})
    event = api.client.post("/v1/report", json={"run_id": "r", "message": "\n".join(LOG)})
    for answer in (stored, pasted, event):
        assert answer.headers["content-disposition"].startswith('attachment; filename="trainwire-')
        assert '<pre data-line="1">loading &lt;b&gt;shard&lt;/b&gt; 3 </pre>' in answer.text
        assert '<pre data-line="5" class="cited"' in answer.text and "/app/train.py:9 in step" in answer.text
    assert "step 8: 0.125" in stored.text
    assert api.client.get("/v1/report", params={"run_id": "none"}).status_code == 404
    assert api.client.post("/v1/report", json={"text": ""}).status_code == 422


def test_an_agent_investigates_through_the_api(elsewhere, run_id, failed_run):
    other = failed_run(LOG, "team/agents", config={"batch_size": 256})["run_id"]
    with connected(create_server()) as agent:
        assert [run["fault"] for run in agent("list_runs", search=run_id)["runs"]] == ["gpu-oom"]
        answer = agent("wait_for_run", run_id=run_id)
        assert (answer["outcome"], answer["location"]["line"]) == ("failed", 9)
        assert list(texts(answer).values()) == LOG
        assert texts(agent("read_log", run_id=run_id, search="shard")) == {1: LOG[0]}
        assert agent("diff_runs", good=other, bad=run_id)["changes"][0]["bad"] == 512
        assert [group["count"] for group in agent("triage_runs", runs=[run_id, other])["groups"]] == [2]


def test_wait_returns_for_an_approval_on_the_stack(elsewhere, api, awaiting, monkeypatch, capsys):
    action = awaiting(parameters={"batch_size": 8})
    assert main(["wait", action.run_id, "--json"]) == 4
    assert json.loads(capsys.readouterr().out)["action"]["action_id"] == action.action_id
    api.client.post(f"/v1/actions/{action.action_id}/deny", json={})
