"""The page in real Chromium, used as a person would use it."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

import trainwire
from trainwire.remediation.actions.signing import Signer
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
    diagnosis.get_by_role("button", name="Copy", exact=True).first.click()
    assert copied(page).startswith("Lower minibatch_size")

    graph = page.get_by_role("region", name="From evidence to fix")
    graph.get_by_label("Node", exact=True).select_option("Fault:gpu-oom")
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
    diagnosis.get_by_role("button", name="Yes").click()
    expect(diagnosis).to_contain_text("Recorded")
    (feedback,) = trainwire.replay("feedback", run_id=run["run_id"], settings=api.settings)
    assert (feedback.author, feedback.success, feedback.note) == ("owner", True, "it was the batch")

    diagnosis.get_by_role("button", name="Copy link").click()
    page.wait_for_function("async () => (await navigator.clipboard.readText()).startsWith('http')")
    assert copied(page) == f"{api.url}/#/diagnoses/{run['diagnosis']['incident_id']}"


def test_html_in_a_log_a_name_or_a_config_stays_text(page, api, failed_run):
    run = failed_run([f"RuntimeError: CUDA out of memory {HTML}"], HTML, framework=HTML, config={HTML: HTML})
    sign_in(page, api.tokens["read"], f"/#/runs/{quote(run['run_id'], safe='')}")
    for place in ("h1", ".evidence >> nth=0", ".timeline", ".facts", ".properties.scrolls", ".item[aria-current]"):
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
    summary = api.client.get(f"/v1/diagnoses/{run['diagnosis']['incident_id']}").json()["summary"]
    expect(diagnosis.locator(".summary")).to_have_text(summary.replace("`", ""))
