"""What flows through the loop. A row is one sample: an image, or a pixel."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor


class Outputs(NamedTuple):
    """A network's logits, and the features that its head read. Pixels have no features."""

    logits: Tensor
    features: Tensor | None = None


@dataclass(frozen=True)
class Targets:
    """Labels for rows: class indices, or one distribution a row. A weight of 0 is no label."""

    labels: Tensor
    weights: Tensor | None = None

    def to(self, like: Tensor) -> "Targets":
        weights = None if self.weights is None else self.weights.to(like.device)
        return Targets(self.labels.to(like.device), weights)


@dataclass(frozen=True)
class Batch:
    """Some target images, by index, and the network's inputs by view.

    The views are `target` (augmented as the model was trained), `strong` (the same with its
    colours and detail disturbed) and `source` (other, labelled images).
    """

    indices: Tensor
    views: Mapping[str, Tensor] = field(default_factory=dict)
    # Pixels only: the rows' (height, width), and each crop's affine map into its frame.
    grid: tuple[int, int] | None = None
    windows: Tensor | None = None


@dataclass(frozen=True)
class Step:
    """What a term sees: rows of outputs and of targets, by view."""

    outputs: Mapping[str, Outputs]
    targets: Mapping[str, Targets]
