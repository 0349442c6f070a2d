"""The learner worker: assigns rollouts, trains on each batch once, and checkpoints before publishing a policy."""

from __future__ import annotations

import json
import logging
import math
import os
import shlex
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trainwire.errors import TrainwireError
from trainwire.kafka.consumer import Received
from trainwire.schemas import Trajectory
from trainwire.schemas.rollouts import SOURCE
from trainwire.sdk.controls import Controls
from trainwire.sdk.run_metadata import rank
from trainwire.training.checkpoints import (
    Checkpoint,
    check_resumable,
    latest_checkpoint,
    load_checkpoint,
    pack_weights,
    remove_old_checkpoints,
    save_checkpoint,
)
from trainwire.training.ppo.recipe import INDEX_KEY, Adjustable, Learner, RolloutPlan, RolloutSettings
from trainwire.workers.ppo.assignments import TRAINING_ID_KEY, Assignment, Dispatcher
from trainwire.workers.ppo.transport import RolloutTransport, open_transport
from trainwire.workers.reporting import Reporter

L = TypeVar("L", bound=Learner)
BatchObserver = Callable[[Sequence[Trajectory], int], Mapping[str, float]]
INVALID_BATCHES = 4  # this many batches' worth of invalid rollouts, with no update in between, end the run
FORMAT = 1
REASONS = ("surplus", "stale", "invalid", "unordered")

_log = logging.getLogger(__name__)


class PPOResult(NamedTuple):
    """The last checkpoint of a PPO run, and its totals."""

    checkpoint: Path
    metrics: dict[str, float]


