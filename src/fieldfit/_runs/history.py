"""What earlier runs taught a model, so that a later run builds on it and is not scored on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge

from fieldfit._core.errors import InputError
from fieldfit._core.files import read_versioned, write_json
from fieldfit._core.validation import validated
from fieldfit._data.listing import Listing
from fieldfit._data.reading import pixel_digests
from fieldfit._models.model import Model, folder_of, history_of
from fieldfit._tables import read_table
from fieldfit._tables.cells import as_read_back
from fieldfit._tasks.base import LABELS_FILE

FORMAT_VERSION = 1
LESSONS_FILE = "lessons.json"


@dataclass(frozen=True)
class AdaptationHistory:
    """The numbers of `images` and `labels` that it has learnt from since its site last changed.

    `taught` has digests of the file and of the pixels of every image whose label it was ever
    given, and `seen` one of the pixels of every image that it trained on. `no_class` tells images
    of no class by their features, where the head itself does not.
    """

    images: Annotated[int, Ge(0)] = 0
    labels: Annotated[int, Ge(0)] = 0
    taught: tuple[str, ...] = ()
    seen: tuple[str, ...] = ()
    no_class: tuple[float, ...] = ()

    def __add__(self, later: "AdaptationHistory") -> "AdaptationHistory":
        taught = tuple(sorted({*self.taught, *later.taught}))
        seen = tuple(sorted({*self.seen, *later.seen}))
        return AdaptationHistory(
            self.images + later.images, self.labels + later.labels, taught, seen
        )

    def share_of(self, later: "AdaptationHistory") -> float:
        """The weight of a later run beside these. Labels say so much more that they decide it."""
        if later.labels:
            return later.labels / (self.labels + later.labels)
        return later.images / (self.images + later.images)


def write_history(folder: Path, lessons: AdaptationHistory) -> None:
    write_json(folder / LESSONS_FILE, {"format_version": FORMAT_VERSION, **vars(lessons)})


def read_history(model: Model) -> AdaptationHistory:
    if (own := history_of(model)) is not None:
        return own
    if (folder := folder_of(model)) is None or not (file := folder / LESSONS_FILE).is_file():
        return AdaptationHistory()
    content = read_versioned(file, FORMAT_VERSION)
    try:
        return validated(AdaptationHistory, content)
    except InputError as error:
        raise InputError(f"{file}: {error} Restore it from a copy, or delete it.") from error


def digests_of(images: Listing, places: Sequence[int], model: Model) -> tuple[str, ...]:
    """By which `taught_among` knows these images again, in any file or array."""
    pixels = pixel_digests(images, places, model.preprocessing)
    return tuple(filter(None, [*map(images.digest, places), *pixels]))


def taught_among(model: Model, images: Listing, pixels: Sequence[str] = ()) -> np.ndarray:
    """For each image, whether its label taught the model. `pixels` are their digests, if known.

    A run without lessons has their paths.
    """
    if taught := set(read_history(model).taught):
        places = range(len(images.names))
        pixels = pixels or pixel_digests(images, places, model.preprocessing)
        return np.array([pixels[p] in taught or images.digest(p) in taught for p in places])
    run = (folder_of(model) or Path()).parent
    if folder_of(model) and (run / "run.json").is_file() and (run / LABELS_FILE).is_file():
        table = read_table(run / LABELS_FILE, columns=("path", "label"))
        rows = zip(table.column("path"), table.column("label"), strict=True)
        taught = {path for path, label in rows if label}
    return np.array([bool(taught) and as_read_back(name) in taught for name in images.names])
