"""Reading true masks as class indices, and writing predicted ones."""

import colorsys
import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps

from fieldfit._core.errors import InputError, suggestion
from fieldfit._core.progress import log, track
from fieldfit._core.task import IGNORED
from fieldfit._data.cache import ArrayStore
from fieldfit._data.decoding import UnreadableImage, opened
from fieldfit._tables.class_names import Colour, match_class
from fieldfit._tasks.segmentation.layouts import LabelledFrames


class MaskCache:
    """The masks of the frames at `places`, checked, as indices into a model's `classes`."""

    def __init__(
        self,
        frames: LabelledFrames,
        places: Sequence[int],
        sizes: Sequence[tuple[int, int]],
        classes: Sequence[str],
    ) -> None:
        self._store = ArrayStore(np.uint8)
        order = _class_order(frames, classes)
        colours = frames.classes.colours if frames.classes else None
        counts, digest = np.zeros(IGNORED + 1, np.int64), hashlib.sha256()
        for index in track(range(len(places)), "Reading masks", len(places)):
            path = frames.masks[places[index]]
            values = _read(path, colours, sizes[index], path.stem in frames.missized)
            seen = np.bincount(values.ravel(), minlength=IGNORED + 1)
            strays = np.flatnonzero(seen[len(order) : IGNORED]) + len(order)
            if frames.ids is None and len(strays):
                raise _stray_value(path, strays[0], len(order))
            self._store[index] = values
            counts += seen
            digest.update(values.tobytes())
        self._to_class = np.full(IGNORED + 1, IGNORED, np.uint8)
        self._to_class[frames.ids or range(len(order))] = order
        if frames.ids is None and colours is None and counts[IGNORED] and not counts[1:-1].any():
            self._to_class[IGNORED] = _foreground(frames, order)
        self.digest = digest.hexdigest()
        self.counts = np.bincount(self._to_class, counts, IGNORED + 1)[: len(classes)]
        if not self.counts.any():
            raise InputError(f"{frames.listing.where}: every pixel is ignored. Check the masks.")

    def __getitem__(self, index: int) -> np.ndarray:
        return self._to_class[self._store[index]]


def _class_order(frames: LabelledFrames, classes: Sequence[str]) -> list[int]:
    """For each class of the masks, its index in the model."""
    order = []
    for name in frames.classes.names if frames.classes else classes:
        index = match_class(name, classes)
        if index is None:
            raise InputError(
                f"{frames.listing.where} has the class '{name}', which the model lacks. "
                f"{suggestion(name, classes)} Make its classes.txt agree with the model."
            )
        order.append(index)
    return order


def _foreground(frames: LabelledFrames, order: Sequence[int]) -> int:
    if len(order) != 2:
        raise InputError(
            f"{frames.masks[0]} and the other masks hold only 0 and 255, as binary masks do, but "
            f"there are {len(order)} classes. List two: the background, then the foreground."
        )
    log.info("The masks hold only 0 and 255, so 255 is read as the second class.")
    return order[1]


def _stray_value(path: Path, value: int, classes: int) -> InputError:
    return InputError(
        f"{path} holds the value {value}, but the classes run from 0 to {classes - 1}, and "
        f"{IGNORED} is ignored. Correct the mask or the class list; a JPEG cannot hold a mask."
    )


