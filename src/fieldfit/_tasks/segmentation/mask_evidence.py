"""Judging segmenters on parts of the user's masks that none of them was trained on."""

from dataclasses import replace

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
_BLOCKS = 5  # along a side, of which one in each row and column is held out
_LEVEL = 0.95


def split_masks(known: KnownLabels) -> tuple[KnownLabels, KnownLabels]:
    """The parts that teach, and those that test. Most of each class in each mask teaches."""
    assert known.masks is not None
    taught, held = ArrayStore(np.uint8), ArrayStore(np.uint8)
    for index in known.indices.tolist():
        mask = known.masks[index]
        rows, columns = (np.arange(side) * _BLOCKS // side for side in mask.shape)
        out = (2 * rows[:, None] + columns + index) % _BLOCKS == 0
        inside, total = (
            np.bincount(each, minlength=IGNORED + 1) for each in (mask[out], mask.ravel())
        )
        out &= (2 * inside <= total)[mask]
        taught[index], held[index] = np.where(out, IGNORED, mask), np.where(out, mask, IGNORED)
    return known._replace(masks=taught), known._replace(masks=held)


def assess_with_masks(
    run: Comparison, source: Tensor, adapted: Tensor, without: Assessment
) -> Assessment:
    """Each model has a confusion matrix for each mask. `without` is the label-free assessment."""
    tested = source.sum((1, 2)) > 0
    if not tested.any():
        return replace(without, refusal=())
    source, adapted = source[tested], adapted[tested]
    before, after = (float(mean_ious(each.sum(0))) for each in (source, adapted))
    gains = mean_ious(adapted) - mean_ious(source)  # pixels of one frame are not independent
    verdict = UNCLEAR, "These masks show no clear gain or loss. Draw more, or run check."
    if after - before >= LEAST_CHANGE and gains.mean() > _margin(gains):
        verdict = BETTER, "That gain is too large to be chance."
    elif after - before >= LEAST_CHANGE and without.verdict.verdict == BETTER:
        verdict = BETTER, "The masks point to a gain, and so do the other frames."
    elif before - after >= LEAST_CHANGE:
        verdict = WORSE, "The adapted model fits your masks worse than the original model."
    facts = (
        f"On parts of your {len(gains)} masks that it had not trained on, its mean IoU is "
        f"{after:.1%}. The original model gets {before:.1%}. New frames may gain less."
    )
    # Masks are meant to move the class shares, so that alone is not warned of.
    warnings = collapse_warnings(*run.counts, run.after.model.classes, run.prior)
    test = SignTest(len(gains), int((gains > 0).sum()), int((gains < 0).sum()))
    return Assessment(
        Verdict(verdict[0], [facts, verdict[1]], warnings),
        _accuracy(adapted),
        _accuracy(source),
        refusal=() if after > before else [facts],
        on_labels=LabelFindings(test, []),
    )


def _margin(gains: Tensor) -> float:
    if len(gains) < 2:
        return torch.inf
    return float(student.ppf(_LEVEL, len(gains) - 1) * gains.std() / len(gains) ** 0.5)


def _accuracy(tables: Tensor) -> float:
    return float(tables.sum(0).trace() / tables.sum().clamp(min=1))
