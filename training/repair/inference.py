"""Local inference: prompts as token ids, a chat client and a patch generator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import TemplateError

from trainwire.errors import TrainwireError
from trainwire.training.devices import DeviceSettings
from trainwire.training.grpo.policy import Completion, LanguagePolicy, end_of_turn
from trainwire.training.grpo.recipe import SamplingSettings
from trainwire.training.language.causal_lm import ModelSettings, load_tokenizer
from trainwire.training.language.examples import TokenSequence
from trainwire.training.repair.patches import BadPatch, Patch, patch_or_error
from trainwire.training.repair.prompts import CGMExample, Prompt, PromptSettings
from trainwire.training.repair.sandbox import SandboxLimits
from trainwire.training.repair.workspace import prepare_example

SHORTENED_FIRST = ("Subgraph", "Issue", "Failure", "Plan", "Found", "Snippets")  # then any others
MIN_PROMPT_TOKENS = 8  # tokens for the user's message
_MARK = "\ue000"


class ConversationEncoder:
    """Encodes prompts alike for training and generation. A special token in a source file stays plain text."""

    def __init__(self, tokenizer: Any, settings: PromptSettings | None = None, positions: int | None = None) -> None:
        self.tokenizer, self.settings = tokenizer, settings or PromptSettings()
        self.max_length = min(self.settings.max_length, positions or self.settings.max_length)
        self._frames: dict[str, list[list[int]]] = {}
        self.end = end_of_turn(tokenizer)

    def prompt_ids(self, prompt: Prompt | CGMExample, reserved: int) -> list[int]:
        """Shortened, a section at a time, until `reserved` tokens are left for the reply."""
        prompt = self.settings.prompt(prompt) if isinstance(prompt, CGMExample) else prompt
        if prompt.system not in self._frames:
            self._frames[prompt.system] = self._frame([{"role": "system", "content": prompt.system}, _marked("user")])
        head, tail = self._frames[prompt.system]
        if (room := self.max_length - reserved - len(head) - len(tail)) < MIN_PROMPT_TOKENS:
            raise TrainwireError(
                f"a reply of {reserved} tokens leaves no room for a prompt within {self.max_length}: "
                "raise --max-length, if the model allows it, or lower --max-new-tokens"
            )
        ids = self._ids(prompt.body)
        for title in dict.fromkeys([*SHORTENED_FIRST, *prompt.sections]):
            while len(ids) > room and (text := prompt.sections.get(title)):
                shorter = self._shortened(text, len(ids) - room, from_start=title == "Failure")
                prompt = replace(prompt, sections={**prompt.sections, title: shorter})
                ids = self._ids(prompt.body)
        return [*head, *ids, *tail]

    def encode(self, prompt: Prompt | CGMExample, answer: str, reserved: int = 0) -> TokenSequence:
        """The answer is whole, and it alone, with its end token, is in the mask."""
        reply = [*self._ids(answer), self.end]
        ids = [*self.prompt_ids(prompt, max(reserved, len(reply))), *reply]
        return TokenSequence(np.array(ids, np.int32), np.arange(len(ids)) >= len(ids) - len(reply))

    def chat_ids(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """Any conversation, as it is."""
        first, *rest = self._frame([_marked(message["role"]) for message in messages])
        for message, after in zip(messages, rest, strict=True):
            first += self._ids(message["content"]) + after
        return first

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _ids(self, text: str) -> list[int]:
        return list(self._tokenized(text)["input_ids"])

    def _tokenized(self, text: str, **options: bool) -> Any:
        text = text.encode(errors="replace").decode()  # half of a surrogate pair, as in a file's name
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False, **options)

    def _shortened(self, text: str, excess: int, from_start: bool) -> str:
        """By whole lines, unless only one is left."""
        spans = self._tokenized(text, return_offsets_mapping=True)["offset_mapping"]
        if excess >= len(spans):
            return ""
        if from_start:
            kept = text[max(1, spans[excess][0]) :]
            return kept.partition("\n")[2] or kept
        kept = text[: min(len(text) - 1, spans[-excess][0])]
        return kept.rpartition("\n")[0] or kept

    def _frame(self, messages: list[dict[str, str]]) -> list[list[int]]:
        """The template's own tokens, before, between and after the marked messages."""
        if not self.tokenizer.chat_template:
            text = (self.tokenizer.bos_token or "") + "".join(f"{message['content']}\n\n" for message in messages)
        else:
            try:
                text = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            except TemplateError as error:
                if messages[0]["role"] != "system" or len(messages) < 2:
                    raise TrainwireError(f"the model's chat template refuses these messages: {error}") from error
                joined = {"role": "user", "content": f"{messages[0]['content']}\n\n{messages[1]['content']}"}
                return self._frame([joined, *messages[2:]])  # some templates have no system role
        return [self.tokenizer(part, add_special_tokens=False)["input_ids"] for part in text.split(_MARK)]


