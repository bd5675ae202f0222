"""True labels of whole images, for `train`, `evaluate` and `--source`. Never for a target."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.progress import log
from fieldfit._core.task import CLASSIFICATION
from fieldfit._data.folders import FRAME_FOLDERS, names_masks
from fieldfit._data.formats import is_image
from fieldfit._data.labels.files import entries_of, read_list_file
from fieldfit._data.labels.given import described_labels
from fieldfit._data.labels.in_memory import as_sequence, as_table, labels_of
from fieldfit._data.listing import Listing, list_images
from fieldfit._tables.cells import fold
from fieldfit._tables.class_names import match_class
from fieldfit._tables.labels import NO_CLASS, means_no_class, no_class_word

_SPLITS = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval", re.IGNORECASE)


@dataclass(frozen=True)
class LabelledImages:
    task: ClassVar[str] = CLASSIFICATION
    listing: Listing
    labels: np.ndarray
    classes: tuple[str, ...]
    weights: np.ndarray | None = None  # where some images were likelier to be drawn

    @property
    def has_a_class(self) -> bool:
        return bool((self.labels != NO_CLASS).any())

    def class_names(self) -> tuple[str, ...]:
        return self.classes

    def part(self, places: Sequence[int]) -> "LabelledImages":
        rows = list(places)
        weights = None if self.weights is None else self.weights[rows]
        return replace(
            self, listing=self.listing.part(rows), labels=self.labels[rows], weights=weights
        )

    def only(self, kept: Sequence[str], classes: Sequence[str]) -> "LabelledImages":
        places = {name: place for place, name in enumerate(kept)}
        labels = np.array([places.get(name, NO_CLASS) for name in self.classes])[self.labels]
        renumbered = LabelledImages(self.listing, labels, tuple(kept))
        return subset(renumbered, np.flatnonzero(labels != NO_CLASS))


def subset(images: LabelledImages, places: np.ndarray) -> LabelledImages:
    return images.part(sorted(places.tolist()))


def some_of_each(images: LabelledImages, most: int) -> LabelledImages:
    """A fixed random draw from each class."""
    order = np.random.default_rng(0).permutation(len(images.labels))
    drawn = [order[images.labels[order] == k][:most] for k in range(len(images.classes))]
    return subset(images, np.concatenate(drawn))


def list_labelled(
    images: Any, classes: Sequence[str] | None, *, may_be_one_class: bool = False
) -> LabelledImages:
    """Labels are matched to `classes` by name, or are `none`. Without `classes`, they make them."""
    if isinstance(images, LabelledImages):
        return images
    listing = list_images(images)
    if not isinstance(images, str | os.PathLike) and as_table(images) is None:
        names = _from_items(as_sequence(images), classes)
    elif any(labels := _listed_labels(images, listing)):
        names = _from_list(listing, labels, classes)
    else:
        names = _from_folders(listing, classes)
    found = sorted(set(names), key=lambda name: (len(name) * name.isdecimal(), name))
    if classes is None and len(found) < 2 and not may_be_one_class:
        raise InputError(f"{listing.where} has only the class '{found[0]}'. Give two or more.")
    known = tuple(classes or found)
    if classes is None and len(set(map(fold, found))) < len(found):
        uses = Counter(map(fold, found))
        alike = listed(f"'{name}'" for name in found if uses[fold(name)] > 1)
        raise InputError(
            f"{listing.where}: {alike} differ only in case or spacing. If they are one class, "
            "spell them alike. If not, list the classes in --classes."
        )
    index = {name: _index(name, known) for name in found}
    for name, position in index.items():
        if position is None:
            raise InputError(
                f"{listing.where} has the class '{name}' (of {listing.names[names.index(name)]}), "
                f"which the model lacks. {suggestion(name, known)} Rename or remove it, or "
                f"call it '{no_class_word(known)}' if no class fits."
            )
    if set(index.values()) == {NO_CLASS}:
        raise InputError(f"{listing.where} has no image of any class. Add some.")
    return LabelledImages(listing, np.array([index[name] for name in names]), known)


def _index(name: str, classes: Sequence[str]) -> int | None:
    found = match_class(name, classes)
    return NO_CLASS if found is None and means_no_class(name) else found


def with_a_class(images: LabelledImages) -> LabelledImages:
    """Without the images that are labelled `none`, which no training on true labels uses."""
    if (kept := images.labels != NO_CLASS).all():
        return images
    log.warning("%s: left out %d images of no class.", images.listing.where, (~kept).sum())
    return subset(images, np.flatnonzero(kept))


def _listed_labels(images: Any, listing: Listing) -> list[str]:
    """Those that a table gives, or a folder's own files."""
    if (table := as_table(images)) is not None:
        return entries_of(table).labels()
    if (path := Path(images)).is_dir():
        return described_labels(path, listing.names, listing.others) or []
    return [] if is_image(path.name) else read_list_file(path).labels()


