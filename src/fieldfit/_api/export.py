"""`fieldfit.export`: write a model as ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fieldfit._core.errors import InputError, import_extra
from fieldfit._core.files import PathLike, check_output_file
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.preprocessing import PreprocessingOptions

if TYPE_CHECKING:
    from torch import nn

    from fieldfit._models.model import Model

_PRODUCER = "fieldfit"


def export(
    model: "PathLike | Model | nn.Module",
    *,
    onnx: PathLike,
    overwrite: bool = False,
    arch: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    head: str | None = None,
    network: "nn.Module | None" = None,
    trust_pickle: bool = False,
    image_size: int | str | Sequence[int] | None = None,
    resize: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
) -> Path:
    """Write a model as one ONNX file, checked in onnxruntime, and return its path.

    The file takes a batch of standardised `images`, and gives `logits` and `probabilities`. Its
    metadata holds the class names and the preprocessing. The other options are those of `load`.

    Args:
        model: A model folder, a run, a hub name, a weights file or a `torch.nn.Module`.
        onnx: The file to write.
        overwrite: Replace that file, if fieldfit wrote it.
    """
    options = PreprocessingOptions(image_size, resize, mean, std)
    request = ModelRequest(model, arch, classes, head, network, trust_pickle, options)
    path = Path(onnx)
    check_output_file(path, overwrite, inputs=(model, classes))
    if path.exists() and not _written_by_fieldfit(path):
        raise InputError(
            f"{path} is not an ONNX file that fieldfit wrote, so --overwrite leaves it alone. "
            "Choose another name."
        )
    for library in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(library, "onnx", "Export")

    from fieldfit._confidence.readout import log_probabilities
    from fieldfit._models.exporting import export_onnx
    from fieldfit._models.loading import load_model

    loaded = load_model(request)
    export_onnx(
        loaded, path, lambda logits: log_probabilities(logits, loaded._readout).exp(), _PRODUCER
    )
    return path


def _written_by_fieldfit(path: Path) -> bool:
    onnx = import_extra("onnx", "onnx", "Export")
    try:
        return bool(onnx.load_model_from_string(path.read_bytes()).producer_name == _PRODUCER)
    except Exception:  # protobuf's own error, for a file of another kind
        return False
