"""Hard targets, cut from a labelled domain, and the priors that its labels give."""

from collections.abc import Sequence

import numpy as np

from fieldfit._data.class_labels import LabelledImages
from fieldfit._data.listing import Listing

_SKEW, _WRONG_SKEW, _FEW = 20, 10, 100
_HELD_OUT = 0.3


def subset(domain: LabelledImages, places: np.ndarray) -> LabelledImages:
    whole, kept = domain.listing, sorted(places.tolist())
    listing = Listing(whole.where, [whole.names[i] for i in kept], lambda i: whole.fetch(kept[i]))
    return LabelledImages(listing, domain.labels[kept], domain.classes)


def shaped(domain: LabelledImages, shape: str, seed: int) -> LabelledImages:
    """`skewed`, `third` or `100`; or `held-out`, which has no image in common with `kept`."""
    random = np.random.default_rng(seed)
    order = random.permutation(len(domain.labels))
    groups = [order[domain.labels[order] == k] for k in random.permutation(len(domain.classes))]
    falling = np.geomspace(1, 1 / _SKEW, len(groups))
    cuts = {
        "100": [order[:_FEW]],
        "third": groups[: max(1, round(len(groups) / 3))],
        "skewed": [g[: max(1, round(s * len(g)))] for g, s in zip(groups, falling, strict=True)],
        "held-out": [group[: int(_HELD_OUT * len(group))] for group in groups],
        "kept": [group[int(_HELD_OUT * len(group)) :] for group in groups],
    }
    return subset(domain, np.concatenate(cuts[shape]))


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
