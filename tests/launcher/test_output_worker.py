"""A worker that lags keeps the order of what it is given."""

import threading
from types import SimpleNamespace

import pytest

from trainwire.launcher.output import BATCH, OutputWorker


@pytest.mark.parametrize("earlier", [0, 1, 3 * BATCH // 1000])
def test_a_call_comes_after_all_earlier_lines_and_before_all_later_ones(earlier):
    seen, warnings, healthy = [], [], "x" * 999
    worker = OutputWorker("diagnosis", SimpleNamespace(on_lines=lambda _, lines: seen.extend(lines)), 0, warnings)
    for _ in range(earlier):
        worker.buffer.put("stdout", f"{healthy}\n".encode())
    worker.call(lambda: seen.append("saved"))
    worker.buffer.put("stdout", b"loss nan\n")
    worker.call(lambda: seen.append("done"))
    worker.start()
    worker.finish(lambda: seen.append("over"))
    assert seen[earlier:] == ["saved", "loss nan", "done", "over"]
    assert not warnings


def test_a_call_that_someone_waits_for_is_not_delayed():
    worker = OutputWorker("diagnosis", SimpleNamespace(), 3600, [])
    worker.start()
    for done in (threading.Event(), threading.Event()):
        worker.call(done.set)
        worker.hurry()
        assert done.wait(60)
    worker.finish(lambda: None)
