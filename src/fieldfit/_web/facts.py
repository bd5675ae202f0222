"""What the page of a run is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fieldfit._priors import Prior


class Predictions(NamedTuple):
    """One model's predictions: a row for each image, or for each of a sample of pixels."""

    labels: np.ndarray
    confidence: np.ndarray
    features: np.ndarray | None = None


class Maps(NamedTuple):
    """H × W bytes: each pixel's class by both models, and its uncertainty out of 255."""

    before: np.ndarray
    after: np.ndarray
    uncertainty: np.ndarray


@dataclass(frozen=True)
class Images:
    """In a random order, so that the first few are a fair sample. Pixels are read on demand."""

    names: Sequence[str]
    uncertainty: np.ndarray
    pixels: Callable[[int], np.ndarray]


@dataclass(frozen=True)
class Masks:
    """For each frame, the share of its pixels that changed class, and its maps."""

    changed: np.ndarray
    maps: Callable[[int], Maps]
    palette: np.ndarray


@dataclass(frozen=True)
class RunFacts:
    """`record` is the content of run.json. Only segmentation has `masks`.

    `groups` holds the indices of outliers that look alike.
    """

    classes: Sequence[str]
    record: Mapping[str, Any]
    before: Predictions
    after: Predictions
    images: Images
    prior: Prior | None = None
    masks: Masks | None = None
    groups: Sequence[Sequence[int]] = ()
    set_aside: np.ndarray | None = None
    changed: np.ndarray | None = None  # for all of a classifier's images, beyond the sample too

    @property
    def ordinary(self) -> np.ndarray:
        """The rows that count in the class shares."""
        if self.set_aside is None or self.set_aside.all():
            return np.ones(len(self.after.labels), bool)
        return ~self.set_aside
