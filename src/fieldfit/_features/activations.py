"""The activations before a network's last stage, computed once for a few views of each image."""

import numpy as np
import torch
from torch import Tensor

from fieldfit._core.contracts import Draw, Targets
from fieldfit._core.progress import track
from fieldfit._data.cache import ArrayStore
from fieldfit._data.streams import ImageStream
from fieldfit._models.model import Model, device_of
from fieldfit._models.stages import LastStage

VIEWS = 2  # the plain one, and an augmented one
MOST_BYTES = 20 * 10**9
_LARGEST = float(np.finfo(np.float16).max)


class ActivationStream:
    """They are kept in 16 bits. Images past `MOST_BYTES` go through the front whenever drawn.

    `model` must not be trained. A target stream has no `labels`.
    """

    @torch.no_grad()
    def __init__(self, model: Model, stage: LastStage, images: ImageStream, at_once: int) -> None:
        self._model, self._stage, self._images = model, stage, images
        self._store, self._stored, self.labels = ArrayStore(np.float16), 0, images.labels
        self._views = VIEWS if model.preprocessing.augment else 1
        model.network.eval()
        batches = torch.arange(len(images)).split(at_once)
        for indices in track(batches, "Computing activations", len(batches)):
            for view in range(self._views):
                rows = self._computed(indices, view > 0).cpu().numpy()
                for index, row in zip(indices.tolist(), rows, strict=True):
                    self._store[index * self._views + view] = row
            self._stored += len(indices)
            if self._stored * self._views * row.nbytes >= MOST_BYTES:
                break

    def __len__(self) -> int:
        return len(self._images)

    def plain(self, indices: Tensor) -> Tensor:
        return self._read(indices, torch.zeros_like(indices), augmented=False)

    def draw(self, indices: Tensor, centres: Tensor | None = None) -> Draw:
        inputs = self._read(indices, torch.randint_like(indices, self._views), augmented=True)
        return Draw(inputs, truth=None if self.labels is None else Targets(self.labels[indices]))

    def disturb(self, inputs: Tensor) -> Tensor:
        return torch.nn.functional.dropout(inputs, 0.2)

    def _read(self, indices: Tensor, views: Tensor, augmented: bool) -> Tensor:
        stored, rows = indices < self._stored, dict[int, Tensor]()
        for index, view in zip(indices[stored].tolist(), views[stored].tolist(), strict=True):
            rows[index] = torch.from_numpy(self._store[index * self._views + view])
        if len(beyond := indices[~stored]):
            rows.update(zip(beyond.tolist(), self._computed(beyond, augmented).cpu(), strict=True))
        batch = torch.stack([rows[index] for index in indices.tolist()])
        return batch.to(device_of(self._model)).float()

    @torch.no_grad()
    def _computed(self, indices: Tensor, augmented: bool) -> Tensor:
        pixels = self._images.draw(indices).inputs if augmented else self._images.plain(indices)
        return self._stage.activations(self._model, pixels).clamp(-_LARGEST, _LARGEST).half()
