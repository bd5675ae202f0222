"""Source-free methods that serve pixels as well as images."""

from typing import Literal

from fieldfit._core.errors import InputError
from fieldfit._core.recipe import Recipe, Schedule, Setup
from fieldfit._core.task import SEGMENTATION
from fieldfit._labellers.teacher import Teacher
from fieldfit._labellers.thresholds import RisingShare, Thresholds
from fieldfit._methods.settings import require_between
from fieldfit._methods.terms import cross_entropy_term, evidential_term


def teacher(
    setup: Setup,
    *,
    share: float = 0.5,
    momentum: float = 0.97,
    loss: Literal["evidential", "cross-entropy"] = "evidential",
    view: Literal["target", "strong"] = "target",
) -> Recipe:
    """An averaged teacher labels by class thresholds, once: further rounds erode small classes."""
    require_between(0, 1, share=share, momentum=momentum)
    labeller = Teacher(Thresholds(setup, RisingShare(share, 0.05, 0.8)), momentum)
    term = (evidential_term if loss == "evidential" else cross_entropy_term)(1.0, view=view)
    pixels = setup.task.name == SEGMENTATION
    schedule = Schedule(2, 2, 4 if pixels else 64, 2.5e-3, "adam")
    return Recipe(labeller, [term], schedule=schedule, statistics="blended" if pixels else "fresh")


def batch_norm(setup: Setup, *, statistics: Literal["fresh", "blended"] = "fresh") -> Recipe:
    """Fresh BatchNorm statistics and no training (AdaBN: Li et al., 2016). A baseline."""
    if setup.prior is not None:
        raise InputError("this method uses no prior. Drop --prior.")
    return Recipe(None, [], schedule=Schedule(epochs=0), statistics=statistics)
