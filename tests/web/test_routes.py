"""Runs, diagnoses, the graph and feedback, over real servers."""

import json
import math
import time
import uuid
from urllib.parse import quote

import pytest

import trainwire
from trainwire.cli.main import main
from trainwire.knowledge.graph import node_id, parse_id
from trainwire.rollouts import EventWriter
from trainwire.schemas import Metrics, RunEvent
from trainwire.web.series import MAX_BUCKETS, Downsampler, MetricPoint

COMMIT = uuid.uuid4().hex
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.fixture(scope="module")
def run(failed_run):
    facts = {"framework": "Stable-Baselines3", "algorithm": "PPO", "git_sha": COMMIT, "config": {"lr": math.inf}}
    return failed_run(["starting", OUT_OF_MEMORY], "team/a b?é", losses=[0.5, 0.4, 0.3], **facts)


@pytest.fixture(scope="module")
def get(api):
    def answer(path, **query):
        response = api.client.get(f"/v1/{path}", params=query, headers=api.headers("read"))
        assert response.status_code == 200, response.text
        return response.json()

    return answer


def test_a_run_is_listed_with_its_fault_and_found_by_any_id(run, get):
    assert (run["status"], run["exit_code"], run["diagnosis"]["fault"]) == ("failed", 1, "gpu-oom")
    assert get(f"runs/{quote(run['run_id'], safe='')}")["config"] == {"lr": "Infinity"}

    def listed(**query):
        return run["run_id"] in [each["run_id"] for each in get("runs", **query)]

    assert listed(framework="stable_baselines3", algorithm="ppo", version=COMMIT[:7]) and listed(q="A B?É")
    assert not any([listed(framework="rllib"), listed(algorithm="SAC"), listed(version="z"), listed(q="other")])
    assert COMMIT[:7] in get("graph/filters")["versions"]


def test_a_diagnosis_keeps_its_summary_and_one_stored_without_it_still_loads(api, run, get, inconclusive):
    assert "out of memory" in get(f"diagnoses/{run['diagnosis']['incident_id']}")["summary"]
    assert get(f"diagnoses/{inconclusive.incident_id}")["summary"] == inconclusive.summary
    older = {name: value for name, value in inconclusive.to_record().items() if name != "summary"}
    store = "MATCH (d:Diagnosis {incident_id: $id}) SET d.record = $record"
    api.app.state.backend.graph.run(store, id=inconclusive.incident_id, record=json.dumps(older))
    assert get(f"diagnoses/{inconclusive.incident_id}")["summary"] == ""


def test_an_inconclusive_diagnosis_is_shown_as_neither_a_fault_nor_a_recovery(get, inconclusive, capsys):
    latest = get(f"runs/{inconclusive.run_id}")["diagnosis"]
    assert (latest["status"], latest["fault"]) == ("inconclusive", None)
    assert get("timeline", run_id=inconclusive.run_id)[-1]["title"] == "Inconclusive"
    plan = get(f"diagnoses/{inconclusive.incident_id}/plan")
    assert "inconclusive" in plan["summary"] and plan["steps"] == []
    assert main(["runs", "--limit", "10000"]) == 0
    (row,) = (line for line in capsys.readouterr().out.splitlines() if inconclusive.run_id in line)
    assert row.endswith(" inconclusive")


@pytest.mark.parametrize("few", [0, 300], ids=["among many", "among few"])
def test_an_old_run_that_has_just_broken_comes_before_a_newer_silent_one(api, get, eventually, few, monkeypatch):
    monkeypatch.setattr("trainwire.knowledge.queries.MAX_IDS", few)
    name, now = uuid.uuid4().hex, time.time()
    with EventWriter(api.settings) as writer:
        for run_id, age in ((f"{name}-old", 9000), (f"{name}-new", 900)):
            writer.send(RunEvent(run_id=run_id, kind="start", ts=now - age, since=now - age))
    api.client.post("/v1/events", json={"run_id": f"{name}-old", "message": OUT_OF_MEMORY}).raise_for_status()
    eventually(lambda: len(runs := get("runs", q=name)) == 2 and runs[0]["diagnosis"])
    assert [run["run_id"] for run in get("runs", q=name, limit=1)] == [f"{name}-old"]
    assert get(f"runs/{name}-new")["status"] == "silent"


