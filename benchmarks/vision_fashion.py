"""Every stage on real pictures, with questions that need both the picture and a fact from the knowledge base.

    apt-get install dataset-fashion-mnist
    python benchmarks/vision_fashion.py [--seeds 1 2 3] [--folder DIR] [-- FLAGS OF train vision]

On which floor does a shop sell the item in the picture? There are 900 pictures of Fashion-MNIST (Xiao, Rasul and
Vollgraf), of 8 kinds, and 9 shops, so 72 made-up facts. Shirts and pullovers are left out, which look like T-shirts and
coats at 28 pixels. A shop keeps an item's usual floor about a third of the time. Training has one question about each
of 750 pictures, and none about a quarter of the facts. Each of the other 150 has one question about a fact that
training asked about, and one about a fact that it never did.

The seed makes the facts, the questions and the weights. The task, split and score were fixed before the first run, and
the settings of the flow model, B0 and B2 were chosen on seeds 0 and 10. With the same --folder, a stopped run goes on.
"""

import argparse
import gzip
import random
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from intervals import gain, interval
from PIL import Image
from vision_signs import answers, train

import trainwire
from trainwire.training.vision.evaluation import LABELS

SOURCE = Path("/usr/share/datasets/fashion-mnist")
ITEMS = {0: "T-shirts", 1: "trousers", 3: "dresses", 4: "coats", 5: "sandals", 7: "sneakers", 8: "bags", 9: "boots"}
SHOPS = ("Alder", "Birch", "Cedar", "Elm", "Hazel", "Maple", "Oak", "Rowan", "Willow")
FLOORS = ("red", "blue", "green", "yellow", "white", "black", "orange", "purple")
WORDINGS = ("Which floor of {} sells this?", "At {}, which floor has this?", "On which floor is this sold at {}?")
TRAINING, HELD_OUT, USUAL = 750, 150, 0.35
FLAGS = {
    "encoder": "facebook/dinov2-small", "language-model": "distilbert/distilgpt2", "width": 256, "batch-size": 8,
    "sft-lr": 1e-3, "connector-epochs": 2,
}  # fmt: skip
GAINS = [("b0", "blind"), ("b1", "b0"), ("b2", "b1"), ("b2", "blind_b2"), ("b3", "b2"), ("scan", "b0")]


def pictures(folder: Path) -> list[tuple[str, str]]:
    pixels, labels = (
        np.frombuffer(gzip.decompress((SOURCE / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    chosen = np.flatnonzero(np.isin(labels, list(ITEMS)))[: TRAINING + HELD_OUT]
    folder.mkdir(parents=True, exist_ok=True)
    for number in chosen:
        Image.fromarray(pixels.reshape(-1, 28, 28)[number]).save(folder / f"{number}.png")
    return [(f"{number}.png", ITEMS[labels[number]]) for number in chosen]


def write_task(folder: Path, seed: int) -> list[object]:
    """Returns its flags. In the held-out file, the questions about unasked facts are the even lines."""
    draw, shown = random.Random(seed), pictures(folder.parent / "images")
    usual = dict(zip(ITEMS.values(), draw.sample(FLOORS, len(ITEMS)), strict=True))
    floors = {
        (s, item): usual[item] if draw.random() < USUAL else draw.choice(FLOORS) for s, item in product(SHOPS, usual)
    }
    unasked = {(shop, item) for at, item in enumerate(usual) for shop in draw.sample(SHOPS, 2 + (at < 2))}

    def question(image: str, item: str, is_new: bool) -> dict[str, str]:
        shop = draw.choice([shop for shop in SHOPS if ((shop, item) in unasked) == is_new])
        return {"image": image, "question": draw.choice(WORDINGS).format(shop), "answer": floors[shop, item]}

    tables = {
        "data": [question(*each, False) for each in shown[:TRAINING]],
        "eval-data": [question(*each, is_new) for each in shown[TRAINING:] for is_new in (False, True)],
        "knowledge": [{"text": f"{shop} sells {item} on the {at} floor."} for (shop, item), at in floors.items()],
    }
    for name, rows in tables.items():
        trainwire.write_jsonl(folder / f"{name}.jsonl", rows)
    return [*(f"--{name}={folder / name}.jsonl" for name in tables), "--images", folder.parent / "images"]


def report(runs: list[dict[str, list[dict]]]) -> None:
    def scores(stage: str, part: slice, name: str = "vqa_accuracy") -> list[float]:
        return [row["scores"][name] for run in runs for row in run[stage][part]]

    def images(part: slice) -> list[object]:
        return [row["image"] for run in runs for row in run["b0"][part]]

    parts = {"all": slice(None), "asked facts": slice(0, None, 2), "unasked facts": slice(1, None, 2)}
    every = parts["all"]
    print(f"| stage | {' | '.join(parts)} | unguided | hallucination rate | each seed |")
    for stage, label in (LABELS | {"scan": "B0 with the scan"}).items():
        cells = [interval(scores(stage, part), images(part)) for part in parts.values()]
        cells += [f"{np.mean(scores(stage, every, name)):.2f}" for name in ("unguided", "hallucination_rate")]
        cells.append(", ".join(f"{np.mean([row['scores']['vqa_accuracy'] for row in run[stage]]):.2f}" for run in runs))
        print(f"| {label} | {' | '.join(cells)} |")
    for name in ("right_first", "vqa_accuracy"):
        print(f"| flow, {name} | {' | '.join(interval(scores('flow', p, name), images(p)) for p in parts.values())} |")
    for name, (ours, theirs) in [*product(["vqa_accuracy"], GAINS), ("unguided", ("b3", "b2"))]:
        cells = [gain(scores(ours, part, name), scores(theirs, part, name), images(part)) for part in parts.values()]
        print(f"| {ours} over {theirs}, {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--folder", type=Path, help="keep the runs here")
    parser.add_argument("flags", nargs="*")
    arguments, runs = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in arguments.seeds:
            folder = (arguments.folder or Path(scratch)).absolute() / f"fashion-{seed}"
            flags = [*write_task(folder, seed), *(f"--{name}={value}" for name, value in FLAGS.items())]
            flags += ["--seed", seed, *arguments.flags]
            train(folder / "mlp", *flags, "--stage", "all")
            train(folder / "scan", *flags, "--connector", "bidirectional", "--stage", "b0")
            runs.append({stage: answers(folder / "mlp", stage) for stage in [*LABELS, "flow"]})
            runs[-1]["scan"] = answers(folder / "scan", "b0")
    report(runs)


if __name__ == "__main__":
    main()
