"""How an image file becomes a network's input. It is saved with the weights."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, get_args

from annotated_types import Ge, Gt, Interval

from fieldfit._core.errors import InputError, suggestion

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
RESIZES = ("squash", "crop", "margin", "none")
SIDES = range(8, 4097)
Interpolation = Literal["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"]
_Augmentation = Literal["crop", "flip", "shift", "rotate", "zoom"]
AUGMENTATIONS = get_args(_Augmentation)
_Positive = Annotated[int, Gt(0)]
_Size = tuple[_Positive, _Positive]
PixelRange = tuple[float, float]


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `size / crop_share`, cut `size` from the centre, scale to 0..1, standardise.

    `squash` resizes both sides, `crop` resizes the shorter one and keeps the proportions, and
    `none` leaves a segmenter's frames as they are. Sizes are (height, width).
    """

    __pydantic_config__: ClassVar = {"extra": "forbid", "allow_inf_nan": False}

    size: _Size = (224, 224)
    resize: Literal["squash", "crop", "none"] = "squash"
    crop_share: Annotated[float, Interval(gt=0, le=1)] = 1.0
    interpolation: Interpolation = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[Annotated[float, Ge(1e-12)], ...] = IMAGENET_STD
    # transformers rounds the crop's offset down, where torchvision and timm round it to even.
    rounds_down: bool = False
    # Only a model's trainer knows whether its classes survive a mirror, so none is assumed.
    augment: tuple[_Augmentation, ...] = ("crop",)
    # Segmenters only: the training crop, and the number that an input's sides must divide by.
    window: _Size = (256, 256)
    side_multiple: _Positive = 1
    # Segmenters only: the factor by which frames are resized after all else.
    scale: Annotated[float, Interval(ge=1 / 16, le=16)] = 1.0
    # Black and white in files of more than 8 bits. None leaves them to each set of images.
    pixel_range: PixelRange | None = None

    def __post_init__(self) -> None:
        if self.pixel_range and self.pixel_range[0] >= self.pixel_range[1]:
            raise ValueError("pixel_range must run from a lower value to a higher one")

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def margin(self) -> tuple[int, int]:
        """Pixels on each side that the centre crop drops, and that random crops may use."""
        height, width = ((math.floor(side / self.crop_share) - side) // 2 for side in self.size)
        return height, width


def stored_form(preprocessing: Preprocessing) -> dict[str, Any]:
    """A `scale` of 1 is left out, as in the releases that had none."""
    return {name: v for name, v in asdict(preprocessing).items() if (name, v) != ("scale", 1)}


@dataclass(frozen=True)
class PreprocessingOptions:
    """What the user asked for in place of a model's own preprocessing; None keeps the model's."""

    image_size: int | str | Sequence[int] | None = None
    resize: str | None = None
    mean: float | str | Sequence[float] | None = None
    std: float | str | Sequence[float] | None = None
    augment: str | Sequence[str] | None = None
    pixel_range: float | str | Sequence[float] | None = None

    @property
    def standardises(self) -> bool:
        return self.mean is not None and self.std is not None

    def applied_to(self, base: Preprocessing) -> Preprocessing:
        changes: dict[str, Any] = {}
        if self.image_size is not None:
            changes |= {"size": _size(self.image_size), "scale": 1.0}
            if base.resize == "none":
                changes["resize"] = "squash"
        if self.resize is not None:
            if self.resize not in RESIZES:
                raise InputError(
                    f"--resize '{self.resize}' is unknown. {suggestion(self.resize, RESIZES)}"
                )
            changes["resize"] = self.resize
            if self.resize == "margin":  # the papers' 256 × 256, cut to 224 × 224
                changes |= {"resize": "squash", "crop_share": 224 / 256}
            elif self.resize != "crop":
                changes["crop_share"] = 1.0
        for name, value in (("mean", self.mean), ("std", self.std)):
            if value is not None:
                changes[name] = _per_channel(name, value, base.channels)
        if self.augment is not None:
            changes["augment"] = _augmentations(self.augment)
        if self.pixel_range is not None:
            changes["pixel_range"] = _pixel_range(self.pixel_range)
        return replace(base, **changes)


def _words(value: object) -> list[str]:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [str(item) for item in value]
    return str(value).lower().replace(",", " ").split()


def _size(value: int | str | Sequence[int]) -> tuple[int, int]:
    words = _words(value.lower().replace("x", " ") if isinstance(value, str) else value)
    if len(words) not in (1, 2) or not all(w.isdecimal() and int(w) in SIDES for w in words):
        raise InputError(
            f"--image-size '{value}' is not a size. Give one side, as 224, or HEIGHTxWIDTH, as "
            f"360x480, each from {SIDES[0]} to {SIDES[-1]}."
        )
    return int(words[0]), int(words[-1])


def _numbers(value: object) -> list[float]:
    try:
        return [float(word) for word in _words(value)]
    except ValueError:
        return []


def _pixel_range(value: object) -> PixelRange:
    numbers = _numbers(value)
    black, white = [0.0, 0.0, *numbers][-2:]
    # 4,095 with a thousands mark would pass for 4 to 95.
    if (
        len(numbers) > 2
        or re.search(r",0\d", str(value))
        or not -math.inf < black < white < math.inf
    ):
        raise InputError(
            f"--pixel-range '{value}' is not a range. Give the value of white, as 4095, or those "
            "of black and white, as 200,4095."
        )
    return black, white


def _per_channel(name: str, value: object, channels: int) -> tuple[float, ...]:
    numbers = _numbers(value)
    usable = all(0 < number <= 1 or (number == 0 and name == "mean") for number in numbers)
    if len(numbers) not in (1, channels) or not usable:
        raise InputError(
            f"--{name} '{value}' does not fit. Pixels run from 0 to 1, and a std is above 0. Give "
            f"one such number, as 0.5, or one for each channel ({channels}), separated by commas."
        )
    return tuple(numbers * (channels // len(numbers)))


def _augmentations(value: str | Sequence[str]) -> tuple[str, ...]:
    words = _words(value)
    known = (*AUGMENTATIONS, "none")
    for word in words:
        if word not in known:
            raise InputError(f"--augment '{word}' is unknown. {suggestion(word, known)}")
    return tuple(name for name in AUGMENTATIONS if name in words)
