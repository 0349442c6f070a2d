"""Comparisons, rollouts, attempts and the list of runs, over real servers."""

import itertools
import math
import time
import uuid
from dataclasses import replace

import pytest

from trainwire.knowledge import history
from trainwire.schemas import Diagnosis, Metrics, RunEvent


@pytest.fixture(scope="module")
def get(api, eventually):
    def answer(path, **query):
        def whole():
            found = api.client.get(f"/v1/{path}", params=query, headers=api.headers("read")).raise_for_status().json()
            return (isinstance(found, list) or found.get("complete", True)) and [found]

        return eventually(whole)[0]

    return answer


def test_a_run_is_compared_with_its_last_good_run_or_any_other(api, get, sweep):
    found = get("diff", bad=sweep[3.0])
    assert (found["good"], found["may_matter"]) == (sweep[0.1], 1)
    assert found["changes"] == [
        {"kind": "setting", "name": "lr", "good": 0.1, "bad": 3.0},
        {"kind": "setting", "name": "seed", "good": 1, "bad": 3},
        {"kind": "curve", "name": "loss", "step": 120, "good": 0.2857, "bad": "NaN"},
    ]
    assert get("diff", good=sweep[0.01], bad=sweep[3.0])["changes"][0]["good"] == 0.01
    for query, said in (({"bad": sweep[0.01]}, "no earlier run"), ({"bad": sweep[3.0], "good": "x"}, "no run 'x'")):
        answer = api.client.get("/v1/diff", params=query)
        assert answer.status_code == 404 and said in answer.text


def test_a_sweep_s_failures_are_grouped_with_what_separates_them(api, get, sweep):
    (group,) = get("triage", q=sweep[1.0].partition("/")[0])
    assert (group["runs"], group["fault"]) == ([sweep[3.0], sweep[1.0]], "nan-divergence")
    assert group["common"]["lr"] == ">= 1"
    assert get("triage", run_id=[sweep[0.1], sweep[1.0]])[0]["common"] == {"lr": 1.0}
    assert api.client.get("/v1/triage", params={"run_id": [sweep[1.0], "none"]}).status_code == 404


def test_a_fault_begins_at_its_step_and_line_though_all_came_at_once(get, sweep):
    found = get("evidence", run_id=sweep[1.0])
    assert (found["onset"]["step"], found["onset"]["line"]) == (120, 121)
    assert [(line["line"], line["stream"]) for line in found["lines"]] == [(120, "job"), (121, "job")]


def test_a_trend_begins_at_the_step_that_its_summary_names(get, hacked, eventually):
    def agree():  # the diagnosis may be revised between the two requests
        step = get("evidence", run_id=hacked)["onset"]["step"]
        return f"From step {step}," in get("diagnoses", run_id=hacked)[0]["summary"]

    eventually(agree)


def test_rollouts_are_chosen_sorted_and_paged_and_a_resent_one_counts_once(api, get, hacked):
    latest = get("rollouts", run_id=hacked, limit=3)
    assert [(row["step"], row["index"]) for row in latest["completions"]] == [(30, 13), (30, 14), (30, 15)]
    assert (latest["total"], latest["functions"], len(latest["steps"])) == (480, ["correct", "keyword"], 30)

    one = get("rollouts", run_id=hacked, first_step=7, last_step=7)
    assert (one["matched"], one["previous_step"], one["next_step"]) == (16, 6, 8)
    assert one["steps"][6]["reward"] == sum(row["reward"] for row in one["completions"]) / 16
    paged = get("rollouts", run_id=hacked, first_step=7, last_step=8, offset=14, limit=3)["completions"]
    assert [(row["step"], row["index"]) for row in paged] == [(7, 14), (7, 15), (8, 0)]

    everything = get("rollouts", run_id=hacked, limit=500)["completions"]
    best = get("rollouts", run_id=hacked, sort="best", function="keyword", offset=2, limit=40)["completions"]
    paid = sorted((row["rewards"]["keyword"] for row in everything), reverse=True)
    assert [row["rewards"]["keyword"] for row in best] == paid[2:42]
    assert get("rollouts", run_id=hacked, q="THEREFORE")["matched"] == sum(map(bool, paid))
    assert get("rollouts", run_id=hacked, since=time.time())["total"] == get("rollouts", run_id="none")["total"] == 0
    for query, said in (({"function": "x"}, "correct, keyword"), ({"q": "(", "regex": True}, "regular expression")):
        answer = api.client.get("/v1/rollouts", params={"run_id": hacked} | query)
        assert answer.status_code == 422 and said in answer.text


