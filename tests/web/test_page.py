"""The page in real Chromium, used as a person would use it."""

import os
import re
import shutil
import time
import uuid
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

import trainwire
from trainwire.diagnosis.stack_reports import STREAM
from trainwire.knowledge import history
from trainwire.remediation.actions.signing import Signer
from trainwire.schemas import LogChunk, Metrics, RunEvent
from trainwire.web.tokens import TokenStore

CASCADE = (Path(__file__).parents[1] / "logs" / "gpu-oom.ray-cascade.log").read_text().splitlines()
HTML = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
TIMEOUT_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "these tests need `chromium` on PATH, or its path in CHROMIUM"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser, api):
    """A test fails on any script error, breach of the content policy, or request to another host."""
    errors = []
    with browser.new_context(
        base_url=api.url, viewport={"width": 1440, "height": 1000}, permissions=["clipboard-read", "clipboard-write"]
    ) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on(
            "console",
            lambda message: message.type == "error" and "to load" not in message.text and errors.append(message),
        )
        page.on("request", lambda request: request.url.startswith(api.url) or errors.append(request.url))
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def run(failed_run):
    losses = [1 / step for step in range(1, 40)]
    return failed_run(CASCADE, "team/ppo", losses, framework="rllib", algorithm="PPO", config={"minibatch_size": 512})


def sign_in(page, token, link="/"):
    page.goto(link)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def open_run(page, api, run_id, query="", role="read"):
    sign_in(page, api.tokens[role], f"/#/runs/{quote(run_id, safe='')}{query}")


def stored(run):
    return f"/v1/diagnoses/{run['diagnosis']['incident_id']}"


def chart(page, name):
    return page.get_by_role("img", name=re.compile(f"^{name}, from"))


