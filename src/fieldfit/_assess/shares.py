"""Warnings that class shares alone can give."""

from collections.abc import Sequence

import numpy as np

from fieldfit._core.errors import listed
from fieldfit._priors import Prior, distance_to_prior

_FACTOR = 3  # a class has grown or vanished when its share moved by this much
_FEWEST = 5  # fewer samples than this say nothing about a class
_CONTRADICTED = 0.2  # the share of labels that must change before the prior is met


def collapsed(before: np.ndarray, after: np.ndarray, prior: Prior | None) -> bool:
    """From counts by class: the effective number of classes has halved, or fallen to one.

    It is no collapse where the prior asked for it.
    """
    if prior is not None and distance_to_prior(after, prior) < distance_to_prior(before, prior):
        return False
    earlier, later = (1 / np.square(counts / counts.sum()).sum() for counts in (before, after))
    return bool(later < earlier / 2 or (later < 1.05 and earlier > 1.25))


def share_warnings(
    before: np.ndarray,
    after: np.ndarray,
    classes: Sequence[str],
    prior: Prior | None,
    prior_used: bool | None = None,
) -> list[str]:
    """`prior_used` is the finding of a labeller that has tested the prior against the images."""

    def names(chosen: np.ndarray) -> str:
        order = np.argsort(-np.abs(after - before), kind="stable")
        return listed(
            (
                f"{classes[k]} ({before[k] / before.sum():.1%} to {after[k] / after.sum():.1%})"
                for k in order
                if chosen[k]
            ),
            most=5,
        )

    # What the prior asks for is no surprise.
    expected = before
    if prior is not None and prior_used is not False:
        expected = prior.nearest_shares(before / before.sum()) * before.sum()
    least, most = np.minimum(before, expected), np.maximum(before, expected)
    warnings = collapse_warnings(before, after, classes, prior)
    if (vanished := (least >= _FEWEST) & (after * _FACTOR**2 < least)).any():
        warnings.append(f"These classes have shrunk sharply: {names(vanished)}.")
    if (grown := (after >= _FEWEST) & (after > most * _FACTOR)).any():
        warnings.append(
            f"These classes have grown sharply: {names(grown)}. If they are rare or absent here, "
            "say so in a prior."
        )
    return warnings + prior_warnings(before, prior, prior_used)


def collapse_warnings(
    before: np.ndarray, after: np.ndarray, classes: Sequence[str], prior: Prior | None
) -> list[str]:
    if not collapsed(before, after, prior):
        return []
    top = int(after.argmax())
    return [
        f"The predictions have collapsed onto few classes: {classes[top]} takes "
        f"{after[top] / after.sum():.0%} of them."
    ]


def prior_warnings(before: np.ndarray, prior: Prior | None, prior_used: bool | None) -> list[str]:
    warnings = []
    if prior_used is False:
        warnings.append(
            "The images contradict the prior, so it was not applied: meeting it would overrule "
            "much of what the model sees. Check the prior. If it is right, label some images, or "
            "enforce it with --method eks."
        )
    elif (
        prior is not None
        and not prior_used
        and (distance := distance_to_prior(before, prior)) > _CONTRADICTED
    ):
        warnings.append(
            f"The images may contradict the prior: {distance:.0%} of the original model's labels "
            "would have to change to meet it. Check the prior."
        )
    return warnings
