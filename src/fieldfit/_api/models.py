"""`fieldfit.load` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from fieldfit._api.keywords import ModelKeywords, model_request, with_keywords
from fieldfit._core.errors import InputError, import_extra
from fieldfit._core.files import PathLike, check_output_file

if TYPE_CHECKING:
    from torch import nn

    from fieldfit._models.model import Model

_PRODUCER = "fieldfit"


@with_keywords
def load(
    model: "PathLike | Model | nn.Module",
    *,
    network: "nn.Module | None" = None,
    **keywords: Unpack[ModelKeywords],
) -> "Model":
    """Open a model, in eval mode on the CPU. In Python only.

    Returns:
        A `Model`, with its `network`, `classes`, `task` and `preprocessing`. A module that you pass
        is copied.
    """
    request = model_request(model, keywords, network=network)

    from fieldfit._models.loading import load_model

    return load_model(request)


@with_keywords
def export(
    model: "PathLike | Model | nn.Module",
    *,
    onnx: PathLike,
    overwrite: bool = False,
    network: "nn.Module | None" = None,
    **keywords: Unpack[ModelKeywords],
) -> Path:
    """Write a model as one ONNX file, with its class names and preprocessing.

    Args:
        onnx: The file to write.

    Returns:
        Its path.
    """
    request, path = model_request(model, keywords, network=network), Path(onnx)
    check_output_file(path, overwrite, inputs=(model, request.classes))
    if path.exists() and not _written_by_fieldfit(path):
        raise InputError(
            f"{path} is not an ONNX file that fieldfit wrote, so --overwrite leaves it alone. "
            "Choose another name."
        )
    for library in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(library, "onnx", "Export")

    from fieldfit._pipelines import inference as pipeline

    pipeline.export(request, path, _PRODUCER)
    return path


def _written_by_fieldfit(path: Path) -> bool:
    onnx = import_extra("onnx", "onnx", "Export")
    try:
        return bool(onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER)
    except Exception:  # protobuf's own error, for a file of another kind
        return False
