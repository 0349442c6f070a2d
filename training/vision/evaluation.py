"""Evaluation on held-out questions: the metrics, the evaluator, and the ablation table and plot."""

from __future__ import annotations

import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from statistics import fmean
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor

from trainwire.training.language.causal_lm import IGNORED
from trainwire.training.vision.agent import VisionAgent, batches
from trainwire.training.vision.questions import MultiModalDataset, VisualQuestion, episode_of

_MARKS = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_CONTRACTED = re.compile(
    r"^(?:(ai|are|ca|could|did|does|do|had|has|have|is|might|must|need|ought|sha|should|was|were|wo|would)n(t)"
    r"|(could|might|must|not|should|they|we|what|where|who|would|you)(ve)"
    r"|(he|how|it|someone|something|there|they|where|who|why|you)(d)"
    r"|(how|it|somebody|someone|something|they|what|who|why|you)(ll)"
    r"|(there|they|what|why|you)(re)"
    r"|(he|how|somebody|someone|that|there|what|when|where|who|why)(s)"
    r"|(ma)(am)|(o)(clock)|(y)(all))$"
)
LABELS = {
    "blind": "B0, blind",
    "b0": "B0 connector",
    "blind_b1": "B1, blind",
    "b1": "B1 + flow",
    "blind_b2": "B2, blind",
    "b2": "B2 + retrieval",
    "b3": "B3 + PPO",
}
SCORES_VERSION = 2  # stored scores of another are measured again
RIVALS = 30  # the commonest training answers, among which the flow model must put the right one first
Metrics = Mapping[str, Mapping[str, float]]


def normalise(text: str) -> str:
    """As the official VQA evaluation does: marks, then periods, then number words, articles and contractions."""
    text = before = _trimmed(text)
    has_thousands = re.search(r"\d,\d", before)
    for mark in _MARKS:
        text = text.replace(mark, "" if has_thousands or f"{mark} " in before or f" {mark}" in before else " ")
    words = [word for word in re.sub(r"\.(?!\d)", "", text).lower().split() if word not in ("a", "an", "the")]
    return " ".join(map(_spelled, words))


def vqa_accuracy(answer: str, references: Sequence[str]) -> float:
    """Leave each reference out in turn, score a third for each match among the rest up to 1, and average.

    That cannot reach 1 with fewer than four references, so there any match is right.
    """
    if len(references) < 4:
        return float(normalise(answer) in map(normalise, references))
    # The official code normalises only where the references differ.
    clean = normalise if len(set(map(_trimmed, references))) > 1 else _trimmed
    matches = [clean(reference) == clean(answer) for reference in references]
    return fmean(min(1.0, (sum(matches) - match) / 3) for match in matches)


def is_hallucinated(answer: str, references: Sequence[str], question: str) -> bool:
    """Whether it has a word that is in no reference. Beside a whole reference, it may repeat the question's words."""
    said = _words(answer)
    is_right = any(_words(reference) <= said for reference in references)
    return not said <= _words(*references, question if is_right else "")


def is_unsupported(answer: str, references: Sequence[str], given: Iterable[str]) -> bool:
    """Whether it has a word that is in no reference, and in nothing that the model was `given` to read."""
    return not _words(answer) <= _words(*references, *given)


def _words(*texts: str) -> set[str]:
    return {word for text in texts for word in normalise(text).split()}


def plan_scores(plan: str, expert: str) -> dict[str, float]:
    """A plan is steps with commas between them. `step_accuracy` compares them by place, over the longer plan."""
    ours, theirs = ([step.split() for step in text.lower().split(",") if step.strip()] for text in (plan, expert))
    said, wanted = (Counter(word for step in steps for word in step) for steps in (ours, theirs))
    return {
        "plan_exact_match": float(ours == theirs),
        "token_f1": 2 * (said & wanted).total() / (said.total() + wanted.total()),
        "step_accuracy": sum(a == b for a, b in zip(ours, theirs, strict=False)) / max(len(ours), len(theirs)),
    }


def _trimmed(text: str) -> str:
    return text.replace("\n", " ").replace("\t", " ").strip()


def _spelled(word: str) -> str:
    if word == "none" or word in _NUMBERS:
        return "0" if word == "none" else str(_NUMBERS.index(word))
    if found := _CONTRACTED.match(word):
        cut = found.start(found.lastindex or 0)
        return f"{word[:cut]}'{word[cut:]}"
    return word


