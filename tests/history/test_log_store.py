"""A job's output in the home, and the text of files, as `read_page` sees them."""

import os
import stat
import time

import pytest

from trainwire.diagnosis.kept_logs import log_of_run
from trainwire.diagnosis.log_query import LogQuery, read_page
from trainwire.diagnosis.readers.log_copy import LogCopy, log_of_files
from trainwire.history import log_store, segments
from trainwire.history.log_store import LogStore, LogWriter
from trainwire.history.segments import SegmentLimits

TOKEN = "hf_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0iL1o"
KEY = ["-----BEGIN PRIVATE KEY-----", *["MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"] * 2]


def lines_of(log, **query):
    return [(line.source, line.line, line.text) for line in read_page(log, LogQuery(**query)).lines]


def write(home, run_id, batches, since=1.0):
    writer = LogWriter(home, run_id, since, warnings := [])
    numbers = [writer.add(stream, lines) for stream, lines in batches]
    writer.write(everything=True)
    return numbers, warnings


def test_lines_are_numbered_by_stream_and_stored_redacted_and_private(tmp_path):
    batches = [("stdout", ["a", f"token {TOKEN}"]), ("stderr", KEY[:1]), ("stderr", KEY[1:]), ("stdout", ["b\ud800"])]
    assert write(tmp_path, "r", batches) == ([1, 1, 2, 3], [])
    stored = [line for record in LogStore(tmp_path).read("r") for line in record.read().lines]
    assert len(stored) == 6 and not [line for line in stored if TOKEN in line or "MIIE" in line]
    assert lines_of(log_of_run(tmp_path, "r"), name="stdout", limit=1) == [("stdout", 3, "b?")]
    folder = tmp_path / "logs"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_long_log_keeps_its_end_with_its_numbers_and_the_home_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(log_store, "LIMITS", SegmentLimits(segment=1000, run=5000, total=12_000))
    for run_id in "abcde":
        write(tmp_path, run_id, [("stdout", [f"{n} {os.urandom(40).hex()}"]) for n in range(1, 201)])
    log = log_of_run(tmp_path, "e")
    assert 0 < log.total == 200 - log.missing < 60
    assert lines_of(log, around=199, limit=1)[0][2].startswith("199 ")
    assert sum(path.stat().st_size for path in (tmp_path / "logs").iterdir()) < 13_000
    assert log_of_run(tmp_path, "a").total == 0
    LogStore(tmp_path).segments.prune(time.time() + 1)
    assert list((tmp_path / "logs").iterdir()) == []


def test_many_short_runs_leave_a_bounded_number_of_files(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MAX_FILES", 3)
    for number in range(6):
        write(tmp_path, str(number), [("stdout", ["a"])])
    assert len(list((tmp_path / "logs").iterdir())) == 3


def test_a_flood_loses_its_oldest_waiting_lines_and_never_its_last(tmp_path, monkeypatch):
    monkeypatch.setattr(log_store, "CHARACTERS_A_SECOND", 0.001)
    monkeypatch.setattr(log_store, "MAX_WAITING", 6)
    write(tmp_path, "r", [("stdout", [str(n)]) for n in range(101, 150)])
    assert [line[1:] for line in lines_of(log_of_run(tmp_path, "r"))] == [(1, "101"), (48, "148"), (49, "149")]


def test_a_torn_or_damaged_file_gives_what_it_still_holds(tmp_path):
    write(tmp_path, "r", [("stdout", ["one"]), ("stdout", ["two"])])
    (path,) = (tmp_path / "logs").iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert lines_of(log_of_run(tmp_path, "r")) == [("stdout", 1, "one")]
    path.write_bytes(whole[:-1] + b"?")
    assert "damaged" in lines_of(log_of_run(tmp_path, "r"))[1][2]


def test_a_home_that_cannot_be_written_is_one_warning(tmp_path):
    (tmp_path / "logs").touch()
    numbers, warnings = write(tmp_path, "r", [("stdout", ["a"]), ("stdout", ["b"])])
    assert numbers == [1, 2] and len(warnings) == 1


@pytest.mark.parametrize("cut", [1, 2, 3])
def test_a_key_is_redacted_wherever_a_files_blocks_end(cut):
    lines, copy = [f"{line}\n".encode() for line in ["a", *KEY, "-----END PRIVATE KEY-----", "z"]], LogCopy()
    list(copy.of("f", [b"".join(lines[:cut]), b"".join(lines[cut:])]))
    found = lines_of(copy.log())
    assert found[-1] == ("f", 6, "z") and "MIIE" not in str(found)


def test_a_files_lines_keep_their_numbers_through_wrappers_and_long_bars(tmp_path):
    (tmp_path / "pod.log").write_text('{"log":"one\\n","stream":"stdout"}\n{"log":"two\\n","stream":"stderr"}\n')
    (tmp_path / "bar.log").write_text("first\n" + "\r 50%|#####     | 5/10" * 200_000 + "\nlast")
    assert [line[1:] for line in lines_of(log_of_files([str(tmp_path / "pod.log")]))] == [(1, "one"), (2, "two")]
    assert lines_of(log_of_files([str(tmp_path / "bar.log")]))[-1][1:] == (3, "last")
