"""The descriptions of the arguments that several functions share."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

GROUPS = {
    "Inputs and outputs": {
        "model": (
            "A run, a model folder, a timm or transformers name, or a weights file. In Python, "
            "also a module or a Model."
        ),
        "images": (
            "A folder, searched recursively, or a list file. In Python, also paths, a Dataset or "
            "an array."
        ),
        "overwrite": "Replace what fieldfit wrote there before.",
    },
    "Your own model": {
        "arch": (
            "The architecture of a weights file, as resnet18, timm:resnet18 or smp:Unet:resnet34."
        ),
        "classes": "The class names in the order of the outputs: NAME,NAME, or a file.",
        "head": "The layer or the output that gives the logits, where several could.",
        "weights": "The set of weights to take, where the file has several, as state_dict_ema.",
        "channel_order": (
            "rgb, or bgr for a model trained on OpenCV's images. The mean and std follow it."
        ),
        "trust_pickle": "Let a checkpoint run the code in it. Only for files that you trust.",
        "network": "A module to put the weights into, for an architecture of your own.",
    },
    "Preprocessing": {
        "image_size": "One side, as 224, or HEIGHTxWIDTH.",
        "resize": (
            "squash (keep the whole frame), crop (keep its proportions), margin (squash, then cut"
            " an eighth), or none for a segmenter."
        ),
        "mean": (
            "Subtracted from pixels that run from 0 to 1: one number, or one a channel, as "
            "0.5,0.4,0.3."
        ),
        "std": "What those pixels are then divided by.",
        "pixel_range": "In files of more than 8 bits, the value of white, as 4095, or BLACK,WHITE.",
    },
    "Training": {
        "freeze_backbone": "Compute features once, and train the rest on them.",
        "bfloat16": (
            "Train the whole network in 16 bits. Needs AVX-512 BF16, or an NVIDIA GPU from Ampere"
            " on."
        ),
        "epochs": "Passes over the images. The default depends on the method and their number.",
        "rate": "The learning rate. The backbone takes a tenth of it.",
        "optimiser": "sgd (the papers'), adam, or mixed (adam for the backbone alone).",
        "augment": (
            "none, or some of crop,flip,shift,rotate,zoom. Default: as the model was trained, or "
            "else crop."
        ),
        "seed": "The same seed gives the same result on the same CPU.",
        "resume": "Go on with an interrupted run.",
    },
    "Running": {
        "device": "auto, cpu, cuda, cuda:1 or mps.",
        "batch_size": "Images in one step.",
        "test_scales": "Average a segmenter's logits over these scales, as 0.75 1 1.25.",
        "test_flip": "Average them with those of the mirrored frame.",
    },
}
SHARED = {name: text for group in GROUPS.values() for name, text in group.items()}


def entries(names: Iterable[str]) -> str:
    """Lines for the section `Args:` of a docstring."""
    return "".join(f"\n    {name}: {SHARED[name]}" for name in names)


def describe_shared(function: Callable[..., Any]) -> None:
    """Add to its `Args:` those of its arguments that it does not describe itself."""
    start, heading, rest = inspect.cleandoc(function.__doc__ or "").partition("\n\nReturns:")
    own = re.findall(r"^    (\w+):", start, re.MULTILINE)
    others = (name for name in inspect.signature(function).parameters if name not in own)
    function.__doc__ = start + "\n\nArgs:" * (not own) + entries(others) + heading + rest