def _read(
    path: Path, colours: Sequence[Colour] | None, size: tuple[int, int], stretch: bool
) -> np.ndarray:
    try:
        with opened(path) as file:
            mask = ImageOps.exif_transpose(file)
    except UnreadableImage as error:
        raise InputError(f"The mask {path} cannot be read: {error}. Replace it.") from error
    if stretch:
        mask = mask.resize(size[::-1], Image.Resampling.NEAREST)
    if mask.size != size[::-1]:
        raise InputError(
            f"The mask {path} is {mask.width} × {mask.height}, but its frame is {size[1]} × "
            f"{size[0]}. Save it at the frame's size."
        )
    if mask.mode in ("RGB", "RGBA"):
        return _from_colours(path, np.asarray(mask.convert("RGB")), colours)
    if mask.mode == "P" and colours:
        # An editor may reorder a palette, so colours that are all in the table outrank indices.
        indices, known = _look_up(np.asarray(mask.convert("RGB")), colours)
        if known.all():
            return indices
    values = np.asarray(mask.convert("L") if mask.mode in ("1", "LA") else mask)
    if values.ndim != 2 or not 0 <= values.min() <= values.max() <= IGNORED:
        raise InputError(f"{path} holds the value {values.max()}. Save class indices, 0 to 255.")
    return values.astype(np.uint8)


def _from_colours(path: Path, pixels: np.ndarray, colours: Sequence[Colour] | None) -> np.ndarray:
    indices, known = _look_up(pixels, colours or ())
    if colours and known.all():
        return indices
    is_grey = (pixels == pixels[..., :1]).all(axis=2)
    if is_grey.all():
        return pixels[..., 0]
    colour = " ".join(
        map(str, pixels[~known & ~is_grey if (~known & ~is_grey).any() else ~known][0])
    )
    raise InputError(
        f"{path} holds the colour {colour}, which belongs to no class. Give each class its colour "
        "in classes.txt, as `road 128 64 128`."
    )


def _look_up(pixels: np.ndarray, colours: Sequence[Colour]) -> tuple[np.ndarray, np.ndarray]:
    """Class indices, and where they are known. Black is ignored unless a class claims it."""
    packed = pixels @ np.array([1 << 16, 1 << 8, 1])
    indices, known = np.full(packed.shape, IGNORED, np.uint8), packed == 0
    for index, (red, green, blue) in enumerate(colours):
        matches = packed == (red << 16 | green << 8 | blue)
        indices[matches] = index
        known |= matches
    return indices, known


def palette(classes: int) -> np.ndarray:
    """K × 3 colours. Hues a golden angle apart keep neighbours in the list distinct."""
    shades = [(0.55, 0.95), (0.9, 0.75), (0.75, 0.5)]
    colours = [colorsys.hsv_to_rgb((0.58 + k * 0.382) % 1, *shades[k % 3]) for k in range(classes)]
    return (np.array(colours) * 255).astype(np.uint8)


def write_mask(path: Path, labels: np.ndarray, classes: int) -> None:
    mask = Image.fromarray(labels)
    # A full palette keeps the file at 8 bits a pixel, which every reader takes as indices.
    mask.putpalette(palette(classes).tobytes().ljust(768, b"\0"))
    path.parent.mkdir(parents=True, exist_ok=True)
    mask.save(path)


def write_uncertainty(path: Path, uncertainty: np.ndarray) -> None:
    """A grey map, from black for sure to white for unsure."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((uncertainty * 255).round().astype(np.uint8)).save(path, compress_level=3)


def mask_names(frames: Sequence[str]) -> list[str]:
    """Relative PNG paths that mirror the frames', never leave their folder, and never collide."""
    paths = [
        PurePosixPath(
            *(p.replace(":", "") for p in PurePosixPath(name).parts if p not in ("/", ".."))
        )
        for name in frames
    ]
    names = [str(path.with_suffix(".png")) for path in paths]
    uses = Counter(name.casefold() for name in names)
    names = [
        n if uses[n.casefold()] == 1 else f"{p}.png" for n, p in zip(names, paths, strict=True)
    ]
    uses = Counter(name.casefold() for name in names)
    return [n if uses[n.casefold()] == 1 else f"{n[:-4]}.{i}.png" for i, n in enumerate(names)]


def read_written_map(file: Path) -> np.ndarray:
    try:
        with opened(file) as mask:
            return np.asarray(mask)
    except UnreadableImage as error:
        raise InputError(
            f"{file} cannot be read: {error}. Restore it from a copy, or run adapt again."
        ) from error
