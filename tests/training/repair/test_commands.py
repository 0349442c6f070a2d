import json
import subprocess
import sys
import uuid

import pytest

import trainwire
from trainwire.training.checkpoints import load_checkpoint


@pytest.fixture
def train(command, dataset, row):
    dataset(*(row | {"id": str(number)} for number in range(5)))

    def run(*flags, code=0):
        sizes = ["--tasks", 2, "--group", 4, "--max-new-tokens", 48, "--device", "cpu", "--no-progress", "--json"]
        out = command("train", "repair", "--dataset", "bugs.jsonl", *sizes, *flags, code=code)
        return out if code else json.loads(out)

    return run


@pytest.fixture
def repository(tmp_path, row):
    (tmp_path / "repo").mkdir()
    for name, text in row["files"].items():
        (tmp_path / "repo" / name).write_text(text)
    return ["repair", "repo", "--test-script", "repo/check.py", "--issue", row["issue"], "--max-new-tokens", 48]


def test_the_planner_trains_through_kafka_on_the_actors_own_tokens(trainwire_stack, train, taught):
    run_id = f"repair-{uuid.uuid4().hex[:8]}"
    models = ["--model-path", taught("planner"), "--patch-model", taught("cgm")]
    metrics = train("--agent", "planner", *models, "--updates", 2, "--run-id", run_id)["metrics"]
    assert (metrics["updates"], metrics["dropped"], metrics["pass_at_1_before"]) == (2, 0, 1)
    rollouts = list(trainwire.replay("trajectories", run_id=run_id))
    assert sorted(each.policy_version for each in rollouts) == [0] * 8 + [1] * 8
    assert any(each.metadata["passed"] for each in rollouts)
    gaps = [each.values.get("train/log_prob_gap") for each in trainwire.replay("metrics", run_id=run_id)]
    assert max(gap for gap in gaps if gap is not None) < 1e-5


def test_sft_then_ppo_resume_and_leave_a_model_that_repairs(train, tiny_model, command, repository, tmp_path):
    flags = ["--agent", "cgm", "--model-path", tiny_model, "--lora-rank", 0, "--sft-lr", 0.01, "--run-id", "a"]
    assert train(*flags, "--sft-epochs", 60)["checkpoint"] == str(tmp_path / "training_outputs/a/sft/model")
    first = train(*flags, "--sft-epochs", 60, "--updates", 1)["metrics"]
    assert [first[f"pass_at_1_{stage}"] for stage in ("before", "after_sft", "after_ppo")] == [0, 1, 1]
    second = train(*flags, "--sft-epochs", 60, "--updates", 2)
    assert len((tmp_path / "training_outputs/a/batches.jsonl").read_text().splitlines()) == 3
    assert "its sft_epochs is 60, not 61" in train(*flags, "--sft-epochs", 61, code=2)
    assert load_checkpoint(tmp_path / "training_outputs/a/sft/checkpoints").version == 60

    diff = command(*repository, "--model-path", second["checkpoint"])
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=tmp_path / "repo", check=True)
    subprocess.run([sys.executable, "-S", "check.py"], cwd=tmp_path / "repo", check=True)
    assert "already pass" in command(*repository, "--model-path", tiny_model, code=2)


def test_a_planner_can_lead_the_repair(command, repository, taught):
    found = json.loads(command(*repository, "--model-path", taught("cgm"), "--planner", taught("planner"), "--json"))
    assert found["fixed"] and "+    return a + b" in found["diff"]


def test_with_no_passing_patch_there_is_no_diff(command, repository, tiny_model):
    assert command(*repository, "--model-path", tiny_model, "--attempts", 2, code=1) == ""


@pytest.mark.parametrize(
    ("test", "calc", "said"),
    [
        ("test_calc.py::test_typo", "", "pytest finds no test test_calc.py::test_typo"),
        ("test_extra.py", "", "test_extra.py imports absent, which is not installed"),
        (
            "test_calc.py::test_add",
            "import absent",
            "no such folder",
        ),  # a patch might fix these, so the model is loaded
        ("test_calc.py::test_add", "def add(", "no such folder"),
    ],
)
def test_a_failure_that_no_patch_can_fix_is_a_usage_error(command, tmp_path, test, calc, said):
    (tmp_path / "calc.py").write_text(calc)
    (tmp_path / "test_calc.py").write_text("import calc\ndef test_add(): assert calc.add(1, 2) == 3\n")
    (tmp_path / "test_extra.py").write_text("import absent\n")
    assert said in command("repair", "--test", test, "--model-path", "./absent", code=2)


def test_mistakes_are_reported_before_a_model_is_loaded(train, command, dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "rllm", None)
    flags = ["--agent", "cgm", "--model-path", "./absent"]
    assert "needs rLLM" in train(*flags, "--backend", "rllm", code=2)
    assert "--temperature must be above 0" in train(*flags, "--temperature", 0, code=2)
    assert "no file or folder absent.py" in command("repair", "--test", "absent.py", *flags[2:], code=2)
    dataset({"prompt": "?", "answer": "!"})
    assert "--updates 0" in train(*flags, code=2)
