"""A stream of frames of any size, for segmentation. Training sees crops of one size."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import interpolate

from fieldfit._core.contracts import Batch, Draw, Masks, Targets
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.task import IGNORED
from fieldfit._data.augment import disturb_colours, mirror_signs, uniform, warp
from fieldfit._data.cache import ImageCache
from fieldfit._data.streams import to_pixels
from fieldfit._tasks.segmentation.tiles import padded_side, pixel_rows

_SCALES = (0.5, 1.5)
_MOST_FINE_PIXELS = 600_000  # a larger frame's labels have twice the stride, to save the disk
_TRAINING_STRIDE = 2  # one row for four pixels: a quarter of the loss's cost, and thin things stay
CORRECTED = 256
_LARGEST_PLAIN_SIDE = 1024
_FEW_PIXELS = 100  # added to each count, so that a stray pixel gets no great weight
_LAYOUT_SIZE, _LAYOUT_BLUR = (64, 64), 4.0


def training_grid(size: Sequence[int]) -> tuple[int, int]:
    height, width = (-(-side // _TRAINING_STRIDE) for side in size)
    return height, width


class FrameStream:
    """Frames are resized by `scale` as they are drawn. A target stream has no `masks`."""

    def __init__(
        self,
        cache: ImageCache,
        preprocessing: Preprocessing,
        device: torch.device,
        masks: Masks | None = None,
    ) -> None:
        self._cache, self._preprocessing, self._device = cache, preprocessing, device
        self._masks, self._scale = masks, preprocessing.scale
        self._augment, self._multiple = preprocessing.augment, preprocessing.side_multiple
        self._usual = np.median([cache.size(index) for index in range(len(cache))], axis=0)

    def at_scale(self, scale: float) -> Self:
        other = copy.copy(self)
        other._scale = scale  # noqa: SLF001
        return other

    @property
    def _window(self) -> list[int]:
        cropping = "crop" in self._augment
        return self._rounded(self._preprocessing.window if cropping else self._usual * self._scale)

    def _rounded(self, size: Sequence[float] | np.ndarray) -> list[int]:
        sides = np.minimum(size, self._usual * self._scale) // self._multiple * self._multiple
        return [padded_side(int(side), self._multiple) for side in sides]

    def __len__(self) -> int:
        return len(self._cache)

    def _size(self, index: int) -> list[int]:
        return [max(1, round(side * self._scale)) for side in self._cache.size(index)]

    def label_grid(self, index: int) -> tuple[int, int]:
        """The shape of a frame's rows. It is the same at every scale, so models can be compared."""
        size = self._cache.size(index)
        stride = _TRAINING_STRIDE * (1 if size[0] * size[1] <= _MOST_FINE_PIXELS else 2)
        height, width = (-(-side // stride) for side in size)
        return height, width

    def frame(self, index: int) -> Tensor:
        pixels = to_pixels(self._cache[index][None], self._device)
        if self._scale == 1:
            return pixels
        return interpolate(pixels, self._size(index), mode="bilinear", antialias=True)

    def plain(self, indices: Tensor) -> Tensor:
        """The frames' centres at their own scale, all of one size."""
        size = self._rounded([_LARGEST_PLAIN_SIDE] * 2)
        extents = self._extents(indices, size).clamp(max=1)
        return self._crops(indices, _windows(extents, torch.zeros_like(extents)), size)

    def draw(self, indices: Tensor, centres: Tensor | None = None) -> Draw:
        count = len(indices)
        extents = torch.ones(count, 2)
        if "crop" in self._augment:
            extents = self._extents(indices, self._window) / uniform(*_SCALES, count, 1)
            extents /= extents.amax(1, keepdim=True).clamp(min=1)  # a crop stays inside its frame
        room = 1 - extents
        offsets = uniform(-1, 1, count, 2) * room
        if centres is not None:
            offsets = torch.where(centres.isnan(), offsets, centres.clamp(-room, room))
        extents[:, 0] *= mirror_signs(count, self._augment)
        windows = _windows(extents, offsets)
        return Draw(
            self._crops(indices, windows, self._window), windows, self._truth(indices, windows)
        )

    def disturb(self, inputs: Tensor) -> Tensor:
        return disturb_colours(inputs)

    def class_layout(self, classes: int, size: tuple[int, int]) -> Tensor:
        """How often each class lies at each place of a source frame, as K × H × W counts."""
        assert self._masks is not None
        counts = torch.zeros(IGNORED + 1, *size)
        for index in range(len(self)):
            mask = interpolate(
                torch.from_numpy(self._masks[index])[None, None], size, mode="nearest-exact"
            )
            counts.scatter_add_(0, mask[0].long(), torch.ones(1, *size))
        return counts[:classes]

    def _extents(self, indices: Tensor, size: Sequence[int]) -> Tensor:
        """The share of each frame's width and height that `size` covers."""
        frames = torch.tensor([self._size(index) for index in indices.tolist()])
        return (torch.tensor(size) / frames).flip(1)

    def _crops(self, indices: Tensor, windows: Tensor, size: Sequence[int]) -> Tensor:
        pairs = zip(indices.tolist(), windows, strict=True)
        return torch.cat([warp(self.frame(index), window[None], size) for index, window in pairs])

    def _truth(self, indices: Tensor, windows: Tensor) -> Targets | None:
        if self._masks is None:
            return None
        grid = training_grid(self._window)
        masks = (torch.from_numpy(self._masks[i]).float()[None, None] for i in indices.tolist())
        crops = [warp(m, w[None], grid, "nearest") for m, w in zip(masks, windows, strict=True)]
        labels = torch.cat(crops).flatten().long()
        known = labels != IGNORED
        return Targets(labels * known, known.float())


class BalancedStream(FrameStream):
    """For a few masks, in which a class may have a thousandth of another's pixels.

    A pixel's weight falls with the square root of its class's count in the batch. The weights
    average to 1 over all pixels, so that strokes count as much as whole masks. Labels from
    `CORRECTED` on are corrections of a draft, and count as classes of their own for that.
    """

    def _truth(self, indices: Tensor, windows: Tensor) -> Targets | None:
        truth = super()._truth(indices, windows)
        assert truth is not None
        assert truth.weights is not None
        counts = truth.labels.bincount(truth.weights)
        weights = truth.weights / (counts + _FEW_PIXELS).sqrt()[truth.labels]
        return Targets(truth.labels % CORRECTED, (weights / weights.mean().clamp(min=1e-9)).float())


def _windows(extents: Tensor, offsets: Tensor) -> Tensor:
    return torch.cat([torch.diag_embed(extents), offsets[:, :, None]], dim=2)


class SpatialPrior:
    """CBST's: each class's smoothed distribution over the places of the source frames."""

    def __init__(self, source: FrameStream, classes: int) -> None:
        counts = source.class_layout(classes, _LAYOUT_SIZE).numpy()
        smooth = torch.from_numpy(gaussian_filter(counts, (0, _LAYOUT_BLUR, _LAYOUT_BLUR))) + 1e-6
        # A floor makes a class unlikely where the source never had it, but not impossible.
        self._log_density = (smooth / smooth.mean((1, 2), keepdim=True)).clamp(min=1e-3).log()

    def __call__(self, batch: Batch) -> Tensor:
        return pixel_rows(interpolate(self._log_density[None], batch.grid, mode="bilinear"))
