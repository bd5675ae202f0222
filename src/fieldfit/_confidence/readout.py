"""From a model's logits to the probabilities that it reports. The top class never changes."""

from torch import Tensor

from fieldfit._losses.evidential import calibrated_log_softmax
from fieldfit._models.model import Readout


def scaled_logits(logits: Tensor, readout: Readout) -> Tensor:
    """Classes lie on dimension 1."""
    if readout.centred:
        logits = logits - logits.mean(1, keepdim=True)
    return logits / readout.temperature


def log_probabilities(logits: Tensor, readout: Readout) -> Tensor:
    return calibrated_log_softmax(scaled_logits(logits, readout), readout.gamma)
