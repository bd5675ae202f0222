"""Writing predicted masks and maps of uncertainty, and reading them back."""

import colorsys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError
from fieldfit._data.rasters import UnreadableImage, read_raster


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


def flat_names(frames: Sequence[str]) -> list[str]:
    """PNG names without folders, which an upload would lose. To CVAT, # starts a comment."""
    paths = [PurePosixPath(name) for name in mask_names(frames)]
    uses = Counter(path.name.casefold() for path in paths)
    names = (p.name if uses[p.name.casefold()] == 1 else "__".join(p.parts) for p in paths)
    return [f"_{name}" if name.startswith(("#", " ")) else name for name in names]


def read_written_map(file: Path) -> np.ndarray:
    try:
        return np.asarray(read_raster(file).pixels)
    except UnreadableImage as error:
        raise InputError(
            f"{file} cannot be read: {error}. Restore it from a copy, or run adapt again."
        ) from error
