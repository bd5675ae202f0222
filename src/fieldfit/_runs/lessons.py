"""What earlier runs taught a model, so that a later run builds on it and is not scored on it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldfit._core.errors import InputError
from fieldfit._core.files import read_versioned, write_json
from fieldfit._core.validation import validated
from fieldfit._data.listing import Listing
from fieldfit._models.model import Model, folder_of
from fieldfit._tables import read_table
from fieldfit._tables.cells import as_read_back
from fieldfit._tasks.base import LABELS_FILE

FORMAT_VERSION = 1
LESSONS_FILE = "lessons.json"


@dataclass(frozen=True)
class Lessons:
    """The numbers of `images` and `labels` that it has learnt from since its site last changed.

    `taught` has a digest of every image whose label it was ever given, and `seen` a short one of
    the pixels of every image that it trained on.
    """

    images: int = 0
    labels: int = 0
    taught: tuple[str, ...] = ()
    seen: tuple[str, ...] = ()

    def __add__(self, later: "Lessons") -> "Lessons":
        taught = tuple(sorted({*self.taught, *later.taught}))
        seen = tuple(sorted({*self.seen, *later.seen}))
        return Lessons(self.images + later.images, self.labels + later.labels, taught, seen)

    def share_of(self, later: "Lessons") -> float:
        """The weight of a later run beside these. Labels say so much more that they decide it."""
        if later.labels:
            return later.labels / (self.labels + later.labels)
        return later.images / (self.images + later.images)


def write_lessons(folder: Path, lessons: Lessons) -> None:
    write_json(folder / LESSONS_FILE, {"format_version": FORMAT_VERSION, **vars(lessons)})


def read_lessons(model: Model) -> Lessons:
    if (folder := folder_of(model)) is None or not (file := folder / LESSONS_FILE).is_file():
        return Lessons()
    content = read_versioned(file, FORMAT_VERSION)
    try:
        return validated(Lessons, content)
    except InputError as error:
        raise InputError(f"{file}: {error} Restore it from a copy, or delete it.") from error


def taught_among(model: Model, images: Listing) -> np.ndarray:
    """For each image, whether its label taught the model. A run without lessons has their paths."""
    if taught := set(read_lessons(model).taught):
        return np.array([images.digest(place) in taught for place in range(len(images.names))])
    run = (folder_of(model) or Path()).parent
    if folder_of(model) and (run / "run.json").is_file() and (run / LABELS_FILE).is_file():
        table = read_table(run / LABELS_FILE, columns=("path", "label"))
        rows = zip(table.column("path"), table.column("label"), strict=True)
        taught = {path for path, label in rows if label}
    return np.array([bool(taught) and as_read_back(name) in taught for name in images.names])
