"""Retrieval as a policy. The passages' vectors are frozen in a faiss index; the query and the fusion are trained."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import faiss
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainwire.errors import TrainwireError
from trainwire.training.vision.encoders import Standardizer
from trainwire.training.vision.questions import Passage

LOGIT_SCALE = 20.0  # cosines become logits, on the scale that sentence-transformers trains with
FUSION_RANK = 16


class RetrievalResult(NamedTuple):
    """The candidate passages of each query, and those picked."""

    candidates: Tensor  # [B, N] passages
    picks: Tensor  # [B, K] places among the candidates, in the prompt's order
    log_probs: Tensor  # [B, K], of each pick given those before it

    @property
    def passages(self) -> Tensor:
        return self.candidates.gather(1, self.picks)


class KnowledgeBase:
    """Passages, and an exact index of their vectors."""

    def __init__(self, passages: Sequence[Passage], vectors: Tensor, candidates: int) -> None:
        self.passages, self.vectors = passages, vectors
        self._max_excluded = max(Counter(each.group for each in passages if each.group).values(), default=0)
        self.candidates = min(candidates, len(passages) - self._max_excluded)
        if not self.candidates:
            raise TrainwireError("one image or trial is too little to retrieve from: give --knowledge")
        self._index = faiss.IndexFlatIP(vectors.shape[1])
        self._index.add(vectors.cpu().numpy())

    def search(self, query: Tensor, groups: Sequence[str]) -> Tensor:
        """[B, N], nearest first, with none that was made from the question's own image or trial."""
        _, found = self._index.search(query.detach().cpu().numpy(), self.candidates + self._max_excluded)
        rows = zip(found.tolist(), groups, strict=True)
        allowed = [[at for at in row if self.passages[at].group != group][: self.candidates] for row, group in rows]
        return torch.tensor(allowed, device=query.device)

    def similarity(self, query: Tensor, candidates: Tensor) -> Tensor:
        return (self.vectors[candidates] * query[:, None]).sum(2)


class RAGModule(nn.Module):  # type: ignore[misc]
    """A trainable retriever. Untrained, it returns the passages nearest to the question's text, unmodified."""

    def __init__(self, knowledge: KnowledgeBase, image_dim: int, token_dim: int, documents: int) -> None:
        super().__init__()
        self.knowledge, self.documents = knowledge, min(documents, knowledge.candidates)
        width = knowledge.vectors.shape[1]
        self.image_scale = Standardizer(image_dim)
        self.from_image, self.from_text = nn.Linear(image_dim, width, bias=False), nn.Linear(width, width, bias=False)
        self.rank = nn.Parameter(torch.zeros(self.documents, token_dim))
        self.down, self.up = nn.Linear(token_dim, FUSION_RANK), nn.Linear(FUSION_RANK, token_dim, bias=False)
        for layer in (self.from_image, self.from_text, self.up):
            nn.init.zeros_(layer.weight)

    def query(self, image: Tensor, text: Tensor) -> Tensor:
        seen = self.image_scale(image) / math.sqrt(image.shape[1])
        return functional.normalize((text + self.from_text(text) + self.from_image(seen)).float())

    def logits(self, query: Tensor, candidates: Tensor) -> Tensor:
        return LOGIT_SCALE * self.knowledge.similarity(query, candidates)

    def retrieve(self, query: Tensor, groups: Sequence[str], random: torch.Generator | None = None) -> RetrievalResult:
        """The best passages, or with `random` a draw without replacement."""
        candidates = self.knowledge.search(query, groups)
        keys = logits = self.logits(query, candidates)
        if random is not None:  # the largest after Gumbel noise are such a draw
            keys = logits - torch.empty_like(logits).exponential_(generator=random).log()
        picks = keys.topk(self.documents).indices
        return RetrievalResult(candidates, picks, pick_log_probs(logits, picks))

    def fuse(self, tokens: Tensor, ranks: Tensor) -> Tensor:
        """[..., token_dim], [...] → what to add to a passage's token embeddings, knowing its place in the prompt."""
        return self.rank[ranks] + self.up(functional.gelu(self.down(tokens.float())))


def pick_log_probs(logits: Tensor, picks: Tensor) -> Tensor:
    """[B, N], [B, K] → [B, K]: each pick is a softmax over the candidates that are left (Plackett-Luce)."""
    chosen = functional.one_hot(picks, logits.shape[1])
    left = logits[:, None].masked_fill((chosen.cumsum(1) - chosen).bool(), -math.inf)
    return logits.gather(1, picks) - left.logsumexp(2)
