"""From what the user calls IMAGES to a list of images: a folder, a list file or a data set.

A `Listing` holds no label.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fieldfit._core.errors import InputError, listed
from fieldfit._core.output_folder import is_output_folder
from fieldfit._tables import read_text

MOST_IMAGES = 20_000_000
# A folder of masks is known by the folder of frames beside it.
MASKS_BESIDE = {"images": ("masks", "labels"), "leftImg8bit": ("gtFine", "gtCoarse")}
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")

# A path may hold spaces and commas, so it is its suffix that ends it.
_LINE = re.compile(
    rf'"?(?P<path>.+(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:[\s,;]+(?P<label>.*))?',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Listing:
    """`fetch` gives the path, the array or the Pillow image behind a name.

    `decoded` keeps the images once they are read, for a caller that uses the listing again.
    """

    where: str
    names: Sequence[str]
    fetch: Callable[[int], Any]
    root: Path | None = None  # where the names start, if they are files
    decoded: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not self.names:
            raise InputError(
                f"{self.where} holds no images. Give a folder or a list of "
                f"{listed(IMAGE_SUFFIXES)} files."
            )


def list_images(images: Any) -> Listing:
    if isinstance(images, Listing):
        return images
    if not isinstance(images, str | os.PathLike):
        return _in_memory(images)
    path = Path(images)
    if path.is_dir():
        return listing_of(path, [file.relative_to(path).as_posix() for file in image_files(path)])
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of images, or a list file.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return listing_of(path.parent, [path.name])
    entries = read_list_file(path)
    return listing_of(entries.root, entries.paths, where=path)


def listing_of(root: Path, names: Sequence[str], where: Path | None = None) -> Listing:
    return Listing(str(where or root), names, lambda index: root / names[index], root)


def image_files(root: Path) -> list[Path]:
    """Every image below `root`, less hidden files, masks and fieldfit's own outputs."""
    files = []
    for file in _walk(root):
        files.append(file)
        _check_count(len(files), root)
    return sorted(files)


def _walk(root: Path) -> Iterator[Path]:
    visited = {root.resolve()}
    for parent, folders, files in os.walk(root, followlinks=True, onerror=_refuse_unreadable):
        masks = {
            name for frames in MASKS_BESIDE if frames in folders for name in MASKS_BESIDE[frames]
        }
        wanted = []
        for name in sorted(folders):
            folder = Path(parent, name)
            unwanted = name.startswith(".") or name in {"__MACOSX", *masks}
            if not (unwanted or is_output_folder(folder) or folder.resolve() in visited):
                visited.add(folder.resolve())
                wanted.append(name)
        folders[:] = wanted
        for name in files:
            if not name.startswith(".") and name.lower().endswith(IMAGE_SUFFIXES):
                yield Path(parent, name)


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Grant access to it.")


def _check_count(count: int, where: object) -> None:
    if count > MOST_IMAGES:
        raise InputError(f"{where} holds more than {MOST_IMAGES:,} images. Give a sample of them.")


def _in_memory(images: Any) -> Listing:
    if isinstance(images, np.ndarray) and (images.dtype != np.uint8 or images.ndim not in (3, 4)):
        raise InputError(
            f"The images are a {images.dtype} array of shape {images.shape}. Give uint8 values, as "
            "N × H × W or N × H × W × C."
        )
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")):
        raise InputError(
            f"The images are a {type(images).__name__}. Give a folder, a list file, a uint8 array "
            "or a Dataset with a length."
        )
    _check_count(len(images), "The data set")
    names = [str(index) for index in range(len(images))]
    return Listing("The data set", names, lambda index: _image_of(images[index]))


def _image_of(item: Any) -> Any:
    """A Dataset's item may carry a label, which is dropped here."""
    if isinstance(item, dict) and "image" in item:
        return item["image"]
    return item[0] if isinstance(item, tuple | list) else item


@dataclass(frozen=True)
class ListFile:
    root: Path
    paths: list[str]
    labels: list[str]


def read_list_file(file: Path) -> ListFile:
    """Paths start from the list's folder, or else from the current one."""
    paths: list[str] = []
    labels: list[str] = []
    for number, raw in enumerate(read_text(file).splitlines(), start=1):
        line = raw.strip(" \t,;")
        if line.startswith("# ") or not line.strip('",;\t'):
            continue
        match = _LINE.fullmatch(line)
        if match:
            paths.append(match["path"].strip().replace("\\", "/"))
            labels.append((match["label"] or "").strip(' "'))
        elif paths:  # Lines above the first image are a title or a header.
            raise InputError(
                f"{file}, line {number}: '{line[:80]}' names no image. Write `path` or "
                "`path label` on each line."
            )
    for root in (file.parent, Path()):
        if not paths or any((root / path).exists() for path in paths[:100]):
            return ListFile(root, paths, labels)
    raise InputError(
        f"{file} lists '{paths[0]}', which is neither in {file.parent.absolute()} nor in the "
        "current folder. Move the list to where its paths start."
    )
