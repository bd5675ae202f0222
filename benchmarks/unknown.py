"""Ways to make a model unsure of strangers, blank frames, a cut head, and meaningless names.

`off` looks for no strangers at all. The other ways all set them aside, and differ in what the model
learns of them. The default is `uniform and energy`.
"""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from harness import Bench, accuracies, files_in, list_file
from PIL import Image

import fieldfit
from fieldfit._assess.confidence import calibrated_readout, top_class
from fieldfit._features.guide import TEXT_GUIDE
from fieldfit._losses import evidential_kl, evidential_nll
from fieldfit._methods.auto import method
from fieldfit._methods.auto.strangers import Strangers
from fieldfit._models.model import readout_of, with_readout
from fieldfit.parts import labelled_term

GATE = "fieldfit._pipelines.concluding.abstaining"
TARGETS = method.AutoLabeller.targets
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


def no_strangers(features, *_, **__):  # noqa: ANN001, ANN002, ANN003, ANN201
    zeros = torch.zeros(len(features))
    return Strangers(zeros, zeros, zeros.bool())


def no_target(labeller, batch):  # noqa: ANN001, ANN201
    targets = TARGETS(labeller, batch)
    weights = 1 if targets.weights is None else targets.weights
    return replace(targets, weights=weights * (~labeller.state.set_aside[batch.indices]).float())


def evidential(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """ES's loss. For a stranger, whose target is flat, all evidence is misleading."""
    strange = labels.amax(1) < 0.5 + 0.5 / labels.shape[1]
    strange &= labels.amin(1) > 0.5 / labels.shape[1]
    usual = evidential_nll(logits, labels, 1.0) + 0.5 * evidential_kl(logits, labels.argmax(1), 1.0)
    alphas = logits.clamp(max=10).exp() + 1
    flat = torch.distributions.Dirichlet(torch.ones_like(alphas))
    return usual.where(
        ~strange, torch.distributions.Dirichlet(alphas).entropy().neg() + flat.entropy()
    )


def with_own_evidence(side, _, ordinary):  # noqa: ANN001, ANN201
    logits = side.outputs.logits[ordinary]
    confidence = float(top_class(logits, readout_of(side.model)).confidence.mean())
    return side._replace(model=with_readout(side.model, calibrated_readout(logits, confidence, 1)))


WAYS = {
    "off": [
        patch(GATE, lambda side, *_: side),
        patch.object(method, "find_strangers", no_strangers),
    ],
    "uniform": [patch(GATE, lambda side, *_: side)],
    "energy": [patch.object(method.AutoLabeller, "targets", no_target)],
    "evidential": [
        patch(GATE, with_own_evidence),
        patch.object(method, "cross_entropy_term", lambda w: labelled_term("es", w, evidential)),
    ],
    "uniform and energy": [],
}


def way_cell(bench: Bench, way: str, task: str, seed: int) -> dict[str, float]:
    with ExitStack() as changes:
        for change in WAYS[way]:
            changes.enter_context(change)
        table = fieldfit.bench(
            "field",
            data=bench.data / "field",
            out=changes.enter_context(tempfile.TemporaryDirectory()),
            tasks=task,
            methods="auto",
            labels=[50],
            seeds=[seed],
            freeze_backbone=True,
            cache=bench.work,
        )
    rows = table[(table["task"] == task) & (table["method"] != "source")]
    rows = rows[rows["metric"].isin(["accuracy", "fresh_accuracy", "fresh_auroc"])]
    return {f"{row.metric} ({row.method})": row.mean for row in rows.itertuples()}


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

    with patch.object(method.AutoLabeller, "_class_vectors", None):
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
            for way in WAYS:
                bench.cell(
                    f"way {way} {pair} {seed}", way_cell, bench, way, f"{pair}-unknown", seed
                )
        for pair in ("waste", "plants", "blood"):
            for way in ("off", "uniform and energy"):
                bench.cell(f"clean {way} {pair} {seed}", way_cell, bench, way, pair, seed)


if __name__ == "__main__":
    main()
