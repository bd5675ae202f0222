"""A model as an ONNX file that says how to feed it, checked against the model itself."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from fieldfit._core.contracts import Forward
from fieldfit._core.errors import RunError, gist
from fieldfit._core.files import atomic_file
from fieldfit._models.model import Model
from fieldfit._models.probing import noise

INPUT = "images"
OUTPUTS = ("logits", "probabilities")
_TOLERANCE = 2e-3  # of the largest output; the runtime fuses layers, and so rounds differently

# The task's way from a network and a batch of images to the logits that users get.
LogitsOf = Callable[[Model, Forward, Tensor], Tensor]


class _Deployed(nn.Module):
    """Standardised images in, logits and probabilities out."""

    def __init__(self, model: Model, logits_of: LogitsOf) -> None:
        super().__init__()
        self.network, self.model, self._logits_of = model.network, model, logits_of

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits = self._logits_of(self.model, self.model._run, images)
        return logits, self.model._readout.log_probabilities(logits).exp()


def export_onnx(model: Model, path: Path, logits_of: LogitsOf, producer: str) -> None:
    """`path` appears only once onnxruntime agrees with the model."""
    deployed = _Deployed(model, logits_of).eval().requires_grad_(False)
    used = model.preprocessing
    axes = {0: "batch"} | ({2: "height", 3: "width"} if used.resize == "none" else {})
    try:
        with _quiet():
            program = torch.onnx.export(
                deployed,
                (noise(used),),
                input_names=[INPUT],
                output_names=OUTPUTS,
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunError(
            f"PyTorch cannot export this network ({gist(error.__cause__ or error)}). Its forward "
            "pass must not branch on the values in a tensor."
        ) from error
    assert program is not None
    program.model.producer_name = producer
    program.model.metadata_props.update(_metadata(model))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    with atomic_file(path) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
        _check(scratch, deployed)


def _metadata(model: Model) -> dict[str, str]:
    used = model.preprocessing
    preprocessing = {
        "size": None if used.resize == "none" else used.size,
        "resize": used.resize,
        "crop_share": used.crop_share,
        "interpolation": used.interpolation,
        "mean": used.mean,
        "std": used.std,
        "rounds_down": used.rounds_down,
        "pixel_range": used.pixel_range,
    } | ({} if used.scale == 1 else {"scale": used.scale})
    return {
        "task": model.task,
        "classes": json.dumps(model.classes),
        "preprocessing": json.dumps(preprocessing),
    }


def _check(path: Path, deployed: _Deployed) -> None:
    """On other batch and frame sizes than were traced, since a trace can freeze them silently."""
    import onnxruntime

    used = deployed.model.preprocessing
    odd = replace(used, size=(139, 203), side_multiple=1) if used.resize == "none" else used
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    way_out = "Nothing was written."
    if used.resize == "none":
        way_out += " Give --image-size to export it for frames of one size."
    for inputs in (noise(used, images=1), noise(odd, images=3)):
        try:
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            results = session.run(OUTPUTS, {INPUT: inputs.numpy()})
        except Exception as error:  # the runtime's errors share no base class
            raise RunError(
                f"onnxruntime cannot run the exported network ({gist(error)}). {way_out}"
            ) from error
        for name, result, expected in zip(OUTPUTS, results, deployed(inputs), strict=True):
            allowed = _TOLERANCE * max(float(expected.abs().max()), 1e-3)
            if (
                result.shape != expected.shape
                or not abs(result - expected.numpy()).max() <= allowed
            ):
                raise RunError(f"The exported network's {name} differ from the model's. {way_out}")


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns at length of its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
