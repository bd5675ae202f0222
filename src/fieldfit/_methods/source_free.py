"""Source-free methods that serve pixels as well as images."""

from dataclasses import replace
from typing import Literal

from fieldfit._core.errors import InputError
from fieldfit._core.recipe import Recipe, Schedule, Setup
from fieldfit._core.task import SEGMENTATION
from fieldfit._labellers.teacher import Teacher
from fieldfit._labellers.thresholds import RisingShare, Thresholds
from fieldfit._methods.settings import require_between
from fieldfit._methods.terms import evidential_term


def for_pixels(schedule: Schedule) -> Schedule:
    return replace(schedule, batch_size=4, rate=2.5e-3, optimiser="adam")


def teacher(setup: Setup, *, share: float = 0.5, momentum: float = 0.97) -> Recipe:
    """An averaged teacher labels by class thresholds, once: further rounds erode small classes."""
    require_between(0, 1, share=share, momentum=momentum)
    labeller = Teacher(Thresholds(setup, RisingShare(share, 0.05, 0.8)), momentum)
    pixels = setup.task.name == SEGMENTATION
    schedule = replace(
        for_pixels(Schedule(epochs=2, epochs_per_round=2)), batch_size=4 if pixels else 64
    )
    terms = [evidential_term(1.0)]
    return Recipe(labeller, terms, schedule=schedule, statistics="blended" if pixels else "fresh")


def batch_norm(setup: Setup, *, statistics: Literal["fresh", "blended"] = "fresh") -> Recipe:
    """Fresh BatchNorm statistics and no training (AdaBN: Li et al., 2016). A baseline."""
    if setup.prior is not None:
        raise InputError("this method uses no prior. Drop --prior.")
    return Recipe(None, [], schedule=Schedule(epochs=0), statistics=statistics)
