"""Kinds of model file that fieldfit cannot adapt, each with its own way out. It needs no torch."""

import zipfile
from collections.abc import Collection
from pathlib import Path

from fieldfit._core.errors import InputError

_EXPORTED = {
    ".engine": "TensorRT", ".gguf": "GGUF", ".mlmodel": "Core ML", ".onnx": "ONNX", ".ort": "ONNX",
    ".pt2": "torch.export", ".pte": "ExecuTorch", ".tflite": "TensorFlow Lite",
}  # fmt: skip
_OTHER_FRAMEWORKS = {".h5": "Keras", ".keras": "Keras", ".msgpack": "Flax", ".pb": "TensorFlow"}
_ADAPTER = "adapter_config.json"


def refuse_foreign_file(path: Path) -> None:
    suffix = path.suffix.lower()
    if kind := _EXPORTED.get(suffix) or (_is_torchscript(path) and "TorchScript"):
        raise InputError(
            f"{path} is in {kind} format, which runs a model but cannot train it. Give the "
            "PyTorch model that it was exported from: its folder, or its state_dict() with --arch."
        )
    if suffix in _OTHER_FRAMEWORKS:
        raise InputError(
            f"{path} is a {_OTHER_FRAMEWORKS[suffix]} model, and fieldfit reads PyTorch's alone. "
            "Convert its weights to a PyTorch module first."
        )
    if path.stem == "adapter_model":
        refuse_adapter([_ADAPTER], path)


def refuse_adapter(files: Collection[str], where: object) -> None:
    """`files` are the names in a model's folder or repository."""
    if _ADAPTER in files:
        raise InputError(
            f"{where} holds a PEFT adapter, such as LoRA, which fieldfit does not apply. Merge it "
            "into its base with peft's merge_and_unload(), and save that model and its processor "
            "to a new folder."
        )


def _is_torchscript(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("constants.pkl") for name in archive.namelist())
    except (zipfile.BadZipFile, OSError):
        return False
