"""What the teacher is told, and the opinion of each single image that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._priors import Prior
from fieldfit._teacher.constants import CONCENTRATION, GUIDE_SHARE, MARGIN, TELLING_NAMES
from fieldfit._teacher.graph import cohen_kappa

TINY = 1e-12


class Embedded(NamedTuple):
    """A row for each image.

    `source` holds the probabilities of the user's model. `refreshed` holds those of its copy with
    the target's BatchNorm statistics, and `own` that copy's features.
    """

    source: Tensor
    refreshed: Tensor
    own: Tensor
    guide: Tensor | None = None

    def rows(self, indices: Tensor) -> "Embedded":
        guide = None if self.guide is None else self.guide[indices]
        return Embedded(self.source[indices], self.refreshed[indices], self.own[indices], guide)


def _nothing() -> Tensor:
    return torch.zeros(0, dtype=torch.long)


@dataclass(frozen=True)
class Annotations:
    """The images at `indices` have these `labels`. The `ood` ones show no class.

    The `skipped` ones were asked about and got no answer. The labels of the `earlier` ones have
    taught the user's model already. The `withheld` ones are to measure the student.
    """

    indices: Tensor = field(default_factory=_nothing)
    labels: Tensor = field(default_factory=_nothing)
    ood: Tensor = field(default_factory=_nothing)
    skipped: Tensor = field(default_factory=_nothing)
    earlier: Tensor = field(default_factory=_nothing)
    withheld: Tensor = field(default_factory=_nothing)

    @property
    def answered(self) -> Tensor:
        return torch.cat([self.indices, self.ood])


@dataclass(frozen=True)
class Evidence:
    """All that is known beside the images' features.

    `examples` are the guide's features of labelled source images, and their labels. The product of
    `names` with an image's unit guide features gives its logits by the classes' names.
    """

    annotations: Annotations = field(default_factory=Annotations)
    prior: Prior | None = None
    examples: tuple[Tensor, Tensor] | None = None
    names: Tensor | None = None
    blank: Sequence[int] = ()

    @property
    def blanks_have_no_class(self) -> bool:
        """If the user gave a blank frame a class, such frames are a class here."""
        return set(self.blank).isdisjoint(self.annotations.indices.tolist())

    def blank_mask(self, count: int) -> Tensor:
        marked = torch.zeros(count, dtype=torch.bool)
        marked[list(self.blank)] = self.blanks_have_no_class
        return marked


class Views(NamedTuple):
    """Centred unit features. Without a guide, the model's own stand in for its features."""

    guide: Tensor
    own: Tensor
    joint: Tensor


@dataclass(frozen=True)
class Space:
    """The means that features are centred on."""

    own: Tensor
    guide: Tensor | None

    @classmethod
    def of(cls, images: Embedded) -> "Space":
        return cls(images.own.mean(0), None if images.guide is None else images.guide.mean(0))

    def __call__(self, images: Embedded) -> Views:
        own = normalize(images.own - self.own)
        if images.guide is None or self.guide is None:
            return Views(own, own, own)
        guide = normalize(images.guide - self.guide)
        joint = torch.cat([GUIDE_SHARE**0.5 * guide, (1 - GUIDE_SHARE) ** 0.5 * own], dim=1)
        return Views(guide, own, joint)


class NameTest(NamedTuple):
    """`alignment` is about 1 for names that say nothing. `misplaced` ones fit other classes."""

    alignment: float
    misplaced: bool

    @property
    def telling(self) -> bool:
        return self.alignment >= TELLING_NAMES

    @property
    def passed(self) -> bool:
        return self.telling and not self.misplaced


@dataclass(frozen=True)
class Opinion:
    """The refreshed model's probabilities, times those from the names and the source images.

    Each of the `votes` has a centre for the guide's features, a vector for each class, and offsets.
    """

    votes: Sequence[tuple[Tensor, Tensor, Tensor]]
    name_test: NameTest | None

    @classmethod
    def of(cls, images: Embedded, evidence: Evidence) -> "Opinion":
        votes, test, guide, classes = [], None, images.guide, images.source.shape[1]
        if guide is not None and evidence.examples is not None:
            votes.append(_source_vote(*evidence.examples, classes))
        if guide is not None and (names := evidence.names) is not None:
            # Some names suit all images better than others, but their classes may be commoner too.
            logits = normalize(guide) @ names.T
            offsets = -logits.mean(0) / 2
            test = NameTest(
                name_alignment(guide, names, images.refreshed.mean(0)),
                names_misplaced((logits + offsets).argmax(1), images.refreshed.argmax(1)),
            )
            votes += [(torch.zeros(guide.shape[1]), names, offsets)] * test.passed
        return cls(votes, test)

    def __call__(self, images: Embedded) -> Tensor:
        logits = (images.refreshed + TINY).log()
        for centre, vectors, offsets in self.votes:
            assert images.guide is not None
            logits = logits + normalize(images.guide - centre) @ vectors.T + offsets
        return logits.softmax(1)


def _source_vote(examples: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """By the classes' centroids, centred on the source: the target's mean moves with its mix.

    A class without examples gets a zero vector, which lies between the others.
    """
    counts = labels.bincount(minlength=classes)[:, None]
    means = torch.zeros(classes, examples.shape[1]).index_add_(0, labels, examples)
    means /= counts.clamp(min=1)
    centre = means.sum(0) / counts.count_nonzero()
    return centre, CONCENTRATION * normalize(means - centre) * (counts > 0), torch.zeros(classes)


def name_alignment(features: Tensor, class_vectors: Tensor, shares: Tensor) -> float:
    """How far the images spread along the differences between the names, in times of chance.

    Each name counts by its class's share, so that those of absent classes do not.
    """
    images, names = normalize(features), class_vectors - shares @ class_vectors
    images = images - images.mean(0)
    spread = (images @ names.T).square().mean(0) @ shares
    chance = images.square().mean() * (names.square().sum(1) @ shares)
    return float((spread / chance.clamp(min=TINY)).sqrt())


def names_misplaced(named: Tensor, predicted: Tensor) -> bool:
    """Whether the two opinions would agree far better if the names went to other classes."""
    used, numbered = torch.stack([named, predicted]).unique(return_inverse=True)
    count = len(used)
    table = (numbered[0] * count + numbered[1]).bincount(minlength=count**2).view(count, count)
    renamed = used[linear_sum_assignment(table.numpy(), maximize=True)[1]][numbered[0]]
    return cohen_kappa(renamed, predicted) - cohen_kappa(named, predicted) > 3 * MARGIN
