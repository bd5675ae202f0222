"""The folder that transformers' `save_pretrained` writes, with its image processor."""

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
from fieldfit._models.formats import processors, timm_folder
from fieldfit._models.formats.processors import PROCESSOR, Measured
from fieldfit._models.formats.raw_model import CONFIG, RawModel, with_channels
from fieldfit._models.model import Model, Origin
from fieldfit._models.weights.files import Weights, plain_weights
from fieldfit._models.weights.matching import refuse_misfits

TRANSFORMERS = "transformers"
TASK_CLASS = re.compile(r"For(ImageClassification|SemanticSegmentation)")
_OTHER_TASK = re.compile(r"For(?!PreTraining|Masked|ImageClass|SemanticSeg)([A-Z]\w+)")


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
        refuse_other_task(name, where)
        if not TASK_CLASS.search(name) or not hasattr(transformers, name):
            raise InputError(
                f"{where} is a {name}, not an image classifier or a semantic segmenter. If it is "
                f"a backbone, train a classifier on it: fieldfit train IMAGES --arch {where}."
            )
        network = _filled(getattr(transformers, name), folder, where, config=config)
    return describe(network, folder)


def refuse_other_task(name: str, where: str) -> None:
    """`name` is the model's class."""
    if task := _OTHER_TASK.search(name):
        words = re.sub(r"(?<!^)([A-Z])", r" \1", task[1]).lower()
        raise InputError(
            f"{where} is a {name}, made for {words}, which fieldfit does not serve. It needs one "
            "score for each class, for an image or for each pixel, as ViT and SegFormer give."
        )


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
        refuse_other_task(name, str(folder))
        if TASK_CLASS.search(name):
            kind = getattr(transformers, name)
        elif any(key.startswith("decode_head.") for key in weights):
            kind = transformers.MODEL_FOR_SEMANTIC_SEGMENTATION_MAPPING[type(config)]
        else:
            kind = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING[type(config)]
        network = _filled(kind, None, where, config=config, state_dict=weights)
    return describe(network, folder)


def pretrained(kind: Any, folder: Path | None, **arguments: Any) -> tuple[Any, dict[str, Any]]:
    """The network in 32 bits, and the report of the keys that did not fit."""
    return kind.from_pretrained(
        folder,
        dtype=torch.float32,
        output_loading_info=True,
        use_kernels=False,  # on a GPU, they are code that is downloaded and run
        **arguments,
    )


def _filled(kind: Any, folder: Path | None, where: str, **arguments: Any) -> Any:
    # Sizes that differ are then reported with the rest.
    network, report = pretrained(kind, folder, ignore_mismatched_sizes=True, **arguments)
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
    if len(own_names := getattr(config, "label_names", None) or ()) == len(names):  # as timm's
        names = list(map(str, own_names))
    named = not all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    (preprocessing, blue_first, copied), files = preprocessing_of(config, folder)
    origin = Origin(TRANSFORMERS, type(network).__name__, files, preprocessing, blue_first)
    origin = replace(origin, reduces_labels=processors.reduces_labels(files.get(PROCESSOR)))
    problem = getattr(config, "problem_type", None)
    own = names if named else None
    raw = RawModel(network, origin, preprocessing, own, assumed=not files, problem_type=problem)
    return (
        raw if copied else replace(raw, uncopied="has a processor that pads or distorts its images")
    )


def preprocessing_of(config: Any, folder: Path | None) -> tuple[Measured, dict[str, str]]:
    """With the processor's file, if there is one."""
    channels = getattr(config, "num_channels", 3)
    side = getattr(config, "image_size", None) or 224
    size = (side, side) if isinstance(side, int) else tuple(side)
    wrapped = getattr(config, "pretrained_cfg", None) or {}  # that of a timm network inside
    own = timm_folder.preprocessing_of(wrapped) if "input_size" in wrapped else Preprocessing(size)
    guess = with_channels(own, channels)
    if folder is None or (text := processors.processor_text(folder)) is None:
        return Measured(guess), {}
    with quiet_transformers() as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        measured = processors.measure_processor(processor, channels)
    own = replace(measured.preprocessing, rounds_down=True)
    return measured._replace(preprocessing=own), {PROCESSOR: text}


def write(model: Model, folder: Path) -> None:
    network: Any = model.network
    names = model.classes[-network.config.num_labels :]  # a single logit is the second class's
    network.config.id2label = dict(enumerate(names))
    if getattr(network.config, "label_names", None):
        network.config.label_names = list(names)
    network.config.label2id = {name: index for index, name in enumerate(names)}
    try:
        with quiet_transformers():
            network.save_pretrained(folder, state_dict=plain_weights(network))
    except SafetensorError as error:
        raise OSError(str(error)) from error
    for weights in folder.glob("*.safetensors"):  # safetensors leaves them to their owner alone
        shutil.copymode(folder / CONFIG, weights)
    write_json(folder / PROCESSOR, processors.settings_for(model))
