"""`auto` for segmenters: several views of the model and a guide's patches label the frames, once.

The model knows the classes and their edges, and the guide knows which patches look alike.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import get_args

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
    Stream,
    Targets,
    polynomial_decay,
)
from fieldfit._core.errors import InputError
from fieldfit._core.progress import track
from fieldfit._core.task import IGNORED
from fieldfit._data.cache import ArrayStore
from fieldfit._features.guide import DEFAULT_GUIDE, Guide
from fieldfit._methods.pixels.discriminant import Discriminant, Moments
from fieldfit._methods.terms import cross_entropy_term
from fieldfit._methods.thresholds import RisingShare, Thresholds

DESCRIBED_FRAMES = 500  # a random sample, from which the frames to label are chosen
_GUIDE_WEIGHT = 0.4  # of its logits, which are overconfident, beside the model's
_SHRINKAGE, _LABELLED_SHRINKAGE = 1.0, 0.1  # other labels than the site's own need more
_PSEUDO_PATCHES = 3  # of each class beside the masks, for a class that those lack
_RATE, _LABELLED_RATE = 3e-3, 1e-2  # masks can overturn whole regions, so the model must move more
_CROPS, _MOST_EPOCHS = 500, 20
_LEAST_PROBABILITY = 1e-4
_CERTAIN = 100.0  # as a logit


def auto_for_pixels(guide: Embedding | None) -> Recipe:
    """The pipeline adds the labeller, and settles the statistics, once it has the frames."""
    if isinstance(guide, Guide) and guide.encoders.patch is None:
        raise InputError(f"a segmenter's guide must be a DINOv2. Give {DEFAULT_GUIDE}, or none.")
    schedule = Schedule(batch_size=4, rate=_RATE, optimiser="adam", decay=polynomial_decay)
    return Recipe(
        None,
        [cross_entropy_term(1.0)],
        trains=get_args(Part),
        schedule=schedule,
        statistics="source",
        guarded=True,
    )


def with_pixel_schedule(recipe: Recipe, frames: int, with_masks: bool) -> Recipe:
    """About the same number of steps for a small set as for a larger one."""
    epochs = math.ceil(_CROPS / frames)
    epochs = epochs if with_masks else min(epochs, _MOST_EPOCHS)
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
    """`predictions` is a pass that gives each frame's probabilities as rows.

    `examples` are the guide's patches of source frames, with their masks. `shares` and `looks`
    describe each class in each frame, by its pixels and its mean features.
    """

    stores_labels = True  # a resumed run makes the same ones again
    _watches = False

    def __init__(
        self,
        setup: Setup,
        predictions: Iterable[tuple[Batch, Outputs]],
        guide: Guide | None,
        known: KnownLabels | None,
        examples: Iterable[tuple[Tensor, np.ndarray]] = (),
    ) -> None:
        self.shares: list[Tensor] = []
        self.looks: list[Tensor] = []
        self._predictions, self._known, self._examples = predictions, known, examples
        self._guide, self._classes = guide, len(setup.classes)
        self._thresholds = Thresholds(setup, RisingShare(1.0))  # for a prior, and rare crops
        self._said, self._patches = ArrayStore(np.float16), ArrayStore(np.float16)

    @torch.no_grad()
    def start(self, learner: nn.Module, source: Stream | None) -> None:
        frames = 0
        for batch, (rows, _) in self._predictions:
            assert batch.grid is not None
            said = rows.cpu().clamp(min=_LEAST_PROBABILITY).log().T.unflatten(1, batch.grid)
            self._said[int(batch.indices)], frames = said.numpy(), frames + 1
        guide = self._fit_guide(frames)
        for index in track(range(frames), "Labelling", frames):
            logits = self._logits(index, guide)
            if (mask := self._mask(index)) is not None:
                truth = resized_mask(mask, logits.shape[1:])
                logits += _CERTAIN * (truth == torch.arange(self._classes)[:, None, None])
            self._describe(index, logits.argmax(0))
            batch = Batch(torch.tensor([index]), grid=(logits.shape[1], logits.shape[2]))
            self._thresholds.watch(batch, Outputs(logits.flatten(1).T))
        self._thresholds.settle(0)

    def _fit_guide(self, frames: int) -> Discriminant | None:
        """To the user's masks, or else the source's, or else the model's labels."""
        if self._guide is None:
            return None
        fitted = None
        for index in track(range(frames), "Running the guide", frames):
            self._patches[index] = self._guide.patches(index).numpy()
            own = self._moments(index, self._logits(index, None).argmax(0))
            fitted = own if fitted is None else fitted + own
        assert fitted is not None
        if shown := [Moments.of(x, torch.from_numpy(y), self._classes) for x, y in self._examples]:
            fitted = sum(shown, fitted.thinned(_PSEUDO_PATCHES))
        if self._known is None:
            return Discriminant(fitted, _SHRINKAGE)
        masked = map(self._masked_moments, self._known.indices.tolist())
        return Discriminant(sum(masked, fitted.thinned(_PSEUDO_PATCHES)), _LABELLED_SHRINKAGE)

    def _logits(self, index: int, guide: Discriminant | None) -> Tensor:
        logits = torch.from_numpy(self._said[index]).float()
        if guide is None:
            return logits
        patches = torch.from_numpy(self._patches[index]).float()
        return logits + _GUIDE_WEIGHT * guide.logits(patches, logits.shape[1:])

    def _mask(self, index: int) -> np.ndarray | None:
        known = self._known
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
