"""Judging segmenters on parts of the user's masks that none of them was trained on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import t as student
from torch import Tensor

from fieldfit._assess.shares import collapse_warnings
from fieldfit._assess.verdict import (
    BETTER,
    UNCLEAR,
    WORSE,
    Assessment,
    Comparison,
    LabelFindings,
    Verdict,
)
from fieldfit._core.contracts import KnownLabels
from fieldfit._core.task import IGNORED
from fieldfit._data.cache import ArrayStore
from fieldfit._methods.pixels.method import mean_ious
from fieldfit._teacher.sign_test import SignTest

LEAST_CHANGE = 0.02  # in mean IoU
_WHOLE_SHARE = 0.2
_BLOCKS = 10  # along a side, of which one in each row and column is held out
_LEVEL = 0.95


class MaskSplit(NamedTuple):
    """`whole` says of each mask whether all of it is held out."""

    taught: KnownLabels
    held: KnownLabels
    whole: Tensor


def split_masks(known: KnownLabels) -> MaskSplit:
    """Only whole masks show a gain on new frames, but they are too few to rule out chance.

    So the others give some blocks. No class is held out altogether.
    """
    assert known.masks is not None
    indices, (taught, held) = known.indices.tolist(), (ArrayStore(np.uint8) for _ in range(2))
    counts = np.stack([_pixels(known.masks[index]) for index in indices])
    whole, wanted = np.zeros(len(indices), bool), round(len(indices) * _WHOLE_SHARE)
    for place, index in enumerate(indices):
        others = counts[~whole].sum(0) - counts[place]
        whole[place] = whole.sum() < wanted and others[:IGNORED][counts[place, :IGNORED] > 0].all()
        mask = known.masks[index]
        rows, columns = (np.arange(side) * _BLOCKS // side for side in mask.shape)
        out = (3 * rows[:, None] + columns + index) % _BLOCKS == 0
        out = whole[place] | (out & (2 * _pixels(mask[out]) <= counts[place])[mask])
        taught[index], held[index] = np.where(out, IGNORED, mask), np.where(out, mask, IGNORED)
    whole_masks = torch.from_numpy(whole)
    teaching = known._replace(masks=taught, indices=known.indices[~whole_masks])
    return MaskSplit(teaching, known._replace(masks=held), whole_masks)


def _pixels(mask: np.ndarray) -> np.ndarray:
    return np.bincount(mask.ravel(), minlength=IGNORED + 1)


def assess_with_masks(
    run: Comparison, source: Tensor, adapted: Tensor, whole: Tensor, without: Assessment
) -> Assessment:
    """Each model has a confusion matrix for each mask. `without` is the label-free assessment."""
    tested = source.sum((1, 2)) > 0
    if not tested.any():
        return replace(without, refusal=())
    source, adapted, whole = source[tested], adapted[tested], whole[tested]
    gains = mean_ious(adapted) - mean_ious(source)  # pixels of one frame are not independent
    overall = float(mean_ious(adapted.sum(0)) - mean_ious(source.sum(0)))
    rows = whole if whole.any() else ~whole
    before, after = (float(mean_ious(each[rows].sum(0))) for each in (source, adapted))
    signs = (whole.any() and gains.mean() > _margin(gains), without.verdict.verdict == BETTER)
    verdict = UNCLEAR, "These masks show no clear gain or loss. Draw more, or run check."
    if min(overall, after - before) >= LEAST_CHANGE and any(signs):
        verdict = BETTER, "The other frames point to a gain too."
    elif overall <= -LEAST_CHANGE:
        verdict = WORSE, "The adapted model fits your masks worse than the original model."
    basis = f"{int(whole.sum())} of your" if whole.any() else "parts of your"
    facts = (
        f"On {basis} {len(gains)} masks, which it had not trained on, its mean IoU is "
        f"{after:.1%}. The original model gets {before:.1%}."
    )
    # Masks are meant to move the class shares, so that alone is not warned of.
    warnings = collapse_warnings(*run.counts, run.after.model.classes, run.prior)
    test = SignTest(len(gains), int((gains > 0).sum()), int((gains < 0).sum()))
    return Assessment(
        Verdict(verdict[0], [facts, verdict[1]], warnings),
        _accuracy(adapted),
        _accuracy(source),
        refusal=() if overall > 0 else [facts],
        on_labels=LabelFindings(test, []),
    )


def _margin(gains: Tensor) -> float:
    if len(gains) < 2:
        return torch.inf
    return float(student.ppf(_LEVEL, len(gains) - 1) * gains.std() / len(gains) ** 0.5)


def _accuracy(tables: Tensor) -> float:
    return float(tables.sum(0).trace() / tables.sum().clamp(min=1))
