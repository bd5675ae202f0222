"""A trial of the adapted model on images that it was not trained on."""

import math
from typing import NamedTuple

from torch import Tensor


class Trial(NamedTuple):
    """Of the held-out images, how many now have the label of their neighbours, and no longer."""

    images: int
    won: int
    lost: int

    @property
    def failed(self) -> bool:
        """A sign test: by luck alone, the two counts stay within two deviations."""
        return self.lost - self.won > 2 * math.sqrt(self.won + self.lost)


def try_on(votes: Tensor, before: Tensor, after: Tensor) -> Trial:
    """`votes` holds the commonest label among each image's neighbours."""
    was, now = before == votes, after == votes
    return Trial(len(votes), int((now & ~was).sum()), int((was & ~now).sum()))
