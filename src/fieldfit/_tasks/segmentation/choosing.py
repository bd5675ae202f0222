"""Choosing the frames whose masks would teach a segmenter most."""

from collections.abc import Sequence

import torch
from torch import Tensor

FRAMES_TO_LABEL = 5


def frames_to_label(shares: Tensor, looks: Tensor | None, labelled: Sequence[int]) -> list[int]:
    """Greedy facility location, in which every class counts the same, however rare it is.

    `shares` is frames × classes, and `looks` adds each class's mean features. A chosen frame serves
    another, for one class, as far as it shows much of that class and the two look alike in it.
    The first is a random frame: `split_masks` holds it out, so it must be a fair test.
    """
    demand = shares.sqrt() / shares.sqrt().sum(0).clamp(min=1e-9)
    supply = shares / (shares + (demand * shares).sum(0)).clamp(min=1e-9)
    served = torch.zeros_like(shares)
    if looks is not None:
        looks = torch.nn.functional.normalize(looks - (demand[..., None] * looks).sum(0), dim=2)

    def service(frame: int) -> Tensor:
        alike = 1.0 if looks is None else (1 + (looks * looks[frame]).sum(2)) / 2
        return (supply[frame] * alike).expand_as(shares)

    # Chances of being served, so that a second frame adds something, and less than the first.
    for frame in (frame for frame in labelled if frame < len(shares)):
        served += (1 - served) * service(frame)
    chosen: list[int] = []
    left = [frame for frame in range(len(shares)) if frame not in labelled]
    while left and len(chosen) < FRAMES_TO_LABEL:
        best = max(
            left if chosen else left[:1],
            key=lambda frame: float((demand * (1 - served) * service(frame)).sum()),
        )
        served += (1 - served) * service(best)
        chosen.append(best)
        left.remove(best)
    return chosen
