"""The agent's side of training: take a sample, act, send the trajectory back, and learn from it."""

from __future__ import annotations

import copy
import json
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

from trainwire.agents.results import Result
from trainwire.agents.server import TrainerServer
from trainwire.common.atomic import atomic_directory, remove_directory
from trainwire.errors import TrainwireError
from trainwire.schemas import Sample, Trajectory, TrajectoryStep

CHECKPOINT_FORMAT = 1
CHECKPOINTS_KEPT = 2
Act = Callable[[Any], Any]


class AgentAdapter(Protocol):
    """All that an agent needs. For checkpoints it also has `save(folder)` and `load(folder)`.

    If it has `start_episode()` and `end_episode(trajectory)`, the second returns the trajectory to store.
    """

    def act(self, observation: Any) -> Any:
        """The action, in values that JSON can hold, or arrays."""
        raise NotImplementedError(f"{type(self).__name__} has no act(observation)")

    def learn(self, trajectory: Trajectory) -> None:
        """Update the parameters. An agent that never learns can leave this out."""


class LocalAgentClient:
    """Connects one agent to a server.

    By default a sample is one step: the agent sees the payload's `state`, or else the whole payload, and
    `reward(sample, action)` scores it. For more steps, `episode(sample, act)` plays and returns the trajectory.
    With `checkpoints`, the agent is saved every `checkpoint_every` samples, and resumes from the newest.
    """

    def __init__(
        self,
        agent_id: str,
        adapter: AgentAdapter,
        server: TrainerServer,
        *,
        reward: Callable[[Sample, Any], float] | None = None,
        episode: Callable[[Sample, Act], Trajectory] | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 100,
    ) -> None:
        if reward and episode:
            raise TrainwireError("give `reward` or `episode`, not both: an episode sets its own rewards")
        if checkpoint_every < 1:
            raise TrainwireError(f"checkpoint_every must be at least 1, not {checkpoint_every}")
        self.agent_id, self.adapter, self.server = agent_id, adapter, server
        self.stats: dict[str, Any] = {"samples": 0, "updates": 0, "reward": 0.0}  # totals, kept in checkpoints
        self._reward, self._episode = reward, episode or self._one_step
        self._every = checkpoint_every
        self._checkpoints = None if checkpoints is None else AgentCheckpoints(Path(checkpoints), agent_id, adapter)
        if self._checkpoints:
            self.stats |= self._checkpoints.resume()

    def run_once(self, timeout: float = 0.0) -> Result | None:
        """Handle one sample. None if there is none within `timeout` seconds.

        If the agent raises before its result is stored, the sample goes back to the server.
        """
        sample = self.server.get_sample(timeout, agent_id=self.agent_id)
        if sample is None:
            return None
        try:
            result = Result(sample.sample_id, self._play(sample))
            self.server.put_result(result)
        except BaseException:
            with suppress(TrainwireError):  # the lease runs out anyway, and the agent's error is the one to show
                self.server.release_sample(sample.sample_id)
            raise
        self.stats["samples"] += 1
        self.stats["reward"] += sum(float(step.reward) for step in result.trajectory.steps)
        # After the result is stored, so that a sample that is delivered again was not learned from before.
        allowed = all(agents is None or self.agent_id in agents for agents in (sample.whitelist, self.server.whitelist))
        if allowed and hasattr(self.adapter, "learn"):
            self.adapter.learn(result.trajectory)
            self.stats["updates"] += 1
        if self._checkpoints and self.stats["samples"] % self._every == 0:
            self.save_checkpoint()
        return result

    def save_checkpoint(self) -> Path:
        if self._checkpoints is None:
            raise TrainwireError(f"the client of {self.agent_id!r} was given no `checkpoints` folder")
        return self._checkpoints.save(self.stats)

    def _play(self, sample: Sample) -> Trajectory:
        calls: list[dict[str, Any]] = [{"id": "sample", "name": f"sample {sample.sample_id}", "after": []}]

        def act(observation: Any) -> Any:
            started = time.perf_counter()
            action = self.adapter.act(observation)
            seconds = round(time.perf_counter() - started, 6)
            name = f"act {len(calls)}"
            calls.append(
                {"id": name, "name": name + _action_label(action), "after": [calls[-1]["id"]], "seconds": seconds}
            )
            return action

        if hasattr(self.adapter, "start_episode"):
            self.adapter.start_episode()
        trajectory = self._episode(sample, act)
        if not isinstance(trajectory, Trajectory):
            raise TrainwireError(f"`episode` must return a Trajectory, not a {type(trajectory).__name__}")
        trajectory = replace(
            trajectory,
            run_id=self.server.run_id,
            trajectory_id=sample.sample_id,
            sample_id=sample.sample_id,
            group_id=sample.group_id or trajectory.group_id,
            agent_id=self.agent_id,
            policy_version=trajectory.policy_version or self.stats["updates"],
            trace=trajectory.trace or [*calls, {"id": "result", "after": [calls[-1]["id"]]}],
        )
        return self.adapter.end_episode(trajectory) if hasattr(self.adapter, "end_episode") else trajectory

    def _one_step(self, sample: Sample, act: Act) -> Trajectory:
        state = sample.payload.get("state", sample.payload)
        action = act(copy.deepcopy(state))  # the record is of what it was shown, whatever it does with it
        reward = float(self._reward(sample, action)) if self._reward else 0.0
        return Trajectory(steps=[TrajectoryStep(state, action, reward, done=True)])


