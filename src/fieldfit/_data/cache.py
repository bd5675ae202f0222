"""Every image is decoded and resized once, and kept in the order of its content."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError, listed
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.progress import log, track
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.decoding import UnreadableImage, decode
from fieldfit._data.fitting import fit_frame, fit_image, needed_side
from fieldfit._data.listing import Listing
from fieldfit._data.store import ArrayStore

_Decoded = tuple[np.ndarray, tuple[int, int]] | UnreadableImage
_THREADS = min(8, os.cpu_count() or 1)
_IMAGES_PER_JOB = 8


class ImageCache:
    """The readable images of a listing, as H × W × C arrays.

    They are ordered by a digest of their pixels. Folders and file names often hold the labels,
    and this way neither can reach the loop, not even as an order.
    """

    def __init__(self, listing: Listing, preprocessing: Preprocessing, task: str) -> None:
        self._store = ArrayStore(np.uint8)
        self.skipped: dict[str, str] = {}
        digests, sizes = {}, {}
        decoded = _decode_all(listing, preprocessing, task == SEGMENTATION)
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


def read_images(listing: Listing, preprocessing: Preprocessing, task: str) -> ImageCache:
    key = replace(preprocessing, augment=()), task
    if key not in listing.decoded:
        listing.decoded[key] = ImageCache(listing, preprocessing, task)
    return listing.decoded[key]


def _decode_all(listing: Listing, preprocessing: Preprocessing, frames: bool) -> Iterator[_Decoded]:
    job = partial(_decode_some, preprocessing=preprocessing, frames=frames)
    count, wave = len(listing.names), _THREADS * _IMAGES_PER_JOB
    with ThreadPoolExecutor(_THREADS) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we set our own limit
        for start in range(0, count, wave):
            # A user's Dataset need not be safe in threads, so items are fetched here.
            items = [listing.fetch(place) for place in range(start, min(start + wave, count))]
            jobs = [items[i : i + _IMAGES_PER_JOB] for i in range(0, len(items), _IMAGES_PER_JOB)]
            for results in pool.map(job, jobs):
                yield from results


def _decode_some(items: list[object], preprocessing: Preprocessing, frames: bool) -> list[_Decoded]:
    needed = needed_side(preprocessing)
    results: list[_Decoded] = []
    for item in items:
        try:
            image, full_size = decode(item, preprocessing.channels, needed)
            results.append(((fit_frame if frames else fit_image)(image, preprocessing), full_size))
        except UnreadableImage as error:
            results.append(error)
    return results
