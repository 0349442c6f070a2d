"""The generated task (what does the sign in the picture mean in a given town?) and its small stand-in models.

Only the picture says which sign it is. A sign has a usual meaning, but most towns give it one of their own, which the
knowledge base records. Some of those facts are asked about only in the held-out questions.

The stand-ins replace pretrained models. They are trained here on other pictures and random facts, and then frozen.
"""

from __future__ import annotations

import io
import json
import random
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn
from torch.nn import functional

from trainwire.common.atomic import atomic_directory
from trainwire.training.language.causal_lm import answer_loss, pad
from trainwire.training.language.examples import TokenSequence
from trainwire.training.vision.questions import MultiModalDataset, Passage, Store, VisualQuestion
from trainwire.training.vision.recipe import FrozenModels, TrainingSettings
from trainwire.training.vision.stages import StageTrainer

SIDE = 32
COLOURS = {"red": (215, 50, 45), "green": (45, 170, 70), "blue": (50, 90, 220), "yellow": (230, 205, 50)}
SHAPES = ("disc", "ring", "triangle", "cross")
SIGNS = list(product(COLOURS, SHAPES))
TOWNS = ("Arden", "Brill", "Corve", "Dunlow", "Esk", "Farrow", "Gault", "Hythe", "Irvel", "Jarn", "Kelso", "Lydd")
MEANINGS = (
    *("stop", "ferry", "market", "school", "bridge", "parking", "water", "danger"),
    *("hotel", "fuel", "tunnel", "harbour", "museum", "toll", "camping", "doctor"),
)
WORDINGS = ("What does this sign mean in {}?", "In {}, what is this sign for?", "I saw this in {}. What does it mean?")
USUAL = 0.35  # the chance that a town keeps a sign's usual meaning
UNASKED = 0.2  # the share of facts that no training question is about
TRAINING_IMAGES, HELD_OUT_IMAGES, QUESTIONS_EACH = 768, 250, 2
STAND_INS = FrozenModels("./stand-ins/encoder", "./stand-ins/language", "./stand-ins/embedder")
GRID, PPO_LR, PPO_UPDATES = 4, 1.5e-3, 40
STEPS = {"encoder": 150, "language": 250, "embedder": 100}
BATCH, WIDTH = 32, 64


def fact(town: str, sign: tuple[str, str], meaning: str) -> str:
    return f"In {town} a {' '.join(sign)} means {meaning}."


