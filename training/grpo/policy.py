"""The language model as a policy: loading it, and batched sampling with the log-prob of each token."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainwire.errors import TrainwireError
from trainwire.training.devices import DeviceSettings, choose_device
from trainwire.training.grpo.attention import prompt_cache, use_grouped_attention
from trainwire.training.grpo.recipe import SamplingSettings
from trainwire.training.language.causal_lm import ModelSettings, load_model, load_tokenizer, predict

_MARK = "\ue000"


class Completion(NamedTuple):
    """A sampled reply, with the log-prob of each token."""

    prompt: Sequence[int]
    ids: list[int]  # with the end token, if it came
    log_probs: list[float]
    finished: bool  # by an end token


class LanguagePolicy:
    """A causal language model with attention, on its device and with dropout off."""

    def __init__(self, model: ModelSettings, sampling: SamplingSettings, devices: DeviceSettings, seed: int) -> None:
        self.sampling = sampling
        self.tokenizer, config = load_tokenizer(model.model)
        self.max_length: int = getattr(config, "max_position_embeddings", None) or 2**31
        device, self._bf16 = choose_device(devices)
        self.model = load_model(model, seed, torch.bfloat16 if self._bf16 else torch.float32).to(device).eval()
        use_grouped_attention(self.model)
        given = self.model.generation_config.eos_token_id
        self._stops = {
            end_of_turn(self.tokenizer),
            self.tokenizer.eos_token_id,
            *(given if isinstance(given, list) else ()),
        }

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self._bf16)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def complete(
        self,
        prompts: Sequence[Sequence[int]],
        seed: int | None = None,
        is_cut: Callable[[int, list[int]], bool] | None = None,
        **sampling: Any,
    ) -> list[Completion]:
        """Not `generate`, which applies a model's own penalties and keeps the logits of every step.

        `is_cut(row, ids)` ends a reply early. `sampling` replaces settings for this call.
        """
        settings = replace(self.sampling, **sampling)
        random = torch.Generator(self.model.device).manual_seed(secrets.randbits(32) if seed is None else seed)
        order = sorted(range(len(prompts)), key=lambda row: (len(prompts[row]), prompts[row]))  # little padding
        done: dict[int, Completion] = {}

        def is_over(row: int, ids: list[int]) -> bool:
            is_full = len(prompts[row]) + len(ids) >= self.max_length
            return ids[-1] in self._stops or is_full or (is_cut is not None and is_cut(row, ids))

        with torch.no_grad(), self.autocast():
            for start in range(0, len(order), settings.generation_batch):
                batch = {row: prompts[row] for row in order[start : start + settings.generation_batch]}
                for row, (ids, log_probs) in _sample(self.model, batch, is_over, settings, random).items():
                    done[row] = Completion(prompts[row], ids, log_probs, ids[-1] in self._stops)
        return [done[row] for row in range(len(prompts))]


def end_of_turn(tokenizer: Any) -> int:
    """The token that the chat template writes after a reply, or else the end of text."""
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": _MARK}]
        after = tokenizer.apply_chat_template(messages, tokenize=False).partition(_MARK)[2]
        ids = tokenizer(after.strip(), add_special_tokens=False)["input_ids"]
        if ids and ids[0] in tokenizer.added_tokens_decoder:
            return int(ids[0])
    if tokenizer.eos_token_id is None:
        raise TrainwireError("the model's tokenizer has no token that ends a reply")
    return int(tokenizer.eos_token_id)


def log_distribution(logits: Tensor, temperature: float) -> Tensor:
    """The policy, for actor and learner alike. Top-p and top-k only narrow what is drawn from it."""
    return (logits.float() / (temperature or 1.0)).log_softmax(-1)


def _sample(
    model: Any,
    prompts: dict[int, Sequence[int]],
    is_over: Callable[[int, list[int]], bool],
    settings: SamplingSettings,
    random: torch.Generator,
) -> dict[int, tuple[list[int], list[float]]]:
    """The tokens and log-probs of each row's reply."""

    def tensor(values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, device=model.device)

    # The attempts at one task share a prompt, which is read once.
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(map(tuple, prompts.values())))}
    width = max(map(len, distinct))
    inputs = tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in distinct])
    attended = tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in distinct])
    kept: list[int] | None = [distinct[tuple(prompt)] for prompt in prompts.values()]  # each reply's row of the cache
    ids: dict[int, list[int]] = {row: [] for row in prompts}
    log_probs: dict[int, list[float]] = {row: [] for row in prompts}
    live, cache, last = list(prompts), prompt_cache(model, list(distinct)), tensor([-1])
    inputs = inputs if cache is None else inputs[:, -1:]
    for _ in range(settings.max_new_tokens):
        positions = (attended.cumsum(1) - 1).clamp(min=0)[:, -inputs.shape[1] :]
        given = {"input_ids": inputs, "attention_mask": attended, "position_ids": positions}
        output = predict(model, last, **given, past_key_values=cache, use_cache=True)
        logits, cache = output.logits[:, 0], getattr(output, "past_key_values", None)
        if cache is None:
            raise TrainwireError(f"{type(model).__name__} keeps no attention cache, which generation here needs")
        if kept is not None:
            cache.reorder_cache(tensor(kept))
            logits, attended, kept = logits[kept], attended[kept], None
        distribution = log_distribution(logits, settings.temperature)
        if distribution.isnan().any():
            raise TrainwireError("the model's output is NaN: its weights are broken, or need --precision fp32")
        inputs = _draw(distribution, settings, random)
        for row, token, log_prob in zip(
            live, inputs[:, 0].tolist(), distribution.gather(1, inputs).tolist(), strict=True
        ):
            ids[row].append(token)
            log_probs[row] += log_prob
        if not (going := [at for at, row in enumerate(live) if not is_over(row, ids[row])]):
            break
        if len(going) < len(live):
            live, inputs, attended = [live[at] for at in going], inputs[going], attended[going]
            cache.reorder_cache(tensor(going))
        attended = torch.cat([attended, torch.ones_like(inputs)], 1)
    return {row: (ids[row], log_probs[row]) for row in prompts}


def _draw(distribution: Tensor, settings: SamplingSettings, random: torch.Generator) -> Tensor:
    """[B, V] → [B, 1]"""
    if not settings.temperature:
        return distribution.argmax(1, keepdim=True)
    probs, tokens = distribution.exp(), None
    if settings.top_k or settings.top_p < 1:
        probs, tokens = probs.topk(min(settings.top_k or probs.shape[1], probs.shape[1]))
        probs = probs * (probs.cumsum(1) - probs < settings.top_p * probs.sum(1, keepdim=True))
    drawn = torch.multinomial(probs, 1, generator=random)
    return drawn if tokens is None else tokens.gather(1, drawn)
