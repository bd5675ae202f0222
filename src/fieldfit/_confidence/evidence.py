"""What a target's images say before any training, and how far that carries."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from fieldfit._confidence import constants

Step = Literal["keep", "correct", "smooth", "consensus"]


class Bars(NamedTuple):
    relevant: float = constants.RELEVANT_KAPPA
    separated: float = constants.SEPARATED_KAPPA
    stable: float = constants.STABLE_KAPPA
    unsure: float = constants.UNSURE_CONFIDENCE
    guessing: float = constants.GUESSING_CONFIDENCE


_BARS = Bars()


@dataclass(frozen=True)
class Evidence:
    """From `relevance` on, each is a κ, and 0 where the images are too few to measure it."""

    distinct_images: int
    top_share: float  # of the commonest answer, or what the prior allows it if that is less
    confidence: float  # the source model's mean
    support: float = 0.0  # the share of its answers that the consensus bears out
    relevance: float = 0.0  # of the model's answers, among neighbours
    cohesion: float = 0.0  # of the consensus, among neighbours
    separation: float = 0.0  # of the consensus, along the graph's links
    readings: float = 0.0  # of the two readings that agree least
    halves: float = 0.0  # of the whole and of random halves, labelled apart

    @property
    def too_few(self) -> bool:
        return self.distinct_images < constants.FEWEST_IMAGES

    @property
    def one_class(self) -> bool:
        return self.top_share >= constants.DOMINANT_SHARE

    @property
    def lost(self) -> bool:
        return not (self.too_few or self.one_class) and self.relevance < _BARS.relevant

    @property
    def firm(self) -> bool:
        """Whether the consensus can stand in for the truth, however little there is to lose."""
        clear = self.separation >= _BARS.separated or self.cohesion >= constants.COHESIVE_KAPPA
        stable = self.halves >= _BARS.stable
        return clear and stable and not self.lost and self.step() == "consensus"

    def step(self, informed: bool = False, bars: Bars = _BARS) -> Step:
        """`informed`: source images or a prior say something that the model does not."""
        if self.too_few or self.one_class:
            return "keep"
        if self.cohesion > self.relevance and self._carries(bars):
            return "consensus"
        if self.relevance >= bars.relevant:
            return "smooth"
        return "correct" if informed else "keep"

    def _carries(self, bars: Bars) -> bool:
        """The less the model has to lose, the less is asked of the consensus."""
        if self.confidence < bars.guessing and min(self.cohesion, self.halves) >= bars.stable:
            return True
        if self.confidence < bars.unsure and self.readings >= bars.stable:
            return self.relevance >= bars.relevant or self.separation >= bars.separated
        return (
            self.relevance >= bars.relevant
            and self.separation >= bars.separated
            and min(self.readings, self.halves) >= bars.stable
        )


class Findings(NamedTuple):
    """The evidence, and the consensus's `labels` of the distinct images at `places`."""

    evidence: Evidence
    places: Tensor
    labels: Tensor


def cohen_kappa(one: Tensor, other: Tensor) -> float:
    classes = int(max(one.max(), other.max())) + 1
    counts = [labels.bincount(minlength=classes).double() for labels in (one, other)]
    chance = float(counts[0] @ counts[1]) / len(one) ** 2
    return beyond_chance(float((one == other).double().mean()), chance)


def beyond_chance(agreement: float, chance: float) -> float:
    """So that giving all images one label earns nothing."""
    return (agreement - chance) / (1 - chance) if chance < 1 else 0.0
