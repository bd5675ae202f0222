"""What can be said of a run without labels: a verdict, and how accurate it probably is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fieldfit._api.features import frozen_features
from fieldfit._api.scene import Scene
from fieldfit._confidence.calibration import calibrated_readout, expected_accuracy
from fieldfit._confidence.neighbours import directions, nearest, neighbourhood_size
from fieldfit._confidence.shares import collapsed, share_warnings
from fieldfit._confidence.verdict import Testimony, Verdict, judge
from fieldfit._core.samples import Outputs
from fieldfit._data.streams import ImageStream
from fieldfit._models.model import Model, Readout
from fieldfit._priors import Prior
from fieldfit._tasks.segmentation import Segmentation

_MOST_WITNESSES, _FEWEST_WITNESSES = 4000, 20
_OTHER_SCALE, _SMALL_SHIFT_AGREEMENT = 0.7, 0.75


class Side(NamedTuple):
    model: Model
    outputs: Outputs

    @property
    def labels(self) -> Tensor:
        return self.outputs.logits.argmax(1)


class Assessment(NamedTuple):
    verdict: Verdict
    readout: Readout
    source_readout: Readout


def assess(
    scene: Scene, before: Side, after: Side, prior: Prior | None, choices: Mapping[str, Any]
) -> Assessment:
    """`choices` are the labeller's."""
    classes, count = after.model.classes, len(after.labels)
    changes = int((before.labels != after.labels).sum())
    agreement = 1 - changes / count
    counts = [side.labels.bincount(minlength=len(classes)).numpy() for side in (before, after)]
    warnings = share_warnings(counts[0], counts[1], classes, prior, choices.get("prior_used"))
    testimony: Testimony | None
    if isinstance(scene.task, Segmentation):
        testimony, steadiness = _rescaled(scene, before, after)
        # A segmenter that a large shift has blinded is steady too, so a fall then proves nothing.
        testimony = testimony._replace(shows_harm=agreement >= _SMALL_SHIFT_AGREEMENT)
        accuracies = [share * agreement**0.5 for share in steadiness]
    else:
        testimony = _look_alikes(scene, before, after) if count >= _FEWEST_WITNESSES else None
        certainties = None, choices.get("certainty")
        accuracies = [expected_accuracy(agreement, each, count) for each in certainties]
    source_readout, readout = (
        calibrated_readout(side.outputs.logits, accuracy)
        for side, accuracy in zip((before, after), accuracies, strict=True)
    )
    verdict = judge(testimony, changes, count, collapsed(counts[0], counts[1], prior), warnings)
    return Assessment(verdict, readout, source_readout)


def _look_alikes(scene: Scene, before: Side, after: Side) -> Testimony:
    """The witness is the source model's backbone, as it was before any adaptation."""
    sample = range(min(len(scene.stream), _MOST_WITNESSES))  # the images' order is random
    if scene.frozen:
        features = scene.stream.plain(torch.tensor(sample)).cpu()
    elif before.model._backbone is not before.model.network:
        assert isinstance(scene.stream, ImageStream)
        features = frozen_features(before.model, scene.task, scene.stream, sample, "Judging")
    else:
        assert before.outputs.features is not None
        features = before.outputs.features[: len(sample)]
    old, new = before.labels[: len(sample)], after.labels[: len(sample)]
    found = nearest(directions(features), neighbourhood_size(new))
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
    return Testimony(what, pair, pair, least_gain_per_change=0.35), steadiness
