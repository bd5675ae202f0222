"""The images that the teacher is fitted to, and how it sees any other image beside them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fieldfit._teacher.evidence import Embedded, Evidence, Opinion, Space, Views
from fieldfit._teacher.graph import ROWS_AT_ONCE, Graph, Links, most_fitted
from fieldfit._teacher.new_classes import NewClasses


class Seen(NamedTuple):
    """Some images as the teacher's parts read them.

    The products of `features` are a kernel, one for the guide and one for the model. Half of each
    is the cosine of the features themselves, and half that of their means among neighbours.
    """

    images: Embedded
    opinion: Tensor
    views: Views
    links: Links
    features: list[Tensor]


@dataclass(frozen=True)
class Sample:
    """`rows` are its images' indices in the target, in rising order."""

    rows: Tensor
    seen: Seen
    graph: Graph
    space: Space
    opinion: Opinion
    added: NewClasses
    smoothed: list[Tensor]

    @classmethod
    def of(cls, target: Embedded, rows: Tensor, evidence: Evidence) -> "Sample":
        images = target.rows(rows)
        space, opinion = Space.of(images), Opinion.of(images, evidence)
        views, told = space(images), evidence.annotations
        places = torch.searchsorted(rows, told.indices)
        added = NewClasses.of(views.joint, images.source, places, told.labels)
        said = added(opinion(images))
        graph = Graph.of(views.joint, said.argmax(1))
        smoothed = [graph.links.propagated(each) for each in (views.guide, views.own)]
        features = _kernel_features(views, graph.links, smoothed)
        seen = Seen(images, said, views, graph.links, features)
        return cls(rows, seen, graph, space, opinion, added, smoothed)

    def see(self, images: Embedded) -> Seen:
        views = self.space(images)
        links = self.graph.links_from(views.joint)
        features = _kernel_features(views, links, self.smoothed)
        return Seen(images, self.added(self.opinion(images), views.joint), views, links, features)

    def places(self, indices: Tensor) -> Tensor:
        """Where some of its images lie in the sample."""
        return torch.searchsorted(self.rows, indices)

    def extended(self, own: Tensor, target: Embedded, others: Callable[[Seen], Tensor]) -> Tensor:
        """A row for each image of the target: the sample's `own`, and a function of the others."""
        result = own.new_empty(len(target.source), *own.shape[1:])
        result[self.rows] = own
        rest = torch.isin(torch.arange(len(result)), self.rows, invert=True).nonzero()[:, 0]
        for rows in rest.split(ROWS_AT_ONCE) if len(rest) else ():
            result[rows] = others(self.see(target.rows(rows)))
        return result


def sample_rows(originals: Tensor, left_out: Tensor, needed: Tensor, classes: int) -> Tensor:
    """The first images and any `needed` ones. Copies would fill each other's neighbourhoods."""
    distinct = originals.unique()
    kept = distinct[~left_out[distinct] | left_out[distinct].all()]
    return torch.cat([kept[: most_fitted(classes)], needed]).unique()


def _kernel_features(views: Views, links: Links, smoothed: list[Tensor]) -> list[Tensor]:
    return [
        normalize(torch.cat([plain, normalize(links.mean(theirs, plain))], dim=1))
        for plain, theirs in zip((views.guide, views.own), smoothed, strict=True)
    ]
