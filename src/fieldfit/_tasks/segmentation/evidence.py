"""What can be said of an adapted segmenter without labels: whether its masks survive rescaling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from fieldfit._assess.frames import accuracy, ious, totals_of
from fieldfit._assess.metrics import confusion
from fieldfit._assess.shares import collapsed, share_warnings
from fieldfit._assess.verdict import UNCLEAR, WORSE, Assessment, Comparison, Verdict
from fieldfit._engine.batch_norm import batch_norms
from fieldfit._models.model import Model

OTHER_SCALE = 0.7
_SMALL_SHIFT_AGREEMENT = 0.75
_LEAST_LOSS = 0.02  # in mean IoU
_WHAT = "Agreement of the masks with those of rescaled frames (mean IoU)"
_NO_PROOF = "Without true masks, that cannot show a gain: a mistake can become consistent too."


def assess_segmenter(run: Comparison, rescaled: Sequence[Tensor]) -> Assessment:
    """`rescaled` holds each model's labels of the same pixels, from smaller frames."""
    sides, classes = (run.before, run.after), len(run.after.model.classes)
    totals = [
        totals_of(confusion(side.labels.numpy(), other.numpy(), classes))
        for side, other in zip(sides, rescaled, strict=True)
    ]
    before, after = (float(ious(each)[np.add(*run.counts) > 0].mean()) for each in totals)
    few_changed = 1 - run.changed >= _SMALL_SHIFT_AGREEMENT
    verdict = _verdict(run, before, after)
    steady = [float(accuracy(each)) for each in totals]
    # Training makes a model surer and steadier whether it is right or not, so neither counts.
    sure = run.before.mean_confidence(run.ordinary)
    earlier, later = (min(sure, share) for share in steady)
    found = Assessment(verdict, later, earlier, most_accuracy=steady[1])
    # A model can be wrong at every scale, so a fall proves no harm, though it is a reason to stop.
    if after - before <= -_LEAST_LOSS and few_changed:
        fell = f"{_WHAT} fell from {before:.1%} to {after:.1%} as it was adapted."
        return replace(found, refusal=[fell])
    return replace(found, refusal=verdict.reasons) if verdict.verdict == WORSE else found


def _verdict(run: Comparison, before: float, after: float) -> Verdict:
    """It is never `better`: training raises the agreement whether its labels are right or not."""
    warnings = share_warnings(*run.counts, run.after.model.classes, run.prior, run.prior_used)
    if not run.changed:
        return Verdict(UNCLEAR, [run.change_in_words], warnings)
    facts = f"{run.change_in_words} {_WHAT}: {before:.1%} before, {after:.1%} after."
    if collapsed(*run.counts, run.prior):
        return Verdict(WORSE, [facts, "The predictions have collapsed onto few classes."], warnings)
    return Verdict(UNCLEAR, [facts, _NO_PROOF], warnings)


def has_moved(before: Model, after: Model) -> bool:
    """Whether the scale or the `blended` statistics differ, which says that a shift was found."""
    if before.preprocessing.scale != after.preprocessing.scale:
        return True
    pairs = zip(batch_norms(before.network), batch_norms(after.network), strict=True)
    means = ((a.running_mean, b.get_buffer("running_mean")) for a, b in pairs)
    return any(old is not None and not old.equal(new) for old, new in means)