def paint(sign: tuple[str, str], draw: random.Random) -> Image.Image:
    """Anywhere in the picture, in any size and shade, under noise."""
    image = Image.new("RGB", (SIDE, SIDE), (draw.randint(20, 110),) * 3)
    pen, radius = ImageDraw.Draw(image), draw.randint(7, 12)
    x, y = (draw.randint(radius, SIDE - radius) for _ in range(2))
    colour = tuple(channel + draw.randint(-25, 25) for channel in COLOURS[sign[0]])
    box = (x - radius, y - radius, x + radius, y + radius)
    if sign[1] == "triangle":
        pen.regular_polygon((x, y, radius), 3, draw.randint(-15, 15), colour)
    elif sign[1] == "cross":
        pen.line((x - radius, y, x + radius, y), colour, 3)
        pen.line((x, y - radius, x, y + radius), colour, 3)
    else:
        pen.ellipse(box, colour if sign[1] == "disc" else None, colour, 3)
    noise = np.random.default_rng(draw.getrandbits(32)).normal(0, 12, (SIDE, SIDE, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def generate(seed: int, store: Store) -> MultiModalDataset:
    draw = random.Random(f"signs/{seed}")
    usual = dict(zip(SIGNS, draw.sample(MEANINGS, len(SIGNS)), strict=True))
    meanings = {
        (town, sign): usual[sign] if draw.random() < USUAL else draw.choice(MEANINGS)
        for town, sign in product(TOWNS, SIGNS)
    }
    unasked = set(draw.sample(list(meanings), round(UNASKED * len(meanings))))

    def questions(split: str, images: int) -> list[VisualQuestion]:
        made = []
        for number in range(images):
            paint(sign := draw.choice(SIGNS), draw).save(file := io.BytesIO(), "PNG")
            image = store(file.getvalue())
            towns = [town for town in TOWNS if split == "eval" or (town, sign) not in unasked]
            for town in draw.sample(towns, QUESTIONS_EACH):
                name = f"{split}-{number}-{town}{'-unasked' * ((town, sign) in unasked)}"
                made.append(
                    VisualQuestion(name, draw.choice(WORDINGS).format(town), image, (meanings[town, sign],), image)
                )
        return made

    passages = [
        Passage(fact(town, sign, meaning), f"the signs of {town}") for (town, sign), meaning in meanings.items()
    ]
    return MultiModalDataset(questions("train", TRAINING_IMAGES), questions("eval", HELD_OUT_IMAGES), passages)


def make_stand_ins(root: Path, budget: TrainingSettings, trainer: StageTrainer) -> FrozenModels:
    from transformers.utils import logging

    logging.disable_progress_bar()
    for name, make in {"encoder": _encoder, "language": _language, "embedder": _embedder}.items():
        if not (folder := root / "stand-ins" / name).exists():
            torch.manual_seed(trainer.seed)
            with atomic_directory(folder) as draft:
                whole, kept, loss = make(draft)
                own = budget.with_rate(4e-3, STEPS[name], BATCH)
                trainer.fit(f"stand-in-{name}", whole, loss, range(STEPS[name] * BATCH), 1, own, {})
                kept.save_pretrained(draft)
    return STAND_INS


def _encoder(folder: Path) -> tuple[nn.Module, Any, Any]:
    """A ResNet that learns to name the sign."""
    from transformers import ResNetConfig, ResNetModel

    preparation = {"size": SIDE, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preparation))
    body = ResNetModel(ResNetConfig(embedding_size=16, hidden_sizes=[24, WIDTH], depths=[1, 1], layer_type="basic"))

    def loss(model: Any, numbers: list[int]) -> tuple[Tensor, int]:
        labels = [number % len(SIGNS) for number in numbers]
        pictures = np.array([paint(SIGNS[at], random.Random(n)) for at, n in zip(labels, numbers, strict=True)])
        pixels = (torch.from_numpy(pictures).to(body.device) / 127.5 - 1).permute(0, 3, 1, 2)
        logits = model[1](body(pixels).pooler_output.flatten(1))
        return functional.cross_entropy(logits, torch.tensor(labels).to(body.device), reduction="sum"), len(labels)

    return nn.ModuleList([body, nn.Linear(WIDTH, len(SIGNS))]), body, loss


def _language(folder: Path) -> tuple[nn.Module, Any, Any]:
    """A Llama that learns to answer from a caption, which stands where the image will, or from notes."""
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = _tokenizer(folder)
    shape = {"hidden_size": WIDTH, "intermediate_size": 2 * WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=1, **shape))

    def example(draw: random.Random) -> TokenSequence:
        town, said = draw.choice(TOWNS), draw.choices(MEANINGS, k=1 + draw.choice([0, 0, 1, 2, 2]))
        caption = draw.sample([*draw.choice(SIGNS), *[said[0]] * 4, *["sign"] * (GRID**2 - 6)], GRID**2)
        notes = "".join(f"Note: {fact(town, draw.choice(SIGNS), meaning)} " for meaning in said[1:])
        answer = draw.choices(said, [1, 8, 2][: len(said)])[0]
        text = f"{' '.join(caption)} {notes}Question: {draw.choice(WORDINGS).format(town)} Answer: {answer}"
        ids = [*tokenizer.encode(text), tokenizer.eos_token_id]
        return TokenSequence(np.array(ids, np.int32), np.arange(len(ids)) >= len(ids) - 2)

    def loss(model: Any, numbers: list[int]) -> tuple[Tensor, Tensor]:
        batch = pad([example(random.Random(number)) for number in numbers])
        return answer_loss(model, {name: values.to(model.device) for name, values in batch.items()})

    return model, model, loss


def _embedder(folder: Path) -> tuple[nn.Module, Any, Any]:
    """A BERT that learns to find a fact from a question that names its town, and at times its sign."""
    from transformers import BertConfig, BertModel

    tokenizer = _tokenizer(folder)
    shape = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(tokenizer), max_position_embeddings=128, **shape))

    def embed(texts: list[str]) -> Tensor:
        given = tokenizer(texts, padding=True, return_tensors="pt").to(model.device)
        return functional.normalize((model(**given).last_hidden_state * given["attention_mask"][..., None]).sum(1))

    def loss(model: Any, numbers: list[int]) -> tuple[Tensor, int]:
        draw = random.Random(numbers[0])
        subjects = [(draw.choice(TOWNS), draw.choice(SIGNS)) for _ in numbers]
        asked = [
            " ".join([draw.choice(WORDINGS).format(town), *draw.sample(sign, draw.randint(0, 2))])
            for town, sign in subjects
        ]
        logits = 20 * embed(asked) @ embed([fact(town, sign, draw.choice(MEANINGS)) for town, sign in subjects]).T
        return -logits.log_softmax(1).diagonal().sum(), len(numbers)

    return model, model, loss


def _tokenizer(folder: Path) -> Any:
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = [*WORDINGS, *TOWNS, *MEANINGS, *(fact("", sign, "") for sign in SIGNS), "Note: Question: Answer:"]
    splitter = pre_tokenizers.Whitespace()
    found = sorted({word for word, _ in splitter.pre_tokenize_str(" ".join(words).replace("{}", "").lower())})
    core = Tokenizer(
        models.WordLevel({word: at for at, word in enumerate(["<pad>", "<end>", "<unk>", *found])}, "<unk>")
    )
    core.normalizer, core.pre_tokenizer = normalizers.Lowercase(), splitter
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<end>", unk_token="<unk>")
    tokenizer.save_pretrained(folder)
    return tokenizer