def test_diagnoses_are_filtered_and_read_on_from_a_time(run, get):
    (diagnosis,) = get("diagnoses", run_id=run["run_id"], fault="gpu-oom")
    assert diagnosis["incident_id"] in [each["incident_id"] for each in get("diagnoses", before=diagnosis["ts"] + 1e-3)]
    assert all(each["ts"] < diagnosis["ts"] for each in get("diagnoses", before=diagnosis["ts"]))
    assert get("diagnoses", run_id=run["run_id"], fault="disk-full") == []


@pytest.mark.parametrize(
    "path",
    ["runs/none", "timeline?run_id=none", "diagnoses/none", "diagnoses/none/graph", "graph/expand?node=Fault:none"],
)
def test_what_does_not_exist_is_named(api, path):
    answer = api.client.get(f"/v1/{path}")
    assert answer.status_code == 404 and "none'" in answer.json()["detail"]


def test_series_follow_a_run_and_count_a_resent_event_once(api, run, get, eventually):
    def losses(count):
        found = get("series", run_id=run["run_id"])
        return found["complete"] and [series for series in found["series"] if series["count"] >= count]

    assert [(each["name"], each["role"], each["values"]) for each in eventually(lambda: losses(3))] == [
        ("loss", "loss", [0.5, 0.4, 0.3])
    ]
    with EventWriter(api.settings) as writer:
        launch = {"run_id": run["run_id"], "stream": "job", "since": run["start_ts"]}
        for seq in (3, 4, 4):
            writer.send(Metrics(**launch, ts=time.time(), seq=seq, values={"loss": 0.2}))
    assert eventually(lambda: losses(4))[0]["steps"] == [1, 2, 3, None]


def test_a_run_that_only_prints_its_metrics_has_them_charted(failed_run, get, eventually):
    lines = [f"[rank{rank}] step {n} | loss: {rank or loss}" for n, loss in enumerate((3, 2, "nan")) for rank in (0, 1)]
    run = failed_run([*lines, "MemoryError"])
    (series,) = eventually(lambda: (found := get("series", run_id=run["run_id"]))["complete"] and found["series"])
    assert (series["name"], series["steps"], series["values"]) == ("loss", [0, 1, 2], [3, 2, None])


def test_thinning_keeps_the_ends_a_spike_a_dip_and_a_nan():
    odd, thinned = {31_337: 1e6, 50_001: -1e6, 77_777: math.nan}, Downsampler()
    for step in range(100_000):
        thinned.add(MetricPoint(float(step), step, odd.get(step, math.sin(step))))
    steps = [point.step for point in thinned.points()]
    assert {0, 99_999, *odd} <= set(steps) and steps == sorted(set(steps))
    assert MAX_BUCKETS <= len(steps) <= 2 * MAX_BUCKETS + 3


def test_a_diagnosis_s_graph_leads_from_the_run_to_a_fix_in_its_framework_s_words(run, get):
    incident = run["diagnosis"]["incident_id"]
    graph = get(f"diagnoses/{incident}/graph")
    nodes, at, path = {node["id"]: node for node in graph["nodes"]}, f"TrainingRun:{run['run_id']}", []
    while edges := [edge for edge in graph["edges"] if edge["source"] == at and edge["type"] != "LEADS_TO"]:
        path.append(at := max(edges, key=lambda edge: edge["weight"] or 0)["target"])
    assert [nodes[each]["type"] for each in path] == ["LogEvent", "Symptom", "Fault", "Action"]
    assert nodes[path[0]]["properties"]["message"] == OUT_OF_MEMORY and "record" not in nodes[path[0]]["properties"]
    assert nodes[at]["properties"]["text"] == get(f"diagnoses/{incident}")["faults"][0]["actions"][0]


def test_expansion_gives_fixes_first_and_every_neighbour_once_across_pages(get):
    pages = [get("graph/expand", node="Fault:gpu-oom", limit=10)]
    while pages[-1]["more"]:
        pages.append(get("graph/expand", node="Fault:gpu-oom", limit=10, offset=10 * len(pages)))
    edges = [(edge["source"], edge["type"], edge["target"]) for page in pages for edge in page["edges"]]
    assert edges[0] == ("Fault:gpu-oom", "MITIGATED_BY", "Action:gpu-oom/lower-batch-size")
    assert len(pages) > 1 and len(set(edges)) == len(edges) == pages[0]["nodes"][0]["degree"]


