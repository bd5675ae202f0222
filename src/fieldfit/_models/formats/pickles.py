"""The class names and transforms in a trusted pickle of Ultralytics or fastai."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fieldfit._core.errors import InputError, refusing
from fieldfit._models.formats.processors import measure_transform
from fieldfit._models.formats.raw_model import RawModel, with_channels

_YOLO_HEADS = ("Detect", "Segment", "Pose", "OBB", "v10Detect", "RTDETRDecoder")


def as_it_says(raw: RawModel, holder: Any, where: str) -> RawModel:
    """`holder` is the network itself, or fastai's `Learner` round it."""
    with refusing(
        f"The classes and transforms in {where} cannot be read", "Give its state_dict()."
    ):
        if not hasattr(holder, "dls"):
            return _ultralytics(raw, where)
        if type(getattr(holder, "loss_func", None)).__name__ == "BCEWithLogitsLossFlat":
            raw = replace(raw, problem_type="multi_label_classification")
        return _fastai(raw, holder.dls)


def _ultralytics(raw: RawModel, where: str) -> RawModel:
    network = raw.network
    if any(type(m).__name__ in _YOLO_HEADS and hasattr(m, "nc") for m in network.modules()):
        raise InputError(
            f"{where} is an Ultralytics detector, which fieldfit does not serve. Give a "
            "classification model, such as one trained from yolo11n-cls.pt."
        )
    names = getattr(network, "names", None)
    if isinstance(names, Mapping) and set(names) == set(range(len(names))):
        raw = replace(raw, classes=[str(names[index]) for index in range(len(names))])
    elif isinstance(names, list) and names:
        raw = replace(raw, classes=list(map(str, names)))
    transform = getattr(network, "transforms", None)
    if transform is None or not (steps := getattr(transform, "transforms", None)):
        return raw
    if any(type(step).__name__.startswith("Random") for step in steps):  # those of training
        return raw
    filters = (step.interpolation for step in steps if hasattr(step, "interpolation"))
    interpolation = str(getattr(next(filters, None), "value", "bilinear"))
    own, _, copied = measure_transform(transform, raw.preprocessing.channels, interpolation)
    uncopied = None if copied else "has transforms that pad or distort its images"
    return replace(raw, preprocessing=own, assumed=False, uncopied=uncopied)


def _fastai(raw: RawModel, loaders: Any) -> RawModel:
    vocabulary = getattr(loaders, "vocab", None)
    if vocabulary is not None and len(vocabulary):
        raw = replace(raw, classes=list(map(str, vocabulary)))
    pipelines = (getattr(loaders, name, None) for name in ("after_item", "after_batch"))
    steps = {type(step).__name__: step for each in pipelines for step in getattr(each, "fs", ())}
    if (resize := steps.get("Resize")) is None:
        return raw
    width, height = resize.size
    sizes = [
        step.size
        for name, step in steps.items()
        if name != "Resize" and getattr(step, "size", None)
    ]
    standardising = {
        name: tuple(round(v, 6) for v in getattr(steps["Normalize"], name).flatten().tolist())
        if "Normalize" in steps
        else (plain,)
        for name, plain in (("mean", 0.0), ("std", 1.0))
    }
    own = replace(
        raw.preprocessing,
        size=(int(height), int(width)),
        resize="squash" if resize.method == "squish" else "crop",
        crop_share=1.0,
        interpolation="bilinear",
        mean=standardising["mean"],
        std=standardising["std"],
    )
    own = with_channels(own, raw.preprocessing.channels)
    uncopied = "pads its images, or resizes them twice" if resize.method == "pad" or sizes else None
    return replace(raw, preprocessing=own, assumed=False, uncopied=uncopied)
