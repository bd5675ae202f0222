"""The parts of a model's uncertainty, in Python."""

from typing import TYPE_CHECKING, Any

from fieldfit._api.options import Running
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.listing import list_images

if TYPE_CHECKING:
    from pandas import DataFrame


def uncertainty(
    model: Any, images: Any, *, device: str = "auto", batch_size: int | None = None
) -> "DataFrame":
    """`path`, and the Dirichlet's `vacuity`, `aleatoric` and `epistemic` parts, each 0 to 1.

    For a segmenter they are each frame's means. Open a bare weights file with `load` first.
    """
    request, listing, running = (
        ModelRequest(model),
        list_images(images),
        Running(device, batch_size),
    )

    import torch
    from pandas import DataFrame

    from fieldfit._api.scene import listing_order, place_model, read_scene
    from fieldfit._confidence.uncertainty import PARTS, uncertainty_parts
    from fieldfit._engine.job import survey
    from fieldfit._models.loading import load_model

    loaded = load_model(request)
    scene = read_scene(loaded, place_model(loaded, running), listing)
    rows = []
    for _, outputs in survey(scene.task, scene.forward(loaded), scene.stream, "Predicting"):
        parts = uncertainty_parts(outputs.logits.cpu(), loaded._readout)
        rows.append(parts.mean(0, keepdim=True) if loaded.task == SEGMENTATION else parts)
    table = DataFrame(torch.cat(rows).numpy(), columns=PARTS)
    table.insert(0, "path", scene.cache.names)
    return table.iloc[listing_order(scene.cache)].reset_index(drop=True)
