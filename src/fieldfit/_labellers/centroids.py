"""Nearest-centroid labels (SHOT), rectified by a prior where there is one (KSHOT)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fieldfit._core.recipe import Labeller
from fieldfit._core.samples import Batch, Outputs, Targets
from fieldfit._priors import Prior, rectify_labels


def centroid_distances(features: Tensor, probabilities: Tensor) -> Tensor:
    """Cosine distances from unit `features` to the classes; infinite to one without a sample."""

    def distances(sums: Tensor, present: Tensor) -> Tensor:
        return (1 - features @ normalize(sums).T).masked_fill(~present, torch.inf)

    soft_sums = probabilities.T @ features
    labels = distances(soft_sums, probabilities.sum(0) > 0).argmin(1)
    hard_sums = torch.zeros_like(soft_sums).index_add_(0, labels, features)
    return distances(hard_sums, labels.bincount(minlength=len(soft_sums)) > 0)


class Centroids(Labeller):
    """With `soft` and no prior, a label is the distribution softmax(−distance)."""

    def __init__(self, prior: Prior | None = None, *, soft: bool = False) -> None:
        self._prior, self._soft = prior, soft
        self._features: list[Tensor] = []
        self._probabilities: list[Tensor] = []

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        assert outputs.features is not None
        self._features.append(normalize(pad(outputs.features, (0, 1), value=1)).cpu())
        self._probabilities.append(outputs.logits.softmax(1).cpu())

    def settle(self, round_index: int) -> None:
        features, probabilities = torch.cat(self._features), torch.cat(self._probabilities)
        self._features, self._probabilities = [], []
        distances = centroid_distances(features, probabilities)
        self._labels = (-distances).softmax(1) if self._soft else distances.argmin(1)
        if self._prior is not None:
            # A prior may demand a class that has no centroid. The model then picks its samples.
            scores = torch.where(
                distances.isinf(), probabilities / len(distances.T), (-distances).softmax(1)
            )
            rectified = rectify_labels(scores.double().numpy(), self._prior, features.numpy())
            self._labels = torch.from_numpy(rectified.labels)

    def targets(self, batch: Batch) -> Targets:
        return Targets(self._labels[batch.indices])
