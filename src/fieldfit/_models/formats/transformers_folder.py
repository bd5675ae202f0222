"""The folder that transformers' `save_pretrained` writes, with its image processor.

Each family of processors gives its own meaning to `size` and `crop_pct`, and some rescale twice or
swap the channels. So a processor is measured, on plain colours and ramps, and its settings are not
read.
"""

import json
import math
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError

from fieldfit._core.errors import InputError
from fieldfit._core.files import write_json
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._models.formats.raw_model import CONFIG, RawModel, with_channels
from fieldfit._models.model import Model, Origin
from fieldfit._models.weights.files import Weights, plain_weights
from fieldfit._models.weights.matching import refuse_misfits

TRANSFORMERS = "transformers"
TASK_CLASS = re.compile(r"For(ImageClassification|SemanticSegmentation)")
PROCESSOR = "preprocessor_config.json"
_HEIGHT, _WIDTH = 768, 1024
_GENERAL_PROCESSORS = {CLASSIFICATION: "BitImageProcessor", SEGMENTATION: "BeitImageProcessor"}


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """The library, without the progress bars and reports that would repeat our own messages."""
    import transformers

    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def read(folder: Path, where: str) -> RawModel:
    with quiet_transformers() as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        name = (config.architectures or [f"{config.model_type} model"])[0]
        if not TASK_CLASS.search(name) or not hasattr(transformers, name):
            raise InputError(
                f"{where} is a {name}, not an image classifier or a semantic segmenter. If it is "
                f"a backbone, train a classifier on it: fieldfit train IMAGES --arch {where}."
            )
        network = _filled(getattr(transformers, name), folder, where, config=config)
    return describe(network, folder)


def from_weights(folder: Path, weights: Weights, classes: int | None, where: str) -> RawModel:
    """The architecture and preprocessing of `folder`, with a checkpoint's weights."""
    wrapper = re.compile(r"^((module|_orig_mod|model|net|network)\.)+")
    weights = {wrapper.sub("", key): value for key, value in weights.items()}
    biases = [value for key, value in weights.items() if re.search(r"classifier.*bias$", key)]
    with quiet_transformers() as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        count = len(biases[-1]) if biases else classes or config.num_labels
        config.id2label = {index: f"LABEL_{index}" for index in range(count)}
        name = (config.architectures or [""])[0]
        if TASK_CLASS.search(name):
            kind = getattr(transformers, name)
        elif any(key.startswith("decode_head.") for key in weights):
            kind = transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING[type(config)]
        else:
            kind = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
        network = _filled(kind, None, where, config=config, state_dict=weights)
    return describe(network, folder)


def _filled(kind: Any, folder: Path | None, where: str, **arguments: Any) -> Any:
    network, report = kind.from_pretrained(
        folder,
        dtype=torch.float32,
        output_loading_info=True,
        use_kernels=False,  # on a GPU, they are code that is downloaded and run
        ignore_mismatched_sizes=True,  # so that they are reported with the rest
        **arguments,
    )
    reshaped = [
        entry if isinstance(entry, str) else entry[0] for entry in report["mismatched_keys"]
    ]
    refuse_misfits(
        [sorted(keys) for keys in (report["missing_keys"], report["unexpected_keys"], reshaped)],
        f"The weights of {where} do not fit {kind.__name__}",
        "Give a model that was saved with its trained head.",
    )
    return network


def describe(network: Any, folder: Path | None) -> RawModel:
    """`folder` may hold the image processor."""
    config = network.config
    names = [str(config.id2label[index]) for index in sorted(config.id2label)]
    named = not all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    preprocessing, blue_first, files = preprocessing_of(config, folder)
    origin = Origin(TRANSFORMERS, type(network).__name__, files, preprocessing, blue_first)
    return RawModel(network, origin, preprocessing, names if named else None, assumed=not files)


def preprocessing_of(
    config: Any, folder: Path | None
) -> tuple[Preprocessing, bool, dict[str, str]]:
    """Also whether blue comes first, and the processor's file if there is one."""
    channels = getattr(config, "num_channels", 3)
    side = getattr(config, "image_size", None) or 224
    size = (side, side) if isinstance(side, int) else tuple(side)
    guess = with_channels(Preprocessing(size), channels)
    if folder is None or not (folder / PROCESSOR).exists():
        return guess, False, {}
    with quiet_transformers() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        measured, blue_first = measure_processor(processor, channels)
    files = {PROCESSOR: (folder / PROCESSOR).read_text(encoding="utf-8")}
    return replace(measured, rounds_down=True), blue_first, files


