"""The teacher's findings on a classifier, in words for the user."""

from collections.abc import Sequence

from fieldfit._assess.shares import collapse_warnings, prior_warnings, share_warnings
from fieldfit._assess.verdict import (
    BETTER,
    WORSE,
    Assessment,
    Comparison,
    LabelFindings,
    Verdict,
)
from fieldfit._core.errors import listed
from fieldfit._teacher.classes import ClassLoss
from fieldfit._teacher.constants import FEWEST_IMAGES, FEWEST_LABELS
from fieldfit._teacher.decision import Estimate, Reason, left_out_test, outcome, swapped_classes
from fieldfit._teacher.graph import cohen_kappa
from fieldfit._teacher.posterior import Teacher
from fieldfit._teacher.sign_test import SignTest

INCONCLUSIVE = "These labels show no clear gain or loss. Label more images, or run check."
_MOST_DOUBTED = 12
_NO_GAIN = (
    "The images suggest hardly any other labels than the model gives them, so training would risk "
    "more than it could gain. If it does make mistakes here, label some images in label.html."
)
_ONE_CLASS = (
    "The model gives most of the images one class, and nothing in them shows whether that is "
    "right. If it is, do nothing. If not, label some images in label.html, or give a prior."
)
_NOT_LEARNT = (
    "Adapting it seemed to do harm: the trained model fits the teacher's labels worse than the "
    "original model does. If you set --rate or --epochs, leave them out."
)
_ONE_SIDED = (
    "The labelled images are much alike, so they cannot show how the others fare. Label the images "
    "in label.html, which cover them all."
)
_SWAPPED = (
    "That is a gain only if the labels are right, and they may have some classes swapped. If you "
    "are sure of them, run check or evaluate for a verdict."
)
_WITHOUT_LABELS = {
    BETTER: "That gain is larger than the teacher's likely mistakes could explain.",
    WORSE: "The teacher's own mistakes are unlikely to explain that loss.",
}
_UNSURE = (
    "Without labels, the teacher is not sure enough of itself to call that a gain or a loss. Label "
    "some images to measure the change."
)


def assess(
    run: Comparison,
    teacher: Teacher,
    final: Estimate,
    held_out: Estimate | None,
    reason: Reason,
    losses: Sequence[ClassLoss],
) -> Assessment:
    """The verdict goes by the images that were `held_out` of training, where there were any.

    The `final` model has learnt more since, and is surer of the target than of new images. So its
    confidence there is set between the two estimates.
    """
    estimate = held_out or final
    verdict, test, found = outcome(teacher, estimate), left_out_test(teacher), None
    facts, why = (
        _agreement(run, estimate.test, held_out is not None),
        _WITHOUT_LABELS.get(verdict, _UNSURE),
    )
    warnings = share_warnings(*run.counts, run.after.model.classes, run.prior, run.prior_used)
    if teacher.labels is not None and test is not None:
        told = teacher.evidence.annotations
        doubted = teacher.labels.doubted(told.labels)[:_MOST_DOUBTED]
        found = LabelFindings(test, [(int(told.indices[row]), other) for row, other in doubted])
        right = int((teacher.labels.left_out.argmax(1) == told.labels).sum())
        facts = (
            f"Predicting each of your labels from the others, the teacher gets {right} of "
            f"{test.images} right. "
            f"The original model gets {right - test.won + test.lost}."
        )
        why = _ONE_SIDED if teacher.labels.one_sided else _with_labels(verdict, test)
        why = _SWAPPED if swapped_classes(teacher) else why
        why, warnings = _unused(teacher) or why, _label_warnings(run, teacher)
    lost = _lost(losses, run.after.model.classes)
    if losses and verdict == BETTER:
        verdict, why = "unclear", "The accuracy has probably risen, but at the cost of a class."
    warnings = [lost] * bool(losses and reason == "adapt") + warnings
    if estimate.collapsed and verdict == WORSE:
        why = "The predictions have collapsed onto few classes."
    too_few = reason == "too-few-images"
    refusals = {
        "too-few-images": _too_few(teacher),
        "one-class": _ONE_CLASS,
        "no-gain": _NO_GAIN,
        "not-learnt": _NOT_LEARNT,
        "class-lost": f"{lost} It gains too little elsewhere to be worth that.",
    }
    refusal = [refusals[reason], *filter(None, [_unused(teacher)])] if reason in refusals else []
    return Assessment(
        Verdict(verdict, [facts, _too_few(teacher) if too_few else why], warnings),
        None if too_few else (estimate.adapted + final.adapted) / 2,
        None if too_few else final.source,
        refusal,
        found,
        None
        if teacher.taught
        else float((run.after.labels == teacher.chances.argmax(1))[teacher.judged].float().mean()),
    )


def _lost(losses: Sequence[ClassLoss], classes: Sequence[str]) -> str:
    each = listed(f"{classes[k]} (about {was:.0%} to {now:.0%})" for k, was, now in losses)
    return f"The trained model finds less of {each}."


def _agreement(run: Comparison, test: SignTest, held_out: bool) -> str:
    which = " that were held out of training" * held_out
    return (
        f"{run.change_in_words} Of {test.images:,} images{which}, {test.won:,} moved to the class "
        f"that the teacher gives them, and {test.lost:,} away from it."
    )


def _with_labels(verdict: str, test: SignTest) -> str:
    if verdict == BETTER and test.shows_gain:
        return "That gain is too large to be chance, and the adapted model has moved that way."
    if verdict == BETTER:
        return "That alone could be chance, but what your labels imply for the other images agrees."
    if verdict == WORSE:
        return "The adapted model fits what the labels imply worse than the original model."
    return INCONCLUSIVE


def _too_few(teacher: Teacher) -> str:
    labels = "label over half of the classes"
    return (
        f"There are too few different images to learn from or judge by: {len(teacher.distinct)}, "
        "with near duplicates counted once. Training on so few can make a model worse on all other "
        f"images. Collect at least {FEWEST_IMAGES}, and hundreds if you can, or {labels}."
    )


def _unused(teacher: Teacher) -> str | None:
    """Why the teacher does not follow the user's labels, if it does not."""
    if teacher.labels is None or teacher.taught:
        return None
    if len(teacher.evidence.annotations.labels.unique()) == 1:
        return (
            "The teacher did not use your labels. They name only one class, which could make the "
            "model forget the others. Add images and labels of more classes."
        )
    return (
        "The teacher did not use your labels, since similar images have the same label hardly more "
        "often than by chance. Check that the labels are in the right rows. If they are, label "
        "more images."
    )


def _label_warnings(run: Comparison, teacher: Teacher) -> list[str]:
    """Labels are meant to move the class shares, so that alone is not warned of."""
    told, classes = teacher.evidence.annotations, run.after.model.classes
    warnings = collapse_warnings(*run.counts, classes, run.prior)
    warnings += prior_warnings(run.counts[0], run.prior, run.prior_used)
    for cycle in swapped_classes(teacher):
        pairs = zip(cycle, [*cycle[1:], cycle[0]], strict=True)
        moves = listed(f"'{classes[label]}' is to the model '{classes[k]}'" for label, k in pairs)
        warnings.append(
            f"Classes may be swapped. What you labelled {moves}. The adapted model follows your "
            "labels, so check those of these classes."
        )
    said = run.before.labels[told.indices]
    if len(said) >= FEWEST_LABELS and cohen_kappa(said, told.labels) < 0:
        warnings.append(
            "The original model agrees with your labels less often than chance would. If it is "
            "better than that here, check that the labels have the right class names."
        )
    return warnings
