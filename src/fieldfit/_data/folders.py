"""The images below a folder, less its masks, and an account of every other file."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from fieldfit._core.errors import InputError
from fieldfit._core.output_folder import is_output_folder
from fieldfit._data.formats import is_image

MOST_IMAGES = 20_000_000
# Of a mask's name, as Roboflow, ISIC and CamVid have it. Only the plainest mark one among frames.
_PLAIN_ENDING = re.compile(r"[_.-](segmentation[_-])?(mask|segmentation)$", re.IGNORECASE)
_ENDING = re.compile(
    rf"{_PLAIN_ENDING.pattern}|[_.-](masks|seg|gt|labels?|anno?|l)$", re.IGNORECASE
)
# A folder of masks is known by the folder of frames beside it. The class masks come first.
FRAME_FOLDERS = re.compile(r"images?|imgs?|img_dir|frames|jpegimages|leftimg8bit", re.IGNORECASE)
MASK_FOLDERS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"masks?|segmentationclass|gtfine",
        r"labels?|segmentationclass(png|aug)|gtcoarse",
        r"annotations?|ann|ann_dir|gt|ground[ _]?truth|segmentations?",
    )
)
_OTHER_MASK_FOLDERS = re.compile(r"segmentation\w+|(annotations)?visualization", re.IGNORECASE)


@dataclass(frozen=True)
class Found:
    """`others` are files that are no images. `left_out` gives the reason for anything else."""

    images: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)  # files, and whole folders
    left_out: dict[Path, str] = field(default_factory=dict)


def search(root: Path) -> Found:
    """Hidden files and fieldfit's own outputs are passed over."""
    found, visited = Found(), {root.resolve()}

    def note(error: OSError) -> None:
        if Path(error.filename) == root:
            raise InputError(f"{root} cannot be listed: {error.strerror}. Grant access to it.")
        found.left_out[Path(error.filename)] = f"a folder that cannot be listed: {error.strerror}"

    for parent, folders, files in os.walk(root, followlinks=True, onerror=note):
        has_frames, wanted = any(map(FRAME_FOLDERS.fullmatch, folders)), []
        for name in sorted(folders):
            folder = Path(parent, name)
            if has_frames and names_masks(name):
                found.masks.append(folder)
            elif not (_is_hidden(name) or is_output_folder(folder) or folder.resolve() in visited):
                visited.add(folder.resolve())
                wanted.append(name)
        folders[:] = wanted
        masks = masks_beside_frames(files)
        for name in (name for name in files if not _is_hidden(name)):
            kind = (
                found.masks if name in masks else found.images if is_image(name) else found.others
            )
            kind.append(Path(parent, name))
        check_count(len(found.images), root)
    found.images.sort()
    found.others.sort()
    return found


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def names_masks(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (*MASK_FOLDERS, _OTHER_MASK_FOLDERS))


def masks_beside_frames(files: Collection[str]) -> set[str]:
    """Of the names in one folder, those of the form FRAME_mask.png."""
    stems = {name: name.rpartition(".")[0] for name in files if is_image(name)}
    masks = {name: stem for name, stem in stems.items() if _PLAIN_ENDING.search(stem)}
    frames = set(stems.values()) if masks else set()
    return {name for name, stem in masks.items() if frame_stem(stem) in frames}


def frame_stem(mask_stem: str) -> str:
    return _ENDING.sub("", mask_stem)


def entries(folder: Path) -> tuple[list[str], list[str]]:
    """The names of its subfolders and of its files. It has none if it cannot be listed."""
    _, folders, files = next(os.walk(folder), ("", [], []))
    return sorted(folders), sorted(files)


def frames_and_masks(root: Path) -> tuple[Path, Path] | None:
    """The two folders in `root`, if it has them."""
    folders, _ = entries(root)
    frames = next(filter(FRAME_FOLDERS.fullmatch, folders), None)
    masks = [name for kind in MASK_FOLDERS for name in folders if kind.fullmatch(name)]
    # labelme keeps arrays in SegmentationClass, and the masks in SegmentationClassPNG.
    masks.sort(
        key=lambda name: not any(is_image(f) for _, _, own in os.walk(root / name) for f in own)
    )
    return (root / frames, root / masks[0]) if frames and masks else None


def check_count(count: int, where: object) -> None:
    if count > MOST_IMAGES:
        raise InputError(f"{where} holds more than {MOST_IMAGES:,} images. Give a sample of them.")
