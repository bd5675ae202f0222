"""CVAT's format "Segmentation mask 1.1": coloured masks and a labelmap.txt, in a zip file."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError, refusing
from fieldfit._tables.class_names import match_class
from fieldfit._tasks.segmentation.maps import palette

LABELMAP, MASKS = "labelmap.txt", "SegmentationClass"
UNDRAWN = "background"  # CVAT's name for all pixels that no shape covers
_MOST_BYTES = 2**30
_EXPORT = "In CVAT, export the annotations as Segmentation mask 1.1."


def write_archive(file: Path, masks: Mapping[str, np.ndarray], classes: Sequence[str]) -> None:
    """`masks` are by their frames' names, less the extension."""
    colours = palette(len(classes))
    lines = ["# label:color_rgb:parts:actions", f"{UNDRAWN}:0,0,0::"]
    if (own := match_class(UNDRAWN, classes)) is not None:
        colours[own] = 0
    for name, (red, green, blue) in zip(classes, colours.tolist(), strict=True):
        lines += [f"{name}:{red},{green},{blue}::"] * any((red, green, blue))
    with zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo has a fixed date, so the same run gives the same file.
        archive.writestr(zipfile.ZipInfo(LABELMAP), "\n".join(lines) + "\n")
        archive.writestr(zipfile.ZipInfo("ImageSets/Segmentation/default.txt"), "\n".join(masks))
        for name, labels in masks.items():
            Image.fromarray(colours[labels]).save(encoded := io.BytesIO(), "PNG")
            archive.writestr(zipfile.ZipInfo(f"{MASKS}/{name}.png"), encoded.getvalue())


def unpack(file: Path, scratch: Path) -> Path:
    """The folder in `scratch` that then holds the labelmap and the masks."""
    with refusing(f"{file} cannot be unpacked", _EXPORT), zipfile.ZipFile(file) as archive:
        parts = {each: PurePosixPath(each.filename).parts for each in archive.infolist()}
        wanted = [each for each, path in parts.items() if {LABELMAP, MASKS} & set(path)]
        if sum(each.file_size for each in wanted) > _MOST_BYTES:
            raise InputError(f"{file} holds over 1 GB of masks. Export fewer frames.")
        archive.extractall(scratch, wanted)
    found = [each.parent for each in scratch.rglob(LABELMAP) if each.with_name(MASKS).is_dir()]
    if len(found) != 1:
        raise InputError(f"{file} holds no single {LABELMAP} with {MASKS}/ beside it. {_EXPORT}")
    return found[0]
