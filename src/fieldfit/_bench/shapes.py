"""Hard targets, cut from a labelled domain, and the priors that its labels give."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fieldfit._bench.domains import Cut
from fieldfit._bench.suites import UNSHIFTED_SHAPES
from fieldfit._core.errors import InputError, suggestion
from fieldfit._data.decoding import decode
from fieldfit._data.listing import Listing
from fieldfit._tables.class_names import match_class
from fieldfit._tables.labels import NO_CLASS
from fieldfit._tasks.classification.labels import LabelledImages, subset
from fieldfit._tasks.segmentation.layouts import list_frames

_SKEW, _WRONG_SKEW, _FEW = 20, 10, 100
_HELD_OUT, _RARE_SHARE = 0.3, 0.04
_DISTINCT, _COPIES, _SENSOR_NOISE = 30, 270, 3


def in_classes(domain: LabelledImages, classes: Sequence[str], owner: str) -> LabelledImages:
    """The same images, numbered as in `classes`, which are those of `owner`."""
    places = [match_class(name, classes) for name in domain.classes]
    if None in places:
        name = domain.classes[places.index(None)]
        raise InputError(
            f"{domain.listing.where} has the class '{name}', which {owner} lacks. "
            f"{suggestion(name, classes)} Rename or remove it."
        )
    return LabelledImages(domain.listing, np.array(places)[domain.labels], tuple(classes))


def adapted_and_fresh(
    domain: LabelledImages, shape: str | None, seed: int, with_fresh: bool
) -> tuple[LabelledImages, LabelledImages | None]:
    """A target of a set size or of few classes is whole, and all other images are fresh.

    Any other target is split, 70% of each class to 30%.
    """
    if shape in UNSHIFTED_SHAPES:
        domain = shaped(domain, "held-out", seed)
    if shape == "rare":  # the fresh images keep enough of that class to score it
        target, fresh_images = adapted_and_fresh(domain, None, seed, with_fresh)
        return _thinned(target), fresh_images
    target = domain if shape is None else shaped(domain, shape, seed)
    if not with_fresh:
        return target, None
    if shape in ("100", *UNSHIFTED_SHAPES):
        fresh = np.flatnonzero(~np.isin(domain.listing.names, target.listing.names))
    else:
        domain, target = target, shaped(target, "kept", seed)
        fresh = _places(domain, "held-out", seed)
    return target, subset(domain, fresh) if len(fresh) else None


def _thinned(domain: LabelledImages) -> LabelledImages:
    rare = domain.labels == np.bincount(domain.labels).argmin()
    most = max(1, round((~rare).sum() * _RARE_SHARE / (1 - _RARE_SHARE)))
    kept = np.random.default_rng(0).permutation(np.flatnonzero(rare))[:most]
    return subset(domain, np.r_[np.flatnonzero(~rare), kept])


def adapted_and_fresh_frames(folder: Path, seed: int) -> tuple[Cut, Cut | None]:
    frames = list_frames(folder)
    order = np.random.default_rng(seed).permutation(len(frames.masks)).tolist()
    fresh = int(_HELD_OUT * len(order))
    return frames.part(sorted(order[fresh:])), frames.part(sorted(order[:fresh])) if fresh else None


def with_unknown(known: LabelledImages, unknown: LabelledImages) -> LabelledImages:
    first, second, count = known.listing, unknown.listing, len(known.labels)
    listing = Listing(
        first.where,
        [*first.names, *(f"{name} (unknown)" for name in second.names)],
        lambda place: first.fetch(place) if place < count else second.fetch(place - count),
    )
    labels = np.r_[known.labels, [NO_CLASS] * len(unknown.labels)]
    return LabelledImages(listing, labels, known.classes)


def shaped(domain: LabelledImages, shape: str, seed: int) -> LabelledImages:
    """A target of the stress suite; or `held-out`, which has no image in common with `kept`."""
    cut = subset(domain, _places(domain, shape, seed))
    return _with_near_copies(cut, seed) if shape == "duplicates" else cut


def _places(domain: LabelledImages, shape: str, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    order = random.permutation(len(domain.labels))
    groups = [order[domain.labels[order] == k] for k in random.permutation(len(domain.classes))]
    falling = np.geomspace(1, 1 / _SKEW, len(groups))
    cuts = {
        "100": [order[:_FEW]],
        "5": [order[:5]],
        "duplicates": [order[:_DISTINCT]],
        "one-class": groups[:1],
        "97-3": [groups[0], groups[1 % len(groups)][: max(1, round(len(groups[0]) * 3 / 97))]],
        "third": groups[: max(1, round(len(groups) / 3))],
        "skewed": [g[: max(1, round(s * len(g)))] for g, s in zip(groups, falling, strict=True)],
        "held-out": [group[: int(_HELD_OUT * len(group))] for group in groups],
        "kept": [group[int(_HELD_OUT * len(group)) :] for group in groups],
    }
    return np.concatenate(cuts[shape])


def _with_near_copies(domain: LabelledImages, seed: int) -> LabelledImages:
    """As from a camera that watched one still scene: a slight shake, and sensor noise."""
    whole, count = domain.listing, len(domain.labels)
    original = int(np.random.default_rng(seed).integers(count))
    pixels = np.asarray(decode(whole.fetch(original), 3, None)[0])

    def fetch(place: int) -> object:
        if place < count:
            return whole.fetch(place)
        random, most = np.random.default_rng([seed, place]), len(pixels) // 100
        shaken = np.roll(pixels, random.integers(-most, most + 1, 2), (0, 1))
        return (shaken + random.normal(0, _SENSOR_NOISE, pixels.shape)).clip(0, 255).astype("u1")

    names = [*whole.names, *(f"copy {number}" for number in range(_COPIES))]
    labels = np.r_[domain.labels, [domain.labels[original]] * _COPIES]
    return LabelledImages(Listing(whole.where, names, fetch), labels, domain.classes)


def wrong_counts(classes: int, seed: int) -> np.ndarray:
    """A skew of 10 : 1, in a random order of the classes."""
    counts = np.geomspace(1000, 1000 / _WRONG_SKEW, classes).round().astype(int)
    return np.random.default_rng(seed).permutation(counts)


def prior_options(name: str, counts: np.ndarray, classes: Sequence[str]) -> dict:
    """`adapt`'s keywords for the papers' `UB(σ)` or `BR`."""
    if name == "BR":
        column, values, options = "rank", 1 + np.unique(-counts, return_inverse=True)[1], {}
    else:
        column, values, options = "count", counts, {"tolerance": float(name[3:-1])}
    rows = zip(classes, values.tolist(), strict=True)
    return options | {"prior": {each: {column: value} for each, value in rows}}
