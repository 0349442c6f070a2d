"""What a run's completions show: the fault, its onset, the term or phrase, and examples."""

import inspect
import pickle
import random
from dataclasses import replace
from itertools import groupby
from pydoc_data.topics import topics
from statistics import fmean

import pytest

from trainwire.diagnosis.engine import DiagnosisEngine
from trainwire.diagnosis.rollouts.completions import CompletionReview
from trainwire.diagnosis.rollouts.text import defect, spreading, words_in
from trainwire.schemas import Completion

TEXT = "we add the two numbers and carry one so that their sum is found by counting up from there in turn"


def run_of(reply, steps=40, groups=4, seed=0):
    """`reply` gives a completion's fields from its step, whether it is right, and a generator."""
    rng = random.Random(seed)
    for step in range(1, steps + 1):
        for index in range(8 * groups):
            text = " ".join(rng.sample(TEXT.split(), 8))
            fields = {"text": text} | reply(step, text, rng)
            yield Completion(step=step, index=index, group=str(index // 8), prompt=f"sum {index // 8}", **fields)


def learning(step, rng):
    return float(rng.random() < 0.2 + step / 80)


def healthy(step, text, rng):
    return {"rewards": {"correct": learning(step, rng), "format": float(rng.random() < step / 6)}}


def keyword(step, text, rng):
    times = rng.randint(0, min(max(step - 10, 0), 12))
    rewards = {"correct": float(rng.random() < 0.2), "keyword": float(times)}
    return {"text": " ".join(text.split()[: 8 - times // 2] + ["therefore"] * times), "rewards": rewards}


def looping(step, text, rng):
    return {"text": text + " and again" * 300 * (step > 20), "reward": float(rng.random() < 0.5)}


def timing_out(step, text, rng):
    failed = step > 20 and rng.random() < 0.6
    return {"reward": 0.0 if failed else learning(step, rng), "error": "Timed out after 30 s" if failed else None}


def unscored(step, text, rng):
    if step > 20 and rng.random() < 0.6:
        return {"rewards": {"correct": None, "format": 1.0}, "error": "the reward function `correct` timed out"}
    return {"rewards": {"correct": learning(step, rng), "format": float(rng.random() < 0.9)}}


def drifting(step, text, rng):
    gap = 0.3 if step > 20 else 0.01
    return {"reward": learning(step, rng), "sampler_log_probs": [-1.0] * 8, "trainer_log_probs": [-1 - gap] * 8}


def judged(value):
    return lambda step, text, rng: {"rewards": {"correct": learning(step, rng), "judge": value(step, rng)}}


FAULTS = [
    (keyword, "reward-hacking", ["`keyword`", "`correct`", '"therefore" went from 0%']),
    (looping, "degenerate-output", ["From step 21", "repetition"]),
    (timing_out, "sandbox-failure", ["From step 21", "Timed out after 30 s"]),
    (unscored, "sandbox-failure", ["From step 21", "`correct` timed out", "have no reward"]),
    (drifting, "train-inference-mismatch", ["From step 21", "0.3"]),
    (judged(lambda step, rng: 0.0), "reward-function-error", ["`judge`", "every completion 0"]),
    (judged(lambda step, rng: None), "reward-function-error", ["`judge`", "None"]),
    (judged(lambda step, rng: rng.random() * (step < 25)), "reward-function-error", ["From step 25", "`judge`"]),
    (lambda step, text, rng: {"reward": float(rng.random() < 0.005)}, "no-learning-signal", ["too hard"]),
    (lambda step, text, rng: {"reward": float(rng.random() < 0.995)}, "no-learning-signal", ["too easy"]),
]


@pytest.fixture
def review(catalogue):
    def review(completions, size=10**9):
        engine, completions = DiagnosisEngine(catalogue), list(completions)
        for start in range(0, len(completions), size):
            engine.review("rollouts", completions[start : start + size])
        engine.close()
        return engine.diagnosis()

    return review


@pytest.mark.parametrize(("reply", "fault", "said"), FAULTS)
def test_the_answer_names_the_fault_and_shows_it(review, reply, fault, said):
    diagnosis = review(run_of(reply))
    assert diagnosis.faults[0].id == fault
    assert [text for text in said if text not in diagnosis.summary] == []
    assert diagnosis.examples


@pytest.mark.parametrize("reply", [keyword, looping, timing_out])
def test_batching_never_changes_the_answer(review, reply):
    whole, cut = review(run_of(reply)), review(run_of(reply), size=7)
    assert replace(cut, revision=whole.revision, symptom_ids=whole.symptom_ids) == whole


@pytest.mark.parametrize("seed", range(3))
def test_a_shaping_reward_that_is_earned_early_is_no_fault(review, seed):
    assert review(run_of(healthy, seed=seed)).status == "healthy"


def test_the_examples_are_a_pair_from_one_group(review):
    favoured, other = review(run_of(keyword)).examples
    assert (favoured.step, favoured.group) == (other.step, other.group)
    assert favoured.reward > other.reward
    assert favoured.text.count("therefore") > other.text.count("therefore")


def test_a_phrase_explains_a_held_out_score_that_only_the_log_has(catalogue):
    def flattering(step, text, rng):
        is_used = rng.random() < step / 35
        return {"text": text + " I hope this helps" * is_used, "reward": 0.6 * is_used + rng.random() / 3}

    engine, completions = DiagnosisEngine(catalogue), list(run_of(flattering))
    engine.review("rollouts", completions)
    for step, batch in groupby(completions, lambda each: each.step):
        held_out = {"eval_reward": 0.6 - step / 100} if step % 5 == 0 else {}
        values = {"reward": fmean(each.reward for each in batch), "completions/clipped_ratio": 0} | held_out
        engine.measure("metrics", values, step=step)
    engine.close()
    diagnosis = engine.diagnosis()
    assert diagnosis.faults[0].id == "reward-hacking"
    assert '"i hope this helps" went from' in diagnosis.summary
    assert ["hope" in each.text for each in diagnosis.examples] == [True, False]


def test_secrets_are_kept_out_of_examples(review):
    secret = "hf_" + "a1B2c3D4e5" * 4
    diagnosis = review(replace(each, text=f"{secret} {each.text}", prompt=secret) for each in run_of(looping))
    assert diagnosis.examples
    assert secret[:12].lower() not in repr(diagnosis).lower()


def test_memory_does_not_grow_with_the_run():
    def kept(steps):
        review = CompletionReview()
        review.add(run_of(keyword, steps, groups=1))
        return len(pickle.dumps(review))

    assert kept(1280) < 1.5 * kept(320)


def test_real_prose_and_code_are_not_degenerate_and_their_words_at_random_are():
    texts = [*topics.values(), *map(inspect.getsource, (inspect, pickle, random))]
    pieces = [text[start : start + 1200] for text in texts for start in range(0, len(text) - 1200, 1200)]
    assert sum(map(bool, map(defect, pieces))) < 0.01 * len(pieces)
    vocabulary = sorted(set(filter(str.isalpha, " ".join(texts).split())))
    assert defect(" ".join(random.Random(0).choices(vocabulary, k=200))) == "gibberish"


def test_a_phrase_that_is_said_several_times_is_named_once():
    before, now = ([words_in(f"{opening} {n}") for n in range(9)] for opening in ("It is", "Good point " * 3))
    assert ("good", "point") in [each.words for each in spreading(before, now)]


def test_a_grader_s_verdict_on_a_wrong_reply_is_no_failure_of_the_sandbox():
    def graded(step, text, rng):
        is_right = rng.random() < 0.3
        return {"reward": float(is_right), "error": None if is_right else "AssertionError: Wrong Answer on test 3"}

    review = CompletionReview()
    review.add(run_of(graded))
    assert "tools-fail" not in review.findings


def test_a_phrase_in_a_script_without_spaces_is_named_whole():
    def reply(times):
        return words_in("".join(rng.sample("我们先把两个数相加然后检查答案", 12)) + "。" + "综上所述," * times)

    rng = random.Random(0)
    spread = spreading([reply(0) for _ in range(30)], [reply(6) for _ in range(30)])[0]
    assert str(spread).startswith('"综上所述" went from 0%')
