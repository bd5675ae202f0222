"""Making a classifier unsure of out-of-distribution images, in its head's own weights.

Their logits are flattened, so that a plain softmax is unsure of them. And an amount that is added
to all logits changes no softmax, so a head has it to spare. It is fitted so that the total
evidence, Σ exp(logit), against the K of no evidence, gives the odds that an image has a class
(after Liu, Wang, Owens and Li, 2020).
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fieldfit._assess.verdict import Predicted
from fieldfit._data.blanks import MOST_CONTRAST, made_up_blanks
from fieldfit._data.streams import to_pixels
from fieldfit._methods.linear import least_squares
from fieldfit._models.linear_head import (
    has_bias,
    has_single_logit,
    head_logits,
    set_common_offset,
    with_head_moved,
)
from fieldfit._models.model import Model, Readout, device_of, readout_of, with_readout

_FLATTEST = 0.95  # of the logits are taken away, so that their order stays
_PENALTY = 0.1
_WIDEST_ODDS = 5.0  # in nats: the prior deviation of the odds along a typical feature vector
_MOST_IMAGES = 20_000
_BLANK_WEIGHT = 0.01  # of each made-up frame, as a share of the real ones


class _Examples(NamedTuple):
    """Real images, and then made-up blank frames. `unknown` is the chance of having no class."""

    logits: Tensor
    features: Tensor
    unknown: Tensor
    weights: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, side: Predicted, unknown: Tensor, blanks: Tensor) -> "_Examples":
        real, made_up = side.features[:_MOST_IMAGES], len(blanks)
        features = torch.cat([real, blanks * real.any(0)])  # a head may be fitted to only some
        weight = max(1, _BLANK_WEIGHT * len(real))
        return cls(
            head_logits(side.model, features),
            features,
            torch.cat([unknown[:_MOST_IMAGES], torch.ones(made_up)]),
            torch.cat([torch.ones(len(real)), torch.full([made_up], weight)]),
        )


@torch.no_grad()
def blank_features(
    model: Model, contrasts: Sequence[int] = (), blank: Sequence[int] = ()
) -> Tensor:
    """Of made-up frames. There are none if some of the site's ordinary images are as plain."""
    used, plain = model.preprocessing, np.delete(contrasts, list(blank)) < 2 * MOST_CONTRAST
    features = model(to_pixels(made_up_blanks(used.size, used.channels), device_of(model))).features
    assert features is not None
    return features.cpu()[: 0 if plain.any() else None]


def flattened(side: Predicted, unknown: Tensor, blanks: Tensor) -> Predicted:
    """The least change of the head that shrinks each image's logits as far as it is `unknown`."""
    logits, features, unknown, weights = _Examples.of(side, unknown, blanks)
    wanted = -_FLATTEST * unknown[:, None] * (logits - logits.mean(1, keepdim=True))
    change = least_squares(features, wanted, weights, has_bias(side.model), _PENALTY)
    model = with_head_moved(side.model, *change)
    return side.through_head_of(model)


def no_class_offset(side: Predicted, unknown: Tensor, blanks: Tensor) -> tuple[float, ...]:
    """The slopes and the level of the amount that makes the logits' evidence give `unknown`."""
    logits, features, unknown, weights = _Examples.of(side, unknown, blanks)
    odds = _odds(logits, readout_of(side.model))
    slope, level = fit_offset(features, odds, 1 - unknown, weights, has_bias(side.model))
    return (*slope.tolist(), level)


def _odds(logits: Tensor, readout: Readout) -> Tensor:
    scaled = (logits - logits.mean(1, keepdim=True)) / readout.temperature
    return scaled.logsumexp(1) - math.log(logits.shape[1])


def with_energy(side: Predicted, unknown: Tensor, blanks: Tensor) -> Predicted:
    """A model from whose logits `chance_of_no_class` reads `unknown`, unless it has only one."""
    model, readout = side.model, readout_of(side.model)
    if has_single_logit(model):
        return side
    offset = readout.temperature * torch.tensor(no_class_offset(side, unknown, blanks))
    model = with_readout(copy.deepcopy(model), replace(readout, centred=False, energy=True))
    set_common_offset(model, offset[:-1], float(offset[-1]))
    return side.through_head_of(model)


def chance_of_no_class(side: Predicted, offset: Sequence[float] = ()) -> Tensor:
    """With the `offset` of a model whose head does not hold one.

    It is 0 unless the model's evidence was fitted, or its read-out spreads some evenly.
    """
    readout, logits = readout_of(side.model), side.outputs.logits
    if offset and len(offset) == side.features.shape[1] + 1 and not readout.energy:
        fitted = side.features @ torch.tensor(offset[:-1]) + offset[-1]
        return (-_odds(logits, readout) - fitted).sigmoid()
    none = logits.new_tensor((readout.gamma or readout.energy) * float(logits.shape[1])).log()
    return (none - readout.scaled(logits).logsumexp(1)).sigmoid()


@torch.enable_grad()
def fit_offset(
    features: Tensor, odds: Tensor, targets: Tensor, weights: Tensor, with_bias: bool
) -> tuple[Tensor, float]:
    """Logistic regression with a Gaussian prior, added to the logarithmic `odds` that rows have."""
    features, odds, targets, weights = (x.double() for x in (features, odds, targets, weights))
    centre = features.mean(0) * with_bias
    size = float((features - features.mean(0)).square().sum(1).mean().sqrt()) or 1.0
    inputs = (features - centre) / size
    slope, level = (
        torch.zeros(n, dtype=torch.double, requires_grad=True) for n in (len(centre), 1)
    )
    optimiser = torch.optim.LBFGS([slope, level], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        fitted = odds + inputs @ slope + level * with_bias
        total = binary_cross_entropy_with_logits(fitted, targets, weights, reduction="sum")
        total = total + slope.square().sum() / (2 * _WIDEST_ODDS**2)
        total.backward()
        return total.detach()

    optimiser.step(loss)
    weight = slope.detach() / size
    return weight.float(), float(level.detach() - centre @ weight)
