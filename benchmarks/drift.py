"""How often `drift` raises a false alarm and misses a shift, what it says changed, and its time.

Each domain is described once, and the draws are taken from those rows.
"""

import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
from harness import Bench, files_in, list_file

import fieldfit
from fieldfit._assess.drift import Described, compare
from fieldfit._core.options import InferenceOptions
from fieldfit._runs.summary import summarise
from fieldfit._tasks.classification.labels import list_labelled, subset
from fieldfit._tasks.registry import place_model

GROUPS = [
    ("amazon", "dslr", "webcam"),
    ("photo", "sketch"),
    *((f"{pair}-source", f"{pair}-target") for pair in ("waste", "plants", "blood")),
]
SIZES, DRAWS, MOST_IMAGES, KEPT = (50, 100, 500), 200, 1000, 250


def described(bench: Bench, source: str, target: str) -> tuple[Described, np.ndarray]:
    """With the true classes, which only serve to draw a skewed sample."""
    if not (file := bench.work / f"drift-{source}-{target}.npz").exists():
        model = fieldfit.load(bench.model(source))
        images = list_labelled(bench.images(target), model.classes)
        images = subset(
            images, np.random.default_rng(0).permutation(len(images.labels))[:MOST_IMAGES]
        )
        domain = place_model(model, InferenceOptions()).read_labelled(model, images)
        np.savez(file, *summarise(model, domain).images, domain.strata())
    *rows, truth = np.load(file).values()
    return Described(*rows), truth


def part(images: Described, rows: np.ndarray) -> Described:
    return Described(images.features[rows], images.labels[rows])


def halves(bench: Bench, source: str, site: str) -> dict:
    (images, truth), random = described(bench, source, site), np.random.default_rng(0)
    result = {}
    for size in SIZES:
        draws = (
            np.array_split(random.permutation(len(truth))[: 2 * size], 2) for _ in range(DRAWS)
        )
        found = [compare(part(images, a), part(images, b)) for a, b in draws]
        result[f"false alarms, {size}"] = float(
            np.mean([each.changed is not None for each in found])
        )
    return result


def skewed(bench: Bench, source: str, site: str) -> dict:
    """Half of the classes become ten times as common as the others."""
    (images, truth), random = described(bench, source, site), np.random.default_rng(0)
    said = []
    for _ in range(DRAWS // 4):
        earlier, later = np.split(random.permutation(len(truth)), [min(KEPT, len(truth) // 3)])
        weights = np.where(random.permutation(truth.max() + 1) % 2, 1, 10)[truth[later]]
        drawn = random.choice(later, 100, replace=False, p=weights / weights.sum())
        said.append(compare(part(images, earlier), part(images, drawn)).changed)
    return {kind: said.count(kind) / len(said) for kind in ("mix", "images")}


def between(bench: Bench, source: str, target: str, first: str) -> dict:
    """A hundred images of each side. `first` is the domain of the model."""
    sides, random = (
        [described(bench, first, s)[0] for s in (source, target)],
        np.random.default_rng(0),
    )
    found = [
        compare(*(part(side, random.permutation(len(side.labels))[:100]) for side in sides))
        for _ in range(DRAWS)
    ]
    return {
        "found": float(np.mean([each.changed is not None for each in found])),
        "called images": float(np.mean([each.changed == "images" for each in found])),
        "shift": float(np.mean([each.shift for each in found])),
    }


def unseen(bench: Bench, site: str, **options: object) -> dict:
    """A whole network learns from half of a site, and the other half must not look like drift."""
    files = np.random.default_rng(0).permutation(files_in(bench.images(site))).tolist()[:1000]
    with tempfile.TemporaryDirectory() as folder:
        seen = Path(folder, "seen.txt")
        seen.write_text("".join(f"{file.absolute()} {file.parent.name}\n" for file in files[::2]))
        model = fieldfit.train(seen, out=Path(folder, "model"), **options)
        found = fieldfit.drift(model, list_file(files[1::2], Path(folder, "unseen.txt")))
    return {name: float(found[name]) for name in ("drifted", "shift", "p_value")}


def seconds(bench: Bench) -> dict:
    model, best = bench.model("amazon"), {}
    images = list_file(files_in(bench.images("webcam"))[:500], bench.work / "drift.txt")
    for command in [fieldfit.predict, fieldfit.drift] * 3:
        started = time.process_time()
        command(model, images)
        best[command.__name__] = min(
            time.process_time() - started, best.get(command.__name__, np.inf)
        )
    return best | {"ratio": best["drift"] / best["predict"]}


def main() -> None:
    bench = Bench(__doc__)
    for group in GROUPS:
        for site in group:
            bench.cell(f"drift-halves-{site}", halves, bench, group[0], site)
            bench.cell(f"drift-skewed-{site}", skewed, bench, group[0], site)
        for source, target in combinations(group, 2):
            bench.cell(f"drift-between-{source}-{target}", between, bench, source, target, group[0])
    for site in ("waste-target", "plants-target"):
        bench.cell(f"drift-unseen-{site}", unseen, bench, site, image_size=112, epochs=10)
    bench.cell("drift-seconds", seconds, bench)


if __name__ == "__main__":
    main()
