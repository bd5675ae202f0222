"""Out-of-distribution images, which show none of the model's classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from fieldfit._teacher.consensus import cosines_to_centroids
from fieldfit._teacher.constants import (
    CERTAIN_OOD,
    FEWEST_IMAGES,
    MANY_OOD,
    OOD_DEVIATIONS,
    OOD_SHORTFALL,
    OOD_SLOPE,
    ROUNDS,
    SURE_SHARE,
)
from fieldfit._teacher.evidence import Embedded, Evidence
from fieldfit._teacher.graph import Graph, Links
from fieldfit._teacher.process import Process
from fieldfit._teacher.sample import Sample, Seen

_MOST_GROUPS, _MOST_GROUPED = 6, 2000  # what a report can show, and a limit on work


class Unknown(NamedTuple):
    """`score` rates every image from 0 to 1, and `believed` is the part of it that is trusted.

    The images that are `set_aside` take no part in the classes or the verdict.
    """

    score: Tensor
    believed: Tensor
    set_aside: Tensor

    @property
    def ordinary(self) -> Tensor:
        """All other images, unless that leaves none."""
        return ~self.set_aside | self.set_aside.all()


@dataclass(frozen=True)
class Detector:
    """It scores by how far the cosine to the nearest class falls short of the `usual` one.

    A class lies at its name's vector, or else at the centroid of its surest images. Features are
    not centred, since their mean may lie among images of no class.
    """

    directions: Tensor
    cosines: Tensor  # of the graph's images
    usual: float
    reach: float

    @classmethod
    def of(
        cls, features: Tensor, opinion: Tensor, graph: Graph, names: Tensor | None
    ) -> "Detector":
        confidence, labels = graph.mutual.propagated(opinion).max(1)
        unit, sure = normalize(features), torch.zeros(len(labels), dtype=torch.bool)
        for own in (labels == label for label in labels.unique()):
            sure[own] = confidence[own] >= confidence[own].quantile(1 - SURE_SHARE)
        for _ in range(ROUNDS):
            members = one_hot(labels, opinion.shape[1]) * sure[:, None].float()
            directions = normalize(members.T @ unit if names is None else names)
            to_classes = (
                cosines_to_centroids(unit, members) if names is None else unit @ directions.T
            )
            cosines = to_classes.amax(1)
            smooth = _with_neighbours(cosines, cosines, graph.links)
            # A median would lie in the tightest class, beside which all others look strange.
            usual = float(smooth[sure].mean())
            lower, upper = smooth[sure].quantile(torch.tensor([0.25, 0.75])).tolist()
            outlying = OOD_DEVIATIONS * (upper - lower) / (2 * NormalDist().inv_cdf(0.75))
            reach = max(outlying, OOD_SHORTFALL * usual, 1e-6)
            sure &= usual - smooth < reach
        return cls(directions, cosines, usual, reach)

    def __call__(self, features: Tensor, links: Links) -> Tensor:
        return self.scores((normalize(features) @ self.directions.T).amax(1), links)

    def scores(self, cosines: Tensor, links: Links) -> Tensor:
        shortfall = (self.usual - _with_neighbours(cosines, self.cosines, links)) / self.reach
        return (OOD_SLOPE * (shortfall - 1)).sigmoid()


def _with_neighbours(own: Tensor, cosines: Tensor, links: Links) -> Tensor:
    return (own + cosines[links.indices].mean(1)) / 2


def find_unknown(sample: Sample, target: Embedded, evidence: Evidence) -> Unknown:
    """A model's own features were trained to put every image near a class.

    So without a guide, only blank frames and the user's labels are believed.
    """
    told, seen, guided = evidence.annotations, sample.seen, target.guide is not None
    test, blank = sample.opinion.name_test, evidence.blank_mask(len(target.source))
    names = evidence.names if test is not None and test.passed else None
    detector = Detector.of(_features(seen), seen.opinion, sample.graph, names)
    enough = len(sample.rows) >= FEWEST_IMAGES
    own = enough * detector.scores(detector.cosines, seen.links)
    many = guided and (own > CERTAIN_OOD).float().mean() >= MANY_OOD

    process = None
    if len(told.ood) or (guided and len(told.indices)):
        places, none = sample.places(told.answered), torch.isin(told.answered, told.ood)
        features = [each[places] for each in seen.features]
        process = Process.of(features, [own[places, None]], none.float()[:, None])

    def corrected(seen: Seen, score: Tensor) -> Tensor:
        if process is None:
            return score
        return (OOD_SLOPE * (2 * process(seen.features, [score[:, None]])[:, 0] - 1)).sigmoid()

    def of_others(seen: Seen) -> Tensor:
        return corrected(seen, enough * detector(_features(seen), seen.links))

    score = sample.extended(corrected(seen, own), target, of_others).maximum(blank)
    score[told.indices], score[told.ood] = 0, 1
    believed = score if guided or process is not None else blank.float()
    return Unknown(score, believed, score > 0.5 if many or len(told.ood) else blank)


def _features(seen: Seen) -> Tensor:
    return seen.images.own if seen.images.guide is None else seen.images.guide


def outlier_groups(
    features: Callable[[Tensor], Tensor], score: Tensor, originals: Tensor, blank: Sequence[int]
) -> list[list[int]]:
    """Suspects that look alike, each group's most typical one first. Blank frames are one group."""
    suspected, blank = score > 0.5, [index for index in blank if score[index] > 0.5]
    suspected[blank] = False
    suspects, groups = originals[suspected].unique()[:_MOST_GROUPED], []
    numbers = _clusters(unit := features(suspects))
    for own in (numbers == number for number in numbers.unique()):
        members, typical = suspects[own], unit[own] @ unit[own].mean(0)
        copies = torch.isin(originals, members) & (originals != torch.arange(len(originals)))
        group = torch.cat(
            [members[typical.argsort(descending=True, stable=True)], *copies.nonzero()]
        )
        groups.append(group[suspected[group]].tolist())
    return list(filter(None, [*sorted(groups, key=len, reverse=True), blank]))


def _clusters(features: Tensor) -> Tensor:
    if (count := min(_MOST_GROUPS, round((len(features) / 2) ** 0.5))) < 2:
        return torch.zeros(len(features), dtype=torch.long)
    from sklearn.cluster import AgglomerativeClustering  # which `predict` should not wait for

    return torch.from_numpy(AgglomerativeClustering(count).fit_predict(features.numpy()))
