"""Every image is decoded and resized once, and kept in the order of its content."""

import hashlib
import os
import tempfile
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fieldfit._core.errors import InputError, RunError, listed
from fieldfit._core.preprocessing import PixelRange, Preprocessing
from fieldfit._core.progress import log, track
from fieldfit._data.blanks import blank_among, contrast
from fieldfit._data.decoding import decode
from fieldfit._data.depth import UNIT, Levels, fitting_range, report_range, signed_images
from fieldfit._data.fitting import Fit, fit_image, needed_side
from fieldfit._data.formats import counted_by_kind, is_note
from fieldfit._data.listing import Listing
from fieldfit._data.rasters import UnreadableImage

_BYTES_IN_MEMORY = 32 * 2**20
_THREADS = min(8, os.cpu_count() or 1)
_IMAGES_PER_JOB = 8
_NEARLY_BLACK = 16


class _Facts(NamedTuple):
    full_size: tuple[int, int]
    digest: bytes
    levels: Levels | None
    lost_a_band: bool
    is_dark: bool
    contrast: int


_Result = tuple[np.ndarray, _Facts] | UnreadableImage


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
    and this way neither can reach the loop, not even as an order. `pixel_range` is the one that
    was given or, for images that need one, found. `blank` lists the frames that show nothing.
    """

    def __init__(self, listing: Listing, preprocessing: Preprocessing, fit: Fit) -> None:
        self._store, self._listing, self._fit = ArrayStore(np.uint8), listing, fit
        self._unreadable: dict[str, UnreadableImage] = {}
        self.pixel_range: PixelRange | None = preprocessing.pixel_range
        facts = self._read(range(len(listing.names)), preprocessing)
        for place, error in signed_images({} if self.pixel_range else _deep(facts)).items():
            self._unreadable[listing.names[place]] = error
            del facts[place]
        self._report_skipped()
        self._settle_range(facts, preprocessing)
        _report_oddities(listing.where, list(facts.values()))
        self.places = sorted(facts, key=lambda place: facts[place].digest)  # in the listing
        self.names = [listing.names[place] for place in self.places]
        self.full_sizes = [facts[place].full_size for place in self.places]
        self.blank = blank_among([facts[place].contrast for place in self.places])
        digests = (facts[place].digest for place in self.places)
        self.digest = hashlib.sha256(b"".join(digests)).hexdigest()

    def _read(self, places: Sequence[int], preprocessing: Preprocessing) -> dict[int, _Facts]:
        results, facts = _decode_all(self._listing, places, preprocessing, self._fit), {}
        for place, result in zip(
            places, track(results, "Reading images", len(places)), strict=True
        ):
            if isinstance(result, UnreadableImage):
                self._unreadable[self._listing.names[place]] = result
            else:
                self._store[place], facts[place] = result
        return facts

    def _settle_range(self, facts: dict[int, _Facts], preprocessing: Preprocessing) -> None:
        """Each image took its own range. Those that differ from the set's are read again."""
        if not (deep := _deep(facts)):
            return
        guessed = self.pixel_range is None
        if guessed and fitting_range([each for each in deep.values() if each.is_float]) == UNIT:
            # Floats from 0 to 1 need no range, whatever lies beside them.
            deep = {place: each for place, each in deep.items() if not each.is_float} or deep
        used = self.pixel_range or fitting_range(list(deep.values()))
        if guessed and used != UNIT:
            self.pixel_range = used
            again = [place for place, each in deep.items() if fitting_range([each]) != used]
            facts |= self._read(again, replace(preprocessing, pixel_range=used))
        report_range(self._listing.where, list(deep.values()), used, guessed)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._store[self.places[index]]

    def read_again(self, indices: Sequence[int], other: Preprocessing) -> list[np.ndarray]:
        """From the originals, for another network. Nothing is kept."""
        places, other = (
            [self.places[i] for i in indices],
            replace(other, pixel_range=self.pixel_range),
        )
        images = []
        for place, result in zip(
            places, _decode_all(self._listing, places, other, fit_image), strict=True
        ):
            if isinstance(result, UnreadableImage):
                raise RunError(
                    f"{self._listing.where}: {self._listing.names[place]} can no longer be read "
                    f"({result}). Leave the images as they are until the run has ended."
                )
            images.append(result[0])
        return images

    def size(self, index: int) -> tuple[int, int]:
        height, width, _ = self._store.shape(self.places[index])
        return height, width

    def listing_order(self) -> list[int]:
        """The indices in the order in which the user's images were listed."""
        return sorted(range(len(self)), key=self.places.__getitem__)

    @property
    def skipped(self) -> dict[str, str]:
        """All that might have held an image and gave none, each with its reason."""
        others = (name for name in self._listing.others if not is_note(name))
        unreadable = {name: str(error) for name, error in self._unreadable.items()}
        return unreadable | dict(self._listing.left_out) | dict.fromkeys(others, "no image file")

    def skipped_json(self) -> list[dict[str, str]]:
        return [{"path": name, "reason": reason} for name, reason in self.skipped.items()]

    def _report_skipped(self) -> None:
        listing, count, by_cause = self._listing, len(self._unreadable), defaultdict(list)
        for name, error in self._unreadable.items():
            by_cause[str(error)].append(name)
        causes = sorted(by_cause, key=lambda cause: -len(by_cause[cause]))[:3]
        examples = "; ".join(f"{listed(by_cause[cause], most=2)} ({cause})" for cause in causes)
        ways_out = dict.fromkeys(self._unreadable[by_cause[cause][0]].way_out for cause in causes)
        share, text = f"{count} of {len(listing.names)} images", f"{examples}. {' '.join(ways_out)}"
        if count > len(listing.names) / 2:
            raise InputError(f"{listing.where}: {share} cannot be read: {text}")
        if count:
            log.warning(f"Skipped {share} that cannot be read: {text}")
        if listing.left_out:
            log.warning(f"{listing.where}: left out {listing.why_left_out()}.")
        if listing.masks:
            log.info(f"{listing.where}: passed over the masks in {listed(listing.masks, most=3)}.")
        if listing.others:
            say = log.info if all(map(is_note, listing.others)) else log.warning
            say(f"{listing.where}: {counted_by_kind(listing.others)}")


