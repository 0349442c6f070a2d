"""A recipe of your own on the PPO workers: `pip install --no-deps examples/bandit`, then `trainwire train bandit`."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy
import torch

from trainwire import Trajectory
from trainwire.training.ppo.recipe import RolloutPlan, RolloutSettings
from trainwire.training.settings import setting
from trainwire.workers.ppo.learner import run_ppo


@dataclass(frozen=True, kw_only=True)
class Settings:
    arms: int = setting(4, "arms of the bandit; the last pays most", minimum=2)
    updates: int = setting(20, "updates in the whole run", minimum=1)


class Actor:
    """Runs in each actor process. It is made from the plan's `settings`."""

    def __init__(self, settings):
        self.payouts = np.linspace(0, 1, settings["arms"])

    def load(self, weights):
        self.logits = safetensors.numpy.load(weights)["logits"]

    def collect(self, indices):
        for index in indices:
            noise = np.random.default_rng(index).gumbel(size=(16, len(self.logits)))
            actions = (self.logits + noise).argmax(1)
            yield Trajectory.from_arrays({"actions": actions, "rewards": self.payouts[actions]})


class Learner:
    """REINFORCE. The worker saves `weights` and `state` after each update, and gives them back on a resume."""

    def __init__(self, arms):
        self.logits = torch.zeros(arms, requires_grad=True)
        self.optimizer = torch.optim.Adam([self.logits], lr=0.2)

    def check(self, rollout):
        if not np.isfinite(rollout.arrays()["rewards"]).all():
            raise ValueError("a reward is not finite")

    def update(self, batch, progress):
        actions, rewards = (
            torch.tensor(np.concatenate([rollout.arrays()[name] for rollout in batch]))
            for name in ("actions", "rewards")
        )
        self.optimizer.zero_grad()
        (self.logits.log_softmax(0)[actions] * (rewards.mean() - rewards)).mean().backward()
        self.optimizer.step()
        return {"reward": float(rewards.mean())}

    def weights(self):
        return {"logits": self.logits.detach()}

    def state(self):
        return self.optimizer.state_dict()

    def restore(self, weights, state):
        self.logits.data.copy_(weights["logits"])
        self.optimizer.load_state_dict(state)


def train(settings: Settings, reporter):
    """Learn which arm of a bandit pays most."""
    shared = {"arms": settings.arms}
    plan = RolloutPlan(recipe="bandit", settings=shared, fixed=shared, rollouts=4 * settings.updates, batch=4)
    learner, result = run_ppo(lambda: Learner(settings.arms), plan, RolloutSettings(), reporter, actors=1)
    return {"checkpoint": result.checkpoint, "metrics": result.metrics | {"best_arm": int(learner.logits.argmax())}}
