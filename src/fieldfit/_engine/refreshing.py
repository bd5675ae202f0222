"""Moving BatchNorm's statistics to a target, without mistaking its mix of classes for a shift.

Plain fresh statistics (Li et al., 2016) centre a target of one class as if it showed them all.
Here each predicted class has the same weight, and a rare or absent one leaves its weight to the
stored statistics.
"""

from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fieldfit._core.contracts import Forward, Stream
from fieldfit._core.progress import track
from fieldfit._engine.batch_norm import batch_norms

_IMAGES = 128  # means over so many pixels have settled
_STORED_IMAGES = 2  # of each class: what the stored statistics count for


def class_weights(predicted: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Some rows of `predicted`, with the classes in turn, and weights that add up to under 1."""
    counts = predicted.bincount(minlength=classes)
    order = predicted.argsort(stable=True)
    turn = torch.empty_like(order)
    turn[order] = torch.arange(len(order)) - (counts.cumsum(0) - counts)[predicted[order]]
    rows = turn.argsort(stable=True)[:_IMAGES]
    shares = counts / (counts + _STORED_IMAGES) / classes
    weights = (shares / predicted[rows].bincount(minlength=classes))[predicted[rows]]
    return rows, weights * shares.sum() / weights.sum()  # with more classes than rows


@torch.no_grad()
def refresh_statistics(
    network: nn.Module, forward: Forward, images: Stream, batches: Sequence[tuple[Tensor, Tensor]]
) -> bool:
    """In place, from batches of indices and weights. False if there was nothing to refresh.

    Each layer is measured behind layers that have moved already.
    """
    stored: dict[_BatchNorm, Tensor] = {}
    sums: dict[_BatchNorm, tuple[Tensor, Tensor]] = {}
    share = sum(float(weights.sum()) for _, weights in batches)

    def watch(norm: _BatchNorm, given: tuple[Tensor, ...]) -> None:
        if len(given[0]) % len(own):  # its rows are not images
            return
        values = given[0][..., None].flatten(2)
        variance, mean = (each.cpu().double() for each in torch.var_mean(values, 2, correction=0))
        moments = torch.stack([mean, variance + mean.square()])
        moments = moments.unflatten(1, (len(own), -1)).mean(2)
        total, weight = sums.get(norm, (0, 0))
        sums[norm] = total, weight = total + own @ moments, weight + own.sum()
        old_mean, old_variance = buffers = [
            norm.get_buffer(f"running_{n}") for n in ("mean", "var")
        ]
        old = stored.setdefault(norm, torch.stack([old_mean, old_variance]).cpu().double())
        new = total / weight
        mean = old[0].lerp(new[0], share)
        variance = old[1].lerp(new[1] - new[0].square(), share)
        # As in a mixture, the distance between the two means adds to the variance.
        variance += share * (1 - share) * (new[0] - old[0]).square()
        for buffer, value in zip(buffers, (mean, variance.clamp(min=0)), strict=True):
            buffer.copy_(value.to(buffer.dtype))

    norms = [norm for norm in batch_norms(network.eval()) if norm.track_running_stats]
    if not norms:
        return False
    with ExitStack() as hooks:
        for norm in norms:
            hooks.enter_context(norm.register_forward_pre_hook(watch))
        for indices, weights in track(batches, "Measuring statistics", len(batches)):
            own = weights.double()
            forward(images.plain(indices))
    return bool(sums)
