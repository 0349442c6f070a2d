from contextlib import closing

import pytest

from trainwire.errors import TrainwireError
from trainwire.training.grpo.recipe import RewardSettings
from trainwire.training.grpo.rewards import RewardFunctions

MODULE = """
import asyncio, os, re, signal

def length(completions, **columns):
    return [len(text) for text in completions]

async def some(prompts, completions, completion_ids, level, trainer_state, log_extra, log_metric):
    await asyncio.sleep(0)
    log_extra("seen", [p + c for p, c in zip(prompts, completions)])
    log_metric("step", trainer_state.global_step)
    return [sum(ids) if each else None for ids, each in zip(completion_ids, level)]

def fragile(completions):
    signal.signal(signal.SIGALRM, signal.SIG_IGN)  # as math_verify does, which needs the main thread
    for text in completions:
        if text == "raise":
            raise ValueError("no digits")
        if text == "hang":
            re.match("(a+)+$", "a" * 60 + "!")
        if text == "crash":
            os._exit(7)
    odd = {"inf": [float("inf")], "nan": [float("nan")], "text": ["1"], "two": [1, 2]}
    return [value for text in completions for value in odd.get(text, [1])]
"""


@pytest.fixture
def score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(MODULE)

    def run(names, completions, weights=(), timeout=60, **columns):
        settings = RewardSettings(reward=names, reward_weights=weights, reward_timeout=timeout)
        with closing(RewardFunctions(settings)) as functions:
            return functions.score({"completions": completions, **columns}, {"global_step": 3})

    return run


def test_functions_get_trls_arguments_and_none_is_left_out_of_the_weighted_sum(score):
    columns = {"prompts": ["p", "q"], "completion_ids": [[1, 2], [3]], "level": [1, 0]}
    first, second = score(("mine:length", "mine.py:some"), ["ab", "c"], (0.5, 2), **columns)
    assert (first.reward, first.rewards, first.error) == (7, {"length": 2, "some": 3}, None)
    assert (second.reward, second.rewards, second.error) == (0.5, {"length": 1, "some": None}, None)
    assert (second.extras, second.metrics) == ({"seen": "qc"}, {"step": 3})


def test_a_failure_costs_only_its_own_completion_and_is_never_a_number(score, tmp_path):
    errors = {
        "fine": None,
        "raise": f"raised ValueError at {tmp_path}/mine.py:17: no digits",
        "hang": "timed out after 1 s",
        "crash": "crashed, with exit code 7",
        "inf": "returned infinity",
        "text": "returned no list of numbers: ['1']",
        "two": "returned the wrong number of values: 2 for 1 completions",
    }
    fine, *failed = score(("mine:fragile", "mine:length"), list(errors), timeout=1)
    assert (fine.reward, fine.error) == (5, None)
    for found, (text, error) in zip(failed, list(errors.items())[1:], strict=True):
        assert (found.reward, found.rewards) == (None, {"fragile": None, "length": len(text)})
        assert found.error == f"the reward function `fragile` {error}"


def test_a_completion_to_which_no_function_applies_has_no_reward(score):
    [found] = score(("mine:fragile",), ["nan"])
    assert (found.reward, found.rewards, found.error) == (None, {"fragile": None}, None)


@pytest.mark.parametrize(
    ("name", "error"),
    [("mine", "must be MODULE:FUNCTION"), ("mine:absent", "has no attribute 'absent'"), ("a.py:f", "no file a.py")],
)
def test_a_function_that_cannot_be_imported_is_named(score, name, error):
    with pytest.raises(TrainwireError, match=error):
        score((name,), ["a"])
