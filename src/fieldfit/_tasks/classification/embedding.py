"""Passing a classifier's images through the networks whose outputs the teacher reads."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fieldfit._assess.confidence import top_class
from fieldfit._assess.verdict import Predicted
from fieldfit._data.blanks import blank_among
from fieldfit._data.cache import ImageCache
from fieldfit._engine.refreshing import class_weights, refresh_statistics
from fieldfit._features.guide import Guide
from fieldfit._models.model import Model, readout_of
from fieldfit._models.splitting import Split
from fieldfit._tasks.base import Domain
from fieldfit._teacher.evidence import Embedded
from fieldfit._teacher.graph import find_originals

_FURTHER_CLASSES = 0.1  # as a share of all
_LEAST = torch.finfo().tiny


class Embedding(NamedTuple):
    """`refreshed` is the source model itself where it has no statistics to refresh."""

    images: Embedded
    originals: Tensor
    refreshed: Predicted
    blank: list[int]


def blank_frames(cache: ImageCache, source: Predicted) -> list[int]:
    confidence = top_class(source.outputs.logits, readout_of(source.model)).confidence
    return blank_among(cache.contrasts, confidence.numpy())


def embed(
    target: Domain, source: Predicted, guide: Guide | None, split: Split, added: int = 0
) -> Embedding:
    """Copies and blank frames have no say in the statistics. Only those behind `split` move."""
    seen = None if guide is None else guide_features(guide, target, source.model)
    probabilities = source.outputs.logits.softmax(1)
    scenes = torch.from_numpy(target.cache.scenes())
    originals = find_originals(source.features if seen is None else seen, probabilities, scenes)
    distinct, blank = originals.unique(), blank_frames(target.cache, source)
    distinct = distinct[~torch.isin(distinct, torch.tensor(blank, dtype=torch.long))]
    refreshed = (
        with_fresh_statistics(target, source.model, probabilities, distinct, split) or source
    )
    return Embedding(embedded(source, refreshed, seen, added), originals, refreshed, blank)


def with_more_classes(embedding: Embedding, count: int) -> Embedding:
    source, refreshed = (pad(each, (0, count)) for each in embedding.images[:2])
    return embedding._replace(images=embedding.images._replace(source=source, refreshed=refreshed))


def with_fresh_statistics(
    target: Domain, model: Model, probabilities: Tensor, among: Tensor, split: Split = Split.INPUT
) -> Predicted | None:
    """A copy of the model, unless it has no statistics, or there is no image to measure them on."""
    if not len(among):
        return None
    inputs = target.pixels(model) if split is Split.INPUT else target.stream
    classes, size = probabilities.shape[1], target.task.batch_size
    refreshed, share, labels = None, -1.0, probabilities.argmax(1)
    # A strong shift hides classes, which come out as it is undone. Then they weigh in too.
    while (found := class_weights(labels[among], classes))[1].sum() > share + _FURTHER_CLASSES:
        (rows, weights), other = found, copy.deepcopy(model)
        batches = list(zip(among[rows].split(size), weights.split(size), strict=True))
        if not refresh_statistics(other.network, split.rest(other), inputs, batches):
            break
        refreshed, share = Predicted(other, target.outputs(other)), float(weights.sum())
        labels = refreshed.labels
    return refreshed


def embedded(
    source: Predicted, refreshed: Predicted, guide: Tensor | None, added: int = 0
) -> Embedded:
    """Only the `added` classes, which the model lacks, get a probability of 0."""
    before, after = (
        pad(side.outputs.logits.softmax(1).clamp(min=_LEAST), (0, added))
        for side in (source, refreshed)
    )
    return Embedded(before, after, refreshed.features, guide)


def guide_features(guide: Guide, images: Domain, model: Model) -> Tensor:
    return guide(range(len(images.cache)), images.pixels(model))
