"""How every cell of one table is trained and tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fieldfit._bench import domains
from fieldfit._bench.rows import EVIDENTIAL, NO_PRIOR, ON_CENTROIDS, PUBLISHED, Row
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.errors import InputError
from fieldfit._core.recipe import Recipe, Setup
from fieldfit._core.task import SEGMENTATION
from fieldfit._methods.registry import write_recipe
from fieldfit._models.building import task_of
from fieldfit._priors import read_prior
from fieldfit._tasks.classification import Classification
from fieldfit._tasks.segmentation import Segmentation
from fieldfit._tasks.tiles import Testing


@dataclass(frozen=True)
class Protocol:
    """No paper freezes the backbone, so `freeze_backbone` implies `own_schedule`."""

    suite: str
    arch: str | None = None
    freeze_backbone: bool = False
    own_schedule: bool = False
    source_epochs: int | None = None
    epochs: int | None = None

    @property
    def follows_papers(self) -> bool:
        return not (self.own_schedule or self.freeze_backbone)

    def training(self, task: Task) -> dict[str, Any]:
        suite = SUITES[self.suite]
        options = {**suite.paper_training, **task.paper_training} if self.follows_papers else {}
        options["arch"] = self.arch or task.arch or suite.arch
        return self._finished(options, self.source_epochs)

    def adapting(self, row: Row) -> dict[str, Any]:
        suite = SUITES[self.suite]
        as_published = self.follows_papers and row.method in PUBLISHED
        options = dict(suite.paper_adapting) if as_published else {}
        gamma = {"gamma": suite.gamma} if row.method in EVIDENTIAL else {}
        exact = {"remember": False} if row.method in ON_CENTROIDS else {}
        options["settings"] = {**options.get("settings", {}), **gamma, **exact, **row.settings}
        return self._finished(options | {"method": row.method}, self.epochs)

    def testing(self) -> dict[str, Any]:
        return dict(SUITES[self.suite].paper_testing) if self.follows_papers else {}

    def _finished(self, options: dict[str, Any], epochs: int | None) -> dict[str, Any]:
        shortened = {} if epochs is None else {"epochs": epochs}
        return options | shortened | {"freeze_backbone": self.freeze_backbone}


def check_rows(protocol: Protocol, task: Task, rows: Sequence[Row]) -> None:
    """Write each row's recipe once, so that a method's refusal comes before any training."""
    pixels = task_of(protocol.training(task)["arch"]) == SEGMENTATION
    if pixels != (SUITES[protocol.suite].read is domains.folder):
        raise InputError(f"--arch {protocol.arch} does not serve {protocol.suite}. Leave it out.")
    for row in rows[1:]:
        trial_recipe(protocol, row, pixels)


def trial_recipe(protocol: Protocol, row: Row, pixels: bool) -> Recipe:
    """The row's recipe, for a made-up model of two classes."""
    kind = Segmentation(Testing()) if pixels else Classification()
    prior = None if row.prior == NO_PRIOR else read_prior({"a": 0.5}, ("a", "b"), 0.1)
    setup = Setup(kind, ("a", "b"), prior, embedding=lambda name: lambda indices: torch.empty(0))
    return write_recipe(row.method, setup, protocol.adapting(row)["settings"])[2]
