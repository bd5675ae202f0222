"""Every image is decoded and resized once, and kept in the order of its content."""

import copy
import hashlib
import tempfile
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fieldfit._core.errors import RunError
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.sharing import shareable_names
from fieldfit._data.blanks import contrast
from fieldfit._data.fitting import Fit, fit_image
from fieldfit._data.listing import Listing
from fieldfit._data.reading import SHORT_DIGEST, Reading
from fieldfit._data.scenes import find_scenes, thumbnail

_BYTES_IN_MEMORY = 32 * 2**20


class _Facts(NamedTuple):
    size: tuple[int, int]
    full_size: tuple[int, int]
    digest: bytes
    contrast: int


class ArrayStore:
    """Arrays by index, in memory while they are few and in a temporary file after that."""

    def __init__(self, dtype: type) -> None:
        self._dtype: np.dtype = np.dtype(dtype)
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: dict[int, tuple[int, tuple[int, ...]]] = {}
        self._end = 0

    def __setitem__(self, index: int, array: np.ndarray) -> None:
        """An index that is written again must keep its shape."""
        start, _ = self._places.setdefault(index, (self._end, array.shape))
        try:
            self._file.seek(start)
            self._file.write(array.astype(self._dtype, copy=False).tobytes())
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"Could not write the image cache in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space, or set TMPDIR to a larger disk."
            ) from error
        self._end = max(self._end, self._file.tell())

    def __getitem__(self, index: int) -> np.ndarray:
        start, shape = self._places[index]
        array = np.empty(shape, self._dtype)
        self._file.seek(start)
        self._file.readinto(array.data.cast("B"))
        return array


class ImageCache:
    """The readable images of a listing, as H × W × C arrays.

    They are ordered by a digest of their pixels. Folders and file names often hold the labels,
    and this way neither can reach the loop, not even as an order. A cache that does not `keep` the
    pixels decodes an image whenever it is asked for.
    """

    def __init__(
        self, listing: Listing, preprocessing: Preprocessing, fit: Fit, keep: bool = True
    ) -> None:
        self._store, self._listing = ArrayStore(np.uint8) if keep else None, listing
        self._reading, self._facts = Reading(listing, preprocessing, fit), dict[int, _Facts]()
        for place, pixels, full_size, *_ in self._reading.images("Reading images"):
            digest, (height, width, _) = hashlib.sha256(pixels.tobytes()).digest(), pixels.shape
            self._facts[place] = _Facts((height, width), full_size, digest, contrast(pixels))
            if self._store is not None:
                self._store[place] = pixels
        self.pixel_range, self.skipped = self._reading.pixel_range, self._reading.skipped
        self._arrange(sorted(sorted(self._facts), key=lambda place: self._facts[place].digest))

    def _arrange(self, places: list[int]) -> None:
        facts = [self._facts[place] for place in places]
        self.places = places  # in the listing
        self.names = [self._listing.names[place] for place in places]
        self.full_sizes = [each.full_size for each in facts]
        self.contrasts = [each.contrast for each in facts]
        self.digest = hashlib.sha256(b"".join(each.digest for each in facts)).hexdigest()

    def part(self, indices: Sequence[int]) -> Self:
        """These images, in this order. The pixels are shared."""
        part = copy.copy(self)
        part._arrange([self.places[index] for index in indices])  # noqa: SLF001
        return part

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> np.ndarray:
        if self._store is None:
            return self.read_again([index])[0].copy()
        return self._store[self.places[index]]

    def read_again(
        self, indices: Sequence[int], other: Preprocessing | None = None
    ) -> list[np.ndarray]:
        """From the originals, perhaps as an `other` network takes them."""
        return [
            image.pixels for image in self._reading.again([self.places[i] for i in indices], other)
        ]

    def short_digests(self) -> list[str]:
        return [self._facts[place].digest[:SHORT_DIGEST].hex() for place in self.places]

    @property
    def shown_names(self) -> list[str]:
        """For pages and records."""
        return [self._listing.shown_names[place] for place in self.places]

    @property
    def where(self) -> str:
        return self._listing.where

    @property
    def on_disk(self) -> bool:
        return self._listing.root is not None

    def scenes(self, most: int | None = None) -> np.ndarray:
        """For each of the first images, the first one of its scene."""
        count = min(len(self), most or len(self))
        order = np.argsort(self.places[:count])  # in which a burst lies together
        first = order[find_scenes(np.stack([thumbnail(self[index]) for index in order.tolist()]))]
        least = np.full(count, count)
        np.minimum.at(least, first, order)
        return least[first][order.argsort()]

    def size(self, index: int) -> tuple[int, int]:
        return self._facts[self.places[index]].size

    def listing_order(self) -> list[int]:
        """The indices in the order in which the user's images were listed."""
        return sorted(range(len(self)), key=self.places.__getitem__)

    def skipped_json(self) -> list[dict[str, str]]:
        names, reasons = shareable_names(list(self.skipped)), self.skipped.values()
        return [{"path": name, "reason": why} for name, why in zip(names, reasons, strict=True)]


def read_images(listing: Listing, preprocessing: Preprocessing, fit: Fit = fit_image) -> ImageCache:
    asked = replace(preprocessing, augment=(), scale=1.0)
    if (asked, fit) not in listing.decoded:
        cache = listing.decoded[asked, fit] = ImageCache(listing, preprocessing, fit)
        listing.decoded[replace(asked, pixel_range=cache.pixel_range), fit] = cache
    return listing.decoded[asked, fit]
