import random
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch

from trainwire.schemas import Trajectory
from trainwire.training.checkpoints import load_checkpoint, pack_weights
from trainwire.training.vision import FlowGuidedDecoder, stages
from trainwire.training.vision.agent import ModelInfo, load_agent
from trainwire.training.vision.evaluation import VisionEvaluator
from trainwire.training.vision.flow import FlowInput, FlowModel
from trainwire.training.vision.ppo import VisionActor, VisionLearner
from trainwire.training.vision.questions import split_for_reward
from trainwire.training.vision.reader import PassageReader, Reading
from trainwire.training.vision.recipe import DecodingSettings
from trainwire.training.vision.stages import PATIENCE, StageTrainer, train_connector, train_flow, train_retrieval


@pytest.fixture(scope="module")
def with_flow(new_agent, data, budget, tmp_path_factory):
    """Its connector is untrained."""
    train_flow(agent := new_agent(), data.training, budget, StageTrainer(tmp_path_factory.mktemp("flow"), 0))
    return agent


@pytest.fixture(scope="module")
def b2(new_agent, with_flow, data, budget, blobs, tmp_path_factory):
    """Loads a new copy of a model with LoRA, trained so briefly that PPO has much to add."""
    agent, trainer = new_agent(lora_rank=2), StageTrainer(tmp_path_factory.mktemp("b2"), 0)
    agent.flow = with_flow.flow
    train_connector(agent, data.training, replace(budget, max_steps=1), trainer)
    agent.add_knowledge(data.passages)
    train_retrieval(agent, data.training, replace(budget, max_steps=1), trainer)
    folder = agent.save(ModelInfo("b2", DecodingSettings(), True))

    def load():
        loaded, _ = load_agent(folder, blobs.get, devices=budget.devices)
        torch.testing.assert_close(loaded.weights(), agent.weights(), atol=0, rtol=0)
        return loaded

    return load


def accuracy(agent, data, alpha=None):
    return fmean(row["scores"]["vqa_accuracy"] for row in VisionEvaluator(agent, data, 32, 3).rows(alpha))


def snapshot(agent):
    policy = agent.policy
    parts = {
        "scan": policy.connector.mixer,
        "connector": policy.connector.mlp,
        "query by image": policy.rag.from_image,
        "query by text": policy.rag.from_text,
        "fusion": policy.rag.up,
        "language": policy.language,
        "encoder": agent.features.model,
        "embedder": agent.sentences.model,
        "flow": agent.flow,
    }
    return {name: pack_weights(part.state_dict()) for name, part in parts.items()}


def test_the_connector_alone_teaches_a_frozen_model_to_see(new_agent, data, budget, tmp_path):
    found = {}
    for blind in (True, False):
        agent = new_agent()
        agent.blind, before = blind, pack_weights(agent.policy.language.state_dict())
        train_connector(agent, data.training, budget, StageTrainer(tmp_path, 0))
        assert pack_weights(agent.policy.language.state_dict()) == before
        found[blind] = accuracy(agent, data)
    assert found[True] <= 0.5 and found[False] >= 0.7


def test_the_flow_model_scores_held_out_right_answers_above_every_wrong_one(with_flow, data):
    answers = sorted({each.target for each in data.training})
    for question in data.held_out:
        rewards = with_flow.rewards([question] * 4, with_flow.policy.answer_ids(answers))
        assert answers[np.argmax(rewards)] == question.target and 0 < min(rewards) < max(rewards) <= 1
    assert {row["scores"]["right_first"] for row in VisionEvaluator(with_flow, data, 8, 3).flow_rows()} == {1}


def test_integrating_the_field_writes_the_right_answer(with_flow, data):
    written = with_flow.flow_answers(data.held_out, 3)
    assert fmean(answer == each.target for answer, each in zip(written, data.held_out, strict=True)) >= 0.9


def test_a_token_is_rewarded_from_its_own_step_on(with_flow, data):
    question = next(each for each in data.held_out if each.target == "pale yellow")
    right, wrong = with_flow.step_rewards([question] * 2, with_flow.policy.answer_ids(["pale yellow", "pale red"]))
    assert (right[:2] > 5 * wrong[:2]).all() and wrong[2] > wrong[1]


def test_the_flow_model_reads_facts_that_training_never_asked_about():
    """Each of 10 towns and 10 kinds of image has a passage: town, kind and answer, as tokens from 0, 10 and 20."""
    torch.manual_seed(0)
    facts = torch.cartesian_prod(torch.arange(10), torch.arange(10, 20))
    facts = torch.cat([facts, torch.randint(20, 28, [100, 1])], 1)
    is_new, looks, flow = facts[:, 0] == facts[:, 1] - 10, torch.randn(20, 16), FlowModel(28, 16, 16)

    def given(asked):
        passages = facts.expand(len(asked), -1, -1)
        reading = Reading(passages, torch.zeros(len(asked), 100), passages == asked[:, :1, None])
        return FlowInput(looks[asked[:, 1]], looks[asked[:, 0]], reading)

    flow.reader, asked, new = PassageReader(torch.randn(28, 32), 16, 16), facts[~is_new], facts[is_new]
    optimizer = torch.optim.Adam(flow.parameters(), 1e-2)
    for _ in range(80):
        optimizer.zero_grad()
        learned = flow.loss(given(asked)._replace(reading=None), asked[:, 2:])[0]
        (learned + flow.reader.loss(*given(asked), asked[:, 2:])[0]).backward()
        optimizer.step()
    flow.eval()
    assert (flow.answer(given(new), 1, []) == new[:, 2:]).sum() >= 8
    assert (flow.answer(given(new)._replace(reading=None), 1, []) == new[:, 2:]).sum() <= 4
    rewards = torch.cat([flow.rewards(given(new), torch.full((10, 1), token)) for token in range(20, 28)], 1)
    assert (rewards.argmax(1) + 20 == new[:, 2]).sum() >= 8


