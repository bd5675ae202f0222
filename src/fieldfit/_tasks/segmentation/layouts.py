"""Labelled folders for segmentation: which mask belongs to which frame, and what it means."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike
from fieldfit._core.progress import log
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.listing import MASKS_BESIDE, Listing, image_files, listing_of
from fieldfit._tables.class_names import ClassList, read_class_list

CITYSCAPES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole",
    19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky",
    24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle",
    33: "bicycle",
}  # fmt: skip
_CITYSCAPES_CLASSES = ClassList(tuple(CITYSCAPES.values()))
_FRAMES, _MASKS = "leftImg8bit", "gtFine"
_GTA5_MISSIZED = frozenset(f"{number:05}" for number in range(20801, 20861))


@dataclass(frozen=True)
class LabelledFrames:
    """With `ids`, a mask holds those values for the classes, and all others are ignored."""

    task: ClassVar[str] = SEGMENTATION
    listing: Listing
    masks: Sequence[Path]
    classes: ClassList | None
    ids: Sequence[int] | None = None
    missized: frozenset[str] = frozenset()

    def class_names(self) -> tuple[str, ...]:
        if self.classes is None:
            raise InputError(
                f"{self.listing.where} has masks, but no classes.txt in it or in its parent. Write "
                "one with a class on each line, in the order of the masks' values, or give "
                "--classes."
            )
        return self.classes.names


def holds_masks(images: Any) -> bool:
    if not isinstance(images, str | os.PathLike):
        return False
    return _is_cityscapes(Path(images)) or _mask_folder(Path(images)) is not None


def refuse_parent_of_frames(images: Any) -> None:
    """Its subfolders would pass for the classes of a classifier."""
    if isinstance(images, str | os.PathLike):
        for folder in sorted(Path(images).glob("*/")):
            if holds_masks(folder):
                raise InputError(
                    f"{images} holds folders of frames and masks. Give one of them, as {folder}."
                )


def list_frames(
    images: Any, classes: PathLike | Sequence[str] | None = None, split: str = "train"
) -> LabelledFrames:
    """`split` is the part to take where `images` is the root of Cityscapes."""
    if not holds_masks(images):
        name = images if isinstance(images, str | os.PathLike) else "The data set"
        raise InputError(
            f"{name} has no masks. For segmentation, give a folder that holds images/ and masks/."
        )
    root = Path(images)
    if _is_cityscapes(root):
        return _cityscapes(root, split)
    mask_folder = _mask_folder(root)
    assert mask_folder is not None
    frames = image_files(root / "images")
    listing = listing_of(root, [frame.relative_to(root).as_posix() for frame in frames])
    masks = pair_masks([frame.relative_to(root / "images") for frame in frames], mask_folder)
    for frame, mask in zip(frames, masks, strict=True):
        if mask is None:
            raise InputError(
                f"{frame} has no mask. Put one of the same name in {mask_folder}, or move it away."
            )
    found = [mask for mask in masks if mask is not None]
    beside = [folder / "classes.txt" for folder in (root, root.absolute().parent)]
    classes = classes or next((file for file in beside if file.is_file()), None)
    numbered = all(re.fullmatch(r"\d{5}", frame.stem) for frame in frames)
    if classes is None and mask_folder.name == "labels" and numbered:
        log.info("Reading %s as GTA5, with Cityscapes ids.", root)
        return LabelledFrames(listing, found, _CITYSCAPES_CLASSES, list(CITYSCAPES), _GTA5_MISSIZED)
    return LabelledFrames(listing, found, None if classes is None else read_class_list(classes))


def pair_masks(frames: Sequence[Path], folder: Path) -> list[Path | None]:
    """The mask in `folder` with each frame's relative path, whatever its extension."""
    by_stem: dict[Path, Path] = {}
    for mask in image_files(folder):
        first = by_stem.setdefault(mask.relative_to(folder).with_suffix(""), mask)
        if first != mask:
            raise InputError(f"{first} and {mask} are masks of one frame. Keep one of them.")
    return [by_stem.get(frame.with_suffix("")) for frame in frames]


def _mask_folder(root: Path) -> Path | None:
    folders = [root / name for name in MASKS_BESIDE["images"] if (root / name).is_dir()]
    return folders[0] if folders and (root / "images").is_dir() else None


def _is_cityscapes(folder: Path) -> bool:
    return _FRAMES in folder.absolute().parts or (folder / _FRAMES).is_dir()


def _cityscapes(folder: Path, split: str) -> LabelledFrames:
    folder = folder / _FRAMES if (folder / _FRAMES).is_dir() else folder
    if folder.name == _FRAMES:
        folder /= split
        log.info("Reading Cityscapes from %s.", folder)
    frames = image_files(folder)
    base = next(parent for parent in folder.absolute().parents if parent.name == _FRAMES)
    masks = []
    for frame in frames:
        name = frame.name.replace(f"_{_FRAMES}", f"_{_MASKS}_labelIds")
        masks.append(base.with_name(_MASKS) / frame.absolute().relative_to(base).with_name(name))
        if not masks[-1].is_file():
            raise InputError(f"{frame} has no mask: {masks[-1]} is missing. Unpack {_MASKS} there.")
    listing = listing_of(folder, [frame.relative_to(folder).as_posix() for frame in frames])
    return LabelledFrames(listing, masks, _CITYSCAPES_CLASSES, list(CITYSCAPES))
