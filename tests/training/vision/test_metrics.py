import pytest

from trainwire.training.vision import vqa_accuracy
from trainwire.training.vision.evaluation import is_hallucinated, is_unsupported, normalise, plan_scores


@pytest.mark.parametrize(("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (10, 1)])
def test_matches_among_ten_references_score_as_officially(matches, score):
    assert vqa_accuracy("kite", ["kite"] * matches + ["bird"] * (10 - matches)) == pytest.approx(score)


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("The  Two\tDogs.", "2 dogs"),
        ("none", "0"),
        ("t-shirt", "t shirt"),
        ("t-shirt - red", "tshirt red"),
        ("1,000", "1000"),
        ("2.5 a.m.", "2.5 am"),
        ("dont", "don't"),
        ("oclock", "o'clock"),
        ("well", "well"),
    ],
)
def test_normalisation(text, normal):
    assert normalise(text) == normal


def test_references_that_all_agree_are_compared_as_they_are():
    assert vqa_accuracy("two", ["2"] * 10) == 0
    assert vqa_accuracy("two", ["2"] * 9 + ["3"]) == 1


def test_with_few_references_any_match_is_right():
    assert [vqa_accuracy(answer, ["the left lung"]) for answer in ("Left lung.", "lung", "")] == [1, 0, 0]


def test_a_wrong_answer_is_a_hallucination_even_if_a_passage_or_the_question_has_its_words():
    given, answers = ["Is it a cat or a fox?", "Owls hunt at night."], ("it is a cat", "fox", "owls", "black cat", "")
    assert [is_hallucinated(answer, ["cat"], given[0]) for answer in answers] == [False, True, True, True, False]
    assert [is_unsupported(answer, ["cat"], given) for answer in answers] == [False, False, False, True, False]


def test_plans_are_compared_by_step_and_by_word():
    expert = "goto desk, pickup mug, goto sink"
    assert set(plan_scores("Goto desk,pickup mug, goto sink,", expert).values()) == {1}
    assert set(plan_scores("", expert).values()) == {0}
    found = plan_scores("goto desk, goto sink", expert)
    assert found == pytest.approx({"plan_exact_match": 0, "token_f1": 0.8, "step_accuracy": 1 / 3})
