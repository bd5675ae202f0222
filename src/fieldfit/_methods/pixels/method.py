"""`auto` for segmenters: several views of the model and a guide's patches label the frames, once.

The model knows the classes and their edges, and the guide knows which patches look alike.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from fieldfit._core.contracts import (
    Batch,
    Embedding,
    KnownLabels,
    Labeller,
    Outputs,
    Part,
    Recipe,
    Schedule,
    Setup,
    Targets,
    polynomial_decay,
)
from fieldfit._core.errors import InputError
from fieldfit._core.progress import track
from fieldfit._core.task import IGNORED, Stream
from fieldfit._data.cache import ArrayStore
from fieldfit._features.guide import DEFAULT_GUIDE, Guide
from fieldfit._methods.pixels.discriminant import Discriminant, Moments
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._methods.thresholds import RisingShare, Thresholds

DESCRIBED_FRAMES = 500  # a random sample, from which the frames to label are chosen
_GUIDE_WEIGHT = 0.4  # of its logits, which are overconfident, beside the model's
_SHRINKAGE, _LABELLED_SHRINKAGE = 1.0, 0.1  # pseudo-labels are noisy, and need more
_PSEUDO_PATCHES = 3  # of each class beside the masks, for a class that those lack
_MODEL_WEIGHTS = (1.0, 0.5, 0.25, 0.0, 2.0)  # the masks choose one; the first wins a tie
_RATE, _LABELLED_RATE = 3e-3, 1e-2  # masks can overturn whole regions, so the model must move more
_CROPS, _MOST_EPOCHS = 500, 20
_LEAST_PROBABILITY = 1e-4
_CERTAIN = 100.0  # as a logit


def auto_for_pixels(guide: Embedding | None) -> Recipe:
    """The pipeline adds the labeller, once it has the frames and any masks."""
    if isinstance(guide, Guide) and guide.encoders.patch is None:
        raise InputError(f"a segmenter's guide must be a DINOv2. Give {DEFAULT_GUIDE}, or none.")
    schedule = Schedule(batch_size=4, rate=_RATE, optimiser="adam", decay=polynomial_decay)
    return Recipe(
        None,
        [cross_entropy_term(1.0)],
        trains=get_args(Part),
        schedule=schedule,
        statistics="blended",
        guarded=True,
    )


def with_pixel_schedule(recipe: Recipe, frames: int, with_masks: bool) -> Recipe:
    """About the same number of steps for a small set as for a larger one."""
    epochs = min(math.ceil(_CROPS / frames), _MOST_EPOCHS)
    rate = _LABELLED_RATE if with_masks else _RATE
    return replace(recipe, schedule=replace(recipe.schedule, epochs=epochs, rate=rate))


def resized_mask(mask: np.ndarray, size: Sequence[int]) -> Tensor:
    return interpolate(torch.from_numpy(mask)[None, None], size, mode="nearest-exact")[0, 0].long()


def confusion(truth: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Rows are true classes. Unlabelled pixels do not count."""
    cells = (truth * classes + labels)[truth != IGNORED]
    return cells.bincount(minlength=classes**2).view(classes, classes)


def mean_ious(tables: Tensor) -> Tensor:
    """Of each confusion matrix in the last two dimensions, over the classes in its truth."""
    right, true = tables.diagonal(0, -2, -1), tables.sum(-1)
    ious = right / (true + tables.sum(-2) - right).clamp(min=1)
    return ious.sum(-1) / (true > 0).sum(-1).clamp(min=1)


