"""Five pairs of frames for `bench field`, each with a source model and 100 target frames.

Two have one thin and rare class. In `outlines` it is the borders in the masks of `cells`. In
`cracks` it is drawn lines: bright on solar cells, then dark on steel, which has bright scratches.
"""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import maximum_filter, minimum_filter

import fieldfit

FRAMES = 100
PAIRS = {
    "dusk": ("camvid", "day", "dusk", {"epochs": 4}),
    "cells": ("field/cells", "source", "target", {"epochs": 5}),
    "roads": ("field/roads", "source", "target", {"epochs": 6}),
    "outlines": ("field/cells", "source", "target", {"epochs": 6, "image_size": 128}),
}


def outline(mask: np.ndarray) -> np.ndarray:
    """A sixtieth of the frame wide."""
    width = len(mask) // 60 + 1
    return (maximum_filter(mask, width) != minimum_filter(mask, width)).astype(np.uint8)


def write(pair: str, origin: Path, folder: Path, most: int | None) -> None:
    frames = sorted((origin / "images").iterdir())
    for kind in ("images", "masks"):
        (folder / kind).mkdir(parents=True)
    for frame in np.random.default_rng(0).permutation(frames)[:most]:
        shutil.copy(frame, folder / "images")
        mask = np.asarray(Image.open(origin / "masks" / f"{frame.stem}.png"))
        mask = outline(mask) if pair == "outlines" else mask
        Image.fromarray(mask).save(folder / "masks" / f"{frame.stem}.png")


def cracked(
    photo: Path, sign: int, widths: tuple[float, float], random: np.random.Generator
) -> tuple[Image.Image, Image.Image]:
    grey = np.asarray(Image.open(photo).convert("L").resize((160, 160)), float)
    lines = Image.new("L", (640, 640))
    for _ in range(random.integers(1, 3)):
        angles = random.uniform(0, 6.3) + random.normal(0, 0.25, 40).cumsum()
        angles += random.normal(0, 0.4, 40)
        points = random.uniform(120, 520, 2) + (12 * np.c_[np.cos(angles), np.sin(angles)]).cumsum(
            0
        )
        ImageDraw.Draw(lines).line([*map(tuple, points)], 255, int(4 * random.uniform(*widths)))
    cover = np.asarray(lines.resize((160, 160), Image.Resampling.BOX)) / 255
    depth = sign * cover * random.uniform(15, 45) * random.uniform(0.3, 1.3, cover.shape)
    frame = (grey + depth + random.normal(0, 3, cover.shape)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(frame).convert("RGB"), Image.fromarray((cover > 0.4).astype(np.uint8))


def write_cracks(data: Path, folder: Path) -> None:
    random = np.random.default_rng(0)
    sides = ("source", "solar", 200, 1, (3, 5)), ("target", "steel", FRAMES, -1, (2, 3.5))
    for side, origin, count, sign, widths in sides:
        photos = sorted((data / "field" / origin / "source").glob("*/*"), key=str)
        for number, photo in enumerate(random.permutation(photos)[:count]):
            pictures = cracked(photo, sign, widths, random)
            for kind, picture in zip(("images", "masks"), pictures, strict=True):
                (folder / side / kind).mkdir(parents=True, exist_ok=True)
                picture.save(folder / side / kind / f"{number}.png")
    (folder / "classes.txt").write_text("other\ncrack\n")
    fieldfit.train(folder / "source", out=folder / "model", epochs=3)


def write_unshifted(data: Path, pairs: Path, folder: Path) -> None:
    """The model of `dusk`, on day frames that it has not seen."""
    shutil.copytree(pairs / "dusk/model", folder / "model")
    write("holdout", data / "camvid/day-holdout", folder / "target", 70)


def write_pairs(data: Path, pairs: Path) -> None:
    write_cracks(data, pairs / "cracks")
    for pair, (root, source, target, training) in PAIRS.items():
        write(pair, data / root / source, pairs / pair / "source", None)
        write(pair, data / root / target, pairs / pair / "target", FRAMES)
        names = (
            "other\noutline\n" if pair == "outlines" else (data / root / "classes.txt").read_text()
        )
        (pairs / pair / "classes.txt").write_text(names)
        fieldfit.train(pairs / pair / "source", out=pairs / pair / "model", **training)
