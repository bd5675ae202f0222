"""What each image costs only once: a second run, `predict`, and the guide on a large set."""

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from harness import accuracies, files_in, list_file
from scaling import command_cost

import fieldfit
from fieldfit._features.guide import DEFAULT_GUIDE, Guide
from fieldfit._tasks.classification.task import Classification

IMAGES, BATCH = 700, 64


def second_run(model: Path, images: Path) -> None:
    """Whole commands, with a cache that starts empty."""
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, FIELDFIT_CACHE=name):
        scratch, files = Path(name), files_in(images)
        listed = list_file(
            list(np.random.default_rng(0).permutation(files)[:IMAGES]), scratch / "list.txt"
        )
        command = "adapt", model, listed, "--train", "head", "--out"
        first = command_cost(*command, scratch / "first").cpu_seconds
        sheet = pd.read_csv(scratch / "first/to-label.csv")
        sheet["label"] = [Path(path).parent.name for path in sheet["path"]]
        sheet.to_csv(labels := scratch / "labels.csv", index=False)
        second = command_cost(*command, scratch / "second", "--labels", labels).cpu_seconds
    print(f"first run: {first:.0f} s; with 50 labels: {second:.0f} s, {second / first:.0%} of that")


def predicting(model: Path, images: Path) -> None:
    loaded, files = fieldfit.load(model), files_in(images)
    network = loaded.network.eval().to(memory_format=torch.channels_last)
    pixels = torch.randn(BATCH, 3, *loaded.preprocessing.size).to(memory_format=torch.channels_last)

    @torch.no_grad()
    def bare() -> float:
        started = time.process_time()
        for _ in range(4):
            network(pixels)
        return (time.process_time() - started) / (4 * BATCH)

    bare()
    earlier, started = bare(), time.process_time()
    fieldfit.predict(loaded, images, device="cpu")
    each, limit = (time.process_time() - started) / len(files), (earlier + bare()) / 2
    print(f"predict: {1000 * each:.1f} ms an image, {limit / each:.0%} of the bare pass's speed")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (len(files) // 10, len(files)):
            listed, out = (
                list_file(files[:count], Path(scratch, "list.txt")),
                Path(scratch, f"{count}.csv"),
            )
            cost = command_cost("predict", model, listed, "--out", out)
            print(f"  {count} images: {cost.mebibytes} MiB")


def guide_time() -> None:
    """On small random images."""
    seconds, forward = [], Guide.forward

    def timed(guide: Guide, pixels: torch.Tensor) -> torch.Tensor:
        started = time.process_time()
        features = forward(guide, pixels)
        seconds[-1] += time.process_time() - started
        return features

    images = np.random.default_rng(0).integers(256, size=(50_000, 10, 10, 3), dtype=np.uint8)
    layers = torch.nn.Conv2d(3, 3, 1), torch.nn.Flatten(), torch.nn.Linear(300, 10)
    model = fieldfit.load(torch.nn.Sequential(*layers), image_size=10)
    with patch.object(Guide, "forward", timed):
        for count in (5_000, 50_000):
            seconds.append(0.0)
            fieldfit.adapt(model, images[:count], guide=DEFAULT_GUIDE, cache=False, epochs=1)
    print("the guide at 5,000 and 50,000 images: {:.0f} s and {:.0f} s".format(*seconds))


def sample_accuracy(model: Path, images: Path, samples: Sequence[int], **options: object) -> None:
    """The accuracy on all `images`, when the guide sees a sample of them."""
    for sample in samples:
        with patch.object(Classification, "most_guided", return_value=sample):
            run = fieldfit.adapt(model, images, guide=DEFAULT_GUIDE, **options)
        print(f"a sample of {sample}: {accuracies(run.predictions)['after']:.2%}", flush=True)
