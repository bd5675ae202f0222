"""Generated clusters, and a source model that often errs on them."""

import torch
from torch.nn.functional import one_hot

from fieldfit._priors import read_prior
from fieldfit._teacher.evidence import Annotations, Embedded, Evidence
from fieldfit._teacher.graph import find_originals
from fieldfit._teacher.posterior import fit_teacher


class World:
    """The images show so many `kinds`, of which the model knows the first `classes`."""

    def __init__(self, count=600, kinds=6, classes=6, lead=1.5, own=2.5, guide=0.5):
        self.random = torch.Generator().manual_seed(0)
        self.truth, self.classes = torch.arange(count) % kinds, classes
        self.centres = self.noise(2, max(kinds, classes), 48)
        self.logits = lead * one_hot(self.truth, 99)[:, :classes] + self.noise(count, classes)
        self.own = self.centres[0, self.truth] + 2 * own * self.noise(count, 48)
        self.guide = guide and self.centres[1, self.truth] + 2 * guide * self.noise(count, 48)

    def noise(self, *shape):
        return torch.randn(shape, generator=self.random)

    @property
    def images(self):
        return Embedded(self.logits.softmax(1), self.logits.softmax(1), self.own, self.guide)

    def teacher(self, rows=None, prior=None, **evidence):
        images = self.images if rows is None else self.images.rows(rows)
        compared = images.own if images.guide is None else images.guide
        prior = prior and read_prior(prior, "abcdefghijklmnopqrst"[: self.classes], 0)
        originals = find_originals(compared, images.source)
        return fit_teacher(images, originals, Evidence(prior=prior, **evidence))

    def taught(self, indices, labels=None, ood=(), **evidence):
        indices, ood = (torch.as_tensor(x, dtype=torch.long) for x in (indices, ood))
        labels = (
            self.truth[indices] if labels is None else torch.as_tensor(labels, dtype=torch.long)
        )
        return self.teacher(annotations=Annotations(indices, labels, ood), **evidence)

    def accuracy(self, scores, rows=slice(None)):
        return float((scores.argmax(1) == self.truth[rows]).float().mean())
