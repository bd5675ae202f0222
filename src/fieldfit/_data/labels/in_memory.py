"""Images and labels as Python holds them: arrays, tables, data sets and their loaders."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from fieldfit._core.errors import InputError
from fieldfit._tables.reading import Table, frame_table

_IMAGE_KEYS = ("image", "img", "pixel_values", "jpg", "png")
_LABEL_KEYS = ("label", "labels", "target", "class", "fine_label", "cls")


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the library."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def as_table(images: Any) -> Table | None:
    """A DataFrame or a Series of paths."""
    if _is_a(images, "pandas", "Series"):
        images = images.to_frame("path")
    return frame_table(images, "The table") if _is_a(images, "pandas", "DataFrame") else None


def as_sequence(images: Any) -> Any:
    if isinstance(images, Image.Image):
        return [images]
    if _is_a(images, "torch.utils.data", "DataLoader"):
        rows, images = getattr(images.sampler, "indices", None), images.dataset
        if rows is not None:  # its sampler takes only some
            images = sys.modules["torch.utils.data"].Subset(images, sorted(map(int, rows)))
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        if images.dtype != np.uint8 or images.ndim not in (3, 4):
            raise InputError(
                f"The images are a {images.dtype} array of shape {images.shape}. Give uint8 "
                "values, as N × H × W or N × H × W × C."
            )
        return images[None] if images.ndim == 3 and images.shape[2] in (1, 3, 4) else images
    if isinstance(images, Mapping):
        raise InputError(f"The images have the parts {', '.join(map(str, images))}. Give one.")
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")):
        raise InputError(
            f"The images are a {type(images).__name__}. Give a folder, a list file, a uint8 array "
            "or a Dataset with a length."
        )
    return images


def _wrapped(data: Any) -> Iterator[Any]:
    """A data set, and each that it is a subset of."""
    while data is not None:
        yield data
        data = getattr(data, "dataset", None)


def is_prepared(data: Any) -> bool:
    """Whether a transform of the user's has made its images."""
    transforms = (getattr(each, "transform", None) for each in _wrapped(data))
    return any(each is not None for each in transforms) or hasattr(image_of(data[0]), "detach")


def image_of(item: Any) -> Any:
    """A data set's item may carry a label, which is dropped here."""
    if isinstance(item, Mapping):
        if (key := next((key for key in _IMAGE_KEYS if key in item), None)) is None:
            raise InputError(f"The data set's items have {', '.join(item)}. Call one 'image'.")
        image = item[key]
        if isinstance(image, Mapping):  # as Hugging Face leaves it undecoded
            return Image.open(io.BytesIO(image["bytes"])) if image["bytes"] else image["path"]
        return image
    return item[0] if isinstance(item, tuple | list) else item


def labels_of(data: Any) -> tuple[list[str], Sequence[str] | None]:
    """Each item's label, and the names that the data set has for their numbers."""
    features: Any = next(
        (each.features for each in _wrapped(data) if hasattr(each, "features")), {}
    )
    named = (
        {key: f.names for key, f in features.items() if hasattr(f, "names")}
        if isinstance(features, Mapping)
        else {}
    )
    keys, key, labels = [*(k for k in _LABEL_KEYS if k in named), *named, *_LABEL_KEYS], None, []
    for index in range(len(data)):
        item, label = data[index], None
        if isinstance(item, Mapping):
            label = item.get(key := next((key for key in keys if key in item), None))
        elif isinstance(item, tuple | list) and len(item) > 1:
            label = item[1]
        if label is None or not (
            isinstance(label, str) or (np.asarray(label).size == 1 and label >= 0)
        ):
            raise InputError(
                f"Item {index} of the data set has no single label. Give (image, label)."
            )
        labels.append(label if isinstance(label, str) else str(int(label)))
    own = (each.classes for each in _wrapped(data) if len(getattr(each, "classes", ())))
    return labels, named.get(key) or next(own, None)
