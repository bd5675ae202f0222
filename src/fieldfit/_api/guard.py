"""When a guarded run returns its source model."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from fieldfit._api.assessing import Assessment
from fieldfit._confidence.constants import NEGLIGIBLE_SHIFT
from fieldfit._confidence.doubts import doubt_of_target
from fieldfit._confidence.verdict import BETTER, KEPT, UNCLEAR, WORSE, Verdict, source_kept
from fieldfit._engine.statistics import batch_norms
from fieldfit._models.model import Model
from fieldfit._models.networks import BottleneckClassifier


def keeping_source(
    found: Assessment, source: Model, adapted: Model, features: Tensor | None
) -> Verdict | None:
    """The verdict on a run that should return its source model, and None for any other.

    `features` are the source model's, on the target.
    """
    verdict = found.verdict
    if found.evidence is not None and found.step == "keep":
        reasons = [f"{KEPT}.", str(doubt_of_target(found.evidence))]
        if found.evidence.lost:
            reasons.append("Labelled training images often help here: give --source, with a guide.")
        return replace(verdict, verdict=UNCLEAR, reasons=reasons)
    if verdict.verdict == WORSE:
        return source_kept(verdict, "seemed to do harm")
    if found.trial is not None and found.trial.failed:
        return source_kept(verdict, "did harm on images that were held out of training")
    if found.evidence is None:
        shifted = _statistics_moved(source.network, adapted.network)
    else:
        shifted = features_moved(source.network, features)
    # Without a shift, a model has little to gain and something to lose.
    if not shifted and verdict.verdict != BETTER:
        return source_kept(verdict, "showed no clear gain")
    return None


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
    return bool(shift >= (NEGLIGIBLE_SHIFT**2 + 1 / len(features)) * variety)
