"""The model folder: weights as safetensors, and everything else in `fieldfit.json`."""

from dataclasses import asdict, replace
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import nn

from fieldfit._core.errors import InputError
from fieldfit._core.files import read_json, write_json
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._models.building import build_model
from fieldfit._models.model import Model, Readout

FORMAT_VERSION = 1
DESCRIPTION = "fieldfit.json"
WEIGHTS = "model.safetensors"


def save_model(model: Model, folder: Path) -> None:
    """Write into `folder`, which the caller moves into place once it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = {k: v.detach().cpu().contiguous() for k, v in model.network.state_dict().items()}
    save_file(weights, folder / WEIGHTS)
    description = {
        "format_version": FORMAT_VERSION,
        "task": model.task,
        "library": model._origin.kind,
        "arch": model._origin.arch,
        "heads": model._heads,
        "classes": model.classes,
        "preprocessing": asdict(model.preprocessing),
        "readout": asdict(model._readout),
    }
    write_json(folder / DESCRIPTION, description)


def open_saved_model(folder: Path, network: nn.Module | None = None) -> Model:
    stored = read_json(folder / DESCRIPTION)
    if stored.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {stored.get('format_version')}, and this fieldfit reads "
            f"version {FORMAT_VERSION}. Upgrade fieldfit."
        )
    preprocessing = Preprocessing.from_json(stored["preprocessing"])
    options = PreprocessingOptions(image_size=preprocessing.size)
    model = build_model(stored["arch"], stored["classes"], options, pretrained=False)
    model.network.load_state_dict(load_file(folder / WEIGHTS))
    return replace(model, preprocessing=preprocessing, _readout=Readout(**stored["readout"]))
