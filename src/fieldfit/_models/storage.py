"""The model folder: the network in its own library's format, and the rest in `fieldfit.json`."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
from annotated_types import Ge, MinLen
from torch import nn

from fieldfit._core.errors import InputError, refusing
from fieldfit._core.files import read_json, read_versioned, write_json
from fieldfit._core.options import DESCRIPTION, ModelRequest
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions, stored_form
from fieldfit._core.progress import log
from fieldfit._core.validation import validated
from fieldfit._models.completing import check_resize, complete
from fieldfit._models.cutting import fit_to_cut_weights
from fieldfit._models.formats import (
    architectures,
    modules,
    smp_folder,
    timm_folder,
    transformers_folder,
)
from fieldfit._models.formats.raw_model import CONFIG, RawModel
from fieldfit._models.model import BUILT_IN, MODULE, Model, Origin, Readout, with_folder
from fieldfit._models.networks.building import BACKBONE_CONFIG, build_model
from fieldfit._models.probing import output_name
from fieldfit._models.weights.files import (
    PICKLED_MODULE,
    folder_weights,
    read_checkpoint,
    read_weights,
    write_module,
    write_weights,
)
from fieldfit._models.weights.matching import fill

FORMAT_VERSION = 1
_WRITERS = {
    timm_folder.TIMM: timm_folder.write,
    transformers_folder.TRANSFORMERS: transformers_folder.write,
    smp_folder.SMP: smp_folder.write,
}
_RESTORE = "Restore it from a copy."


@dataclass(frozen=True, kw_only=True)
class _Description:
    """The content of fieldfit.json."""

    __pydantic_config__: ClassVar = {"coerce_numbers_to_str": True}

    format_version: int = FORMAT_VERSION
    task: Literal["classification", "segmentation"] = "classification"
    library: Literal["fieldfit", "module", "state-dict", "timm", "transformers", "smp"]
    arch: str
    heads: tuple[str, ...] = ()
    classes: Annotated[tuple[str, ...], MinLen(2)]
    preprocessing: Preprocessing
    blue_first: bool = False
    reduces_labels: bool = False
    readout: Readout
    # These are written only where they have a value.
    output: Annotated[int, Ge(0)] | None = None
    pooling: str | None = None
    renumbered: bool | None = None

    def __post_init__(self) -> None:
        if (len(self.preprocessing.mean), len(self.preprocessing.std)) not in ((1, 1), (3, 3)):
            raise ValueError("mean and std must both hold one number, or both three")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must not repeat a name")


def save_model(model: Model, folder: Path) -> None:
    """Write into `folder`, which the caller moves into place once it is whole."""
    origin = model._origin
    folder.mkdir(parents=True, exist_ok=True)
    if origin.kind in _WRITERS:
        _WRITERS[origin.kind](model, folder)
    else:
        write_weights(model.network, folder)
    if origin.pickled:
        write_module(model.network, folder)
    if BACKBONE_CONFIG in origin.files:
        write_json(folder / BACKBONE_CONFIG, json.loads(origin.files[BACKBONE_CONFIG]))
    values: dict[str, Any] = {"task": model.task, "library": origin.kind, "arch": origin.arch}
    values |= {"heads": model._heads, "classes": model.classes, "blue_first": origin.blue_first}
    values |= {"preprocessing": model.preprocessing, "readout": model._readout}
    values |= {"reduces_labels": origin.reduces_labels, "renumbered": origin.renumbered or None}
    values |= {
        "pooling": origin.pooling,
        "output": (model._ending and model._ending.position) or None,
    }
    content = asdict(_Description(**values)) | {"preprocessing": stored_form(model.preprocessing)}
    write_json(folder / DESCRIPTION, {name: v for name, v in content.items() if v is not None})


def open_library_folder(folder: Path, request: ModelRequest, library: str = "") -> RawModel:
    """A folder that timm, transformers or smp wrote."""
    config = read_json(folder / CONFIG)
    with refusing(f"{request.name} cannot be opened", "Save or copy the whole model again."):
        # transformers' wrapper for timm writes a config that both libraries read.
        if "architecture" in config and library != transformers_folder.TRANSFORMERS:
            return timm_folder.read(folder, config, request.trust_pickle)
        if smp_folder.CLASS_KEY in config:
            return smp_folder.read(folder, config, request.trust_pickle)
        if "model_type" in config:
            return transformers_folder.read(folder, request.name)
    raise InputError(
        f"{folder / CONFIG} is not from timm, transformers or smp. Give the weights file itself, "
        "with --arch and --classes."
    )


def open_saved_model(folder: Path, network: nn.Module | None = None) -> Model:
    with torch.random.fork_rng(devices=[]):
        return open_described_folder(folder, ModelRequest(folder, network=network))


def open_described_folder(folder: Path, request: ModelRequest) -> Model:
    """The model as it was saved, but for `request.head`."""
    return with_folder(_described_model(folder, request), folder)


def _described_model(folder: Path, request: ModelRequest) -> Model:
    file = folder / DESCRIPTION
    content = read_versioned(file, FORMAT_VERSION)
    try:
        stored = validated(_Description, content)
    except InputError as error:
        raise InputError(f"{file}: {error} Correct it, or restore it from a copy.") from error
    if max(*stored.preprocessing.mean, *stored.preprocessing.std) > 2:
        log.warning(f"{file}: mean or std is large for pixels from 0 to 1. Divide them by 255?")
    noted: dict[str, Any] = {"blue_first": stored.blue_first, "renumbered": bool(stored.renumbered)}
    with refusing(f"{file} is damaged", _RESTORE):
        options = PreprocessingOptions(image_size=stored.preprocessing.size)
        if stored.library == BUILT_IN:
            model = _built_in(folder, stored, options)
            if model.preprocessing.channels != stored.preprocessing.channels:
                raise ValueError("the network does not run on so many channels as mean has")
            check_resize(model.task, stored.preprocessing, str(file))
            model = replace(model, _origin=replace(model._origin, **noted))
            return replace(model, preprocessing=stored.preprocessing, _readout=stored.readout)
        raw = _users_network(folder, stored, options, request)
    reduces = stored.reduces_labels or raw.origin.reduces_labels
    origin = replace(raw.origin, **noted, reduces_labels=reduces)
    raw = RawModel(raw.network, origin, stored.preprocessing, stored.classes, settled=True)
    head = (
        request.head
        or (output_name(stored.output) if stored.output else ",".join(stored.heads))
        or None
    )
    model = complete(raw, replace(request, head=head, options=PreprocessingOptions()), None)
    return replace(model, _readout=stored.readout)


def _built_in(folder: Path, stored: _Description, options: PreprocessingOptions) -> Model:
    config = read_json(kept) if (kept := folder / BACKBONE_CONFIG).exists() else None
    model = build_model(stored.arch, stored.classes, options, False, config)
    _fill_from(folder, model.network, f"Check arch, classes and size in {DESCRIPTION}. {_RESTORE}")
    return model


def _users_network(
    folder: Path, stored: _Description, options: PreprocessingOptions, request: ModelRequest
) -> RawModel:
    if stored.library in _WRITERS:
        return open_library_folder(folder, request, stored.library)
    own, pickled = request.network, (folder / PICKLED_MODULE).is_file()
    if own is None and pickled:
        if not request.trust_pickle:
            raise InputError(
                f"{request.name} was made from a pickled module, which runs code as it is read. If "
                "you trust its maker, add --trust-pickle."
            )
        own = read_checkpoint(folder / PICKLED_MODULE, trust_pickle=True).weights
    if own is not None:
        network = modules.private_copy(own)
        fit_to_cut_weights(network, read_weights(folder_weights(folder)), len(stored.classes))
        _fill_from(folder, network, "Pass the kind of module that was saved.")
        origin = Origin(stored.library, stored.arch, pickled=pickled and request.network is None)
        return RawModel(network, origin, Preprocessing())
    if stored.library == MODULE:
        raise InputError(
            f"{request.name} holds the weights of a {stored.arch}, a module that only its own "
            "code can build. Open it in Python: fieldfit.load(path, network=module)."
        )
    weights = read_weights(folder_weights(folder))
    classes = len(stored.classes)
    return architectures.from_weights(
        stored.arch, weights, classes, options, request.name, stored.pooling
    )


def _fill_from(folder: Path, network: nn.Module, way_out: str) -> None:
    path = folder_weights(folder)
    fill(network, read_weights(path), f"{path} does not fit the network", way_out)
