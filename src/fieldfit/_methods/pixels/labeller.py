"""A segmenter's pseudo-labels, from several views of the model and a guide's patches.

The model knows the classes and their edges, and the guide knows which patches look alike. Neither
learns from the student, so a long run cannot drift.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from fieldfit._core.contracts import Batch, KnownLabels, Labeller, Outputs, Setup, Stream, Targets
from fieldfit._core.progress import track
from fieldfit._data.cache import ArrayStore
from fieldfit._features.guide import Guide
from fieldfit._methods.pixels.discriminant import Discriminant, Moments
from fieldfit._methods.thresholds import RisingShare, Thresholds

DESCRIBED_FRAMES = 500  # a random sample, from which the frames to label are chosen
# Of its logits, which are overconfident, beside the model's without and with masks.
_GUIDE_WEIGHT, _WEIGHT_WITH_MASKS = 0.4, 0.3
_SHRINKAGE = 1.0  # with less, whole frames that are unlike the labelled ones change their class
_PSEUDO_PATCHES = 3  # of each class beside the masks, for a class that those lack
_CERTAIN = 100.0  # as a logit


def resized_mask(mask: np.ndarray, size: Sequence[int]) -> Tensor:
    return interpolate(torch.from_numpy(mask)[None, None], size, mode="nearest-exact")[0, 0].long()


class PixelTeacher:
    """`opinions` is a pass that gives each frame's log probabilities as rows.

    `examples` are the guide's patches of source frames, with their masks.
    """

    @torch.no_grad()
    def __init__(
        self,
        classes: int,
        opinions: Iterable[tuple[Batch, Outputs]],
        guide: Guide | None,
        examples: Iterable[tuple[Tensor, np.ndarray]] = (),
    ) -> None:
        self.frames, self._classes = 0, classes
        self._said, self._patches = ArrayStore(np.float16), ArrayStore(np.float16)
        for batch, (rows, _) in opinions:
            assert batch.grid is not None
            self._said[int(batch.indices)] = rows.cpu().T.unflatten(1, batch.grid).numpy()
            self.frames += 1
        self._fitted: Moments | None = None
        if guide is None:
            return
        for index in track(range(self.frames), "Running the guide", self.frames):
            self._patches[index] = guide.patches(index).numpy()
            own = self._moments(index, torch.from_numpy(self._said[index]).argmax(0))
            self._fitted = own if self._fitted is None else self._fitted + own
        assert self._fitted is not None
        if shown := [Moments.of(x, torch.from_numpy(y), classes) for x, y in examples]:
            self._fitted = sum(shown, self._fitted.thinned(_PSEUDO_PATCHES))

    def logits(self, known: KnownLabels | None) -> Iterator[Tensor]:
        """Of each frame, as classes × rows × columns. A mask overrules the model and the guide."""
        guide, masked = self._discriminant(known), set(known.indices.tolist() if known else ())
        weight = _WEIGHT_WITH_MASKS if masked else _GUIDE_WEIGHT
        for index in range(self.frames):
            logits = torch.from_numpy(self._said[index]).float()
            if guide is not None:
                patches = torch.from_numpy(self._patches[index]).float()
                logits += weight * guide.logits(patches, logits.shape[1:])
            if known and known.masks and index in masked:
                truth = resized_mask(known.masks[index], logits.shape[1:])
                logits += _CERTAIN * (truth == torch.arange(self._classes)[:, None, None])
            yield logits

    def looks(self, index: int, labels: Tensor) -> Tensor | None:
        """Each class's mean features in a frame."""
        if self._fitted is None:
            return None
        return normalize(self._moments(index, labels).means.float())

    def _discriminant(self, known: KnownLabels | None) -> Discriminant | None:
        """Fitted to the user's masks, or else the source's, or else the model's labels."""
        if self._fitted is None:
            return None
        if known is None:
            return Discriminant(self._fitted, _SHRINKAGE)
        assert known.masks is not None
        moments = self._fitted.thinned(_PSEUDO_PATCHES)
        for index in known.indices.tolist():
            finer = [2 * side for side in self._said[index].shape[1:]]  # so that thin strokes stay
            moments += self._moments(index, resized_mask(known.masks[index], finer))
        return Discriminant(moments, _SHRINKAGE)

    def _moments(self, index: int, labels: Tensor) -> Moments:
        return Moments.of(torch.from_numpy(self._patches[index]).float(), labels, self._classes)


class PixelLabeller(Labeller):
    """The teacher's labels, of all frames but those `held_out`.

    `shares` and `looks` describe each class in each frame, by its pixels and its mean features.
    """

    stores_labels = True  # a resumed run makes the same ones again
    _watches = False

    def __init__(
        self,
        setup: Setup,
        teacher: PixelTeacher,
        known: KnownLabels | None,
        held_out: Sequence[int] = (),
    ) -> None:
        self.shares: list[Tensor] = []
        self.looks: list[Tensor] = []
        self._teacher, self._known = teacher, known
        self._drawn = torch.from_numpy(np.setdiff1d(np.arange(teacher.frames), held_out))
        self._thresholds = Thresholds(setup, RisingShare(1.0))  # for a prior, and rare crops

    @torch.no_grad()
    def start(self, learner: nn.Module, source: Stream | None) -> None:
        frames = track(self._teacher.logits(self._known), "Labelling", self._teacher.frames)
        for index, logits in enumerate(frames):
            if index < DESCRIBED_FRAMES:
                self._describe(index, logits.argmax(0), len(logits))
            batch = Batch(torch.tensor([index]), grid=(logits.shape[1], logits.shape[2]))
            self._thresholds.watch(batch, Outputs(logits.flatten(1).T))
        self._thresholds.settle(0)

    def _describe(self, index: int, labels: Tensor, classes: int) -> None:
        self.shares.append(labels.flatten().bincount(minlength=classes) / labels.numel())
        if (looks := self._teacher.looks(index, labels)) is not None:
            self.looks.append(looks)

    def _images(self, epoch: int) -> Tensor:
        return self._drawn

    def targets(self, batch: Batch) -> Targets:
        return self._thresholds.targets(batch)

    def centres(self, indices: Tensor) -> Tensor | None:
        return self._thresholds.centres(indices)
