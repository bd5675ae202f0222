"""t-SNE maps of both models' features, on a sample of the images."""

from typing import NamedTuple

import numpy as np
from sklearn.manifold import TSNE
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from fieldfit._web.facts import RunFacts
from fieldfit._web.pictures import Picture
from fieldfit._web.plots import feature_plot

_MOST_POINTS, _FEWEST_FOR_TSNE, _MOST_DIMENSIONS = 500, 10, 30
_COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#222b38", "#bcbd22", "#17becf"),
)
_GREY = "#c9cfd8"


class FeatureMaps(NamedTuple):
    before: Picture
    after: Picture
    legend: list[tuple[str, str]]
    points: int
    other_classes: bool


def feature_maps(facts: RunFacts) -> FeatureMaps | None:
    before, after = facts.before, facts.after
    if before.features is None or after.features is None:
        return None
    # An eye tells about ten colours apart. Both models choose them, so that neither is flattered.
    labels = np.stack([before.labels, after.labels])
    sizes = np.bincount(labels.ravel())
    ranked = np.argsort(-sizes, kind="stable")[: len(_COLOURS)]
    coloured = sorted(int(k) for k in ranked if sizes[k])
    colours = dict(zip(coloured, _COLOURS, strict=False))
    # Spread over 1,000 classes, a sample would show no cluster, so coloured images go first.
    sample = np.argsort(~np.isin(labels, coloured).any(0), kind="stable")[:_MOST_POINTS]
    sample = sample[::-1]  # grey is painted first, underneath

    def picture(features: np.ndarray, predicted: np.ndarray) -> Picture:
        paint = [colours.get(k, _GREY) for k in predicted[sample].tolist()]
        return feature_plot(flattened(features[sample]), paint)

    legend = [(facts.classes[k], colour) for k, colour in colours.items()]
    others = not np.isin(labels[:, sample], coloured).all()
    return FeatureMaps(
        picture(before.features, before.labels),
        picture(after.features, after.labels),
        legend + [("other classes", _GREY)] * others,
        len(sample),
        others,
    )


def flattened(features: np.ndarray) -> np.ndarray:
    """n × 2 points. Equal rows share one, and a handful keep their principal components."""
    finite = np.nan_to_num(features.astype(np.float64), nan=0, posinf=0, neginf=0)
    distinct, places = np.unique(finite, axis=0, return_inverse=True)
    if len(distinct) == 1:
        return np.zeros((len(features), 2))
    centred = distinct - distinct.mean(0)
    centred /= np.abs(centred).max()
    with threadpool_limits(1):  # threads sum in any order, and t-SNE magnifies the last digit
        left, lengths, _ = randomized_svd(centred, _MOST_DIMENSIONS, n_iter=2, random_state=0)
        components = np.pad(left * lengths, ((0, 0), (0, 1)))  # one feature still needs a plane
        points = components[:, :2]
        if len(distinct) >= _FEWEST_FOR_TSNE:
            tsne = TSNE(
                perplexity=min(25, len(distinct) / 4),
                max_iter=400,
                init=1e-4 * points / points[:, 0].std(),
                random_state=0,
                angle=0.7,
            )
            points = tsne.fit_transform(components)
    return points[places.ravel()]
