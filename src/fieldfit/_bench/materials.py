"""What the cells of a suite share: its domains, decoded once, and its source models."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from fieldfit._api.models import load
from fieldfit._api.training import train
from fieldfit._bench.budgets import Rounds, rounds_on
from fieldfit._bench.domains import Cut, Dataset
from fieldfit._bench.pairs import folder_digest
from fieldfit._bench.plain import fine_tune
from fieldfit._bench.protocol import Protocol, Row
from fieldfit._bench.shapes import (
    adapted_and_fresh,
    adapted_and_fresh_frames,
    in_classes,
    shaped,
    with_unknown,
)
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.errors import InputError, listed
from fieldfit._core.options import DESCRIPTION
from fieldfit._core.progress import log
from fieldfit._models.model import Model
from fieldfit._runs.run import Run
from fieldfit._tasks.classification.labels import LabelledImages


class Materials:
    def __init__(
        self, protocol: Protocol, tasks: Sequence[Task], data: Path, cache: Path, device: str
    ) -> None:
        self.protocol, self.cache, self.device, self._data = protocol, cache, device, data
        suite = SUITES[protocol.suite]
        read = {name: suite.read(data, name) for name in sorted(set().union(*map(_names, tasks)))}
        domains = {name: domain for name, domain in read.items() if domain is not None}
        if missing := sorted(read.keys() - domains.keys()):
            possible = " ".join(task.name for task in tasks if _names(task).isdisjoint(missing))
            rest = f" To run what is there, add --tasks {possible}" if possible else ""
            raise InputError(f"{data} lacks {listed(missing)}. {suite.origin}{rest}")
        self._domains = {task.name: self._numbered_alike(task, domains) for task in tasks}
        # A user's pairs change, and may share all of their names, so contents tell them apart.
        folders = {name for task in tasks for name in _folders(task)} if not suite.tasks else ()
        self._digests = {name: folder_digest(data / name) for name in folders}
        self._last_cut: dict[tuple[str, int], tuple[Cut, Cut | None]] = {}
        self._last_model: dict[Path, Model] = {}
        self._last_rounds: dict[object, Rounds] = {}

    def digest(self, task: Task) -> str:
        """Of a user's own files behind the task. Empty for a published data set."""
        return "".join(self._digests.get(name, "") for name in sorted(_folders(task)))

    def source(self, task: Task, seed: int) -> Dataset:
        """Where the target is cut from the same domain, the images that it does not take."""
        domain = self._domains[task.name][str(task.source)]
        if isinstance(domain, Path) or task.source != task.target:
            return domain
        return shaped(domain, "kept", seed)

    def target(self, task: Task, seed: int) -> Cut:
        return self._cut(task, seed)[0]

    def fresh(self, task: Task, seed: int) -> Cut | None:
        return self._cut(task, seed)[1]

    def test(self, task: Task, seed: int) -> Cut:
        return self._domains[task.name][task.test] if task.test else self.target(task, seed)

    def source_model(self, task: Task, seed: int) -> Model:
        """Each seed has its own, unless the user brought it. Suites with one `cache` share them."""
        folder = self._data / task.own_model if task.own_model else self._trained(task, seed)
        if folder not in self._last_model:
            self._last_model = {folder: load(folder)}
        return self._last_model[folder]

    def rounds(self, task: Task, seed: int, row: Row, adapting: Callable[..., Run]) -> Rounds:
        if (key := (task.name, seed, row.label, row.prior)) not in self._last_rounds:
            target = self.target(task, seed)
            self._last_rounds = {key: rounds_on(target, adapting, asks=row.method == "auto")}
        return self._last_rounds[key]

    def _trained(self, task: Task, seed: int) -> Path:
        images, protocol = self.source(task, seed), self.protocol
        options = protocol.fine_tuning(task) if task.plain else protocol.training(task)
        options["seed"] = seed
        files = str(images.resolve()) if isinstance(images, Path) else images.listing.names
        domain = self._digests.get(str(task.source), task.source)
        digest = hashlib.sha256(json.dumps([domain, files, options], sort_keys=True).encode())
        folder = self.cache / "models" / digest.hexdigest()[:16]
        if not (folder if task.plain else folder / DESCRIPTION).exists():
            log.info("Training the source model of %s, seed %d.", task.name, seed)
            if task.plain:
                assert isinstance(images, LabelledImages)
                fine_tune(images, folder, device=self.device, **options)
            else:
                train(images, out=folder, resume=folder.exists(), device=self.device, **options)
        return folder

    def _cut(self, task: Task, seed: int) -> tuple[Cut, Cut | None]:
        domain = self._domains[task.name][task.target]
        if isinstance(domain, Path) and not self.protocol.scores_fresh:
            return domain, None
        if (key := (task.name, seed)) not in self._last_cut:
            if isinstance(domain, Path):
                self._last_cut = {key: adapted_and_fresh_frames(domain, seed)}
                return self._last_cut[key]
            target, fresh = adapted_and_fresh(domain, task.shape, seed, self.protocol.scores_fresh)
            if isinstance(
                unknown := self._domains[task.name].get(str(task.unknown)), LabelledImages
            ):
                seen, unseen = adapted_and_fresh(unknown, None, seed, fresh is not None)
                target = with_unknown(target, seen)
                fresh = with_unknown(fresh, unseen) if fresh and unseen else fresh
            self._last_cut = {key: (target, fresh)}
        return self._last_cut[key]

    def _numbered_alike(self, task: Task, domains: dict[str, Dataset]) -> dict[str, Dataset]:
        """The task's domains, with their labels numbered as the source model's outputs are."""
        own = {name: domains[name] for name in sorted(_names(task))}
        labelled = {name: each for name, each in own.items() if isinstance(each, LabelledImages)}
        labelled.pop(str(task.unknown), None)
        if not labelled:
            return own
        if task.own_model:
            owner = str(self._data / task.own_model)
            classes = load(owner).classes
        else:
            source = labelled[str(task.source)]
            owner, classes = source.listing.where, source.classes
        if SUITES[self.protocol.suite].tasks:  # a published set that lacks a class is damaged
            _check_classes(list(labelled.values()))
        return own | {name: in_classes(each, classes, owner) for name, each in labelled.items()}


def _names(task: Task) -> set[str]:
    return {name for name in (task.source, task.target, task.test, task.unknown) if name}


def _folders(task: Task) -> set[str]:
    return _names(task) | ({task.own_model} if task.own_model else set())


def _check_classes(labelled: Sequence[LabelledImages]) -> None:
    for other in labelled[1:]:
        if unshared := sorted(set(other.classes) ^ set(labelled[0].classes)):
            raise InputError(
                f"{labelled[0].listing.where} and {other.listing.where} differ in their classes: "
                f"{listed(unshared)}. Unpack them again."
            )
