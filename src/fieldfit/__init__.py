"""Refit a trained image model to the place where it is deployed.

The public surface is `__all__` and `fieldfit.parts`. Names load on first use, so importing the
package does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fieldfit._api.check import check as check
    from fieldfit._api.demo import demo as demo
    from fieldfit._api.inference import drift as drift
    from fieldfit._api.inference import predict as predict
    from fieldfit._api.inference import uncertainty as uncertainty
    from fieldfit._api.measuring import evaluate as evaluate
    from fieldfit._api.measuring import sample as sample
    from fieldfit._api.models import export as export
    from fieldfit._api.models import load as load
    from fieldfit._api.rectify import rectify as rectify
    from fieldfit._api.training import adapt as adapt
    from fieldfit._api.training import train as train
    from fieldfit._bench.bench import bench as bench
    from fieldfit._core.errors import InputError as InputError
    from fieldfit._core.errors import RunError as RunError
    from fieldfit._models.model import Model as Model
    from fieldfit._runs.run import Run as Run

_MODULES = {
    "_api.check": ["check"],
    "_api.demo": ["demo"],
    "_api.inference": ["drift", "predict", "uncertainty"],
    "_api.measuring": ["evaluate", "sample"],
    "_api.models": ["export", "load"],
    "_api.rectify": ["rectify"],
    "_api.training": ["adapt", "train"],
    "_bench.bench": ["bench"],
    "_core.errors": ["InputError", "RunError"],
    "_models.model": ["Model"],
    "_runs.run": ["Run"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("fieldfit")
    if name == "parts":
        return importlib.import_module("fieldfit.parts")
    if name not in __all__:
        raise AttributeError(f"module 'fieldfit' has no attribute '{name}'")
    return getattr(importlib.import_module(f"fieldfit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
