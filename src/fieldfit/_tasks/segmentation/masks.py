"""Reading true masks as class indices."""

import hashlib
from collections import Counter
from collections.abc import Container, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError, listed, suggestion
from fieldfit._core.progress import log, track
from fieldfit._core.task import IGNORED
from fieldfit._data.cache import ArrayStore
from fieldfit._data.rasters import turned
from fieldfit._tables.class_lists import ClassList
from fieldfit._tables.class_names import match_class
from fieldfit._tasks.segmentation.annotation import labelme
from fieldfit._tasks.segmentation.annotation.mask_files import read_mask, sharpened, turns_of_masks
from fieldfit._tasks.segmentation.layouts import LabelledFrames
from fieldfit._tasks.segmentation.shades import Census, Legend, Shade, interpret

_CODES = 256


class Numbering(NamedTuple):
    """A model's classes. `from_one` says that it learnt from masks in which 0 is unlabelled.

    A `renumbered` one has other outputs than the masks that it learnt from.
    """

    classes: Sequence[str]
    from_one: bool = False
    renumbered: bool = False


class MaskCache:
    """The masks of the frames at `places`, checked, as indices into a model's classes.

    A cache that does not `keep` the masks reads one whenever it is asked for. With the `photos`
    themselves, masks follow their EXIF orientation where they need to.
    """

    def __init__(
        self,
        frames: LabelledFrames,
        places: Sequence[int],
        sizes: Sequence[tuple[int, int]],
        numbering: Numbering,
        keep: bool = True,
        photos: Sequence[Any] = (),
    ) -> None:
        (classes, from_one, renumbered), where = numbering, frames.listing.where
        self._paths, self._sizes = [frames.masks[place] for place in places], sizes
        if renumbered and frames.classes is None and self._paths[0].suffix != ".json":
            raise InputError(
                f"The model was cut to --only-classes, so the values in the masks of {where} may "
                "not be its own. List their classes, in the order of the values, in a classes.txt "
                "beside them."
            )
        own = frames.classes or ClassList(tuple(classes))
        if from_one := from_one and own.values is None:
            own = _counted_from_one(own, [*classes, *frames.dropped])
        self._store, self._legends, census = ArrayStore(np.uint8) if keep else None, [], Census()
        self._own, self._missized = own, frames.missized
        self._turns = dict(enumerate(turns_of_masks(photos, self._image, self._paths)))
        for index in track(range(len(places)), "Reading masks", len(places)):
            codes, legend, pixels = self._decoded(index)
            self._legends.append(census.add(self._paths[index], legend, pixels))
            if self._store is not None:
                self._store[index] = codes
        if from_one and any(shade.kind != "colour" for shade in census.pixels):
            log.info(
                f"{where}: the model's processor has do_reduce_labels, so the mask value 0 is "
                f"ignored and 1 is '{own.names[0]}'. If not, number the classes in classes.txt, as "
                f"`0 {own.names[0]}`."
            )
        meanings = interpret(census, own)
        self._values = {shade: meaning.value for shade, meaning in meanings.items()}
        used = {meaning.place for meaning in meanings.values()}
        order = _class_order(own, used, classes, frames)
        self._classes = {shade: order.get(each.place, IGNORED) for shade, each in meanings.items()}
        counts: Counter[int] = Counter()
        for shade, count in census.pixels.items():
            counts[self._classes[shade]] += count
        self.counts = np.array([counts[k] for k in range(len(classes))])
        _report_pixels(where, {classes[k]: counts[k] for k in order.values()}, counts[IGNORED])

    def __getitem__(self, index: int) -> np.ndarray:
        return self._translated(index, self._classes)

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for index in range(len(self._legends)):
            digest.update(self._translated(index, self._values).tobytes())
        return digest.hexdigest()

    def _translated(self, index: int, numbers: dict[Shade, int]) -> np.ndarray:
        table = np.zeros(_CODES, np.uint8)
        for code, shade in self._legends[index]:
            table[code] = numbers[shade]
        return table[self._decoded(index)[0] if self._store is None else self._store[index]]

    def _decoded(self, index: int) -> tuple[np.ndarray, Legend, list[int]]:
        path, (height, width) = self._paths[index], self._sizes[index]
        mask = turned(self._image(index), self._turns.get(index, 1))
        if path.stem in self._missized:
            mask = mask.resize((width, height), Image.Resampling.NEAREST)
        if mask.size != (width, height):
            way_out = "Save it at the frame's size."
            if mask.size == (height, width):
                way_out = "If the frame is turned by its EXIF orientation, turn the mask likewise."
            raise InputError(
                f"The mask {path} is {mask.width} × {mask.height}, but its frame is {width} × "
                f"{height}. {way_out}"
            )
        return _coded(mask, path)

    def _image(self, index: int) -> Image.Image:
        if (path := self._paths[index]).suffix == ".json":
            return labelme.read_mask(path, self._own, self._sizes[index])
        binary = len(self._own.names) == 2 and not self._own.ignored
        return sharpened(read_mask(path)) if binary else read_mask(path)