def run_ppo(
    make_learner: Callable[[], L],
    plan: RolloutPlan,
    settings: RolloutSettings,
    reporter: Reporter,
    *,
    actors: int,
    observe: BatchObserver | None = None,
    keep_pending: bool = False,
) -> tuple[L, PPOResult | None]:
    """Train to the end of the plan, from the run's last checkpoint if it has one. Only rank 0 has a result.

    `actors` processes are started here, and others may join. `make_learner` joins the other ranks, if there are any.
    `observe(batch, step)` is called before each update, and returns more metrics.
    With `keep_pending` and no broker, rollouts wait for their update on disk.
    """
    if rank() and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        learner = make_learner()
        while call := _broadcast(None):
            getattr(learner, call[0])(*call[1:])
        return learner, None
    pending = reporter.output / "pending" if keep_pending else None
    threads = 1
    if plan.is_threaded:  # a recipe with a large model has imported torch by now
        import torch

        threads = max(1, torch.get_num_threads() // (actors or 1))
    with closing(open_transport(reporter.run_id, actors, pending, threads)) as transport:
        learner = make_learner()  # after the transport, so that the actors start while torch is imported
        loop = LearnerLoop(learner, plan, transport, reporter, settings.max_staleness, settings.actor_timeout)
        result = loop.run(observe)
        _broadcast(None)  # after an error, the launcher ends the other ranks
        return learner, result


def _broadcast(call: Any) -> Any:
    """Only rank 0 uses Kafka and the checkpoints. It sends its learner's calls to the other ranks, and None to stop."""
    from torch import distributed

    box = [call]
    if distributed.is_available() and distributed.is_initialized():
        distributed.broadcast_object_list(box, src=0)
    return box[0]


class LearnerLoop:
    """Gathers each batch of rollouts, updates the learner, saves a checkpoint and publishes the policy."""

    def __init__(
        self,
        learner: Learner,
        plan: RolloutPlan,
        transport: RolloutTransport,
        reporter: Reporter,
        max_staleness: int,
        actor_timeout: float,
    ) -> None:
        self._learner, self._plan, self._transport, self._reporter = learner, plan, transport, reporter
        self._max_staleness, self._actor_timeout = max_staleness, actor_timeout
        self._fixed = {"run_id": reporter.run_id, "recipe": plan.recipe, **plan.fixed}
        self._checkpoint = latest_checkpoint(reporter.output)
        state = self._restore(self._checkpoint) if self._checkpoint else {}
        self._version = self._checkpoint.version if self._checkpoint else 0
        self._training_id: str = state.get(TRAINING_ID_KEY) or uuid.uuid4().hex
        self._trained: int = state.get("trained", 0)  # which is also the next batch's first index
        self._taken_back: int = state.get("taken_back", 0)  # by rollbacks; as many more are collected
        self._batch_log = BatchLog(reporter.output / "batches.jsonl", state.get("ledger"))
        actors = transport.actors or state.get("actors", ())
        self._dispatcher = Dispatcher(actors, actor_timeout, time.monotonic(), starting=transport.actors)
        self._waiting: dict[int, Received] = {}  # by rollout index
        self._invalid = 0
        self._catch_up(state)

    def run(self, observe: BatchObserver | None = None) -> PPOResult:
        plan, reporter = self._plan, self._reporter
        if self._checkpoint is None:
            self._commit([])
            _log.info("checkpoints go to %s; `--run-id %s` resumes", reporter.output, shlex.quote(reporter.run_id))
        started, first_step = time.monotonic(), self._step
        reporter.progress(
            self._step_at(plan.rollouts), done=first_step, label="GRPO" if plan.recipe == "grpo" else "PPO"
        )
        self._publish()
        controls = self._offer_controls()
        while self._trained < self._end and (controls is None or controls.proceed(self._step)):
            batch = self._gather()
            rollouts, progress = [received.event for received in batch], self._kept / plan.rollouts
            ages = [self._version - rollout.policy_version for rollout in rollouts]
            metrics = dict(observe(rollouts, self._step_at(self._kept + len(batch)))) if observe else {}
            _broadcast(("update", rollouts, progress))
            metrics |= self._learner.update(rollouts, progress)
            self._check_finite(metrics)
            self._version, self._trained, self._invalid = self._version + 1, self._trained + len(batch), 0
            self._commit(batch)
            self._publish()
            remove_old_checkpoints(reporter.output, self._version)  # only now, when no actor waits for it
            metrics |= {f"rollouts/dropped_{reason}": count for reason, count in self._batch_log.drops.items()}
            metrics |= {"rollouts/staleness": sum(ages) / len(ages), "rollouts/actors": len(self._dispatcher.actors)}
            reporter.log(metrics | {"time/total_timesteps": self._step}, self._step)
        seconds = time.monotonic() - started
        reporter.end_progress()

        self._receive(self._transport.finish())
        if self._batch_log.has_unwritten:
            self._commit([])
        assert self._checkpoint is not None
        result: dict[str, float] = {"steps": self._step, "updates": self._version, "rollouts": self._trained}
        result["dropped"] = self._batch_log.drops.total()
        if self._step > first_step:
            result["steps_per_second"] = (self._step - first_step) / seconds
        return PPOResult(self._checkpoint.path, result)

    @property
    def _kept(self) -> int:
        return self._trained - self._taken_back

    @property
    def _end(self) -> int:
        return self._plan.rollouts + self._taken_back

    @property
    def _step(self) -> int:
        return self._step_at(self._kept)

    def _step_at(self, rollouts: int) -> int:
        return rollouts * self._plan.steps_per_rollout // self._plan.rollouts_per_step

    def _offer_controls(self) -> Controls | None:
        learner = self._learner
        if not isinstance(learner, Adjustable):
            return None

        def save(folder: Path) -> None:
            save_checkpoint(folder, self._kept, learner.weights(), optimizer=learner.state())

        values, apply = learner.hyperparameters(), learner.set_hyperparameter
        return self._reporter.run.controls(values, apply=apply, save=save, restore=self._roll_back)

    def _roll_back(self, folder: Path) -> bool:
        """The old weights become a new version, since versions and rollout indices only ever rise."""
        saved = load_checkpoint(folder)
        self._learner.restore(saved.weights(), saved.optimizer())
        self._version, self._taken_back = self._version + 1, self._trained - saved.version
        while self._waiting:
            self._batch_log.drop(self._waiting.popitem()[1], "stale", "its policy was rolled back")
        self._dispatcher.new_round()
        self._commit([])
        self._publish()
        return True

    def _commit(self, batch: Sequence[Received]) -> None:
        """The checkpoint's rename is the commit point.

        A kill before it leaves a log line that the restart truncates, and a batch that is read again. A kill
        after it leaves a policy that the restart publishes. So no actor ever holds weights that could be lost.
        """
        offsets = self._transport.offsets()
        state = {
            "fixed": self._fixed,
            TRAINING_ID_KEY: self._training_id,
            "trained": self._trained,
            "taken_back": self._taken_back,
            "actors": self._dispatcher.actors,
            "offsets": offsets,
            "waiting": [[received.partition, received.offset] for received in self._waiting.values()],
            "ledger": self._batch_log.write(self._version, batch, offsets),
        }
        weights, optimizer = self._learner.weights(), self._learner.state()
        self._checkpoint = save_checkpoint(
            self._reporter.output, self._version, weights, optimizer=optimizer, state=state, keep=None
        )

    def _restore(self, checkpoint: Checkpoint) -> dict[str, Any]:
        check_resumable(checkpoint.path, checkpoint.state.get("fixed", {}), self._fixed)
        saved = checkpoint.weights(), checkpoint.optimizer()
        _broadcast(("restore", *saved))
        self._learner.restore(*saved)
        _log.info("resuming from %s", checkpoint.path)
        return checkpoint.state

    def _catch_up(self, state: Mapping[str, Any]) -> None:
        """Read again what was waiting at the checkpoint, and all that came after, before assigning anything."""
        read = {int(partition): offset for partition, offset in (state.get("offsets") or {}).items()}
        waiting = {(partition, offset) for partition, offset in state.get("waiting", ())}
        start = {p: min([offset, *(o for q, o in waiting if q == p)]) for p, offset in read.items()}
        found = self._transport.open(start or None)
        self._receive(r for r in found if r.offset >= read.get(r.partition, 0) or (r.partition, r.offset) in waiting)

    def _gather(self) -> list[Received]:
        indices = range(self._trained, min(self._trained + self._plan.batch, self._end))
        dispatcher, quiet_since, logged = self._dispatcher, time.monotonic(), False
        while not all(rollout_index in self._waiting for rollout_index in indices):
            self._reporter.check_lease()
            round_before = dispatcher.round
            if events := self._transport.poll():
                self._receive(events)
                quiet_since = time.monotonic()
            else:  # only with nothing unread, or our own delay would count against the actors
                dispatcher.remove_timed_out(time.monotonic())
                if not logged and (logged := time.monotonic() - quiet_since > 3 * self._actor_timeout):
                    _log.info("waiting for rollouts: `trainwire worker actor --run-id %s`", self._reporter.run_id)
            if dispatcher.assign(time.monotonic()) or dispatcher.round != round_before:
                self._publish()
        return [self._waiting.pop(rollout_index) for rollout_index in indices]

    def _receive(self, events: Iterable[Received]) -> None:
        for received in events:
            if SOURCE in received.event.metadata:  # the run's own report for diagnosis
                continue
            if reason := self._drop_reason(received.event):
                self._batch_log.drop(received, *reason)
            else:
                self._waiting[received.event.metadata[INDEX_KEY]] = received
        self._dispatcher.set_open(self._open_indices())

    def _drop_reason(self, rollout: Trajectory) -> tuple[str, str] | None:
        rollout_index = rollout.metadata.get(INDEX_KEY)
        if rollout.metadata.get(TRAINING_ID_KEY) != self._training_id or not isinstance(rollout_index, int):
            return "unordered", "it is not from an actor of this training"
        self._dispatcher.on_rollout(rollout.agent_id, time.monotonic())
        if rollout_index < self._trained or rollout_index in self._waiting:
            return "surplus", f"another rollout came first for index {rollout_index}"
        if rollout_index not in self._window() or rollout.policy_version > self._version:
            self._dispatcher.new_round()
            return "unordered", f"index {rollout_index} of policy {rollout.policy_version} is not open"
        age = self._version + (rollout_index - self._trained) // self._plan.batch - rollout.policy_version
        if age > self._max_staleness:
            self._dispatcher.new_round()
            return "stale", f"its policy would be {age} updates old"
        try:
            self._learner.check(rollout)
        except ValueError as error:
            message = f"the rollout {rollout.trajectory_id} of {rollout.agent_id} is invalid: {error}"
            self._invalid += 1
            if self._invalid > INVALID_BATCHES * self._plan.batch:
                raise TrainwireError(f"{message}. So were {self._invalid - 1} others since the last update") from error
            _log.warning("%s", message)
            self._dispatcher.new_round()
            return "invalid", str(error)
        return None

    def _window(self) -> range:
        """The indices that the current policy can collect without exceeding `max_staleness`."""
        end = self._trained + (self._max_staleness + 1) * self._plan.batch
        return range(self._trained, min(end, self._end))

    def _open_indices(self) -> list[int]:
        return [rollout_index for rollout_index in self._window() if rollout_index not in self._waiting]

    def _publish(self) -> None:
        dispatcher, plan = self._dispatcher, self._plan
        dispatcher.set_open(self._open_indices())
        dispatcher.assign(time.monotonic())
        assignment = Assignment(
            recipe=plan.recipe,
            settings=dict(plan.settings),
            training_id=self._training_id,
            version=self._version,
            batch=plan.batch,
            round=dispatcher.round,
            assigned={actor: dispatcher.indices_of(actor) for actor in dispatcher.actors},
            unassigned=dispatcher.indices_of(None),
            finished=self._trained >= self._end,
        )
        self._reporter.confirm_lease()
        self._transport.publish(self._version, pack_weights(self._learner.weights(), assignment.header()))

    def _check_finite(self, metrics: Mapping[str, float]) -> None:
        """Stop before saving NaN weights, from which every restart would resume."""
        finite = all(bool(tensor.isfinite().all()) for tensor in self._learner.weights().values())
        if not (finite and math.isfinite(metrics.get("train/grad_norm", 0.0))):
            self._reporter.log(metrics, self._step)
            raise TrainwireError(
                f"the gradient or the weights became NaN or infinite in update {self._version + 1}. "
                f"Version {self._version} is safe in {self._reporter.output}: resume with a lower --lr"
            )


class BatchLog:
    """`batches.jsonl`: the rollouts trained on or dropped. The checkpoint has its length; later lines are discarded."""

    def __init__(self, path: Path, state: Mapping[str, Any] | None) -> None:
        self._path = path
        self._size: int = state["bytes"] if state else 0
        self._dropped: list[dict[str, Any]] = []
        self.drops = Counter(dict.fromkeys(REASONS, 0) | (state["drops"] if state else {}))
        if self._size > (path.stat().st_size if path.exists() else 0):
            raise TrainwireError(f"{path} is missing or shorter than the checkpoint beside it says: restore it")

    @property
    def has_unwritten(self) -> bool:
        return bool(self._dropped)

    def drop(self, received: Received, reason: str, detail: str) -> None:
        self.drops[reason] += 1
        self._dropped.append(_entry(received) | {"reason": reason, "detail": detail})

    def write(self, version: int, trained: Sequence[Received], offsets: Mapping[int, int] | None) -> dict[str, Any]:
        """Add a line, durably, and return the state for the checkpoint that commits it."""
        entry = {"version": version, "trained": list(map(_entry, trained)), "dropped": self._dropped}
        line = (json.dumps({"format": FORMAT, **entry, "offsets": offsets}) + "\n").encode()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.truncate(self._size)
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise TrainwireError(f"cannot write to {self._path}: {error.strerror}") from error
        self._size, self._dropped = self._size + len(line), []
        return {"bytes": self._size, "drops": dict(self.drops)}


def _entry(received: Received) -> dict[str, Any]:
    rollout = received.event
    return {
        "trajectory_id": rollout.trajectory_id,
        "actor": rollout.agent_id,
        "policy_version": rollout.policy_version,
        "partition": received.partition,
        "offset": received.offset,
    }
