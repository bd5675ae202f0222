"""The user's labels in a run: finding their images, and the files that ask for more."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pandas import DataFrame
from PIL import Image

from fieldfit._assess.verdict import LabelFindings
from fieldfit._core.contracts import KnownLabels
from fieldfit._core.options import ModelRequest
from fieldfit._core.progress import log
from fieldfit._data.cache import ImageCache
from fieldfit._data.decoding import decode
from fieldfit._data.listing import Listing
from fieldfit._models.model import Model
from fieldfit._report import label_page
from fieldfit._report.label_page import LabelSheet, write_label_page
from fieldfit._tables.cells import as_read_back
from fieldfit._tables.labels import NO_CLASS, Labels, no_class_word, read_teaching_labels

LABELS_FILE = "labels.csv"


def read_given_labels(
    tables: Sequence[Any], images: Listing, request: ModelRequest, classes: Sequence[str]
) -> Labels:
    files = [] if images.root is None else [str(images.root / name) for name in images.names]
    given = read_teaching_labels(tables, images.names, classes, images.where, files)
    if set(given.classes.values()) == {NO_CLASS}:
        log.warning("No label names a class, so this run learns only what is none. Label more.")
    earlier = Path(request.name, LABELS_FILE)
    if earlier.is_file() and earlier.with_name("run.json").is_file():
        log.warning(
            f"{request.name} has learnt from labels already, which misleads the verdict. For the "
            f"same images, adapt the original model, and add --labels {earlier}."
        )
    return given


def known_labels(given: Labels, cache: ImageCache) -> KnownLabels:
    """From places in the listing to indices in the cache, in the cache's order."""
    labelled = {i: given.classes[p] for i, p in enumerate(cache.places) if p in given.classes}
    if missing := len(given.classes) - len(labelled):
        log.warning("%d of the labels are not used, since their images cannot be read.", missing)
    classes = {index: label for index, label in labelled.items() if label != NO_CLASS}
    classless = [index for index in labelled if index not in classes]
    skipped = [i for i, p in enumerate(cache.places) if p in given.listed and i not in labelled]
    columns = list(classes), list(classes.values()), classless, skipped
    return KnownLabels(*(torch.tensor(column, dtype=torch.long) for column in columns))


def used_labels(known: KnownLabels, cache: ImageCache, classes: Sequence[str]) -> DataFrame:
    """The content of a run's labels.csv. Skipped images stay in it, so that none is asked again."""
    indices = [*known.indices.tolist(), *known.classless.tolist(), *known.skipped.tolist()]
    labels = [classes[k] for k in known.labels] + [no_class_word(classes)] * len(known.classless)
    labels += [""] * len(known.skipped)
    table = DataFrame({"path": [cache.names[index] for index in indices], "label": labels})
    return table.sort_values("path", kind="stable", ignore_index=True)


def labels_record(
    known: KnownLabels, found: LabelFindings | None, cache: ImageCache, classes: Sequence[str]
) -> dict[str, Any]:
    """The part of run.json that is about the labels."""
    record: dict[str, Any] = {"used": len(known.indices), "none": len(known.classless)}
    if found is not None:
        given = dict(zip(known.indices.tolist(), known.labels.tolist(), strict=True))
        record["left_out"] = found.test._asdict()
        record["doubted"] = [
            {"path": cache.names[index], "label": classes[given[index]], "likelier": classes[other]}
            for index, other in found.doubted
        ]
    return record


def write_labelling_page(
    file: Path,
    images: Listing,
    model: Model,
    to_label: Sequence[str],
    to_check: Sequence[str],
    command: Sequence[str],
) -> None:
    """`command` is `adapt` as it was run, without its --out and its --labels."""
    classes, pixel_range = model.classes, model.preprocessing.pixel_range
    places = {as_read_back(name): place for place, name in enumerate(images.names)}

    def image(path: str, side: int) -> Image.Image:
        return decode(images.fetch(places[as_read_back(path)]), 3, side // 3, pixel_range).image

    earlier = ["--labels", f"{label_page.RUN}/{LABELS_FILE}"] * file.with_name(LABELS_FILE).exists()
    again = [*command, *earlier, "--labels", label_page.SAVED, "--out", label_page.NEXT_RUN]
    check = ["fieldfit", "check", label_page.RUN, label_page.SAVED]
    sheets = [LabelSheet("label", to_label, again), LabelSheet("check", to_check, check)]
    write_label_page(file, classes, no_class_word(classes), sheets, image)
