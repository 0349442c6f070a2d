"""Tiny models in the real formats, and a task that they can learn: which colour is the picture?"""

import json
import random
from functools import cache

import pytest
from PIL import Image

from trainwire.training.devices import DeviceSettings
from trainwire.training.vision.datasets import load_dataset
from trainwire.training.vision.recipe import ArchitectureSettings, DataSettings, FrozenModels, TrainingSettings

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "pale yellow": (250, 250, 160)}
QUESTIONS = ("Which colour ?", "What is the colour of this picture ?")
NOTES = [f"Some things are {colour} ." for colour in COLOURS] + ["This is a picture .", "What is this ?"]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["<pad>", "<end>", "<unk>", *sorted(set(" ".join([*QUESTIONS, *NOTES, "Question: Answer: Note:"]).split()))]
    core = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="<end>", unk_token="<unk>")


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(kind)` is a model's folder."""
    import torch
    import transformers as hf

    words = tokenizer()
    text = {"vocab_size": len(words), "bos_token_id": None, "eos_token_id": 1, "initializer_range": 0.3}
    image = {"image_size": 16, "patch_size": 4, **SIZES}
    scan = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 8, **text}

    def reader():
        """A Llama that says a colour and ends, and can be steered: it says the caption's, where there is one."""
        model, draw = (
            hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, **text | {"initializer_range": 0.05})),
            random.Random(0),
        )
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        for _ in range(60):
            asked, notes = (
                draw.choice(QUESTIONS),
                "".join(f"Note: {each} " for each in draw.sample(NOTES, draw.choice([0, 2]))),
            )
            texts = [f"{f'{each.split()[0]} ' * 4}{notes}Question: {asked} Answer: {each} <end>" for each in COLOURS]
            batch = words(texts, padding=True, return_tensors="pt")["input_ids"]
            labels = batch.masked_fill((batch == 0) | (torch.arange(batch.shape[1]) < batch.shape[1] - 3), -100)
            optimizer.zero_grad()
            model(batch, labels=labels).loss.backward()
            optimizer.step()
        return model

    makers = {
        "clip": lambda: hf.CLIPModel(hf.CLIPConfig(text_config=SIZES | text, vision_config=image)),
        "dinov2": lambda: hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**image)),
        "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, **text)),
        "reader": reader,
        "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=32, n_layer=1, n_head=2, n_positions=64, **text)),
        "mamba": lambda: hf.MambaForCausalLM(hf.MambaConfig(**scan)),
        "mamba2": lambda: hf.Mamba2ForCausalLM(hf.Mamba2Config(num_heads=4, head_dim=16, n_groups=1, **scan)),
        "bert": lambda: hf.BertModel(hf.BertConfig(vocab_size=len(words), **SIZES)),
    }

    @cache
    def make(kind):
        torch.manual_seed(0)
        makers[kind]().save_pretrained(folder := tmp_path_factory.mktemp(kind))
        words.save_pretrained(folder)
        preparation = {"crop_size": {"height": 16, "width": 16}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
        if kind in ("clip", "dinov2"):
            (folder / "preprocessor_config.json").write_text(json.dumps(preparation))
        return str(folder)

    return make


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A folder with `questions.jsonl`, its images and `notes.txt`."""
    folder, draw, rows = tmp_path_factory.mktemp("colours"), random.Random(0), []
    for number, (colour, shade) in enumerate([*COLOURS.items()] * 10):
        Image.new("RGB", (20, 16), tuple(c + draw.randint(-20, 5) for c in shade)).save(folder / f"{number}.png")
        rows += [{"image": f"{number}.png", "question": question, "answer": colour} for question in QUESTIONS]
    (folder / "questions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "notes.txt").write_text("\n\n".join(NOTES))
    return folder


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    from trainwire.kafka.blobs import BlobStore

    return BlobStore(tmp_path_factory.mktemp("blobs"))


@pytest.fixture(scope="session")
def data(colours, blobs):
    settings = DataSettings(data=(colours / "questions.jsonl",), knowledge=(colours / "notes.txt",), held_out=0.3)
    return load_dataset(settings, blobs.put)


@pytest.fixture(scope="session")
def budget():
    sizes = {"batch_size": 16, "connector_epochs": 10, "flow_steps": 80, "questions": 4, "minibatch": 16}
    return TrainingSettings(learning_rate=1e-2, lr=1e-3, devices=DeviceSettings(device="cpu"), **sizes)


@pytest.fixture(scope="session")
def new_agent(tiny, blobs, budget, tmp_path_factory):
    from trainwire.training.vision.agent import VisionAgent

    def make(language="reader", targets=(), **design):
        frozen, root = FrozenModels(tiny("clip"), tiny(language), tiny("bert"), targets), tmp_path_factory.mktemp("run")
        design = ArchitectureSettings(**{"grid": 2, "connector": "bidirectional"} | design)
        return VisionAgent(frozen, design, root, blobs.get, devices=budget.devices)

    return make
