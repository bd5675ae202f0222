"""What can be said of a run without labels: a verdict, and how accurate it probably is."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from fieldfit._api.features import frozen_features
from fieldfit._api.scene import Scene
from fieldfit._confidence.calibration import (
    calibrated_readout,
    consensus_accuracy,
    expected_accuracy,
    lost_accuracy,
)
from fieldfit._confidence.constants import BLOCK
from fieldfit._confidence.doubts import doubt_of_images, doubt_of_pixels
from fieldfit._confidence.evidence import Evidence, Step
from fieldfit._confidence.held_out import Trial
from fieldfit._confidence.neighbours import directions, nearest, neighbourhood_size, originals
from fieldfit._confidence.shares import collapsed, share_warnings
from fieldfit._confidence.verdict import Testimony, Verdict, judge
from fieldfit._core.recipe import Labeller
from fieldfit._core.samples import Outputs
from fieldfit._data.streams import ImageStream
from fieldfit._labellers.guided import Guided
from fieldfit._labellers.weighing import weigh
from fieldfit._models.model import Model, Readout
from fieldfit._priors import Prior
from fieldfit._tasks.segmentation import Segmentation

_OTHER_SCALE, _SMALL_SHIFT_AGREEMENT = 0.7, 0.75
_CORRECTED = (
    "So your prior or source images chose the new labels, which are only as right as those. "
    "A wrong prior does harm here."
)


class Side(NamedTuple):
    model: Model
    outputs: Outputs

    @property
    def labels(self) -> Tensor:
        return self.outputs.logits.argmax(1)

    def readout(self, accuracy: float | None) -> Readout:
        """Without an estimate, the model keeps its own."""
        logits = self.outputs.logits
        return self.model._readout if accuracy is None else calibrated_readout(logits, accuracy)


class Assessment(NamedTuple):
    """The last three are a classifier's alone."""

    verdict: Verdict
    readout: Readout
    source_readout: Readout
    evidence: Evidence | None = None
    step: Step | None = None
    trial: Trial | None = None


def assess(
    scene: Scene, before: Side, after: Side, prior: Prior | None, labeller: Labeller | None
) -> Assessment:
    classes, choices = after.model.classes, labeller.choices() if labeller else {}
    changed = float((before.labels != after.labels).double().mean())
    old, new = (side.labels.bincount(minlength=len(classes)).numpy() for side in (before, after))
    warnings = share_warnings(old, new, classes, prior, choices.get("prior_used"))
    fell_in = collapsed(old, new, prior)

    if isinstance(scene.task, Segmentation):
        pixels, steadiness = _rescaled(scene, before, after)
        # A segmenter that a large shift has blinded is steady too, so a fall then proves nothing.
        pixels = pixels._replace(shows_harm=1 - changed >= _SMALL_SHIFT_AGREEMENT)
        verdict = judge(pixels, changed, fell_in, doubt_of_pixels(pixels, changed), warnings)
        earlier, later = (share * (1 - changed) ** 0.5 for share in steadiness)
        return Assessment(verdict, after.readout(later), before.readout(earlier))

    witness = _witness(scene, before)
    findings, trial = None, None
    if isinstance(labeller, Guided):
        findings, trial = labeller.findings(), labeller.trial(after.labels)
    if findings is None:
        answers = before.outputs.logits[: len(witness)].softmax(1)
        places = originals(witness).unique()
        findings, _ = weigh(directions(witness[places]), answers, places)
    evidence = findings.evidence
    step = choices["step"] if isinstance(labeller, Guided) else evidence.step(prior is not None)
    testimony = None if evidence.too_few else _look_alikes(directions(witness), before, after)
    if testimony and evidence.lost and isinstance(labeller, Guided) and choices["guide_trust"]:
        # What looks alike to a lost model says less than what looks alike to a trusted guide.
        testimony = testimony._replace(shows_harm=False)
    doubt = doubt_of_images(findings, before.labels, after.labels, trial)
    verdict = judge(testimony, changed, fell_in, doubt, warnings)
    accuracy = expected_accuracy(1 - changed, choices.get("certainty"), len(after.labels))
    source_accuracy = evidence.support if evidence.step() != "keep" else None
    if evidence.lost:
        source_accuracy = lost_accuracy(evidence, len(classes))
    if isinstance(labeller, Guided):
        if step == "consensus":
            accuracy = consensus_accuracy(evidence, choices["certainty"])
        elif step == "smooth":  # few labels change, and that is no sign that they are right
            accuracy = float((after.labels[findings.places] == findings.labels).double().mean())
        elif step == "correct":
            accuracy = max(choices["certainty"], source_accuracy or 0)
            verdict = replace(verdict, reasons=[*verdict.reasons, _CORRECTED])
    elif evidence.lost:
        accuracy = min(accuracy, lost_accuracy(evidence, len(classes)))
    readouts = after.readout(accuracy), before.readout(source_accuracy)
    return Assessment(verdict, *readouts, evidence, step, trial)


def _witness(scene: Scene, before: Side) -> Tensor:
    """The features of the source model's backbone, as it was before any adaptation."""
    sample = range(min(len(scene.stream), BLOCK))  # the images' order is random
    if scene.frozen:
        return scene.stream.plain(torch.tensor(sample)).cpu()
    if before.model._backbone is not before.model.network:
        assert isinstance(scene.stream, ImageStream)
        return frozen_features(before.model, scene.task, scene.stream, sample, "Judging")
    assert before.outputs.features is not None
    return before.outputs.features[: len(sample)]


def _look_alikes(space: Tensor, before: Side, after: Side) -> Testimony:
    old, new = before.labels[: len(space)], after.labels[: len(space)]
    found = nearest(space, neighbourhood_size(new))
    return Testimony(
        "Images that look alike share a label",
        (found.agreement(old), found.agreement(new)),
        (found.kappa(old), found.kappa(new)),
    )


def _rescaled(scene: Scene, *sides: Side) -> tuple[Testimony, list[float]]:
    """Each model against itself on smaller frames: its mean IoU, and its share of equal pixels."""
    assert isinstance(scene.task, Segmentation)
    scales = tuple(_OTHER_SCALE * scale for scale in scene.task.testing.scales)
    smaller = replace(scene, task=Segmentation(replace(scene.task.testing, scales=scales)))
    overlaps, steadiness = [], []
    present = torch.cat([side.labels for side in sides]).unique()
    for side in sides:
        own, other = side.labels, smaller.outputs(side.model, "Judging").logits.argmax(1)
        both, *each = (
            labels.bincount(minlength=len(side.model.classes))[present]
            for labels in (own[own == other], own, other)
        )
        overlaps.append(float((both / (sum(each) - both).clamp(min=1)).mean()))
        steadiness.append(float((own == other).double().mean()))
    pair = overlaps[0], overlaps[1]
    what = "Each class keeps its pixels when frames are scaled (mean IoU)"
    return Testimony(what, pair, pair), steadiness
