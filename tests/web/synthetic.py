"""Made-up runs and scores, so that pages are tested without training a model."""

import numpy as np
import torch
from bs4 import BeautifulSoup
from support import scene

from fieldfit._assess.metrics import Scorecard
from fieldfit._priors import read_prior
from fieldfit._tasks.segmentation.maps import palette
from fieldfit._web.facts import Images, Maps, Masks, Predictions, RunFacts
from fieldfit._web.score_page import Scored, write_score_page

AWKWARD = [
    "<script>window.ran = 1</script>",
    '"><img src=x onerror="window.ran = 1">',
    "$x_$",
    "{{ 7 * 7 }}",
    "傷あり",
    "عيب",
    "very_long_" * 40,
]


def numbered(count):
    return [f"class {k}" for k in range(count)]


def record(epochs=0, **changes):
    history = [
        {"epoch": e, "losses": {"evidential": 1 / e, "information": -e / 9}, "mean_energy": -e}
        for e in range(1, epochs + 1)
    ]
    return {
        "about": {"model": "models/sorter", "images": "line-b", "date": "2026-03-04"},
        "settings": {"method": "es"},
        "versions": {"fieldfit": "0.1.0"},
        "history": history,
        "skipped": [],
        "verdict": "better",
        "reasons": ["Neighbouring images agree more often."],
        "warnings": [],
        "calibrated": True,
        "command": "fieldfit adapt model photos --out RUN",
    } | changes


def image_run(classes, count=30, prior=None, features=False, side=16, **changes):
    """The original model errs on three images in ten. Pixels are noise, the worst to compress."""
    random = np.random.default_rng(0)
    after = random.integers(len(classes), size=count)
    before = np.where(np.arange(count) % 10 < 3, (after + 1) % len(classes), after)
    centres = random.normal(size=(len(classes), 16))[after]

    def said(labels, spread):
        rows = centres + random.normal(0, spread, centres.shape) if features else None
        return Predictions(labels, random.beta(4 / spread, 1.5, count), rows)

    def pixels(index):
        return np.random.default_rng(index).integers(256, size=(side, side, 3), dtype=np.uint8)

    images = Images([f"line-b/{i:05}.png" for i in range(count)], random.random(count), pixels)
    prior = prior and read_prior(prior, classes)
    return RunFacts(classes, record(**changes), said(before, 1), said(after, 0.4), images, prior)


def frame_run(classes=("sky", "ground", "box"), count=6, size=(48, 64), **changes):
    random = np.random.default_rng(0)
    frames = [scene(random, size) for _ in range(count)]
    after = [np.where(mask == 255, 0, mask).astype(np.uint8) for _, mask in frames]
    before = [np.roll(mask, 3 * index, axis=1) for index, mask in enumerate(after)]
    maps = [Maps(b, a, (b != a).astype(np.uint8) * 200) for b, a in zip(before, after, strict=True)]
    said = [
        Predictions(np.ravel(m)[::7], random.beta(5, 1, np.size(m))[::7]) for m in (before, after)
    ]
    names = [f"dusk/{i}.png" for i in range(count)]
    images = Images(names, random.random(count), lambda index: frames[index][0])
    changed = (np.array(before) != after).mean((1, 2))
    masks = Masks(changed, maps.__getitem__, palette(len(classes)))
    return RunFacts(classes, record(**changes), *said, images, None, masks)


def write_scores(file, classes, count=300, pixels=False, name="line-b"):
    """Score a model that is right more often than not, and give its scorecard."""
    random = np.random.default_rng(0)
    truth, logits = (
        random.integers(len(classes), size=count),
        random.normal(size=(count, len(classes))),
    )
    logits[np.arange(count), truth] += 1 + np.log(len(classes)) / 2
    rows, card = torch.from_numpy(2 * logits).log_softmax(1), Scorecard(classes, pixels)
    card.add(rows, rows.argmax(1), torch.from_numpy(truth))
    write_score_page(file, Scored(card, card.summary(), "pixel" if pixels else "image", name, name))
    return card


def parsed(file):
    return BeautifulSoup(file.read_bytes().decode(), "html.parser")


def words(element):
    return " ".join(element.get_text().split())


def table_rows(table):
    return [[words(cell) for cell in row.select("th, td")] for row in table.select("tr")[1:]]
