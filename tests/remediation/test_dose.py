"""The onset of a divergence, and how far a setting is changed."""

import random
from pathlib import Path

import pytest

from trainwire.history.facts import GoodRun, RunFacts
from trainwire.remediation.comparison import is_abrupt
from trainwire.remediation.dose import doses
from trainwire.remediation.health import HealthMonitor
from trainwire.remediation.playbooks.loading import load_playbooks

PLAYBOOKS = load_playbooks(Path("no-home"))


@pytest.fixture
def health(tmp_path):
    def read(lines):
        health = HealthMonitor()
        health.load("run", 0, tmp_path, print, print, [])
        for line in lines:
            health.on_lines("stdout", [line])
        return health

    return read


def losses(values, extra=lambda step: ""):
    return [f"step {step} loss={value:.5g}{extra(step)}" for step, value in enumerate(values, 1)]


def learning(count, seed=0):
    noise = random.Random(seed)
    return [0.5 + 2 * 0.9**step + noise.gauss(0, 0.02) for step in range(count)]


def test_a_loss_that_leaps_at_once_and_swings_had_only_its_first_level(health):
    onset = health(losses([3.5, 77, 66, 140, 74, 87, 131, 73, 67, 56])).fault.onset
    assert onset.level.value == 3.5


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_divergence_began_long_before_its_alarm_and_a_sudden_nan_did_not(health, seed):
    slow = health(losses(learning(60, seed) + [0.5 * 1.1**step for step in range(1, 99)])).fault
    sudden = health(losses(learning(60, seed) + [float("nan")] * 5)).fault
    assert 55 <= slow.onset.steps[0] <= 63 < slow.progress.steps and not is_abrupt(slow)
    assert sudden.onset.steps == (60, 61) and is_abrupt(sudden)


def test_the_mean_from_which_transformers_left_out_a_nan_is_not_a_healthy_value(health):
    rows = [(value, 1.2) for value in learning(30)] + [(0.4, "nan"), (0, "nan"), (0, "nan")]
    lines = [f"{{'loss': {loss}, 'grad_norm': {norm}, 'step': {n}}}" for n, (loss, norm) in enumerate(rows, 1)]
    assert health(lines).fault.onset.steps == (30, 31)


def test_a_return_that_is_back_at_its_level_counts_and_a_lower_one_does_not(health):
    def level(values):
        return health(f"step {n} mean_reward={value:.4f}" for n, value in enumerate(values)).curve.level()

    rising = [-value for value in learning(60)]
    before, again, early = level(rising), level([-value for value in learning(60, seed=1)]), level(rising[:20])
    assert before.is_reached_by(again) and not before.is_reached_by(early)


EXPLODING = [10, 9, 8, 8e4, 8e8, 8e12, 8e16]
WARMING = losses([*learning(20), 9, 900, 9e5, 9e9], lambda step: f" lr={step / 100}")


@pytest.mark.parametrize(
    ("lines", "good", "source", "optimizer", "rate"),
    [
        (losses(EXPLODING), 0.3, "", "AdamW", 0.3),
        (losses(EXPLODING), 2.0, "", "AdamW", 1e-3),
        (losses(EXPLODING), None, "parser.add_argument('--lr', type=float, default=6e-4)", "AdamW", 6e-4),
        (losses(EXPLODING), None, "", "SGD", 0.5 / 101),
        (WARMING, None, "", "SGD", 0.3 * 0.2),
        (["RuntimeError: the loss is NaN", "done"], None, "", "", 0.1),
    ],
)
def test_the_new_rate_comes_from_the_best_evidence(health, lines, good, source, optimizer, rate):
    last_good = good and GoodRun("good", RunFacts(settings={"lr": good}), 60)
    facts = RunFacts(sources={"train.py": source})
    found = doses(PLAYBOOKS["calm-divergence"], {"lr": 1.0}, health(lines).fault, facts, last_good, optimizer)
    assert found == {"lr": pytest.approx(rate)}


@pytest.mark.parametrize(("request_gib", "factor"), [(2, 1 / 2), (60, 1 / 4), (200, 1 / 16)])
def test_a_batch_shrinks_by_how_much_it_asked_for(health, request_gib, factor):
    error = f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request_gib}.00 GiB. GPU 0 has a total "
    fault = health([error + "capacity of 79.15 GiB of which 1.02 GiB is free.", "done"]).fault
    assert doses(PLAYBOOKS["shrink-batch"], {"batch": 64}, fault, RunFacts(), None, "") == {"batch": factor}
