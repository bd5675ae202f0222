"""A model's answers, as a table with a row for each image, and as masks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor

from fieldfit._api.scene import Scene, listing_order
from fieldfit._confidence.readout import log_probabilities
from fieldfit._confidence.uncertainty import Answers, answers
from fieldfit._core.progress import track
from fieldfit._core.samples import Outputs
from fieldfit._data.masks import write_mask, write_uncertainty
from fieldfit._models.model import Model

_DECIMALS = 6


class Answered(NamedTuple):
    """A row for each image in the cache's order, or for each of a sample of pixels."""

    labels: Tensor
    confidence: Tensor
    features: Tensor | None


def answered(outputs: Outputs, model: Model) -> Answered:
    labels, confidence, _ = answers(outputs.logits, model._readout)
    return Answered(labels, confidence, outputs.features)


def _joined(logits: Iterable[Tensor], model: Model) -> Answers:
    parts = [answers(part.cpu(), model._readout) for part in logits]
    return Answers(*(torch.cat(column) for column in zip(*parts, strict=True)))


def image_table(
    model: Model, scene: Scene, logits: Iterable[Tensor], source_logits: Tensor | None = None
) -> DataFrame:
    said, classes = _joined(logits, model), np.array(model.classes, dtype=object)
    table = DataFrame(
        {
            "path": scene.cache.names,
            "label": classes[said.labels.numpy()],
            "confidence": said.confidence.double().numpy(),
            "uncertainty": said.uncertainty.double().numpy(),
        }
    )
    if source_logits is not None:
        table["source_label"] = classes[source_logits.argmax(1).numpy()]
    return table.iloc[listing_order(scene.cache)].reset_index(drop=True).round(_DECIMALS)


def score_table(model: Model, scene: Scene, logits: Iterable[Tensor]) -> DataFrame:
    rows = torch.cat([log_probabilities(part.cpu(), model._readout).exp() for part in logits])
    table = DataFrame(rows.double().numpy().round(_DECIMALS), columns=list(model.classes))
    table.insert(0, "path", scene.cache.names, allow_duplicates=True)
    return table.iloc[listing_order(scene.cache)].reset_index(drop=True)


def frame_answers(model: Model, scene: Scene, index: int) -> Answers:
    """Maps of the frame's full size."""
    said = _joined(scene.pixel_logits(model, index), model)
    return Answers(*(column.view(scene.cache.full_sizes[index]) for column in said))


def frame_table(
    model: Model,
    scene: Scene,
    folder: Path | None,
    source: Model | None = None,
    uncertainty: bool = True,
) -> DataFrame:
    """Write each frame's maps below `folder`, if there is one. A row holds the frame's means.

    A run, which has a `source` model, keeps each kind of map in a folder of its own.
    """
    rows, files = [], mask_names(scene.cache.names)
    for index in track(listing_order(scene.cache), "Predicting", len(files)):
        said = frame_answers(model, scene, index)
        row = {
            "path": scene.cache.names[index],
            "mask": files[index],
            "confidence": float(said.confidence.mean()),
            "uncertainty": float(said.uncertainty.mean()),
        }
        masks = {"": said.labels}
        if source is not None:
            earlier = frame_answers(source, scene, index).labels
            masks = {"masks": said.labels, "source-masks": earlier}
            row["changed"] = float((earlier != said.labels).float().mean())
        rows.append(row)
        if folder is not None:
            for kind, labels in masks.items():
                write_mask(folder / kind / files[index], labels.byte().numpy(), len(model.classes))
            if uncertainty:
                write_uncertainty(folder / "uncertainty" / files[index], said.uncertainty.numpy())
    return DataFrame(rows).round(_DECIMALS)


def mask_names(frames: Sequence[str]) -> list[str]:
    """Relative PNG paths that mirror the frames', never leave their folder, and never collide."""
    paths = [
        PurePosixPath(
            *(p.replace(":", "") for p in PurePosixPath(name).parts if p not in ("/", ".."))
        )
        for name in frames
    ]
    names = [str(path.with_suffix(".png")) for path in paths]
    uses = Counter(name.casefold() for name in names)
    names = [
        n if uses[n.casefold()] == 1 else f"{p}.png" for n, p in zip(names, paths, strict=True)
    ]
    uses = Counter(name.casefold() for name in names)
    return [n if uses[n.casefold()] == 1 else f"{n[:-4]}.{i}.png" for i, n in enumerate(names)]
