"""Label Studio's JSON: tasks whose results are brush strokes or polygons."""

import base64
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
from PIL import Image, ImageDraw

from fieldfit._core.errors import InputError, refusing, suggestion
from fieldfit._core.task import IGNORED
from fieldfit._data.labels.matching import path_of_address
from fieldfit._tables.class_names import match_class
from fieldfit._tables.reading import read_text
from fieldfit._tasks.segmentation.maps import palette

_EXPORT = "In Label Studio, export the project as JSON."
_RUN_BITS = (3, 4, 8, 16)
_CHANNELS = 4  # a stroke is an RGBA image, of which the last channel counts
_MOST_PIXELS = 100_000_000


def write_tasks(
    file: Path,
    frames: Mapping[str, tuple[Image.Image, np.ndarray]],
    classes: Sequence[str],
) -> None:
    """Each frame's picture and labels, by its path. The interface goes beside `file`, as XML."""
    tasks = []
    for path, (picture, labels) in frames.items():
        picture.save(encoded := io.BytesIO(), "JPEG", quality=95)
        image = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
        results = [
            {
                "id": f"class{k}",
                "from_name": "classes",
                "to_name": "image",
                "type": "brushlabels",
                "original_width": labels.shape[1],
                "original_height": labels.shape[0],
                "value": {"format": "rle", "rle": encode(labels == k), "brushlabels": [classes[k]]},
            }
            for k in np.unique(labels).tolist()
        ]
        # An export keeps `data` whole, and may keep only the number of a prediction.
        data = {"image": image, "path": path, "draft": json.dumps(results)}
        tasks.append({"data": data, "predictions": [{"result": results}]})
    file.write_text(json.dumps(tasks), encoding="utf-8")
    labels_xml = "".join(
        f'    <Label value={quoteattr(name)} background="#{colour.tobytes().hex()}"/>\n'
        for name, colour in zip(classes, palette(len(classes)), strict=True)
    )
    file.with_suffix(".xml").write_text(
        '<View>\n  <Image name="image" value="$image" zoom="true"/>\n'
        f'  <BrushLabels name="classes" toName="image">\n{labels_xml}  </BrushLabels>\n</View>\n',
        encoding="utf-8",
    )


def read_export(file: Path, classes: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Each annotated frame's name and mask. A correction covers a draft, and a later region an
    earlier one."""
    with refusing(f"{file} is no export of Label Studio", _EXPORT):
        tasks = json.loads(read_text(file))
        if isinstance(tasks, dict) and {"images", "annotations"} <= tasks.keys():
            raise InputError(
                f"{file} is in COCO's format, which fieldfit does not read as masks. Export PNG "
                "masks."
            )
        for task in tasks if isinstance(tasks, list) else [tasks]:
            name = _frame_name(task["data"])
            drawn = [
                regions
                for each in task.get("annotations", ())
                if not each.get("was_cancelled") and (regions := _regions(each, file))
            ]
            if len(drawn) > 1:
                raise InputError(f"{file} has {len(drawn)} annotations of {name}. Keep one.")
            if drawn:
                draft = _draft(task, file)
                earlier = _painted(draft, classes, file) if draft else None
                yield name, _painted(drawn[0], classes, file, earlier)


def _draft(task: Mapping[str, Any], file: Path) -> list[Any]:
    """The regions that the annotator started from."""
    if "draft" in task["data"]:
        return json.loads(task["data"]["draft"])
    found = [
        *(each.get("prediction") for each in task["annotations"]),
        *task.get("predictions", ()),
    ]
    return next((_regions(each, file) for each in found if isinstance(each, dict) and each), [])


def _frame_name(data: Mapping[str, Any]) -> str:
    if "path" in data:
        return str(data["path"])
    return path_of_address(str(data.get("image") or next(iter(data.values()))))


def _regions(annotation: Mapping[str, Any], file: Path) -> list[Any]:
    results = [each for each in annotation["result"] if "original_width" in each]
    for result in results:
        if not {"rle", "points"} & result["value"].keys():
            raise InputError(
                f"{file} holds a region of the type {result['type']}. Use brushes or polygons."
            )
    # A tool without labels of its own gives two results, of which one names the class.
    named = {each.get("id") for each in results if _names(each)}
    return [each for each in results if _names(each) or each.get("id") not in named]


def _names(result: Mapping[str, Any]) -> list[str]:
    return list(result["value"].get(result["type"]) or ()) if "labels" in result["type"] else []


def _painted(
    regions: Sequence[Any], classes: Sequence[str], file: Path, draft: np.ndarray | None = None
) -> np.ndarray:
    """The brush adds to one region, and leaves the `draft`'s region under the stroke as it is."""
    width, height = int(regions[0]["original_width"]), int(regions[0]["original_height"])
    if not 0 < width * height <= _MOST_PIXELS:
        raise ValueError(f"a frame is {width} × {height}")
    mask, corrections = np.full((2, height, width), IGNORED, np.uint8)
    for region in regions:
        if len(names := _names(region)) != 1:
            raise InputError(f"{file} has a region with {len(names)} labels. Give each one label.")
        if (label := match_class(names[0], classes)) is None:
            raise InputError(
                f"{file} has the label '{names[0]}', which the model lacks. "
                f"{suggestion(names[0], classes)}"
            )
        if "rle" in region["value"]:
            inside = decode(region["value"]["rle"], height, width)
        else:
            points = np.array(region["value"]["points"]) * (width, height) / 100 - 0.5
            ImageDraw.Draw(shape := Image.new("1", (width, height))).polygon(
                points.round().ravel().tolist(), 1
            )
            inside = np.asarray(shape)
        mask[inside] = label
        if draft is not None:
            corrections[inside & (draft != label)] = label
    return np.where(corrections == IGNORED, mask, corrections)


def encode(inside: np.ndarray) -> list[int]:
    """The bit stream of a brush: a header, then a flag, a length and a byte for each run."""
    values = inside.ravel()
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    bits = [f"{_CHANNELS * len(values):032b}{8 - 1:05b}", *(f"{n - 1:04b}" for n in _RUN_BITS)]
    for start, length in zip(starts, _CHANNELS * np.diff(starts, append=len(values)), strict=True):
        for done in range(0, length, 2 ** _RUN_BITS[-1]):
            count = min(int(length - done), 2 ** _RUN_BITS[-1]) - 1
            kind, size = next((k, n) for k, n in enumerate(_RUN_BITS) if count < 2**n)
            bits.append(f"1{kind:02b}{count:0{size}b}{255 * int(values[start]):08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) - ord("0")).tolist()


def decode(stream: Sequence[int], height: int, width: int) -> np.ndarray:
    bits = io.BytesIO((np.unpackbits(np.array(stream, np.uint8)) + ord("0")).tobytes())

    def read(count: int) -> int:
        return int(bits.read(count), 2)

    if read(32) != _CHANNELS * height * width:
        raise ValueError("a stroke has another size than its frame")
    word, sizes = read(5) + 1, [read(4) + 1 for _ in _RUN_BITS]
    values, done = np.zeros(_CHANNELS * height * width, np.uint8), 0
    while done < len(values):
        repeats = read(1)
        count = read(sizes[read(2)]) + 1
        values[done : done + count] = read(word) if repeats else [read(word) for _ in range(count)]
        done += count
    opacity = values.reshape(height, width, _CHANNELS)[..., -1]
    return opacity > opacity.max() // 2  # a script may write 1 for 255