def _from_folders(listing: Listing, classes: Sequence[str] | None) -> list[str]:
    folders = [PurePosixPath(name).parts[:-1] for name in listing.names]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071 - of tuples, so by folder
    if shared and len(set(folders)) == 1:
        shared -= 1
    top = sorted({parts[shared] for parts in folders if len(parts) > shared})
    if len(top) > 1 and not (classes and _all_known(top, classes)):
        if classes and all(map(_SPLITS.fullmatch, top)):  # where `train` is no vehicle
            shared += 1
        else:
            _refuse_layout_folders(listing, top, PurePosixPath(*folders[0][:shared]))
    for name, parts in zip(listing.names, folders, strict=True):
        if len(parts) <= shared:
            raise InputError(
                f"{listing.where}: {name} lies in no class folder. Labelled images go in one "
                "folder for each class, named after it."
            )
    if classes is None:
        _refuse_two_levels(listing, {parts[shared : shared + 2] for parts in folders})
        return [parts[shared] for parts in folders]
    chosen = {
        parts: next(
            (part for part in parts[shared:] if _index(part, classes) is not None),
            parts[shared],
        )
        for parts in set(folders)
    }
    return [chosen[parts] for parts in folders]


def _refuse_layout_folders(listing: Listing, names: Sequence[str], above: PurePosixPath) -> None:
    """One such name may be a class, as `train` or `mask`. Two are a tool's layout."""
    splits = sorted(filter(_SPLITS.fullmatch, names), key=lambda n: "train" not in n.lower())
    if len(splits) > 1:
        raise InputError(
            f"{listing.where} is split into {listed(splits)}, which are no classes. Give one of "
            f"them, as {Path(listing.root or '', above, splits[0])}."
        )
    if (
        len(own := [name for name in names if FRAME_FOLDERS.fullmatch(name) or names_masks(name)])
        > 1
    ):
        raise InputError(
            f"{listing.where} holds {listed(own)}, which are no classes. For segmentation, give a "
            "folder with images/ and masks/. If they are classes, name them in --classes."
        )


def _refuse_two_levels(listing: Listing, levels: set[tuple[str, ...]]) -> None:
    """In day/cat, day/dog, night/cat, night/dog, either level could be the classes."""
    inner = [parts[1] for parts in levels if len(parts) == 2]
    if len(inner) == len(levels) and 1 < len(set(inner)) < len(inner):
        outer = sorted({parts[0] for parts in levels})
        raise InputError(
            f"{listing.where}: the classes could be {listed(outer, 4)}, or the folders inside "
            f"those, {listed(sorted(set(inner)), 4)}. Give one subfolder, or name "
            "them in --classes."
        )


def _from_list(listing: Listing, labels: list[str], classes: Sequence[str] | None) -> list[str]:
    if not all(labels):
        raise InputError(
            f"{listing.where}: {listing.names[labels.index('')]} has no label. Add one, or remove "
            "the image."
        )
    first: dict[str, str] = {}
    for name, label in zip(listing.names, labels, strict=True):
        if fold(first.setdefault(name, label)) != fold(label):
            raise InputError(
                f"{listing.where} labels {name} both '{first[name]}' and '{label}'. Keep one."
            )
    if classes is not None and _all_known(labels, classes):
        return labels
    if not all(label.isdecimal() for label in labels):
        return labels
    # Published lists number their classes in an order of their own; the folders name them.
    folders = [PurePosixPath(name).parent.name for name in listing.names]
    one_to_one = (
        len(set(zip(labels, folders, strict=True))) == len(set(labels)) == len(set(folders))
    )
    if one_to_one and (classes is None or _all_known(folders, classes)):
        return folders
    if classes is None or any(name.isdecimal() for name in classes):
        return labels
    raise InputError(
        f"{listing.where} has numbers for labels, such as {labels[0]}, and nothing says which "
        f"class each is. Put a classes.txt beside it, with lines such as `{labels[0]} "
        f"{classes[0]}`."
    )


def _from_items(data: Any, classes: Sequence[str] | None) -> list[str]:
    """Numbers without names are places among the model's outputs, as PyTorch's losses take them."""
    labels, own = labels_of(data)
    if not all(label.isdecimal() for label in labels):
        return labels
    unnamed = classes is not None and list(classes) == list(map(str, range(len(classes))))
    if own is not None and not (unnamed and classes and not _all_known(own, classes)):
        return [str(own[int(label)]) for label in labels]
    if classes is None or max(map(int, labels)) >= len(classes):
        return labels
    if _all_known(labels, classes) and any(classes[int(label)] != label for label in set(labels)):
        raise InputError(
            "The data set's labels are numbers, which could be the names of the model's classes "
            f"or their places in {listed(classes)}. Give it a list `classes` that names them."
        )
    return [classes[int(label)] for label in labels]


def _all_known(names: Sequence[str], classes: Sequence[str]) -> bool:
    return all(_index(str(name), classes) is not None for name in set(names))
