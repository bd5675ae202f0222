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
    """Open a model, in eval mode on the CPU. A module that is passed in is copied, not changed.

    Args:
        model: A model folder, a run, a hub name, a weights file or a `torch.nn.Module`.
        arch: The architecture of a weights file, such as `resnet18` or `smp:Unet:resnet34`.
        classes: The class names in the order of the outputs: a list, NAME,NAME or a file.
        head: The layer or the output that gives the logits, where a model has several.
        weights: The set of weights to take, where a file has several, such as `state_dict_ema`.
        channel_order: `bgr` for a model that reads blue first. `mean` and `std` then do too.
        network: A module to put the weights into, for an architecture of your own.
        trust_pickle: Let a weights file run code as it is read.
        image_size: One side, or (height, width), in place of the model's own.
        resize: `squash`, `crop`, or for a segmenter `none`.
        mean: Subtracted from pixels that run from 0 to 1: one number, or one a channel.
        std: What those pixels are then divided by.
        pixel_range: In files of more than 8 bits, the value of white, or (black, white).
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
    """Write a model as one ONNX file, checked in onnxruntime, and return its path.

    The file takes a batch of standardised `images`, and gives `logits` and `probabilities`. Its
    metadata holds the class names and the preprocessing. The other options are those of `load`.

    Args:
        model: A model folder, a run, a hub name, a weights file or a `torch.nn.Module`.
        onnx: The file to write.
        overwrite: Replace that file, if fieldfit wrote it.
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
