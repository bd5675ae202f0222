"""How every cell of one table is trained and tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import timm
import torch

from fieldfit._bench import domains, plain
from fieldfit._bench.rows import EVIDENTIAL, NO_PRIOR, ON_CENTROIDS, PUBLISHED, Row
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.errors import InputError, listed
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
    scores_fresh: bool = False

    @property
    def follows_papers(self) -> bool:
        return not (self.own_schedule or self.freeze_backbone)

    def training(self, task: Task) -> dict[str, Any]:
        suite = SUITES[self.suite]
        options = {**suite.paper_training, **task.paper_training} if self.follows_papers else {}
        options["arch"] = self.arch or task.arch or suite.arch
        return self._finished(options, self.source_epochs, self.frozen(task))

    def fine_tuning(self, task: Task) -> dict[str, Any]:
        """The options of a plain loop, which takes `arch` where timm knows it."""
        return {
            "arch": self.arch if self.arch and timm.is_model(self.arch) else plain.ARCH,
            "side": plain.DIGIT_SIDE if task.source == domains.DEMO_DIGITS else plain.PHOTO_SIDE,
            "epochs": self.source_epochs or plain.EPOCHS,
        }

    def frozen(self, task: Task) -> bool:
        """Beside photos, a digit task stays whole: its network has nothing pretrained to freeze."""
        untrained = task.source == domains.DEMO_DIGITS and not (self.arch or task.plain)
        return self.freeze_backbone and not untrained

    def adapting(self, row: Row, task: Task) -> dict[str, Any]:
        suite = SUITES[self.suite]
        as_published = self.follows_papers and row.method in PUBLISHED
        options = dict(suite.paper_adapting) if as_published else {}
        gamma = {"gamma": suite.gamma} if row.method in EVIDENTIAL else {}
        exact = {"remember": False} if row.method in ON_CENTROIDS else {}
        options["settings"] = {**options.get("settings", {}), **gamma, **exact, **row.settings}
        return self._finished(options | {"method": row.method}, self.epochs, self.frozen(task))

    def testing(self) -> dict[str, Any]:
        return dict(SUITES[self.suite].paper_testing) if self.follows_papers else {}

    @staticmethod
    def _finished(options: dict[str, Any], epochs: int | None, frozen: bool) -> dict[str, Any]:
        shortened = {} if epochs is None else {"epochs": epochs}
        return options | shortened | {"freeze_backbone": frozen}


def check_rows(protocol: Protocol, tasks: Sequence[Task], rows: Sequence[Row]) -> None:
    """Write each row's recipe once, so that a method's refusal comes before any training."""
    pixels = task_of(protocol.training(tasks[0])["arch"]) == SEGMENTATION
    if pixels != (SUITES[protocol.suite].read is domains.folder):
        raise InputError(f"--arch {protocol.arch} does not serve {protocol.suite}. Leave it out.")
    for row in rows[1:]:
        lacking = [task.name for task in tasks if task.source is None]
        if takes_source(protocol, row, tasks[0], pixels) and lacking:
            raise InputError(
                f"{row.label} needs source images, and {listed(lacking)} has none. Add a folder "
                "source, or choose other --tasks."
            )


def takes_source(protocol: Protocol, row: Row, task: Task, pixels: bool) -> bool:
    return "source" in _trial_recipe(protocol, row, task, pixels).views or row.with_source


def _trial_recipe(protocol: Protocol, row: Row, task: Task, pixels: bool) -> Recipe:
    """The row's recipe, for a made-up model of two classes."""
    kind = Segmentation(Testing()) if pixels else Classification()
    prior = None if row.prior == NO_PRIOR else read_prior({"a": 0.5}, ("a", "b"), 0.1)
    setup = Setup(kind, ("a", "b"), prior, embedding=lambda name: lambda indices: torch.empty(0))
    return write_recipe(row.method, setup, protocol.adapting(row, task)["settings"])[2]
