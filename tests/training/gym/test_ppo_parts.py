import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3.common import distributions

from trainwire.errors import TrainwireError
from trainwire.schemas import Trajectory
from trainwire.training.checkpoints import pack_weights
from trainwire.training.gym.actor import GymActor, evaluate
from trainwire.training.gym.envs import PolicyShape, env_actions
from trainwire.training.gym.learner import GymLearner
from trainwire.training.gym.policy import ActorCritic, FlatAdam, NumpyBackprop
from trainwire.training.gym.recipe import GymSettings
from trainwire.training.ppo.recipe import PPOSettings
from trainwire.training.ppo.update import ppo_loss


def random_policy(kind):
    torch.manual_seed(0)
    policy = ActorCritic(PolicyShape(5, 5, kind == "Box", (24, 16), (2, 3) if kind == "MultiDiscrete" else ()))
    for parameter in policy.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    pairs = torch.stack([torch.randint(2, (256,)), torch.randint(3, (256,))], 1)
    actions = {"Box": torch.randn(256, 5), "Discrete": torch.randint(5, (256,)), "MultiDiscrete": pairs}
    return policy, torch.randn(256, 5), actions[kind]


def pair(env, **options):
    settings = GymSettings(env=env, ppo=PPOSettings(epochs=1), **options)
    learner, actor = GymLearner(settings), GymActor(settings.plan().settings)
    actor.load(pack_weights(learner.weights()))
    return learner, actor


@pytest.mark.parametrize("kind", ["Discrete", "MultiDiscrete", "Box"])
def test_log_probs_and_entropy_are_those_of_stable_baselines3(kind):
    policy, _, actions = random_policy(kind)
    outputs = torch.randn(256, 5)
    if kind == "Box":
        reference = distributions.DiagGaussianDistribution(5).proba_distribution(outputs, policy.log_std)
    elif kind == "Discrete":
        reference = distributions.CategoricalDistribution(5).proba_distribution(outputs)
    else:
        reference = distributions.MultiCategoricalDistribution([2, 3]).proba_distribution(outputs)
    torch.testing.assert_close(policy.score(outputs, actions), (reference.log_prob(actions), reference.entropy()))


@pytest.mark.parametrize("kind", ["Discrete", "MultiDiscrete", "Box"])
def test_the_numpy_gradient_is_autograds_gradient_of_the_ppo_loss(kind):
    policy, observations, actions = random_policy(kind)
    gradient = FlatAdam(policy.parameters()).gradient
    log_probs, entropy, values = policy(observations, actions)
    old, advantages, returns = log_probs.detach() + 0.3 * torch.randn(256), torch.randn(256), torch.randn(256)
    loss = ppo_loss(log_probs, old, advantages, values=values, returns=returns, entropy=entropy, entropy_coef=0.3)
    assert 0.2 < loss.metrics()["clip_fraction"] < 0.8
    (0.5 * loss.total).backward()
    expected = gradient.clone()
    gradient.zero_()
    batch = {"log_probs": old, "advantages": advantages, "returns": returns}
    passes = NumpyBackprop(policy, PPOSettings(entropy_coef=0.3))
    batch |= {"observations": observations, "actions": actions}
    passes.backpropagate({name: column.numpy() for name, column in batch.items()}, 0.5)
    torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_the_learner_finds_the_actors_log_probs(env):
    learner, actor = pair(env, rollout_steps=32)
    for indices in ([0, 1], [2, 3]):
        batch = list(actor.collect(indices))
        learner.check(batch[0])
        assert learner.update(batch, 0)["train/log_prob_gap"] < 1e-5
        actor.load(pack_weights(learner.weights()))


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_bf16_under_autograd_moves_the_weights_as_fp32_in_numpy_does(env):
    moves, gaps = [], []
    for precision in ("fp32", "bf16"):
        learner, actor = pair(env, rollout_steps=256, precision=precision)
        before = torch.nn.utils.parameters_to_vector(learner.weights().values())
        gaps.append(learner.update(list(actor.collect([0, 1])), 0)["train/log_prob_gap"])
        moves.append(torch.nn.utils.parameters_to_vector(learner.weights().values()) - before)
    assert gaps[0] < 1e-6 < gaps[1] < 1e-3  # the rounding shows that bf16 was used
    assert torch.cosine_similarity(*moves, dim=0) > 0.95


def test_a_time_limit_is_truncation_and_keeps_the_state_it_reached():
    actor = pair("Pendulum-v1", rollout_steps=150)[1]
    rollouts = [*actor.collect([0]), *actor.collect([1])]
    arrays = {name: np.concatenate([r.arrays()[name] for r in rollouts]) for name in rollouts[0].columns}
    assert np.flatnonzero(arrays["truncated"]).tolist() == [199]
    assert not arrays["terminated"].any()
    resets = (arrays["next_observations"][:-1] != arrays["observations"][1:]).any(1)
    assert np.flatnonzero(resets).tolist() == [199]
    assert rollouts[1].metadata["episode_returns"] == pytest.approx([arrays["rewards"][:200].sum()])


def test_actions_are_brought_into_the_environments_range():
    assert env_actions(gymnasium.spaces.Discrete(3, start=-1), np.array([0, 2])) == [-1, 1]
    (action,) = env_actions(gymnasium.spaces.Box(-1, 1, (2, 1)), np.array([[5.0, 0.5]]))
    assert action.tolist() == [[1], [0.5]]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rewards": np.full(4, np.nan, "f4")}, "NaN"),
        ({"actions": np.full(4, 2)}, "0 to 1"),
        ({"actions": np.zeros(4)}, "<i8"),
    ],
)
def test_a_rollout_that_would_poison_training_is_refused(change, reason):
    learner, actor = pair("CartPole-v1", rollout_steps=4)
    (rollout,) = actor.collect([0])
    with pytest.raises(ValueError, match=reason):
        learner.check(Trajectory.from_arrays(rollout.arrays() | change))


def test_evaluation_refuses_a_policy_for_another_environment():
    with pytest.raises(TrainwireError, match="does not fit Pendulum-v1"):
        evaluate(pair("CartPole-v1")[0].weights(), "Pendulum-v1")
