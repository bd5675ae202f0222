"""Which files are images, and what to say of the others."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import PurePath

from PIL import Image

# Pillow only recognises these, or hands them to another program.
_NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_HEIC = (".heic", ".heif", ".hif")
_VIDEOS = (
    ".3gp", ".asf", ".avi", ".flv", ".h264", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg",
    ".mpg", ".mts", ".ts", ".webm", ".wmv",
)  # fmt: skip
_NOTES = (
    ".csv", ".db", ".html", ".ini", ".json", ".log", ".md", ".tsv", ".txt", ".xlsx", ".xml",
    ".xmp", ".yaml", ".yml",
)  # fmt: skip


@cache
def pillow_formats() -> tuple[str, ...]:
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_DECODED)


@cache
def image_suffixes() -> tuple[str, ...]:
    formats = {*pillow_formats(), "MPO"}  # which JPEG's reader opens
    return tuple(
        suffix for suffix, name in Image.registered_extensions().items() if name in formats
    )


def is_image(name: str) -> bool:
    return name.lower().endswith(image_suffixes())


def is_note(name: str) -> bool:
    """Text and the like, which lies beside images and cannot be one."""
    return name.lower().endswith(_NOTES)


def needs_converting(name: str) -> bool:
    return name.lower().endswith(_VIDEOS + _HEIC) and not is_image(name)


def counted_by_kind(names: Iterable[str]) -> str:
    """Sentences that count the files which are no images, and say how to make them so."""
    counts = Counter(PurePath(name).suffix.lower() for name in names)
    kinds = ", ".join(f"{n} {kind or 'without an extension'}" for kind, n in counts.most_common(12))
    text = f"Files that are not read as images: {kinds}{' and more' * (len(counts) > 12)}."
    if counts.keys() & _VIDEOS:
        text += " To get a video's frames, run: ffmpeg -i VIDEO -vf fps=1 FOLDER/%06d.png."
    if counts.keys() & _HEIC:
        text += " HEIC needs fieldfit's 'heic' extra: in a checkout, pip install '.[heic]'."
    if counts.keys() - {*_VIDEOS, *_HEIC, *_NOTES}:
        text += " Convert any that are pictures to PNG, JPEG or TIFF, with that extension."
    return text
