"""GRPO on the results of a `TrainerServer`: the learner, and the agent that acts with its newest policy."""

from __future__ import annotations

import copy
import json
import logging
import math
import os
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import safetensors.torch

from trainwire.agents.results import Group
from trainwire.agents.server import TrainerServer
from trainwire.errors import TrainwireError
from trainwire.kafka.blobs import BlobStore
from trainwire.kafka.consumer import BatchReader
from trainwire.schemas import Trajectory, TrajectoryStep
from trainwire.settings import Settings
from trainwire.training.checkpoints import (
    Checkpoint,
    check_resumable,
    latest_checkpoint,
    save_checkpoint,
    weights_header,
    writer_lock,
)
from trainwire.training.grpo.actor import load_learner, load_policy, trainable
from trainwire.training.grpo.chat import ChatFormat, Message, read_reply
from trainwire.training.grpo.learner import episode_reward, token_columns
from trainwire.training.grpo.policy import Completion, LanguagePolicy
from trainwire.training.grpo.recipe import LearnerSettings
from trainwire.training.language import causal_lm
from trainwire.training.language.conversations import BadExample, read_tools, read_turns
from trainwire.training.settings import flatten, from_keywords, unflatten
from trainwire.workers.policies import PolicyPublisher, fetch_weights
from trainwire.workers.reporting import LOCK

__all__ = ["PolicyAgent", "ServerLearner"]

HEADER_KEY = "trainwire.grpo"  # stored: the learner's settings, in the header of a policy's weights
KEPT_POLICIES = 3

_log = logging.getLogger(__name__)


class ServerLearner:
    """Trains a language model on a server's groups. `settings` are those of `trainwire train grpo`, such as `lr`.

    It resumes from `output`. With a stack it publishes each policy, for a `PolicyAgent` in any process.
    """

    def __init__(self, server: TrainerServer, model: str, output: str | os.PathLike[str], **settings: Any) -> None:
        model = str(path.absolute()) if (path := Path(model).expanduser()).exists() else model
        self._settings = from_keywords(LearnerSettings, {"model": model, **settings})
        self._server, self._output = server, Path(output).expanduser().absolute()
        self._fixed = {"run_id": server.run_id, "model": model, "lora_rank": self._settings.lora_rank}
        causal_lm.check_replaceable(self._output)
        checkpoint = latest_checkpoint(self._output)
        if checkpoint:
            check_resumable(checkpoint.path, checkpoint.state.get("fixed", {}), self._fixed)
        self._learner = load_learner(self._settings, load_policy(self._settings))
        self._seen: set[str] = set(checkpoint.state["groups"] if checkpoint else ())
        self._waiting: list[Group] = []
        header = {HEADER_KEY: json.dumps(flatten(self._settings))}
        self._publisher = PolicyPublisher(server.run_id, self._output, KEPT_POLICIES, header)
        if checkpoint:
            self._learner.restore(checkpoint.weights(), checkpoint.optimizer())
        self._announce(checkpoint or self._save(0))

    @property
    def version(self) -> int:
        """How many updates have been made, over all restarts."""
        return self._checkpoint.version

    def agent(self) -> PolicyAgent:
        """An agent that shares this model. It must not act during an update."""
        return PolicyAgent(self._learner.policy, lambda: self.version)

    def update(self, groups: int, timeout: float = math.inf) -> dict[str, float]:
        """Wait for this many new groups, train on them once, save, and return metrics."""
        if groups < 1:
            raise TrainwireError(f"an update needs at least 1 group, not {groups}")
        if self.version >= self._settings.updates:
            raise TrainwireError(f"all {self.version} updates are made, and the learning rate is 0: raise `updates`")
        taken = self._gather(groups, timeout)
        episodes = [result.trajectory for group in taken for result in group.results]
        problems = [self._problem(episode) for episode in episodes]
        batch = [episode for episode, problem in zip(episodes, problems, strict=True) if not problem]
        for problem, count in Counter(filter(None, problems)).items():
            _log.warning("%d of %d episodes are left out, as for each %s", count, len(episodes), problem)
        metrics = self._learner.update(batch, self.version / self._settings.updates)
        if not all(weight.isfinite().all() for weight in self._learner.weights().values()):
            self._learner.restore(self._checkpoint.weights(), self._checkpoint.optimizer())
            raise TrainwireError(f"the weights became NaN or infinite. Version {self.version} is kept: lower `lr`")
        self._seen.update(group.group_id for group in taken)
        self._announce(self._save(self.version + 1))
        if rewards := [reward for episode in batch if (reward := episode_reward(episode)) is not None]:
            metrics["reward"] = fmean(rewards)
        failed = sum(len(group.failed) for group in taken)
        return metrics | {"episodes": len(batch), "episodes_dropped": len(episodes) - len(batch), "failed": failed}

    def export(self) -> Path:
        """Write the newest policy for `from_pretrained`, and return its folder."""
        model, tokenizer = trainable(self._settings), self._learner.policy.tokenizer
        return causal_lm.export(model, tokenizer, self._checkpoint.path, self._output)["model"]

    def _gather(self, count: int, timeout: float) -> list[Group]:
        """After a restart the server returns every group again, and the checkpoint says which were trained on."""
        deadline = time.monotonic() + timeout
        while len(self._waiting) < count:
            if not (found := self._server.get_groups_batch(timeout=max(0.0, deadline - time.monotonic()))):
                raise TrainwireError(f"{len(self._waiting)} of {count} groups have ended after {timeout:g} s")
            self._waiting += [group for group in found if group.group_id not in self._seen]
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        return taken

    def _problem(self, episode: Trajectory) -> str | None:
        try:
            self._learner.check(episode)
        except ValueError as error:
            return f"{error}; a PolicyAgent records what is needed"
        if episode.policy_version != self.version:
            return f"its policy is not version {self.version}; put an update's samples after the update before it"
        return None

    def _save(self, version: int) -> Checkpoint:
        weights, state = self._learner.weights(), {"fixed": self._fixed, "groups": sorted(self._seen)}
        with writer_lock(self._output, LOCK):
            if (newest := latest_checkpoint(self._output)) and newest.version >= version:
                raise TrainwireError(
                    f"another learner has saved version {newest.version} in {self._output}, so this update is not "
                    "saved: run one learner at a time"
                )
            return save_checkpoint(self._output, version, weights, optimizer=self._learner.state(), state=state)

    def _announce(self, checkpoint: Checkpoint) -> None:
        """Only after it is saved, so that no agent acts with weights that could be lost."""
        self._checkpoint = checkpoint
        if Settings.load().brokers:
            self._publisher.publish(checkpoint)


