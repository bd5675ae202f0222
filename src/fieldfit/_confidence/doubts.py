"""What speaks against calling a run better, in plain words. None means nothing does."""

import math

from torch import Tensor

from fieldfit._confidence.constants import FEWEST_IMAGES, LEAST_GAIN
from fieldfit._confidence.evidence import Evidence, Findings
from fieldfit._confidence.held_out import Trial
from fieldfit._confidence.verdict import Testimony

_TOO_SMALL = "That is no gain, or too small a one to tell from none."
# Chosen on CamVid: the least gain in mean IoU, outright and for each pixel that changed.
_LEAST_PIXEL_GAIN, _LEAST_GAIN_PER_PIXEL = 0.03, 0.35


def doubt_of_target(evidence: Evidence) -> str | None:
    """Why no run on these images can be vouched for."""
    if evidence.too_few:
        return (
            "There are too few different images to learn from or judge by: "
            f"{evidence.distinct_images}, with near copies counted once. Training on so few can "
            f"spoil a model for all others. Collect at least {FEWEST_IMAGES}, and hundreds if you "
            "can."
        )
    if evidence.one_class:
        return (
            f"The source model gives {evidence.top_share:.0%} of the images one class, which "
            "leaves too little of the others to learn from. If that share is right, do nothing. If "
            "the class is less common here, say so in a prior."
        )
    if evidence.lost:
        return (
            "The source model seems lost at this site: it often gives different classes to images "
            "that look alike. Without labels, nothing shows which is right. Label some images from "
            "here, to measure the model or to train on."
        )
    if not evidence.firm:
        return (
            "The images form no clear, stable groups that could confirm the new labels. Label "
            "some images to measure the change."
        )
    return None


def doubt_of_images(
    findings: Findings, before: Tensor, after: Tensor, trial: Trial | None
) -> str | None:
    """A firm consensus stands in for the truth, and the gain must exceed its likely errors."""
    if doubt := doubt_of_target(findings.evidence):
        return doubt
    was, now = (labels[findings.places] == findings.labels for labels in (before, after))
    won, lost = int((now & ~was).sum()), int((was & ~now).sum())
    if won - lost - 2 * math.sqrt(won + lost) < LEAST_GAIN * len(now):
        return "The gain, if any, is too small to be sure of without labels."
    if trial is not None and trial.won <= trial.lost:
        return "On images that were held out of training, the adapted model did no better."
    return None


def doubt_of_pixels(testimony: Testimony, changed: float) -> str | None:
    before, after = testimony.agreement
    if after - before < _LEAST_PIXEL_GAIN:
        return _TOO_SMALL if changed else None
    if after - before < min(_LEAST_GAIN_PER_PIXEL * changed, (1 - before) / 2):
        return "So many changes for this gain could hide groups gone wrong."
    return None
