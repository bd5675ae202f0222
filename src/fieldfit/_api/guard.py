"""When a guarded run returns its source model."""

import torch
from torch import Tensor, nn

from fieldfit._confidence.verdict import BETTER, WORSE, Verdict
from fieldfit._core.task import SEGMENTATION
from fieldfit._engine.statistics import batch_norms
from fieldfit._models.model import Model
from fieldfit._models.networks import BottleneckClassifier

_NEGLIGIBLE_SHIFT = 0.1  # standard deviations: the usual bound for two groups to count as alike


def seems_harmful(verdict: Verdict, source: Model, adapted: Model, features: Tensor | None) -> bool:
    """Without a shift a model has little to gain and something to lose, so it must show a gain.

    `features` are the source model's, on the target.
    """
    if source.task == SEGMENTATION:
        shifted = _statistics_moved(source.network, adapted.network)
    else:
        shifted = features_moved(source.network, features)
    return verdict.verdict == WORSE if shifted else verdict.verdict != BETTER


def _statistics_moved(before: nn.Module, after: nn.Module) -> bool:
    """Under `blended` statistics, this says that a shift was found."""
    pairs = zip(batch_norms(before), batch_norms(after), strict=True)
    means = ((a.running_mean, b.get_buffer("running_mean")) for a, b in pairs)
    return any(old is not None and not old.equal(new) for old, new in means)


@torch.no_grad()
def features_moved(network: nn.Module, features: Tensor | None) -> bool:
    """Whether the target's mean feature differs from the source's, beyond the luck of the draw.

    Only a built-in classifier's neck remembers that mean, so any other model counts as shifted.
    """
    if not isinstance(network, BottleneckClassifier) or features is None or len(features) < 2:
        return True
    gain, bias = (network.neck[1].get_parameter(name).cpu() for name in ("weight", "bias"))
    standardised = (features - bias) / gain
    shift, variety = standardised.mean(0).square().mean(), standardised.var(0).mean()
    return bool(shift >= (_NEGLIGIBLE_SHIFT**2 + 1 / len(features)) * variety)
