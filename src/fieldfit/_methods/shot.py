"""SHOT and the methods built on it.

KSHOT adds a prior, and ES and EKS use evidential losses. TransDA and E-TransDA take their labels
from an averaged teacher, and distil from it.
"""

from dataclasses import replace
from functools import wraps
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from fieldfit._core.contracts import (
    Batch,
    Labeller,
    Method,
    Outputs,
    Recipe,
    Schedule,
    Setup,
    Targets,
)
from fieldfit._core.errors import InputError
from fieldfit._core.validation import Fraction, Weight
from fieldfit._losses import KlForm, calibrated_log_softmax
from fieldfit._methods.teacher import Teacher
from fieldfit._methods.terms import (
    cross_entropy_term,
    evidential_term,
    information_term,
    labelled_term,
    on_hard_labels,
)
from fieldfit._priors import Prior, rectify_labels

_AUTHORS_MOMENTUM = 0.001


def shot(
    setup: Setup,
    *,
    label_weight: Weight | None = None,
    im_weight: Weight = 1.0,
    remember: bool = True,
) -> Recipe:
    if label_weight is None:
        label_weight = 0.1 if setup.digit_network else 0.3
    terms = [cross_entropy_term(label_weight), information_term(im_weight)]
    return _on_centroids(setup, Recipe(None, terms), remember)


def es(
    setup: Setup,
    *,
    gamma: Weight = 1.0,
    lam: float | None = None,
    kl: KlForm = "printed",
    kl_weight: Weight = 0.5,
    label_weight: Weight = 0.3,
    im: Literal["q", "p", "none"] = "q",
    im_weight: Weight = 1.0,
    remember: bool = True,
) -> Recipe:
    lam = gamma if lam is None else lam
    if lam <= 0:
        raise InputError(f"lam is {lam}, but must be above 0. It equals gamma unless it is set.")
    terms = [evidential_term(label_weight, lam, kl_weight, kl)]
    if im != "none":
        terms.append(information_term(im_weight, gamma if im == "q" else 0.0))
    return _on_centroids(setup, Recipe(None, terms, gamma=gamma), remember)


def image_schedule(setup: Setup) -> Schedule:
    """SHOT's, with a higher rate on a frozen backbone, where only the neck learns."""
    return Schedule(epochs=30 if setup.digit_network else 15, rate=3e-2 if setup.frozen else 1e-2)


def _on_centroids(setup: Setup, recipe: Recipe, remember: bool) -> Recipe:
    setup.task.check_supports("centroids")
    schedule = image_schedule(setup)
    # On frozen features or digits, a pass for labelling costs little.
    remembers = remember and not (setup.frozen or setup.digit_network)
    return replace(recipe, labeller=Centroids(setup.prior), schedule=schedule, remembers=remembers)


def with_prior(method: Method, wanted: bool, sibling: str) -> Method:
    """The papers give one recipe two names, by whether a prior rectifies its labels."""

    @wraps(method)
    def named(setup: Setup, **settings: Any) -> Recipe:
        recipe = method(setup, **settings)
        if wanted and setup.prior is None:
            raise InputError(f"this method needs a prior. Add --prior, or use {sibling}.")
        if not wanted and setup.prior is not None:
            raise InputError(f"this method uses no prior. Drop --prior, or use {sibling}.")
        return recipe

    return named


def transda(
    setup: Setup, *, momentum: Fraction = _AUTHORS_MOMENTUM, distillation_weight: Weight = 1.0
) -> Recipe:
    return _distilled(setup, shot(setup, remember=False), momentum, distillation_weight)


def e_transda(
    setup: Setup,
    *,
    gamma: Weight = 1.0,
    momentum: Fraction = _AUTHORS_MOMENTUM,
    distillation_weight: Weight = 1.0,
) -> Recipe:
    return _distilled(setup, es(setup, gamma=gamma, remember=False), momentum, distillation_weight)


def _distilled(setup: Setup, recipe: Recipe, momentum: float, weight: float) -> Recipe:
    if setup.prior is not None:
        raise InputError("this method uses no prior. Drop --prior, or use auto.")

    def distillation(logits: Tensor, soft_labels: Tensor) -> Tensor:
        return -(soft_labels * calibrated_log_softmax(logits, recipe.gamma)).mean(1)

    terms = [
        *map(on_hard_labels, recipe.terms),
        labelled_term("distillation", weight, distillation),
    ]
    return replace(recipe, labeller=Teacher(Centroids(soft=True), momentum), terms=terms)


def centroid_distances(features: Tensor, probabilities: Tensor) -> Tensor:
    """Cosine distances from unit `features` to the classes; infinite to one without a sample."""

    def distances(sums: Tensor, present: Tensor) -> Tensor:
        return (1 - features @ normalize(sums).T).masked_fill(~present, torch.inf)

    soft_sums = probabilities.T @ features
    labels = distances(soft_sums, probabilities.sum(0) > 0).argmin(1)
    hard_sums = torch.zeros_like(soft_sums).index_add_(0, labels, features)
    return distances(hard_sums, labels.bincount(minlength=len(soft_sums)) > 0)


class Centroids(Labeller):
    """Nearest-centroid labels (SHOT), rectified by a prior where there is one (KSHOT).

    With `soft` and no prior, a label is the distribution softmax(−distance).
    """

    def __init__(self, prior: Prior | None = None, *, soft: bool = False) -> None:
        self._prior, self._soft = prior, soft
        self._features: list[Tensor] = []
        self._probabilities: list[Tensor] = []

    def watch(self, batch: Batch, outputs: Outputs) -> None:
        assert outputs.features is not None
        self._features.append(normalize(pad(outputs.features, (0, 1), value=1)).cpu())
        self._probabilities.append(outputs.logits.softmax(1).cpu())

    def settle(self, round_index: int) -> None:
        features, probabilities = torch.cat(self._features), torch.cat(self._probabilities)
        self._features, self._probabilities = [], []
        distances = centroid_distances(features, probabilities)
        self._labels = (-distances).softmax(1) if self._soft else distances.argmin(1)
        if self._prior is not None:
            # A prior may demand a class that has no centroid. The model then picks its samples.
            scores = torch.where(
                distances.isinf(), probabilities / len(distances.T), (-distances).softmax(1)
            )
            rectified = rectify_labels(scores.double().numpy(), self._prior, features.numpy())
            self._labels = torch.from_numpy(rectified.labels)

    def targets(self, batch: Batch) -> Targets:
        return Targets(self._labels[batch.indices])
