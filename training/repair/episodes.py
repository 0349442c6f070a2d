"""Runs episodes in parallel, so that their turns share each forward pass of the models, and their tests the cores."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from trainwire.training.repair.cgm import AgentDecision, CGMAgent, CGMEnv, RepairAgent, RepairEnv, StepResult, known_fix
from trainwire.training.repair.patch_api import CodeFuseCGMClient, Patcher
from trainwire.training.repair.patches import BadPatch, Patch
from trainwire.training.repair.planner import PlannerAgent, PlannerEnv, demonstration
from trainwire.training.repair.prompts import CGMExample, Prompt
from trainwire.training.repair.recipe import EpisodeSettings
from trainwire.training.repair.sandbox import PARALLEL_RUNS
from trainwire.training.repair.workspace import Workspace

if TYPE_CHECKING:
    from trainwire.training.grpo.policy import Completion
    from trainwire.training.repair.inference import HuggingFaceChatClient

T = TypeVar("T")

PATCH_CACHE_SIZE = 4096
WORKSPACE_CACHE_SIZE = 64


@dataclass(frozen=True)
class EpisodeTurn:
    """One prompt, the model's reply, and its result."""

    prompt: Prompt
    reply: str
    completion: Completion
    decision: AgentDecision
    outcome: StepResult


@dataclass
class Episode:
    """An episode in progress or finished."""

    example: CGMExample
    env: RepairEnv
    observation: Any
    turns: list[EpisodeTurn] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return bool(self.turns[-1].outcome.info["passed"])


class EpisodeRunner:
    """Creates and runs one agent's episodes. `model_path` writes the planner's patches unless another is set."""

    def __init__(self, rules: EpisodeSettings, model_path: str) -> None:
        self.rules, self._model_path = rules, model_path
        self.agent: RepairAgent = PlannerAgent() if rules.agent == "planner" else CGMAgent(rules)
        self._workspaces: dict[int, Workspace] = {}
        self._written: dict[str, Patch | BadPatch] = {}
        self._lock = threading.Lock()  # rLLM steps environments on many threads

    def workspace(self, example: CGMExample) -> Workspace:
        key = id(example)  # not used again while its workspace, which holds the example, is kept
        with self._lock:
            found = self._workspaces.pop(key, None) or Workspace(example, self.rules.limits, self.rules.prompts)
            return _cache(self._workspaces, key, found, WORKSPACE_CACHE_SIZE)

    def env(self, example: CGMExample) -> RepairEnv:
        workspace = self.workspace(example)
        if self.rules.agent == "planner":
            return PlannerEnv(workspace, self.rules, self._write)
        return CGMEnv(workspace, self.rules)

    def sft_pairs(self, example: CGMExample) -> list[tuple[Prompt, str]]:
        """Prompts as an episode would have them, with the replies that the example's answer calls for."""
        if example.answer is None:
            return []
        if example.task is None:
            return [(self.rules.prompts.prompt(example), example.answer)] if self.rules.agent == "cgm" else []
        workspace = self.workspace(example)
        if self.rules.agent == "planner":
            return list(demonstration(workspace, self.rules))
        return [(self.agent.prompt(workspace.input_for(fix := known_fix(workspace))), fix.text())]

    def play(
        self, policy: HuggingFaceChatClient, examples: Sequence[CGMExample], seed: int, **sampling: Any
    ) -> list[Episode]:
        envs = [self.env(example) for example in examples]
        episodes = [Episode(example, env, env.reset()) for example, env in zip(examples, envs, strict=True)]
        live = episodes
        while live:
            prompts = [self.agent.prompt(episode.observation) for episode in live]
            completions = policy.replies(prompts, seed + len(live[0].turns), **sampling)
            replies = [policy.encoder.decode(completion.ids) for completion in completions]
            decisions = [
                self.agent.decide(episode.observation, reply if completion.finished else None)
                for episode, reply, completion in zip(live, replies, completions, strict=True)
            ]
            turns = zip(prompts, replies, completions, decisions, self._step(live, decisions), strict=True)
            for episode, turn in zip(live, turns, strict=True):
                episode.turns.append(EpisodeTurn(*turn))
                episode.observation = episode.turns[-1].outcome.observation
            live = [episode for episode in live if not episode.turns[-1].outcome.done]
        return episodes

    @cached_property
    def patcher(self) -> Patcher:
        rules = self.rules
        if rules.patch_url:
            return CodeFuseCGMClient(rules.patch_url, prompts=rules.prompts)
        from trainwire.training.repair.inference import CodeFuseCGMGenerator

        return CodeFuseCGMGenerator(rules.patch_model or self._model_path, rules.sampling, rules.prompts, rules.devices)

    def _step(self, episodes: Sequence[Episode], decisions: Sequence[AgentDecision]) -> list[StepResult]:
        pairs = [(episode.env, decision) for episode, decision in zip(episodes, decisions, strict=True)]
        asked = (env.patch_request(decision.action) for env, decision in pairs if isinstance(env, PlannerEnv))
        self._write_all(list(filter(None, asked)))
        with ThreadPoolExecutor(PARALLEL_RUNS) as pool:
            return list(pool.map(lambda pair: pair[0].step(pair[1]), pairs))

    def _write(self, example: CGMExample) -> Patch:
        (answer,) = self._write_all([example])
        if isinstance(answer, BadPatch):
            raise BadPatch(str(answer))
        return answer

    def _write_all(self, examples: Sequence[CGMExample]) -> list[Patch | BadPatch]:
        """The patch model is frozen and greedy, so its answers are cached by prompt."""
        questions = [self.rules.prompts.prompt(example).body for example in examples]
        with self._lock:
            found = {question: self._written[question] for question in questions if question in self._written}
            if new := {q: example for q, example in zip(questions, examples, strict=True) if q not in found}:
                for question, answer in zip(new, self.patcher.generate_all(list(new.values())), strict=True):
                    found[question] = _cache(self._written, question, answer, PATCH_CACHE_SIZE)
        return [found[question] for question in questions]


def _cache(cache: dict[Any, T], key: object, value: T, limit: int) -> T:
    cache[key] = value
    if len(cache) > limit:
        del cache[next(iter(cache))]
    return value
