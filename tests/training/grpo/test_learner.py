from dataclasses import asdict, replace

import pytest
import torch

from trainwire.schemas import Trajectory, TrajectoryStep
from trainwire.training.grpo.learner import GroupLearner, episode_advantages, token_columns
from trainwire.training.ppo.recipe import PPOSettings

SETTINGS = PPOSettings(lr=1e-3, epochs=1, max_grad_norm=1e9)


def episodes(policy, rewards):
    """Groups of four, whose prompts begin alike."""
    prompts = [list(range(30)) + [40 + at // 4] * (1 + at // 4) for at in range(len(rewards))]
    replies = policy.complete(prompts, 0, lambda row, ids: len(ids) > row)
    return [
        Trajectory.from_arrays(
            token_columns([reply]),
            steps=[TrajectoryStep("", "")],
            group_id=str(at // 4),
            sampling=asdict(policy.sampling),
            metadata={"reward": reward},
        )
        for at, (reply, reward) in enumerate(zip(replies, rewards, strict=True))
    ]


def test_an_episode_with_no_reward_is_out_of_its_groups_mean():
    group = [Trajectory(metadata={"reward": reward}) for reward in (1.0, None, 3.0)]
    assert episode_advantages(group, scale=False) == [-1, None, 1]
    assert episode_advantages(group) == pytest.approx([-(0.5**0.5), None, 0.5**0.5], abs=1e-4)
    assert episode_advantages([Trajectory(metadata={"reward": 0.1})] * 3) == [0, 0, 0]


@pytest.mark.parametrize("options", [{}, {"gradient_checkpointing": True}])
def test_the_gradient_is_that_of_grpo_written_plainly(policy, options):
    """Though prompts are shared, replies with no advantage left out, and the batch split."""
    ours, plain = policy(**options), policy().model
    batch = episodes(ours, [1, 0, 0, None, 2, 2, 2, 2, 0, 5, 1, 1])
    advantages = [each or 0 for start in (0, 4, 8) for each in episode_advantages(batch[start : start + 4])]
    tokens = sum(episode.arrays()["loss_mask"].sum() for episode in batch)
    for episode, advantage in zip(batch, advantages, strict=True):
        ids, mask = (torch.tensor(episode.arrays()[name]) for name in ("token_ids", "loss_mask"))
        log_probs = (plain(ids[None].long()).logits[0, :-1] / 0.7).log_softmax(-1).gather(1, ids[1:, None].long())
        (-advantage * log_probs[mask[1:]].sum() / tokens).backward()
    learner = GroupLearner(ours, SETTINGS, micro_batch=6)
    metrics = learner.update(batch, 0)
    assert metrics["train/log_prob_gap"] < 1e-5 and metrics["rollout/replies_trained"] == 7
    for moments, weight in zip(learner.state()["adam"]["state"].values(), plain.parameters(), strict=True):
        torch.testing.assert_close(10 * moments["exp_avg"], weight.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("lora_rank", [0, 2])
def test_the_kl_term_draws_the_policy_back_to_the_first_model(policy, lora_rank):
    learner = GroupLearner(policy(lora_rank=lora_rank), SETTINGS, kl_coef=1.0)
    assert learner.update(episodes(learner.policy, [0] * 4), 1)["train/kl"] < 1e-9
    for weight in learner.weights().values():
        weight.add_(0.02 * torch.randn_like(weight))
    batch = episodes(learner.policy, [0] * 8)
    found = [learner.update(batch, 0)["train/kl"] for _ in range(8)]
    assert found[-1] < found[0] / 2


def test_a_small_advantage_gives_a_small_gradient_without_scaling(policy):
    def norm(size):
        learner = GroupLearner(policy(), replace(SETTINGS, epochs=2, lr=0), lambda group: [size, -size, 0, 0])
        return learner.update(episodes(learner.policy, [0] * 4), 0)["train/grad_norm"]

    assert norm(0.1) == pytest.approx(norm(1) / 10, rel=1e-3)