def copied(page):
    expect(page.locator("#toast")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def drawn(page, field):
    """What Cytoscape itself holds for each node."""
    return page.locator(".canvas").evaluate(f"canvas => canvas._cyreg.cy.nodes().map(node => {field})")


def test_from_a_failing_run_to_its_evidence_graph_fix_and_feedback(page, api, run):
    page.goto(f"/#token={api.tokens['owner']}")
    listed = page.get_by_role("link", name=run["run_id"]).filter(has_text="The GPU ran out of memory")
    listed.click()
    assert api.tokens["owner"] not in page.url
    expect(page.get_by_role("heading", level=1)).to_have_text(run["run_id"])

    diagnosis = page.get_by_role("region", name="Diagnosis")
    line = diagnosis.get_by_role("list", name="Evidence").first
    expect(line).to_contain_text(f"{len(CASCADE)}{CASCADE[-1][:80]}")
    expect(diagnosis).to_contain_text("a consequence of gpu-oom")
    expect(page.get_by_role("img", name=re.compile("^loss, from 1 .*the fault began at step 39"))).to_be_visible()
    expect(page.get_by_role("region", name="Timeline")).to_contain_text(re.compile("Started.*Symptom.*Advice"))

    expect(diagnosis.locator(".change").first).to_contain_text("minibatch_size 512 → 256")
    diagnosis.locator(".fix").get_by_role("button", name="Copy", exact=True).click()
    assert copied(page) == api.client.get(stored(run)).json()["fix"].replace("`", "")

    graph = page.get_by_role("region", name="From evidence to fix")
    expect(graph.get_by_label("Node", exact=True)).to_have_value("Fault:gpu-oom")
    colours = dict(drawn(page, "[node.data('type'), node.style('border-color')]"))
    assert set(colours) == {"TrainingRun", "LogEvent", "Symptom", "Fault", "Action"} and len(set(colours.values())) == 5
    widths = page.locator(".canvas").evaluate(
        "canvas => canvas._cyreg.cy.edges('[weight > 0]').map(edge => [edge.data('weight'), edge.width()])"
    )
    assert sorted(widths) == sorted(widths, key=lambda pair: pair[1]) and min(widths)[1] < max(widths)[1]
    graph.get_by_role("button", name="Expand").click()
    expect(graph.locator(".legend")).to_contain_text("Cause")

    graph.locator(".canvas").scroll_into_view_if_needed()
    places = dict(drawn(page, "[node.id(), node.renderedPosition()]"))
    graph.locator(".canvas").click(position=places["Action:gpu-oom/lower-batch-size"])
    expect(graph.locator(".details")).to_contain_text("Lower minibatch_size")

    diagnosis.get_by_label("Note").fill("it was the batch")
    diagnosis.get_by_role("button", name="Yes").dblclick()
    expect(diagnosis).to_contain_text("Recorded: gpu-oom was right")
    page.reload()
    expect(diagnosis).to_contain_text("Recorded: gpu-oom was right")
    (feedback,) = trainwire.replay("feedback", run_id=run["run_id"], settings=api.settings)
    assert (feedback.author, feedback.success, feedback.note) == ("owner", True, "it was the batch")

    diagnosis.get_by_role("button", name="Copy link").click()
    page.wait_for_function("async () => (await navigator.clipboard.readText()).startsWith('http')")
    assert copied(page) == f"{api.url}/#/diagnoses/{run['diagnosis']['incident_id']}"


def test_html_in_a_log_a_name_or_a_config_stays_text(page, api, failed_run):
    run = failed_run([f"RuntimeError: CUDA out of memory {HTML}"], HTML, framework=HTML, config={HTML: HTML})
    open_run(page, api, run["run_id"])
    for place in (
        "h1",
        ".evidence >> nth=0",
        ".timeline",
        ".facts",
        ".log",
        ".properties.scrolls",
        ".item[aria-current]",
    ):
        expect(page.locator(place)).to_contain_text("<b>bold</b>")
    evidence = page.get_by_label("Node", exact=True).locator("option", has_text="Evidence: RuntimeError")
    page.get_by_label("Node", exact=True).select_option(evidence.get_attribute("value"))
    expect(page.locator(".details")).to_contain_text(HTML)
    assert page.locator(".shell").locator("img, script, b").count() == 0
    assert page.title() == f"{run['run_id']} · Trainwire"


def test_a_link_survives_signing_in_and_a_revoked_token_signs_out(page, api, run):
    tokens = TokenStore(api.settings.home)
    sign_in(page, "wrong", f"/#/diagnoses/{run['diagnosis']['incident_id']}")
    expect(page.get_by_role("alert")).to_contain_text("unknown")
    page.get_by_label("Token").fill(tokens.add("visitor", ["read"]))
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Diagnosis")).to_contain_text("needs a token with the write role")
    tokens.revoke("visitor")
    expect(page.get_by_role("alert")).to_contain_text("revoked")  # at the page's next update


def test_a_pasted_log_is_diagnosed_and_the_graph_is_searched_and_filtered_by_keyboard(page, api):
    sign_in(page, api.tokens["read"], "/#/paste")
    expect(page.get_by_label("Log", exact=True)).to_be_focused()
    page.evaluate("text => navigator.clipboard.writeText(text)", "epoch 3\nOSError: [Errno 28] No space left on device")
    page.keyboard.press("ControlOrMeta+V")
    expect(page.get_by_role("list", name="Evidence").first).to_contain_text("2OSError")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download report").click()
    assert "No space left on device" in download.value.path().read_text()

    page.keyboard.press("Tab")
    page.keyboard.type("/proximal policy\n")
    results = page.get_by_role("navigation", name="Results")
    expect(results).to_contain_text("Algorithm · rllib · by alias")
    page.get_by_label("Framework").select_option("sb3")
    expect(results).not_to_contain_text("rllib")
    results.get_by_role("link", name="PPO").first.press("Enter")
    expect(page.get_by_label("Node", exact=True)).to_have_value("Algorithm:PPO|sb3")

    light = drawn(page, "node.style('color')")
    page.get_by_role("button", name="Use the dark theme").click()
    assert drawn(page, "node.style('color')") != light

    for text, said in (("qqqzzz", "Nothing found"), ("", "Search the knowledge graph")):
        page.get_by_label("Search the graph").fill(text)
        expect(page.get_by_role("main")).to_contain_text(said)
        expect(page.locator(".canvas")).to_have_count(0)
    page.get_by_role("link", name="Paste a log").click()
    expect(page.get_by_label("Framework")).to_have_value("")  # the runs have filters of their own
    expect(page.get_by_label("Log", exact=True)).to_have_value(re.compile("No space left"))
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, api.tokens["owner"], "/#/paste")
    expect(page.get_by_label("Log", exact=True)).to_have_value("")


