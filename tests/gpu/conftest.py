"""`make test-gpu` runs `cases.py`, which `make test` does not collect. DEVICE=cpu runs the same cases with no GPU."""

import json
import os
import tarfile
from pathlib import Path

import pytest
import torch
from accelerate.state import AcceleratorState

from trainwire.cli.main import main

RELEASE = Path(__file__).parents[1] / "promises/samples/0.1/recipes.tar.xz"


@pytest.fixture(scope="session")
def device():
    chosen = os.environ.get("DEVICE", "cuda")
    if chosen not in ("cuda", "cpu"):
        pytest.exit(f"DEVICE is {chosen!r}: give cuda or cpu", 2)
    if chosen == "cuda" and not torch.cuda.is_available():
        pytest.exit(f"torch {torch.__version__} sees no CUDA device; `make test-gpu DEVICE=cpu` needs none", 2)
    return chosen


@pytest.fixture(autouse=True)
def _new_accelerator():
    AcceleratorState._reset_state(reset_partial_state=True)  # it keeps one device and precision


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder. It has a release's tiny models (llama, bert, dinov2), their data, and runs from a CPU."""
    with tarfile.open(RELEASE) as archive:
        archive.extractall(tmp_path, filter="data")
    for file in tmp_path.rglob("*.json"):
        file.write_text(file.read_text().replace("@HERE@", str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def command(device, folder, capsys):
    """Runs `trainwire WORDS` on the device, in this process, and returns its result. On CUDA it must use the GPU."""

    def allocations():
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0) if device == "cuda" else 0

    def run(words, code=0):
        AcceleratorState._reset_state(reset_partial_state=True)
        before = allocations()
        found = main([*words.split(), "--device", device, "--json"])
        out, err = capsys.readouterr()
        assert found == code, err
        assert device == "cpu" or allocations() > before, "the command did not use the GPU"
        return json.loads(out.splitlines()[-1])

    return run


@pytest.fixture
def speed(device, capsys):
    """Prints our rate beside a peer's. No case fails for its speed."""

    def show(what, ours, peer, theirs):
        with capsys.disabled():
            print(f"\n  {what} on {device}: Trainwire {ours:,.1f}, {peer} {theirs:,.1f} ({ours / theirs:.2f}x)")

    return show
