"""Segmenters with a few masks, and the energy term under the paper's recipe and over a long run.

DATA holds pairs as `bench field` reads them, each with a source, a target and a model. The frames
are split as there.
"""

import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import Bench
from pandas import DataFrame
from PIL import Image, ImageDraw

import fieldfit
from fieldfit._bench.shapes import adapted_and_fresh_frames
from fieldfit._core.options import InferenceOptions
from fieldfit._runs.run import asked_paths
from fieldfit._tasks.registry import place_model
from fieldfit._tasks.segmentation.domain import FrameDomain

SEEDS, MASKS, STROKE_SHARE = (0, 1), 5, 0.1
ALPHAS = (0, 0.1, 1)
PAPER = {"statistics": "source", "match_colours": False, "epochs_per_round": 2, "energy": "paper"}


def in_strokes(mask: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Straight lines at random places, blind to the classes, until they cover a tenth."""
    size = np.array(mask.shape[::-1])
    drawn = Image.new("1", tuple(size.tolist()))
    while np.asarray(drawn).mean() < STROKE_SHARE:
        start = random.uniform(0, size)
        end = start + random.uniform(-0.3, 0.3, 2) * size
        ImageDraw.Draw(drawn).line([*start, *end], 1, width=max(1, int(size.min()) // 60))
    return np.where(np.asarray(drawn), mask, 255).astype(np.uint8)


def measure(
    pair: Path, seed: int, masks: list[str] | None = None, strokes: bool = False, **options: object
) -> dict:
    adapted, fresh = adapted_and_fresh_frames(pair / "target", seed)
    names, random = adapted.listing.names, np.random.default_rng(seed)
    # Drawing every frame's mask takes a fifth of a run, and nothing here reads them.
    with tempfile.TemporaryDirectory() as folder, patch.object(FrameDomain, "run_table", no_table):
        for name in masks or ():
            mask = np.asarray(Image.open(adapted.masks[names.index(name)]))
            Image.fromarray(in_strokes(mask, random) if strokes else mask).save(
                Path(folder, f"{Path(name).stem}.png")
            )
        labels = folder if masks else None
        try:
            run = fieldfit.adapt(
                pair / "model", adapted.listing, labels=labels, seed=seed, **options
            )
        except fieldfit.RunError as error:
            return {"stopped": str(error)}
    task = place_model(run.model, InferenceOptions())
    others = adapted.part([place for place, name in enumerate(names) if name not in (masks or ())])
    seen, unseen = (task.evaluate(run.model, frames).summary() for frames in (others, fresh))
    scores = {"miou": seen["miou"], "fresh_miou": unseen["miou"], "ece": seen["ece"]}
    return scores | {"iou": seen["iou"], "verdict": run.verdict, "asked": asked_paths(run)}


def no_table(*_: object) -> DataFrame:
    return DataFrame()


def long_run(pair: Path, **settings: object) -> dict:
    """Ten times the default steps."""
    with tempfile.TemporaryDirectory() as out:
        options = {"source": pair / "source", "settings": {"epochs_per_round": 10, **settings}}
        try:
            fieldfit.adapt(pair / "model", pair / "target", out=out, method="cbst-ebm", **options)
        except fieldfit.RunError as error:
            return {"stopped": str(error)}
        history = json.loads(Path(out, "run.json").read_text())["history"]
        first, *_, last = (epoch["mean_energy"] for epoch in history)
        return {
            "first": first,
            "last": last,
            "miou": fieldfit.evaluate(out, pair / "target")["miou"],
        }


def main() -> None:
    bench = Bench(__doc__)
    for pair in sorted(each.parent for each in bench.data.glob("*/model")):
        for seed in SEEDS:
            name = f"masks-{pair.name}-seed{seed}"
            if (without := bench.cell(f"{name}-none", measure, pair, seed)) is None:
                continue
            bench.cell(f"{name}-chosen", measure, pair, seed, without["asked"])
            bench.cell(f"{name}-strokes", measure, pair, seed, without["asked"], strokes=True)
            names = adapted_and_fresh_frames(pair / "target", seed)[0].listing.names
            drawn = np.random.default_rng(seed).choice(names, MASKS, replace=False).tolist()
            bench.cell(f"{name}-fine-tuning", measure, pair, seed, drawn, method="bn")
        recipe = {"optimiser": "sgd", "rate": 5e-4, "batch_size": 2, "source": pair / "source"}
        for alpha in ALPHAS:
            options = recipe | {"method": "crst-ebm", "settings": PAPER | {"alpha": alpha}}
            bench.cell(f"paper-{pair.name}-{alpha}", measure, pair, 0, **options)
        for energy in ("bounded", "paper"):
            bench.cell(f"long-{pair.name}-{energy}", long_run, pair, energy=energy)
        bench.cell(f"long-{pair.name}-without", long_run, pair, alpha=0)


if __name__ == "__main__":
    main()
