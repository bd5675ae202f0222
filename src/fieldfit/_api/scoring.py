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
from fieldfit._models.model import Model, Readout


def score(
    model: Model, scene: Scene, truth: Tensor | MaskCache, indices: Sequence[int] | None = None
) -> Scorecard:
    return score_readouts(model, scene, truth, [model._readout], indices)[0]


def score_readouts(
    model: Model,
    scene: Scene,
    truth: Tensor | MaskCache,
    readouts: Sequence[Readout],
    indices: Sequence[int] | None = None,
) -> list[Scorecard]:
    """One pass of the network serves all read-outs."""
    cards = {readout: Scorecard(model.classes) for readout in readouts}
    indices = range(len(scene.cache)) if indices is None else indices

    def add(logits: Tensor, labels: Tensor) -> None:
        predicted = logits.argmax(1)
        for readout, card in cards.items():
            card.add(log_probabilities(logits, readout), predicted, labels)

    if isinstance(truth, Tensor):
        for batch, outputs in survey(
            scene.task, scene.forward(model), scene.stream, "Scoring", indices
        ):
            add(outputs.logits.cpu(), truth[batch.indices])
    else:
        for index in track(indices, "Scoring", len(indices)):
            remaining = torch.from_numpy(truth[index]).flatten().long()
            for logits in scene.pixel_logits(model, index):
                labels, remaining = remaining[: len(logits)], remaining[len(logits) :]
                add(logits[labels != IGNORED], labels[labels != IGNORED])
    return [cards[readout] for readout in readouts]
