"""Groups of flags that several commands share. Their names are those of the Python options."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from fieldfit._core.errors import InputError


@Parameter(name="*", group="Your own model")
@dataclass(kw_only=True)
class ModelFlags:
    arch: str | None = None
    """The architecture of a weights file."""
    classes: str | None = None
    """The class names in the order of the outputs: NAME,NAME, or a file with one a line."""
    head: str | None = None
    """The layer or the output that gives the logits, where several could."""
    weights: str | None = None
    """The set of weights to take, where the file has several, as state_dict_ema."""
    channel_order: str | None = None
    """rgb, or bgr for a model trained on OpenCV's images. --mean and --std follow it."""
    trust_pickle: bool = False
    """Let a checkpoint run the code in it. Only for files that you trust."""


@Parameter(name="*", group="Preprocessing (default: the model's own)")
@dataclass(kw_only=True)
class ImageFlags:
    image_size: str | None = None
    """One side, as 224, or HEIGHTxWIDTH."""
    resize: str | None = None
    """squash (keep the whole frame), crop (keep its proportions), margin (squash, then cut
    an eighth), or none for segmentation."""
    mean: str | None = None
    """For pixels from 0 to 1: one number, or one a channel, as 0.5,0.4,0.3."""
    std: str | None = None
    """As --mean."""
    pixel_range: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """In files of more than 8 bits, the value of white, as 4095, or BLACK,WHITE."""


@Parameter(name="*", group="Training")
@dataclass(kw_only=True)
class TrainingFlags:
    freeze_backbone: bool = False
    """Compute features once and train the rest on them. The fast way without a GPU."""
    bfloat16: bool = False
    """Train the whole network in 16 bits. Needs a CPU with AVX-512 BF16, or a recent GPU."""
    epochs: int | None = None
    """Passes over the images. The default depends on the method and their number."""
    rate: float | None = None
    """The learning rate. The backbone takes a tenth of it."""
    optimiser: str | None = None
    """sgd (the papers'), adam, or mixed (adam for the backbone alone)."""
    augment: str | None = None
    """none, or some of crop,flip,shift,rotate,zoom."""
    seed: int = 0
    """The same seed gives the same result on a CPU."""
    resume: bool = False
    """Go on with an interrupted run."""


@Parameter(name="*", group="Running")
@dataclass(kw_only=True)
class DeviceFlags:
    device: str = "auto"
    """cpu, cuda, cuda:1 or mps."""
    batch_size: int | None = None
    """Images in one step."""


@Parameter(name="*", group="Segmentation")
@dataclass(kw_only=True)
class TestingFlags:
    test_scales: Annotated[tuple[float, ...], Parameter(consume_multiple=True)] = (1.0,)
    """Average the logits over these scales, as 0.75 1 1.25."""
    test_flip: bool = False
    """Average them with those of the mirrored frame."""


_GROUPS = (ModelFlags, ImageFlags, TrainingFlags, DeviceFlags, TestingFlags)


def keywords(arguments: Mapping[str, Any], *own: str) -> dict[str, Any]:
    """A command's arguments for its Python function, without those that are the command's `own`."""
    flat: dict[str, Any] = {}
    for name, value in arguments.items():
        if name not in own and value is not None:
            flat |= asdict(value) if isinstance(value, _GROUPS) else {name: value}
    return flat


def model_words(model: str, images: str, *groups: ModelFlags | ImageFlags | None) -> list[str]:
    """The start of a further command that reads the same model in the same way."""
    given = {name: value for group in groups if group for name, value in asdict(group).items()}
    flags = {f"--{name.replace('_', '-')}": value for name, value in given.items() if value}
    return [
        model,
        images,
        *(flag if own is True else f"{flag}={own}" for flag, own in flags.items()),
    ]


def settings(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"--set '{pair}' has no value. Write it as --set gamma=0.2.")
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs or [])}
