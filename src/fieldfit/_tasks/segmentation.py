"""A sample is a pixel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fieldfit._core.samples import Batch, Outputs
from fieldfit._core.task import SEGMENTATION, Forward, Stream
from fieldfit._data.augment import warp
from fieldfit._data.frame_stream import FrameStream, training_grid
from fieldfit._data.store import ArrayStore
from fieldfit._tasks.tiles import Testing, frame_logits

_SURVEY_STRIDE = 4  # few segmenters give finer logits, and what is kept shrinks sixteenfold


def pixel_rows(maps: Tensor) -> Tensor:
    """From N × K × H × W to one row of K for each pixel."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


@dataclass(frozen=True)
class Segmentation:
    testing: Testing
    batch_size: int = 1  # frames differ in size
    name: str = SEGMENTATION

    def survey(
        self, forward: Forward, stream: Stream, indices: Sequence[int]
    ) -> Iterator[tuple[Batch, Outputs]]:
        assert isinstance(stream, FrameStream)
        for index in indices:
            frame = stream.frame(index)
            height, width = (-(-side // _SURVEY_STRIDE) for side in frame.shape[-2:])
            bands = frame_logits(forward, frame, (height, width), self.testing)
            rows = torch.cat([pixel_rows(band) for band in bands])
            yield Batch(torch.tensor([index]), grid=(height, width)), Outputs(rows)

    def grid(self, inputs: Tensor) -> tuple[int, int]:
        return training_grid(inputs.shape[-2:])

    def rows(self, outputs: Outputs, inputs: Tensor) -> Outputs:
        return Outputs(pixel_rows(interpolate(outputs.logits, self.grid(inputs), mode="bilinear")))

    def new_bank(self) -> "PixelBank":
        return PixelBank()


class PixelBank:
    """Holds one map for each frame, and cuts from it the window that a batch shows."""

    def __init__(self) -> None:
        self._store = ArrayStore(np.float16)

    def write(self, batch: Batch, rows: Tensor) -> None:
        assert batch.grid is not None
        self._store[int(batch.indices)] = rows.T.unflatten(1, batch.grid).cpu().numpy()

    def read(self, batch: Batch) -> Tensor:
        maps = [torch.from_numpy(self._store[i]).float()[None] for i in batch.indices.tolist()]
        if batch.windows is not None and batch.grid is not None:
            maps = [warp(m, w[None], batch.grid) for m, w in zip(maps, batch.windows, strict=True)]
        return pixel_rows(torch.cat(maps))
