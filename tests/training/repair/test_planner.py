import json

import pytest

from trainwire.training.repair import Patch
from trainwire.training.repair.cgm import CGMAgent, CGMEnv
from trainwire.training.repair.planner import PlannerAgent, PlannerEnv, demonstration, format_action
from trainwire.training.repair.recipe import EpisodeSettings

RULES = EpisodeSettings(agent="planner", max_steps=8)
SUBMIT = format_action(type="submit")


@pytest.fixture
def play(workspace, row):
    """Plays replies, and returns the outcomes, the decisions, and what the patch model was shown."""

    def run(*replies, rules=RULES):
        shown, agent = [], PlannerAgent()
        env = PlannerEnv(workspace(), rules, lambda example: shown.append(example) or Patch.parse(row["answer"]))
        view, outcomes, decisions = env.reset(), [], []
        for reply in replies:
            decisions.append(agent.decide(view, reply))
            outcomes.append(env.step(decisions[-1]))
            view = outcomes[-1].observation
        return outcomes, decisions, shown

    return run


def test_the_planner_explores_remembers_repairs_and_is_rewarded_on_submitting(play):
    outcomes, decisions, (model_input,) = play(
        "Well: " + json.dumps({"thought": "?", "action": {"type": "explore", "anchors": [{"text": "double"}]}}),
        format_action(type="explore", op="expand", hop=2),
        format_action(type="memory", intent="commit", selector="latest"),
        format_action(type="memory", intent="delete", selector=["double", "calc.py", "repo", "check.py"]),
        format_action(type="explore", op="read", nodes=["calc.py::add"]),
        format_action(type="repair", plan=["Add them."]),
        SUBMIT,
    )
    assert not any(decision.fallback for decision in decisions)
    assert [(each.reward, each.done) for each in outcomes] == [(0, False)] * 6 + [(1, True)]
    assert "6|    return a - b" in PlannerAgent().prompt(outcomes[4].observation).body
    assert (model_input.plan, [each.start for each in model_input.snippets]) == ("Add them.", [5])


def test_the_last_applied_patch_is_the_one_that_counts(play, row):
    good, bad = (
        format_action(type="repair", patch=patch) for patch in (row["answer"], "@@ calc.py:6-6\n    return 0\n")
    )
    proposed = format_action(type="repair", apply=False, plan_targets=[{"path": "calc.py", "start": 6, "end": 6}])
    for replies, reward in [((bad, good), 1), ((good, bad), 0), ((proposed,), 0), ((), 0)]:
        assert play(*replies, SUBMIT)[0][-1].reward == reward


def test_a_target_in_the_tests_is_refused(play):
    outcomes, _, shown = play(format_action(type="repair", plan_targets=["check.py"]))
    assert not shown and "No target" in outcomes[0].info["result"]


def test_a_fix_that_is_never_submitted_earns_nothing(play):
    outcomes = play(
        format_action(type="repair"), format_action(type="noop"), rules=EpisodeSettings(agent="planner", max_steps=2)
    )[0]
    assert (outcomes[-1].reward, outcomes[-1].done) == (0, True)


@pytest.mark.parametrize(
    "reply",
    [
        None,
        "Hello",
        '{"action": "submit"}',
        format_action(type="explore", anchors=["add"], hop=3),
        format_action(type="repair", patch="?"),
    ],
)
def test_the_rule_takes_over_from_a_reply_that_cannot_be_used_and_says_so(play, reply):
    outcomes, decisions, _ = play(reply, reply)
    assert all(decision.fallback and decision.problem for decision in decisions)
    assert [each.reward for each in outcomes] == pytest.approx([-0.1, 0.9])


def test_a_demonstration_is_an_episode_that_earns_the_reward(workspace, play):
    replies = [reply for _, reply in demonstration(workspace(), RULES)]
    outcomes, _, (model_input,) = play(*replies)
    assert outcomes[-1].reward == 1 and model_input.snippets[0].start == 5
    before_repair = PlannerAgent().prompt(outcomes[-3].observation).sections
    assert "6|    return a - b" in before_repair["Snippets"] and "Line 6 of add is wrong." in before_repair["Memory"]
    assert model_input.plan == "Change line 6 of add."


@pytest.mark.parametrize("steps", [2, 3, 4])
def test_a_demonstration_with_few_steps_still_repairs_the_right_place(workspace, play, steps):
    rules = EpisodeSettings(agent="planner", max_steps=steps)
    outcomes, _, (model_input,) = play(*(reply for _, reply in demonstration(workspace(), rules)), rules=rules)
    assert outcomes[-1].reward == 1 and [each.start for each in model_input.snippets] == [5]


def test_the_cgm_agent_is_rewarded_by_the_tests(workspace, row):
    env, agent = CGMEnv(workspace(), RULES), CGMAgent(RULES)
    replies = {row["answer"]: 1, "@@ calc.py:6-6\n    return 0": 0, "@@ check.py:2-2\n": -0.1, "No.": -0.1, None: -0.1}
    assert {reply: env.step(agent.decide(env.reset(), reply)).reward for reply in replies} == replies
