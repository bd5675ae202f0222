"""Class-balanced thresholds (CBST: Zou, Yu, Kumar and Wang, ECCV 2018), for images and pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fieldfit._core.recipe import Labeller, Setup
from fieldfit._core.samples import Batch, Outputs, Targets
from fieldfit._core.task import Stream
from fieldfit._labellers.histogram import ConfidenceHistogram
from fieldfit._labellers.places import RarePlaces, SpatialPrior
from fieldfit._losses.regularisers import lrent_labels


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
        self._wants_spatial_prior = spatial_prior
        self._spatial_prior: SpatialPrior | None = None
        self._bank = setup.task.new_bank()
        self._places = RarePlaces()
        self._forget()

    def _forget(self) -> None:
        self._histogram = ConfidenceHistogram(self._classes)
        self._predicted = torch.zeros(self._classes, dtype=torch.int64)

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        if self._wants_spatial_prior:
            self._spatial_prior = SpatialPrior(source, self._classes)

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        logits = outputs.logits
        if self._spatial_prior is not None:
            logits = logits + self._spatial_prior.log_rows(batch).to(logits.device)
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
