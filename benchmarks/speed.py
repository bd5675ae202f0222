"""fieldfit beside the plain loop and beside the limit, on amazon→webcam, as ratios in one run.

Without a GPU it takes ResNet-18 and counts CPU seconds, the loader's workers included. With one it
takes ResNet-50 and the wall clock.
"""

import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import torch
from harness import Bench, accuracies, files_in
from plain_loop import BATCH, adapt_plainly
from scaling import command_cost, scale_images, scale_search

import fieldfit
from fieldfit._cli.main import keep_freed_memory
from fieldfit._core.progress import tracker
from fieldfit._models.precision import has_bfloat16

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FAST_MODES = (["--method", "es"], ["--guide", "none"], [])


def clock() -> float:
    if DEVICE == "cpu":
        return sum(os.times()[:4])
    torch.cuda.synchronize()
    return time.perf_counter()


def limit(model: Path, count: int, bfloat16: bool) -> float:
    """Bare forward and backward passes over as many images, which are on the device already."""
    network = fieldfit.load(model).network.to(DEVICE, memory_format=torch.channels_last).train()
    network.head.requires_grad_(False)
    pixels = torch.randn(count, 3, 224, 224).to(DEVICE, memory_format=torch.channels_last)
    batches = pixels.tensor_split(-(-count // BATCH))

    def step(batch: torch.Tensor) -> None:
        network.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16):
            logits = network(batch)
        logits.sum().backward()

    step(batches[0])
    step(batches[-1])  # each batch size prepares its own kernels
    started = clock()
    for batch in batches:
        step(batch)
    return clock() - started


def accuracy(run: Path, when: str = "after") -> float:
    return 100 * accuracies(pd.read_csv(run / "predictions.csv"))[when]


def whole_network(model: Path, images: Path, out: Path, epochs: int, bfloat16: bool) -> float:
    """The seconds of one more epoch, with its labelling and its checkpoint."""
    count = len(files_in(images))
    earlier_limit = limit(model, count, bfloat16)
    starts, started = [], clock()

    def note(items: object, title: str, total: int) -> object:
        if title.startswith("Epoch"):
            starts.append(clock())
        return items

    token = tracker.set(note)
    fieldfit.adapt(model, images, out=out, method="es", epochs=epochs, bfloat16=bfloat16)
    tracker.reset(token)
    epoch, whole = median(np.diff(starts)), clock() - started
    bare = min(earlier_limit, limit(model, count, bfloat16))
    name = "es --bfloat16" if bfloat16 else "es"
    print(f"{name}: {epoch:.1f} s an epoch, {whole:.0f} s in all, {accuracy(out):.1f}%")
    print(f"  {bare / epoch:.0%} of its limit, {bare:.1f} s an epoch", flush=True)
    return epoch


def plain_loop(model: Path, images: Path, epochs: int) -> tuple[float, float, float]:
    starts, started, files, own = [], clock(), files_in(images), fieldfit.load(model)
    said = adapt_plainly(own.network, files, epochs, DEVICE, lambda: starts.append(clock()))
    right = np.array(own.classes)[said] == [file.parent.name for file in files]
    return median(np.diff(starts)), clock() - started, 100 * right.mean()


def compare(model: Path, images: Path, scratch: Path, epochs: int) -> None:
    epoch = whole_network(model, images, scratch / "whole", epochs, bfloat16=False)
    source = accuracy(scratch / "whole", "before")
    print(f"source model: {source:.1f}%")
    plain_epoch, plain_whole, plain_accuracy = plain_loop(model, images, epochs)
    print(f"plain loop: {plain_epoch:.1f} s an epoch, {plain_whole:.0f} s, {plain_accuracy:.1f}%")
    print(f"  an epoch of es is {plain_epoch / epoch:.2f} times as fast", flush=True)
    for index, flags in enumerate(FAST_MODES):
        out = scratch / str(index)
        cost = command_cost("adapt", model, images, "--out", out, "--freeze-backbone", *flags)
        seconds = cost.cpu_seconds if DEVICE == "cpu" else cost.wall_seconds
        kept = (accuracy(out) - source) / (plain_accuracy - source)
        print("--freeze-backbone", *flags, f": {seconds:.0f} s, {accuracy(out):.1f}%")
        print(f"  {plain_whole / seconds:.1f} times as fast, {kept:.0%} of the gain", flush=True)
    if has_bfloat16(torch.device(DEVICE)):
        epoch = whole_network(model, images, scratch / "bfloat16", epochs, bfloat16=True)
        print(f"  {plain_epoch / epoch:.2f} times as fast as the plain loop", flush=True)


def main() -> None:
    bench = Bench(__doc__, shares_features=False, epochs=15)
    keep_freed_memory()  # as the command does; the plain loop and the limit gain from it too
    model = bench.model("amazon", *([] if DEVICE == "cpu" else ["resnet50.a1_in1k"]))
    with tempfile.TemporaryDirectory() as scratch:
        compare(model, bench.images("webcam"), Path(scratch), bench.arguments.epochs)
    scale_images(bench.model("usps"), bench.images("mnist"), 6000, "--epochs", "2")
    scale_search(10_000)


if __name__ == "__main__":
    main()
