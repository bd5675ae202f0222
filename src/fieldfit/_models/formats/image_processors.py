"""Between a transformers image processor and a `Preprocessing`.

Each family gives its own meaning to `size` and `crop_pct`, and some rescale twice or swap the
channels. So a processor is measured, on plain colours and ramps, and its settings are not read.
"""

import json
import math
from typing import Any

import numpy as np
from PIL import Image

from fieldfit._core.preprocessing import Preprocessing
from fieldfit._core.task import SEGMENTATION
from fieldfit._models.model import Model

PROCESSOR = "preprocessor_config.json"
_HEIGHT, _WIDTH = 768, 1024


def measure(processor: Any, channels: int) -> tuple[Preprocessing, bool]:
    """What the processor does, and whether it puts blue first."""

    def run(pixels: Any) -> np.ndarray:
        frame = np.broadcast_to(pixels, (_HEIGHT, _WIDTH, 3)).astype(np.uint8)
        image = Image.fromarray(frame).convert("L" if channels == 1 else "RGB")
        values = processor(images=image, return_tensors="pt")["pixel_values"]
        return values[0, :channels].double().numpy()

    black, white, red = run(0), run(255), run((255, 0, 0))
    height, width = black.shape[1:]
    low, high, lit = (plane[:, height // 2, width // 2] for plane in (black, white, red))
    blue_first = channels == 3 and bool(lit[2] > low[2] + (high[2] - low[2]) / 2)
    order = slice(None, None, -1 if blue_first else 1)
    statistics: dict[str, Any] = {
        "mean": tuple(round(float(v), 6) + 0.0 for v in (-low / (high - low))[order]),
        "std": tuple(float(f"{v:.6g}") for v in (1 / (high - low))[order]),
        "interpolation": Image.Resampling(getattr(processor, "resample", 2)).name.lower(),
    }
    if (height, width) == (_HEIGHT, _WIDTH) and not getattr(processor, "do_resize", True):
        return Preprocessing(resize="none", **statistics), blue_first

    def resized_side(line: np.ndarray) -> int:
        """A ramp climbs by its whole range over the resized side, whatever is then cut off."""
        middle = line[len(line) // 16 : -len(line) // 16]
        return round((high[0] - low[0]) * 256 / 255 / np.polyfit(range(len(middle)), middle, 1)[0])

    tall = resized_side(run(_ramp(_HEIGHT)[:, None, None])[0, :, width // 2])
    wide = resized_side(run(_ramp(_WIDTH)[None, :, None])[0, height // 2])
    keeps_proportions = abs(wide / tall - _WIDTH / _HEIGHT) < abs(wide / tall - width / height)
    share = min(height / tall, 1.0)
    if math.floor(height / share) < tall:  # rounding must not cost a pixel
        share = math.nextafter(share, 0)
    resize = "crop" if keeps_proportions else "squash"
    return Preprocessing((height, width), resize, share, **statistics), blue_first


def _ramp(length: int) -> np.ndarray:
    return np.arange(length) * 256 // length


def settings_for(model: Model) -> dict[str, Any]:
    """The model's own processor if it still holds, or else a general one that does the same."""
    origin, used = model._origin, model.preprocessing
    own = json.loads(origin.files.get(PROCESSOR, "{}"))
    fields = ("size", "resize", "crop_share", "interpolation", "mean", "std")
    if own and all(getattr(origin.described, name) == getattr(used, name) for name in fields):
        return own
    kind = "BeitImageProcessor" if model.task == SEGMENTATION else "BitImageProcessor"
    tall, wide = (math.floor(side / used.crop_share) for side in used.size)
    by_edge = used.resize == "crop"
    order = slice(None, None, -1 if origin.blue_first else 1)
    return (own if origin.blue_first else {"image_processor_type": kind}) | {
        "do_resize": used.resize != "none",
        "size": {"shortest_edge": max(tall, wide)} if by_edge else {"height": tall, "width": wide},
        "resample": Image.Resampling[used.interpolation.upper()].value,
        "do_center_crop": used.resize != "none",
        "crop_size": {"height": used.size[0], "width": used.size[1]},
        "do_convert_rgb": used.channels == 3,
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": used.mean[order],
        "image_std": used.std[order],
    }