class PixelLabeller(Labeller):
    """The task sets `predictions`, a pass that gives each frame's probabilities as rows, and
    `finds_no_shift`, which is asked once BatchNorm's statistics are settled.

    With masks, `left_out` has a confusion matrix for each one, predicted from the others.
    `shares` and `looks` describe each class in each frame, by its pixels and its mean features.
    """

    stores_labels = True  # a resumed run makes the same ones again
    _watches = False
    predictions: Callable[[], Iterator[tuple[Batch, Outputs]]]
    finds_no_shift: Callable[[], bool]

    def __init__(self, setup: Setup, guide: Guide | None, known: KnownLabels | None) -> None:
        self.known = known
        self.declined = False
        self.left_out: Tensor | None = None
        self.shares: list[Tensor] = []
        self.looks: list[Tensor] = []
        self._guide, self._classes, self._model_weight = guide, len(setup.classes), 1.0
        self._thresholds = Thresholds(setup, RisingShare(1.0))  # for a prior, and rare crops
        self._said, self._patches = ArrayStore(np.float16), ArrayStore(np.float16)

    @property
    def _declines(self) -> bool:
        return self.declined

    def start(self, learner: nn.Module, source: Stream | None) -> None:
        self.declined = self.known is None and self.finds_no_shift()
        if self.declined:
            return
        frames = 0
        for batch, (rows, _) in self.predictions():
            assert batch.grid is not None
            said = rows.cpu().clamp(min=_LEAST_PROBABILITY).log().T.unflatten(1, batch.grid)
            self._said[int(batch.indices)], frames = said.numpy(), frames + 1
        guide = self._fit_guide(frames)
        for index in track(range(frames), "Labelling", frames):
            logits = self._logits(index, guide, self._model_weight)
            if (mask := self._mask(index)) is not None:
                truth = resized_mask(mask, logits.shape[1:])
                logits += _CERTAIN * (truth == torch.arange(self._classes)[:, None, None])
            self._describe(index, logits.argmax(0))
            batch = Batch(torch.tensor([index]), grid=(logits.shape[1], logits.shape[2]))
            self._thresholds.watch(batch, Outputs(logits.flatten(1).T))
        self._thresholds.settle(0)

    def _fit_guide(self, frames: int) -> Discriminant | None:
        if self._guide is None:
            self._leave_out(lambda _: None, _MODEL_WEIGHTS[:1])
            return None
        pseudo = None
        for index in track(range(frames), "Running the guide", frames):
            self._patches[index] = self._guide.patches(index).numpy()
            own = self._moments(index, self._logits(index, None, 1.0).argmax(0))
            pseudo = own if pseudo is None else pseudo + own
        assert pseudo is not None
        if self.known is None:
            return Discriminant(pseudo, _SHRINKAGE)
        masked = map(self._masked_moments, self.known.indices.tolist())
        true = sum(masked, pseudo.thinned(_PSEUDO_PATCHES))
        self._leave_out(
            lambda index: Discriminant(true - self._masked_moments(index), _LABELLED_SHRINKAGE),
            _MODEL_WEIGHTS,
        )
        return Discriminant(true, _LABELLED_SHRINKAGE)

    def _leave_out(
        self, guide_without: Callable[[int], Discriminant | None], weights: tuple[float, ...]
    ) -> None:
        """Choose the model's weight by how well each mask is predicted from the others."""
        if self.known is None or self.known.masks is None or len(self.known.indices) < 2:
            return
        tables = []
        for index in self.known.indices.tolist():
            guide = guide_without(index)
            labels = [self._logits(index, guide, weight).argmax(0) for weight in weights]
            truth = resized_mask(self.known.masks[index], labels[0].shape)
            tables.append(torch.stack([confusion(truth, each, self._classes) for each in labels]))
        best = int(mean_ious(torch.stack(tables).sum(0)).argmax())
        self._model_weight, self.left_out = weights[best], torch.stack(tables)[:, best]

    def _logits(self, index: int, guide: Discriminant | None, model_weight: float) -> Tensor:
        logits = model_weight * torch.from_numpy(self._said[index]).float()
        if guide is None:
            return logits
        patches = torch.from_numpy(self._patches[index]).float()
        return logits + _GUIDE_WEIGHT * guide.logits(patches, logits.shape[1:])

    def _mask(self, index: int) -> np.ndarray | None:
        known = self.known
        return known.masks[index] if known and known.masks and index in known.indices else None

    def _moments(self, index: int, labels: Tensor) -> Moments:
        return Moments.of(torch.from_numpy(self._patches[index]).float(), labels, self._classes)

    def _masked_moments(self, index: int) -> Moments:
        mask = self._mask(index)
        assert mask is not None
        finer = [2 * side for side in self._said[index].shape[1:]]  # so that thin strokes stay
        return self._moments(index, resized_mask(mask, finer))

    def _describe(self, index: int, labels: Tensor) -> None:
        if index >= DESCRIBED_FRAMES:
            return
        self.shares.append(labels.flatten().bincount(minlength=self._classes) / labels.numel())
        if self._guide is not None:
            self.looks.append(normalize(self._moments(index, labels).means.float()))

    def targets(self, batch: Batch) -> Targets:
        return self._thresholds.targets(batch)

    def centres(self, indices: Tensor) -> Tensor | None:
        return self._thresholds.centres(indices)

    def choices(self) -> dict[str, Any]:
        return {} if self.left_out is None else {"model_weight": self._model_weight}
