from dataclasses import replace

import pytest

from trainwire.diagnosis.log_query import ChunkLog, LogQuery, read_page
from trainwire.schemas import LogChunk


def chunk(stream, first_line, lines, **details):
    return LogChunk(run_id="r", ts=1.0, stream=stream, first_line=first_line, lines=lines, **{"name": stream} | details)


def texts(log, **query):
    return [line.text for line in read_page(log, LogQuery(**query)).lines]


@pytest.fixture(scope="module")
def log():
    """Ten lines of output, then three of errors, ten times."""
    chunks = []
    for n in range(10):
        chunks.append(chunk("stdout", 10 * n + 1, [f"[rank{i % 2}]: step {10 * n + i + 1}" for i in range(10)]))
        chunks.append(chunk("stderr", 3 * n + 1, [f"warning {3 * n + i + 1}" for i in range(3)]))
        chunks.append(chunk("trainwire.stacks", n + 1, ["{}"]))
    return ChunkLog(chunks)


@pytest.mark.parametrize("limit", [1, 7, 500])
@pytest.mark.parametrize("only", [{}, {"search": "STEP 1"}, {"rank": 1}, {"name": "stderr"}, {"search": "absent"}])
@pytest.mark.parametrize("seconds", [0, 60])
def test_pages_in_either_direction_hold_each_line_once(log, limit, only, seconds):
    whole, query = texts(log, after=0, limit=500, **only), LogQuery(limit=limit, seconds=seconds, **only)
    forwards, backwards, after, before = [], [], 0, log.total
    while after < log.total:
        page = read_page(log, replace(query, after=after))
        forwards, after = forwards + [line.text for line in page.lines], page.after
    while before is not None:
        page = read_page(log, replace(query, before=before))
        backwards, before = [line.text for line in page.lines] + backwards, page.before
    assert forwards == backwards == whole
    assert len(whole) == {"STEP 1": 12, 1: 50, "stderr": 30, "absent": 0, None: 130}[next(iter(only.values()), None)]


def test_a_line_is_shown_among_those_of_all_streams(log):
    page = read_page(log, LogQuery(around=4, limit=4))
    assert [line.text for line in page.lines] == ["[rank0]: step 19", "[rank1]: step 20", "warning 4", "warning 5"]
    assert page.lines[2].position == page.anchor and page.lines[2].line == 4


def test_evidence_chooses_among_the_streams_that_have_its_line(log):
    assert texts(log, around=4, limit=1, quote="step 4") == ["[rank1]: step 4"]
    assert texts(log, around=4, limit=1, source="stdout") == ["[rank1]: step 4"]
    again = ChunkLog([chunk("a", 1, ["first"], since=1.0), chunk("b", 1, ["second"], since=2.0)])
    assert (texts(again, around=1, limit=1), texts(again, around=1, limit=1, since=1.0)) == (["second"], ["first"])


def test_a_line_past_the_end_gives_the_end_and_no_anchor(log):
    page = read_page(log, LogQuery(around=999, limit=1))
    assert (page.anchor, page.lines[0].text) == (None, "warning 30")
    assert read_page(ChunkLog([]), LogQuery(around=1)).lines == []


def test_a_secret_is_neither_shown_nor_found():
    key = ["-----BEGIN RSA PRIVATE KEY-----", "MIIEowIBAAKCAQEAq7BFUpkGp3Lm" * 2, "-----END RSA PRIVATE KEY-----"]
    log = ChunkLog([chunk("a", 1, ["password=hunter2hunter2", *key, "done"])])
    assert texts(log, search="hunter2") == texts(log, search="MIIEow") == []
    assert texts(log, around=5, limit=1) == ["done"]


def test_colour_and_replaced_progress_bars_are_left_out():
    bars = "".join(f"\r{n:3}%|#   | {n}/100 [loss={'nan' if n == 40 else 0.5}]" for n in range(101))
    log = ChunkLog([chunk("a", 1, ["\x1b[31mValue\x1b[0mError", bars + "\rKilled"])])
    assert texts(log) == ["ValueError", "100%|#   | 100/100 [loss=0.5]\nKilled"]
    assert texts(log, search="valueerror") == ["ValueError"]
    assert texts(log, search="nan")[0].startswith(" 40%|#   | 40/100 [loss=nan]\n100%")
