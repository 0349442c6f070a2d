"""Questions, passages and images. A question refers to its image by content hash."""

from __future__ import annotations

import hashlib
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from trainwire.errors import TrainwireError

Fetch = Callable[[str], bytes]  # an image's bytes, by its reference
Store = Callable[[bytes], str]  # keeps an image's bytes, and returns their reference
MAX_REPORTED = 10


@dataclass(frozen=True)
class VisualQuestion:
    """A question about an image, with its reference answers."""

    id: str
    text: str
    image: str | None = None  # `sha256:HEX`
    answers: tuple[str, ...] = ()
    group: str = ""  # its image or its trial: a split never divides a group

    @property
    def target(self) -> str:
        """What training teaches: the commonest answer, in lower case and on one line."""
        return Counter(" ".join(answer.lower().split()) for answer in self.answers).most_common(1)[0][0]


@dataclass(frozen=True)
class Passage:
    """A passage of the knowledge base."""

    text: str
    source: str
    group: str | None = None  # of the question that it was made from, which must not retrieve it


@dataclass(frozen=True)
class MultiModalDataset:
    """The training and held-out questions, and the knowledge base."""

    training: list[VisualQuestion]
    held_out: list[VisualQuestion]
    passages: list[Passage]
    has_plans: bool = False  # answers are steps with commas between them
    has_steps: bool = False  # each is one step, and its id is EPISODE/STEP


class RewardSplit(NamedTuple):
    """The training questions, by image or trial. On its own questions, a flow model's reward is too good to be true."""

    flow: list[VisualQuestion]
    validation: list[VisualQuestion]
    ppo: list[VisualQuestion]


def split_for_reward(questions: Sequence[VisualQuestion]) -> RewardSplit:
    """A half, a sixth and a third. With under three images or trials, a part that would be empty is the first."""
    groups = sorted({each.group for each in questions}, key=lambda group: shuffled(f"reward/{group}"))
    parts = {group: (0, 2, 1, 0, 2, 0)[rank % 6] for rank, group in enumerate(groups)}
    found = [[each for each in questions if parts[each.group] == part] for part in range(3)]
    return RewardSplit(*(part or found[0] for part in found))


def shuffled(name: str) -> bytes:
    """A sort key that is the same for every seed."""
    return hashlib.sha256(name.encode()).digest()


def episode_of(step_id: str) -> str:
    return step_id.rpartition("/")[0]


def fingerprint(items: Iterable[VisualQuestion | Passage]) -> str:
    """Of the content. Where a passage's file lies is no part of it."""
    rows = [(item.text, item.group) if isinstance(item, Passage) else astuple(item) for item in items]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]


def decode(data: bytes) -> Image.Image:
    """RGB as a viewer shows it: upright, on white where it is transparent, and with deep greys scaled to 8 bits."""
    try:
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        if image.mode.startswith(("I", "F")):  # converting would clip all above 255 to white
            values = np.asarray(image, np.float64)
            image = Image.fromarray((255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8))
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    except UnidentifiedImageError as error:
        raise TrainwireError("it is in no image format that Pillow knows") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise TrainwireError(str(error)) from error


def read_image(path: Path) -> bytes:
    try:
        decode(data := path.read_bytes())
    except (OSError, ValueError, TrainwireError) as error:
        raise TrainwireError(f"cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from error
    return data


class ImageImporter:
    """Stores each image once, and collects the errors so that one run reports them all."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._references: dict[Path, str] = {}
        self._problems: list[str] = []

    def add(self, choices: Sequence[Path], place: str) -> str:
        """The reference of the first that exists. It is empty after a problem."""
        path = next((choice for choice in choices if choice.exists()), choices[0])
        if path not in self._references:
            try:
                data = read_image(path)
            except TrainwireError as error:
                self._problems.append(f"{place}: {error}")
                self._references[path] = ""
            else:
                self._references[path] = self._store(data)
        return self._references[path]

    def raise_problems(self) -> None:
        if count := len(self._problems):
            lines = [
                *self._problems[:MAX_REPORTED],
                *([f"and {count - MAX_REPORTED} more"] if count > MAX_REPORTED else []),
            ]
            heading = f"{count} of {len(self._references)} images are missing or broken (--images names their folder):"
            raise TrainwireError("\n  ".join([heading, *lines]))