def test_an_open_page_shows_a_run_break_and_says_when_it_is_not_live(page, api):
    with trainwire.init() as job:
        sign_in(page, api.tokens["read"], f"/#/runs/{job.run_id}")
        expect(page.get_by_role("region", name="Diagnosis")).to_contain_text("No fault so far")
        for step in range(40):
            job.log({"loss": 1.0 if step < 30 else float("nan")}, step=step)
        expect(page.get_by_role("region", name="Diagnosis")).to_contain_text("nan-divergence")
        expect(page.get_by_role("region", name="Metrics")).to_contain_text("not finite")
    page.context.set_offline(True)
    page.get_by_label("Find a run").fill("no such run")
    expect(page.locator("#outage")).to_contain_text("Not live")
    page.context.set_offline(False)
    page.get_by_label("Find a run").fill("no such runs")
    expect(page.get_by_role("navigation", name="Runs")).to_contain_text("No run matches")
    expect(page.locator("#outage")).to_be_hidden()
    page.goto("/#/runs/gone")
    expect(page.get_by_role("main")).to_contain_text("there is no run 'gone'")


def test_the_reference_shows_every_route(page, api):
    page.goto("/docs")
    expect(page.locator(".route")).to_have_count(sum(map(len, api.app.openapi()["paths"].values())))
    expect(page.locator(".route").first).to_contain_text("""-d '{"text":"torch.OutOfMemoryError""")


def test_a_waiting_action_is_approved_or_denied_from_the_page(page, api, awaiting):
    first, second = awaiting(parameters={"batch": 256}, previous={"batch": 512}), awaiting()
    sign_in(page, api.tokens["owner"], f"/#/runs/{first.run_id}")
    card, timeline = page.get_by_role("region", name="Approval"), page.get_by_role("region", name="Timeline")
    expect(card).to_contain_text(re.compile("0 of 1 approvals.*Restarts the job on node-7.*batch 512 → 256"))
    page.get_by_label("Status").select_option("approval")
    expect(page.get_by_role("navigation", name="Runs")).to_contain_text(re.compile(f"^Waiting.*{second.run_id}"))
    card.get_by_label("Why").fill(HTML)
    card.get_by_role("button", name="Approve").click()
    expect(timeline).to_contain_text(re.compile(re.escape(f"endorsed (owner){HTML}") + ".*approved .gate"))
    expect(card).to_have_count(0)

    page.goto(f"/#/runs/{second.run_id}")
    card.get_by_role("button", name="Deny").click()
    expect(timeline).to_contain_text("shrink-batch: denied (owner)")
    expect(card).to_have_count(0)


def test_a_healed_run_says_of_what_and_by_which_change(page, api, awaiting, send):
    action = awaiting(parameters={"batch": 256}, previous={"batch": 512})
    sign_in(page, api.tokens["owner"], f"/#/runs/{action.run_id}")
    card = page.get_by_role("region", name="Cure")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("approved (gate")
    expect(card).to_have_count(0)
    signer = Signer(os.environ["TRAINWIRE_SIGNING_KEY"])
    send(*(signer.step(action, state, action.executor, reason=HTML) for state in ("executing", "verified")))
    expect(card).to_contain_text(re.compile(f"shrink-batch.*gpu-oom.*batch 512 → 256.*{re.escape(HTML)}"))
    rerun = RunEvent(run_id=action.run_id, kind="start", stream="rerun", ts=time.time(), since=time.time())
    send(rerun)
    expect(page.locator(".head")).to_contain_text("2 attempts")
    expect(card).to_have_count(0)
    page.goto(f"/#/diagnoses/{action.incident_id}")
    expect(card).to_have_count(1)
    second = replace(action, number=2)
    send(*(signer.step(second, state, action.executor) for state in ("proposed", "executing", "failed")))
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("shrink-batch: not verified")
    expect(card).to_have_count(0)


