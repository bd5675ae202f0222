"""What a model's folder keeps of the images that it was made for, so that drift can be found."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fieldfit._assess.drift import Described
from fieldfit._core.contracts import Outputs
from fieldfit._core.errors import InputError, refusing
from fieldfit._core.progress import track
from fieldfit._core.sharing import shareable
from fieldfit._data.scenes import AT_ONCE
from fieldfit._engine.inference import check_finite
from fieldfit._features.frozen import CachedEncoder, features_of
from fieldfit._features.guide import Guide
from fieldfit._features.statistics import ChannelStatistics, alike, choose_layers
from fieldfit._models.model import Model, folder_of, weights_digest
from fieldfit._tasks.base import Domain

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.npz"
KEPT_IMAGES = 250
_WAY_OUT = "Give the images to compare with as --reference IMAGES."


class GuideUsed(NamedTuple):
    """Its features can be compared only with those of the same weights, at the same size."""

    name: str
    digest: str
    size: tuple[int, int]


class Guided(NamedTuple):
    """A guide's `features` of all of a run's images."""

    guide: GuideUsed
    features: np.ndarray

    @classmethod
    def of(cls, guide: Guide, features: torch.Tensor) -> "Guided":
        used = GuideUsed(
            shareable(guide.name), weights_digest(guide.encoders.images, ""), guide.used.size
        )
        return cls(used, features.numpy())


@dataclass(frozen=True)
class Summary:
    """`layers` are those of the model whose statistics describe the images."""

    layers: list[str]
    images: Described
    rows: list[int] = field(default_factory=list)  # of those images in their domain
    guide: GuideUsed | None = None


@torch.no_grad()
def summarise(
    model: Model,
    domain: Domain,
    layers: list[str] | None = None,
    most: int | None = None,
    known: Outputs | None = None,
) -> Summary:
    """Of the first scenes, whose order is random. `known` are the model's outputs on them."""
    model.network.eval()
    statistics = ChannelStatistics(model, choose_layers(model) if layers is None else layers)
    indices, pixels = np.unique(domain.cache.scenes(AT_ONCE))[:most].tolist(), domain.pixels(model)
    if known is not None and domain.task.unit == "image":  # so the cache can save the whole pass
        network = CachedEncoder(statistics.rows, lambda: repr(statistics.fingerprint().tolist()))
        features = features_of(network, domain.task, pixels, indices, "Summarising")
        classes = known.logits[indices].argmax(1)
        return Summary(statistics.layers, Described(features.numpy(), classes.numpy()), indices)
    rows, labels = [], []
    passes, count = domain.task.infer(statistics, pixels, indices), len(indices)
    for batch, outputs in track(passes, "Summarising", -(-count // domain.task.batch_size)):
        check_finite(outputs.logits)
        rows.append(statistics.take())
        # A frame has no class of its own.
        labels.append(outputs.logits.argmax(1).cpu() if batch.grid is None else torch.tensor([0]))
    described = Described(torch.cat(rows).numpy(), torch.cat(labels).numpy())
    return Summary(statistics.layers, described, indices)


def write_summary(
    folder: Path,
    model: Model,
    domain: Domain,
    known: Outputs | None = None,
    reach: float = 1,
    guided: Guided | None = None,
) -> None:
    summary = summarise(model, domain, choose_layers(model, reach), KEPT_IMAGES, known)
    further: dict[str, Any] = {}
    if guided is not None:
        further["guide"] = json.dumps(guided.guide)
        further["guide_features"] = guided.features[summary.rows].astype(np.float16)
    np.savez(
        folder / SUMMARY_FILE,
        format_version=FORMAT_VERSION,
        layers=np.array(summary.layers, str),
        features=summary.images.features,
        labels=summary.images.labels,
        fingerprint=ChannelStatistics(model, summary.layers).fingerprint().numpy(),
        resizing=_resizing(model),
        **further,
    )


def read_summary(model: Model, name: str) -> Summary:
    folder = folder_of(model)
    if folder is None or not (file := folder / SUMMARY_FILE).is_file():
        raise InputError(f"{name} keeps no summary of its images. {_WAY_OUT}")
    with refusing(f"{file} is damaged", _WAY_OUT), np.load(file, allow_pickle=False) as stored:
        if (version := int(stored["format_version"])) != FORMAT_VERSION:
            raise InputError(f"{file} has format version {version}. Upgrade fieldfit.")
        layers, fingerprint = stored["layers"].tolist(), torch.from_numpy(stored["fingerprint"])
        images = Described(stored["features"], stored["labels"], stored.get("guide_features"))
        guide = GuideUsed(*json.loads(str(stored["guide"]))) if "guide" in stored else None
        summary = Summary(layers, images, guide=guide)
        same = json.loads(str(stored["resizing"])) == json.loads(_resizing(model))
        if not (same and alike(fingerprint, ChannelStatistics(model, layers).fingerprint())):
            raise InputError(f"{file} was made with other weights or preprocessing. {_WAY_OUT}")
    return summary


def _resizing(model: Model) -> str:
    """The preprocessing that the fingerprint does not show."""
    used = model.preprocessing
    return json.dumps([used.size, used.resize, used.crop_share, used.scale])
