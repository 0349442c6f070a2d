"""`trainwire train gym` and `trainwire worker ppo`: the Gymnasium recipe on the PPO workers."""

from __future__ import annotations

import logging
import os
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any

from trainwire.training.devices import DeviceSettings, open_accelerator
from trainwire.training.gym.actor import evaluate
from trainwire.training.gym.envs import is_image, make_env, unflattened_space
from trainwire.training.gym.recipe import GymSettings
from trainwire.training.ppo.recipe import RolloutSettings
from trainwire.training.settings import setting
from trainwire.workers.ppo.learner import run_ppo
from trainwire.workers.reporting import Reporter

if TYPE_CHECKING:
    from trainwire.training.gym.learner import GymLearner

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PPOWorkerSettings:
    """The settings of `trainwire worker ppo`."""

    gym: GymSettings
    flow: RolloutSettings = field(default_factory=RolloutSettings)


@dataclass(frozen=True, kw_only=True)
class TrainGymSettings(PPOWorkerSettings):
    """The settings of `trainwire train gym`."""

    actors: int = setting(2, "actor processes to start; more may join from elsewhere", minimum=1)


def train(settings: TrainGymSettings, reporter: Reporter) -> dict[str, Any]:
    return work(settings, reporter, settings.actors)


def work(settings: PPOWorkerSettings, reporter: Reporter, actors: int = 0) -> dict[str, Any]:
    gym = settings.gym
    with make_env(gym.env, gym.env_args) as env:  # reports a wrong name before anything starts
        if gym.policy == "mlp" and is_image(unflattened_space(env)):
            _log.info("the observations look like images, which an MLP flattens: `--policy cnn` may suit them better")
    learner, outcome = run_ppo(lambda: _learner(gym), gym.plan(), settings.flow, reporter, actors=actors)
    if outcome is None:
        return {}
    weights = {name: tensor.cpu() for name, tensor in learner.weights().items()}
    returns = evaluate(
        weights, gym.env, gym.eval_episodes, env_args=gym.env_args, policy_name=gym.policy, policy_seed=gym.seed
    )
    reporter.log({"eval/mean_reward": fmean(returns)}, int(outcome.metrics["steps"]))
    metrics = {"eval_return": fmean(returns), "eval_return_std": pstdev(returns), **outcome.metrics}
    return {"checkpoint": str(outcome.checkpoint), "metrics": metrics}


def _learner(settings: GymSettings) -> GymLearner:
    import torch
    from threadpoolctl import threadpool_limits

    from trainwire.training.gym.learner import GymLearner

    device = "cpu"
    # One process on the CPU has no use for accelerate, which takes seconds to import.
    on_gpu = settings.device == "cuda" or (settings.device == "auto" and torch.cuda.is_available())
    if on_gpu or os.environ.get("WORLD_SIZE", "1") != "1":
        device = open_accelerator(DeviceSettings(device=settings.device, precision=settings.precision)).device
    torch.set_num_threads(settings.threads)
    threadpool_limits(settings.threads)  # NumPy's idle threads spin, on the cores that the actors need
    return GymLearner(settings, device)
