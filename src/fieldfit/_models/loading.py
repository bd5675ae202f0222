"""From whatever the user calls a model to a `Model` that fieldfit may change."""

import copy
from dataclasses import replace
from pathlib import Path

from fieldfit._core.errors import InputError
from fieldfit._core.model_request import ModelRequest
from fieldfit._models.model import Model
from fieldfit._models.storage import DESCRIPTION, open_saved_model


def load_model(request: ModelRequest) -> Model:
    """The model is in eval mode, on the CPU, and shares nothing with the caller's objects."""
    if isinstance(request.model, Model):
        model = replace(request.model, network=copy.deepcopy(request.model.network).cpu().eval())
    else:
        path = Path(request.model)
        folder = path / "model" if (path / "run.json").exists() else path
        if not (folder / DESCRIPTION).exists():
            raise InputError(f"{path} is no model: it holds no {DESCRIPTION}.")
        model = open_saved_model(folder, request.network)
    return replace(model, preprocessing=request.options.applied_to(model.preprocessing))
