"""What can be said of an adapted segmenter without labels: whether its masks survive rescaling."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fieldfit._assess.metrics import mean_iou
from fieldfit._assess.verdict import Assessment, Comparison, Consistency, judge
from fieldfit._engine.batch_norm import batch_norms
from fieldfit._methods.auto.constants import LEAST_LOSS
from fieldfit._methods.pixels.method import PixelLabeller
from fieldfit._models.model import Model

OTHER_SCALE = 0.7
_SMALL_SHIFT_AGREEMENT = 0.75
# Chosen on CamVid: the least gain in mean IoU, in all and for each pixel that changed.
_LEAST_GAIN, _LEAST_GAIN_PER_PIXEL = 0.03, 0.35
_NO_SHIFT = (
    "These frames differ from the training data no more than from each other, so training without "
    "labels would risk more than it could gain. To teach the model, draw masks for to-label.csv."
)


def assess_segmenter(run: Comparison, rescaled: Sequence[Tensor]) -> Assessment:
    """`rescaled` holds each model's labels of the same pixels, from smaller frames."""
    sides, classes = (run.before, run.after), len(run.after.model.classes)
    tables = [
        (side.labels * classes + other).bincount(minlength=classes**2).view(classes, -1).numpy()
        for side, other in zip(sides, rescaled, strict=True)
    ]
    before, after = (mean_iou(table, np.add(*run.counts) > 0)[0] for table in tables)
    what = "Agreement of the masks with those of rescaled frames (mean IoU)"
    # A model can be wrong at every scale, so a fall proves no harm, though it is a reason to stop.
    consistency = Consistency(what, before, after, shows_harm=False)
    fell = after - before <= -LEAST_LOSS and 1 - run.changed >= _SMALL_SHIFT_AGREEMENT
    models = run.before.model, run.after.model
    shifted = has_moved(*models) or 1 - run.changed < _SMALL_SHIFT_AGREEMENT
    verdict = judge(run, consistency, doubt_of_pixels(before, after, run.changed, shifted))
    earlier, later = (float(t.trace() / t.sum()) * (1 - run.changed) ** 0.5 for t in tables)
    readouts = run.after.calibrated(later), run.before.calibrated(earlier)
    refusal = [f"{what} fell from {before:.1%} to {after:.1%} as it was adapted."] * fell
    if isinstance(run.labeller, PixelLabeller) and run.labeller.declined:
        refusal = [_NO_SHIFT]
    return Assessment(verdict, *readouts, shifted, refusal=refusal)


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
