"""What can be said of an adapted segmenter without labels: whether its masks survive rescaling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from fieldfit._assess.metrics import mean_iou
from fieldfit._assess.shares import collapsed, share_warnings
from fieldfit._assess.verdict import BETTER, UNCLEAR, WORSE, Assessment, Comparison, Verdict
from fieldfit._engine.batch_norm import batch_norms
from fieldfit._models.model import Model

OTHER_SCALE = 0.7
_SMALL_SHIFT_AGREEMENT = 0.75
_LEAST_LOSS = 0.02  # in mean IoU
# Chosen on CamVid: the least gain in mean IoU, in all and for each pixel that changed.
_LEAST_GAIN, _LEAST_GAIN_PER_PIXEL = 0.03, 0.35
_WHAT = "Agreement of the masks with those of rescaled frames (mean IoU)"


def assess_segmenter(run: Comparison, rescaled: Sequence[Tensor]) -> Assessment:
    """`rescaled` holds each model's labels of the same pixels, from smaller frames."""
    sides, classes = (run.before, run.after), len(run.after.model.classes)
    tables = [
        (side.labels * classes + other).bincount(minlength=classes**2).view(classes, -1).numpy()
        for side, other in zip(sides, rescaled, strict=True)
    ]
    before, after = (mean_iou(table, np.add(*run.counts) > 0)[0] for table in tables)
    few_changed = 1 - run.changed >= _SMALL_SHIFT_AGREEMENT
    shifted = has_moved(run.before.model, run.after.model) or not few_changed
    verdict = _verdict(run, before, after, doubt_of_pixels(before, after, run.changed, shifted))
    steady = [float(table.trace() / table.sum()) for table in tables]
    earlier, later = (share * (1 - run.changed) ** 0.5 for share in steady)
    found = Assessment(verdict, later, earlier, most_accuracy=steady[1])
    # A model can be wrong at every scale, so a fall proves no harm, though it is a reason to stop.
    if after - before <= -_LEAST_LOSS and few_changed:
        fell = f"{_WHAT} fell from {before:.1%} to {after:.1%} as it was adapted."
        return replace(found, refusal=[fell])
    return replace(found, refusal=verdict.reasons) if verdict.verdict == WORSE else found


def _verdict(run: Comparison, before: float, after: float, doubt: str | None) -> Verdict:
    """`doubt` is what speaks against `better`, in words for the user."""
    warnings = share_warnings(*run.counts, run.after.model.classes, run.prior, run.prior_used)
    if not run.changed:
        return Verdict(UNCLEAR, [run.change_in_words, *filter(None, [doubt])], warnings)
    verdict, reason = BETTER, "The changes made the labels clearly more consistent."
    if collapsed(*run.counts, run.prior):
        verdict, reason = WORSE, "The predictions have collapsed onto few classes."
    elif doubt:
        verdict, reason = UNCLEAR, doubt
    facts = f"{run.change_in_words} {_WHAT}: {before:.1%} before, {after:.1%} after."
    return Verdict(verdict, [facts, reason], warnings)


def doubt_of_pixels(before: float, after: float, changed: float, shifted: bool) -> str | None:
    if after - before < _LEAST_GAIN:
        return "That is no gain, or too small a one to be sure of." if changed else None
    if after - before < min(_LEAST_GAIN_PER_PIXEL * changed, (1 - before) / 2):
        return "So many pixels changed for this gain that whole regions may have become wrong."
    if not shifted:
        return "But no shift was found, and without one, steadier masks can be less accurate."
    return None


def has_moved(before: Model, after: Model) -> bool:
    """Whether the scale or the `blended` statistics differ, which says that a shift was found."""
    if before.preprocessing.scale != after.preprocessing.scale:
        return True
    pairs = zip(batch_norms(before.network), batch_norms(after.network), strict=True)
    means = ((a.running_mean, b.get_buffer("running_mean")) for a, b in pairs)
    return any(old is not None and not old.equal(new) for old, new in means)