@pytest.mark.parametrize("hub", [0, 10**9], ids=["from the runs", "from the node"])
def test_a_filter_hides_the_evidence_of_other_runs_and_keeps_general_knowledge(run, get, hub, monkeypatch):
    monkeypatch.setattr("trainwire.knowledge.explorer.HUB_DEGREE", hub)

    def kinds(version):
        found = get("graph/expand", node="Symptom:gpu-out-of-memory", version=version)
        return [node["type"] for node in found["nodes"][1:]]

    assert kinds(COMMIT) == [*kinds("z"), "LogEvent"] and "Fault" in kinds("z")


def test_an_id_of_several_keys_comes_back_whole():
    assert parse_id(node_id("Parameter", "a|%7C", "b:|")) == ("Parameter", {"name": "a|%7C", "scope": "b:|"})
    assert parse_id("Fault) DETACH DELETE (n:x") is parse_id("Parameter:one") is None


@pytest.mark.parametrize(
    ("query", "matched", "found"),
    [
        ({"q": "gpu-oom"}, "name", "Fault:gpu-oom"),
        ({"q": "GPU ran out of mem"}, "name", "Fault:gpu-oom"),
        ({"q": "job hangs"}, "name", "Fault:training-hang"),
        ({"q": "reward collapsed"}, "name", "Fault:reward-collapse"),
        ({"q": "learning rate"}, "name", "Parameter:learning_rate|Optimizer"),
        ({"q": "LR"}, "alias", "Parameter:learning_rate|Optimizer"),
        ({"q": "proximal policy", "framework": "rllib"}, "alias", "Algorithm:PPO|rllib"),
        ({"q": "显存不足"}, "alias", "Fault:gpu-oom"),
        ({"q": "watchdog caught a timeout in allreduce"}, "meaning", "Fault:collective-timeout"),
    ],
)
def test_search_puts_the_node_first(get, query, matched, found):
    (first, *_) = get("graph/search", **query)
    assert (first["matched"], first["node"]["id"]) == (matched, found)


def test_search_finds_a_run_and_reads_no_query_syntax(run, get):
    assert get("graph/search", q=run["run_id"])[0]["node"]["id"] == f"TrainingRun:{run['run_id']}"
    assert get("graph/search", q='"(*:/\\~') == []


def test_feedback_is_stored_under_the_token_s_name_and_joins_the_timeline(api, run, get, eventually):
    def send(**body):
        path = f"/v1/diagnoses/{run['diagnosis']['incident_id']}/feedback"
        return api.client.post(path, json=body, headers=api.headers("write"))

    (advice, *_) = eventually(lambda: [m for m in get("timeline", run_id=run["run_id"]) if m["kind"] == "action"])
    assert send(success=False, note="password=hunter2hunter2").status_code == 201
    assert send(success=True, action_id=advice["action_id"]).status_code == 201
    for bad in ({"fault": "no-such"}, {"action_id": "no-such"}, {"author": "somebody"}, {"success": "no"}):
        assert send(**{"success": True} | bad).status_code == 422

    first, second = trainwire.replay("feedback", run_id=run["run_id"], settings=api.settings)
    assert (first.author, first.fault, first.success) == (
        "only-write",
        "gpu-oom",
        False,
    ) and "hunter2" not in first.note
    assert (second.action_id, second.remedy) == (advice["action_id"], "lower-batch-size")
    kinds = list(dict.fromkeys(moment["kind"] for moment in get("timeline", run_id=run["run_id"])))
    assert kinds[:2] == ["start", "symptom"] and kinds[-1] == "feedback" and {"diagnosis", "end"} < set(kinds)


def test_the_timeline_shows_what_a_run_recovered_from(api, eventually):
    run_id, began = f"recovers-{uuid.uuid4().hex[:8]}", time.time() - 200

    def log(steps, loss, until):
        with EventWriter(api.settings) as writer:
            for step in steps:
                values = {"loss": loss * 0.99**step}
                writer.send(Metrics(run_id=run_id, ts=began + step, stream="m", seq=step, values=values))

        def moments():
            answer = api.client.get("/v1/timeline", params={"run_id": run_id})
            return answer.is_success and any(map(until, answer.json())) and answer.json()

        return [(moment["title"], moment["ts"]) for moment in eventually(moments) if moment["kind"] == "symptom"]

    ill = log(range(1, 10), math.nan, lambda moment: moment["kind"] == "diagnosis")
    assert ill
    assert log(range(10, 200), 0.5, lambda moment: moment["title"] == "Recovered") == ill
