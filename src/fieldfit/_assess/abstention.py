"""Making a classifier unsure of strangers by itself, through the energy of its logits.

An amount that is added to all logits changes no label and no softmax, so a head has it to spare.
Here it is fitted so that the total evidence, Σ exp(logit), against the K of no evidence, gives the
odds that an image has a class (after Liu, Wang, Owens and Li, 2020). The calibrated softmax with
γ = 1 is then the softmax if it has, and uniform if not.
"""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fieldfit._assess.confidence import calibrated_readout, top_class
from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import Outputs
from fieldfit._data.blanks import made_up_blanks
from fieldfit._data.streams import to_pixels
from fieldfit._models.model import device_of, readout_of, with_readout
from fieldfit._models.offsets import offset_form, set_common_offset

_WIDEST_ODDS = 5.0  # in nats: the prior deviation of the odds along a typical feature vector
_MOST_IMAGES = 20_000
_BLANK_WEIGHT = 0.01  # of each made-up frame, as a share of the real ones


def abstaining(side: Predicted, unknown: Tensor, ordinary: Tensor) -> Predicted:
    """`unknown` is each image's chance of having no class. Made-up blank frames have none.

    The mean confidence on the `ordinary` images stays, as far as halving the temperature allows.
    """
    model, (logits, _), readout = side.model, side.outputs, readout_of(side.model)
    if (has_bias := offset_form(model)) is None:
        return side
    used, real = model.preprocessing, slice(_MOST_IMAGES)
    with torch.no_grad():
        blanks = model(to_pixels(made_up_blanks(used.size, used.channels), device_of(model)))
    assert blanks.features is not None
    count, made_up = len(logits[real]), len(blanks.logits)
    rows = torch.cat([logits[real], blanks.logits.cpu()])
    scaled = (rows - rows.mean(1, keepdim=True)) / readout.temperature
    weight, bias = fit_offset(
        torch.cat([side.features[real], blanks.features.cpu()]),
        scaled.logsumexp(1) - math.log(rows.shape[1]),
        torch.cat([1 - unknown[real], torch.zeros(made_up)]),
        torch.cat([torch.ones(count), torch.full([made_up], max(1, _BLANK_WEIGHT * count))]),
        has_bias,
    )
    weight, bias = readout.temperature * weight, readout.temperature * bias
    confidence = float(top_class(logits[ordinary], readout).confidence.mean())
    logits = logits - logits.mean(1, keepdim=True) + (side.features @ weight + bias)[:, None]
    wanted = calibrated_readout(logits[ordinary], confidence, gamma=1.0).temperature
    temperature = min(max(wanted, readout.temperature / 2), readout.temperature)
    readout = replace(readout, temperature=temperature, gamma=1.0, centred=False)
    model = with_readout(copy.deepcopy(model), readout)
    set_common_offset(model, weight, bias)
    return Predicted(model, Outputs(logits, side.features))


def chance_of_no_class(side: Predicted) -> Tensor:
    """The share of the probability that is spread evenly. It is 0 unless the model abstains."""
    readout, logits = readout_of(side.model), side.outputs.logits
    none = logits.new_tensor(readout.gamma * logits.shape[1]).log()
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
