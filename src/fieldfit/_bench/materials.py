"""What the cells of a suite share: its domains, decoded once, and its source models."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from fieldfit._api.train import train
from fieldfit._bench.domains import Domain
from fieldfit._bench.protocol import Protocol
from fieldfit._bench.shapes import shaped
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.errors import InputError, listed
from fieldfit._core.model_request import DESCRIPTION
from fieldfit._core.progress import log
from fieldfit._data.class_labels import LabelledImages
from fieldfit._models.model import Model
from fieldfit._models.storage import open_saved_model


class Materials:
    def __init__(
        self, protocol: Protocol, tasks: Sequence[Task], data: Path, cache: Path, device: str
    ) -> None:
        self.protocol, self.cache, self.device = protocol, cache, device
        suite = SUITES[protocol.suite]
        read = {name: suite.read(data, name) for name in sorted(set().union(*map(_names, tasks)))}
        self._domains = {name: domain for name, domain in read.items() if domain is not None}
        if missing := sorted(read.keys() - self._domains.keys()):
            possible = " ".join(task.name for task in tasks if _names(task).isdisjoint(missing))
            rest = f" To run what is there, add --tasks {possible}" if possible else ""
            raise InputError(f"{data} lacks {listed(missing)}. {suite.origin}{rest}")
        for task in tasks:
            _check_classes([self._domains[name] for name in sorted(_names(task))])
        self._cuts: dict[tuple[str, str, int], LabelledImages] = {}
        self._last_model: dict[Path, Model] = {}

    def source(self, task: Task, seed: int) -> Domain:
        return self._cut(task.source, "kept" if task.shape == "held-out" else None, seed)

    def target(self, task: Task, seed: int) -> Domain:
        return self._cut(task.target, task.shape, seed)

    def test(self, task: Task, seed: int) -> Domain:
        return self._domains[task.test] if task.test else self.target(task, seed)

    def source_model(self, task: Task, seed: int) -> Model:
        """Each seed has its own. Suites with the same `cache` share them."""
        images, options = self.source(task, seed), self.protocol.training(task)
        options["seed"] = seed
        files = str(images.resolve()) if isinstance(images, Path) else images.listing.names
        digest = hashlib.sha256(json.dumps([task.source, files, options], sort_keys=True).encode())
        folder = self.cache / "models" / digest.hexdigest()[:16]
        if folder not in self._last_model:
            if not (folder / DESCRIPTION).exists():
                log.info("Training the source model of %s, seed %d.", task.name, seed)
                train(images, out=folder, resume=folder.exists(), device=self.device, **options)
            self._last_model = {folder: open_saved_model(folder)}
        return self._last_model[folder]

    def _cut(self, name: str, shape: str | None, seed: int) -> Domain:
        domain = self._domains[name]
        if shape is None or isinstance(domain, Path):
            return domain
        if (key := (name, shape, seed)) not in self._cuts:
            self._cuts[key] = shaped(domain, shape, seed)
        return self._cuts[key]


def _names(task: Task) -> set[str]:
    return {task.source, task.target, task.test or task.target}


def _check_classes(domains: Sequence[Domain]) -> None:
    labelled = [domain for domain in domains if isinstance(domain, LabelledImages)]
    for other in labelled[1:]:
        if unshared := sorted(set(other.classes) ^ set(labelled[0].classes)):
            raise InputError(
                f"{labelled[0].listing.where} and {other.listing.where} differ in their classes: "
                f"{listed(unshared)}. Unpack them again."
            )
