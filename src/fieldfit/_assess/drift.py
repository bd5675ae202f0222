"""Whether two sets of images come from one distribution, and how they differ if not.

Two permutation tests share the risk of a false alarm: one of the energy distance between the
images' features (Székely and Rizzo, 2004), and one of χ² between their predicted classes. A third
asks whether too many of the unusual images are new ones.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.stats import rankdata

LEVEL = 0.01  # a daily job should seldom cry wolf
TRIFLE = 0.1  # a smaller shift of the features is no drift, however certain
_PERMUTATIONS = 999
_WIDEST = 5.0  # in deviations, so that one odd channel does not decide a distance
_NEIGHBOURS, _NEAREST = 3, 60
_USUAL = 0.85  # of the images, by their oddness
_LEVEL_OF_UNUSUAL = 2 * LEVEL
Change = Literal["images", "mix", "new"]
_UNEXPLAINED = 0.7  # of the shift: so the classes must explain half of its square


class Described(NamedTuple):
    """For each scene, its features and its predicted class. The first ones may have a guide's."""

    features: np.ndarray
    labels: np.ndarray
    guide: np.ndarray | None = None


class Drift(NamedTuple):
    """`shift` runs from 0 to 1. `oddness` is the new images' distance from the reference."""

    changed: Change | None
    shift: float
    p_value: float
    oddness: np.ndarray
    unusual_share: float  # of the new images, less that of the reference


def compare(reference: Described, new: Described) -> Drift:
    features, labels = (np.concatenate(both) for both in zip(reference[:2], new[:2], strict=True))
    labels = np.unique(labels, return_inverse=True)[1]
    is_new = np.arange(len(labels)) >= len(reference.labels)
    distances, random = _distances(features), np.random.default_rng(0)
    splits = np.vstack([is_new, random.permuted(np.tile(is_new, (_PERMUTATIONS, 1)), axis=1)])
    energies = _energies(distances, ~splits, splits)
    shift = _size(energies[0])
    images, mix = 2 * _p_value(energies), 2 * _p_value(_chi_squares(labels, splits))
    changed: Change | None = None
    if mix < LEVEL or (images < LEVEL and shift >= TRIFLE):
        changed = "mix" if _classes_explain(distances, labels, is_new, shift, random) else "images"
    if reference.guide is not None and new.guide is not None:
        distances = _angles(np.concatenate([reference.guide, new.guide]))
        is_new = np.arange(len(distances)) >= len(reference.guide)
    oddness, unusual, share = _unusual(distances, is_new, random)
    if unusual < _LEVEL_OF_UNUSUAL and changed != "images":
        return Drift("new", shift, min(images, mix, unusual), oddness, share)
    return Drift(changed, shift, min(images, mix, 1.0), oddness, share)


def _angles(features: np.ndarray) -> np.ndarray:
    centred = features.astype(np.float32) - features.mean(0, dtype=np.float32)
    unit = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-6)
    return 1 - unit @ unit.T


def _unusual(
    distances: np.ndarray, is_new: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, float, float]:
    """The new images' oddness, the chance that so many are odd, and the excess share of those.

    An image is as odd as its third nearest one of the reference is far.
    """
    distances = distances + np.diag(np.full(len(distances), np.inf))
    nearest = np.argsort(distances, axis=1)[:, : min(_NEAREST, len(distances) - 1)]
    reach, rows, totals = np.take_along_axis(distances, nearest, 1), np.arange(len(nearest)), []
    for split in (is_new, *(random.permutation(is_new) for _ in range(_PERMUTATIONS // 2))):
        place = ((~split)[nearest].cumsum(1) < _NEIGHBOURS).sum(1).clip(max=nearest.shape[1] - 1)
        ranks = rankdata(reach[rows, place]) / len(rows)
        totals.append((ranks[split] - _USUAL).clip(0).sum())
    oddness = np.sort(distances[:, ~is_new], axis=1)[:, _NEIGHBOURS - 1]
    odd = oddness > np.quantile(oddness[~is_new], _USUAL)
    share = max(0.0, float(odd[is_new].mean() - odd[~is_new].mean()) / _USUAL)
    return oddness[is_new], _p_value(np.array(totals)), share


def _distances(features: np.ndarray) -> np.ndarray:
    """Both sets are standardised together, since a permutation test must treat them alike."""
    centred = features.astype(np.float64) - features.mean(0, dtype=np.float64)
    scaled = (centred / np.maximum(centred.std(0), 1e-5)).clip(-_WIDEST, _WIDEST)
    products = scaled @ scaled.T
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    return np.sqrt(squares.clip(0), dtype=np.float32)


def _energies(distances: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row of weights, the energy distance over twice the mean distance between the sets.

    No image is paired with itself, so it is about 0 between two samples of one distribution.
    """
    a, b = ((each / each.sum(1, keepdims=True)).astype(np.float32) for each in (first, second))
    from_a, from_b = a @ distances, b @ distances
    within = sum(
        (own * reach).sum(1) / np.maximum(1 - np.square(own).sum(1), 1e-6)
        for own, reach in ((a, from_a), (b, from_b))
    )
    between = 2 * (b * from_a).sum(1)
    return (between - within) / np.maximum(between, 1e-6)


def _size(energy: float) -> float:
    return float(np.clip(energy, 0, 1) ** 0.5)


def _chi_squares(labels: np.ndarray, splits: np.ndarray) -> np.ndarray:
    totals = np.bincount(labels)
    expected = totals * splits[0].mean()
    counts = np.stack([np.bincount(labels[split], minlength=len(totals)) for split in splits])
    return (np.square(counts - expected) / expected).sum(1)


def _p_value(statistics: np.ndarray) -> float:
    """The first is the observed one."""
    return float(np.mean(statistics >= statistics[0] - 1e-7))


def _classes_explain(
    distances: np.ndarray,
    labels: np.ndarray,
    is_new: np.ndarray,
    shift: float,
    random: np.random.Generator,
) -> bool:
    """Whether little of the shift is left once the reference is weighted to the new class shares.

    The classes are only predicted, so some of a pure change in their shares always is.
    """
    new, old = (np.bincount(labels, side) for side in (is_new, ~is_new))
    if new[old > 0].sum() < is_new.sum() / 2:
        return False
    splits = np.tile(is_new, (_PERMUTATIONS + 1, 1))
    for label in range(len(new)):
        splits[1:, labels == label] = random.permuted(splits[1:, labels == label], axis=1)
    weights = (new / np.maximum(old, 1))[labels]
    energies = _energies(distances, ~splits * weights, splits * (old > 0)[labels])
    left = _size(energies[0] - energies[1:].mean())
    return left <= max(TRIFLE, _UNEXPLAINED * shift) or _p_value(energies) >= LEVEL