def _marked(role: str) -> dict[str, str]:
    return {"role": role, "content": _MARK}


def load_encoder(model: str, prompts: PromptSettings | None = None) -> ConversationEncoder:
    tokenizer, config = load_tokenizer(model)
    return ConversationEncoder(tokenizer, prompts, getattr(config, "max_position_embeddings", None))


class HuggingFaceChatClient(LanguagePolicy):
    """Any causal language model with attention, by its name on Hugging Face or its folder."""

    def __init__(
        self,
        model: str | Path | ModelSettings,
        sampling: SamplingSettings | None = None,
        prompts: PromptSettings | None = None,
        devices: DeviceSettings | None = None,
        seed: int = 0,
    ) -> None:
        settings = model if isinstance(model, ModelSettings) else ModelSettings(model=str(model))
        super().__init__(settings, sampling or SamplingSettings(), devices or DeviceSettings(), seed)
        self.encoder = ConversationEncoder(self.tokenizer, prompts, self.max_length)
        self.max_length = self.encoder.max_length

    def chat(self, messages: Sequence[Mapping[str, str]]) -> str:
        ids = self.encoder.chat_ids(messages)
        if len(ids) >= self.max_length:
            raise TrainwireError(f"the conversation has {len(ids)} tokens, and the limit is {self.max_length}")
        return self.decode(self.complete([ids])[0].ids)

    def replies(
        self, prompts: Sequence[Prompt | CGMExample], seed: int | None = None, **sampling: Any
    ) -> list[Completion]:
        """`sampling` replaces settings for this call."""
        reserved = sampling.get("max_new_tokens", self.sampling.max_new_tokens)
        return self.complete([self.encoder.prompt_ids(prompt, reserved) for prompt in prompts], seed, **sampling)


class CodeFuseCGMGenerator:
    """Writes patches with a local model. `limits` hold where an example's tests are run for their failure."""

    def __init__(
        self,
        model: str | Path,
        sampling: SamplingSettings | None = None,
        prompts: PromptSettings | None = None,
        devices: DeviceSettings | None = None,
        limits: SandboxLimits | None = None,
    ) -> None:
        self._prompts, self._limits = prompts or PromptSettings(), limits or SandboxLimits()
        self._client = HuggingFaceChatClient(model, sampling, prompts, devices)

    def generate(self, example: CGMExample, temperature: float = 0.0, max_tokens: int | None = None) -> Patch:
        """Raises BadPatch if the reply is not a patch. `max_tokens` can only lower the limit."""
        limit = min(filter(None, (max_tokens, self._client.sampling.max_new_tokens)))
        example = prepare_example(example, self._limits, self._prompts)
        (reply,) = self._client.replies([example], temperature=temperature, max_new_tokens=limit)
        return self._patch(reply)

    def generate_all(self, examples: Sequence[CGMExample]) -> list[Patch | BadPatch]:
        """In batches, with the likeliest tokens."""
        prepared = [prepare_example(example, self._limits, self._prompts) for example in examples]
        return [patch_or_error(self._patch, reply) for reply in self._client.replies(prepared, temperature=0.0)]

    def _patch(self, reply: Completion) -> Patch:
        if not reply.finished:
            raise BadPatch(f"the reply did not end within {len(reply.ids)} tokens")
        return Patch.parse(self._client.encoder.decode(reply.ids))
