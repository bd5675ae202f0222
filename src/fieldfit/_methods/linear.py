"""Linear maps from fixed features, each as slopes (features × outputs) and levels.

Features are scaled to a mean squared length of 1, so that one penalty suits any network.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

# A head that is then trained must bear the changes of its features, and so starts gentler.
FINAL_PENALTY, FIRST_PENALTY = 0.01, 1.0
_MOST_STEPS = 100


def _standardised(features: Tensor, weights: Tensor, centred: bool) -> tuple[Tensor, Tensor, float]:
    centre = weights @ features / weights.sum()
    size = float((features - centre).square().sum(1).mean().sqrt()) or 1.0
    return (features - centred * centre) / size, centred * centre, size


def least_squares(
    features: Tensor, wanted: Tensor, weights: Tensor, with_levels: bool, penalty: float
) -> tuple[Tensor, Tensor]:
    """Ridge regression."""
    features, wanted, weights = features.double(), wanted.double(), weights.double()
    inputs, centre, size = _standardised(features, weights, with_levels)
    weighted = inputs.T * weights
    matrix = weighted @ inputs + penalty * torch.eye(len(centre))
    slopes = torch.linalg.solve(matrix, weighted @ wanted) / size
    levels = with_levels * (weights @ wanted) / weights.sum() - centre @ slopes
    return slopes.float(), levels.float()


@torch.inference_mode(False)
@torch.enable_grad()
def logistic_regression(
    features: Tensor, probabilities: Tensor, start: Tensor, penalty: float, with_levels: bool = True
) -> tuple[Tensor, Tensor]:
    """The map to add to the logits `start`, so that their softmax gives the `probabilities`."""
    inputs, centre, size = _standardised(features, torch.ones(len(features)), with_levels)
    slopes = torch.zeros(inputs.shape[1], start.shape[1], requires_grad=True)
    levels = torch.zeros(start.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [slopes, levels], max_iter=_MOST_STEPS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = start + inputs @ slopes + with_levels * levels
        total = cross_entropy(logits, probabilities, reduction="sum")
        total = total + penalty / 2 * (slopes.square().sum() + levels.square().sum())
        (mean := total / len(inputs)).backward()
        return mean.detach()

    optimiser.step(loss)
    found = slopes.detach() / size
    return found, levels.detach() - centre @ found