class PolicyAgent:
    """An adapter that answers with a `ServerLearner`'s policy, and records each reply's token ids and log-probs."""

    def __init__(self, policy: LanguagePolicy, refresh: Callable[[], int], reader: BatchReader | None = None) -> None:
        """`refresh` brings the policy up to date, and returns its version."""
        self._policy, self._refresh, self._format = policy, refresh, ChatFormat(policy.tokenizer)
        self._reader, self._version = reader, 0
        self._turns: list[tuple[TrajectoryStep, Completion]] = []

    @classmethod
    def of_run(cls, run_id: str, timeout: float = 600.0) -> PolicyAgent:
        """Loads the model of the run's learner, for which it waits, and takes its newest policy at each episode."""
        reader, store, deadline = BatchReader("policies", run_id=run_id), BlobStore(), time.monotonic() + timeout
        while not (events := reader.drain() or reader.poll(timeout=0.5)):
            if time.monotonic() > deadline:
                raise TrainwireError(f"no learner of {run_id} has published a policy in {timeout:g} s")
        newest, weights = fetch_weights(events[-1].event, reader, store)
        if (settings := weights_header(weights).get(HEADER_KEY)) is None:
            raise TrainwireError(f"the policy of {run_id} was not published by a ServerLearner")
        policy = load_policy(unflatten(LearnerSettings, json.loads(settings)))
        policy.model.load_state_dict(safetensors.torch.load(weights), strict=False)

        def refresh() -> int:
            nonlocal newest
            if events := reader.drain():
                newest, weights = fetch_weights(events[-1].event, reader, store)
                policy.model.load_state_dict(safetensors.torch.load(weights), strict=False)
            return newest.version

        return cls(policy, refresh, reader)

    def close(self) -> None:
        if self._reader:
            self._reader.close()

    def start_episode(self) -> None:
        self._version, self._turns = self._refresh(), []

    def act(self, observation: str | list[Message] | dict[str, Any]) -> str | Message:
        """Text is continued. Messages, or a dict with `messages` and `tools`, get the assistant's message."""
        try:
            ids, names = self._prompt(observation)
        except BadExample as error:
            raise TrainwireError(f"the model cannot be shown this observation: {error}") from error
        [made] = self._policy.complete([ids])
        text = self._policy.decode(made.ids)
        reply = text if isinstance(observation, str) else read_reply(text, names)
        self._turns.append((copy.deepcopy(TrajectoryStep(observation, reply)), made))
        return reply

    def end_episode(self, trajectory: Trajectory) -> Trajectory:
        """Adds the tokens. A trajectory with no steps gets one for each reply, and keeps its reward in `metadata`."""
        steps = trajectory.steps or [step for step, _ in self._turns]
        if len(steps) != len(self._turns):
            raise TrainwireError(f"an episode needs a step for each of its {len(self._turns)} replies, or no steps")
        made = [completion for _, completion in self._turns]
        return replace(
            trajectory,
            steps=steps,
            columns={**trajectory.columns, **Trajectory.from_arrays(token_columns(made)).columns},
            policy_version=self._version,
            tokenizer=self._policy.tokenizer.name_or_path,
            sampling=flatten(self._policy.sampling),
            metadata={"truncated": not all(each.finished for each in made)} | trajectory.metadata,
        )

    def _prompt(self, observation: Any) -> tuple[list[int], list[str]]:
        tools = []
        if isinstance(observation, str):
            ids = self._format.prompt_ids(observation)
        else:
            request = observation if isinstance(observation, dict) else {"messages": observation}
            tools = read_tools(request.get("tools") or [], "tools")
            ids = self._format.request_ids(read_turns(request.get("messages"), "messages", (), learned=False), tools)
        if not 0 < len(ids) < self._policy.max_length:
            raise BadExample(f"it has {len(ids)} tokens, and the model takes 1 to {self._policy.max_length - 1}")
        return ids, [tool["function"]["name"] for tool in tools]
