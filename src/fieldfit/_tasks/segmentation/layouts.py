"""Labelled folders for segmentation: which mask belongs to which frame, and what it means."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike
from fieldfit._core.progress import log
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.folders import (
    entries,
    frame_stem,
    frames_and_masks,
    masks_beside_frames,
    search,
)
from fieldfit._data.listing import Listing, listing_found
from fieldfit._tables.class_lists import ClassList, read_class_list
from fieldfit._tables.reading import read_text
from fieldfit._tasks.segmentation.annotation import labelme

CITYSCAPES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole",
    19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky",
    24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle",
    33: "bicycle",
}  # fmt: skip
CITYSCAPES_CLASSES = ClassList(
    tuple(CITYSCAPES.values()),
    None,
    tuple(CITYSCAPES),
    frozenset(range(256)).difference(CITYSCAPES),
)
_FRAMES, _MASKS = "leftImg8bit", "gtFine"
_GTA5_MISSIZED = frozenset(f"{number:05}" for number in range(20801, 20861))
_GTA5_FAULTY = ("15188", "17705")
# As people, CVAT, labelme, Roboflow and CamVid name it.
_CLASS_FILES = ("classes.txt", "labelmap.txt", "class_names.txt", "_classes.csv", "class_dict.csv")


@dataclass(frozen=True)
class LabelledFrames:
    task: ClassVar[str] = SEGMENTATION
    listing: Listing
    masks: Sequence[Path]
    classes: ClassList | None
    missized: frozenset[str] = frozenset()
    dropped: tuple[str, ...] = ()  # classes whose pixels are ignored
    keeps: object = None  # whatever must live for the masks' files to last
    has_a_class: ClassVar[bool] = True

    def class_names(self) -> tuple[str, ...]:
        if self.classes is None and self.masks[0].suffix == ".json":
            return labelme.class_list(self.masks).names
        if self.classes is None:
            raise InputError(
                f"{self.listing.where} has masks, but no classes.txt in it or in its parent. Write "
                "one with a class on each line, in the order of the masks' values, or give "
                "--classes."
            )
        return self.classes.names

    def part(self, places: Sequence[int]) -> "LabelledFrames":
        return replace(
            self, listing=self.listing.part(places), masks=[self.masks[place] for place in places]
        )

    def only(self, kept: Sequence[str], classes: Sequence[str]) -> "LabelledFrames":
        dropped = tuple(name for name in classes if name not in kept)
        return replace(self, classes=self.classes or ClassList(tuple(classes)), dropped=dropped)


def holds_masks(images: Any) -> bool:
    if not isinstance(images, str | os.PathLike):
        return False
    root = Path(images)
    paired = _is_cityscapes(root) or frames_and_masks(root)
    return bool(paired or _has_masks_beside(root) or _shapes_beside(root))


def refuse_parent_of_frames(images: Any) -> None:
    """Its subfolders would pass for the classes of a classifier."""
    if isinstance(images, str | os.PathLike):
        for folder in (Path(images, name) for name in entries(Path(images))[0]):
            if _is_cityscapes(folder) or frames_and_masks(folder):
                raise InputError(
                    f"{images} holds folders of frames and masks. Give one of them, as {folder}."
                )


def list_frames(
    images: Any, classes: PathLike | Sequence[str] | None = None, split: str = "train"
) -> LabelledFrames:
    """`split` is the part to take where `images` is the root of Cityscapes or of VOC."""
    if not holds_masks(images):
        name = images if isinstance(images, str | os.PathLike) else "The data set"
        raise InputError(
            f"{name} has no masks. For segmentation, give a folder that holds images/ and masks/."
        )
    root = Path(images)
    if _is_cityscapes(root):
        return _cityscapes(root, split)
    if shapes := _shapes_beside(root):
        return _labelme(root, shapes, classes or class_file(root))
    frames, masks = frames_and_masks(root) or (root, root)
    _refuse_outlines(masks)
    found, mask_of = search(frames), _masks_by_frame(masks, beside=frames == masks)
    classes = classes or class_file(root, root.absolute().parent)
    is_gta5 = classes is None and looks_like_gta5(masks, found.images)
    wanted = _voc_split(root, split)
    kept, left_out = {}, dict(found.left_out)
    for frame in found.images:
        name = frame.relative_to(frames).with_suffix("")
        if wanted is not None and name.as_posix() not in wanted:
            continue
        if is_gta5 and frame.stem in _GTA5_FAULTY:
            left_out[frame] = "known to be faulty in GTA5"
        elif name in mask_of:
            kept[frame] = mask_of[name]
        elif frames.name == "JPEGImages":  # VOC has masks for some of its frames only
            left_out[frame] = "has no mask"
        else:
            own = f"{frame.stem}_mask.png" if frames == masks else "one of the same name"
            raise InputError(f"{frame} has no mask. Put {own} in {masks}, or move it away.")
    listing = listing_found(root, replace(found, images=list(kept), masks=[], left_out=left_out))
    if is_gta5:
        log.info("Reading %s as GTA5, with Cityscapes ids.", root)
        return LabelledFrames(listing, list(kept.values()), CITYSCAPES_CLASSES, _GTA5_MISSIZED)
    own_classes = None if classes is None else read_class_list(classes)
    return LabelledFrames(listing, list(kept.values()), own_classes)


def class_file(*folders: Path) -> Path | None:
    files = (folder / name for folder in folders for name in _CLASS_FILES)
    return next((file for file in files if file.is_file()), None)


def looks_like_gta5(masks: Path, files: Sequence[Path]) -> bool:
    return masks.name == "labels" and all(re.fullmatch(r"\d{5}", file.stem) for file in files)


def _has_masks_beside(root: Path) -> bool:
    return bool(masks_beside_frames(entries(root)[1]))


def _refuse_outlines(masks: Path) -> None:
    kinds = {".txt": "YOLO's text files", ".xml": "Pascal VOC's boxes", ".json": "outlines as JSON"}
    found = search(masks)
    if not found.images and (
        kind := next(filter(None, (kinds.get(f.suffix) for f in found.others)), None)
    ):
        raise InputError(f"{masks} holds {kind}, and no masks. Export the masks as PNG files.")


def _shapes_beside(root: Path) -> list[Path]:
    return labelme.shape_files(root / name for name in entries(root)[1])


def _labelme(
    root: Path, shapes: Sequence[Path], classes: PathLike | Sequence[str] | None
) -> LabelledFrames:
    """labelme saves nothing for a frame on which nobody drew."""
    found, own = search(root), {file.with_suffix(""): file for file in shapes}
    kept = {
        frame: own[frame.with_suffix("")] for frame in found.images if frame.with_suffix("") in own
    }
    left_out = found.left_out | {
        frame: "has no mask" for frame in found.images if frame not in kept
    }
    listing = listing_found(root, replace(found, images=list(kept), left_out=left_out))
    return LabelledFrames(
        listing, list(kept.values()), None if classes is None else read_class_list(classes)
    )


def _masks_by_frame(folder: Path, beside: bool) -> dict[Path, Path]:
    """Each mask, under the relative path that its frame has, less the extension."""
    files = search(folder).images
    if beside:
        files = [folder / name for name in sorted(masks_beside_frames(entries(folder)[1]))]
    masks: dict[Path, Path] = {}
    for mask in files:
        first = masks.setdefault(mask.relative_to(folder).with_suffix(""), mask)
        if first != mask:
            raise InputError(f"{first} and {mask} are masks of one frame. Keep one of them.")
    return {name.with_name(frame_stem(name.name)): m for name, m in masks.items()} | masks


def _voc_split(root: Path, split: str) -> set[str] | None:
    file = root / "ImageSets/Segmentation" / f"{split}.txt"
    if not file.is_file():
        return None
    log.info("Reading the frames that %s lists.", file)
    return {line.strip() for line in read_text(file).splitlines()}


def _is_cityscapes(folder: Path) -> bool:
    return _FRAMES in folder.absolute().parts or _FRAMES in entries(folder)[0]


def _cityscapes(folder: Path, split: str) -> LabelledFrames:
    folder = folder / _FRAMES if (folder / _FRAMES).is_dir() else folder
    if folder.name == _FRAMES:
        folder /= split
        log.info("Reading Cityscapes from %s.", folder)
    found = search(folder)
    base = next(parent for parent in folder.absolute().parents if parent.name == _FRAMES)
    masks = []
    for frame in found.images:
        name = frame.name.replace(f"_{_FRAMES}", f"_{_MASKS}_labelIds")
        masks.append(base.with_name(_MASKS) / frame.absolute().relative_to(base).with_name(name))
        if not masks[-1].is_file():
            raise InputError(f"{frame} has no mask: {masks[-1]} is missing. Unpack {_MASKS} there.")
    return LabelledFrames(listing_found(folder, found), masks, CITYSCAPES_CLASSES)
