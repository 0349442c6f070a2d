"""`trainwire train clone`: a Gymnasium policy from a run's stored trajectories, with no new experience."""

from __future__ import annotations

import copy
import statistics
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from trainwire.errors import TrainwireError
from trainwire.sdk.run_metadata import rank
from trainwire.training.checkpoints import latest_checkpoint, load_checkpoint, save_checkpoint
from trainwire.training.gym.actor import evaluate
from trainwire.training.gym.cloning import cloning_loss, select
from trainwire.training.gym.envs import make_env
from trainwire.training.gym.networks import make_policy
from trainwire.training.gym.normalizer import ObservationNormalizer
from trainwire.training.gym.recipe import optional_choices
from trainwire.training.settings import REQUIRED, setting
from trainwire.training.sft import Epochs, SFTSettings, fit
from trainwire.workers.offline import ReplayDataset
from trainwire.workers.reporting import Reporter

_LOOP = SFTSettings(learning_rate=3e-3, batch_size=256, max_steps=2000, log_every=50, checkpoint_every=1000)


@dataclass(frozen=True, kw_only=True)
class CloneSettings:
    """The settings of `trainwire train clone`."""

    from_run: str = setting(REQUIRED, "the run whose trajectories to replay")
    env: str | None = setting(None, "a Gymnasium id (default: the one that the trajectories name)")
    env_args: tuple[str, ...] = setting((), "arguments of gymnasium.make, each as NAME=VALUE (default: the run's)")
    policy: str = setting("mlp", "mlp, cnn for images, or MODULE:CLASS for your own torch module")
    agent: str | None = setting(None, "only this agent's trajectories")
    best: float = setting(
        0.1, "clone this share of the episodes: those of the best policy versions", above=0, maximum=1
    )
    min_return: float | None = setting(None, "clone the episodes that reach this return, in place of --best")
    hidden: tuple[int, ...] = setting((64, 64), "the hidden layers of the MLP", minimum=1)
    normalize_observations: bool = setting(True, "scale floats by their size in the data, but no image")
    eval_episodes: int = setting(20, "episodes in the final evaluation", minimum=1)
    loop: SFTSettings = field(default_factory=lambda: _LOOP)


def train(settings: CloneSettings, reporter: Reporter) -> dict[str, Any]:
    loop, agent = settings.loop, settings.agent
    if loop.max_steps is None:
        raise TrainwireError("cloning needs --max-steps")
    replay = ReplayDataset(
        run_id=settings.from_run, where=lambda found: agent in (None, found.agent_id), transform=None
    )
    if not len(replay):
        whose = f" by the agent {agent!r}" if agent else ""
        raise TrainwireError(
            f"the run {settings.from_run!r} has no trajectories{whose}; `trainwire runs` lists the runs"
        )
    env_id = settings.env or replay[0].metadata.get("env")
    if not isinstance(env_id, str) or (":" in env_id and not settings.env):  # a topic must not choose what we import
        raise TrainwireError(f"give --env: the trajectories name {f'a module, in {env_id!r}' if env_id else 'none'}")
    env_args = settings.env_args or _stored_args(replay[0].metadata, env_id)
    folder = reporter.output / "checkpoints"
    begun = latest_checkpoint(folder)  # a run keeps the inputs that it began with
    inputs = (
        begun.state.get("identity", {}) if begun else {"scaled": True, "normalized": settings.normalize_observations}
    )
    with closing(make_env(env_id, env_args)) as env:
        model = make_policy(env, settings.policy, settings.hidden, loop.seed)
        normalizer = ObservationNormalizer(env, bool(inputs.get("normalized")) and settings.policy != "cnn")
    if not inputs.get("scaled"):
        normalizer.scale.fill_(1)
    data = select((replay[index] for index in range(len(replay))), model.shape, settings.best, settings.min_return)
    normalizer.update(data.observations)

    identity = {name: inputs.get(name) for name in ("scaled", "normalized")}
    identity |= {"from_run": settings.from_run, "env": env_id, **optional_choices(env_args, settings.policy)}
    trained = copy.deepcopy(model)  # which `fit` may move to a GPU, or shard
    result = fit(
        model,
        cloning_loss,
        Epochs(range(len(data.actions)), None, loop.seed),
        loop,
        folder,
        collate=partial(data.batch, normalize=normalizer),
        identity=identity,
        report=reporter.log,
        on_start=lambda step, total: reporter.progress(total, done=step),
    )
    policy = load_checkpoint(result.checkpoint)
    trained.load_state_dict(policy.weights(), strict=False)  # the checkpoint lacks frozen weights
    weights = normalizer.publish(trained.state_dict())  # like PPO's, these take raw observations
    if not rank():
        policy = save_checkpoint(reporter.output / "policy", policy.version, weights, keep=1)
    returns = evaluate(
        weights, env_id, settings.eval_episodes, env_args=env_args, policy_name=settings.policy, policy_seed=loop.seed
    )
    score = {"eval_return": statistics.fmean(returns), "eval_return_std": statistics.pstdev(returns)}
    reporter.log(score, int(result.metrics["steps"]))
    return {"checkpoint": policy.path, "metrics": score | result.metrics | data.metrics}


def _stored_args(metadata: Mapping[str, Any], env_id: str) -> tuple[str, ...]:
    found = metadata.get("env_args") if metadata.get("env") == env_id else None
    return tuple(map(str, found)) if isinstance(found, list) else ()
