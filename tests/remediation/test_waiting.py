"""`trainwire wait`, and a coding agent's proposal, on real jobs with no stack."""

import json
import os
import sys
import time

import pytest

from tests.cli.test_mcp import connected
from trainwire.cli import wait
from trainwire.cli.main import main
from trainwire.cli.mcp import create_server
from trainwire.history.store import RunRecord, RunStore

NAN_UNTIL_TOLD = """
    for step in range(1, 60):
        print(f"step {step} loss {1 / step if step < 40 else 'nan'}", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def waited(managed, monkeypatch, capsys):
    """`waited(*options)` gives the exit status and the JSON."""
    monkeypatch.setenv("TRAINWIRE_HOME", str(managed.home))
    for name, seconds in {"POLL_S": 0.05, "SETTLE_S": 0.2, "RERUN_S": 0, "APPEAR_S": 60}.items():
        monkeypatch.setattr(wait, name, seconds)

    def run(*options):
        status = main(["wait", managed.run_id, "--json", "--timeout", "100", *options])
        return status, json.loads(capsys.readouterr().out or "null")

    return run


def test_it_returns_at_a_fault_in_a_running_job_and_when_the_launcher_is_killed(managed, waited):
    managed.jobs.speed_up_time(1)
    process = managed.start("", NAN_UNTIL_TOLD)
    status, answer = waited()
    assert (status, answer["outcome"], answer["status"]) == (3, "failing", "running")
    assert "step 40" in answer["diagnosis"]["summary"]
    assert waited("--until-end", "--timeout", "0.1")[0] == 124
    process.kill()  # and nobody reaps it
    assert waited("--until-end")[0] == 6


def test_a_rerun_is_not_taken_for_the_run_before_it(managed, waited):
    RunStore(managed.home).save(RunRecord(run_id=managed.run_id, start_ts=1, status="failed", exit_code=3))
    assert waited()[0] == 1
    process = managed.start("", "\nsys.stdin.read()")
    managed.wait_until(lambda: list(managed.home.glob("running/[!.]*")))
    assert waited("--timeout", "0")[0] == 124
    process.stdin.close()
    assert waited()[0] == 0


def test_a_launcher_on_another_machine_is_silent_once_its_heartbeat_stops(managed, waited):
    managed.write("running/lock", "")
    RunStore(managed.home).save(RunRecord(run_id=managed.run_id, host="elsewhere", launcher="lock"))
    assert waited("--timeout", "0")[0] == 124
    os.utime(managed.home / "running/lock", (time.time() - 61,) * 2)
    assert waited()[0] == 6


def test_an_unknown_run_is_an_error(waited):
    assert waited("--timeout", "0") == (2, None)


def test_an_agents_values_pass_the_gate_and_still_need_a_person(managed, waited):
    process = managed.start("--fix approve --param lr=3", "regression --lr {lr}")
    status, first = waited()
    assert (status, first["action"]["state"]) == (4, "awaiting-approval")
    with connected(create_server()) as agent:
        ask = {"run_id": managed.run_id, "reason": "it worked on Monday"}
        assert "changes in this run: lr" in agent.result("propose_action", **ask, values={"note": "x"})[1]
        assert agent("propose_action", **ask, values={"lr": 1e9})["action"]["rule"] == "bounds"
        assert waited()[1]["action"]["action_id"] == first["action"]["action_id"]
        action = agent("propose_action", **ask, values={"lr": 0.03})["action"]
        (listed,) = agent("list_runs", status="awaiting-approval")["runs"]
    assert (action["state"], action["values"], listed["action"]) == ("awaiting-approval", {"lr": 0.03}, action)
    assert managed.starts() == ["3.0"] and "it worked on Monday" in managed.trainwire("approve").stdout
    managed.trainwire("approve", action["action_id"])
    assert (waited("--until-end")[0], process.wait(60), managed.starts()) == (0, 0, ["3.0", "0.03"])
    assert managed.history().endswith("bounds expired proposed awaiting-approval endorsed approved executing verified")


def test_a_live_fault_is_compared_with_the_last_good_run(managed, waited, tmp_path):
    script = tmp_path / "fit.py"
    script.write_text(
        "import sys\n"
        "for step in range(1, 60):\n"
        "    print(f\"step {step} loss {1 / step if step < 40 or float(sys.argv[2]) else 'nan'}\", flush=True)\n"
        "float(sys.argv[2]) or sys.stdin.read()\n"
    )
    assert managed.jobs.start([sys.executable, str(script), "--eps", "1e-8"], "--run-id", "good").wait(60) == 0
    managed.jobs.start([sys.executable, str(script), "--eps", "0"], "--run-id", managed.run_id)
    status, answer = waited()
    assert status == 3 and "eps back to 1e-08" in answer["diagnosis"]["fix"]