def test_the_summary_is_shown_and_an_inconclusive_run_is_not_called_recovered(page, api, run, inconclusive):
    sign_in(page, api.tokens["read"], f"/#/runs/{inconclusive.run_id}")
    diagnosis = page.get_by_role("region", name="Diagnosis")
    expect(diagnosis).to_have_text(f"Inconclusive{inconclusive.summary}")
    expect(page.get_by_role("link", name=inconclusive.run_id)).to_contain_text("Inconclusive")
    page.get_by_role("link", name=run["run_id"]).click()
    summary = api.client.get(stored(run)).json()["summary"]
    expect(diagnosis.locator(".summary")).to_have_text(summary.replace("`", ""))


def test_from_a_failed_run_to_its_traceback_in_a_long_log(page, api, failed_run):
    traceback = (Path(__file__).parents[1] / "diagnosis/recorded/ranks/torchrun.exception.log").read_text().splitlines()
    run = failed_run([*(f"[rank{n % 4}]: read shard {n}" for n in range(5000)), *traceback], "long")
    diagnosis = api.client.get(stored(run)).json()
    open_run(page, api, run["run_id"])
    card, log = page.get_by_role("region", name="Diagnosis"), page.get_by_role("log")
    expect(card.locator(".where")).to_contain_text(f":{diagnosis['location']['line']} in ")
    card.get_by_role("list", name="Evidence").get_by_role("link").first.click()
    cited = (diagnosis["worth_reading"] or diagnosis["faults"][0]["evidence"])[0]
    expect(log.locator("[aria-current]")).to_contain_text(f"{cited['line']}{cited['text']}")
    expect(log.locator("[aria-current]")).to_be_in_viewport()
    expect(log.get_by_text("Traceback (most recent call last)").first).to_be_in_viewport()

    page.keyboard.press("/")
    page.keyboard.type("SHARD 12")
    page.get_by_label("Rank").fill("3")
    wanted = [f"[rank3]: read shard {n}" for n in range(3, 5000, 4) if str(n).startswith("12")]
    expect(log.locator(".text")).to_have_text(wanted)
    log.get_by_role("link", name="1204").click()
    expect(log.locator("[aria-current] + .row .text")).to_have_text("[rank3]: read shard 1207")

    page.get_by_label("Rank").fill("")
    page.get_by_role("button", name="Start").click()
    expect(log.locator(".text").nth(1)).to_have_text("[rank1]: read shard 1")
    scroll = """box => (box.scrollTop = 1e9) && box.querySelector('[data-position="1500"]')"""
    page.wait_for_function(scroll, arg=log.element_handle())
    numbers = list(map(int, log.locator(".number").all_inner_texts()))
    assert numbers == list(range(numbers[0], numbers[0] + 1200)) and numbers[0] > 1


def test_a_hang_s_stacks_are_grouped_and_its_log_is_followed(page, api, send):
    run_id, now = f"hang-{uuid.uuid4().hex[:8]}", time.time()
    common = {"run_id": run_id, "since": now, "ts": now, "host": "node7"}
    report = """Stacks on node7, in a job of 4 ranks: held for 94 s, silent for 94 s, after pauses of up to 2 s
rank 1: deadlocked on a lock
  /home/me/data.py:11 in load_batch: with lock:
ranks 0, 2, 3: waiting in all_reduce
  /home/me/train.py:17 in <module>: loss.backward()
End of report"""
    stacks = LogChunk(**common, stream=f"{STREAM}-1", name=STREAM, first_line=1, lines=report.split("\n"))
    send(RunEvent(**common, kind="start"), stacks)
    open_run(page, api, run_id)
    groups = page.get_by_role("region", name="Stacks").locator(".stack-group")
    expect(groups).to_have_text(
        [re.compile("^rank 1 deadlocked.*at fault.*with lock"), re.compile("^ranks 0, 2 and 3")]
    )
    expect(page.locator(".where")).to_contain_text("data.py:11 in load_batch, on rank 1")

    page.get_by_role("link", name="Log", exact=True).click()
    expect(page.get_by_label("Follow")).to_be_checked()
    send(LogChunk(**common, stream="job", first_line=1, lines=[f"line {n}" for n in range(300)]))
    expect(page.get_by_text("line 299")).to_be_in_viewport()


