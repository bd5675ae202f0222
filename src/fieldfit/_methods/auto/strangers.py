"""Strangers: images that show none of the model's classes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize, one_hot

from fieldfit._core.contracts import KnownLabels
from fieldfit._methods.auto import constants
from fieldfit._methods.auto.consensus import Consensus, cosines_to_centroids
from fieldfit._methods.auto.neighbours import centred_unit
from fieldfit._methods.auto.spreading import LabelFit, Space, spread_labels

_QUARTILE = 0.6745  # of a normal distribution, in standard deviations


class Strangers(NamedTuple):
    """`unknown` scores every image from 0 to 1, and `believed` is the part of it that is trusted.

    The images that are `set_aside` take no part in the consensus or the verdict.
    """

    unknown: Tensor
    believed: Tensor
    set_aside: Tensor


class Told(NamedTuple):
    """What is known of the images before any model sees them."""

    blank: Sequence[int] = ()
    labels: KnownLabels | None = None

    @property
    def blanks_have_no_class(self) -> bool:
        """If the user gave a blank frame a class, such frames are a class here."""
        return self.labels is None or set(self.blank).isdisjoint(self.labels.indices.tolist())

    def blank_mask(self, count: int) -> Tensor:
        marked = torch.zeros(count, dtype=torch.bool)
        marked[list(self.blank)] = self.blanks_have_no_class
        return marked


def find_strangers(
    features: Tensor,
    space: Space,
    probabilities: Tensor,
    originals: Tensor,
    blocks: Sequence[Tensor],
    told: Told,
    guided: bool,
    class_vectors: Tensor | None = None,
) -> Strangers:
    """Without a guide's `features`, only labels and blank frames are believed.

    A model's own features were trained to put every image near a class.
    """
    blank, unknown = told.blank_mask(len(features)), torch.zeros(len(features))
    for block in blocks:
        distinct = originals[block][~blank[block]].unique()
        if len(distinct) >= constants.FEWEST_IMAGES:
            unknown[distinct] = unknown_scores(
                features[distinct], probabilities[distinct], class_vectors
            )
    certain = unknown[originals[~blank].unique()] > constants.CERTAIN_STRANGER
    many = guided and bool(certain.float().mean() >= constants.MANY_STRANGERS)
    unknown, labels = unknown[originals].maximum(blank), told.labels
    if labels is not None and (len(labels.classless) or (guided and len(labels.indices))):
        unknown = _spread(space, unknown, originals, labels, probabilities.argmax(1)).maximum(blank)
        guided, many = True, many or len(labels.classless) > 0
    believed = unknown if guided else blank.float()
    return Strangers(unknown, believed, unknown > 0.5 if many else blank)


def unknown_scores(
    features: Tensor, probabilities: Tensor, class_vectors: Tensor | None = None
) -> Tensor:
    """From how far each image's cosine to the nearest class falls short of the usual one.

    A class lies at its name's vector or, without those, at the centroid of its surer half, less the
    suspects. The features are not centred, since the mean may lie among many strangers.
    """
    consensus, unit = Consensus(centred_unit(features), probabilities), normalize(features)
    confidence, labels = consensus.averaged().max(1)
    sure = torch.zeros(len(labels), dtype=torch.bool)
    for label in labels.unique():
        own = labels == label
        sure[own] = confidence[own] >= confidence[own].median()
    for _ in range(constants.STRANGER_ROUNDS):
        if class_vectors is None:
            members = one_hot(labels, probabilities.shape[1]) * sure[:, None].float()
            cosines = cosines_to_centroids(unit, members).amax(1)
        else:
            cosines = (unit @ normalize(class_vectors).T).amax(1)
        cosines = (cosines + cosines[consensus.neighbours.indices].mean(1)) / 2
        # Strangers lie below the median, so the spread is measured above it.
        usual, upper = cosines[sure].quantile(torch.tensor([0.5, 0.75])).tolist()
        outlying = constants.STRANGER_DEVIATIONS * (upper - usual) / _QUARTILE
        shortfall = (usual - cosines) / max(outlying, constants.STRANGER_SHORTFALL * usual, 1e-6)
        sure &= shortfall < 1
    return (constants.STRANGER_SLOPE * (shortfall - 1)).sigmoid()


def _spread(
    space: Space, unknown: Tensor, originals: Tensor, labels: KnownLabels, predicted: Tensor
) -> Tensor:
    """The user's labels, as two classes: some class, and none."""
    given = torch.cat([labels.indices, labels.classless])
    signs = torch.cat([-torch.ones(len(labels.indices)), torch.ones(len(labels.classless))])
    # The scores rank the images well, but only labels can show where the strangers begin.
    odds, shifts = unknown.logit(1e-6), constants.STRANGER_SLOPE * torch.linspace(-1.5, 1.5, 61)
    likelihoods = logsigmoid(signs * (odds[given] + shifts[:, None])).sum(1)
    posterior = (likelihoods - 2 * (shifts / constants.STRANGER_SLOPE).square()).softmax(0)
    shift = float(posterior @ shifts)
    # A few labels of `none` say little of that, unless those of classes stand against them.
    shift = min(shift, max(shift, 0) * len(labels.indices) / constants.FEWEST_LABELS_TO_DOUBT)
    # For the same reason, a class that has no label yet is held by its most typical images.
    distinct = originals.unique()
    unlabelled = distinct[~torch.isin(distinct, originals[given])]
    by_score = unlabelled[unknown[unlabelled].argsort(stable=True)]
    by_score = (
        by_score[unknown[by_score] <= unknown[by_score].median()] if len(by_score) else by_score
    )
    lacking = predicted[by_score].unique()
    anchors = [
        by_score[predicted[by_score] == label][: constants.ANCHORS]
        for label in lacking[~torch.isin(lacking, labels.labels)][: constants.LARGE_CLASS]
    ]
    indices = torch.cat([given, *anchors])
    two = labels._replace(indices=indices, labels=torch.isin(indices, labels.classless).long())
    unknown = (odds + shift).sigmoid()
    initial = torch.stack([1 - unknown, unknown], dim=1)
    # A kind of stranger often has a single label, which leaving it out would always doubt.
    noise = torch.full([len(indices)], constants.LABEL_NOISE)
    noise[len(given) :] = constants.CHOICE_NOISE
    trusting = LabelFit(1.0, noise, constants.STRANGER_SLOPE, initial[indices], False)
    return spread_labels(space, initial, originals, two, trusting).probabilities[:, 1]