def write(model: Model, folder: Path) -> None:
    network: Any = model.network
    names = model.classes[-network.config.num_labels :]  # a single logit is the second class's
    network.config.id2label = dict(enumerate(names))
    network.config.label2id = {name: index for index, name in enumerate(names)}
    try:
        with quiet_transformers():
            network.save_pretrained(folder, state_dict=plain_weights(network))
    except SafetensorError as error:
        raise OSError(str(error)) from error
    for weights in folder.glob("*.safetensors"):  # safetensors leaves them to their owner alone
        shutil.copymode(folder / CONFIG, weights)
    write_json(folder / PROCESSOR, settings_for(model))


def measure_processor(processor: Any, channels: int) -> tuple[Preprocessing, bool]:
    """What the processor does, and whether it puts blue first."""

    def run(pixels: Any) -> np.ndarray:
        frame = np.broadcast_to(pixels, (_HEIGHT, _WIDTH, 3)).astype(np.uint8)
        image = Image.fromarray(frame).convert("L" if channels == 1 else "RGB")
        values = processor(images=image, return_tensors="pt")["pixel_values"]
        return values[0, :channels].double().numpy()

    black, white, red = run(0), run(255), run((255, 0, 0))
    height, width = black.shape[1:]
    low, high, lit = (plane[:, height // 2, width // 2] for plane in (black, white, red))
    blue_first = channels == 3 and bool(lit[2] > low[2] + (high[2] - low[2]) / 2)
    order = slice(None, None, -1 if blue_first else 1)
    statistics: dict[str, Any] = {
        "mean": tuple(round(float(v), 6) + 0.0 for v in (-low / (high - low))[order]),
        "std": tuple(float(f"{v:.6g}") for v in (1 / (high - low))[order]),
        "interpolation": Image.Resampling(getattr(processor, "resample", 2)).name.lower(),
    }
    if (height, width) == (_HEIGHT, _WIDTH) and not getattr(processor, "do_resize", True):
        return Preprocessing(resize="none", **statistics), blue_first

    def resized_side(line: np.ndarray) -> int:
        """A ramp climbs by its whole range over the resized side, whatever is then cut off."""
        middle = line[len(line) // 16 : -len(line) // 16]
        return round((high[0] - low[0]) * 256 / 255 / np.polyfit(range(len(middle)), middle, 1)[0])

    tall = resized_side(run(_ramp(_HEIGHT)[:, None, None])[0, :, width // 2])
    wide = resized_side(run(_ramp(_WIDTH)[None, :, None])[0, height // 2])
    keeps_proportions = abs(wide / tall - _WIDTH / _HEIGHT) < abs(wide / tall - width / height)
    share = min(height / tall, 1.0)
    if math.floor(height / share) < tall:  # rounding must not cost a pixel
        share = math.nextafter(share, 0)
    resize: Literal["crop", "squash"] = "crop" if keeps_proportions else "squash"
    return Preprocessing((height, width), resize, share, **statistics), blue_first


def _ramp(length: int) -> np.ndarray:
    return np.arange(length) * 256 // length


def settings_for(model: Model) -> dict[str, Any]:
    """The model's own processor if it still holds, or else a general one that does the same."""
    origin, used = model._origin, model.preprocessing
    own = json.loads(origin.files.get(PROCESSOR, "{}"))
    fields = ("size", "resize", "crop_share", "interpolation", "mean", "std")
    if own and all(getattr(origin.described, name) == getattr(used, name) for name in fields):
        return own
    kind = _GENERAL_PROCESSORS[model.task]
    tall, wide = (math.floor(side / used.crop_share) for side in used.size)
    by_edge = used.resize == "crop"
    order = slice(None, None, -1 if origin.blue_first else 1)
    return (own if origin.blue_first else {"image_processor_type": kind}) | {
        "do_resize": used.resize != "none",
        "size": {"shortest_edge": max(tall, wide)} if by_edge else {"height": tall, "width": wide},
        "resample": Image.Resampling[used.interpolation.upper()].value,
        "do_center_crop": used.resize != "none",
        "crop_size": {"height": used.size[0], "width": used.size[1]},
        "do_convert_rgb": used.channels == 3,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": used.mean[order],
        "image_std": used.std[order],
    }