def _counted_from_one(own: ClassList, classes: Sequence[str]) -> ClassList:
    """The list may name the unlabelled value first."""
    first = int(match_class(own.names[0], classes) is None)
    names = own.names[first:]
    values = tuple(range(1, len(names) + 1))
    return ClassList(names, own.colours and own.colours[first:], values, frozenset({0}))


def _class_order(
    own: ClassList, used: Container[int | None], classes: Sequence[str], frames: LabelledFrames
) -> dict[int | None, int]:
    """From places in the masks' list to the model's indices. A class without pixels needs none."""
    order: dict[int | None, int] = {}
    for place, name in enumerate(own.names):
        if (index := match_class(name, classes)) is not None:
            order[place] = index
        elif place in used and match_class(name, frames.dropped) is None:
            raise InputError(
                f"{frames.listing.where} has the class '{name}', which the model lacks. "
                f"{suggestion(name, classes)} Make its classes.txt agree with the model."
            )
    return order


def _report_pixels(where: str, counts: dict[str, int], ignored: int) -> None:
    if not any(counts.values()):
        raise InputError(f"{where}: every pixel is ignored. Check the masks.")
    each = listed((f"{name} {count:,}" for name, count in counts.items()), most=IGNORED)
    log.info(f"Pixels in the masks of {where}: {each}; {ignored:,} are ignored.")
    if absent := [name for name, count in counts.items() if not count]:
        log.warning(
            f"{where}: no mask has a pixel of {listed(absent)}. If some should, check the order, "
            "the numbers and the colours of the classes."
        )


def _coded(mask: Image.Image, path: Path) -> tuple[np.ndarray, Legend, list[int]]:
    """A byte for each pixel, the shade behind each byte that is used, and its count of pixels."""
    if mask.mode in ("1", "L", "LA", "P"):
        palette = np.zeros(3 * _CODES, int) if mask.mode == "P" else np.arange(_CODES).repeat(3)
        own = mask.getpalette() or []
        palette[: len(own)] = own
        kind, colours = "palette" if mask.mode == "P" else "grey", palette.reshape(-1, 3)
        codes = np.asarray(mask if mask.mode == "P" else mask.convert("L"))
    else:
        mask = mask.convert("RGB")
        if (used := mask.getcolors(_CODES)) is None:
            raise InputError(
                f"{path} holds more than {_CODES} colours. Save masks as PNG, without smoothing."
            )
        kind, colours = "colour", np.array(sorted(colour for _, colour in used))
        weights = np.array([1 << 16, 1 << 8, 1])
        codes = np.searchsorted(colours @ weights, np.asarray(mask) @ weights)
    pixels = np.bincount(codes.ravel())
    legend = tuple(
        (code, Shade(kind, tuple(colours[code].tolist()), code if kind == "palette" else None))
        for code in np.flatnonzero(pixels).tolist()
    )
    return codes, legend, pixels[pixels > 0].tolist()
