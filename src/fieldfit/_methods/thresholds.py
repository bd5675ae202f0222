"""Class-balanced thresholds (CBST: Zou, Yu, Kumar and Wang, ECCV 2018), for images and pixels."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from fieldfit._core.contracts import Batch, Labeller, Outputs, Setup, Stream, Targets
from fieldfit._losses import lrent_labels

# Bins are even in log-odds, since confidences crowd just below 1. Beyond 14, float32 is noise.
_REACH, _BINS = 14.0, 2800
ROUNDS = 3
_RARE_SHARE = 0.001
_RARE_CROP_CHANCE = 0.8


@dataclass(frozen=True)
class RisingShare:
    """ρ: the share of each class's samples that gets a label in a round."""

    first: float = 0.2
    step: float = 0.05
    most: float = 0.5

    def at(self, round_index: int) -> float:
        return min(self.first + self.step * round_index, max(self.first, self.most))


class Thresholds(Labeller):
    """A sample takes the class with the largest p / λ, if that p reaches its threshold λ.

    With a prior, each class is given ρ of the share that the prior allows it, nearest to its
    predicted one, and may draw on samples that are predicted as another class.
    """

    def __init__(
        self,
        setup: Setup,
        share: RisingShare | None = None,
        *,
        softness: float = 0.0,
        spatial_prior: bool = False,
    ) -> None:
        self._classes, self._prior = len(setup.classes), setup.prior
        self._share, self._softness = share or RisingShare(), softness
        self._task, self._wants_spatial_prior = setup.task, spatial_prior
        self._spatial_prior: Callable[[Batch], Tensor] | None = None
        self._bank = setup.task.new_bank()
        self._places = RareClassCrops()
        self._forget()

    def _forget(self) -> None:
        self._histogram = ConfidenceHistogram(self._classes)
        self._predicted = torch.zeros(self._classes, dtype=torch.int64)

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        if self._wants_spatial_prior:
            self._spatial_prior = self._task.spatial_prior(source, self._classes)

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        logits = outputs.logits
        if self._spatial_prior is not None:
            logits = logits + self._spatial_prior(batch).to(logits.device)
        log_probabilities = logits.log_softmax(1)
        self._bank.write(batch, log_probabilities)
        confidence, predicted = log_probabilities.max(1)
        self._predicted += predicted.bincount(minlength=self._classes).cpu()
        self._places.watch(batch, predicted, self._classes)
        if self._prior is None:
            self._histogram.add(predicted, confidence)
        else:
            self._histogram.add(
                torch.arange(self._classes, device=logits.device), log_probabilities
            )

    def settle(self, round_index: int) -> None:
        counts = self._predicted.double()
        self._places.settle(counts / counts.sum())
        if self._prior is not None:
            shares = self._prior.nearest_shares((counts / counts.sum()).numpy())
            counts = (torch.from_numpy(shares) * counts.sum()).round()
        wanted = (counts * self._share.at(round_index) - 1e-6).ceil()
        self._log_thresholds = self._histogram.log_thresholds(wanted)
        self._forget()

    def targets(self, batch: Batch) -> Targets:
        log_ratios = self._bank.read(batch) - self._log_thresholds
        best, labels = log_ratios.max(1)
        if self._softness:
            labels = lrent_labels(log_ratios, self._softness)
        return Targets(labels, (best >= 0).float())

    def centres(self, indices: Tensor) -> Tensor | None:
        return self._places.centres(indices)


class SettlingThresholds(Thresholds):
    """After the papers' rounds, it labels every sample, and keeps those labels.

    A segmenter's edges are the pixels under the thresholds, so nothing holds them in place in a
    long run, and each new round would adopt their drift.
    """

    _last: nn.Module | None = None  # the model that made the kept labels, for a resumed run

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        super().start(learner, source)
        self._learner = learner

    def _watched(self, learner: nn.Module) -> nn.Module:
        return learner if self._last is None else self._last

    def settle(self, round_index: int) -> None:
        if round_index >= ROUNDS:
            self._share, self._watches = RisingShare(1.0), False
            self._last = copy.deepcopy(self._watched(self._learner))
        super().settle(round_index)

    def state_dict(self) -> dict[str, Any]:
        return {} if self._last is None else self._last.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._last = copy.deepcopy(self._learner)
            self._last.load_state_dict(state)


class ConfidenceHistogram:
    """Quantiles of each class's confidence, in memory that does not grow with the samples."""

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


class RareClassCrops:
    """Keeps one random pixel of each class in each frame, so that crops can find rare classes."""

    def __init__(self) -> None:
        self._places: dict[int, Tensor] = {}

    def watch(self, batch: Batch, predicted: Tensor, classes: int) -> None:
        if batch.grid is None:
            return
        height, width = batch.grid
        order = torch.randperm(len(predicted))
        picks = torch.full((classes,), -1)
        picks.scatter_reduce_(0, predicted.cpu()[order], torch.arange(len(order)), "amax")
        pixels = order[picks]
        places = torch.stack([(pixels % width + 0.5) / width, (pixels // width + 0.5) / height], 1)
        self._places[int(batch.indices)] = (2 * places - 1).masked_fill(
            picks[:, None] < 0, torch.nan
        )

    def settle(self, shares: Tensor) -> None:
        self._rare = shares < _RARE_SHARE

    def centres(self, indices: Tensor) -> Tensor | None:
        if not self._places:
            return None
        centres = torch.full((len(indices), 2), torch.nan)
        for row, index in enumerate(indices.tolist()):
            places = self._places[index]
            options = places[self._rare & ~places[:, 0].isnan()]
            if len(options) and torch.rand(()) < _RARE_CROP_CHANCE:
                centres[row] = options[torch.randint(len(options), ())]
        return centres
