"""Every image is decoded and resized once, and kept in the order of its content."""

import hashlib
import os
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError, RunError, listed
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.progress import log, track
from fieldfit._data.decoding import UnreadableImage, decode, fit_image, needed_side
from fieldfit._data.listing import Listing

_BYTES_IN_MEMORY = 32 * 2**20
Fit = Callable[[Image.Image, Preprocessing], np.ndarray]
_Decoded = tuple[np.ndarray, tuple[int, int]] | UnreadableImage
_THREADS = min(8, os.cpu_count() or 1)
_IMAGES_PER_JOB = 8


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

    def shape(self, index: int) -> tuple[int, ...]:
        return self._places[index][1]


class ImageCache:
    """The readable images of a listing, as H × W × C arrays.

    They are ordered by a digest of their pixels. Folders and file names often hold the labels,
    and this way neither can reach the loop, not even as an order.
    """

    def __init__(self, listing: Listing, preprocessing: Preprocessing, fit: Fit) -> None:
        self._store = ArrayStore(np.uint8)
        self.skipped: dict[str, str] = {}
        digests, sizes = {}, {}
        decoded = _decode_all(listing, preprocessing, fit)
        for place, result in enumerate(track(decoded, "Reading images", len(listing.names))):
            if isinstance(result, UnreadableImage):
                self.skipped[listing.names[place]] = str(result)
                continue
            self._store[place], sizes[place] = result
            digests[place] = hashlib.sha256(result[0].tobytes()).digest()
        self._report_skipped(listing)
        self.places = sorted(digests, key=digests.__getitem__)  # in the listing
        self.names = [listing.names[place] for place in self.places]
        self.full_sizes = [sizes[place] for place in self.places]
        self.digests = [digests[place] for place in self.places]
        self.digest = hashlib.sha256(b"".join(self.digests)).hexdigest()

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._store[self.places[index]]

    def size(self, index: int) -> tuple[int, int]:
        height, width, _ = self._store.shape(self.places[index])
        return height, width

    def listing_order(self) -> list[int]:
        """The indices in the order in which the user's images were listed."""
        return sorted(range(len(self)), key=self.places.__getitem__)

    def skipped_json(self) -> list[dict[str, str]]:
        return [{"path": name, "reason": reason} for name, reason in self.skipped.items()]

    def _report_skipped(self, listing: Listing) -> None:
        count, total = len(self.skipped), len(listing.names)
        examples = listed((f"{name} ({why})" for name, why in self.skipped.items()), most=3)
        if count > total / 2:
            raise InputError(
                f"{listing.where}: {count} of {total} images cannot be read: {examples}. Copy "
                "them again, or move them away."
            )
        if count:
            log.warning("Skipped %d of %d images that cannot be read: %s.", count, total, examples)


def read_images(listing: Listing, preprocessing: Preprocessing, fit: Fit = fit_image) -> ImageCache:
    key = replace(preprocessing, augment=()), fit
    if key not in listing.decoded:
        listing.decoded[key] = ImageCache(listing, preprocessing, fit)
    return listing.decoded[key]


def _decode_all(listing: Listing, preprocessing: Preprocessing, fit: Fit) -> Iterator[_Decoded]:
    job = partial(_decode_some, preprocessing=preprocessing, fit=fit)
    count, wave = len(listing.names), _THREADS * _IMAGES_PER_JOB
    with ThreadPoolExecutor(_THREADS) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we set our own limit
        for start in range(0, count, wave):
            # A user's Dataset need not be safe in threads, so items are fetched here.
            items = [listing.fetch(place) for place in range(start, min(start + wave, count))]
            jobs = [items[i : i + _IMAGES_PER_JOB] for i in range(0, len(items), _IMAGES_PER_JOB)]
            for results in pool.map(job, jobs):
                yield from results


def _decode_some(items: list[object], preprocessing: Preprocessing, fit: Fit) -> list[_Decoded]:
    needed = needed_side(preprocessing)
    results: list[_Decoded] = []
    for item in items:
        try:
            image, full_size = decode(item, preprocessing.channels, needed)
            results.append((fit(image, preprocessing), full_size))
        except UnreadableImage as error:
            results.append(error)
    return results
