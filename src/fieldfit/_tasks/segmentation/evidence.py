"""What can be said of an adapted segmenter without labels: whether its masks survive rescaling."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from fieldfit._assess.metrics import mean_iou
from fieldfit._assess.verdict import Assessment, Comparison, Consistency, judge
from fieldfit._engine.batch_norm import batch_norms

OTHER_SCALE = 0.7
_SMALL_SHIFT_AGREEMENT = 0.75
# Chosen on CamVid: the least gain in mean IoU, in all and for each pixel that changed.
_LEAST_GAIN, _LEAST_GAIN_PER_PIXEL = 0.03, 0.35


def assess_segmenter(run: Comparison, rescaled: Sequence[Tensor]) -> Assessment:
    """`rescaled` holds each model's labels of the same pixels, from smaller frames."""
    sides, classes = (run.before, run.after), len(run.after.model.classes)
    tables = [
        (side.labels * classes + other).bincount(minlength=classes**2).view(classes, -1).numpy()
        for side, other in zip(sides, rescaled, strict=True)
    ]
    before, after = (mean_iou(table, np.add(*run.counts) > 0)[0] for table in tables)
    consistency = Consistency(
        "Agreement of the masks with those of rescaled frames (mean IoU)",
        before,
        after,
        # Under a large shift a model can be wrong at every scale, so a fall then proves nothing.
        shows_harm=1 - run.changed >= _SMALL_SHIFT_AGREEMENT,
    )
    verdict = judge(run, consistency, doubt_of_pixels(before, after, run.changed))
    earlier, later = (float(t.trace() / t.sum()) * (1 - run.changed) ** 0.5 for t in tables)
    shifted = _statistics_moved(run.before.model.network, run.after.model.network)
    return Assessment(verdict, run.after.calibrated(later), run.before.calibrated(earlier), shifted)


def doubt_of_pixels(before: float, after: float, changed: float) -> str | None:
    if after - before < _LEAST_GAIN:
        return "That is no gain, or too small a one to be sure of." if changed else None
    if after - before < min(_LEAST_GAIN_PER_PIXEL * changed, (1 - before) / 2):
        return "So many pixels changed for this gain that whole regions may have become wrong."
    return None


def _statistics_moved(before: nn.Module, after: nn.Module) -> bool:
    """Under `blended` statistics, this says that a shift was found."""
    pairs = zip(batch_norms(before), batch_norms(after), strict=True)
    means = ((a.running_mean, b.get_buffer("running_mean")) for a, b in pairs)
    return any(old is not None and not old.equal(new) for old, new in means)
