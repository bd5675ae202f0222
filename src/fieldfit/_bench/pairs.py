"""The tasks of the `field` suite: every NAME/target that has a NAME/source or a NAME/model."""

import hashlib
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from fieldfit._bench.suites import MEAN, PLAIN_MODELS, SUITES, Task, plain_twin
from fieldfit._core.errors import InputError, listed
from fieldfit._data.folders import entries, search
from fieldfit._tasks.segmentation.layouts import holds_masks

_PARTS = ("source", "target", "model", "target-unknown")


def pair_tasks(data: Path) -> list[Task]:
    tasks = [task for pair, parts in _pairs(data).items() for task in _tasks(data, pair, parts)]
    if not tasks:
        raise InputError(f"{data} holds no pair. {SUITES['field'].origin}")
    uses = Counter([MEAN, *(task.name.lower() for task in tasks)])
    if clashing := [name for name, count in uses.items() if count > 1]:
        raise InputError(
            f"In {data}, two columns would be named {listed(clashing)}. Rename that pair's folder."
        )
    return tasks


def folder_digest(folder: Path) -> str:
    """Of the names and contents of a folder's images, or of a model's files."""
    digest, is_model = hashlib.sha256(), folder.name.lower() == "model"
    for file in sorted(folder.glob("[!.]*.*")) if is_model else _images_and_masks(folder):
        digest.update(os.fsencode(file.relative_to(folder)))
        with suppress(OSError), file.open("rb") as opened:  # the reader reports what it skips
            digest.update(hashlib.file_digest(opened, "sha256").digest())
    return digest.hexdigest()[:16]


def _images_and_masks(folder: Path) -> list[Path]:
    found = search(folder)
    masks = [[each] if each.is_file() else search(each).images for each in found.masks]
    return [*found.images, *chain.from_iterable(masks if holds_masks(folder) else ())]


def _pairs(data: Path) -> dict[Path, dict[str, str]]:
    """`data` is a pair, or lies one or two levels above them. Parts are named in any case."""
    for depth in range(3):
        pairs: dict[Path, dict[str, str]] = {}
        for part in sorted(data.glob("*/" * depth + "*")):
            path = part.relative_to(data)
            hidden = any(name.startswith(".") for name in path.parts)
            if part.name.lower() in _PARTS and part.is_dir() and not hidden:
                pairs.setdefault(part.parent, {})[part.name.lower()] = path.as_posix()
        # A model alone is no half of a pair: every run folder has one.
        if pairs := {pair: parts for pair, parts in pairs.items() if set(parts) != {"model"}}:
            return pairs
    return {}


def _tasks(data: Path, pair: Path, parts: dict[str, str]) -> list[Task]:
    if "target" not in parts or not parts.keys() & {"source", "model"}:
        missing = "source" if "target" in parts else "target"
        raise InputError(f"{pair} has no folder {missing}. {SUITES['field'].origin}")
    name, source, target = pair.resolve().name, parts.get("source"), parts["target"]
    if holds_masks(data / target):
        usual = Task(name, source, target, arch="fpn", methods=("bn", "auto"))
        tasks = [] if source is None else [usual]
    else:
        usual = Task(name, source, target)
        tasks = (
            [] if source is None else [*(plain_twin(usual, kind) for kind in PLAIN_MODELS), usual]
        )
    if source and not usual.arch and len(entries(data / target)[0]) == 2:  # sound and defective
        tasks.append(replace(plain_twin(usual), name=f"{name}-plain-rare", shape="rare"))
    if "model" in parts:
        tasks.append(replace(usual, name=f"{name}-own", own_model=parts["model"]))
    if (unknown := parts.get("target-unknown")) and not usual.arch:
        tasks += [replace(task, name=f"{task.name}-unknown", unknown=unknown) for task in tasks]
    return tasks
