"""A folder of true masks for some of a run's frames, and how both models fare on them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from fieldfit._check.sample import Sample
from fieldfit._core.errors import InputError, listed
from fieldfit._core.task import IGNORED
from fieldfit._data.folders import frames_and_masks, search
from fieldfit._data.listing import listing_of
from fieldfit._tables.class_lists import ClassList, read_class_list
from fieldfit._tables.labels import loose_path
from fieldfit._tasks.segmentation import layouts
from fieldfit._tasks.segmentation.maps import read_written_map
from fieldfit._tasks.segmentation.masks import MaskCache

_ADAPTED, _SOURCE = "masks", "source-masks"
_CITYSCAPES_MASK, _CITYSCAPES_FRAME = "_gtFine_labelIds", "_leftImg8bit"


def mask_folder(folder: Path, sample: Sample) -> Path:
    """`folder` itself, or its masks where it is a labelled folder."""
    if pair := frames_and_masks(folder):
        return pair[1]
    run, place = sample.folder.resolve(), folder.resolve()
    if place == run or any(place.is_relative_to(run / own) for own in (_ADAPTED, _SOURCE)):
        raise InputError(f"{folder} holds a model's own masks. Give a folder of true masks.")
    return folder


def find_masks(folder: Path, sample: Sample) -> dict[int, Path]:
    """The mask of each row of the predictions that has one.

    A mask has its frame's path, with any extension, and may leave out leading folders.
    """
    files = search(folder).images
    files = [file for file in files if file.stem.endswith(_CITYSCAPES_MASK)] or files
    if not files:
        raise InputError(f"{folder} holds no masks. Save one for each frame in to-check.csv there.")
    paths = sample.predictions["path"].tolist()
    whole, endings = defaultdict(set), defaultdict(set)
    for column in ("path", "mask"):
        for row, name in enumerate(sample.predictions[column]):
            parts = _parts(name)
            whole[parts].add(row)
            for start in range(len(parts)):
                endings[parts[start:]].add(row)
    masks: dict[int, Path] = {}
    for file in files:
        name = file.relative_to(folder).as_posix().replace(_CITYSCAPES_MASK, _CITYSCAPES_FRAME)
        rows = whole[_parts(name)] or endings[_parts(name)]
        if len(frames := sorted({paths[row] for row in rows})) != 1:
            problem = f"could be the mask of {listed(frames)}" if frames else "matches no frame"
            raise InputError(
                f"{file} {problem} of {sample.folder}. Give it the path that its frame's mask has "
                f"in {sample.folder / _ADAPTED}, or move it away."
            )
        for row in rows:
            if masks.setdefault(row, file) != file:
                raise InputError(f"{masks[row]} and {file} are masks of one frame. Keep one.")
    return masks


def score_masks(folder: Path, masks: dict[int, Path], sample: Sample) -> np.ndarray:
    """A row for each mask: its shares of pixels repaired, broken, and not ignored."""
    names, files = sample.predictions["mask"].iloc[list(masks)].tolist(), list(masks.values())
    sizes = [read_written_map(sample.folder / _ADAPTED / name).shape[:2] for name in names]
    frames = layouts.LabelledFrames(listing_of(folder, names), files, _classes(folder, files))
    truths = MaskCache(frames, range(len(files)), sizes, sample.classes, sample.reduces_labels)
    shares = []
    for index, name in enumerate(names):
        truth = truths[index]
        before, after = (
            read_written_map(sample.folder / own / name) for own in (_SOURCE, _ADAPTED)
        )
        before, after = before == truth, after == truth
        shares.append([(after > before).mean(), (after < before).mean(), (truth != IGNORED).mean()])
    return np.array(shares)


def _classes(folder: Path, files: Sequence[Path]) -> ClassList | None:
    """The masks' classes, found as for a labelled folder."""
    if files[0].stem.endswith(_CITYSCAPES_MASK):
        return layouts.CITYSCAPES_CLASSES
    above = folder.resolve().parents
    in_labelled_folder = frames_and_masks(folder.resolve().parent) is not None
    if file := layouts.class_file(folder, *above[: 2 if in_labelled_folder else 1]):
        return read_class_list(file)
    is_gta5 = in_labelled_folder and layouts.looks_like_gta5(folder, files)
    return layouts.CITYSCAPES_CLASSES if is_gta5 else None


def _parts(path: str) -> tuple[str, ...]:
    name = PurePosixPath(loose_path(path))
    return (*name.parent.parts, name.stem)
