"""Spreading a few true labels to similar images, and choosing the images to label.

Both use one Gaussian process. Its kernel is two parts cosine similarity and one part diffusion on
the nearest-neighbour graph (Smola and Kondor, 2003), and it predicts how the true labels differ
from the label-free ones. No matrix is larger than one block of images with the labelled ones.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fieldfit._core.contracts import KnownLabels
from fieldfit._methods.auto import constants
from fieldfit._methods.auto.neighbours import nearest

# Unit features of the images at some indices.
Space = Callable[[Tensor], Tensor]
_WEIGHTS = torch.linspace(0, 1, 11)
_LOG_SCALES = torch.linspace(-1.5, 1.5, 31)


class LabelFit(NamedTuple):
    """The `weight` of the label-free result, each label's `noise`, and the softmax's `scale`.

    `left_out` holds each labelled image's class probabilities without its own label. Labels that
    are `one_sided` come from one part of the images, and so cannot judge the label-free result.
    """

    weight: float
    noise: Tensor
    scale: float
    left_out: Tensor
    one_sided: bool


class Spread(NamedTuple):
    probabilities: Tensor
    fit: LabelFit


def spread_labels(
    space: Space,
    initial: Tensor,
    originals: Tensor,
    known: KnownLabels,
    fitted: LabelFit | None = None,
) -> Spread:
    """`initial` holds label-free probabilities. A duplicate gets the result of its original."""
    count, classes = len(known.indices), initial.shape[1]
    truth, own = one_hot(known.labels, classes).float(), initial[known.indices]
    others = originals.unique()
    others = others[~torch.isin(others, known.indices)]
    scores = torch.zeros_like(initial)
    for block in others.tensor_split(max(1, math.ceil(len(others) / constants.KERNEL_BLOCK))):
        members = torch.cat([known.indices, block])
        columns = kernel(features := space(members), count, smoothed=True)
        if fitted is None:  # the first block is a fair sample
            offset = float((features[:count].mean(0) - features.mean(0)).square().sum())
            one_sided = offset > max(constants.ONE_SIDED / count, constants.TIE_MARGIN)
            fitted = _fit(columns[:count], truth, own, one_sided)
        inverse = (columns[:count] + fitted.noise.diag()).inverse()
        residuals = truth - _mean(own, fitted.weight)
        scores[members] = _mean(initial[members], fitted.weight) + columns @ (inverse @ residuals)
    assert fitted is not None
    probabilities = (fitted.scale * scores[originals]).softmax(1)
    probabilities[known.indices] = truth
    return Spread(probabilities, fitted)


def choose_images(features: Tensor, labelled: int, importance: Tensor, count: int) -> list[int]:
    """Rows of `features` to label after its first `labelled` ones, the most useful first.

    Each is the one whose label most lowers the variance of all rows, weighted by `importance` (Ji
    and Han, 2012). So any start of the list is a good choice of that length.
    """
    chosen: list[int] = []
    covariance = kernel(features, len(features), smoothed=False)
    noise = constants.CHOICE_NOISE * torch.eye(labelled)
    given = covariance[:labelled, labelled:]
    explained = given.T @ torch.linalg.solve(covariance[:labelled, :labelled] + noise, given)
    covariance = covariance[labelled:, labelled:] - explained
    for _ in range(min(count, len(covariance))):
        variances = covariance.diagonal() + constants.CHOICE_NOISE
        gains = importance[labelled:] @ covariance.square() / variances
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covariance -= covariance[best].outer(covariance[best] / variances[best])
    return [labelled + row for row in chosen]


def kernel(features: Tensor, columns: int, smoothed: bool) -> Tensor:
    """Between all rows of unit `features` and the first few. Its diagonal is about 1."""
    count = len(features)
    cosines, indices = nearest(features, min(constants.MOST_NEIGHBOURS, count - 1))
    edges = torch.zeros(count, count).scatter_(1, indices, cosines.clamp(min=0).square())
    # Averaging with neighbours removes noise, but for choosing it makes outliers look typical.
    second = normalize(features + normalize(edges, p=1) @ features) if smoothed else features
    similarity = features @ features[:columns].T + second @ second[:columns].T
    edges = edges + edges.T
    scale = (edges.sum(1) + 1e-6).rsqrt()
    laplacian = torch.eye(count) - constants.DIFFUSION * scale[:, None] * edges * scale
    diffusion = torch.linalg.solve(laplacian, torch.eye(count, columns))
    return (similarity + diffusion / diffusion.diagonal().mean()) / 3


def _fit(matrix: Tensor, truth: Tensor, initial: Tensor, one_sided: bool) -> LabelFit:
    """By leaving one label out at a time. Then again, doubting those that the others contradict."""
    first = _leave_one_out(
        matrix, truth, initial, torch.full([len(truth)], constants.LABEL_NOISE), one_sided
    )
    wrong = constants.WRONG_LABELS
    odds = wrong / (truth.shape[1] - 1) / ((1 - wrong) * (first.left_out * truth).sum(1) + 1e-6)
    second = _leave_one_out(
        matrix, truth, initial, first.noise + constants.DOUBT_NOISE * odds, one_sided
    )
    # Each label has had a say in the second fit's doubts, so only the first is a fair test.
    return second._replace(left_out=first.left_out)


def _leave_one_out(
    matrix: Tensor, truth: Tensor, initial: Tensor, noise: Tensor, one_sided: bool = False
) -> LabelFit:
    """The weight and the scale are posterior means, which are steadier than the best values."""
    count, classes = truth.shape
    inverse = (matrix + noise.diag()).inverse()
    # The errors are linear in the weight, so its two ends give them all.
    without, whole = (
        inverse @ (truth - _mean(initial, w)) / inverse.diagonal()[:, None] for w in (0, 1)
    )
    squares = torch.stack([without.lerp(whole, w).square().sum() for w in _WEIGHTS])
    fit = constants.TRUST_WITHOUT_LABELS * _WEIGHTS - count / 2 * (squares + 1e-6).log()
    weight = 1.0 if one_sided else float(fit.softmax(0) @ _WEIGHTS)
    scores = truth - without.lerp(whole, weight)

    # At the usual scale, a class that leads by 1 gets 95%. The prior allows a factor of about 1.6.
    scales = (3 + math.log(classes)) * _LOG_SCALES.exp()
    right = torch.stack([((scale * scores).softmax(1) * truth).sum(1) for scale in scales])
    wrong = constants.WRONG_LABELS / 2
    fit = ((1 - wrong) * right + wrong / classes).log().sum(1) - 2 * _LOG_SCALES.square()
    scale = float((fit.softmax(0) @ scales.log()).exp())
    return LabelFit(weight, noise, scale, (scale * scores).softmax(1), one_sided)


def _mean(initial: Tensor, weight: float) -> Tensor:
    return weight * initial + (1 - weight) / initial.shape[1]
