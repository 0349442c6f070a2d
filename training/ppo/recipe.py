"""PPO's settings, and the interfaces that a recipe implements for the actor and learner workers. No torch."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

from trainwire.schemas import Trajectory
from trainwire.training.settings import setting

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
INDEX_KEY = "ticket"  # stored: the key of a rollout's index in its metadata


@dataclass(frozen=True, kw_only=True)
class PPOSettings:
    """The hyperparameters of the PPO update."""

    lr: float = setting(1e-3, "Adam's learning rate", minimum=0)
    anneal: bool = setting(True, "lower the learning rate to 0 over the run")
    epochs: int = setting(10, "passes over each batch", minimum=1)
    minibatch: int = setting(256, "rows for each gradient step", minimum=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1", above=0)
    gamma: float = setting(0.99, "the discount", minimum=0, maximum=1)
    gae_lambda: float = setting(0.95, "the decay of generalised advantages", minimum=0, maximum=1)
    value_coef: float = setting(0.5, "the weight of the critic's loss", minimum=0)
    entropy_coef: float = setting(0.0, "the weight of the entropy bonus", minimum=0)
    max_grad_norm: float = setting(0.5, "the gradient is scaled down to this norm", above=0)


@dataclass(frozen=True, kw_only=True)
class RolloutSettings:
    """How the learner schedules rollouts among its actors."""

    max_staleness: int = setting(0, "updates that a rollout's policy may lag; above 0, acting overlaps", minimum=0)
    actor_timeout: float = setting(10.0, "seconds until a silent actor's work goes to the others", above=0)


@dataclass(frozen=True, kw_only=True)
class RolloutPlan:
    """The rollouts that a learner needs. They are indexed from 0 over the whole run."""

    recipe: str  # its name in `trainwire.workers.ppo.actor.ACTORS`, or in the entry points `trainwire.actors`
    settings: Mapping[str, Any]  # JSON, from which an actor is made
    rollouts: int  # in the whole run
    batch: int  # rollouts for each update, with consecutive indices
    steps_per_rollout: int = 1  # these two only scale the step that metrics are reported at
    rollouts_per_step: int = 1
    fixed: Mapping[str, Any] = field(default_factory=dict)  # JSON that must be the same when a run resumes
    is_threaded: bool = False  # local actors share all the cores, as a large model needs; otherwise each has one


class Actor(Protocol):
    """Collects rollouts. Constructed by the recipe's entry in `ACTORS`, from `RolloutPlan.settings`."""

    def load(self, weights: bytes) -> None:
        """Load a policy: `Learner.weights()` as safetensors."""

    def collect(self, indices: Sequence[int]) -> Iterable[Trajectory]:
        """One rollout for each index, which can determine the task, the group and the seed.

        They come in order, or else each has its index in its metadata, under `INDEX_KEY`.
        The worker fills in the run, the agent, the policy version and the rollout index.
        """


class Learner(Protocol):
    """Trains on rollouts. With several ranks, each gets the same calls to `restore` and `update`."""

    def check(self, rollout: Trajectory) -> None:
        """Raise ValueError for a rollout that cannot be trained on. It is dropped, and assigned again."""

    def update(self, batch: Sequence[Trajectory], progress: float) -> Mapping[str, float]:
        """Train, and return metrics. `progress` is the share of the run that came before, from 0 to 1."""

    def weights(self) -> Mapping[str, Tensor]:
        """All that training changes in the model. Leave frozen parts out: this is written at every update."""

    def state(self) -> Any:
        """The optimiser and whatever else a resume needs, as nested tensors and plain values."""

    def restore(self, weights: Mapping[str, Tensor], state: Any) -> None: ...


@runtime_checkable
class Adjustable(Protocol):
    """A learner that playbooks may change and roll back while it runs."""

    def hyperparameters(self) -> Mapping[str, float]: ...

    def set_hyperparameter(self, name: str, value: Any) -> None: ...


def schedule(indices: Sequence[int], tasks: Sequence[T], group: int, seed: int) -> tuple[list[int], list[T], int]:
    """The group and the task of each rollout, and a seed to sample them with.

    Each `group` of consecutive rollouts attempts one task. An epoch visits all tasks, in a new order.
    """
    groups, count = [rollout_index // group for rollout_index in indices], len(tasks)
    chosen = [tasks[_permutation(seed, each // count, count)[each % count]] for each in groups]
    return groups, chosen, random.Random(f"{seed}/{indices[0]}").getrandbits(62)


@lru_cache(maxsize=2)
def _permutation(seed: int, epoch: int, count: int) -> list[int]:
    return random.Random(f"{seed}/{epoch}").sample(range(count), count)
