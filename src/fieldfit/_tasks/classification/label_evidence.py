"""What the user's labels say of an adapted classifier: a verdict, and its likely accuracy."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from fieldfit._assess.shares import collapse_warnings, prior_warnings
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
from fieldfit._methods.auto import constants
from fieldfit._methods.auto.evidence import Evidence, HeldOutTest, held_out_test
from fieldfit._methods.auto.method import AutoLabeller
from fieldfit._methods.auto.neighbours import (
    centred_unit,
    cohen_kappa,
    originals_in_blocks,
)
from fieldfit._methods.auto.spreading import LabelFit, Spread, spread_labels

_MOST_DOUBTED = 12
_RANDOM = (
    "Similar images have the same label hardly more often than by chance. Check that the labels "
    "are in the right rows. If they are, label more images."
)
_ONE_SIDED = (
    "The labelled images are much alike, so they cannot show how the others fare. Label the images "
    "in label.html, which cover them all."
)


def assess_with_labels(run: Comparison, known: KnownLabels, without: Assessment) -> Assessment:
    """Each label is predicted from the others, and that is compared with the source model.

    The spread labels then stand in for the truth on all other images. `without` is the label-free
    assessment, which counts only where the labels do not contradict it.
    """
    auto = run.labeller.state if isinstance(run.labeller, AutoLabeller) else None
    if auto and auto.fit and auto.labels is not None and auto.first_labels is not None:
        # The first round misses what the model learnt later, and the last one echoes the model.
        spread = Spread((auto.first_labels + auto.labels) / 2, LabelFit(*auto.fit))
    else:
        features, source = run.before.features, run.before.outputs.logits.softmax(1)
        spread = spread_labels(
            lambda rows: centred_unit(features[rows]), source, originals_in_blocks(features), known
        )
    predicted = spread.fit.left_out.argmax(1)
    test = held_out_test(known.labels, run.before.labels[known.indices], predicted)
    others = torch.isin(torch.arange(len(run.after.labels)), known.indices, invert=True)
    others &= run.ordinary
    others |= not others.any()
    before, after = (
        float(spread.probabilities.gather(1, side.labels[:, None])[others].mean())
        for side in (run.before, run.after)
    )

    right = int((predicted == known.labels).sum())
    facts = (
        f"Predicting each of your labels from the others gets {right} of {test.images} right. The "
        f"source model gets {right - test.won + test.lost}."
    )
    counts = known.labels.bincount(minlength=len(run.after.model.classes))
    random = _look_random(predicted, known.labels)
    fault = _fault_of_labels(counts, test, random, without.evidence)
    if fault or spread.fit.one_sided:
        verdict, reason = UNCLEAR, fault or _ONE_SIDED
    else:
        verdict, reason = _verdict(test, after - before, without.verdict.verdict, auto is not None)
    warnings = _warnings(run, known)
    if random and not fault:
        warnings.append(_RANDOM)
    return replace(
        without,
        verdict=Verdict(verdict, [facts, reason], warnings),
        readout=run.after.calibrated(after, others),
        source_readout=run.before.calibrated(before, others),
        refusal=[facts, fault] if fault else [],
        on_labels=LabelFindings(test, _doubted(spread.fit.left_out, known)),
    )


def _verdict(test: HeldOutTest, gain: float, label_free: str, is_auto: bool) -> tuple[str, str]:
    """`gain` is the change in estimated accuracy."""
    lead, deviation = test.won - test.lost, math.sqrt(test.won + test.lost)
    if gain >= constants.TIE_MARGIN and lead > constants.LABELLED_GAIN_DEVIATIONS * deviation:
        return BETTER, "That gain is too large to be chance, and the adapted model has learnt it."
    if gain >= constants.TIE_MARGIN and lead > 0 and label_free == BETTER:
        return BETTER, "The labels point to a gain, and so do the clusters of unlabelled images."
    if is_auto and test.failed:
        return WORSE, "That is a clear loss. Some of the labels may be wrong."
    # Another method may differ from the spread labels because it knows better.
    if gain < -constants.TIE_MARGIN and (is_auto or label_free == WORSE):
        return WORSE, "The adapted model fits what the labels imply worse than the source model."
    return UNCLEAR, "These labels show no clear gain or loss. Label more images, or run check."


def _fault_of_labels(
    counts: Tensor, test: HeldOutTest, random: bool, evidence: Evidence | None
) -> str | None:
    """The reason, if any, not to teach a model these labels. `counts` is by class."""
    named = int(counts.count_nonzero())
    narrow = evidence is not None and (evidence.too_few or evidence.one_class)
    if (narrow and 2 * named <= len(counts)) or (
        named == 1 and counts.sum() > constants.MOST_LABELS_OF_ONE_CLASS
    ):
        return (
            f"Your labels name only {named} of the {len(counts)} classes, so training could make "
            "the model forget the others. Add images and labels of more classes."
        )
    # An unreliable model has little to lose, so there it is only a warning.
    if random and not (evidence and evidence.unreliable):
        return _RANDOM
    if narrow and test.won <= test.lost:
        return "The labels show no gain, and the images are too few or too alike to risk training."
    return None


def _look_random(predicted: Tensor, labels: Tensor) -> bool:
    """A label can be `predicted` from the others only where its class has several."""
    common = labels.bincount()[labels] >= 3
    enough = int(common.sum()) >= constants.FEWEST_LABELS_TO_DOUBT and len(labels.unique()) > 1
    return enough and cohen_kappa(predicted[common], labels[common]) < constants.RANDOM_KAPPA


def _warnings(run: Comparison, known: KnownLabels) -> list[str]:
    """Labels are meant to move the class shares, so that alone is not warned of."""
    classes, before = run.after.model.classes, run.before.labels[known.indices]
    warnings = collapse_warnings(*run.counts, classes, run.prior)
    warnings += prior_warnings(run.counts[0], run.prior, run.prior_used)
    if len(before) >= constants.FEWEST_LABELS_TO_DOUBT and cohen_kappa(before, known.labels) < 0:
        warnings.append(
            "The source model agrees with your labels less often than chance would. If it is "
            "better than that here, check that the labels have the right class names."
        )
    return warnings


def _doubted(left_out: Tensor, known: KnownLabels) -> list[tuple[int, int]]:
    """The labels that the other labels and similar images contradict, the most firmly first."""
    top, likelier = left_out.max(1)
    leads = top - left_out.gather(1, known.labels[:, None])[:, 0]
    rows = [row for row in leads.argsort(descending=True).tolist() if leads[row] > 0]
    return [(int(known.indices[row]), int(likelier[row])) for row in rows[:_MOST_DOUBTED]]
