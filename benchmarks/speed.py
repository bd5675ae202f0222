"""fieldfit beside the plain loop and beside the limit, on amazon→webcam, as ratios in one run.

Without a GPU it takes ResNet-18 and counts CPU seconds, the loader's workers included. With one it
takes ResNet-50 and the wall clock. Further words select among its PARTS.
"""

import os
import random
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from harness import Bench, accuracies, files_in, list_file
from plain_loop import BATCH, adapt_plainly
from repeated_work import guide_time, predicting, sample_accuracy, second_run
from scaling import command_cost, scale_images, scale_search

import fieldfit
from fieldfit._cli.main import keep_freed_memory
from fieldfit._core.progress import tracker
from fieldfit._engine.devices import has_bfloat16
from fieldfit._features.store import sharing_features
from fieldfit._tasks.classification.task import GUIDED_IMAGES

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FAST_MODES = (["--method", "es"], ["--guide", "none"], [])
PARTS = ("epoch", "fast", "scale", "again", "predict", "guide", "sample", "limit")


class Plain(NamedTuple):
    epoch_seconds: float
    seconds: float
    accuracy: float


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
    fieldfit.adapt(
        model, images, out=out, method="es", epochs=epochs, bfloat16=bfloat16, cache=False
    )
    tracker.reset(token)
    epoch, whole = median(np.diff(starts)), clock() - started
    bare = min(earlier_limit, limit(model, count, bfloat16))
    name = "es --bfloat16" if bfloat16 else "es"
    print(f"{name}: {epoch:.1f} s an epoch, {whole:.0f} s in all, {accuracy(out):.1f}%")
    print(f"  {bare / epoch:.0%} of its limit, {bare:.1f} s an epoch", flush=True)
    return epoch


def plain_loop(model: Path, images: Path, epochs: int) -> Plain:
    starts, started, files, own = [], clock(), files_in(images), fieldfit.load(model)
    said = adapt_plainly(own.network, files, epochs, DEVICE, lambda: starts.append(clock()))
    right = np.array(own.classes)[said] == [file.parent.name for file in files]
    plain = Plain(median(np.diff(starts)), clock() - started, 100 * right.mean())
    print("plain loop: {:.1f} s an epoch, {:.0f} s in all, {:.1f}%".format(*plain), flush=True)
    return plain


def compare_epochs(model: Path, images: Path, scratch: Path, epochs: int, plain: Plain) -> None:
    for bfloat16 in (False, True) if has_bfloat16(torch.device(DEVICE)) else (False,):
        epoch = whole_network(model, images, scratch / f"whole-{bfloat16}", epochs, bfloat16)
        print(f"  {plain.epoch_seconds / epoch:.2f} times as fast as the plain loop", flush=True)


def compare_fast_modes(model: Path, images: Path, scratch: Path, plain: Plain) -> None:
    for index, flags in enumerate(FAST_MODES):
        out = scratch / f"fast-{index}"
        cost = command_cost(
            "adapt", model, images, "--out", out, "--freeze-backbone", "--no-cache", *flags
        )
        seconds = cost.cpu_seconds if DEVICE == "cpu" else cost.wall_seconds
        before, after = accuracy(out, "before"), accuracy(out)
        print("--freeze-backbone", *flags, f": {seconds:.0f} s, {after:.1f}% from {before:.1f}%")
        gains = f"{after - before:+.1f} points against its {plain.accuracy - before:+.1f}"
        print(f"  {plain.seconds / seconds:.1f} times the plain loop's speed, {gains}", flush=True)


def main() -> None:
    bench = Bench(__doc__, shares_features=False, epochs=15)
    parts, epochs = set(bench.words or PARTS), bench.arguments.epochs
    if not parts.issubset(PARTS) or epochs < 2:
        raise SystemExit(f"Choose among {', '.join(PARTS)}, with at least 2 epochs.")
    keep_freed_memory()  # as the command does; the plain loop and the limit gain from it too
    if parts & {"epoch", "fast"}:
        model = bench.model("amazon", *([] if DEVICE == "cpu" else ["resnet50.tv_in1k"]))
        images = bench.images("webcam")
        plain = plain_loop(model, images, epochs)
        with tempfile.TemporaryDirectory() as scratch:
            if "fast" in parts:
                compare_fast_modes(model, images, Path(scratch), plain)
            if "epoch" in parts:
                compare_epochs(model, images, Path(scratch), epochs, plain)
    if "again" in parts:
        second_run(bench.model("amazon"), bench.images("webcam"))
    if "predict" in parts:
        predicting(bench.model("amazon"), bench.images("amazon"))
    if "guide" in parts:
        guide_time()
    if "sample" in parts:
        with sharing_features(bench.work):
            sizes = 2817, 2000, 1000, 630
            sample_accuracy(bench.model("webcam"), bench.images("amazon"), sizes, train="head")
    if "limit" in parts:
        files = random.Random(0).sample(files_in(bench.images("mnist")), 50_000)
        listed = list_file(files, bench.work / "lists/mnist-50000.txt")
        with sharing_features(bench.work):
            sample_accuracy(bench.model("usps"), listed, (GUIDED_IMAGES, len(files)))
    if "scale" in parts:
        scale_images(bench.model("usps"), bench.images("mnist"), 6000, "--epochs", "2")
        scale_search(10_000)


if __name__ == "__main__":
    main()
