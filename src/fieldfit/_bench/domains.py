"""Reading each data set as it is distributed. A reader gives None where its files are missing."""

from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from fieldfit._core.errors import InputError
from fieldfit._data.listing import list_images, listing_of
from fieldfit._tables import read_text
from fieldfit._tasks.classification.labels import LabelledImages, list_labelled
from fieldfit._tasks.segmentation.layouts import LabelledFrames, holds_masks, list_frames

# A segmenter's domain stays a folder, which `train` and `adapt` read for themselves.
Dataset = LabelledImages | Path
Cut = Dataset | LabelledFrames  # or some of its frames
Reader = Callable[[Path, str], Dataset | None]
_DIGITS = tuple("0123456789")
_SHARED_WITH_CALTECH = (
    *("back_pack", "bike", "calculator", "headphones", "keyboard"),
    *("laptop_computer", "monitor", "mouse", "mug", "projector"),
)
_UNKNOWN_CLASSES = 11
DEMO_DIGITS = "scikit-learn's digits"


def _below(data: Path, name: str) -> Iterator[Path]:
    """`--data` may be the data set's own folder, or one or two levels above it."""
    for depth in range(3):
        yield from sorted(data.glob("*/" * depth + name))


def folder(data: Path, name: str) -> Path | None:
    return next((path for path in _below(data, name) if path.is_dir()), None)


def class_folders(data: Path, name: str) -> LabelledImages | None:
    found = folder(data, name)
    return None if found is None else list_labelled(found, None)


def open_set_office(data: Path, name: str) -> LabelledImages | None:
    """`name` is a domain and a part of its classes, as `amazon/shared` or `amazon/unknown`.

    The split is that of Saito, Yamamoto, Ushiku and Harada (2018).
    """
    domain, part = name.split("/")
    if (whole := class_folders(data, domain)) is None:
        return None
    others = [each for each in whole.classes if each not in _SHARED_WITH_CALTECH]
    if len(whole.classes) - len(others) < len(_SHARED_WITH_CALTECH) or not others:
        raise InputError(f"{whole.listing.where} lacks classes of Office-31. Unpack it again.")
    kept = _SHARED_WITH_CALTECH if part == "shared" else others[-_UNKNOWN_CLASSES:]
    return whole.only(kept, whole.classes)


def stress_domain(data: Path, name: str) -> LabelledImages | None:
    if name != DEMO_DIGITS:
        return class_folders(data, name)
    from fieldfit._data.demo_digits import clean_digits

    images, labels = clean_digits()
    return LabelledImages(list_images(images), labels, _DIGITS)


def pair_side(data: Path, name: str) -> Dataset:
    """`name` leads from `data` to a pair's `source`, `target` or `target-unknown`."""
    if holds_masks(data / name):
        list_frames(data / name)  # so that a missing mask is refused before any training
        return data / name
    if name.lower().endswith("target-unknown"):
        listing = list_images(data / name)
        return LabelledImages(listing, np.zeros(len(listing.names), int), ("unknown",))
    return list_labelled(data / name, None, may_be_one_class=name.lower().endswith("target"))


def domainnet_list(data: Path, name: str) -> LabelledImages | None:
    """The list's paths start with the domain's folder, and its class numbers are not used."""
    file = next(_below(data, f"{name}_mini.txt"), None)
    if file is None:
        return None
    paths = [line.rpartition(" ")[0] for line in read_text(file).splitlines() if line.strip()]
    domains = _below(data, name.partition("_")[0])
    root = next((each.parent for each in domains if (each.parent / paths[0]).is_file()), None)
    if root is None:
        return None
    if absent := next((path for path in paths if not (root / path).is_file()), None):
        raise InputError(f"{file} lists {absent}, which {root} lacks. Unpack the domain again.")
    classes, labels = np.unique([PurePosixPath(p).parent.name for p in paths], return_inverse=True)
    return LabelledImages(listing_of(root, paths, file), labels, tuple(classes.tolist()))


def torchvision_digits(data: Path, name: str) -> LabelledImages | None:
    """`name` is a data set and a split, as `usps/train`."""
    from torchvision.datasets import MNIST, SVHN, USPS

    kind, split = name.split("/")
    usps = "usps.bz2" if split == "train" else "usps.t.bz2"
    marker = {"mnist": "MNIST", "usps": usps, "svhn": f"{split}_32x32.mat"}[kind]
    for root in (path.parent for path in _below(data, marker)):
        try:
            if kind == "svhn":
                svhn = SVHN(root, split)
                images, labels = svhn.data.transpose(0, 2, 3, 1), svhn.labels
            else:
                digits = (MNIST if kind == "mnist" else USPS)(root, train=split == "train")
                images, labels = digits.data, digits.targets
        except RuntimeError:  # torchvision's word for missing or damaged files
            continue
        return LabelledImages(list_images(np.asarray(images)), np.asarray(labels), _DIGITS)
    return None
