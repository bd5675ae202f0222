"""What the user's masks say of an adapted segmenter: a verdict, and its likely accuracy."""

from dataclasses import replace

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
from fieldfit._methods.pixels.method import mean_ious
from fieldfit._teacher.sign_test import SignTest

_LEAST_CHANGE = 0.02  # in mean IoU
_LEVEL = 0.95


def assess_with_masks(
    run: Comparison, source: Tensor, left_out: Tensor, taught: Tensor, without: Assessment
) -> Assessment:
    """Each tensor has a confusion matrix for each mask.

    They are of the `source` model, of labels made with that mask `left_out`, and of the adapted
    model, which it `taught`. `without` is the label-free assessment.
    """
    before, after, learnt = (float(mean_ious(each.sum(0))) for each in (source, left_out, taught))
    gains = mean_ious(left_out) - mean_ious(source)  # pixels of one frame are not independent
    margin = float(student.ppf(_LEVEL, len(gains) - 1) * gains.std() / len(gains) ** 0.5)
    gained = min(after, learnt) - before >= _LEAST_CHANGE
    if gained and gains.mean() > margin:
        verdict = (
            BETTER,
            "That gain is too large to be chance, and the model has learnt it.",
        )
    elif gained and without.verdict.verdict == BETTER:
        verdict = BETTER, "The masks point to a gain, and so do the other frames."
    elif learnt < before - _LEAST_CHANGE:
        verdict = WORSE, "The adapted model fits even your own masks worse than the original model."
    else:
        verdict = UNCLEAR, "These masks show no clear gain or loss. Draw more, or run check."
    facts = (
        f"Predicting each of your {len(gains)} masks from the others gives a mean IoU of "
        f"{after:.1%}. The original model gets {before:.1%}."
    )
    # Masks are meant to move the class shares, so that alone is not warned of.
    warnings = collapse_warnings(*run.counts, run.after.model.classes, run.prior)
    test = SignTest(len(gains), int((gains > 0).sum()), int((gains < 0).sum()))
    return replace(
        without,
        verdict=Verdict(verdict[0], [facts, verdict[1]], warnings),
        accuracy=_accuracy(left_out),
        source_accuracy=_accuracy(source),
        refusal=(),
        on_labels=LabelFindings(test, []),
    )


def _accuracy(tables: Tensor) -> float:
    return float(tables.sum(0).trace() / tables.sum().clamp(min=1))
