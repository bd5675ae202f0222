"""Labels that come as JSON or XML: those of Label Studio, labelme, CVAT and Hugging Face."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fieldfit._core.errors import InputError, listed, refusing
from fieldfit._data.formats import is_image
from fieldfit._data.labels.matching import is_address
from fieldfit._tables.cells import guard
from fieldfit._tables.reading import Table, read_bytes, read_text

SUFFIXES = (".json", ".jsonl", ".ndjson", ".xml")
_Record = Mapping[str, Any]
_TABLE = "Give a table with the columns path and label."


def read_export(file: Path) -> Table:
    """Its rows are numbered in the order of its records."""
    with refusing(f"{file} is no file of labels that fieldfit knows", _TABLE):
        records = _from_xml(file) if file.suffix.lower() == ".xml" else _from_json(file)
        return table_of(list(records), str(file))


def table_of(records: Sequence[_Record], source: str) -> Table:
    headers = list(dict.fromkeys(key for record in records for key in record))
    rows = [[guard(_cell(record.get(key))) for key in headers] for record in records]
    return Table(source, headers or ["path", "label"], rows, list(range(1, len(rows) + 1)))


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    return (
        "" if value is None else json.dumps(value) if isinstance(value, list | dict) else str(value)
    )


def _from_json(file: Path) -> Iterator[_Record]:
    text = read_text(file)
    if file.suffix.lower() != ".json":
        content = [json.loads(line) for line in text.splitlines() if line.strip()]
    elif isinstance(content := json.loads(text), dict):
        if {"images", "annotations"} <= content.keys():
            yield from _from_coco(content, file)
            return
        if not {"annotations", "shapes"} & content.keys():
            yield from ({"path": path, "label": label} for path, label in content.items())
            return
        content = [content]
    for record in content:
        if "shapes" in record:
            yield from_labelme(record, file)
        elif "data" in record and "annotations" in record:
            yield from _from_label_studio(record, file)
        else:
            yield record


def _regions(file: Path, kind: str) -> InputError:
    return InputError(
        f"{file} holds {kind}, and a classifier needs one class for each whole image. {_TABLE} For "
        "a segmenter, export masks as PNG files."
    )


def _from_label_studio(task: _Record, file: Path) -> Iterator[_Record]:
    texts = [each for each in task["data"].values() if isinstance(each, str)]
    path = task["data"].get("path") or next(t for t in texts if is_address(t) or is_image(t))
    for annotation in task["annotations"]:
        if annotation.get("was_cancelled") or not annotation["result"]:
            continue
        values = (
            result["value"]
            for result in annotation["result"]
            if "original_width" not in result or result["type"] == "choices"
        )
        names = [name for value in values for name in _chosen(value)]
        if not names:
            kinds = listed({result["type"] for result in annotation["result"]})
            raise _regions(file, f"Label Studio's {kinds}")
        yield {"path": path, "label": names}


def _chosen(value: _Record) -> list[str]:
    return [*value.get("choices", ()), *(branch[-1] for branch in value.get("taxonomy", ()))]


def from_labelme(record: _Record, file: Path) -> _Record:
    """Its flags are classes of the whole image."""
    flags = [name for name, chosen in (record.get("flags") or {}).items() if chosen]
    if record["shapes"] and not flags:
        raise _regions(file, "labelme's polygons")
    return {"path": record["imagePath"].replace("\\", "/").lstrip("./"), "label": flags}


def _from_coco(content: _Record, file: Path) -> Iterator[_Record]:
    """As iNaturalist and camera traps use it, with a category for each image."""
    if any(each.get("bbox") or each.get("segmentation") for each in content["annotations"]):
        raise _regions(file, "COCO's boxes or outlines")
    names = {each["id"]: each["name"] for each in content["categories"]}
    paths = {each["id"]: each["file_name"] for each in content["images"]}
    for each in content["annotations"]:
        yield {"path": paths[each["image_id"]], "label": names[each["category_id"]]}


def _from_xml(file: Path) -> Iterator[_Record]:
    root = ElementTree.fromstring(read_bytes(file))
    if root.find("object") is not None:
        raise _regions(file, "Pascal VOC's boxes")
    if root.find("image/tag") is None:
        raise _regions(file, "no tags of CVAT's, only shapes or nothing")
    for image in root.findall("image"):
        if tags := [tag.get("label") for tag in image.findall("tag")]:
            yield {"path": image.get("name"), "label": tags}
