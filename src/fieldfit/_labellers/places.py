"""What CBST knows about places in a frame: where classes usually lie, and where rare ones are."""

import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import interpolate

from fieldfit._core.samples import Batch
from fieldfit._core.task import Stream
from fieldfit._data.frame_stream import FrameStream
from fieldfit._tasks.segmentation import pixel_rows

_RARE_SHARE = 0.001
_RARE_CROP_CHANCE = 0.8
_LAYOUT_SIZE, _LAYOUT_BLUR = (64, 64), 4.0


class SpatialPrior:
    """Each class's smoothed distribution over the places of the source frames."""

    def __init__(self, source: Stream | None, classes: int) -> None:
        assert isinstance(source, FrameStream)
        counts = source.class_layout(classes, _LAYOUT_SIZE).numpy()
        smooth = torch.from_numpy(gaussian_filter(counts, (0, _LAYOUT_BLUR, _LAYOUT_BLUR))) + 1e-6
        # A floor makes a class unlikely where the source never had it, but not impossible.
        self._log_density = (smooth / smooth.mean((1, 2), keepdim=True)).clamp(min=1e-3).log()

    def log_rows(self, batch: Batch) -> Tensor:
        return pixel_rows(interpolate(self._log_density[None], batch.grid, mode="bilinear"))


class RarePlaces:
    """Keeps one random pixel of each class in each frame, for crops to centre on."""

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
