"""The suite `monitoring`: how often `drift`, intervals and thresholds keep their promises.

Each set of images is described once, and the draws are taken from those rows.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._api.inference import predict
from fieldfit._assess.drift import Described, compare
from fieldfit._assess.intervals import Design, recall_threshold
from fieldfit._bench.materials import Materials
from fieldfit._bench.suites import Task
from fieldfit._core.files import atomic_file, read_json, write_json
from fieldfit._core.options import InferenceOptions
from fieldfit._data.decoding import decode
from fieldfit._data.scenes import find_scenes, thumbnail
from fieldfit._features.guide import DEFAULT_GUIDE, Guides
from fieldfit._features.store import sharing_features
from fieldfit._models.model import Model
from fieldfit._runs.summary import summarise
from fieldfit._tables import write_table
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.classification.embedding import guide_features
from fieldfit._tasks.classification.labels import LabelledImages
from fieldfit._tasks.classification.sheet import chances_of_drawing
from fieldfit._tasks.registry import place_model

_DRAWS, _DRIFT_DRAWS, _MOST_IMAGES = 200, 50, 300
_BURST, _SHAKE, _NOISE, _SIDE = 5, 2, 2.0, 160
_RARE, _SITE, _SHEET, _RECALL = 0.04, 5000, 200, 0.7


def measure_promises(
    out: Path, materials: Materials, tasks: Sequence[Task], seeds: Sequence[int], overwrite: bool
) -> DataFrame:
    """In percent. A task with unknown images tests for a new kind, and any other for the rest."""
    rows: list[dict[str, Any]] = []
    with sharing_features(materials.cache):
        for seed, task in product(seeds, tasks):
            if not (file := out / f"cells/{task.name}-seed{seed}.json").exists() or overwrite:
                parts = materials.target(task, seed), materials.fresh(task, seed)
                images = [part for part in parts if isinstance(part, LabelledImages)]
                test = _new_kind if task.unknown else _bursts_and_sheets
                model, random = materials.source_model(task, seed), np.random.default_rng(seed)
                write_json(file, dict(test(model, images, random)))
            found = read_json(file)
            rows += [{"task": task.name, "metric": k, "value": 100 * v} for k, v in found.items()]
    groups = DataFrame(rows).groupby(["task", "metric"], sort=False)["value"]
    table = groups.agg(mean="mean", spread="std", seeds="size").reset_index()
    write_table(table.round(2), out / "results.csv")
    lines = ["| Task | Measure | % |", "|---|---|---|"]
    lines += [f"| {row.task} | {row.metric} | {row.mean:.1f} |" for row in table.itertuples()]
    with atomic_file(out / "results.md") as scratch:
        scratch.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return table


def _part(images: Described, rows: np.ndarray) -> Described:
    features, labels, guide = images
    return Described(features[rows], labels[rows], None if guide is None else guide[rows])


def _new_kind(
    model: Model, parts: Sequence[LabelledImages], random: np.random.Generator
) -> Iterator[tuple[str, float]]:
    """A tenth of up to 300 images are unknown ones, against as many earlier images."""
    task, columns = place_model(model, InferenceOptions()), []
    for images in parts:
        summary = summarise(model, domain := task.read(model, images.listing))
        guide = Guides(model, model.classes, task, images.listing)(DEFAULT_GUIDE)
        seen, truth = (
            guide_features(guide, domain, model).numpy(),
            images.labels[domain.cache.places],
        )
        columns.append((*summary.images[:2], seen[summary.rows], truth[summary.rows]))
    *features, truth = map(np.concatenate, zip(*columns, strict=True))
    described, usual, odd = (
        Described(*features),
        *(np.flatnonzero((truth == NO_CLASS) == k) for k in (0, 1)),
    )
    size, said = min(_MOST_IMAGES, len(usual) // 2), []
    for _ in range(_DRIFT_DRAWS):
        earlier, later = random.permutation(usual)[: 2 * size].reshape(2, -1)
        mixed = np.r_[later[size // 10 :], random.permutation(odd)[: size // 10]]
        found = (compare(_part(described, earlier), _part(described, x)) for x in (later, mixed))
        said.append([each.changed is not None for each in found])
    yield from zip(("false alarms of drift", "a new kind is found"), np.mean(said, 0), strict=True)


def _burst(image: Any, random: np.random.Generator) -> list[np.ndarray]:
    """With a slight shake, and sensor noise."""
    pixels = np.asarray(decode(image, 3, _SIDE).image.resize((_SIDE + _SHAKE,) * 2))
    shifts = random.integers(0, _SHAKE + 1, (_BURST, 2))
    frames = (pixels[y : y + _SIDE, x : x + _SIDE] for x, y in shifts)
    return [
        (own + random.normal(0, _NOISE, own.shape)).clip(0, 255).astype(np.uint8) for own in frames
    ]


def _bursts_and_sheets(
    model: Model, parts: Sequence[LabelledImages], random: np.random.Generator
) -> Iterator[tuple[str, float]]:
    """A site of 300 scenes, of which a draw has a third. Drift compares their log probabilities."""
    places = random.permutation(len(parts[0].labels))[:_MOST_IMAGES]
    frames = [frame for place in places for frame in _burst(parts[0].listing.fetch(place), random)]
    scores = predict(model, frames, scores=True).iloc[:, 1:].to_numpy(float)
    truth, thumbnails = parts[0].labels[places].repeat(_BURST), np.stack([*map(thumbnail, frames)])
    common, right = np.bincount(truth).argmax(), scores.argmax(1) == truth
    images, member, chance = (
        Described(np.log(scores + 1e-6), scores.argmax(1)),
        truth == common,
        scores[:, common],
    )
    for length, suffix in ((1, ""), (_BURST, ", in bursts")):
        found = []
        for _ in range(_DRAWS):
            drawn = random.permutation(len(places))[: len(places) // 3 * 2].reshape(2, -1, 1)
            one, other = (drawn * _BURST + np.arange(length)).reshape(2, -1)
            scenes, others = find_scenes(thumbnails[one]), find_scenes(thumbnails[other])
            drift = compare(
                _part(images, one[np.unique(scenes)]), _part(images, other[np.unique(others)])
            )
            low, high = (design := Design(np.ones(len(one)), scenes)).interval(right[one]) or (0, 1)
            least = recall_threshold(chance[one], member[one], _RECALL, 0.95, design)["threshold"]
            broken = least is not None and (chance[member] >= least).mean() < _RECALL
            found.append([drift.changed is not None, not low <= right.mean() <= high, broken])
        names = "false alarms of drift", "intervals that miss", "thresholds that fail"
        yield from zip((name + suffix for name in names), np.mean(found, 0), strict=True)
    rare = min(np.unique(truth), key=lambda k: (truth == k).sum())
    if rare != common:
        yield from _sheets(scores[:, rare], truth == rare, scores.argmax(1) == rare, random)


def _sheets(
    chance: np.ndarray, member: np.ndarray, said: np.ndarray, random: np.random.Generator
) -> Iterator[tuple[str, float]]:
    """The interval of a recall, on a site that repeats these images, with 4% of the class."""
    shares = np.where(member, _RARE / member.sum(), (1 - _RARE) / (~member).sum())
    rows = random.choice(len(member), _SITE, p=shares)
    for name, count, odds in (
        (f"{_SHEET} labels", _SHEET, np.ones(_SITE)),
        (f"{2 * _SHEET} labels", 2 * _SHEET, np.ones(_SITE)),
        (f"{_SHEET} labels by --more-of", _SHEET, chances_of_drawing(chance[rows])),
    ):
        widths = []
        for _ in range(_DRAWS):
            drawn = (waits := random.exponential(size=_SITE) / odds).argsort()[:count]
            weights, own = -1 / np.expm1(-waits[drawn[-1]] * odds[drawn]), member[rows[drawn]]
            interval = Design(weights, np.arange(count))[own].interval(said[rows[drawn]][own])
            widths.append(np.ptp(interval or [0, 1]))
        yield f"width of a rare recall's interval, {name}", float(np.mean(widths))
