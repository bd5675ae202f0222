"""Judging segmenters on parts of the user's masks that none of them was trained on."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import t as student

from fieldfit._assess.frames import accuracy, miou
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
from fieldfit._teacher.sign_test import SignTest

LEAST_CHANGE = 0.02  # in mean IoU
_WHOLE_SHARE = 0.2
_BLOCKS = 10  # along a side, of which one in each row and column is held out
_LEVEL = 0.95
_LEAST_DRAWN = 0.75  # of a complete mask
_FEW_CHANGES = 0.01
_UNLIKE = (
    "But far more changed in the other frames than your masks explain. Draw masks for those that "
    "changed most, which the report shows."
)


class MaskSplit(NamedTuple):
    """`whole` says of each mask whether all of it is held out.

    A `complete` one covers its frame, and owes nothing to a draft, so it can give an accuracy.
    """

    taught: KnownLabels
    held: KnownLabels
    whole: np.ndarray
    complete: np.ndarray


def split_masks(known: KnownLabels) -> MaskSplit:
    """Only whole masks show a gain on new frames, but they are too few to rule out chance.

    So the others give some blocks. No class is held out altogether.
    """
    assert known.masks is not None
    indices, (taught, held) = known.indices.tolist(), (ArrayStore(np.uint8) for _ in range(2))
    counts = np.stack([_pixels(known.masks[index]) for index in indices])
    whole, wanted = np.zeros(len(indices), bool), round(len(indices) * _WHOLE_SHARE)
    complete = counts[:, :IGNORED].sum(1) >= _LEAST_DRAWN * counts.sum(1)
    complete &= ~np.isin(indices, list(known.drafts or ()))
    for place in np.argsort(~complete, kind="stable"):
        index = indices[place]
        others = counts[~whole].sum(0) - counts[place]
        whole[place] = whole.sum() < wanted and others[:IGNORED][counts[place, :IGNORED] > 0].all()
        mask = known.masks[index]
        rows, columns = (np.arange(side) * _BLOCKS // side for side in mask.shape)
        out = (3 * rows[:, None] + columns + index) % _BLOCKS == 0
        out = whole[place] | (out & (2 * _pixels(mask[out]) <= counts[place])[mask])
        taught[index], held[index] = np.where(out, IGNORED, mask), np.where(out, mask, IGNORED)
    teaching = known._replace(masks=taught, indices=known.indices[torch.from_numpy(~whole)])
    return MaskSplit(teaching, known._replace(masks=held), whole, complete)


def _pixels(mask: np.ndarray) -> np.ndarray:
    return np.bincount(mask.ravel(), minlength=IGNORED + 1)


def assess_with_masks(
    run: Comparison,
    source: np.ndarray,
    adapted: np.ndarray,
    whole: np.ndarray,
    without: Callable[[Comparison], Assessment],
) -> Assessment:
    """Each model has its totals on each mask. `without` assesses a run that they cannot test."""
    tested = source.sum((1, 2)) > 0
    if not tested.any():
        return replace(without(run), refusal=())
    source, adapted, whole = source[tested], adapted[tested], whole[tested]
    gains = miou(adapted) - miou(source)  # pixels of one frame are not independent
    overall = float(miou(adapted.sum(0)) - miou(source.sum(0)))
    rows = whole if whole.any() else ~whole
    before, after = (float(miou(each[rows].sum(0))) for each in (source, adapted))
    verdict = UNCLEAR, "These masks show no clear gain or loss. Draw more, or run check."
    if not whole.any():
        verdict = UNCLEAR, "To show a gain, it takes three masks, with each class in two of them."
    if unlike_the_frames(run, source, adapted):
        verdict = UNCLEAR, _UNLIKE
    elif min(overall, after - before) >= LEAST_CHANGE and whole.any() and _beyond_chance(gains):
        verdict = BETTER, "Parts that were held out of your other masks show a gain too."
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
        float(accuracy(adapted.sum(0))),
        float(accuracy(source.sum(0))),
        refusal=() if overall > 0 else [facts],
        on_labels=LabelFindings(test, []),
    )


def unlike_the_frames(run: Comparison, source: np.ndarray, adapted: np.ndarray) -> bool:
    """Where two models differ, one is wrong. So the masks should show about that many errors."""
    errors = sum(1 - float(accuracy(each.sum(0))) for each in (source, adapted))
    return run.changed > 2 * errors + _FEW_CHANGES


def _beyond_chance(gains: np.ndarray) -> bool:
    if (count := len(gains)) < 2:
        return False
    return bool(gains.mean() > student.ppf(_LEVEL, count - 1) * gains.std(ddof=1) / count**0.5)
