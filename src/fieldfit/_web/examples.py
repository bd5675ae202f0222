"""The examples on a run's page: thumbnails of images, or frames under both models' masks."""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

from fieldfit._web.facts import Masks, RunFacts
from fieldfit._web.pictures import Picture, css_colour, embedded, shrunk

_MOST_THUMBNAILS, _THUMBNAIL_SIDE = 24, 192
_FRAMES_OF_A_KIND, _FRAME_SIDE, _MOST_IN_LEGEND = 4, 480, 32
_SHOWN_OF_A_GROUP, _MASK_OPACITY = 6, 0.65


class Thumbnail(NamedTuple):
    picture: Picture
    path: str
    before: str
    after: str
    confidence: float


def changed_thumbnails(facts: RunFacts) -> list[Thumbnail]:
    """A fair sample: the most confident changes would flatter the run."""
    before, after = facts.before.labels, facts.after.labels
    sample = np.flatnonzero((before != after) & facts.ordinary)[:_MOST_THUMBNAILS]
    return [_thumbnail(facts, i) for i in sorted(sample.tolist(), key=after.__getitem__)]


def uncertain_thumbnails(facts: RunFacts) -> list[Thumbnail]:
    ranked = np.argsort(-facts.images.uncertainty, kind="stable")
    return [
        _thumbnail(facts, i) for i in ranked[facts.ordinary[ranked]][:_MOST_THUMBNAILS].tolist()
    ]


def outlier_thumbnails(facts: RunFacts) -> list[tuple[int, list[Thumbnail]]]:
    """Each group's size, and its most typical images."""
    return [
        (len(group), [_thumbnail(facts, index) for index in group[:_SHOWN_OF_A_GROUP]])
        for group in facts.groups
    ]


def doubted_thumbnails(facts: RunFacts) -> list[Thumbnail]:
    """`before` is the user's label, and `after` the class that similar images suggest."""
    doubted = facts.record.get("labels", {}).get("doubted", [])
    indices = {name: index for index, name in enumerate(facts.images.names)} if doubted else {}
    return [
        _thumbnail(facts, indices[row["path"]])._replace(before=row["label"], after=row["likelier"])
        for row in doubted
    ]


def _thumbnail(facts: RunFacts, index: int) -> Thumbnail:
    return Thumbnail(
        embedded(shrunk(facts.images.pixels(index), _THUMBNAIL_SIDE)),
        facts.images.names[index],
        facts.classes[facts.before.labels[index]],
        facts.classes[facts.after.labels[index]],
        float(facts.after.confidence[index]),
    )


class Frame(NamedTuple):
    path: str
    changed: float
    uncertainty: float
    pictures: dict[str, Picture]


class Overlays(NamedTuple):
    most_changed: list[Frame]
    least_certain: list[Frame]
    legend: list[tuple[str, str]]
    heat: list[str]  # the colours of uncertainty, from 0 to 1


def overlays(facts: RunFacts, masks: Masks) -> Overlays:
    by_change = np.argsort(-masks.changed, kind="stable")[:_FRAMES_OF_A_KIND]
    changed = by_change[masks.changed[by_change] > 0]
    by_doubt = np.argsort(-facts.images.uncertainty, kind="stable")
    uncertain = by_doubt[~np.isin(by_doubt, changed)][:_FRAMES_OF_A_KIND]
    heat = colormaps["magma"](np.arange(256), bytes=True)[:, :3]

    frames, areas = [], np.zeros(len(facts.classes), np.int64)
    for index in [*changed.tolist(), *uncertain.tolist()]:
        maps = masks.maps(index)
        size = _shown_size(*maps.after.shape)  # the model's own copy may be stretched
        image = shrunk(facts.images.pixels(index), 2 * _FRAME_SIDE).resize(size)
        before, after, doubt = (_resized(values, size) for values in maps)
        areas += np.bincount(np.ravel([before, after]), minlength=len(areas))
        pictures = {
            "Frame": embedded(image),
            "Before": _painted(image, masks.palette[before]),
            "After": _painted(image, masks.palette[after]),
            "Uncertainty": embedded(Image.fromarray(heat[doubt])),
        }
        name, uncertainty = facts.images.names[index], facts.images.uncertainty[index]
        frames.append(Frame(name, masks.changed[index], uncertainty, pictures))

    largest = sorted(np.argsort(-areas, kind="stable")[:_MOST_IN_LEGEND].tolist())
    legend = [(facts.classes[k], css_colour(masks.palette[k])) for k in largest if areas[k]]
    scale = [css_colour(colour) for colour in heat[::51]]
    return Overlays(frames[: len(changed)], frames[len(changed) :], legend, scale)


def _shown_size(height: int, width: int) -> tuple[int, int]:
    scale = min(1.0, _FRAME_SIDE / max(height, width))
    return max(1, round(width * scale)), max(1, round(height * scale))


def _resized(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.NEAREST))


def _painted(image: Image.Image, colours: np.ndarray) -> Picture:
    """Over a grey frame, so that a class keeps the hue that the legend gives it."""
    grey = image.convert("L").convert("RGB")
    return embedded(Image.blend(grey, Image.fromarray(colours), _MASK_OPACITY))
