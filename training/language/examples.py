"""Supervised examples for a language model, as tokens with a mask that marks the answer."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainwire.training.language.conversations import (
    BadExample,
    RenderedChat,
    Span,
    Turn,
    as_text,
    is_empty,
    parsed,
    read_history,
    read_text,
    read_tools,
    read_turns,
)
from trainwire.training.settings import setting

PROMPTS = ("prompt", "instruction", "question", "input")
ANSWERS = ("completion", "response", "answer", "output")
MESSAGES = ("messages", "conversations")
SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction")
HISTORIES = ("history", "chat_history", "conversation_history")
CONTEXTS = ("context", "contexts")
TOOLS = ("tools", "functions")
CHAT_FIELDS = (*SYSTEMS, *HISTORIES, *TOOLS, "documents", "chat_template_kwargs")  # only a template can place them
MASKS = ("loss_mask", "completion_mask", "assistant_masks", "attention_mask", "labels")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
# Arguments of `apply_chat_template` itself, which a row must not set: one of them replaces the template.
_RESERVED = ("chat_template", "continue_final_message", "return_assistant_tokens_mask", "tools", "documents")
IGNORED = -100  # the label of a token that carries no loss, as in Transformers

_log = logging.getLogger(__name__)


class TokenSequence(NamedTuple):
    """One training sequence, with its loss mask."""

    ids: NDArray[np.int32]  # [T]
    mask: NDArray[np.bool_]  # [T]: true where the model learns to predict the token


class _Marked(NamedTuple):
    ids: NDArray[Any]
    mask: NDArray[Any]
    preamble: int = 0  # the first tokens, which hold the system prompt and tools, and are never cut


@dataclass(frozen=True, kw_only=True)
class ExampleSettings:
    """How rows are turned into token sequences."""

    max_length: int = setting(2048, "tokens in one sequence, at most; the model's own limit also holds", minimum=2)
    prompt_field: str | None = setting(None, "the field that holds the prompt, if it has an unusual name")
    completion_field: str | None = setting(None, "the field that holds the answer, if it has an unusual name")
    chat: bool = setting(False, "put a prompt and its completion through the chat template")
    ignore_fields: tuple[str, ...] = setting((), "fields of a row or of a message to leave out, such as context")


class ExampleEncoder:
    """Turns a row into tokens. A field that changes what is learned is honoured, or the row is refused."""

    def __init__(
        self, tokenizer: Any, settings: ExampleSettings, vocabulary: int, positions: int | None = None
    ) -> None:
        self._tokenizer, self._settings, self._vocabulary = tokenizer, settings, vocabulary
        self.max_length = min(settings.max_length, positions or settings.max_length)
        self.too_long = 0  # examples that lost a part of their prompt, or were split
        self._may_hint = bool(tokenizer.chat_template)
        self._ignored = {name.lower() for name in settings.ignore_fields}

    def encode(self, row: Mapping[str, Any]) -> list[TokenSequence]:
        """One sequence, or several if the answer is too long for one. No token of an answer is ever left out."""
        row = {name.lower(): value for name, value in row.items() if value is not None}
        ids, mask, kept = self._tokens({name: value for name, value in row.items() if name not in self._ignored})
        if len(ids) and not 0 <= ids.min() <= ids.max() < self._vocabulary:
            raise BadExample(f"token ids run from {ids.min()} to {ids.max()}, and the model has {self._vocabulary}")
        targets = np.flatnonzero(mask[1:]) + 1  # nothing predicts the first token
        if not len(targets):
            raise BadExample("it has no answer token to learn: there is no reply, or its weight or mask is 0")
        ids, mask = ids[: targets[-1] + 1].astype(np.int32), mask[: targets[-1] + 1]
        if len(ids) <= self.max_length:
            return [TokenSequence(ids, mask)]
        if (room := self.max_length - kept) < max(2, self.max_length // 8):
            raise BadExample(
                f"its system prompt and tools take {kept} of the {self.max_length} tokens, "
                f"and the whole needs {len(ids)}: raise --max-length"
            )
        self.too_long += 1
        # From the end, so that it is the prompt's start that goes. Windows overlap by their unpredicted first token.
        sequences = []
        for end in reversed(range(len(ids), kept + 1, 1 - room)):
            window = np.r_[:kept, max(kept, end - room) : end]
            learned = mask[window]
            if kept and end - room > kept:
                learned[kept] = False  # the window before has it
            if learned[1:].any():
                sequences.append(TokenSequence(ids[window], learned))
        return sequences

    def is_example(self, row: Mapping[str, Any]) -> bool:
        try:
            self.encode(row)
        except BadExample:
            return False
        return True

    def _tokens(self, row: dict[str, Any]) -> _Marked:
        chosen = self._settings.prompt_field, self._settings.completion_field
        prompt = _first(row, [chosen[0].lower()] if chosen[0] else PROMPTS)
        answer = _first(row, [chosen[1].lower()] if chosen[1] else ANSWERS)
        messages = None if any(chosen) else _first(row, MESSAGES)
        others = {name: value for name, value in row.items() if name not in (prompt, answer) and not is_empty(value)}
        _refuse_unusable(others, answer, is_reply=bool(answer or messages))
        if not any(chosen):
            has_text = messages or answer or "text" in row
            if "token_ids" in row or ("input_ids" in row and (_first(others, MASKS) or not has_text)):
                return _given_tokens(row)
        if messages:
            turns = read_turns(row[messages], messages, self._ignored)
            _refuse_unplaced(others, CONTEXTS, "".join(turn.content for turn in turns), messages)
            if turns[-1].role != "assistant" and answer and not is_empty(row[answer]):
                turns += self._answer(row[answer], answer)
            return self._chat(turns, others)
        if prompt and answer:
            return self._pair(row, prompt, answer, others)
        if "text" in row and not (answer or any(chosen)):
            _refuse_unplaced(others, (*CONTEXTS, *CHAT_FIELDS), text := as_text(row["text"], "text"), "text")
            return self._plain("", text)
        wanted = f"{chosen[0] or 'prompt'} and {chosen[1] or 'completion'}"
        wanted += "" if any(chosen) else ", or messages, text or token_ids"
        raise BadExample(
            f"expected the fields {wanted}, and found {', '.join(row) or 'none'}; "
            "--prompt-field and --completion-field take other names"
        )

    def _pair(self, row: Mapping[str, Any], prompt: str, answer: str, others: Mapping[str, Any]) -> _Marked:
        if isinstance(row[prompt], list):
            turns = read_turns(row[prompt], prompt, self._ignored, learned=False)
            _refuse_unplaced(others, (*CONTEXTS, "input"), "".join(turn.content for turn in turns), prompt)
            return self._chat(turns + self._answer(row[answer], answer), others)
        asked = self._whole_prompt(as_text(row[prompt], prompt, may_be_empty=True), prompt, others)
        if self._settings.chat:
            return self._chat([Turn("user", asked, prompt), *self._answer(row[answer], answer)], others)
        if name := _first(others, CHAT_FIELDS):
            raise BadExample(f"{name} needs the model's chat template: give --chat, or --ignore-fields {name}")
        if self._may_hint:
            self._may_hint = False
            _log.info("prompts and completions are joined as they are; --chat would use the model's chat template")
        return self._plain(asked, as_text(row[answer], answer))

    def _whole_prompt(self, asked: str, prompt: str, others: Mapping[str, Any]) -> str:
        """Alpaca's input and Dolly's context follow the instruction. A question follows its context."""

        def missing(names: Sequence[str]) -> list[str]:
            texts = [read_text(others[name], name) for name in names if name in others]
            return [text for text in texts if text not in asked]

        before, after = missing(CONTEXTS), []
        if prompt == "instruction":
            before, after = [], before
        if not self._settings.prompt_field:
            before, after = missing(["instruction"]) + before, after + missing(["question"])
        # A short input can be in a prompt by chance. It is a repeat only where the instruction is one too.
        is_formatted = "instruction" in others and not missing(["instruction", "input"])
        if "input" in others and not is_formatted and (prompt == "instruction" or others["input"] != asked):
            after.append(as_text(others["input"], "input"))
        return "\n\n".join([*before, asked, *after])

    def _answer(self, value: Any, name: str) -> list[Turn]:
        if isinstance(value, list):
            return read_turns(value, name, self._ignored)
        return [Turn("assistant", as_text(value, name), name, learned=True)]

    def _chat(self, turns: list[Turn], others: Mapping[str, Any]) -> _Marked:
        if name := _first(others, HISTORIES):
            start = int(turns[0].role == "system")
            turns[start:start] = read_history(others[name], name, self._ignored)
        for name in (name for name in SYSTEMS if name in others):
            system = read_text(others[name], name)
            if turns[0].role != "system":
                turns.insert(0, Turn("system", system, name))
            elif system.strip() not in turns[0].content:
                raise BadExample(f"{name} and {turns[0].origin} are two system prompts, and differ: keep one")
        chat = RenderedChat(self._tokenizer, turns, _template_options(others))
        return self._mark(chat.text, chat.replies(), add_special_tokens=False, preamble=chat.preamble())

    def _plain(self, prompt: str, answer: str) -> _Marked:
        ids, mask, _ = self._mark(prompt + answer, [(len(prompt), len(prompt + answer))], add_special_tokens=True)
        if (end := self._tokenizer.eos_token_id) is not None:  # so that the model learns to stop
            if not len(ids) or ids[-1] != end:
                ids, mask = np.append(ids, end), np.append(mask, True)
            mask[-1] = True
        return _Marked(ids, mask)

    def _mark(self, text: str, spans: Sequence[Span], add_special_tokens: bool, preamble: int = 0) -> _Marked:
        """The text is tokenised whole: pieces would give other tokens where they meet."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BadExample(f"its text holds half of a surrogate pair, {text[error.start]!r}") from error
        found = self._tokenizer(text, add_special_tokens=add_special_tokens, return_offsets_mapping=True, verbose=False)
        starts, ends = np.array(found["offset_mapping"], np.int64).reshape(-1, 2).T
        mask = np.zeros(len(ends), bool)
        for start, end in spans:
            mask |= (ends > start) & ((starts < end) | (ends == end))  # some tokenizers give a space no width
        return _Marked(np.array(found["input_ids"], np.int64), mask, int((starts < preamble).sum()))


