"""A model's scorecard on labelled images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fieldfit._api.scene import Scene
from fieldfit._confidence.metrics import Scorecard
from fieldfit._confidence.readout import log_probabilities
from fieldfit._core.progress import track
from fieldfit._core.task import IGNORED
from fieldfit._data.masks import MaskCache
from fieldfit._engine.job import survey
from fieldfit._models.model import Model


def score(
    model: Model, scene: Scene, truth: Tensor | MaskCache, indices: Sequence[int] | None = None
) -> Scorecard:
    card = Scorecard(model.classes)
    indices = range(len(scene.cache)) if indices is None else indices

    def add(logits: Tensor, labels: Tensor) -> None:
        card.add(log_probabilities(logits, model._readout), logits.argmax(1), labels)

    if isinstance(truth, Tensor):
        for batch, outputs in survey(
            scene.task, scene.forward(model), scene.stream, "Scoring", indices
        ):
            add(outputs.logits.cpu(), truth[batch.indices])
        return card
    for index in track(indices, "Scoring", len(indices)):
        remaining = torch.from_numpy(truth[index]).flatten().long()
        for logits in scene.pixel_logits(model, index):
            labels, remaining = remaining[: len(logits)], remaining[len(logits) :]
            add(logits[labels != IGNORED], labels[labels != IGNORED])
    return card
