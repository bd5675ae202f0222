"""Four pairs of frames for `bench field`, each with a source model and 100 target frames.

`outlines` has one thin and rare class: the borders in the masks of `cells`.
"""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image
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


def write_pairs(data: Path, pairs: Path) -> None:
    for pair, (root, source, target, training) in PAIRS.items():
        write(pair, data / root / source, pairs / pair / "source", None)
        write(pair, data / root / target, pairs / pair / "target", FRAMES)
        names = (
            "other\noutline\n" if pair == "outlines" else (data / root / "classes.txt").read_text()
        )
        (pairs / pair / "classes.txt").write_text(names)
        fieldfit.train(pairs / pair / "source", out=pairs / pair / "model", **training)
