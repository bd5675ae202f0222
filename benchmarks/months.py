"""Six runs in a row, each on new images of one target and from the run before it.

The data set's own labels stand in for a user's. All runs are scored on the same fresh images.
"""

import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Bench

import fieldfit
from fieldfit._core.options import InferenceOptions
from fieldfit._models.splitting import Split
from fieldfit._runs.run import asked_paths
from fieldfit._tasks.classification.labels import LabelledImages, list_labelled, subset
from fieldfit._tasks.registry import place_model

PAIRS = {
    "waste": ("waste-source", "waste-target"),
    "plants": ("plants-source", "plants-target"),
    "webcam": ("amazon", "webcam"),
    "sketch": ("photo", "sketch"),
}
LABELS = {"none": [0] * 6, "first": [40] + [0] * 5, "each": [40] + [10] * 5}
MOST_IMAGES, FRESH = 1800, 0.3


def accuracy(model: fieldfit.Model, images: LabelledImages) -> float:
    domain = place_model(model, InferenceOptions()).read_labelled(model, images, Split.FEATURES)
    return domain.score(model)[0].summary()["accuracy"]


def measure(bench: Bench, pair: str, labels: str, seed: int) -> dict:
    source, target = PAIRS[pair]
    model = fieldfit.load(last := bench.model(source))
    domain = list_labelled(bench.images(target), model.classes)
    # Every seed shares one set of images, whose features are then computed once.
    places = np.random.default_rng(0).permutation(len(domain.labels))[:MOST_IMAGES]
    unseen, seen = np.split(
        np.random.default_rng(seed).permutation(places), [int(FRESH * len(places))]
    )
    fresh, scores, verdicts = subset(domain, unseen), [], []
    with tempfile.TemporaryDirectory() as folder:
        for month, (count, part) in enumerate(
            zip(LABELS[labels], np.array_split(seen, 6), strict=True)
        ):
            images = subset(domain, part)
            truth = dict(
                zip(
                    images.listing.names,
                    np.array(model.classes)[images.labels].tolist(),
                    strict=True,
                )
            )
            adapting = partial(fieldfit.adapt, last, images.listing, seed=seed, train="head")
            given = (
                {path: truth[path] for path in asked_paths(adapting())[:count]} if count else None
            )
            run = adapting(labels=given, out=(last := Path(folder, str(month))))
            scores.append(accuracy(run.model, fresh))
            verdicts.append(run.verdict)
    result = {"source": accuracy(model, fresh), "first": scores[0], "last": scores[-1]}
    return result | {"below best": max(scores) - scores[-1], "scores": scores, "verdicts": verdicts}


def main() -> None:
    bench, rows = Bench(__doc__, seeds=3), []
    for seed, pair, labels in product(range(bench.arguments.seeds), PAIRS, LABELS):
        if cell := bench.cell(f"months-{pair}-{labels}-{seed}", measure, bench, pair, labels, seed):
            rows.append(cell | {"pair": pair, "labels": labels})
    groups = pd.DataFrame(rows).groupby(["pair", "labels"], sort=False)
    table = groups[["source", "first", "last", "below best"]].mean()
    print((100 * table.assign(worst=groups["below best"].max())).round(1))


if __name__ == "__main__":
    main()