def stranger_groups(
    space: Space, unknown: Tensor, originals: Tensor, blank: Sequence[int] = ()
) -> list[list[int]]:
    """Suspects that look alike, each group's most typical one first. Blank frames are one group."""
    suspected, blank = unknown > 0.5, [index for index in blank if unknown[index] > 0.5]
    suspected[blank] = False
    suspects = originals[suspected].unique()[: constants.KERNEL_BLOCK]
    groups = (
        [index for index in group if suspected[index]]
        for group in _alike(space, suspects, originals)
    )
    return list(filter(None, [*sorted(groups, key=len, reverse=True), blank]))


def _alike(space: Space, suspects: Tensor, originals: Tensor) -> list[list[int]]:
    if len(suspects) < 2:
        return [_with_copies(suspects, originals)]
    from sklearn.cluster import AgglomerativeClustering  # which `predict` should not wait for

    features = space(torch.cat([suspects, originals.unique()[: constants.KERNEL_BLOCK]]))
    features = features[: len(suspects)]  # centred on the whole target
    count = min(constants.MOST_GROUPS, round((len(suspects) / 2) ** 0.5))
    numbers = torch.from_numpy(AgglomerativeClustering(count).fit_predict(features.numpy()))
    groups = []
    for own in (numbers == number for number in range(count)):
        typical = (features[own] @ features[own].mean(0)).argsort(descending=True, stable=True)
        groups.append(_with_copies(suspects[own][typical], originals))
    return groups


def _with_copies(distinct: Tensor, originals: Tensor) -> list[int]:
    copies = torch.isin(originals, distinct) & (originals != torch.arange(len(originals)))
    return distinct.tolist() + copies.nonzero()[:, 0].tolist()
