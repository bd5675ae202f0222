"""A list file: `path`, or `path label`, on each line."""

import re
from dataclasses import dataclass
from pathlib import Path

from fieldfit._core.errors import InputError
from fieldfit._core.tables import read_text

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp")

# A path may hold spaces and commas, so it is its suffix that ends it.
_LINE = re.compile(
    rf'"?(?P<path>.+(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:[\s,;]+(?P<label>.*))?',
    re.IGNORECASE,
)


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