def launch(run_id, since, lasted, **end):
    start = RunEvent(run_id=run_id, kind="start", stream=str(since), ts=since, since=since)
    return [start, replace(start, kind="end" if end else "heartbeat", ts=since + lasted, **end)]


def test_attempts_are_told_from_ranks_in_any_order_of_events(api, get):
    now, found = round(time.time()), []
    for order in (1, -1):
        run_id = f"again-{uuid.uuid4().hex[:8]}"
        events = launch(run_id, now - 900, 100, exit_code=0) + launch(run_id, now - 899, 98, exit_code=3)  # two ranks
        events += launch(run_id, now - 700, 50)  # killed with its launcher
        events += launch(run_id, now - 20, 0) + launch(run_id, now - 10, 0)  # no heartbeat yet
        history.record(api.app.state.backend.graph, (events * 2)[::order])
        attempts = get(f"runs/{run_id}")["attempts"]
        found.append([(round(now - each["start_ts"]), each["status"], each["exit_code"]) for each in attempts])
    assert found == [[(900, "failed", 3), (700, "silent", None), (20, "running", None)]] * 2
    titles = [entry["title"] for entry in get("timeline", run_id=run_id)]
    assert titles == ["Started", "Exited with code 3", "Started again (attempt 2)", "Started again (attempt 3)"]


def test_each_launch_s_part_of_a_series_is_marked(get, send, eventually):
    run_id = f"rerun-{uuid.uuid4().hex[:8]}"
    send(*(
        Metrics(run_id=run_id, stream=str(since), since=since, ts=since + n, seq=n, step=n, values={"x": since})
        for since, n in itertools.product((2000.0, 1000.0), (1, 2))
    ))  # fmt: skip
    (series,) = eventually(lambda: [each for each in get("series", run_id=run_id)["series"] if each["count"] == 4])
    assert series["values"] == [1000, 1000, 2000, 2000]
    assert [(part["index"], part["since"]) for part in series["launches"]] == [(0, 1000), (2, 2000)]


@pytest.mark.parametrize("few", [0, 300], ids=["among many", "among few"])
def test_runs_are_listed_by_attention_and_status_in_pages(api, get, few, monkeypatch):
    monkeypatch.setattr("trainwire.knowledge.queries.MAX_IDS", few)
    name, now = uuid.uuid4().hex, time.time()

    def diagnosis(run, status, age):
        return Diagnosis(run_id=name + run, incident_id=f"{name}{run}{age}", status=status, faults=[], ts=now - age)

    events = launch(f"{name}ancient", now - 9e5, 1, exit_code=1) + launch(f"{name}failed", now - 9e4, 1, exit_code=1)
    events += launch(f"{name}silent", now - 5000, 1) + launch(f"{name}stopped", now - 4000, 1, signal=2)
    events += [*launch(f"{name}ill", now - 9e5, 9e5), diagnosis("ill", "unknown", 8e5)]
    events += [*launch(f"{name}well", now - 900, 900), diagnosis("well", "unknown", 9), diagnosis("well", "healthy", 8)]
    events += [event for n in range(12) for event in launch(f"{name}ok{n}", now - 100 + n, 1, exit_code=0)]
    history.record(api.app.state.backend.graph, events)

    def listed(**query):
        return [run["run_id"].removeprefix(name) for run in get("runs", q=name, **query)]

    assert listed(attention=True, limit=3) == ["silent", "failed", "ill"] == listed(attention=True)
    assert listed(attention=True, offset=1, limit=1) == ["failed"]
    by_status = [listed(status=status) for status in ("failed", "silent", "stopped", "running")]
    assert by_status == [["failed", "ancient"], ["silent"], ["stopped"], ["well", "ill"]]
    pages = [listed(offset=5 * page, limit=5) for page in range(math.ceil(18 / 5))]
    assert sum(pages, []) == listed() and len(set(listed())) == 18  # noqa: RUF017


def test_an_action_is_listed_while_it_awaits_approval(api, get, awaiting, eventually):
    action = awaiting()
    (found,) = (each for each in get("approvals") if each["action_id"] == action.action_id)
    assert (found["action"]["run_id"], found["action"]["approvals_needed"]) == (action.run_id, 1)
    api.client.post(f"/v1/actions/{action.action_id}/deny", json={}).raise_for_status()
    eventually(lambda: action.action_id not in [each["action_id"] for each in get("approvals")])
