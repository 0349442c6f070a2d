"""No test sees the developer's own Trainwire settings or home, and only those that ask see a broker."""

import gc
import itertools
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

import trainwire
from trainwire.infra.testing import trainwire_stack  # noqa: F401

SECOND_STACK = {"remediation", "sdk", "streams", "web"}  # about half of the time that tests spend on a shared stack
HOMES = itertools.count()


def pytest_configure(config):
    # A run in the background or under nohup ignores these, and the jobs that the tests signal would too.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    # Here and not in a fixture, so that it covers imports and fixtures of every scope.
    patch = pytest.MonkeyPatch()
    for name in [name for name in os.environ if name.startswith("TRAINWIRE_")]:
        patch.delenv(name)
    home = tempfile.mkdtemp(prefix="trainwire-tests-")
    patch.setenv("TRAINWIRE_HOME", home)
    patch.setenv("OMP_NUM_THREADS", "1")  # on busy cores, torch's threads spin as they wait for each other
    config.add_cleanup(patch.undo)
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """The libraries that are imported here stay, so the garbage collector need never visit their objects."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        session.config.add_cleanup(gc.unfreeze)  # or extension modules report leaks at exit


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file runs in one worker. Those that use the shared stack go to two, so that no other starts one."""
    on_stack = {item.path for item in items if "trainwire_stack" in item.fixturenames}
    for item in items:
        place = Path(os.path.relpath(item.path, Path(__file__).parent))
        group = f"stack-{1 + (place.parts[0] in SECOND_STACK)}" if item.path in on_stack else str(place)
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True)
def _own_home(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if "trainwire_stack" not in request.fixturenames:
            # Not by `mktemp`, which lists all earlier folders to number the next.
            home = tmp_path_factory.getbasetemp() / "homes" / str(next(HOMES))
            home.mkdir(mode=0o700, parents=True)
            patch.setenv("TRAINWIRE_HOME", str(home))
        yield


@pytest.fixture
def curated_weights(trainwire_stack):  # noqa: F811
    """Sets aside what other tests' feedback has taught the graph, for comparing it with the catalogue."""
    from trainwire.knowledge.feedback import recompute_weights
    from trainwire.knowledge.graph import Graph

    said = [[event.run_id, event.ts] for event in trainwire.replay("feedback") if math.isfinite(event.ts)]
    unlearnt = """UNWIND $said AS each WITH each
        WHERE NOT EXISTS { (n:Feedback {run_id: each[0]}) WHERE n.ts >= each[1] } RETURN each"""
    with closing(Graph(trainwire_stack.settings)) as graph:
        deadline = time.monotonic() + 90
        while waiting := graph.read(unlearnt, said=said):
            assert time.monotonic() < deadline, f"the processors have not read {waiting}"
            time.sleep(0.1)
        graph.run("MATCH ()-[r:SUGGESTS_FAULT]->() SET r.weight = r.curated")
        graph.run("MATCH ()-[r:MITIGATED_BY]->() SET r.priority = r.curated")
        yield
        recompute_weights(graph)


@pytest.fixture(scope="session")
def snippets():
    """`snippets("docs/sdk.md", "python")` lists that page's code blocks in that language."""

    def find(page, language):
        blocks = re.findall(r"^```(\w*)\n(.*?)^```$", (Path(__file__).parents[1] / page).read_text(), re.M | re.S)
        return [code for marked, code in blocks if marked == language]

    return find


@pytest.fixture(scope="session")
def eventually():
    def wait(condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.1)
        return result

    return wait


@pytest.fixture(scope="session")
def in_new_process():
    """Calls a test file's function that returns a whole number, such as a count of bytes.

    Here it would depend on the tests before: a cache that they nearly filled doubles its table at the next entry.
    """

    def call(function):
        code = f"import runpy; print(runpy.run_path({function.__code__.co_filename!r})[{function.__name__!r}]())"
        return int(subprocess.check_output([sys.executable, "-c", code]))

    return call
