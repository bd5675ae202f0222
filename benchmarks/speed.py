"""An epoch of `es` beside a plain PyTorch loop, and beside bare passes through the network.

It takes a model from `fieldfit train` and class folders of images. Without a GPU it counts CPU
seconds, the loader's workers included.
"""

import argparse
import os
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from plain_loop import BATCH, adapt_plainly

import fieldfit
from fieldfit._cli.main import keep_freed_memory
from fieldfit._core.progress import tracker

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def clock() -> float:
    if DEVICE == "cpu":
        return sum(os.times()[:4])
    torch.cuda.synchronize()
    return time.perf_counter()


def limit(model: Path, count: int) -> float:
    """Bare forward and backward passes over as many images, which are on the device already."""
    network = fieldfit.load(model).network.to(DEVICE, memory_format=torch.channels_last).train()
    network.head.requires_grad_(False)
    pixels = torch.randn(count, 3, 224, 224).to(DEVICE, memory_format=torch.channels_last)
    batches = pixels.tensor_split(-(-count // BATCH))

    def step(batch: torch.Tensor) -> None:
        network.zero_grad()
        network(batch).sum().backward()

    step(batches[0])
    step(batches[-1])  # each batch size prepares its own kernels
    started = clock()
    for batch in batches:
        step(batch)
    return clock() - started


def ours(model: Path, files: list[Path], epochs: int) -> tuple[list[float], np.ndarray]:
    """When each epoch began, and each file's label."""
    starts = []

    def note(items: object, title: str, total: int) -> object:
        if title.startswith("Epoch"):
            starts.append(clock())
        return items

    tracker.set(note)
    run = fieldfit.adapt(model, files, method="es", epochs=epochs, cache=False)
    return starts, run.predictions["label"].to_numpy()


def plain(model: Path, files: list[Path], epochs: int) -> tuple[list[float], np.ndarray]:
    starts, own = [], fieldfit.load(model)
    said = adapt_plainly(own.network, files, epochs, DEVICE, lambda: starts.append(clock()))
    return starts, np.array(own.classes)[said]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()
    keep_freed_memory()  # as the command does; the others gain from it too
    files = sorted(options.images.glob("*/*.*"))
    bare = limit(options.model, len(files))
    for name, loop in (("plain loop", plain), ("es", ours)):
        starts, labels = loop(options.model, files, options.epochs)
        epoch, right = median(np.diff(starts)), labels == [file.parent.name for file in files]
        print(
            f"{name}: {epoch:.1f} s an epoch, {epoch / bare:.2f} times bare passes, "
            f"{right.mean():.1%}"
        )
