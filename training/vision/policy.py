"""The policy: a frozen language model, prompted with the connector's image tokens, retrieved passages and the question.

The connector is ML-Mamba's (arXiv 2407.19832): a Mamba-2 layer scans the patches, followed by SwiGLU and an MLP.
The paper leaves open how scans are merged. Here they share one Mamba-2 layer, and are averaged in patch order.
"""

from __future__ import annotations

import inspect
import logging
import math
import sys
from collections.abc import Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from trainwire.errors import TrainwireError
from trainwire.training.language.causal_lm import IGNORED, ModelSettings, load_model, load_tokenizer, predict
from trainwire.training.vision.recipe import CONNECTOR, ArchitectureSettings
from trainwire.training.vision.retrieval import RAGModule

CPU_CHUNK = 16  # the reference scan pads to a whole chunk and is quadratic in it: the default 256 is 50 times slower
_MAMBA = ("transformers.models.mamba2.modeling_mamba2", "transformers.models.mamba.modeling_mamba")
CUE = "Answer:"
_TEXT, _PADDING, _IMAGE = -1, -2, -3  # what a place in the prompt holds; a passage's tokens have its rank


def use_reference_scans() -> None:
    """Transformers binds mamba-ssm's kernels at import wherever they are installed, and they run on CUDA alone."""
    hidden = [name for name in ("mamba_ssm", "causal_conv1d") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        for module in _MAMBA:
            import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
    logging.getLogger("transformers.integrations.hub_kernels").setLevel(logging.ERROR)  # it says to install them


def scan_orders(side: int, scan: str) -> Tensor:
    """[scans, side²]: the patches in the order of each scan."""
    rows = torch.arange(side * side)
    forwards = [rows, rows.view(side, side).T.flatten()] if scan == "cross" else [rows]
    return torch.stack([order for forward in forwards for order in (forward, forward.flip(0))])


class MSCConnector(nn.Module):  # type: ignore[misc]
    """[B, P, vision_dim] → [B, P, text_dim], for P patches in a square. `scan="mlp"` is the MLP alone.

    With `pool`, all patches are scanned, and then averaged into pool² tokens.
    """

    def __init__(
        self, vision_dim: int, text_dim: int, width: int = 512, scan: str = "bidirectional", pool: int | None = None
    ) -> None:
        super().__init__()
        if scan not in ("bidirectional", "cross", "mlp"):
            raise ValueError(f"scan must be bidirectional, cross or mlp, not {scan!r}")
        self.scan, self.pool = scan, pool
        self.projection = nn.Sequential(nn.LayerNorm(vision_dim), nn.Linear(vision_dim, width))
        self.mlp = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.GELU(), nn.Linear(width, text_dim)
        )
        if scan != "mlp":
            from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer

            heads = width // 32 if width % 256 == 0 else 8  # the CUDA kernels need a multiple of 8
            shape = {"num_heads": heads, "head_dim": 2 * width // heads, "state_size": 16, "n_groups": 1}
            self.mixer = Mamba2Mixer(Mamba2Config(hidden_size=width, expand=2, num_hidden_layers=1, **shape), 0)
            self.scan_norm, self.gate_norm = nn.RMSNorm(width), nn.RMSNorm(width)
            self.gate, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def centre(self, patches: Tensor) -> None:
        """Start from what tells these images apart. Most of an encoder's output is the same for all of them."""
        norm = self.projection[0]
        values = functional.layer_norm(patches.float(), norm.normalized_shape)
        mean = values.mean((0, 1))
        if (spread := (values - mean).square().mean().sqrt()) > 1e-4:
            norm.weight.fill_(1 / spread)
            norm.bias.copy_(-mean / spread)

    def forward(self, patches: Tensor) -> Tensor:
        hidden = self.projection(patches).float()
        if self.scan != "mlp":
            hidden = hidden + self._scanned(self.scan_norm(hidden))
            gate, value = self.gate(self.gate_norm(hidden)).chunk(2, -1)
            hidden = hidden + self.down(functional.silu(gate) * value)
        if self.pool:
            square = self.mlp[:2](hidden).transpose(1, 2).unflatten(2, (math.isqrt(hidden.shape[1]), -1))
            return self.mlp[2:](functional.adaptive_avg_pool2d(square, self.pool).flatten(2).transpose(1, 2))
        return self.mlp(hidden)

    def _scanned(self, hidden: Tensor) -> Tensor:
        batch, count, _ = hidden.shape
        if (side := math.isqrt(count)) ** 2 != count:
            raise ValueError(f"{count} patches are not a square: leave out the class token")
        orders = scan_orders(side, self.scan).to(hidden.device)
        self.mixer.chunk_size = 64 if hidden.is_cuda else CPU_CHUNK
        scans = self.mixer(hidden[:, orders].flatten(0, 1)).unflatten(0, (batch, -1))
        return scans.take_along_dim(orders.argsort(1)[None, :, :, None], 2).mean(1)


class PromptEmbeddings(NamedTuple):
    """The distinct prompts of a batch, padded on the left, so that all answers start in one column."""

    embeddings: Tensor  # [U, L, D]
    attended: Tensor  # [U, L]
    copies: Tensor  # [B]: each row's prompt. PPO's attempts at a question often share one.


class VisualTextFusion(nn.Module):  # type: ignore[misc]
    """Builds prompt embeddings from image, passages and question, and scores answers with the language model."""

    def __init__(
        self, language: ModelSettings, vision_dim: int, design: ArchitectureSettings, device: str, bf16: bool
    ) -> None:
        super().__init__()
        if device == "cpu":
            use_reference_scans()
        self.tokenizer, config = load_tokenizer(language.model)
        self._longest = getattr(config, "max_position_embeddings", None)
        self.language = load_model(language, design.seed, torch.bfloat16 if bf16 else torch.float32, frozen=True)
        for module in self.language.modules():
            if device == "cpu" and type(module).__name__ == "Mamba2Mixer":
                module.chunk_size = CPU_CHUNK
        base = self.language.get_base_model() if language.lora_rank else self.language
        self._accepted = set(inspect.signature(base.forward).parameters)
        self.cache_name = "cache_params" if "cache_params" in self._accepted else "past_key_values"
        self.vocabulary, self.token_dim = self.language.get_input_embeddings().weight.shape
        torch.manual_seed(design.seed)
        width = design.width or min(512, max(32, self.token_dim // 32 * 32))
        self.connector = MSCConnector(vision_dim, self.token_dim, width, design.connector or CONNECTOR, design.pool)
        self.rag: RAGModule | None = None
        self._ids = lru_cache(100_000)(lambda text: self.tokenizer.encode(text, add_special_tokens=False))
        # A frozen model ends a short answer with a new line, and seldom with its end token.
        self.end: int = (self._ids("\n") or [self.tokenizer.eos_token_id])[-1]
        self.stops = sorted({self.end, self.tokenizer.eos_token_id} - {None})
        marked = self.tokenizer.encode(CUE)[:1]
        self._start = marked if marked == [self.tokenizer.bos_token_id] else []
        self.to(device).eval()

    @property
    def device(self) -> torch.device:
        return self.connector.mlp[0].weight.device

    def answer_ids(self, answers: Sequence[str]) -> Tensor:
        """[B, A], each with its end and padded with IGNORED. They are tokenised as they stand after the cue."""
        return self.padded([[*self._ids(f"{CUE} {answer}")[len(self._ids(CUE)) :], self.end] for answer in answers])

    def word_ids(self, text: str) -> list[int]:
        """In lower case and after a space, as its words would stand in an answer."""
        return list(self._ids(f" {text.lower()}"))

    def padded(self, answers: Sequence[Sequence[int]]) -> Tensor:
        rows = [torch.tensor(answer, dtype=torch.long) for answer in answers]
        return pad_sequence(rows, batch_first=True, padding_value=IGNORED).to(self.device)

    def text(self, tokens: Sequence[int]) -> str:
        said = [token for token in tokens if token != IGNORED and token not in self.stops]
        return str(self.tokenizer.decode(said, skip_special_tokens=True)).strip().partition("\n")[0].strip()

    def prompts(
        self, questions: Sequence[str], patches: Tensor | None, passages: Tensor | None = None
    ) -> PromptEmbeddings:
        """`patches` is [B, P, vision_dim], and `passages` is [B, K] places in the knowledge base."""
        seen, images = None, [0] * len(questions)
        if patches is not None:
            different, which = patches.unique(dim=0, return_inverse=True)
            seen, images = self.connector(different), which.tolist()
        chosen = [()] * len(questions) if passages is None else map(tuple, passages.tolist())
        keys = list(zip(questions, chosen, images, strict=True))
        distinct = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        rows, cells = [], 0 if seen is None else seen.shape[1]
        for question, places, _ in distinct:
            row = [(token, _TEXT) for token in self._start] + [(0, _IMAGE)] * cells
            for rank, place in enumerate(places):
                assert self.rag is not None
                row += [(token, rank) for token in self._ids(f"Note: {self.rag.knowledge.passages[place].text}\n")]
            rows.append(row + [(token, _TEXT) for token in self._ids(f"Question: {question}\n{CUE}")])
        length = max(map(len, rows))
        ids, kinds = (
            torch.tensor([[(0, _PADDING)] * (length - len(row)) + row for row in rows]).to(self.device).unbind(2)
        )
        embeddings = self.language.get_input_embeddings()(ids)
        if self.rag is not None and passages is not None:
            change = self.rag.fuse(embeddings, kinds.clamp(min=0)) * (kinds >= 0)[..., None]
            embeddings = embeddings + change.to(embeddings.dtype)
        if seen is not None:
            own = seen[[image for *_, image in distinct]].to(embeddings.dtype)
            embeddings = embeddings.masked_scatter((kinds == _IMAGE)[..., None], own)
        return PromptEmbeddings(embeddings, (kinds != _PADDING).long(), ids.new_tensor([distinct[key] for key in keys]))

    def inputs(self, embeddings: Tensor, attended: Tensor) -> dict[str, Any]:
        """For the language model. `attended` also covers what came before `embeddings` and is in a cache."""
        if self._longest and attended.shape[1] > self._longest:
            raise TrainwireError(
                f"a prompt and its answer have {attended.shape[1]} tokens, and the language model takes "
                f"{self._longest}: shorten the question, or lower --grid or --documents"
            )
        given = {"inputs_embeds": embeddings, "attention_mask": attended}
        if "position_ids" in self._accepted:
            given["position_ids"] = (attended.cumsum(1) - 1).clamp(min=0)[:, -embeddings.shape[1] :]
        if self.cache_name == "cache_params":  # a recurrent state has no past to mask
            given["attention_mask"] = attended[:, -embeddings.shape[1] :]
        return given

    def log_probs(self, prompts: PromptEmbeddings, answers: Tensor) -> Tensor:
        """[B, A] → [B, A], with 0 where an answer is IGNORED."""
        pairs, copies = torch.cat([prompts.copies[:, None], answers], 1).unique(dim=0, return_inverse=True)
        rows, answers = pairs[:, 0], pairs[:, 1:]
        real, tokens = answers != IGNORED, answers.clamp(min=0)
        embeddings = torch.cat([prompts.embeddings[rows], self.language.get_input_embeddings()(tokens[:, :-1])], 1)
        attended = torch.cat([prompts.attended[rows], real[:, 1:].long()], 1)
        # With all padding moved to the left, the longest prompt and the longest answer do not add up.
        order = attended.argsort(dim=1, stable=True)[:, -int(attended.sum(1).max()) :]
        given = self.inputs(embeddings.take_along_dim(order[..., None], 1), attended.gather(1, order))
        columns = torch.arange(order.shape[1] - int(real.sum(1).max()), order.shape[1], device=self.device)
        logits = predict(self.language, columns, **given, use_cache=False).logits
        chosen = logits[real[:, : len(columns)].flip(1)].float().log_softmax(1).gather(1, tokens[real][:, None])
        return torch.zeros_like(answers, dtype=torch.float32).masked_scatter(real, chosen)[copies]
