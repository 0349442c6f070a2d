"""B3: PPO on the connector and the retriever, rewarded by the flow model. An action is its passages and its tokens.

Each token has a reward of its own. There is no critic: its baseline is the group's mean at that step. Attempts are
drawn without guidance, so their log-probs are the policy's own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from trainwire.schemas import Trajectory, TrajectoryStep
from trainwire.training.language.causal_lm import IGNORED
from trainwire.training.ppo.recipe import schedule
from trainwire.training.ppo.update import PolicyScores, PPOUpdater
from trainwire.training.vision.agent import VisionAgent
from trainwire.training.vision.questions import VisualQuestion
from trainwire.training.vision.recipe import TrainingSettings
from trainwire.training.vision.retrieval import pick_log_probs

MIN_SPREAD = 1e-4  # of a group's rewards; equal answers differ by rounding
COLUMNS = {
    "answer/token_ids": "<i8",
    "answer/log_probs": "<f4",
    "answer/rewards": "<f4",
    "retrieved/picks": "<i8",
    "retrieved/log_probs": "<f4",
    "candidates/passages": "<i8",
}


class VisionActor:
    """Samples answers. A rollout is one attempt, and consecutive rollouts are a group on one question."""

    def __init__(
        self, agent: VisionAgent, questions: Sequence[VisualQuestion], budget: TrainingSettings, limit: int
    ) -> None:
        self._agent, self._questions, self._budget, self._limit = agent, questions, budget, limit

    def load(self, weights: bytes) -> None:
        self._agent.policy.load_state_dict(safetensors.torch.load(weights), strict=False)

    def collect(self, indices: Sequence[int]) -> Iterator[Trajectory]:
        for start in range(0, len(indices), self._budget.batch_size):
            yield from self._attempts(indices[start : start + self._budget.batch_size])

    def _attempts(self, indices: Sequence[int]) -> Iterator[Trajectory]:
        agent = self._agent
        groups, questions, seed = schedule(indices, self._questions, self._budget.group, agent.design.seed)
        answers = agent.answer(questions, self._limit, None, torch.Generator(agent.policy.device).manual_seed(seed))
        rewards = agent.step_rewards(questions, agent.policy.padded([answer.tokens for answer in answers])).tolist()
        for group, question, answer, earned in zip(groups, questions, answers, rewards, strict=True):
            found = answer.retrieved
            assert found is not None
            steps = earned[: len(answer.tokens)]
            values = (answer.tokens, answer.log_probs, steps, found.picks, found.log_probs, found.candidates)
            state = {"question": question.text, "image": question.image, "notes": [p.text for p in answer.passages]}
            yield Trajectory.from_arrays(
                {name: np.asarray(value, dtype) for (name, dtype), value in zip(COLUMNS.items(), values, strict=True)},
                steps=[TrajectoryStep(state, answer.text, steps[0], True)],
                sample_id=question.id,
                group_id=str(group),
                tokenizer=agent.frozen.language_model,
                sampling={"temperature": 1.0},
            )


class VisionLearner:
    """Trains the connector and the retriever by PPO, with advantages relative to each group."""

    def __init__(self, agent: VisionAgent, questions: Sequence[VisualQuestion], budget: TrainingSettings) -> None:
        self._agent, self._policy, self._questions = agent, agent.policy.eval(), questions
        self._rows = {question.id: row for row, question in enumerate(questions)}
        assert self._policy.rag is not None
        self._rag = self._policy.rag
        self._policy.language.requires_grad_(False)  # LoRA's adapters too
        self._updater = PPOUpdater(
            self._policy.parameters(), self.score, budget.ppo(), seed=agent.design.seed, micro_batch=budget.batch_size
        )

    def check(self, rollout: Trajectory) -> None:
        arrays, rag, knowledge = rollout.arrays(), self._rag, self._rag.knowledge
        for name, dtype in COLUMNS.items():
            if name not in arrays or (arrays[name].dtype.str, arrays[name].ndim) != (dtype, 1) or not len(arrays[name]):
                raise ValueError(f"it needs a flat column {name} of {dtype}")
        if rollout.sample_id not in self._rows:
            raise ValueError(f"{rollout.sample_id!r} is not a training question")
        picks, candidates = arrays["retrieved/picks"], arrays["candidates/passages"]
        if (len(picks), len(set(picks)), len(candidates)) != (rag.documents, rag.documents, knowledge.candidates):
            raise ValueError(f"it needs {rag.documents} different picks among {knowledge.candidates} candidates")
        ends = (self._policy.vocabulary, knowledge.candidates, len(knowledge.passages))
        for name, end in zip(("answer/token_ids", "retrieved/picks", "candidates/passages"), ends, strict=True):
            if not 0 <= arrays[name].min() <= arrays[name].max() < end:
                raise ValueError(f"its {name} must be from 0 to {end - 1}")
        if len(rollout.steps) != 1 or type(reward := rollout.steps[0].reward) not in (int, float):
            raise ValueError("it needs one step, with a reward")
        if not math.isfinite(reward + sum(arrays[name].sum() for name, dtype in COLUMNS.items() if dtype == "<f4")):
            raise ValueError("its log-probs or its rewards are not all finite")

    def update(self, batch: Sequence[Trajectory], progress: float) -> dict[str, float]:
        metrics = {
            "rollout/ep_rew_mean": fmean(rollout.steps[0].reward for rollout in batch),
            "rollout/answer_tokens": fmean(rollout.columns["answer/token_ids"].shape[0] for rollout in batch),
            "rollout/answers_trained": 0.0,
        }
        if rows := self.rows(batch):
            metrics |= self._updater.update(rows, progress) | {"rollout/answers_trained": len(rows["mask"])}
        return metrics

    def rows(self, batch: Sequence[Trajectory]) -> dict[str, Tensor]:
        """A row's elements are its picks and then its tokens. Groups whose rewards are all equal are skipped."""
        groups = defaultdict(list)
        for rollout in batch:
            groups[rollout.group_id].append(torch.tensor(rollout.arrays()["answer/rewards"]))
        columns: dict[str, list[Tensor]] = defaultdict(list)
        for rollout in batch:
            rewards = pad_sequence(groups[rollout.group_id], True, math.nan)
            if rewards[:, 0].max() - rewards[:, 0].min() < MIN_SPREAD:
                continue
            arrays = {name: torch.tensor(values) for name, values in rollout.arrays().items()}
            log_probs = torch.cat([arrays["retrieved/log_probs"], arrays["answer/log_probs"]])
            advantages = arrays["answer/rewards"] - rewards.nanmean(0)[: len(arrays["answer/rewards"])]
            row = {
                "question": torch.tensor([self._rows[str(rollout.sample_id)]]),
                "candidates": arrays["candidates/passages"],
                "picks": arrays["retrieved/picks"],
                "tokens": arrays["answer/token_ids"],
                "log_probs": log_probs,
                "mask": torch.ones_like(log_probs, dtype=torch.bool),
                "advantages": torch.cat([advantages[:1].expand_as(arrays["retrieved/log_probs"]), advantages]),
            }
            for name, values in row.items():
                columns[name].append(values)
        return {
            name: pad_sequence(values, True, IGNORED if name == "tokens" else 0).to(self._policy.device)
            for name, values in columns.items()
        }

    def score(self, rows: Mapping[str, Tensor]) -> PolicyScores:
        agent, policy = self._agent, self._policy
        questions = [self._questions[row] for row in rows["question"][:, 0].tolist()]
        with agent.autocast():
            logits = self._rag.logits(self._rag.query(*agent.context(questions)), rows["candidates"])
            passages = rows["candidates"].gather(1, rows["picks"])
            prompts = policy.prompts([question.text for question in questions], agent.patches(questions), passages)
            return PolicyScores(
                torch.cat([pick_log_probs(logits, rows["picks"]), policy.log_probs(prompts, rows["tokens"])], 1)
            )

    def weights(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self._policy.named_parameters() if weight.requires_grad}

    def state(self) -> dict[str, Any]:
        return self._updater.state_dict()

    def restore(self, weights: Mapping[str, Tensor], state: Any) -> None:
        self._policy.load_state_dict(weights, strict=False)
        self._updater.load_state_dict(state)
