"""What can be said of an adapted classifier without labels: a verdict, and its likely accuracy."""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from fieldfit._assess.confidence import consensus_accuracy, expected_accuracy, unreliable_accuracy
from fieldfit._assess.verdict import Assessment, Comparison, Consistency, Predicted, judge
from fieldfit._methods.auto.constants import FEWEST_IMAGES, LEAST_GAIN, NEGLIGIBLE_SHIFT, TIE_MARGIN
from fieldfit._methods.auto.evidence import Evidence, HeldOutTest, measure_evidence
from fieldfit._methods.auto.method import AutoLabeller, AutoState
from fieldfit._methods.auto.neighbours import centred_unit, nearest, neighbourhood_size, originals
from fieldfit._models.networks.building import BottleneckClassifier

_CORRECTED = (
    "The new labels therefore come from {}, and are only as right as that is. A mistake there does "
    "harm."
)
_TRY_SOURCE = "Labelled training images often help here: give --source, which needs a guide."


def assess_classifier(run: Comparison, features: Tensor) -> Assessment:
    """`features` are those of the source model's backbone, on the first images."""
    before, after, classes = run.before, run.after, len(run.after.model.classes)
    auto = run.labeller.state if isinstance(run.labeller, AutoLabeller) else None
    evidence, distinct, consensus = _evidence(auto, features, before)
    held_out = auto.held_out_test(after.labels) if auto else None
    step = auto.step if auto else evidence.step(run.prior is not None)
    was, now = (side.labels[distinct] == consensus for side in (before, after))

    consistency = None if evidence.too_few else _among_neighbours(features, run)
    if consistency and evidence.unreliable and auto and auto.guide_trust:
        # An unreliable model's neighbours say less than those of the guide that made the labels.
        # But wrong names are consistent to the guide, so only these can show a clear fall.
        fall = consistency.before - consistency.after
        unconfirmed = auto.uses_names and not evidence.confirmed
        consistency = consistency._replace(shows_harm=unconfirmed and fall > TIE_MARGIN)
    doubt = doubt_of_target(evidence) or doubt_of_gain(was, now, held_out)
    verdict = judge(run, consistency, doubt)

    source_accuracy = evidence.support if evidence.step() != "keep" else None
    if evidence.unreliable:
        source_accuracy = unreliable_accuracy(evidence, classes)
    accuracy = expected_accuracy(1 - run.changed, run.certainty, int(run.ordinary.sum()))
    if auto is None and evidence.unreliable:
        accuracy = min(accuracy, unreliable_accuracy(evidence, classes))
    elif auto and step == "smooth":  # few labels change, which is no sign that they are right
        accuracy = float(now.double().mean())
    elif auto and step == "consensus":
        accuracy = consensus_accuracy(evidence, auto.certainty or 0)
    elif auto and step == "correct":
        accuracy = max(auto.certainty or 0, source_accuracy or 0)
        told = "the wording of the classes" if auto.uses_names else "your prior or --source"
        verdict = replace(verdict, reasons=[*verdict.reasons, _CORRECTED.format(told)])

    refusal = [str(doubt), *[_TRY_SOURCE] * evidence.unreliable] if step == "keep" else []
    readouts = (
        after.calibrated(accuracy, run.ordinary),
        before.calibrated(source_accuracy, run.ordinary),
    )
    shifted = features_moved(before.model.network, before.features[run.ordinary])
    return Assessment(verdict, *readouts, shifted, evidence, held_out, refusal)


def _evidence(
    auto: AutoState | None, features: Tensor, before: Predicted
) -> tuple[Evidence, Tensor, Tensor]:
    """With the distinct images that it was measured on, and their consensus labels."""
    if auto and auto.evidence and auto.reference:
        return auto.evidence, *auto.reference
    distinct, source = originals(features).unique(), before.outputs.logits[: len(features)]
    found = measure_evidence(centred_unit(features[distinct]), source.softmax(1)[distinct])
    return found.evidence, distinct, found.labels


def _among_neighbours(features: Tensor, run: Comparison) -> Consistency:
    rows = run.ordinary[: len(features)].nonzero()[:, 0]
    old, new = run.before.labels[rows], run.after.labels[rows]
    found = nearest(centred_unit(features[rows]), neighbourhood_size(new))
    what = "Agreement between the labels of similar images, corrected for chance"
    return Consistency(what, found.kappa(old), found.kappa(new))


def doubt_of_target(evidence: Evidence) -> str | None:
    """Why no run on these images can be called better, if there is such a reason."""
    if evidence.too_few:
        return (
            "There are too few different images to learn from or judge by: "
            f"{evidence.distinct_images}, with near duplicates counted once. Training on so few "
            f"can make a model worse on all other images. Collect at least {FEWEST_IMAGES}, and "
            "hundreds if you can."
        )
    if evidence.one_class:
        return (
            f"The source model gives {evidence.top_share:.0%} of the images one class, which "
            "leaves too few of the others to learn from. If that share is right, do nothing. If "
            "the class is less common here, say so in a prior."
        )
    if evidence.unreliable and not evidence.confirmed:
        return (
            "The source model is unreliable on these images: it often gives similar images "
            "different classes. Without labels, nothing shows which is right. Label some images in "
            "label.html, and adapt again with --labels."
        )
    if not evidence.strong:
        return (
            "The images form no clear, stable clusters that could confirm the new labels. Label "
            "some images to measure the change."
        )
    return None


def doubt_of_gain(was: Tensor, now: Tensor, held_out: HeldOutTest | None) -> str | None:
    """`was` and `now` mark agreement with the consensus, whose errors the gain must exceed."""
    won, lost = int((now & ~was).sum()), int((was & ~now).sum())
    if won - lost - 2 * math.sqrt(won + lost) < LEAST_GAIN * len(now):
        return "The gain, if any, is too small to be sure of without labels."
    if held_out is not None and held_out.won <= held_out.lost:
        return "On images that were held out of training, the adapted model did no better."
    return None


@torch.no_grad()
def features_moved(network: nn.Module, features: Tensor) -> bool:
    """Whether the target's mean feature differs from the source's by more than sampling error.

    Only a built-in classifier's neck stores that mean, so any other model counts as shifted.
    """
    if not isinstance(network, BottleneckClassifier) or len(features) < 2:
        return True
    gain, bias = (network.neck[1].get_parameter(name).cpu() for name in ("weight", "bias"))
    standardised = (features - bias) / gain
    shift, variety = standardised.mean(0).square().mean(), standardised.var(0).mean()
    return bool(shift >= (NEGLIGIBLE_SHIFT**2 + 1 / len(features)) * variety)
