"""Comparing two sets of predictions on the same labels."""

from typing import NamedTuple

from scipy.stats import binom
from torch import Tensor

from fieldfit._teacher.constants import SIGNIFICANCE


class SignTest(NamedTuple):
    """Of so many `images`, how many the later predictions `won` and `lost` against the earlier."""

    images: int
    won: int
    lost: int

    @classmethod
    def of(cls, truth: Tensor, before: Tensor, after: Tensor) -> "SignTest":
        was, now = before == truth, after == truth
        return cls(len(truth), int((now & ~was).sum()), int((was & ~now).sum()))

    @property
    def p_value(self) -> float:
        """Exact and one-sided: the chance of a lead this large, if neither is better."""
        return float(binom.cdf(min(self.won, self.lost), self.won + self.lost, 0.5))

    @property
    def shows_gain(self) -> bool:
        return self.won > self.lost and self.p_value < SIGNIFICANCE

    @property
    def shows_loss(self) -> bool:
        return self.lost > self.won and self.p_value < SIGNIFICANCE
