"""Quantiles of each class's confidence, in memory that does not grow with the samples."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

# Bins are even in log-odds, since confidences crowd just below 1. Beyond 14, float32 is noise.
_REACH, _BINS = 14.0, 2800


class ConfidenceHistogram:
    def __init__(self, classes: int) -> None:
        self._counts = torch.zeros(classes, _BINS, dtype=torch.int64)

    def add(self, classes: Tensor, log_confidence: Tensor) -> None:
        log_odds = log_confidence - (-log_confidence.expm1()).log()
        bins = ((log_odds + _REACH) * (_BINS / (2 * _REACH))).clamp(0, _BINS - 1).long()
        cells = (classes * _BINS + bins).flatten().cpu()
        self._counts.view(-1).index_add_(0, cells, torch.ones_like(cells))

    def log_thresholds(self, wanted: Tensor) -> Tensor:
        """The log confidence that the top `wanted[k]` samples of class k reach; +inf for none."""
        reaching = self._counts.flip(1).cumsum(1).flip(1)
        bins = ((reaching >= wanted[:, None]).sum(1) - 1).clamp(min=0)
        thresholds = logsigmoid(bins * (2 * _REACH / _BINS) - _REACH)
        return thresholds.masked_fill(wanted <= 0, torch.inf)
