"""Lays the report out. All text passes `_text`, which redacts and escapes it, and the file may load and run nothing."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from trainwire.diagnosis.evidence import IncidentEvidence
from trainwire.diagnosis.log_excerpts import Excerpt, leading_evidence
from trainwire.diagnosis.report.charts import chart, exact, thinned
from trainwire.diagnosis.report.content import RunReport
from trainwire.diagnosis.stack_reports import name_ranks
from trainwire.diagnosis.wording import NOTE_HEADINGS, evidence_place, headline
from trainwire.history.changes import ROUTINE, describe
from trainwire.redact import redact
from trainwire.schemas import Diagnosis

POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"
NOT_FINITE = "nan-divergence"
MAX_CHARTS, MAX_CHANGES, MAX_LINE = 8, 25, 2000

_HIDDEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render_html(reports: Sequence[RunReport]) -> str:
    title = f"{reports[0].title}: {headline(reports[0].diagnosis)}" if len(reports) == 1 else f"{len(reports)} runs"
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{_text(title)}</title>",
            f"<style>\n{files(__package__).joinpath('assets', 'report.css').read_text()}</style>",
            *("\n".join(["<article>", *_run(report, number), "</article>"]) for number, report in enumerate(reports)),
            f"<footer>Written by Trainwire on {time.strftime('%Y-%m-%d at %H:%M UTC', time.gmtime())}.</footer>",
            "</html>\n",
        ]
    )


def _run(report: RunReport, number: int) -> Iterator[str]:
    diagnosis = report.diagnosis
    top, *others = diagnosis.faults if diagnosis.status == "fault" else [None]
    yield f'<header class="{_text(diagnosis.status)}"><p class="muted">{_text(report.title)}</p>'
    yield f"<h1>{_text(headline(diagnosis))}</h1>"
    yield f'<p class="summary">{_prose(diagnosis.summary)}</p>'
    yield f"<dl>{''.join(f'<dt>{name}</dt><dd>{value}</dd>' for name, value in _facts(diagnosis))}</dl></header>"
    yield from (f'<p class="notice">{_text(notice)}</p>' for notice in report.notices)
    if report.good_run:
        real = [_prose(describe(change)) for change in report.changes if change.score > ROUTINE]
        more = [f"and {len(real) - MAX_CHANGES} more"] if len(real) > MAX_CHANGES else []
        listed = _list(real[:MAX_CHANGES] + more, "ol") or "<p>Nothing that is recorded and likely to matter.</p>"
        yield _section(f"What changed since the last good run, {report.good_run}", listed)
    yield _section("Examples", "".join(_examples(diagnosis)))
    yield _section("Evidence", "".join(_evidence(report, number)))
    yield _section("Stacks", "".join(_stacks(report.evidence)) if report.evidence else "")
    yield _section("Metrics", "".join(_charts(report)))
    yield _section("Log", "".join(_excerpt(excerpt, number) for excerpt in report.excerpts))
    for kind, heading in NOTE_HEADINGS.items():
        notes = [" ".join(filter(None, [note.text, note.place])) for note in diagnosis.notes if note.kind == kind]
        yield _section(heading, _list(map(_prose, notes)))
    possible = [each for each in others if each and not each.caused_by and each.confidence > 0.15]
    yield _section("Also possible", _list(_text(f"{f.title} ({f.id}, {f.confidence:.0%})") for f in possible))
    if top:
        lists = {"Usual causes": top.root_causes, "Checks": top.checks, "Fixes": top.actions, "Sources": top.sources}
        body = "".join(f"<h3>{name}</h3>{_list(map(_prose, texts))}" for name, texts in lists.items() if texts)
        yield f"<section><details><summary>About this fault in general</summary>{body}</details></section>"


def _facts(diagnosis: Diagnosis) -> Iterator[tuple[str, str]]:
    if diagnosis.fix:
        yield "Fix", _prose(diagnosis.fix)
    if place := diagnosis.location:
        yield "Location", f"<code>{_text(_place(place.file, place.line, place.function))}</code>"
    if diagnosis.ranks:
        yield "At fault", _text(name_ranks(diagnosis.ranks))
    if diagnosis.host:
        yield "Host", _text(diagnosis.host)


def _examples(diagnosis: Diagnosis) -> Iterator[str]:
    for each in diagnosis.examples:
        step, reward = each.step is not None and f"step {each.step}", each.reward
        about = filter(None, [step, reward is not None and f"reward {reward:.6g}", each.note])
        yield f'<p class="muted">{_text(", ".join(map(str, about)))}</p>'
        yield f'<pre class="muted">{_text(each.prompt)}</pre>' * bool(each.prompt)
        yield f'<pre class="example">{_text(each.text) or "<i>an empty reply</i>"}</pre>'


def _evidence(report: RunReport, number: int) -> Iterator[str]:
    cited = [line for each in report.excerpts for line in each.lines if line.position in each.cited]
    for item in leading_evidence(report.diagnosis):
        place, lines = _text(evidence_place(item)), [line for line in cited if line.line == item.line]
        if line := next((line for line in lines if line.source == item.source), lines[0] if lines else None):
            place = f'<a href="#line-{number}-{line.position}">{place}</a>'
        yield f'<div class="evidence"><span>{place}</span><pre>{_text(item.text)}</pre></div>'


def _stacks(evidence: IncidentEvidence) -> Iterator[str]:
    for group in evidence.stacks:
        who = f"{group.who or 'The job'}{f' on {group.host}' * bool(group.host)}: {group.doing}"
        frames = [_place(f.file, f.line, f.function) + f"\n    {f.code}" * bool(f.code) for f in group.frames]
        yield f'<h3 class="{"guilty" * group.is_at_fault}">{_text(who)}</h3>'
        yield "".join(f"<pre>{_text(frame)}</pre>" for frame in frames)


def _charts(report: RunReport) -> Iterator[str]:
    step = report.evidence.onset.step if report.evidence and report.evidence.onset else None
    if step is None and report.diagnosis.faults[:1] and report.diagnosis.faults[0].id == NOT_FINITE:
        broken = (at for points in report.curves.values() for at, value in points if not math.isfinite(value))
        step = min((int(at) for at in broken if math.isfinite(at)), default=None)  # its values are only counted
    summary = report.diagnosis.summary if report.diagnosis.status == "fault" else ""
    curves = {name: kept for name, points in report.curves.items() if (kept := thinned(points, step))}
    # A lone value, such as a final mean, shows nothing beside curves.
    curves = {name: kept for name, kept in curves.items() if len(kept) > 1 or not math.isfinite(kept[0][1])} or curves
    names = sorted(curves, key=lambda name: (name not in summary, all(math.isfinite(v) for _, v in curves[name])))
    if not names:
        return
    yield '<div class="charts">'
    for name in names[:MAX_CHARTS]:
        points, label = curves[name], _text(name)
        last = f"{exact(points[-1][1])} at step {exact(points[-1][0])}"
        rows = "\n".join(f"{exact(at):>10}  {exact(value)}" for at, value in points)
        yield f'<figure><figcaption><b>{label}</b> <span class="muted">{last}</span></figcaption>'
        yield chart(redact(_HIDDEN.sub(" ", name)), points, step)
        yield f"<details><summary>Values</summary><pre>{'step':>10}  value\n{rows}</pre></details></figure>"
    more = f" Not drawn: {_text(', '.join(names[MAX_CHARTS:]))}." * bool(names[MAX_CHARTS:])
    key = "A cross is NaN or infinite. Long curves are thinned, and values that came with no step are counted."
    yield f'</div><p class="muted">{key}{more}</p>'


def _excerpt(excerpt: Excerpt, number: int) -> str:
    sources = ", ".join(dict.fromkeys(line.source for line in excerpt.lines))
    rows = []
    for line in excerpt.lines:
        text, half = line.text, MAX_LINE // 2
        text = text if len(text) <= MAX_LINE else f"{text[:half]} [...] {text[-half:]}"
        mark = f' class="cited" id="line-{number}-{line.position}"' * (line.position in excerpt.cited)
        rows.append(f'<pre data-line="{line.line}"{mark}>{_text(text)} </pre>')
    return f'<h3>{"" if excerpt.cited else "The end of "}{_text(sources)}</h3><div class="log">{"".join(rows)}</div>'


def _place(file: str, line: int | None, function: str) -> str:
    return file + f":{line}" * bool(line) + f" in {function}" * bool(function)


def _section(heading: str, body: str) -> str:
    return f"<section><h2>{_text(heading)}</h2>{body}</section>" if body else ""


def _list(items: Iterable[str], tag: str = "ul") -> str:
    body = "".join(f"<li>{item}</li>" for item in items)
    return f"<{tag}>{body}</{tag}>" if body else ""


def _prose(text: str) -> str:
    return re.sub(r"(?<!`)`([^`]+)`(?!`)", r"<code>\1</code>", _text(text))


def _text(text: str) -> str:
    return escape(_HIDDEN.sub(" ", redact(text)))
