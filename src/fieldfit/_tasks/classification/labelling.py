"""The user's labels in a run: finding their images, and the files that ask for more."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pandas import DataFrame
from PIL import Image

from fieldfit._core.contracts import KnownLabels
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._data.cache import ImageCache
from fieldfit._data.decoding import decode
from fieldfit._data.labels.files import Entries
from fieldfit._data.labels.given import given_entries, read_labels
from fieldfit._data.labels.matching import ImageNames
from fieldfit._data.listing import Listing
from fieldfit._models.model import Model
from fieldfit._tables.cells import as_read_back
from fieldfit._tables.labels import (
    MOST_LABELS,
    NO_CLASS,
    Labels,
    UnknownLabel,
    no_class_word,
)
from fieldfit._tasks.base import LabelRequest
from fieldfit._web.label_page import ClassGuide, LabelSheet, class_guides, write_label_page


def read_given_labels(tables: Sequence[Entries], images: Listing, classes: Sequence[str]) -> Labels:
    names = ImageNames([as_read_back(name) for name in images.names], images.root)
    return read_labels(tables, names, classes, images.where)


class GivenClasses:
    """The value of `--labels` for a classifier."""

    def __init__(self, tables: Sequence[Any], images: Listing, classes: Sequence[str]) -> None:
        try:
            self._given = read_given_labels(list(map(given_entries, tables)), images, classes)
        except UnknownLabel as error:
            raise InputError(f"{error} If it is a new class, name it in --add-classes.") from error
        if (count := len(self._given.classes)) > MOST_LABELS:
            raise InputError(
                f"--labels has {count:,} labels, and the limit is {MOST_LABELS:,}. Give fewer, or "
                "train on them all with fieldfit train."
            )
        self.places = self._given.classes
        if set(self._given.classes.values()) == {NO_CLASS}:
            log.warning("No label names a class, so this run learns only what is none. Label more.")

    def known(self, cache: ImageCache) -> KnownLabels:
        """From places in the listing to indices in the cache, in the cache's order."""
        given = self._given
        labelled = {i: given.classes[p] for i, p in enumerate(cache.places) if p in given.classes}
        if missing := len(given.classes) - len(labelled):
            log.warning("%d of the labels are not used: their images cannot be read.", missing)
        classes = {index: label for index, label in labelled.items() if label != NO_CLASS}
        ood = [index for index in labelled if index not in classes]
        skipped = [
            i for i, p in enumerate(cache.places) if p in given.skipped and i not in labelled
        ]
        columns = list(classes), list(classes.values()), ood, skipped
        indices, labels, none, passed = (torch.tensor(c, dtype=torch.long) for c in columns)
        return KnownLabels(indices, labels, none, passed)


def used_labels(known: KnownLabels, cache: ImageCache, classes: Sequence[str]) -> DataFrame:
    """The content of a run's labels.csv. Skipped images come first, and are not asked again."""
    indices = [*known.indices.tolist(), *known.ood.tolist(), *known.skipped.tolist()]
    labels = [classes[k] for k in known.labels] + [no_class_word(classes)] * len(known.ood)
    labels += [""] * len(known.skipped)
    table = DataFrame({"path": [cache.names[index] for index in indices], "label": labels})
    table = table.sort_values("path", kind="stable")
    return table.sort_values("label", key=lambda own: own != "", kind="stable", ignore_index=True)


def write_labelling_page(file: Path, model: Model, asked: LabelRequest) -> None:
    """One queue. Every fourth image checks the run, so that any start of it serves both ends."""
    teaching = list(map(as_read_back, asked.to_label))
    turns = {path: row / 3 for row, path in enumerate(teaching)}
    turns |= {path: row + 0.9 for row, path in enumerate(asked.to_check)}
    guides = class_guides(model.classes, asked.descriptions, asked.examples)
    write_sheet(file, model, asked.images, sorted(turns, key=turns.__getitem__), guides)


def write_sheet(
    file: Path,
    model: Model,
    images: Listing,
    paths: Sequence[str],
    guides: Sequence[ClassGuide],
    ids: Sequence[str] = (),
) -> None:
    places = {as_read_back(name): place for place, name in enumerate(images.names)}
    rows = [places[as_read_back(path)] for path in paths]
    sheet = LabelSheet([images.shown_names[place] for place in rows], ids, measures=bool(ids))
    write_label_page(
        file, guides, sheet, lambda row, side: picture_of(images, rows[row], model, side)
    )


def picture_of(images: Listing, place: int, model: Model, side: int | None) -> Image.Image:
    """Upright, and at least `side` fine where it is that large."""
    return decode(images.fetch(place), 3, side and side // 3, model.preprocessing.pixel_range).image
