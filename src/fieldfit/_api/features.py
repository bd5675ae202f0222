"""What a frozen backbone makes of a set of images."""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from fieldfit._api.identity import backbone_digest
from fieldfit._core.errors import InputError, RunError
from fieldfit._core.recipe import Embedding
from fieldfit._core.samples import Batch, Outputs
from fieldfit._core.task import Task
from fieldfit._data.cache import ImageCache
from fieldfit._data.feature_store import feature_store
from fieldfit._data.streams import ImageStream
from fieldfit._engine.job import survey
from fieldfit._models.building import DIGIT_NETWORKS
from fieldfit._models.guide import load_guide
from fieldfit._models.model import Model


def frozen_features(
    model: Model, task: Task, images: ImageStream, indices: Sequence[int], title: str
) -> Tensor:
    def computed(wanted: Sequence[int]) -> Iterator[tuple[Batch, Outputs]]:
        model.network.eval()
        return survey(task, lambda pixels: Outputs(model._embed(pixels)), images, title, wanted)

    store = feature_store.get()
    if store is None or model._origin.arch in DIGIT_NETWORKS:  # quicker than a look-up
        return torch.cat([outputs.logits.cpu() for _, outputs in computed(indices)])
    backbone = backbone_digest(model).encode()
    keys = {index: hashlib.sha256(backbone + images.digest(index)).digest() for index in indices}
    if missing := [index for index, key in keys.items() if key not in store]:
        for batch, outputs in computed(missing):
            store.write([keys[index] for index in batch.indices.tolist()], outputs.logits.cpu())
    return store.read([keys[index] for index in indices])


def guide_embedding(
    model: Model,
    task: Task,
    read_target: Callable[[], ImageCache],
    guides: dict[str, Model],
    name: str,
) -> Embedding:
    """The guide joins `guides` now, so that a wrong name is refused before any image is read."""
    try:
        guide = load_guide(name, model.preprocessing.size, model._device)
    except (InputError, RunError) as error:
        message = str(error).replace("--arch", "--guide")
        raise InputError(f"{message} To go without a guide, give --guide none.") from error
    guides[name] = guide
    return lambda indices: guide_features(model, task, guide, read_target(), indices)


def guide_features(
    model: Model, task: Task, guide: Model, cache: ImageCache, indices: Sequence[int]
) -> Tensor:
    images = ImageStream(cache, model.preprocessing, model._device)
    return frozen_features(guide, task, images, indices, "Asking the guide")
