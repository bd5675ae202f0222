"""How both of a run's models fare on true masks of some of its frames."""

from collections.abc import Sequence

import numpy as np

from fieldfit._check.sample import Sample
from fieldfit._core.task import IGNORED
from fieldfit._tasks.segmentation.layouts import LabelledFrames
from fieldfit._tasks.segmentation.maps import read_written_map
from fieldfit._tasks.segmentation.masks import MaskCache, Numbering

_ADAPTED, _SOURCE = "masks", "source-masks"


def score_masks(frames: LabelledFrames, rows: Sequence[int], sample: Sample) -> np.ndarray:
    """A row for each mask: its shares of pixels repaired, broken, and not ignored."""
    names = sample.predictions["mask"].iloc[list(rows)].tolist()
    sizes = [read_written_map(sample.folder / _ADAPTED / name).shape[:2] for name in names]
    numbering = Numbering(sample.classes, sample.reduces_labels, sample.renumbered)
    truths = MaskCache(frames, range(len(names)), sizes, numbering)
    shares = []
    for index, name in enumerate(names):
        truth = truths[index]
        before, after = (
            read_written_map(sample.folder / own / name) for own in (_SOURCE, _ADAPTED)
        )
        before, after = before == truth, after == truth
        shares.append([(after > before).mean(), (after < before).mean(), (truth != IGNORED).mean()])
    return np.array(shares)
