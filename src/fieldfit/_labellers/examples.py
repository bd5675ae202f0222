"""What labelled source images, seen by the guide, say of the target's classes."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._confidence.constants import CONCENTRATION


def with_examples(answers: Tensor, target: Tensor, examples: Tensor, labels: Tensor) -> Tensor:
    """The model's probabilities, times those of each class's centroid in the guide's features.

    Features are centred on the source: the target's own mean moves with its class shares.
    """
    counts = labels.bincount(minlength=answers.shape[1])
    known = counts > 0
    sums = torch.zeros(len(counts), examples.shape[1]).index_add_(0, labels, examples)
    means = sums[known] / counts[known, None]
    centre = means.mean(0)
    cosines = normalize(target - centre) @ normalize(means - centre).T
    # True labels make these centroids twice as firm as those of the consensus.
    scores = answers[:, known].double() * (2 * CONCENTRATION * cosines.double()).softmax(1)
    # A class without examples keeps its probability.
    opinion = answers.clone()
    share = answers[:, known].sum(1, keepdim=True)
    opinion[:, known] = share * normalize(scores, p=1, eps=1e-300).float()
    return opinion
