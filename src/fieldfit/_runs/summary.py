"""What a model's folder keeps of the images that it was made for, so that drift can be found."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from fieldfit._assess.drift import Described
from fieldfit._core.contracts import Outputs
from fieldfit._core.errors import InputError, refusing
from fieldfit._core.progress import track
from fieldfit._engine.inference import check_finite
from fieldfit._features.frozen import Remembered, features_of
from fieldfit._features.statistics import ChannelStatistics, alike, choose_layers
from fieldfit._models.model import Model, folder_of
from fieldfit._tasks.base import Domain

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.npz"
KEPT_IMAGES = 250
_WAY_OUT = "Give the images to compare with as --reference IMAGES."


@dataclass(frozen=True)
class Summary:
    """`layers` are those of the model whose statistics describe the images."""

    layers: list[str]
    images: Described


@torch.no_grad()
def summarise(
    model: Model,
    domain: Domain,
    layers: list[str] | None = None,
    most: int | None = None,
    known: Outputs | None = None,
) -> Summary:
    """Of the first images, whose order is random. `known` are the model's outputs on them."""
    model.network.eval()
    statistics = ChannelStatistics(model, choose_layers(model) if layers is None else layers)
    indices, pixels = range(len(domain.cache))[:most], domain.pixels(model)
    if known is not None and domain.task.unit == "image":  # so the cache can save the whole pass
        network = Remembered(statistics.rows, lambda: repr(statistics.fingerprint().tolist()))
        features = features_of(network, domain.task, pixels, indices, "Summarising")
        classes = known.logits[:most].argmax(1)
        return Summary(statistics.layers, Described(features.numpy(), classes.numpy()))
    rows, labels = [], []
    passes, count = domain.task.infer(statistics, pixels, indices), len(indices)
    for batch, outputs in track(passes, "Summarising", -(-count // domain.task.batch_size)):
        check_finite(outputs.logits)
        rows.append(statistics.take())
        # A frame has no class of its own.
        labels.append(outputs.logits.argmax(1).cpu() if batch.grid is None else torch.tensor([0]))
    return Summary(statistics.layers, Described(torch.cat(rows).numpy(), torch.cat(labels).numpy()))


def write_summary(
    folder: Path, model: Model, domain: Domain, known: Outputs | None = None, reach: float = 1
) -> None:
    summary = summarise(model, domain, choose_layers(model, reach), KEPT_IMAGES, known)
    np.savez(
        folder / SUMMARY_FILE,
        format_version=FORMAT_VERSION,
        layers=np.array(summary.layers, str),
        features=summary.images.features,
        labels=summary.images.labels,
        fingerprint=ChannelStatistics(model, summary.layers).fingerprint().numpy(),
        resizing=_resizing(model),
    )


def read_summary(model: Model, name: str) -> Summary:
    folder = folder_of(model)
    if folder is None or not (file := folder / SUMMARY_FILE).is_file():
        raise InputError(f"{name} keeps no summary of its images. {_WAY_OUT}")
    with refusing(f"{file} is damaged", _WAY_OUT), np.load(file, allow_pickle=False) as stored:
        if (version := int(stored["format_version"])) != FORMAT_VERSION:
            raise InputError(f"{file} has format version {version}. Upgrade fieldfit.")
        layers, fingerprint = stored["layers"].tolist(), torch.from_numpy(stored["fingerprint"])
        summary = Summary(layers, Described(stored["features"], stored["labels"]))
        same = json.loads(str(stored["resizing"])) == json.loads(_resizing(model))
        if not (same and alike(fingerprint, ChannelStatistics(model, layers).fingerprint())):
            raise InputError(f"{file} was made with other weights or preprocessing. {_WAY_OUT}")
    return summary


def _resizing(model: Model) -> str:
    """The preprocessing that the fingerprint does not show."""
    used = model.preprocessing
    return json.dumps([used.size, used.resize, used.crop_share, used.scale])