def test_the_flow_model_stops_at_its_best_and_never_sees_ppos_questions(new_agent, data, budget, tmp_path):
    draw, agent, shown = random.Random(0), new_agent(), set()
    noise = [replace(each, answers=(draw.choice(["red", "green", "blue"]),)) for each in data.training]
    flow_input = agent.flow_input
    agent.flow_input = lambda batch: shown.update(batch) or flow_input(batch)
    train_flow(agent, noise, replace(budget, flow_steps=2000), StageTrainer(tmp_path, 0))
    best, last = (load_checkpoint(tmp_path / name) for name in ("flow-best", "flow"))
    assert last.version == best.version + PATIENCE < 2000
    assert agent.flow.image.weight.equal(best.weights()["image.weight"])
    parts = split_for_reward(noise)
    assert shown == {*parts.flow, *parts.validation} and not {q.image for q in shown} & {q.image for q in parts.ppo}

    train_flow(again := new_agent(), noise, replace(budget, flow_steps=2000), StageTrainer(tmp_path, 0))
    assert load_checkpoint(tmp_path / "flow").version == last.version
    torch.testing.assert_close(again.weights(), agent.weights(), atol=0, rtol=0)


def test_a_blind_twin_has_no_image_in_its_flow_or_its_retriever_either(new_agent, data):
    agent = new_agent()
    agent.blind = True
    assert not agent.flow_input(data.held_out).image.any() and not agent.context(data.held_out)[0].any()


def test_alpha_zero_is_plain_decoding_and_a_large_one_follows_the_flow(with_flow, data):
    plain, unguided, guided = (with_flow.answer(data.held_out, 3, alpha) for alpha in (None, 0, 20))
    assert unguided == plain != guided
    assert accuracy(with_flow, data, 20) > accuracy(with_flow, data, 0) + 0.3
    log_probs, nothing = torch.randn(2, with_flow.policy.vocabulary).log_softmax(1), torch.zeros(2, 0).long()
    context = with_flow.flow_input(data.held_out[:2])
    assert FlowGuidedDecoder(with_flow.flow, 0).guide(log_probs, context, nothing).equal(log_probs)


def test_retrieval_learns_from_the_image_and_stays_near_the_questions_text(
    new_agent, data, budget, tmp_path, monkeypatch
):
    def moved(name):
        (agent := new_agent()).add_knowledge(data.passages)
        train_retrieval(agent, data.training, replace(budget, retrieval_epochs=5), StageTrainer(tmp_path / name, 0))
        rag = agent.policy.rag
        return rag.from_text(agent.context(data.held_out)[1]).norm().item(), rag.from_image.weight.norm().item()

    by_text, by_image = moved("penalty")
    monkeypatch.setattr(stages, "QUERY_PENALTY", 0)
    free_by_text, free_by_image = moved("free")
    assert by_text < free_by_text / 3 and by_image > free_by_image / 2


def test_ppo_raises_the_reward_by_the_connector_and_the_retriever_alone(b2, data, budget):
    agent, budget = b2(), replace(budget, lr=3e-3, questions=8, minibatch=32, batch_size=32)
    learner, actor = VisionLearner(agent, data.training, budget), VisionActor(b2(), data.training, budget, 3)
    before, history = snapshot(agent), []
    for update in range(20):
        actor.load(pack_weights(learner.weights()))
        history.append(learner.update(list(actor.collect(range(32 * update, 32 * update + 32))), update / 20))
    changed = {name for name, weights in snapshot(agent).items() if weights != before[name]}
    assert changed == {"scan", "connector", "query by image", "query by text", "fusion"}
    assert max(each.get("train/log_prob_gap", 0) for each in history) < 1e-4
    rewards = [each["rollout/ep_rew_mean"] for each in history]
    assert fmean(rewards[-4:]) > 1.3 * fmean(rewards[:4])


def test_a_rollout_that_does_not_fit_is_refused(b2, data, budget):
    agent = b2()
    learner, (rollout,) = (
        VisionLearner(agent, data.training, budget),
        VisionActor(agent, data.training, budget, 3).collect([0]),
    )
    learner.check(rollout)
    arrays = rollout.arrays()
    changes = [
        {"answer/token_ids": arrays["answer/token_ids"] + 1000},
        {"answer/log_probs": arrays["answer/log_probs"] * np.float32("nan")},
        {"answer/rewards": arrays["answer/rewards"] * np.float32("nan")},
        {"retrieved/picks": arrays["retrieved/picks"] * 0},
        {"candidates/passages": arrays["candidates/passages"] + 1},
    ]
    broken = [replace(rollout, columns=Trajectory.from_arrays(arrays | change).columns) for change in changes]
    for each in [*broken, replace(rollout, sample_id=data.held_out[0].id), replace(rollout, steps=[])]:
        with pytest.raises(ValueError):
            learner.check(each)


def test_lora_trains_on_a_mamba_backbone(new_agent, data, budget, tmp_path):
    agent = new_agent("mamba", ("in_proj",), lora_rank=2)
    train_connector(agent, data.training, replace(budget, max_steps=2), StageTrainer(tmp_path, 0))
    adapters = [weight for name, weight in agent.weights().items() if "lora_B" in name]
    assert len(adapters) == 2 and all(weight.any() for weight in adapters)
