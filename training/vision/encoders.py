"""The frozen encoders of images and of sentences. Each is loaded when it first has something new to encode."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from trainwire.common.atomic import atomic_write
from trainwire.errors import TrainwireError
from trainwire.training.language.causal_lm import load_pretrained
from trainwire.training.vision.questions import Fetch, decode

BATCH = 16
IN_MEMORY = 2048  # images


class ImageFeatures:
    """Encodes each image once, and caches its patches in `folder` if there is one."""

    def __init__(self, name: str, grid: int, fetch: Fetch, folder: Path | None, device: str = "cpu") -> None:
        from transformers import AutoConfig

        self._name, self._grid, self._fetch, self._device = name, grid, fetch, device
        whole = load_pretrained(AutoConfig, name)
        self._config = getattr(whole, "vision_config", whole)
        if not hasattr(self._config, "num_channels"):
            raise TrainwireError(f"{name} is not a vision encoder")
        self.width: int = getattr(self._config, "hidden_size", None) or self._config.hidden_sizes[-1]
        files = [(file.name, file.stat().st_mtime_ns) for file in sorted(Path(name).glob("*"))]
        key = json.dumps([name, getattr(whole, "_commit_hash", None), files, grid])
        self._folder = folder and folder / hashlib.sha256(key.encode()).hexdigest()[:16]
        self._patches = lru_cache(IN_MEMORY)(self._load)
        self._means: dict[str | None, Tensor] = {}

    def __call__(self, images: Sequence[str | None]) -> Tensor:
        """[B, grid², width], in rows from the top left. Zeros stand for no image."""
        if self._folder:
            new = [image for image in dict.fromkeys(images) if image and not self._path(image).exists()]
            for start in range(0, len(new), BATCH):
                self._keep(new[start : start + BATCH])
        blank = torch.zeros(self._grid**2, self.width)
        return torch.stack([self._patches(image).float() if image else blank for image in images]).to(self._device)

    def means(self, images: Sequence[str | None]) -> Tensor:
        """[B, width]. These are small enough to keep for all images."""
        new = [image for image in dict.fromkeys(images) if image not in self._means]
        for part in (new[start : start + 256] for start in range(0, len(new), 256)):
            self._means |= zip(part, self(part).mean(1), strict=True)
        return torch.stack([self._means[image] for image in images])

    @cached_property
    def model(self) -> Any:
        from transformers import AutoModel

        model = load_pretrained(AutoModel, self._name, dtype=torch.float32)
        return getattr(model, "vision_model", model).to(self._device).eval().requires_grad_(False)

    @cached_property
    def _preparation(self) -> tuple[int, Tensor, Tensor]:
        from transformers.utils import cached_file

        try:
            found = json.loads(Path(cached_file(self._name, "preprocessor_config.json")).read_bytes())
            size = found.get("crop_size") or found["size"]
            side = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
            return side, torch.tensor(found["image_mean"]), torch.tensor(found["image_std"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise TrainwireError(f"{self._name} has no usable preprocessor_config.json: {error!r}") from error

    def _encode(self, images: Sequence[str]) -> Tensor:
        side, mean, spread = self._preparation
        # Squeezed and not cropped, as a question may be about the edge.
        pictures = [decode(self._fetch(image)).resize((side, side), Image.Resampling.BICUBIC) for image in images]
        pixels = ((torch.from_numpy(np.array(pictures)) / 255 - mean) / spread).permute(0, 3, 1, 2)
        with torch.no_grad(), torch.autocast(self._device, enabled=False):
            found = self.model(pixel_values=pixels.to(self._device)).last_hidden_state
        if found.ndim == 3:  # a transformer's patches come after its class token and registers
            cells = math.isqrt(found.shape[1])
            found = found[:, -(cells**2) :].transpose(1, 2).unflatten(2, (cells, cells))
        return functional.adaptive_avg_pool2d(found, self._grid).flatten(2).transpose(1, 2).half().cpu()

    def _path(self, image: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{hashlib.sha256(image.encode()).hexdigest()[:32]}.npy"

    def _keep(self, images: Sequence[str]) -> None:
        for image, patches in zip(images, self._encode(images), strict=True):
            with atomic_write(self._path(image)) as file:
                np.save(file, patches.contiguous().numpy())

    def _load(self, image: str) -> Tensor:
        if not self._folder:
            return self._encode([image])[0]
        try:
            return torch.from_numpy(np.load(self._path(image)))
        except (OSError, ValueError, EOFError):  # damaged or deleted
            self._keep([image])
            return torch.from_numpy(np.load(self._path(image)))


class SentenceVectors:
    """Embeds texts with a frozen sentence-transformers model."""

    def __init__(self, name: str, device: str = "cpu") -> None:
        self._name, self._device = name, device
        self._known: dict[str, Tensor] = {}

    def __call__(self, texts: Sequence[str]) -> Tensor:
        """[B, D], of length 1. Cached, since questions repeat in every epoch."""
        if new := [text for text in dict.fromkeys(texts) if text not in self._known]:
            self._known |= zip(new, self.encode(new), strict=True)
        return torch.stack([self._known[text] for text in texts]).to(self._device)

    def encode(self, texts: Sequence[str]) -> Tensor:
        with torch.autocast(self._device, enabled=False):
            return torch.from_numpy(self.model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False))

    @cached_property
    def model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        try:
            with torch.random.fork_rng([]):  # when it is loaded must not change what a seed draws
                return SentenceTransformer(self._name, device=self._device).eval().requires_grad_(False)
        except (OSError, ValueError) as error:
            raise TrainwireError(f"cannot load the model {self._name!r}: {str(error).splitlines()[0]}") from error


class Standardizer(nn.Module):  # type: ignore[misc]
    """Centres and scales an encoder's vectors, whose large common component would hide their differences."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, vectors: Tensor) -> None:
        self.mean.copy_(vectors.mean(0))
        spread = float((vectors - vectors.mean(0)).square().mean().sqrt())
        self.spread.fill_(spread if spread > 1e-4 else 1.0)

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) / self.spread