def _deep(facts: dict[int, _Facts]) -> dict[int, Levels]:
    return {place: each.levels for place, each in facts.items() if each.levels}


def _report_oddities(where: str, images: Sequence[_Facts]) -> None:
    if count := sum(each.lost_a_band for each in images):
        log.warning(
            f"{where}: in {count} of the images, the last band holds data, not transparency. It is "
            "left out, and the other bands are read as grey, or as red, green and blue."
        )
    if all(each.is_dark and not each.levels for each in images):
        log.warning(
            f"{where}: every image is nearly black. If they are masks, give their frames. If they "
            "have more than 8 bits, save them as TIFF or PNG."
        )


def read_images(listing: Listing, preprocessing: Preprocessing, fit: Fit = fit_image) -> ImageCache:
    asked = replace(preprocessing, augment=())
    if (asked, fit) not in listing.decoded:
        cache = listing.decoded[asked, fit] = ImageCache(listing, preprocessing, fit)
        listing.decoded[replace(asked, pixel_range=cache.pixel_range), fit] = cache
    return listing.decoded[asked, fit]


def _decode_all(
    listing: Listing, places: Sequence[int], preprocessing: Preprocessing, fit: Fit
) -> Iterator[_Result]:
    job = partial(_decode_some, preprocessing=preprocessing, fit=fit)
    wave = _THREADS * _IMAGES_PER_JOB
    with ThreadPoolExecutor(_THREADS) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # of broken EXIF, and of its own limit
        for start in range(0, len(places), wave):
            # A user's Dataset need not be safe in threads, so items are fetched here.
            items = [listing.fetch(place) for place in places[start : start + wave]]
            jobs = [items[i : i + _IMAGES_PER_JOB] for i in range(0, len(items), _IMAGES_PER_JOB)]
            for results in pool.map(job, jobs):
                yield from results


def _decode_some(items: list[object], preprocessing: Preprocessing, fit: Fit) -> list[_Result]:
    channels, pixel_range = preprocessing.channels, preprocessing.pixel_range
    results: list[_Result] = []
    for item in items:
        try:
            image, size, levels, lost = decode(
                item, channels, needed_side(preprocessing), pixel_range
            )
            pixels = fit(image, preprocessing)
        except UnreadableImage as error:  # a new one, since its traceback holds the pixels
            results.append(UnreadableImage(str(error), error.way_out))
            continue
        digest, is_dark = hashlib.sha256(pixels.tobytes()).digest(), pixels.max() <= _NEARLY_BLACK
        results.append((pixels, _Facts(size, digest, levels, lost, is_dark, contrast(pixels))))
    return results