def test_from_a_sweep_s_failures_to_what_changed(page, api, sweep):
    sign_in(page, api.tokens["read"], f"/#/failures?q={sweep[1.0].partition('/')[0]}")
    group = page.get_by_role("region", name="Group")
    expect(group).to_contain_text(re.compile("2 runs.*NaN.*lr >= 1"))
    group.get_by_role("link", name=sweep[3.0]).click()
    expect(chart(page, "loss")).to_have_accessible_name(re.compile("the fault began at step 120$"))
    expect(chart(page, "reward")).to_have_accessible_name(re.compile("^reward, from 1,235 to 1,243.4; .* step 120$"))

    page.get_by_role("link", name="Compare with the last good run").click()
    changes = page.get_by_role("region", name="What changed")
    expect(changes.get_by_role("cell")).to_have_text(["lr setting", "0.1", "3"])
    expect(chart(page, "loss")).to_have_accessible_name(re.compile("they part at step 120$"))
    chart(page, "loss").hover(position={"x": 290, "y": 60})
    expect(page.locator(".tip:visible")).to_contain_text(re.compile(r"the other 0\.\d+this run not finite"))
    page.get_by_label("Compare with").fill(sweep[0.01])
    page.keyboard.press("Enter")
    expect(changes.get_by_role("cell")).to_have_text(["lr setting", "0.01", "3"])


def test_from_a_hacked_reward_to_its_completions_whose_html_stays_text(page, api, hacked):
    open_run(page, api, hacked)
    expect(page.locator(".example").first).to_contain_text(HTML)
    example = page.locator(".example").first.evaluate("""example => {  // at once: a later revision has other examples
        example.querySelector("a").click();
        const [facts, prompt, text] = [...example.children].map((part) => part.textContent);
        return { step: parseInt(facts.slice("step ".length)), prompt, text };
    }""")
    completions = page.locator(".completion")
    expect(page.locator(".prompt")).to_have_text(example["prompt"])
    expect(completions).to_have_count(4)
    expect(page.locator(".completion[aria-current] .sample")).to_have_text(example["text"])

    page.get_by_label("Group", exact=True).first.fill("")
    expect(completions).to_have_count(16)
    page.get_by_role("button", name="Previous step").click()
    expect(page.get_by_role("region", name="Group").first).to_contain_text(f"Step {example['step'] - 1}g")
    page.get_by_label("Step", exact=True).fill("")
    page.get_by_label("Order").select_option("best")
    page.get_by_label("Search prompts").fill("<b>bold")
    best = api.client.get("/v1/rollouts", params={"run_id": hacked, "sort": "best", "limit": 65}).json()["completions"]
    expect(page.locator("mark").first).to_have_text("<b>bold")
    expect(completions.locator(".sample")).to_have_text([row["text"] for row in best[:64]])
    page.get_by_role("button", name="Next", exact=True).click()
    expect(completions.locator(".sample").first).to_have_text(best[64]["text"])
    assert page.locator(".shell").locator("img, script, b").count() == 0
    assert page.title() == f"{hacked} · Trainwire"

    with page.expect_download() as download:
        page.get_by_role("button", name="Download report").click()
    assert download.value.suggested_filename == f"{hacked}.html"
    page = page.context.new_page()
    page.set_content(download.value.path().read_text())
    expect(page.locator("body")).to_contain_text(HTML)
    assert page.locator("img, b").count() == 0


