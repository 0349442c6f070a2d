import json
import sys
import uuid
from pathlib import Path

import pytest
import tomllib

import trainwire
from trainwire.cli.main import main

EXAMPLE = Path(__file__).parents[2] / "examples/bandit"
HEADER = "from dataclasses import dataclass\n@dataclass\nclass S:\n"


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Leaves on the import path what pip would, for a package with these entry points."""
    monkeypatch.chdir(tmp_path)

    def install(groups, code="", package="mine"):
        (tmp_path / f"{package}.py").write_text(code)
        (info := tmp_path / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        lines = [[f"[{group}]", *map(" = ".join, entries.items())] for group, entries in groups.items()]
        (info / "entry_points.txt").write_text("\n".join(line for group in lines for line in group))
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for name in ("mine", "bandit"):
        sys.modules.pop(name, None)


def train(capsys, words):
    assert main(["train", *words.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["metrics"]


def install_example(install):
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    install(groups, (EXAMPLE / "bandit.py").read_text(), "bandit")


def test_the_manuals_recipe_gets_flags_and_help(install, snippets, capsys):
    groups = tomllib.loads(*snippets("docs/training.md", "toml"))["project"]["entry-points"]
    install(groups, *snippets("docs/training.md", "python"))
    assert train(capsys, "halve --steps 3") == {"loss": 0.125}
    assert main(["train", "halve", "--steps", "0"]) == 2
    for words in (["train", "--help"], ["train", "halve", "--help"]):
        with pytest.raises(SystemExit):
            main(words)
    shown = capsys.readouterr().out
    assert "your own: mine:train" in shown and "Halve a number." in shown


def test_the_example_learns_and_resumes_with_no_stack(install, capsys):
    install_example(install)
    assert train(capsys, "bandit --updates 2 --run-id b")["updates"] == 2
    assert train(capsys, "bandit --arms 4 --run-id b").items() >= {"updates": 20, "best_arm": 3}.items()
    assert main(["train", "bandit", "--arms", "5", "--run-id", "b"]) == 2


def test_an_actor_process_finds_the_examples_actor(trainwire_stack, install, capsys):
    install_example(install)
    assert train(capsys, f"bandit --run-id {(run_id := uuid.uuid4().hex)}")["best_arm"] == 3
    assert [rollout.agent_id for rollout in trainwire.replay("trajectories", run_id=run_id)] == ["actor-0"] * 80


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import not_installed", "cannot load mine:train, which trainwire.recipes has as 'own': No module named"),
        ("train = 3", "mine:train must be a function of"),
        ("def train(settings): ...", "mine:train must be a function of"),
        ("def train(settings, reporter): ...", "settings is not annotated with a dataclass"),
        (f"{HEADER} output: str = ''\ndef train(s: S, r): ...", "mine:S needs another name for a setting"),
        (f"{HEADER} size: int | str = 1\ndef train(s: S, r): ...", "the setting S.size is a int | str"),
    ],
)
def test_a_broken_recipe_is_named_and_harms_no_other(install, capsys, code, message):
    install({"trainwire.recipes": {"own": "mine:train", "gym": "mine:train"}}, code)
    assert [main(["train", name]) for name in ("own", "gym")] == [2, 2]
    own, gym = capsys.readouterr().err.splitlines()
    assert message in own
    assert "--env is required" in gym
