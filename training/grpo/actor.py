"""Makes GRPO's episodes, by one reply or by the user's agent, scores them, and records them as trajectories.

A trajectory has a step for each reply. Its `state` is the prompt: text, OpenAI's messages, or with tools a request of
`messages` and `tools`. Its `action` is the reply, as text or a message. The metadata has:

    prompt, output     the row's prompt, and the text that was scored
    messages, tools    the last request with its reply, unless the prompt is plain text
    reward, rewards    the total and each function's value. A total of None means that the episode is not trained on
    error, truncated   why it has no reward, and whether a reply was cut at its limit
    extras, metrics    what the reward functions logged
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import safetensors.torch

from trainwire.errors import TrainwireError
from trainwire.schemas import Trajectory, TrajectoryStep
from trainwire.training.grpo.agents import Attempt, run_agents
from trainwire.training.grpo.chat import ChatFormat
from trainwire.training.grpo.endpoint import Exchange, PolicyEndpoint
from trainwire.training.grpo.learner import GroupLearner, token_columns, turn_advantages
from trainwire.training.grpo.policy import LanguagePolicy
from trainwire.training.grpo.recipe import GRPOSettings, LearnerSettings, Task, fingerprint, load_tasks
from trainwire.training.grpo.rewards import RewardFunctions, Score
from trainwire.training.language.causal_lm import ModelSettings
from trainwire.training.language.conversations import BadExample
from trainwire.training.ppo.recipe import INDEX_KEY, schedule
from trainwire.training.settings import unflatten


def trainable(settings: LearnerSettings) -> ModelSettings:
    return ModelSettings(
        model=settings.model, lora_rank=settings.lora_rank, gradient_checkpointing=settings.gradient_checkpointing
    )


def load_policy(settings: LearnerSettings) -> LanguagePolicy:
    return LanguagePolicy(trainable(settings), settings.sampling, settings.devices, settings.seed)


def load_learner(settings: LearnerSettings, policy: LanguagePolicy) -> GroupLearner:
    advantages = partial(turn_advantages, scale=settings.scale_rewards == "group")
    return GroupLearner(
        policy,
        settings.ppo(),
        advantages,
        seed=settings.seed,
        micro_batch=settings.micro_batch,
        kl_coef=settings.kl_coef,
    )


def encode_prompt(policy: LanguagePolicy, task: Task) -> list[int]:
    try:
        ids = ChatFormat(policy.tokenizer).prompt_ids(task.prompt)
    except BadExample as error:
        raise TrainwireError(f"{task.place}: {error}") from error
    if not 0 < len(ids) < policy.max_length:
        raise TrainwireError(
            f"{task.place}: the prompt has {len(ids)} tokens; the model takes 1 to {policy.max_length - 1}"
        )
    return ids


class EpisodeRunner:
    """Plays and scores episodes, for training and for evaluation."""

    def __init__(self, settings: GRPOSettings, policy: LanguagePolicy, rewards: RewardFunctions) -> None:
        self._settings, self._policy, self._rewards = settings, policy, rewards

    def play(
        self, tasks: Sequence[Task], seed: int, step: int, epoch: float = 0.0, **sampling: Any
    ) -> Iterator[tuple[int, Trajectory]]:
        """An episode for each task, with the task's position, as soon as it is scored."""
        state = {"global_step": step, "max_steps": self._settings.updates, "epoch": epoch}
        for ended in self._attempts(tasks, seed, sampling):
            sound = [attempt for attempt in ended if not attempt.error]
            scores = iter(self._rewards.score(self._columns(tasks, sound), state) if sound else ())
            for attempt in ended:
                score = Score(error=attempt.error) if attempt.error else next(scores)
                yield attempt.position, self._trajectory(tasks[attempt.position], attempt, score, sampling)

    def _attempts(self, tasks: Sequence[Task], seed: int, sampling: Mapping[str, Any]) -> Iterator[list[Attempt]]:
        policy, program = self._policy, self._settings.program
        if program.agent:
            with PolicyEndpoint(policy, self._settings.model, seed, **sampling) as endpoint:
                yield from run_agents(program, endpoint, [task.prompt for task in tasks])
            return
        attempts = []
        for at, made in enumerate(policy.complete([encode_prompt(policy, task) for task in tasks], seed, **sampling)):
            prompt, text = tasks[at].prompt, policy.decode(made.ids)
            reply = text if isinstance(prompt, str) else {"role": "assistant", "content": text}
            attempts.append(Attempt(at, [Exchange(prompt, [], reply, made, not made.finished)], text))
        yield attempts

    def _columns(self, tasks: Sequence[Task], attempts: Sequence[Attempt]) -> dict[str, list[Any]]:
        rows = []
        for attempt in attempts:
            task, text = tasks[attempt.position], attempt.output
            row = task.columns | {
                "prompts": task.prompt,
                "completions": text if isinstance(task.prompt, str) else [{"role": "assistant", "content": text}],
                "completion_ids": [token for exchange in attempt.exchanges for token in exchange.completion.ids],
            }
            row.pop("completion", None)  # as TRL does
            rows.append(row | ({"transcripts": _messages(attempt)} if self._settings.program.agent else {}))
        return {name: [row[name] for row in rows] for name in rows[0]}

    def _trajectory(self, task: Task, attempt: Attempt, score: Score, sampling: Mapping[str, Any]) -> Trajectory:
        exchanges = attempt.exchanges
        steps = [
            TrajectoryStep({"messages": each.prompt, "tools": each.tools} if each.tools else each.prompt, each.reply)
            for each in exchanges
        ]
        if steps:
            outcome = {"error": score.error} if score.error else {}
            steps[-1] = replace(steps[-1], reward=score.reward or 0.0, done=True, info=outcome)
        metadata = {"prompt": task.prompt, "output": attempt.output, **asdict(score)}
        metadata["truncated"] = any(exchange.is_truncated for exchange in exchanges)
        if messages := _messages(attempt):
            metadata |= {"messages": messages, "tools": exchanges[-1].tools}
        return Trajectory.from_arrays(
            token_columns([exchange.completion for exchange in exchanges]),
            steps=steps,
            sample_id=task.place.rpartition(", ")[2],
            tokenizer=self._settings.model,
            sampling=asdict(self._policy.sampling) | dict(sampling),
            metadata=metadata,
        )


def _messages(attempt: Attempt) -> list[Any]:
    last = attempt.exchanges[-1] if attempt.exchanges else None
    return [*last.prompt, last.reply] if last and not isinstance(last.prompt, str) else []


class GRPOActor:
    """A rollout is one episode, and consecutive rollouts are a group on one prompt."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._settings = settings = unflatten(GRPOSettings, config)
        self._tasks = load_tasks(settings)[0]
        if fingerprint(self._tasks) != config["fingerprint"]:
            raise TrainwireError(f"{settings.data} does not hold the rows that the learner read there")
        rewards = RewardFunctions(settings.rewards)
        self._policy = load_policy(settings)
        self._runner = EpisodeRunner(settings, self._policy, rewards)

    def load(self, weights: bytes) -> None:
        self._policy.model.load_state_dict(safetensors.torch.load(weights), strict=False)

    def collect(self, indices: Sequence[int]) -> Iterator[Trajectory]:
        settings, count = self._settings, len(self._tasks)
        groups, tasks, seed = schedule(indices, self._tasks, settings.group, settings.seed)
        for at, episode in self._runner.play(tasks, seed, groups[0] // settings.prompts, groups[0] / count):
            yield replace(episode, group_id=str(groups[at]), metadata=episode.metadata | {INDEX_KEY: indices[at]})
