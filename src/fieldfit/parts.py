"""The parts that methods are made from. See docs/extending.md."""

from fieldfit._core.recipe import Labeller, Recipe, Schedule, Setup, Term
from fieldfit._core.samples import Batch, Outputs, Step, Targets
from fieldfit._labellers.centroids import Centroids
from fieldfit._labellers.teacher import Teacher
from fieldfit._labellers.thresholds import RisingShare, Thresholds
from fieldfit._methods.terms import (
    cross_entropy_term,
    energy_term,
    evidential_term,
    information_term,
    labelled_term,
)

__all__ = [
    "Batch",
    "Centroids",
    "Labeller",
    "Outputs",
    "Recipe",
    "RisingShare",
    "Schedule",
    "Setup",
    "Step",
    "Targets",
    "Teacher",
    "Term",
    "Thresholds",
    "cross_entropy_term",
    "energy_term",
    "evidential_term",
    "information_term",
    "labelled_term",
]