def test_charts_are_exact_keep_their_zoom_and_never_join_two_attempts(page, api, send):
    run_id, now = f"chart-{uuid.uuid4().hex[:8]}", time.time()

    def attempt(since, values):
        common = {"run_id": run_id, "stream": str(since), "since": since, "ts": since}
        metrics = (Metrics(**common, seq=n + 1, step=100_000 + n, values={"x": x}) for n, x in enumerate(values))
        send(RunEvent(**common, kind="start"), *metrics)

    attempt(now - 500, [7.0] * 9)
    attempt(now, [0.9998] * 20)
    open_run(page, api, run_id)
    expect(chart(page, "x")).to_have_accessible_name("x, from 0.9998 to 0.9998")
    page.get_by_role("button", name="Show other attempts").click()
    box = page.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 20)
    expect(page.locator(".tip")).to_have_text("step 100,000attempt 1 7attempt 2 0.9998")
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], box["y"] + 20, steps=3)
    page.mouse.up()
    attempt(now, [0.9998] * 20 + [3.0] * 20)
    expect(chart(page, "x")).to_have_accessible_name("x, from 0.9998 to 3")
    page.mouse.move(box["x"] + box["width"] - 1, box["y"] + 20)
    expect(page.locator(".tip")).to_contain_text("step 100,019")

    found = page.evaluate("""async () => {
        const [{ exact }, { needsLog, tickLabels, ticks, valueScale }] =
            await Promise.all(["format", "scales"].map((name) => import(`./static/js/${name}.js`)));
        const labels = (values) => valueScale(values, needsLog([values])).labels;
        return [[1235, 1243.4, Math.fround(0.1), 1e-7, 123456789012345].map((x) => exact(x)), exact(0.99999998, 6),
            tickLabels(ticks(100000, 100399, 4)), tickLabels(ticks(100000, 100020, 2)), labels([0.9996, 0.9998]),
            labels([1, 2, 3, 1e300]), labels([-1, 0, 1, 2, -1e40]), labels([-1.7e308, 1.7e308]), labels([5e40])];
    }""")
    assert found[:2] == [["1,235", "1,243.4", "0.1", "1e-7", "123,456,789,012,345"], "0.99999998"]
    assert found[2:4] == [["100k", "100.1k", "100.2k", "100.3k"], ["100,000", "100,010", "100,020"]]
    assert found[5] == ["1", "1e100", "1e200", "1e300"]
    assert all(len(set(labels)) == len(labels) >= 2 for labels in found[4:])


def test_a_failure_comes_first_however_many_runs_are_newer_and_is_promised_no_diagnosis_for_ever(page, api):
    name, now, events = uuid.uuid4().hex[:8], time.time(), []
    for n, end in enumerate([{"exit_code": 1}, {"signal": 2}, *[{"exit_code": 0}] * 105]):
        start = RunEvent(run_id=f"{name}-{n}", kind="start", ts=now - 900 + n, since=now - 900 + n)
        events += [start, replace(start, kind="end", ts=start.ts + 1, **end)]
    history.record(api.app.state.backend.graph, events)
    open_run(page, api, f"{name}-0")
    diagnosis, listed = page.get_by_role("region", name="Diagnosis"), page.locator(".item strong")
    expect(diagnosis.get_by_role("heading")).to_have_text("It failed, and there is no diagnosis")
    page.get_by_label("Find a run").fill(name)
    expect(listed).to_have_text([f"{name}-{n}" for n in (0, *range(106, 76, -1))])
    page.get_by_role("button", name="Older").click()
    expect(listed).to_have_text([f"{name}-{n}" for n in range(76, 46, -1)])
    page.get_by_label("Status").select_option("stopped")
    expect(listed).to_have_text([f"{name}-1"])
    listed.click()
    expect(diagnosis).to_contain_text("Stopped on request")


def test_an_unknown_failure_opens_on_its_evidence_and_takes_feedback(page, api, failed_run):
    run = failed_run(["Traceback (most recent call last):", "FrobnicatorError: the widget has no sprocket"], "odd")
    open_run(page, api, run["run_id"], role="owner")
    diagnosis = page.get_by_role("region", name="Diagnosis")
    expect(diagnosis).to_contain_text("the cause is unknown")
    expect(page.get_by_label("Node", exact=True)).to_have_value(re.compile("^LogEvent:"))
    diagnosis.get_by_label("Note").fill("a sprocket was missing")
    diagnosis.get_by_role("button", name="Send").click()
    expect(diagnosis).to_contain_text("Recorded: the cause is not in the catalogue")
    diagnosis.get_by_role("button", name="Change").click()
    diagnosis.get_by_label("The fault").select_option("simulator-error")
    diagnosis.get_by_role("button", name="Send").click()
    expect(diagnosis).to_contain_text("Recorded: it was simulator-error")
    said = [(each.fault, each.note) for each in trainwire.replay("feedback", run_id=run["run_id"])]
    assert said == [("unlisted", "a sprocket was missing"), ("simulator-error", "")]
