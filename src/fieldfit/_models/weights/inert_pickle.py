"""Reading the tensors of a checkpoint that also holds objects, without running any of them.

Training frameworks store their settings beside the weights, and `weights_only=True` then refuses
the whole file. Here nothing that the file names is imported: each name outside a short list
becomes a stand-in that accepts anything and does nothing.
"""

import pickle
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

_BUILDERS = {
    ("argparse", "Namespace"): Namespace,  # in which timm records how it trained
    ("collections", "OrderedDict"): OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): torch._utils._rebuild_tensor_v2,
    ("torch._utils", "_rebuild_parameter"): torch._utils._rebuild_parameter,
}


class _StandIn(dict[Any, Any]):
    """A dict, so that weights inside a framework's own kind of dict are still found."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: Any) -> "_StandIn":
        return _StandIn()

    def _ignore(self, content: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _BUILDERS.get((module, name)) or type("StandIn", (_StandIn,), {})


def load_tensors(path: Path) -> Any:
    """Only for PyTorch's zip format, which reads every object through the unpickler given."""
    restricted = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler)
    return torch.load(path, map_location="cpu", weights_only=False, pickle_module=restricted)
