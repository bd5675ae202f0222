"""SHOT and KSHOT, and their evidential forms ES and EKS."""

from dataclasses import replace
from functools import wraps
from math import inf
from typing import Any, Literal

from fieldfit._core.errors import InputError
from fieldfit._core.recipe import Method, Recipe, Schedule, Setup
from fieldfit._core.task import CLASSIFICATION
from fieldfit._labellers.centroids import Centroids
from fieldfit._losses.evidential import KlForm
from fieldfit._methods.settings import require_between
from fieldfit._methods.terms import cross_entropy_term, evidential_term, information_term


def shot(
    setup: Setup,
    *,
    label_weight: float | None = None,
    im_weight: float = 1.0,
    remember: bool = True,
) -> Recipe:
    require_between(0, inf, label_weight=label_weight, im_weight=im_weight)
    if label_weight is None:
        label_weight = 0.1 if setup.digit_network else 0.3
    terms = [cross_entropy_term(label_weight), information_term(im_weight)]
    return _on_centroids(setup, Recipe(None, terms), remember)


def es(
    setup: Setup,
    *,
    gamma: float = 1.0,
    lam: float | None = None,
    kl: KlForm = "printed",
    kl_weight: float = 0.5,
    label_weight: float = 0.3,
    im: Literal["q", "p", "none"] = "q",
    im_weight: float = 1.0,
    remember: bool = True,
) -> Recipe:
    weights = {"kl_weight": kl_weight, "label_weight": label_weight, "im_weight": im_weight}
    require_between(0, inf, gamma=gamma, **weights)
    lam = gamma if lam is None else lam
    if lam <= 0:
        raise InputError(f"lam is {lam}, but must be above 0. It equals gamma unless it is set.")
    terms = [evidential_term(label_weight, lam, kl_weight, kl)]
    if im != "none":
        terms.append(information_term(im_weight, gamma if im == "q" else 0.0))
    return _on_centroids(setup, Recipe(None, terms, gamma=gamma), remember)


def image_schedule(setup: Setup) -> Schedule:
    """SHOT's, but behind a frozen backbone the neck has all of the moving to do."""
    return Schedule(epochs=30 if setup.digit_network else 15, rate=3e-2 if setup.frozen else 1e-2)


def _on_centroids(setup: Setup, recipe: Recipe, remember: bool) -> Recipe:
    if setup.task.name != CLASSIFICATION:
        raise InputError(
            "this method serves classification, and the model is a segmenter. Use teacher, or "
            "with --source one of cbst, crst, cbst-ebm and crst-ebm."
        )
    schedule = image_schedule(setup)
    # For those two, a pass costs little.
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
