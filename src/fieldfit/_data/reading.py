"""One pass over a listing: each image decoded and resized, and every file accounted for."""

import hashlib
import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from fieldfit._core.errors import InputError, RunError, listed
from fieldfit._core.preprocessing import PixelRange, Preprocessing
from fieldfit._core.progress import log, track
from fieldfit._data.decoding import decode
from fieldfit._data.depth import (
    UNIT,
    Levels,
    fitting_range,
    report_range,
    signed_images,
    stray_images,
)
from fieldfit._data.fitting import Fit, fit_frame, fit_image, fit_prepared, needed_side
from fieldfit._data.formats import counted_by_kind, is_note
from fieldfit._data.listing import Listing
from fieldfit._data.rasters import UnreadableImage

_THREADS = min(8, os.cpu_count() or 1)
_IMAGES_PER_JOB = 8
_NEARLY_BLACK = 16
SHORT_DIGEST = 6  # bytes


class ReadImage(NamedTuple):
    """`place` is in the listing, `pixels` are H × W × C, and `full_size` is (height, width)."""

    place: int
    pixels: np.ndarray
    full_size: tuple[int, int]
    levels: Levels | None
    lost_a_band: bool


class Reading:
    """It keeps no pixels. `pixel_range` is the one that was given or, after the pass, found."""

    def __init__(self, listing: Listing, preprocessing: Preprocessing, fit: Fit) -> None:
        self._listing, self._preprocessing, self._fit = listing, preprocessing, fit
        self._unreadable: dict[str, UnreadableImage] = {}
        self._unranged: set[int] = set()
        self.pixel_range: PixelRange | None = preprocessing.pixel_range

    def images(self, title: str) -> Iterator[ReadImage]:
        """Those of more than 8 bits come last if they need a range, which all of them decide."""
        listing, deep, guessed = self._listing, dict[int, Levels](), self.pixel_range is None
        places, lost_bands, all_dark = range(len(listing.names)), 0, True
        results = _decode_all(listing, places, self._preprocessing, self._fit)
        for place, image in zip(places, track(results, title, len(places)), strict=True):
            if isinstance(image, UnreadableImage):
                self._unreadable[listing.names[place]] = image
                continue
            lost_bands += image.lost_a_band
            all_dark = all_dark and not image.levels and image.pixels.max() <= _NEARLY_BLACK
            if image.levels:
                deep[place] = image.levels
            if not (image.levels and guessed):
                yield image
        for unfit in (signed_images, stray_images) if guessed else ():
            for place, error in unfit(deep).items():
                self._unreadable[listing.names[place]] = error
                del deep[place]
        self._report_skipped()
        if deep:
            yield from self._settle_range(deep, title)
        _report_oddities(listing.where, lost_bands, all_dark)

    def _settle_range(self, deep: dict[int, Levels], title: str) -> Iterator[ReadImage]:
        guessed, ranged = self.pixel_range is None, deep
        if guessed and fitting_range([each for each in deep.values() if each.is_float]) == UNIT:
            # Floats from 0 to 1 need no range, whatever lies beside them.
            ranged = {place: each for place, each in deep.items() if not each.is_float} or deep
        used = self.pixel_range or fitting_range(list(ranged.values()))
        report_range(self._listing.where, list(ranged.values()), used, guessed)
        if guessed:
            self._unranged = deep.keys() - ranged.keys()
            self.pixel_range = None if used == UNIT else used
            yield from track(self.again(list(deep)), title, len(deep))

    def again(
        self, places: Sequence[int], other: Preprocessing | None = None
    ) -> Iterator[ReadImage]:
        """Images that the pass has read, as it did, or as an `other` network takes them."""
        used, fit = (self._preprocessing, self._fit) if other is None else (other, fit_image)
        for unranged, some in groupby(places, self._unranged.__contains__):
            run, ranged = (
                list(some),
                replace(used, pixel_range=None if unranged else self.pixel_range),
            )
            for place, image in zip(run, _decode_all(self._listing, run, ranged, fit), strict=True):
                if isinstance(image, UnreadableImage):
                    raise RunError(
                        f"{self._listing.where}: {self._listing.names[place]} can no longer be "
                        f"read ({image}). Leave the images as they are until the command has ended."
                    )
                yield image

    @property
    def skipped(self) -> dict[str, str]:
        """All that might have held an image and gave none, each with its reason."""
        others = (name for name in self._listing.others if not is_note(name))
        unreadable = {name: str(error) for name, error in self._unreadable.items()}
        return unreadable | dict(self._listing.left_out) | dict.fromkeys(others, "no image file")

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


def pixel_digests(listing: Listing, places: Sequence[int], used: Preprocessing) -> list[str]:
    """They are the same for the same picture in any file or array. An unreadable one has none."""
    return [
        ""
        if isinstance(image, UnreadableImage)
        else hashlib.sha256(image.pixels.tobytes()).digest()[:SHORT_DIGEST].hex()
        for image in _decode_all(
            listing, places, used, fit_frame if used.resize == "none" else fit_image
        )
    ]


def _report_oddities(where: str, lost_bands: int, all_dark: bool) -> None:
    if lost_bands:
        log.warning(
            f"{where}: in {lost_bands} of the images, the last band holds data, not transparency. "
            "It is left out, and the other bands are read as grey, or as red, green and blue."
        )
    if all_dark:
        log.warning(
            f"{where}: every image is nearly black. If they are masks, give their frames. If they "
            "have more than 8 bits, save them as TIFF or PNG."
        )


def _decode_all(
    listing: Listing, places: Sequence[int], preprocessing: Preprocessing, fit: Fit
) -> Iterator[ReadImage | UnreadableImage]:
    """The next wave is decoded while the caller works on this one."""
    fit = fit_prepared if listing.prepared and fit is fit_image else fit
    job = partial(_decode_some, preprocessing=preprocessing, fit=fit)
    wave, ready = _THREADS * _IMAGES_PER_JOB, iter(list[list[ReadImage | UnreadableImage]]())
    with ThreadPoolExecutor(_THREADS) as pool, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # of broken EXIF, and of its own limit
        for start in range(0, len(places) + wave, wave):
            # A user's Dataset need not be safe in threads, so items are fetched here.
            items = [(place, listing.fetch(place)) for place in places[start : start + wave]]
            jobs = [items[i : i + _IMAGES_PER_JOB] for i in range(0, len(items), _IMAGES_PER_JOB)]
            last, ready = ready, pool.map(job, jobs)
            for results in last:
                yield from results


def _decode_some(
    items: list[tuple[int, object]], preprocessing: Preprocessing, fit: Fit
) -> list[ReadImage | UnreadableImage]:
    channels, pixel_range = preprocessing.channels, preprocessing.pixel_range
    results: list[ReadImage | UnreadableImage] = []
    for place, item in items:
        try:
            image, size, levels, lost = decode(
                item, channels, needed_side(preprocessing), pixel_range
            )
            results.append(ReadImage(place, fit(image, preprocessing), size, levels, lost))
        except UnreadableImage as error:  # a new one, since its traceback holds the pixels
            results.append(UnreadableImage(str(error), error.way_out))
    return results
