"""The manual's code and files, taken from its pages, do what the pages say."""

import json
import logging
import runpy
import socket
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import trainwire
from trainwire.cli.main import main
from trainwire.files import read_events
from trainwire.knowledge.graph import Graph
from trainwire.remediation.playbooks.loading import load_playbooks
from trainwire.rollouts import EventWriter
from trainwire.settings import Settings

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_page(snippets, tmp_path, monkeypatch):
    """Runs a page's Python in order, with `given` for what it leaves to the reader, and returns its names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger(), "handlers", [])

    def run(page, edit=lambda code: code, **given):
        blocks = snippets(page, "python")
        assert blocks
        for code in blocks:
            exec(compile(edit(code), page, "exec"), given)
        return given

    return run


def test_no_page_has_python_that_is_never_run(snippets):
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    pages = [f"docs/{page.name}" for page in ROOT.glob("docs/*.md")]
    assert [page for page in pages if snippets(page, "python") and f'"{page}"' not in tests] == []


def test_a_job_reports_its_loss(run_page, trainwire_stack):
    def bounded(code):
        return code.replace('group="on-call"', 'group="manual", timeout=1').replace("ppo-7", run_id)

    run_id = "manual-sdk"
    run_page("docs/sdk.md", bounded)
    assert {"loss": 0.3, "approx_kl": 0.01} in [event.values for event in trainwire.replay("metrics", run_id=run_id)]


def test_a_loop_reports_its_rollouts(run_page, trainwire_stack):
    sent = trainwire.replay("trajectories", run_id=run_page("docs/rollouts.md")["run"].run_id)
    assert [each.metadata["completion"]["reward"] for each in sent] == [1.5, 0.0]


def test_the_bandit_learns_to_cooperate(run_page):
    run_page("docs/agents.md", lambda code: code if "Bandit" in code else "")
    played = list(read_events("training_outputs/trajectories.jsonl", "trajectories"))
    assert len(played) == 100
    assert sum(trajectory.steps[0].reward for trajectory in played) > 50


def test_a_trajectory_comes_back(run_page, trainwire_stack, capsys):
    run_page("docs/agents.md", lambda code: code if "EventWriter" in code else "")
    assert "12 [0 1 1]" in capsys.readouterr().out


def test_a_replay_trains_a_reward_model(run_page, trainwire_stack):
    arrays = {"observations": np.ones((5, 4), np.float32), "rewards": np.ones(5, np.float32)}
    with EventWriter() as writer:
        for number in range(9):
            name = {"run_id": "teacher", "trajectory_id": str(number), "policy_version": 49 + number}
            writer.send(trainwire.Trajectory.from_arrays(arrays, **name))
    names = run_page("docs/sft.md")
    names["server"].close()
    assert (len(names["late"]), names["late"][0]["observations"].shape) == (8, (5, 4))
    assert names["result"].checkpoint.is_dir()
    assert [sample.sample_id for sample in trainwire.replay("samples", run_id="live")] == ["q1"]


def test_a_policy_acts_without_torch(run_page, tmp_path):
    from trainwire.training.checkpoints import save_checkpoint
    from trainwire.training.gym.learner import GymLearner
    from trainwire.training.gym.recipe import GymSettings

    settings = GymSettings(env="CartPole-v1")
    last_version = settings.plan().rollouts // settings.rollouts
    save_checkpoint(tmp_path / "training_outputs/pole", last_version, GymLearner(settings).weights())
    act = run_page("docs/ppo.md", lambda code: code if "torch" not in code else "")["act"]
    assert {act(state) for state in np.random.default_rng(0).normal(size=(50, 4))} == {0, 1}


def test_a_loop_with_controls_runs_to_its_end(run_page):
    with trainwire.init() as run:
        assert run_page("docs/healing.md", run=run, load_both=None)["step"] == 999


def test_the_fixture_example_passes(run_page, trainwire_stack):
    run_page("docs/stack.md")["test_my_job_reports_its_loss"](trainwire_stack)


def test_the_fluent_handler_sends_its_tag(run_page, monkeypatch):
    with TemporaryDirectory() as folder, socket.create_server(f"{folder}/s", family=socket.AF_UNIX) as server:
        monkeypatch.setenv("TRAINWIRE_FORWARD", f"unix://{folder}/s")
        names = run_page("docs/shippers.md")
        with closing(names["handler"]):
            logging.error("no luck")
        with server.accept()[0] as connection:
            sent = b"".join(iter(partial(connection.recv, 4096), b""))
    assert b"trainwire.ppo-7" in sent
    assert b"no luck" in sent


def test_the_path_of_an_incident_is_found(snippets, trainwire_stack):
    with trainwire.init("manual-path"):
        logger = logging.Logger("job")
        logger.addHandler(trainwire.LogHandler())
        logger.error("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.")
    next(trainwire.subscribe("diagnoses", run_id="manual-path", timeout=90))
    with closing(Graph(trainwire_stack.settings)) as graph:
        rows = graph.read(*snippets("docs/api.md", "cypher"), run="manual-path")
    assert "gpu-oom" in {row["f.id"] for row in rows}


def test_a_fault_of_your_own_is_diagnosed(snippets, tmp_path, capsys):
    (tmp_path / "faults.yaml").write_text(*snippets("docs/catalogue.md", "yaml"))
    (tmp_path / "job.log").write_text("SimError: licence server refused seat 9: expired\n")
    main(["diagnose", "--json", "--faults", str(tmp_path / "faults.yaml"), str(tmp_path / "job.log")])
    assert json.loads(capsys.readouterr().out)["faults"][0]["id"] == "sim-licence-expired"


def test_a_playbook_of_your_own_loads(snippets):
    (folder := Settings.load().home / "playbooks").mkdir()
    (folder / "mine.yaml").write_text(*snippets("docs/playbooks.md", "yaml"))
    assert next(iter(load_playbooks(folder.parent))) == "widen-precision"


def test_trajectories_written_by_hand_are_read(snippets, tmp_path):
    (tmp_path / "mine.jsonl").write_text(*snippets("docs/agents.md", "json"))
    stepped, packed = read_events(tmp_path / "mine.jsonl", "trajectories")
    assert (stepped.steps[0].action, packed.arrays()["rewards"].tolist()) == ("left", [0.5, 1.0])


def test_the_settings_file_is_read(snippets, tmp_path):
    from trainwire.cli.recipes import parser_of
    from trainwire.cli.train import RECIPES
    from trainwire.training.settings import flatten, load
    from trainwire.workers.sft.train import TrainSFTSettings

    (tmp_path / "tune.yaml").write_text(*snippets("docs/training.md", "yaml"))
    flags = parser_of("train", "sft", RECIPES["sft"]).parse_args(["--config", str(tmp_path / "tune.yaml")])
    assert flatten(*load(flags, TrainSFTSettings)).items() >= {"lora_rank": 8, "learning_rate": 1e-3}.items()


def test_the_example_loop_is_diagnosed(trainwire_stack, monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(logging.getLogger(), "level", logging.getLogger().level)
    runpy.run_path(str(ROOT / "examples/log_a_loop.py"))
    diagnosis = next(trainwire.subscribe("diagnoses", run_id="quadratic", timeout=90))
    assert diagnosis.faults[0].id in ("exploding-gradients", "nan-divergence")
