"""Choosing the images whose labels would teach most: as a list, or one after another."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fieldfit._teacher.constants import FIRST_LABELS, GUIDE_SHARE, LABEL_NOISE
from fieldfit._teacher.labels import LabelFit, rarity
from fieldfit._teacher.ood import outlier_groups
from fieldfit._teacher.posterior import Teacher

IMAGES_TO_LABEL = 50
_CANDIDATES = 2000  # a limit on work: their kernel is a square matrix
_NOISE = 2 * LABEL_NOISE  # it also stands for all that the kernel cannot explain


def groups_of_outliers(teacher: Teacher, score: Tensor) -> list[list[int]]:
    def features(rows: Tensor) -> Tensor:
        return teacher.sample.space(teacher.target.rows(rows)).joint

    return outlier_groups(features, score, teacher.originals, teacher.evidence.blank)


def askable_images(teacher: Teacher) -> Tensor:
    """Those that have no label yet, nor are copies of one that has. Their order is random."""
    told, originals = teacher.evidence.annotations, teacher.originals
    pool = originals.unique()
    pool = pool[
        ~torch.isin(pool, originals[torch.cat([told.answered, told.earlier, told.withheld])])
    ]
    unseen = pool[~torch.isin(pool, originals[told.skipped])]
    return unseen if len(unseen) else pool


class Selector:
    """Each choice is the image whose label most lowers the variance of all (Ji and Han, 2012).

    Once there are `answers`, that counts as far as they leave the image's class in doubt. The graph
    and the consensus stay as they are, so a choice costs little. The `reserved` images are never
    chosen.
    """

    def __init__(self, teacher: Teacher, reserved: Sequence[int] = ()) -> None:
        told, pool = teacher.evidence.annotations, askable_images(teacher)
        pool = pool[~torch.isin(pool, teacher.originals[list(reserved)])]
        self._members = torch.cat([told.answered, pool[:_CANDIDATES]])
        self._rows = {index: row for row, index in enumerate(self._members.tolist())}
        self._given = dict(zip(told.indices.tolist(), told.labels.tolist(), strict=True))
        self._seen = seen = teacher.sample.see(teacher.target.rows(self._members))
        self._label_free = teacher.consensus(seen.opinion, seen.views, seen.links)
        self._ordinary = teacher.unknown.ordinary[self._members]
        self._open = torch.arange(len(self._members)) >= len(told.answered)
        guide, own = seen.features
        kernel, given = GUIDE_SHARE * guide @ guide.T + (1 - GUIDE_SHARE) * own @ own.T, ~self._open
        noisy = kernel[given][:, given] + _NOISE * torch.eye(len(told.answered))
        self._covariance = kernel - kernel[given].T @ torch.linalg.solve(noisy, kernel[given])
        self._doubt = torch.ones(len(self._members))
        self.accuracy: float | None = None  # the teacher's own, as the answers suggest
        self.update({})

    def __contains__(self, index: int) -> bool:
        return index in self._rows and bool(self._open[self._rows[index]])

    def best(self) -> int | None:
        if not self._open.any():
            return None
        gains = torch.linalg.vector_norm(self._covariance, dim=1).square() * self._doubt
        gains /= self._covariance.diagonal() + _NOISE
        return int(self._members[gains.where(self._open, -1).argmax()])

    def take(self, index: int) -> None:
        """The image has been asked for, so similar ones are worth less."""
        if index in self:
            column = self._covariance[row := self._rows[index]].clone()
            self._covariance.addr_(column, column, alpha=-1 / (float(column[row]) + _NOISE))
            self._open[row] = False

    def update(self, answers: Mapping[int, int]) -> None:
        """`answers` has the class of every image so far. Classes beyond the model's are new."""
        answers = {i: k for i, k in {**self._given, **answers}.items() if i in self._rows}
        self._doubt, self.accuracy = torch.ones(len(self._members)), None
        if len(answers) < FIRST_LABELS:
            return
        places, labels = (
            torch.tensor(each) for each in ([*map(self._rows.get, answers)], [*answers.values()])
        )
        further = (0, max(0, int(labels.max()) + 1 - self._label_free.shape[1]))
        images = self._seen.images._replace(source=pad(self._seen.images.source, further))
        seen = self._seen._replace(images=images, opinion=pad(self._seen.opinion, further))
        fit = LabelFit.of(seen, label_free := pad(self._label_free, further), places, labels)
        probabilities = fit(seen, label_free)
        # By the rebalanced classes, so that the border of a rare one is asked about.
        top = normalize(probabilities * rarity(probabilities.mean(0)), p=1).topk(2).values
        self._doubt = (1 - top[:, 0] + top[:, 1]).square() + 1e-9
        others = self._ordinary.index_fill(0, places, False)
        if fit.informative and not fit.one_sided and others.any():
            self.accuracy = fit.accuracy(probabilities[others], labels)


def typical_outliers(
    teacher: Teacher, groups: Sequence[Sequence[int]], asked: Sequence[int]
) -> list[int]:
    """One of each of the `groups` of suspects that has no label yet, and is not `asked` about."""
    covered = {*asked, *teacher.evidence.annotations.answered.tolist()}
    typical = (int(teacher.originals[group[0]]) for group in groups if covered.isdisjoint(group))
    askable = set(askable_images(teacher).tolist())
    return [index for index in dict.fromkeys(typical) if index in askable]


def images_to_label(
    teacher: Teacher, groups: Sequence[Sequence[int]] = (), count: int = IMAGES_TO_LABEL
) -> list[int]:
    """A list that is fixed beforehand. Any start of it is a good choice of that length."""
    if not len(askable_images(teacher)):
        return []
    selector, chosen = Selector(teacher), list[int]()
    while len(chosen) < count and (index := selector.best()) is not None:
        selector.take(index)
        chosen.append(index)
    further = typical_outliers(teacher, groups, chosen[: count - len(groups)])
    rest = [index for index in chosen if index not in further]
    return rest[: count - len(further)] + further
