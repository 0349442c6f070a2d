"""The part of the flow model that reads the knowledge base, so that it can judge facts that it was never asked about.

It points at the token of a passage that comes next in the answer, or at none (Merity et al., arXiv 1609.07843).
The image is matched with single words and never with a whole passage, which makes a fact hard to learn by heart.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainwire.training.language.causal_lm import IGNORED
from trainwire.training.vision.retrieval import LOGIT_SCALE

RANK = 32
DROPOUT = 0.3
MATCH_SCALE = 4.0  # lets the weights of the exact matches grow within a few dozen steps


class Reading(NamedTuple):
    """The passages nearest to each question's text."""

    tokens: Tensor  # [B, N, L], padded with IGNORED
    similarity: Tensor  # [B, N]
    is_asked: Tensor  # [B, N, L]: the question has this token too


class PassageReader(nn.Module):  # type: ignore[misc]
    """`words` are the frozen language model's input embeddings."""

    def __init__(self, words: Tensor, image_dim: int, text_dim: int) -> None:
        super().__init__()
        self.register_buffer("words", words.detach(), persistent=False)
        self.register_buffer("centre", words.detach().mean(0, dtype=torch.float32), persistent=False)
        self.dropout = nn.Dropout(DROPOUT)
        self.word, self.image = nn.Linear(words.shape[1], 3 * RANK), nn.Linear(image_dim, RANK)
        self.text, self.last = nn.Linear(text_dim, 2 * RANK + 1), nn.Linear(words.shape[1] + 1, 2 * RANK + 1)
        self.matches = nn.Parameter(torch.tensor([1.0, 0.25, 0.5, -0.5]))
        for layer in (self.image, self.text):
            nn.init.zeros_(layer.weight)

    def forward(self, image: Tensor, text: Tensor, reading: Reading, written: Tensor) -> Tensor:
        """[B, T] → [B, T + 1, N * L + 1]: the log-probs of each place and of none, before each token and after."""
        tokens, is_real = reading.tokens, reading.tokens != IGNORED
        distinct, places = tokens.clamp(min=0).unique(return_inverse=True)
        shown, own, before = functional.embedding(places, self.word(self._vectors(distinct))).chunk(3, -1)
        by_meaning, by_words, by_sequence, by_question = self.matches

        depicted = torch.einsum("br,bnlr->bnl", self.image(self.dropout(image)), shown) / RANK**0.5
        passages = depicted.masked_fill(~is_real | reading.is_asked, -1e4).logsumexp(2).clamp(min=-30)
        passages = passages + by_meaning * LOGIT_SCALE * reading.similarity
        passages = passages + by_words * MATCH_SCALE * reading.is_asked.sum(2)

        last = functional.pad(written, (1, 0), value=IGNORED)
        is_first = (last == IGNORED)[..., None]
        query = self.last(torch.cat([self._vectors(last.clamp(min=0)) * ~is_first, is_first * MATCH_SCALE], 2))
        query = query + self.text(self.dropout(text))[:, None] / MATCH_SCALE
        keys = torch.cat([own, functional.pad(before, (0, 0, 1, -1))], 3)
        follows = (functional.pad(tokens, (1, -1), value=-1)[:, None] == last[..., None, None]) & ~is_first[..., None]
        logits = torch.einsum("btr,bnlr->btnl", query[..., 1:], keys) / RANK**0.5
        logits = logits + MATCH_SCALE * (by_sequence * follows + by_question * reading.is_asked[:, None])
        logits = (logits + passages.log_softmax(1)[:, None, :, None]).masked_fill(~is_real[:, None], -torch.inf)
        return torch.cat([logits.flatten(2), query[..., :1]], 2).float().log_softmax(2)

    def loss(self, image: Tensor, text: Tensor, reading: Reading, tokens: Tensor) -> tuple[Tensor, int]:
        """It must point wherever a passage has the token, even if the rest of the flow model knows the answer."""
        real = tokens != IGNORED
        has = reading.tokens.flatten(1)[:, None] == tokens[..., None]
        right = torch.cat([has, ~has.any(2, keepdim=True)], 2)[real]
        log_probs = self(image, text, reading, tokens)[:, :-1][real]
        return -log_probs.masked_fill(~right, -torch.inf).logsumexp(1).sum(), len(right)

    def _vectors(self, tokens: Tensor) -> Tensor:
        return functional.layer_norm(self.words[tokens].float() - self.centre, self.centre.shape)