def _action_label(action: Any) -> str:
    """What a trace says of an action. Arrays and the like are left to the steps."""
    if isinstance(action, dict):
        action = action.get("action")
    return f": {action!s:.40}" if isinstance(action, str | int | float) else ""


class AgentCheckpoints:
    """`ROOT/AGENT/00000012/` holds `stats.json`, and in `agent/` what the agent saved."""

    def __init__(self, root: Path, agent_id: str, adapter: Any) -> None:
        if not (hasattr(adapter, "save") and hasattr(adapter, "load")):
            raise TrainwireError(f"for checkpoints, {type(adapter).__name__} needs save(folder) and load(folder)")
        self._folder = root.expanduser().absolute() / (quote(agent_id, safe="").replace(".", "%2E") or "%")
        self._adapter = adapter

    def resume(self) -> dict[str, Any]:
        """Load the newest into the agent, and return its statistics."""
        for path in self._saved()[-1:]:
            try:
                saved = json.loads((path / "stats.json").read_bytes())
                if saved["format"] != CHECKPOINT_FORMAT:
                    raise ValueError(f"it is in format {saved['format']}, and this Trainwire reads {CHECKPOINT_FORMAT}")
                self._adapter.load(path / "agent")
                return dict(saved["stats"])
            except Exception as error:  # the agent's own format fails in its own ways
                raise TrainwireError(
                    f"cannot resume from {path} ({type(error).__name__}: {error}); "
                    "move it away to resume from the one before"
                ) from error
        return {}

    def save(self, stats: Mapping[str, Any]) -> Path:
        older = self._saved()
        path = self._folder / f"{int(older[-1].name) + 1 if older else 1:08d}"
        try:
            with atomic_directory(path) as draft:
                (draft / "agent").mkdir()
                self._adapter.save(draft / "agent")
                (draft / "stats.json").write_text(json.dumps({"format": CHECKPOINT_FORMAT, "stats": stats}))
            for old in [*older, path][:-CHECKPOINTS_KEPT]:
                remove_directory(old)
        except OSError as error:
            raise TrainwireError(f"cannot write the checkpoint {path}: {error}") from error
        return path

    def _saved(self) -> list[Path]:
        return sorted(path for path in self._folder.glob("*") if re.fullmatch(r"[0-9]{8}", path.name))
