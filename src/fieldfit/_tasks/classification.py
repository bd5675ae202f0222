"""A sample is an image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fieldfit._core.samples import Batch, Outputs
from fieldfit._core.task import CLASSIFICATION, Forward, Stream
from fieldfit._data.store import ArrayStore


@dataclass(frozen=True)
class Classification:
    batch_size: int = 64
    name: str = CLASSIFICATION

    def survey(
        self, forward: Forward, stream: Stream, indices: Sequence[int]
    ) -> Iterator[tuple[Batch, Outputs]]:
        for chunk in torch.as_tensor(indices).split(self.batch_size):
            yield Batch(chunk), forward(stream.plain(chunk))

    def grid(self, inputs: Tensor) -> None:
        return None

    def rows(self, outputs: Outputs, inputs: Tensor) -> Outputs:
        return outputs

    def new_bank(self) -> "ImageBank":
        return ImageBank()


class ImageBank:
    def __init__(self) -> None:
        self._store = ArrayStore(np.float32)

    def write(self, batch: Batch, rows: Tensor) -> None:
        for index, row in zip(batch.indices.tolist(), rows.cpu().numpy(), strict=True):
            self._store[index] = row

    def read(self, batch: Batch) -> Tensor:
        return torch.from_numpy(np.stack([self._store[index] for index in batch.indices.tolist()]))
