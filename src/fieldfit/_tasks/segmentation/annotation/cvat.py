"""CVAT's format "Segmentation mask 1.1": coloured masks and a labelmap.txt, in a zip file."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError, refusing
from fieldfit._tasks.segmentation.maps import palette

LABELMAP, MASKS = "labelmap.txt", "SegmentationClass"
UNDRAWN = "background"  # CVAT's name for all pixels that no shape covers
_MOST_BYTES = 2**30
_EXPORT = "In CVAT, export the annotations as Segmentation mask 1.1."


def write_archive(file: Path, masks: Mapping[str, np.ndarray], classes: Sequence[str]) -> None:
    """`masks` are by their frames' names, less the extension."""
    colours = palette(len(classes))
    colours[[name == UNDRAWN for name in classes]] = 0  # CVAT knows no other spelling
    named = {UNDRAWN: [0, 0, 0]} | dict(zip(classes, colours.tolist(), strict=True))
    lines = ["# label:color_rgb:parts:actions"]
    lines += [f"{name}:{red},{green},{blue}::" for name, (red, green, blue) in named.items()]
    meta = {"label_map": dict(enumerate(named)), "segmentation_colors": list(named.values())}
    with zipfile.ZipFile(file, "w") as archive:
        # A ZipInfo has a fixed date, so the same run gives the same file.
        archive.writestr(zipfile.ZipInfo(LABELMAP), "\n".join(lines) + "\n")
        # CVAT prefers this one, in which a name may hold a colon or start with #.
        archive.writestr(zipfile.ZipInfo("dataset_meta.json"), json.dumps(meta))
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
