"""Blank frames, a cut head, and meaningless names."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import Bench, accuracies, files_in, list_file
from PIL import Image

import fieldfit
from fieldfit._features.guide import TEXT_GUIDE, Guide

IMAGENET = {
    "back_pack": "backpack",
    "bike": "mountain bike",
    "keyboard": "computer keyboard",
    "laptop_computer": "laptop",
    "monitor": "monitor",
    "mouse": "computer mouse",
    "mug": "coffee mug",
    "projector": "projector",
}


def dark_frames(folder: Path, seed: int) -> list[Path]:
    """Black, white and grey, with a sensor's noise and a lens's darker corners."""
    random, (y, x) = np.random.default_rng(seed), np.mgrid[-1:1:240j, -1:1:320j]
    for number in range(30):
        level = random.choice([0, 3, 10, 25, 128, 250])
        pixels = (level - 1.5 * (x**2 + y**2))[..., None] + random.normal(0, 2, (240, 320, 3))
        Image.fromarray(pixels.clip(0, 255).astype("u1")).save(
            folder / f"blank-{seed}-{number}.jpg"
        )
    return sorted(folder.glob(f"blank-{seed}-*"))


def blank_cell(bench: Bench, pair: str, seed: int, mixed_in: bool) -> dict[str, float]:
    source, target = (bench.data / "field" / pair / side for side in ("source", "target"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = fieldfit.train(source, out=folder / "model", freeze_backbone=True, seed=seed)
        files = files_in(target) + (dark_frames(folder, seed) if mixed_in else [])
        images = list_file(files, folder / "images.txt")
        run = fieldfit.adapt(model, images, freeze_backbone=True, seed=seed)
        fresh = list_file(dark_frames(folder, 100 + seed), folder / "fresh.txt")
        sides = {"source": model, "adapted": run.model}
        return {k: float(fieldfit.predict(m, fresh)["confidence"].max()) for k, m in sides.items()}


def imagenet_cell(bench: Bench, seed: int) -> dict[str, float]:
    files = [file for file in files_in(bench.images("webcam")) if file.parent.name in IMAGENET]
    images, names = list_file(files, bench.work / "eight.txt"), list(IMAGENET.values())
    run = fieldfit.adapt(
        "timm/resnet18.a1_in1k", images, only_classes=names, freeze_backbone=True, seed=seed
    )
    folders = dict(zip(run.model.classes, IMAGENET, strict=True))
    return accuracies(run.predictions.replace({"label": folders, "source_label": folders}))


def names_cell(bench: Bench, pair: str, seed: int) -> dict[str, float]:
    source, target = (bench.data / "field" / pair / side for side in ("source", "target"))
    with tempfile.TemporaryDirectory() as scratch:
        model = fieldfit.train(source, out=scratch, freeze_backbone=True, seed=seed)

    def accuracy(words: str | None) -> float:
        described = words and {
            name: words.format(number=n, letter=chr(65 + n)) for n, name in enumerate(model.classes)
        }
        run = fieldfit.adapt(
            model, target, guide=TEXT_GUIDE, describe=described, freeze_backbone=True, seed=seed
        )
        return accuracies(run.predictions)["after"]

    with patch.object(Guide, "class_vectors", None):
        unused = accuracy(None)
    return {"unused": unused, "numbers": accuracy("{number}"), "types": accuracy("type {letter}")}


def main() -> None:
    bench = Bench(__doc__, seeds=3)
    for seed in range(bench.arguments.seeds):
        bench.cell(f"imagenet {seed}", imagenet_cell, bench, seed)
        for pair in ("waste", "plants"):
            bench.cell(f"names {pair} {seed}", names_cell, bench, pair, seed)
            for mixed_in in (False, True):
                bench.cell(
                    f"blank {pair} {mixed_in} {seed}", blank_cell, bench, pair, seed, mixed_in
                )


if __name__ == "__main__":
    main()