def _first(row: Mapping[str, Any], names: Sequence[str]) -> str | None:
    return next((name for name in names if name in row), None)


def _refuse_unusable(fields: Mapping[str, Any], answer: str | None, is_reply: bool) -> None:
    def refuse(name: str, cause: str) -> BadExample:
        return BadExample(f"{name} {cause}: remove the row, or give --ignore-fields {name}")

    if name := _first(fields, _MEDIA):
        raise refuse(name, "cannot be shown to a model of text")
    if name := _first(fields, ("tool_calls", "function_call")):
        raise refuse(name, "belongs in an assistant's message")
    if name := _first(fields, ("seq_lengths", "turns/lengths")):
        raise refuse(name, "says that the row is several sequences, and each needs a row of its own")
    if not _first(fields, ("token_ids", "input_ids")) and (name := _first(fields, MASKS[:3])):
        raise refuse(name, "needs token_ids")
    for name in ("weight", "sample_weight", "loss_weight"):
        if str(fields.get(name, 1)).lower() not in ("1", "1.0", "true"):
            raise refuse(name, f"is {fields[name]!r:.40}, and rows cannot be weighted")
    for name in ("label", "kto_tag") if is_reply else ():  # elsewhere, 0 is as likely the number of a class
        is_kto = name == "kto_tag" or answer == "completion"
        if str(fields.get(name)).lower() in (("false", "0") if is_kto else ("false",)):
            raise refuse(name, "marks the answer as a bad one, and SFT would teach it")


