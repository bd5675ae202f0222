"""The promises that an inspection line rests on: new kinds, bursts, and rare classes.

Each set of images is described once, and the draws are taken from those rows.
"""

from pathlib import Path

import numpy as np
from harness import Bench, files_in
from PIL import Image

import fieldfit
from fieldfit._assess.drift import Described, compare
from fieldfit._assess.intervals import Design, recall_threshold
from fieldfit._core.options import InferenceOptions
from fieldfit._data.listing import list_images
from fieldfit._data.scenes import find_scenes, thumbnail
from fieldfit._features.guide import DEFAULT_GUIDE, Guides
from fieldfit._runs.summary import summarise
from fieldfit._tasks.classification.embedding import guide_features
from fieldfit._tasks.classification.sheet import chances_of_drawing
from fieldfit._tasks.registry import place_model

DRAWS, SCENES, BURST, RARE, SITE = 200, 100, 5, 0.04, 5000


def some(folder: Path, count: int) -> list[Path]:
    return list(np.random.default_rng(0).permutation(files_in(folder))[:count])


def described(model: fieldfit.Model, images: list, guided: bool) -> Described:
    task, listing = place_model(model, InferenceOptions()), list_images(images)
    summary = summarise(model, domain := task.read(model, listing))
    if not guided:
        return summary.images
    guide = Guides(model, model.classes, task, listing)(DEFAULT_GUIDE)
    return summary.images._replace(guide=guide_features(guide, domain, model).numpy()[summary.rows])


def part(images: Described, rows: np.ndarray) -> Described:
    return Described(*(None if column is None else column[rows] for column in images))


def new_kind(bench: Bench, pair: str) -> dict:
    """A tenth of up to 300 images, against as many earlier ones."""
    model, site = fieldfit.load(bench.model(f"{pair}-source")), bench.images(f"{pair}-target")
    sets = some(site, 700), some(site.with_name("target-unknown"), 100)
    usual, odd = (described(model, files, guided=True) for files in sets)
    both, random = (
        Described(*map(np.concatenate, zip(usual, odd, strict=True))),
        np.random.default_rng(0),
    )
    size, said = min(300, len(usual.labels) // 2), []
    for _ in range(DRAWS // 4):
        earlier, later = random.permutation(len(usual.labels))[: 2 * size].reshape(2, -1)
        strangers = len(usual.labels) + random.permutation(len(odd.labels))[: size // 10]
        draws = later, np.r_[later[size // 10 :], strangers]
        said.append([compare(part(both, earlier), part(both, rows)).changed for rows in draws])
    alarms, found = np.not_equal(said, None).mean(0).tolist()
    return {"images": float(size), "false alarms": alarms, "found": found}


def burst(file: Path, random: np.random.Generator) -> list[np.ndarray]:
    """With a pixel's shake, and sensor noise."""
    pixels = np.asarray(Image.open(file).convert("RGB").resize((226, 226)))
    frames = (pixels[y : y + 224, x : x + 224] for x, y in random.integers(0, 3, (BURST, 2)))
    return [(own + random.normal(0, 2, own.shape)).clip(0, 255).astype(np.uint8) for own in frames]


def bursts(bench: Bench, pair: str) -> dict:
    """The site is 300 scenes. Here `drift` compares log probabilities, in place of features."""
    model, random = fieldfit.load(bench.model(f"{pair}-source")), np.random.default_rng(0)
    files = some(bench.images(f"{pair}-target"), 3 * SCENES)
    frames = [frame for file in files for frame in burst(file, random)]
    scores = fieldfit.predict(model, frames, scores=True)[list(model.classes)].to_numpy()
    truth = np.repeat([model.classes.index(file.parent.name) for file in files], BURST)
    thumbnails, right = np.stack([*map(thumbnail, frames)]), scores.argmax(1) == truth
    images, member = (
        Described(np.log(scores + 1e-6), scores.argmax(1)),
        truth == np.bincount(truth).argmax(),
    )
    result, chance = {}, scores[:, np.bincount(truth).argmax()]
    for length in (1, BURST):
        found = []
        for _ in range(DRAWS):
            drawn = random.permutation(len(files))[: 2 * SCENES].reshape(2, -1, 1)
            one, other = (drawn * BURST + np.arange(length)).reshape(2, -1)
            scenes, others = find_scenes(thumbnails[one]), find_scenes(thumbnails[other])
            alarm = compare(
                part(images, one[np.unique(scenes)]), part(images, other[np.unique(others)])
            )
            design = Design(np.ones(len(one)), scenes)
            low, high = design.interval(right[one])
            least = recall_threshold(chance[one], member[one], 0.7, 0.95, design)["threshold"]
            missed = least is not None and (chance[member] >= least).mean() < 0.7
            found.append([alarm.changed is not None, not low <= right.mean() <= high, missed])
        names = "false alarms", "intervals missed", "thresholds missed"
        result |= {
            f"{name} x{length}": own
            for name, own in zip(names, np.mean(found, 0).tolist(), strict=True)
        }
    return result


def more_of(bench: Bench) -> dict:
    """A model of the site's own images, on others of them, repeated to 4% of the rarer class."""
    files, random = some(bench.images("solar-target"), 2000), np.random.default_rng(0)
    model = fieldfit.train([(file, file.parent.name) for file in files[::2]], freeze_backbone=True)
    names = np.array([file.parent.name for file in files[1::2]])
    rare = min(model.classes, key=lambda name: (names == name).sum())
    chance = fieldfit.predict(model, files[1::2], scores=True)[rare].to_numpy()
    counts = {True: int(RARE * SITE), False: int((1 - RARE) * SITE)}
    rows = np.concatenate(
        [random.choice(np.flatnonzero((names == rare) == k), n) for k, n in counts.items()]
    )
    member, chance, result = names[rows] == rare, chance[rows], {}
    for name, count, odds in (
        ("uniform 200", 200, np.ones(SITE)),
        ("uniform 400", 400, np.ones(SITE)),
        ("more-of 200", 200, chances_of_drawing(chance)),
    ):
        intervals = []
        for _ in range(DRAWS):
            waits = random.exponential(size=SITE) / odds
            drawn = waits.argsort()[:count]
            weights, own = -1 / np.expm1(-waits[drawn[-1]] * odds[drawn]), member[drawn]
            design = Design(weights, np.arange(count))[own]
            intervals.append(design.interval(chance[drawn][own] > 0.5) or [0, 1])
        (low, high), recall = np.transpose(intervals), (chance[member] > 0.5).mean()
        result[f"width, {name}"] = float(np.mean(high - low))
        result[f"missed, {name}"] = float(np.mean((recall < low) | (recall > high)))
    return result | {"recall": float(recall)}


if __name__ == "__main__":
    bench = Bench(__doc__)
    for pair in ("waste", "steel", "signs"):
        bench.cell(f"new-{pair}", new_kind, bench, pair)
    for pair in ("solar", "steel"):
        bench.cell(f"bursts-{pair}", bursts, bench, pair)
    bench.cell("more-of", more_of, bench)
