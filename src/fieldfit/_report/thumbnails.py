"""The images whose label changed, and those of which the model is least certain."""

from typing import NamedTuple

import numpy as np

from fieldfit._report.facts import RunFacts
from fieldfit._report.pictures import Picture, embedded, shrunk

_MOST_THUMBNAILS, _SIDE = 24, 192


class Thumbnail(NamedTuple):
    picture: Picture
    path: str
    before: str
    after: str
    confidence: float


def changed_thumbnails(facts: RunFacts) -> list[Thumbnail]:
    """A fair sample: the most confident changes would flatter the run."""
    before, after = facts.before.labels, facts.after.labels
    sample = np.flatnonzero(before != after)[:_MOST_THUMBNAILS]
    return [_thumbnail(facts, i) for i in sorted(sample.tolist(), key=after.__getitem__)]


def uncertain_thumbnails(facts: RunFacts) -> list[Thumbnail]:
    ranked = np.argsort(-facts.images.uncertainty, kind="stable")
    return [_thumbnail(facts, i) for i in ranked[:_MOST_THUMBNAILS].tolist()]


def _thumbnail(facts: RunFacts, index: int) -> Thumbnail:
    return Thumbnail(
        embedded(shrunk(facts.images.pixels(index), _SIDE)),
        facts.images.names[index],
        facts.classes[facts.before.labels[index]],
        facts.classes[facts.after.labels[index]],
        float(facts.after.confidence[index]),
    )