def _refuse_unplaced(fields: Mapping[str, Any], names: Sequence[str], text: str, whole: str) -> None:
    """A row that is already written out often keeps its parts too, and then nothing is lost."""
    for name in names:
        if name in fields and not (isinstance(fields[name], str) and fields[name].strip() in text):
            raise BadExample(f"{name} has no place in {whole}: write it there, or give --ignore-fields {name}")


def _template_options(fields: Mapping[str, Any]) -> dict[str, Any]:
    options = parsed(fields.get("chat_template_kwargs", {}), "chat_template_kwargs")
    if not isinstance(options, dict) or options.keys() & set(_RESERVED):
        raise BadExample(f"chat_template_kwargs must be an object of the template's variables, not {options!r:.40}")
    options = {name: value for name, value in options.items() if value is not None}
    if tools := [tool for name in TOOLS if name in fields for tool in read_tools(fields[name], name)]:
        options["tools"] = tools
    if "documents" in fields:
        documents = options["documents"] = parsed(fields["documents"], "documents")
        if not (isinstance(documents, list) and all(isinstance(document, dict) for document in documents)):
            raise BadExample(f"documents must be a list of objects with title and text, not {documents!r:.40}")
    return options


def _given_tokens(row: Mapping[str, Any]) -> _Marked:
    name = "token_ids" if "token_ids" in row else "input_ids"
    try:
        ids, masks = np.asarray(row[name]), {key: np.asarray(row[key]) for key in MASKS if key in row}
    except ValueError as error:
        raise BadExample(f"{name} and its masks must be flat lists: {error}") from error
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise BadExample(f"{name} must be a list of whole numbers, not {row[name]!r:.40}")
    learned = np.ones(ids.shape, bool)
    for key, mask in masks.items():
        if mask.shape != ids.shape:
            raise BadExample(f"there are {len(ids)} {name}, and {key} has the shape {list(mask.shape)}")
        if key == "labels":
            if mask.dtype.kind not in "iu" or not ((mask == ids) | (mask == IGNORED)).all():
                raise BadExample(f"each of labels must be {IGNORED} or the token at its place in {name}, not shifted")
            mask = mask != IGNORED
        elif mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
            raise BadExample(f"{key} must hold only 0 and 1")
        learned &= mask.astype(bool)
    unpadded = masks.get("attention_mask", np.ones(ids.shape)).astype(bool)
    return _Marked(ids[unpadded], learned[unpadded])
