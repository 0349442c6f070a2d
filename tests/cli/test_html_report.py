"""`--report FILE.html`, as real Chromium shows it."""

import io
import math
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from trainwire.diagnosis.report.charts import chart, thinned
from trainwire.diagnosis.report.content import RunReport
from trainwire.diagnosis.report.page import render_html
from trainwire.schemas import Diagnosis, Example

TOKEN = "hf_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0iL1o"
HTML = '</pre></title></svg><img src=x onerror="document.title=1"><script>document.title=1</script><b id=bold>'
FRAMES = "".join(f'  File "/app/layer{n}.py", line {n}, in forward\n    return inner(x)\n' for n in range(1, 151))
CHAINED = f"""Traceback (most recent call last):
{FRAMES}KeyError: 'first'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
{FRAMES}ValueError: {HTML} {TOKEN}
"""


@pytest.fixture(scope="module")
def opened():
    """`opened(path)` is the page. It must ask for nothing else, and hold no element of the job's."""
    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
        page, asked = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"]).new_page(), []
        page.on("request", lambda request: asked.append(request.url))

        def open_report(path):
            asked.clear()
            page.goto(path.as_uri())
            assert asked == [path.as_uri()] and page.locator("script, img, #bold").count() == 0
            assert TOKEN not in path.read_text()
            return page

        yield open_report


def test_a_piped_log_has_its_whole_chained_traceback_as_text(cli, opened, tmp_path, monkeypatch):
    log = "".join(f"step {step} loss {1 / step}\n" for step in range(1, 200)) + CHAINED
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(log.encode())))
    assert cli("diagnose", "--report", tmp_path / "why.html").code == 1
    page = opened(tmp_path / "why.html")
    assert "KeyError" in page.locator(".summary").inner_text()
    shown = [line.rstrip() for line in page.locator(".log pre").all_inner_texts()]
    assert shown == log.replace(TOKEN, "[REDACTED]").splitlines()[189:]
    target = page.locator(".evidence a").last.get_attribute("href")
    assert page.locator(target).get_attribute("data-line") == page.locator(".cited").last.get_attribute("data-line")


def test_a_run_has_its_change_and_the_fault_marked_at_its_step_with_exact_values(opened, tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys\nfor n in range(200):\n"
        "    loss = 'nan' if n >= 120 and float(sys.argv[2]) > 1 else 1243.4 - n / 8\n"
        "    print(f'step {100_000 + n} loss {loss}')"
    )
    for lr in ("0.1", "5"):
        command = ["run", "--report", "why.html", "--", sys.executable, "train.py", "--lr", lr]
        subprocess.run([Path(sys.executable).with_name("trainwire"), *command], cwd=tmp_path, capture_output=True)
    page = opened(tmp_path / "why.html")
    assert page.locator("ol li").first.inner_text() == "lr went from 0.1 to 5"
    assert page.locator("text.fault").text_content() == "fault at step 100,120"
    assert "step 100120 loss nan " in page.locator(".cited").all_inner_texts()
    readout = page.locator("svg g", has_text="step 100067:")
    readout.locator("rect").hover()
    assert readout.locator("text").is_visible() and readout.text_content() == "step 100067: 1235.025"


def test_a_completion_or_a_name_that_holds_html_stays_text(opened, tmp_path):
    example = Example(step=3, text=f"{HTML} {TOKEN}", prompt=HTML, note=HTML)
    diagnosis = Diagnosis(run_id="", status="unknown", faults=[], summary=f"`{HTML}`", fix=HTML, examples=[example])
    report = RunReport(title=HTML, diagnosis=diagnosis, curves={f'"{HTML}': [(1, 1.0), (2, 2.0)]}, notices=[HTML])
    (tmp_path / "why.html").write_text(render_html([report]))
    page = opened(tmp_path / "why.html")
    assert page.locator(".example").inner_text() == f"{HTML} [REDACTED]" and page.title().startswith(HTML)


def test_a_divergence_that_ends_in_a_crash_has_both_in_its_answer_and_its_report(cli, tmp_path):
    steps = "".join(f"step {n} loss {50.0**n if n < 150 else math.nan:.5g}\n" for n in range(1, 400))
    frames = 'Traceback (most recent call last):\n  File "fit.py", line 13, in bucket\n    return int(loss)\n'
    folder = tmp_path / ("a-long-name-" * 12)
    folder.mkdir()
    (folder / "a.log").write_text(f"{steps}{frames}ValueError: cannot convert float NaN to integer\n")
    said = cli("diagnose", folder / "a.log", "--report", tmp_path / "why.html")
    assert "exploding-gradients" in said.out and "then crashed at fit.py:13: ValueError" in " ".join(said.out.split())
    text = (tmp_path / "why.html").read_text()
    assert "step 2 loss 2500" in text and "Traceback (most recent call last)" in text


def test_a_line_that_is_not_the_evidence_is_never_marked_as_it(cli, tmp_path):
    (tmp_path / "a.csv").write_text(
        "step,loss\n" + "".join(f"{n},{1 / n if n < 30 else 'nan'}\n" for n in range(1, 40))
    )
    (tmp_path / "a.log").write_text("loading a shard\n" * 50)
    assert cli("diagnose", tmp_path, "--report", tmp_path / "why.html").code == 1
    text = (tmp_path / "why.html").read_text()
    assert "fault at step 30" in text and 'class="cited"' not in text


@pytest.mark.parametrize(
    "values",
    [
        [1235.0, 1243.4, 1240.0],
        [0.99981, 0.99983, 0.999999],
        [1.0, 0.9, 1.1, 1e3, 1e12, 1e38, math.inf],
        [-1.0, 0.0, 2.0, -1e9, 1e9],
        [5e-324, 1.0, 1.7e308, -1.7e308],
        [1e-9, 2e-9, 3e-9],
    ],
)
def test_any_values_have_an_axis_of_distinct_labels_and_stay_in_the_frame(values):
    drawn = chart("loss", list(enumerate(values, 100_000)), None)
    labels = re.findall(r'text-anchor="end">(.*?)<', drawn)
    assert 2 <= len(labels) == len(set(labels)) <= 7
    assert all(27 <= float(y) <= 187 for y in re.findall(r'cy="(.*?)"', drawn))


@pytest.mark.parametrize("values", [[3.0], [0.0, 0.0], [math.nan], [1e308, 1e308], [1.0, 1.0 + 2e-16]])
def test_a_curve_with_no_range_is_drawn(values):
    assert "nan" not in chart("loss", list(enumerate(values)), 0)


def test_thinning_keeps_a_spike_a_nan_and_the_steps_at_the_fault():
    points = [(step, {777: 99.0, 3333: math.inf}.get(step, 1.0)) for step in range(10_000)]
    kept = dict(thinned(points, 5000))
    assert len(kept) < 450 and {0, 777, 3333, 4999, 5000, 5001, 9999} <= kept.keys()
