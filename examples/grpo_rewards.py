"""Reward functions for `trainwire train grpo`. They work unchanged in TRL's GRPOTrainer.

The data has a `prompt` and an `answer`, as in {"prompt": "What is 12 times 34?", "answer": 408}.
"""

import re


def correct(completions, answer, **columns):
    """1 if the last number of the reply is the answer."""
    last = [re.findall(r"\d+", text_of(completion).replace(",", ""))[-1:] for completion in completions]
    return [float(found == [str(right)]) for found, right in zip(last, answer, strict=True)]


def brief(completions, **columns):
    """From 1 for a single word, towards 0."""
    return [1 / len(words) if (words := text_of(completion).split()) else 0.0 for completion in completions]


def text_of(completion):
    """A completion is text if the prompt is, and otherwise a list of messages."""
    return completion if isinstance(completion, str) else completion[-1]["content"]
