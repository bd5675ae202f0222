"""A temperature that brings the mean confidence to an accuracy estimated without labels."""

import math

from scipy.optimize import brentq
from scipy.special import expit, logit
from torch import Tensor

from fieldfit._models.model import Readout

_MOST_ROWS = 20_000
_WIDEST_FACTOR = math.log(100)


def expected_accuracy(agreement: float, certainty: float | None, count: int) -> float:
    """From the agreement of the two models, and a labeller's own `certainty` if it has one.

    Most methods end sure of everything, and only the agreement says how far to believe them. The
    line that joins the two was fitted on Office-31 alone.
    """

    def log_odds(share: float) -> float:
        return float(logit((share * count + 1) / (count + 2)))

    if certainty is None:
        return float(expit(log_odds(agreement)))
    return float(expit(1.5 * log_odds(certainty) + 0.25 * log_odds(agreement) - 2.4))


def calibrated_readout(logits: Tensor, accuracy: float) -> Readout:
    rows = logits[:: 1 + len(logits) // _MOST_ROWS].double()
    accuracy = max(accuracy, 1.1 / rows.shape[1])  # a top class is likelier than chance
    centre = math.log(float(rows.std(1).mean()) or 1.0)

    def excess(log_temperature: float) -> float:
        return float((rows / math.exp(log_temperature)).softmax(1).amax(1).mean()) - accuracy

    coldest, hottest = centre - _WIDEST_FACTOR, centre + _WIDEST_FACTOR
    if excess(coldest) > 0 > excess(hottest):
        return Readout(math.exp(brentq(excess, coldest, hottest, xtol=1e-6)), calibrated=True)
    return Readout(math.exp(coldest if excess(coldest) <= 0 else hottest), calibrated=True)
