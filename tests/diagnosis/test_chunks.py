"""Seeded properties of the reader: nothing crashes it, and where a stream is cut never changes the answer."""

import os
from itertools import pairwise
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from trainwire.diagnosis.catalogue import load_catalogue
from trainwire.diagnosis.engine import DiagnosisEngine

CATALOGUE = load_catalogue()
EXAMPLES = [example.splitlines() for sign in CATALOGUE.rules.values() for example in sign.examples]
LOGS = [path.read_text().splitlines() for path in sorted(Path(__file__).parents[1].glob("logs/*.log"))]
RECORDED = [
    path.read_bytes().decode().split("\n") for path in sorted(Path(__file__).with_name("recorded").glob("*.log"))
]
SCAFFOLDING = [
    "",
    "Traceback (most recent call last):",
    '  File "train.py", line 8, in main',
    "    raise ValueError(message)",
    "    assert x.shape == y.shape",
    "During handling of the above exception, another exception occurred:",
    "Exception ignored in: <function Env.__del__>",
    "lib.py:3: UserWarning: this may be slow",
    "  warnings.warn(",
    "KeyError: 'colour'",
    "ERROR: something odd,",
    "INFO saved checkpoint 3 with 0 errors",
    " 10%|#   | 1/10 [00:01<00:09, 1.0it/s]\r 20%|##  | 2/10 [00:02<00:08, 1.0it/s]",
    "step  loss  reward",
    "1  0.5  nan",
]
METRICS = st.builds(
    "step {} {}: {}".format, st.integers(0, 999), st.sampled_from(["loss", "grad_norm", "reward", "kl"]), st.floats()
)
LINE = st.sampled_from(SCAFFOLDING) | METRICS | st.text(st.characters(exclude_characters="\n"), max_size=30)
# Real libraries' output, cut anywhere: a job can die in the middle of a progress bar.
PIECES = st.builds(
    lambda lines, start, length: "\n".join(lines)[start : start + length].split("\n"),
    st.sampled_from(RECORDED),
    st.integers(0, 2000),
    st.integers(1, 4000),
)
PASSAGE = st.builds(
    lambda lines, prefix, times: [prefix + line for line in lines] * times,
    st.lists(LINE, max_size=5) | st.sampled_from(EXAMPLES) | st.sampled_from(LOGS) | PIECES,
    st.sampled_from(["", "", "[rank0]: ", "[rank1]: ", "(Actor pid=7) ", "2026-03-01 10:00:00 INFO ", "\x1b[31m"]),
    st.sampled_from([1, 1, 1, 1, 2, 70]),  # often enough for a line to become familiar
)


def answer(lines, cuts):
    job = DiagnosisEngine(CATALOGUE)
    for start, end in pairwise([0, *sorted(cuts), len(lines)]):
        job.read("log", lines[start:end])
    job.close()
    diagnosis = job.diagnosis()
    assert "internal error" not in diagnosis.summary
    return diagnosis.status, diagnosis.faults, diagnosis.worth_reading


# Shrinking a failure here takes many minutes.
@settings(
    derandomize=True,
    deadline=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "40")),
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(PASSAGE, max_size=8), st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_where_a_stream_is_cut_never_changes_the_answer(passages, places):
    lines = [line for passage in passages for line in passage]
    whole = answer(lines, [])
    assert answer(lines, [int(place * len(lines)) for place in places]) == whole
    if len(lines) < 200:
        assert answer(lines, range(len(lines))) == whole
