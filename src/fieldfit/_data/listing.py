"""From what the user calls IMAGES to a list of images: a folder, a list file or a data set.

A `Listing` holds no label.
"""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fieldfit._core.errors import InputError, listed
from fieldfit._core.sharing import shareable_names
from fieldfit._data.folders import Found, check_count, search
from fieldfit._data.formats import counted_by_kind, is_image, needs_converting
from fieldfit._data.labels.files import entries_of, read_list_file
from fieldfit._data.labels.in_memory import as_sequence, as_table, image_of, is_prepared


@dataclass(frozen=True)
class Listing:
    """`fetch` gives the path, the array or the Pillow image behind a name.

    `others`, `masks` and `left_out` account for all else that was found. `decoded` keeps the
    images once they are read, for a caller that uses the listing again.
    """

    where: str
    names: Sequence[str]
    fetch: Callable[[int], Any]
    root: Path | None = None  # where the names start, if they are files
    others: Sequence[str] = ()
    masks: Sequence[str] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    prepared: bool = False  # by the user's own transform
    decoded: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.names:
            way_out = "Give a folder or a list of image files, such as JPEG, PNG or TIFF."
            parts = [counted_by_kind(self.others) if self.others else way_out]
            parts += [f"It leaves out {self.why_left_out()}."] * bool(self.left_out)
            raise InputError(f"{self.where} holds no images. {' '.join(parts)}")

    def part(self, places: Sequence[int]) -> "Listing":
        names = [self.names[place] for place in places]
        return replace(self, names=names, fetch=lambda index: self.fetch(places[index]), decoded={})

    @cached_property
    def shown_names(self) -> list[str]:
        """For pages and records."""
        return shareable_names(self.names)

    def digest(self, place: int) -> str:
        """Of an image's content, since its name may be changed or used again."""
        image = self.fetch(place)
        with suppress(OSError):  # the reader reports it
            is_file = isinstance(image, str | os.PathLike)
            content = Path(image).read_bytes() if is_file else np.asarray(image).tobytes()
            return hashlib.sha256(content).hexdigest()[:16]
        return ""

    def why_left_out(self) -> str:
        return listed((f"{name} ({why})" for name, why in self.left_out.items()), most=3)


def random_places(names: Sequence[str]) -> list[int]:
    """In the order of the names' digests, so that any start is a sample that can be drawn again."""
    digests = [hashlib.sha256(name.encode(errors="surrogatepass")).digest()[:8] for name in names]
    return sorted(range(len(names)), key=digests.__getitem__)


def list_images(images: Any) -> Listing:
    if isinstance(images, Listing):
        return images
    if not isinstance(images, str | os.PathLike):
        return _in_memory(images)
    path = Path(images)
    if path.is_dir():
        return listing_found(path, search(path))
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, or a list file.")
    if is_image(path.name):
        return listing_of(path.parent, [path.name])
    if needs_converting(path.name):
        return listing_of(path.parent, [], path, others=[path.name])
    entries = read_list_file(path)
    return listing_of(entries.root, entries.paths, where=path)


def listing_of(
    root: Path, names: Sequence[str], where: object = None, **passed_over: Any
) -> Listing:
    return Listing(
        str(where or root), names, lambda index: root / names[index], root, **passed_over
    )


def listing_found(root: Path, found: Found) -> Listing:
    def name(path: Path) -> str:
        return path.relative_to(root).as_posix()

    left_out = {name(path): why for path, why in found.left_out.items()}
    images, others, masks = (
        list(map(name, each)) for each in (found.images, found.others, found.masks)
    )
    return listing_of(root, images, others=others, masks=masks, left_out=left_out)


def _in_memory(images: Any) -> Listing:
    if (table := as_table(images)) is not None:
        paths = entries_of(table).paths
        return listing_of(Path(), paths, table.source)
    data = as_sequence(images)
    check_count(len(data), "The data set")
    names = [str(index) for index in range(len(data))]
    prepared = bool(names) and is_prepared(data)
    return Listing("The data set", names, lambda index: image_of(data[index]), prepared=prepared)
