"""`--train head`, `last` and `all` on a plainly fine-tuned ResNet-18: accuracy against time.

Each run adapts to 70% of the target, or to 600 sketches, and the rest is fresh. Times are CPU
seconds of `adapt` with the guide's features in the cache. Those of the guide are given apart.
"""

import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from harness import Bench

import fieldfit
from fieldfit._bench.budgets import ImageRounds
from fieldfit._bench.plain import fine_tune
from fieldfit._bench.shapes import adapted_and_fresh
from fieldfit._features.guide import DEFAULT_GUIDE, Guides
from fieldfit._tasks.classification.labels import LabelledImages, list_labelled, subset
from fieldfit._tasks.classification.task import Classification

PAIRS = {
    "webcam": ("office31/amazon/images", "office31/webcam/images"),
    "waste": ("field/waste/source", "field/waste/target"),
    "sketch": ("pacs/photo", "pacs/sketch"),
}
SKETCHES, FRESH_SKETCHES, TIMED = 600, 400, 64


def materials(bench: Bench, pair: str, seed: int) -> tuple[Path, LabelledImages, LabelledImages]:
    source, whole = (list_labelled(bench.data / side, None) for side in PAIRS[pair])
    model = bench.work / "models" / f"plain-{pair}-{seed}"
    if not model.exists():
        fine_tune(source, model, seed=seed)
    if pair == "sketch":
        order = np.random.default_rng(seed).permutation(len(whole.labels))
        fresh = order[SKETCHES : SKETCHES + FRESH_SKETCHES]
        return model, subset(whole, order[:SKETCHES]), subset(whole, fresh)
    return model, *adapted_and_fresh(whole, None, seed, True)


def scores(model: object, target: LabelledImages, fresh: LabelledImages) -> dict[str, float]:
    sides, loaded = {"adapted": target, "fresh": fresh}, fieldfit.load(model)
    cards = {name: Classification().evaluate(loaded, each) for name, each in sides.items()}
    return {name: 100 * card.summary()["accuracy"] for name, card in cards.items()}


def source_cell(bench: Bench, pair: str, seed: int) -> dict[str, float]:
    """It also fills the cache, and times the guide without that."""
    model, target, fresh = materials(bench, pair, seed)
    own = fieldfit.load(model)
    guide = Guides(own, own.classes, Classification(), target.listing)(DEFAULT_GUIDE)
    guide(range(len(target.labels)))
    started = time.process_time()
    with torch.no_grad():
        guide.forward(torch.rand(TIMED, 3, 224, 224))
    seconds = (time.process_time() - started) * len(target.labels) / TIMED
    return scores(model, target, fresh) | {"guide_seconds": seconds}


def mode_cell(bench: Bench, pair: str, seed: int, train: str, taught: bool = False) -> dict:
    """If `taught`, it gets the 50 labels that a run asks for, and only fresh images are scored."""
    model, target, fresh = materials(bench, pair, seed)
    labels = None
    if taught:
        first = partial(fieldfit.adapt, model, target.listing, train="head", seed=seed)
        labels = ImageRounds(first, target).labels(50)
    options = {"labels": labels, "seed": seed}
    started = time.process_time()
    run = fieldfit.adapt(model, target.listing, train=train, **options)
    result = {"seconds": time.process_time() - started, "verdict": run.verdict}
    if taught:
        return result | {"fresh": scores(run.model, target, fresh)["fresh"]}
    return result | scores(run.model, target, fresh)


def main() -> None:
    bench = Bench(__doc__, seeds=1)
    for seed in range(bench.arguments.seeds):
        for pair, taught in [*product(PAIRS, [False]), *product(("waste", "sketch"), [True])]:
            source = bench.cell(f"parts {pair} {seed} source", source_cell, bench, pair, seed)
            name, given = f"parts {pair}{'+labels' * taught} {seed}", (bench, pair, seed)
            _, last, whole = (
                bench.cell(f"{name} {train}", mode_cell, *given, train, taught)
                for train in ("head", "last", "all")
            )
            if source and last and whole and whole["fresh"] > source["fresh"]:
                kept = (last["fresh"] - source["fresh"]) / (whole["fresh"] - source["fresh"])
                warm, cold = (
                    (last["seconds"] + guide) / (whole["seconds"] + guide)
                    for guide in (0, source["guide_seconds"])
                )
                print(f"  last: {kept:.0%} of the gain on fresh images")
                print(f"  {warm:.0%} of the time, or {cold:.0%} with the guide's")


if __name__ == "__main__":
    main()
