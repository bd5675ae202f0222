"""A temperature that brings the mean confidence to an accuracy estimated without labels."""

import math

from scipy.optimize import brentq
from torch import Tensor

from fieldfit._confidence.evidence import Evidence
from fieldfit._models.model import Readout

_MOST_ROWS = 20_000
_WIDEST_FACTOR = math.log(100)


def expected_accuracy(agreement: float, certainty: float | None, count: int) -> float:
    """From the agreement of the two models, and a labeller's own `certainty` if it has one.

    Most methods end sure of everything, and only the agreement says how far to believe them.
    """
    agreement = (agreement * count + 1) / (count + 2)
    return agreement if certainty is None else certainty * math.sqrt(agreement)


def consensus_accuracy(evidence: Evidence, certainty: float) -> float:
    """Neighbours err together, so a consensus is wrong about twice as often as it expects.

    A lost model does not vouch for the groups' names: those hold as far as the readings agree.
    """
    return certainty**2 * (max(evidence.readings, 0) if evidence.lost else 1)


def lost_accuracy(evidence: Evidence, classes: int) -> float:
    """A lost model knows the answers that follow cohesive groups, and guesses the rest."""
    known = max(evidence.relevance, 0) * max(evidence.cohesion, 0)
    return min(known + (1 - known) / classes, evidence.confidence)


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
