"""An image file's pixels as they are stored. Pillow reads most, but rescales deep ones."""

import logging
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from fieldfit._core.errors import InputError, gist
from fieldfit._data.formats import pillow_formats

MOST_PIXELS = 150_000_000
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_2000_SIZE_MARKER = b"\xff\x4f\xff\x51"
_CONVERT = "Convert such files to plain RGB or grey ones."
_Deep = tuple[np.ndarray, int | None] | None  # values of over 8 bits, and their stated peak
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_WITH_A_MAIN_IMAGE = ("HEIF", "MPO", "PSD", "TIFF")  # the rest are previews, depth maps or layers
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # our own message says as much


class UnreadableImage(Exception):
    def __init__(self, cause: str, way_out: str = "Copy such files again.") -> None:
        super().__init__(cause)
        self.way_out = way_out


class Raster(NamedTuple):
    """`pixels` are an 8-bit Pillow image, or else H × W × bands of any type.

    `size` is the stored (height, width), which a JPEG's pixels may fall short of. `peak` is the
    largest possible value, where the file states one.
    """

    pixels: Image.Image | np.ndarray
    size: tuple[int, int]
    orientation: int = 1
    peak: int | None = None
    white_is_zero: bool = False
    may_be_transparent: bool = True

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.size[::-1] if self.orientation > 4 else self.size

    def upright(self, image: Image.Image) -> Image.Image:
        return turned(image, self.orientation)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else image


def orientation_of(item: Any) -> int:
    """From a photo's header alone. It is 1 for anything else."""
    with suppress(Exception), Image.open(item, formats=("JPEG", "WEBP", "TIFF")) as image:
        return _orientation(image)
    return 1


def read_raster(path: str | os.PathLike[str], least_side: int | None = None) -> Raster:
    """A JPEG is decoded no finer than `least_side` asks. The limit is checked on the header."""
    try:
        # Given a path, Pillow maps the file into memory, and then misshapes a turned TIFF.
        with Path(path).open("rb") as file:
            is_tiff = file.read(4) in _TIFF_SIGNATURES
            return _tiff(file, path) if is_tiff else _by_pillow(file, path, least_side)
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage("empty, or not an image") from error
    except (InputError, UnreadableImage, MemoryError):
        raise
    except Exception as error:  # a decoder may raise anything at a damaged file
        raise UnreadableImage(getattr(error, "strerror", None) or gist(error)) from error


def raster_of(image: Image.Image) -> Raster:
    image.load()  # which turns a TIFF upright, and drops its tag
    deep = image.mode.startswith("I") or image.mode == "F"
    pixels = np.atleast_3d(np.asarray(image)) if deep else image
    return Raster(pixels, (image.height, image.width), _orientation(image))


def _orientation(image: Image.Image) -> int:
    try:
        return _known(image.getexif().get(ExifTags.Base.Orientation))
    except Exception:  # broken EXIF leaves the pixels whole
        return 1


def _known(orientation: Any) -> int:
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _by_pillow(file: IO[bytes], path: object, least_side: int | None) -> Raster:
    image = Image.open(file, formats=pillow_formats())
    size = image.height, image.width
    _check_size(path, *size)
    if image.format not in _WITH_A_MAIN_IMAGE and getattr(image, "is_animated", False):
        raise _several("frame")
    if least_side is not None and image.format in ("JPEG", "MPO"):
        image.draft(None, (least_side, least_side))
    read_deep = _DEEP_READERS.get(image.format or "")
    deep = read_deep(image, file) if read_deep else None
    if deep is None:
        return raster_of(image)._replace(size=size)
    return Raster(np.atleast_3d(deep[0]), size, _orientation(image), peak=deep[1])


def _deep_png(image: Any, file: IO[bytes]) -> _Deep:
    if ";16" not in str(image.tile[0].args):
        return None
    import imagecodecs

    file.seek(0)
    return imagecodecs.png_decode(file.read()), None


def _deep_jpeg_2000(image: Any, file: IO[bytes]) -> _Deep:
    file.seek(0)
    content = file.read()
    bits = content[content.index(_JPEG_2000_SIZE_MARKER) + 42] % 128 + 1
    if bits <= 8:
        return None
    import imagecodecs

    values = imagecodecs.jpeg2k_decode(content)
    return values, _peak(bits, values)


def _deep_netpbm(image: Any, file: IO[bytes]) -> _Deep:
    tile, shape = image.tile[0], (image.height, image.width, len(image.getbands()))
    if tile.codec_name != "ppm" or (peak := tile.args[-1]) < 256:  # Pillow scales any other rightly
        return None
    file.seek(tile.offset)
    values = np.frombuffer(file.read(2 * math.prod(shape)), ">u2").reshape(shape)
    return values, peak if peak < 65535 else None


_DEEP_READERS = {"PNG": _deep_png, "JPEG2000": _deep_jpeg_2000, "PPM": _deep_netpbm}


def _peak(bits: int, values: np.ndarray) -> int | None:
    """16 bits often hold fewer, so that depth says nothing."""
    return 2**bits - 1 if 8 < bits < 16 and values.dtype.kind == "u" else None


def _tiff(file: IO[bytes], path: object) -> Raster:
    """Plain 8-bit pixels, a palette or another colour space are left to Pillow, to convert."""
    import tifffile

    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise UnreadableImage("cut short")
        pages: Any = (page for page in tiff.pages if not page.subfiletype & 0b101)  # nor a preview
        if (page := next(pages, None)) is None:
            raise UnreadableImage("holds a preview alone", _CONVERT)
        stacked = (tiff.imagej_metadata or {}).get("images", page.imagedepth)
        if next(pages, None) or stacked > 1:
            raise _several("page")
        size, bands, bits = (
            (page.imagelength, page.imagewidth),
            page.samplesperpixel,
            page.bitspersample,
        )
        _check_size(path, *size)
        plain = np.max(bits) <= 8 and page.dtype != np.int8
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or (
            plain and bands == (3 if page.photometric == _RGB else 1)
        ):
            try:
                image = Image.open(file, formats=["TIFF"])
            except Image.UnidentifiedImageError as error:
                raise UnreadableImage("a rare kind of TIFF", _CONVERT) from error
            image.seek(page.index)
            return raster_of(image)
        if bands > 4:
            raise UnreadableImage(
                f"has {bands} bands", "Save one band, or three as red, green and blue."
            )
        values = page.asarray(maxworkers=1)
        return Raster(
            np.atleast_3d(np.moveaxis(values, 0, -1) if page.axes[0] == "S" else values),
            size,
            _known(page.tags.valueof("Orientation")),
            peak=_peak(bits, values),
            white_is_zero=page.photometric == _WHITE_IS_ZERO,
            may_be_transparent=any(page.extrasamples),
        )


def _several(part: str) -> UnreadableImage:
    way_out = f"Save each {part} that you want as a file of its own."
    return UnreadableImage(f"holds several {part}s", way_out)


def _check_size(path: object, height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise _too_large(path)


def _too_large(path: object) -> InputError:
    return InputError(
        f"{path} has more than {MOST_PIXELS:,} pixels, the limit. Scale it down, cut it into "
        "tiles, or move it away."
    )
