"""The folder that transformers' `save_pretrained` writes, for classifiers and segmenters."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from fieldfit._core.errors import InputError
from fieldfit._core.files import write_json
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._models.formats.found import CONFIG, Found, with_channels
from fieldfit._models.formats.image_processors import PROCESSOR, measure, settings_for
from fieldfit._models.model import Model, Origin
from fieldfit._models.weights.files import Weights, plain_weights
from fieldfit._models.weights.matching import refuse_misfits

TRANSFORMERS = "transformers"
TASK_CLASS = re.compile(r"For(ImageClassification|SemanticSegmentation)")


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


def read(folder: Path, where: str) -> Found:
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


def from_weights(folder: Path, weights: Weights, classes: int | None, where: str) -> Found:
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


def describe(network: Any, folder: Path | None) -> Found:
    """`folder` may hold the image processor."""
    config = network.config
    names = [str(config.id2label[index]) for index in sorted(config.id2label)]
    named = not all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    preprocessing, blue_first, files = preprocessing_of(config, folder)
    origin = Origin(TRANSFORMERS, type(network).__name__, files, preprocessing, blue_first)
    return Found(network, origin, preprocessing, names if named else None, assumed=not files)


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
        measured, blue_first = measure(processor, channels)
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
