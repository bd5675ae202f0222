"""Refit a trained image model to the place where it is deployed.

The public surface is `__all__` and `fieldfit.parts`. Names load on first use, so importing the
package does not import torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fieldfit._api.adapt import adapt
    from fieldfit._api.check import check
    from fieldfit._api.demo import demo
    from fieldfit._api.evaluate import evaluate
    from fieldfit._api.export import export
    from fieldfit._api.load import load
    from fieldfit._api.predict import predict
    from fieldfit._api.rectify import rectify
    from fieldfit._api.run import Run
    from fieldfit._api.train import train
    from fieldfit._api.uncertainty import uncertainty
    from fieldfit._bench.bench import bench
    from fieldfit._core.errors import InputError, RunError
    from fieldfit._models.model import Model

__all__ = [
    "InputError",
    "Model",
    "Run",
    "RunError",
    "adapt",
    "bench",
    "check",
    "demo",
    "evaluate",
    "export",
    "load",
    "predict",
    "rectify",
    "train",
    "uncertainty",
]
_HOMES = {
    "bench": "_bench.bench",
    "InputError": "_core.errors",
    "RunError": "_core.errors",
    "Model": "_models.model",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("fieldfit")
    if name == "parts":
        return importlib.import_module("fieldfit.parts")
    if name not in __all__:
        raise AttributeError(f"module 'fieldfit' has no attribute '{name}'")
    home = _HOMES.get(name, f"_api.{name.lower()}")
    return getattr(importlib.import_module(f"fieldfit.{home}"), name)


def __dir__() -> list[str]:
    return __all__
