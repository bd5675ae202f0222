"""Streams of whole images, and of their frozen features."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from fieldfit._core.contracts import Draw, Targets
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data.augment import augment_images, centre_crop, disturb_colours
from fieldfit._data.cache import ImageCache

_DECIDE_THE_PIXELS = ("size", "resize", "crop_share", "channels", "interpolation")
_READER = ThreadPoolExecutor(1)


def to_pixels(images: np.ndarray, device: torch.device) -> Tensor:
    """From N × H × W × C bytes to N × C × H × W floats from 0 to 1."""
    pixels = torch.from_numpy(images).to(device).permute(0, 3, 1, 2)
    return pixels.clone(memory_format=torch.contiguous_format) / 255


class ImageStream:
    """A target stream has no `labels`."""

    def __init__(
        self,
        cache: ImageCache,
        preprocessing: Preprocessing,
        device: torch.device,
        labels: Tensor | None = None,
    ) -> None:
        self._cache, self._preprocessing, self._device = cache, preprocessing, device
        self.labels = labels

    def __len__(self) -> int:
        return len(self._cache)

    @property
    def full_sizes(self) -> Sequence[tuple[int, int]]:
        return self._cache.full_sizes

    def as_seen_by(self, other: Preprocessing) -> "ImageStream":
        """The same images for another network. They are read again, unless these pixels serve."""
        own, shape = self._preprocessing, attrgetter(*_DECIDE_THE_PIXELS)
        same = shape(own) == shape(other)
        return (ImageStream if same else _ReadAgain)(self._cache, other, self._device, self.labels)

    def read_again(self, index: int, other: Preprocessing) -> Tensor:
        """One image, as a batch for another network."""
        return to_pixels(np.stack(self._cache.read_again([index], other)), self._device)

    def _pixels(self, indices: Tensor) -> Tensor:
        return to_pixels(np.stack([self._cache[i] for i in indices.tolist()]), self._device)

    def plain(self, indices: Tensor) -> Tensor:
        return centre_crop(self._pixels(indices), self._preprocessing)

    def draw(self, indices: Tensor, centres: Tensor | None = None) -> Draw:
        pixels = augment_images(self._pixels(indices), self._preprocessing)
        return Draw(pixels, truth=None if self.labels is None else Targets(self.labels[indices]))

    def disturb(self, inputs: Tensor) -> Tensor:
        return disturb_colours(inputs)


class _ReadAgain(ImageStream):
    """In a pass over files, the next batch is decoded while the network works on this one."""

    _ahead: tuple[list[int], Future[list[np.ndarray]]] | None = None

    def _pixels(self, indices: Tensor) -> Tensor:
        wanted, ahead, self._ahead = indices.tolist(), self._ahead, None
        read = partial(self._cache.read_again, other=self._preprocessing)
        images = ahead[1].result() if ahead and ahead[0] == wanted else read(wanted)
        end = wanted[-1] + 1
        following = list(range(end, min(end + len(wanted), len(self))))
        in_a_pass = len(wanted) > 1 and wanted == list(range(wanted[0], end))
        if following and in_a_pass and self._cache.on_disk:
            self._ahead = following, _READER.submit(read, following)
        return to_pixels(np.stack(images), self._device)


class FeatureStream:
    """Features that a frozen backbone gave once. A target stream has no `labels`."""

    def __init__(
        self, features: Tensor, device: torch.device, labels: Tensor | None = None
    ) -> None:
        self._features, self._device, self.labels = features, device, labels

    def __len__(self) -> int:
        return len(self._features)

    def plain(self, indices: Tensor) -> Tensor:
        return self._features[indices].to(self._device)

    def draw(self, indices: Tensor, centres: Tensor | None = None) -> Draw:
        if self.labels is None:  # pseudo-labels are noisy enough as they are
            return Draw(self.plain(indices))
        # Frozen features cannot be augmented, and without some noise a neck overfits them.
        return Draw(self.disturb(self.plain(indices)), truth=Targets(self.labels[indices]))

    def disturb(self, inputs: Tensor) -> Tensor:
        return torch.nn.functional.dropout(inputs, 0.5)
