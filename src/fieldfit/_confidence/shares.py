"""Warnings that class shares alone can give."""

from collections.abc import Sequence

import numpy as np

from fieldfit._core.errors import listed
from fieldfit._priors import Prior

_FACTOR = 3  # a class has swelled or vanished when its share moved by this much
_FEWEST = 5  # fewer samples than this say nothing about a class
_CONTRADICTED = 0.2  # the share of labels that must change before the prior is met


def collapsed(before: np.ndarray, after: np.ndarray) -> bool:
    """From counts by class: the effective number of classes has halved, or is all but one."""

    def effective(counts: np.ndarray) -> float:
        return float(counts.sum() ** 2 / np.square(counts.astype(float)).sum())

    return (
        effective(after) < effective(before) / 2
        or effective(after) < 1.05 < effective(before) / 1.2
    )


def distance_to_prior(counts: np.ndarray, prior: Prior) -> float:
    """The share of labels that must change class to meet the prior."""
    shares = counts / counts.sum()
    return float(np.abs(prior.nearest_shares(shares) - shares).sum() / 2)


def share_warnings(
    before: np.ndarray, after: np.ndarray, classes: Sequence[str], prior: Prior | None
) -> list[str]:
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

    warnings = []
    if collapsed(before, after):
        top = int(after.argmax())
        warnings.append(
            f"The predictions have collapsed onto few classes: {classes[top]} takes "
            f"{after[top] / after.sum():.0%} of them."
        )
    if (vanished := (before >= _FEWEST) & (after * _FACTOR**2 < before)).any():
        warnings.append(f"These classes have all but vanished: {names(vanished)}.")
    if (swelled := (after >= _FEWEST) & (after > before * _FACTOR)).any():
        warnings.append(
            f"These classes have swelled: {names(swelled)}. If they are rare or absent here, say "
            "so in a prior."
        )
    if prior is not None and (distance := distance_to_prior(before, prior)) > _CONTRADICTED:
        warnings.append(
            f"The images may contradict the prior: {distance:.0%} of the source model's labels "
            "would have to change to meet it. Check the prior."
        )
    return warnings