class VisionEvaluator:
    """Scores an agent on the held-out questions."""

    def __init__(self, agent: VisionAgent, data: MultiModalDataset, batch_size: int, limit: int) -> None:
        self._agent, self._data, self._batch_size, self._limit = agent, data, batch_size, limit

    def rows(self, alpha: float | None, twin: VisionAgent | None = None) -> Iterator[dict[str, Any]]:
        """Each held-out question with its best answer, what was retrieved for it, and its `scores`.

        A `twin` answers in the agent's place. The agent's flow model still judges, so that the rewards compare.
        """
        agent = self._agent
        for questions in batches(self._data.held_out, self._batch_size):
            # Guided and unguided in one batch, where they share their prompts.
            alphas = None if alpha is None else [alpha] * len(questions) + [0.0] * len(questions)
            both = (twin or agent).answer([*questions] * (2 if alphas else 1), self._limit, alphas)
            answers, unguided = both[: len(questions)], both[-len(questions) :]
            tokens = agent.policy.padded([answer.tokens for answer in answers])
            measured = {"fluency": self._fluency(questions, tokens)}
            if agent.flow is not None:
                measured["flow_reward"] = agent.rewards(questions, tokens)
            for row, (question, answer) in enumerate(zip(questions, answers, strict=True)):
                notes = [passage.text for passage in answer.passages]
                scores = self._correctness(answer.text, question)
                scores["unguided"] = next(iter(self._correctness(unguided[row].text, question).values()))
                scores["hallucination_rate"] = is_hallucinated(answer.text, question.answers, question.text)
                scores["unsupported_rate"] = is_unsupported(answer.text, question.answers, [question.text, *notes])
                yield {
                    "question_id": question.id,
                    "question": question.text,
                    "image": question.image,
                    "answer": answer.text,
                    "references": question.answers,
                    "retrieved": notes,
                    "scores": {name: float(value) for name, value in scores.items()}
                    | {name: values[row] for name, values in measured.items()},
                }

    def summary(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """The mean scores. An episode's plan matches if all of its steps do."""
        found, episodes = means([row["scores"] for row in rows]), defaultdict(list)
        if self._data.has_steps:
            for row in rows:
                episodes[episode_of(row["question_id"])].append(row["scores"]["step_accuracy"])
            found["plan_exact_match"] = fmean(map(all, episodes.values()))
        return found

    def commonest(self) -> dict[str, float]:
        """The scores of always giving the commonest training answer."""
        answer = Counter(question.target for question in self._data.training).most_common(1)[0][0]
        return means([self._correctness(answer, question) for question in self._data.held_out])

    def flow_rows(self) -> Iterator[dict[str, Any]]:
        """The flow model's own answer to each held-out question, and how it ranks the right one."""
        agent = self._agent
        rivals = [text for text, _ in Counter(each.target for each in self._data.training).most_common(RIVALS)]
        for questions in batches(self._data.held_out, self._batch_size):
            for question, answer in zip(questions, agent.flow_answers(questions, self._limit), strict=True):
                texts = [question.target, *(text for text in rivals if not vqa_accuracy(text, question.answers))]
                right, *wrong = agent.rewards([question] * len(texts), agent.policy.answer_ids(texts))
                above = fmean([right > each for each in wrong] or [True])
                scores = {"right_first": float(above == 1), "right_above_wrong": above}
                yield {
                    "question_id": question.id,
                    "answer": answer,
                    "scores": self._correctness(answer, question) | scores,
                }

    def _correctness(self, answer: str, question: VisualQuestion) -> dict[str, float]:
        """The first score is the one that `unguided` repeats."""
        if not self._data.has_plans:
            return {"vqa_accuracy": vqa_accuracy(answer, question.answers)}
        scores = plan_scores(answer, question.target)
        if self._data.has_steps:
            return {"step_accuracy": scores["plan_exact_match"], "token_f1": scores["token_f1"]}
        return scores

    def _fluency(self, questions: Sequence[VisualQuestion], tokens: Tensor) -> list[float]:
        """Scored by the base language model on the question alone, so that the stages are comparable."""
        policy = self._agent.policy
        with torch.no_grad(), self._agent.autocast(), getattr(policy.language, "disable_adapter", nullcontext)():
            log_probs = policy.log_probs(policy.prompts([question.text for question in questions], None), tokens)
        return list((log_probs.sum(1) / (tokens != IGNORED).sum(1)).exp().tolist())


def means(scores: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: fmean(each[name] for each in scores) for name in scores[0]}


def table(metrics: Metrics) -> str:
    names = list(metrics["b3"])
    rows = [["stage", *names], ["---"] * (len(names) + 1)]
    for stage, label in {"commonest": "commonest answer", "flow": "flow model alone", **LABELS}.items():
        rows.append([label, *(f"{metrics[stage][name]:.3f}" if name in metrics[stage] else "" for name in names)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(metrics: Metrics) -> bytes:
    """A PNG with a panel for each metric, all from 0 to 1."""
    names = list(metrics["b3"])
    colours = ["#999999" if stage.startswith("blind") else "#3b75af" for stage in LABELS]
    figure = Figure(figsize=(1.2 + 2.6 * len(names), 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), sharey=True), names, strict=True):
        bars = axes.barh(list(LABELS.values()), [metrics[stage][name] for stage in LABELS], color=colours)
        axes.bar_label(bars, fmt="%.3f", padding=3)
        direction = "lower" if name.endswith("_rate") else "higher"
        axes.set(title=name, xlim=(0, 1.22), xticks=[0, 0.5, 1], xlabel=f"{direction} is better")
        axes.set_ylim(len(LABELS) - 0.4, -0.6)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    return picture.getvalue()
