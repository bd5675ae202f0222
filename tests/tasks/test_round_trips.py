"""Drafts that go through CVAT or Label Studio, and come back corrected.

The tests that use those tools' own libraries need the extra `tools`, and are skipped without it.
"""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import save, write_scenes

import fieldfit
from fieldfit._tasks.segmentation.annotation import cvat, label_studio
from fieldfit._tasks.segmentation.annotation.finding import DrawnMasks
from fieldfit._tasks.segmentation.maps import flat_names
from fieldfit._tasks.segmentation.masks import MaskCache, Numbering

DRAFT = np.arange(3, dtype=np.uint8).repeat(16)[:, None].repeat(64, 1)
STROKE = np.zeros(DRAFT.shape, bool)
STROKE[:, 20:23] = True  # across every class


def read_back(export, frame, classes):
    drawn = DrawnMasks(export, [frame], classes, "site")
    return MaskCache(drawn.of([0]), [0], [DRAFT.shape], Numbering(classes))[0]


@pytest.mark.parametrize("label", range(3))
@pytest.mark.parametrize("library", [False, True])
def test_a_brush_stroke_arrives_over_any_class(tmp_path, label, library):
    encode, decode = label_studio.encode, lambda rle: label_studio.decode(rle, *DRAFT.shape)
    if library:
        brush = pytest.importorskip("label_studio_sdk.converter.brush")
        encode = lambda inside: brush.mask2rle(inside.astype(np.uint8))  # noqa: E731
        decode = lambda rle: brush.decode_rle(rle).reshape(*DRAFT.shape, 4)[..., 3] > 0  # noqa: E731
    classes, file = ["a", "b", "c"], tmp_path / "tasks.json"
    label_studio.write_tasks(file, {"1.png": (Image.new("RGB", (64, 48)), DRAFT)}, classes)
    (task,) = json.loads(file.read_text())
    task["annotations"], task["predictions"] = task["predictions"], [7]
    region = task["annotations"][0]["result"][label]["value"]
    region["rle"] = encode(decode(region["rle"]) | STROKE)  # which erases no other region
    (export := tmp_path / "export.json").write_text(json.dumps([task]))
    assert (read_back(export, "1.png", classes) == np.where(STROKE, label, DRAFT)).all()


@pytest.mark.parametrize("first", ["background", "Background", "__background__", "a:b", "#1"])
@pytest.mark.parametrize("library", [False, True])
def test_cvat_gets_every_name_as_it_is(tmp_path, first, library):
    classes, (name,) = [first, "b", "c"], flat_names(["#1.jpg"])
    cvat.write_archive(tmp_path / "draft.zip", {name.removesuffix(".png"): DRAFT}, classes)
    shutil.unpack_archive(tmp_path / "draft.zip", export := tmp_path / "draft")
    if library:
        datumaro = pytest.importorskip("datumaro")
        data = datumaro.Dataset.import_from(str(export), "voc_segmentation")
        (item,), names = data, data.categories()[datumaro.AnnotationType.label]
        assert {names[each.label].name for each in item.annotations} == set(classes)
        data.export(str(export := tmp_path / "export"), "voc_segmentation", label_map="source")
    assert (read_back(export, "#1.jpg", classes) == DRAFT).all()


def test_what_a_person_left_as_it_was_is_no_evidence(segmenter, tmp_path):
    site = write_scenes(tmp_path / "site", 8, seed=11, light=(0.5, 0.35, 0.3))
    first = fieldfit.adapt(segmenter, site, out=tmp_path / "first", method="bn").path
    assert first.joinpath("to-label/cvat.zip").exists()
    shutil.unpack_archive(first / "to-label/cvat.zip", export := tmp_path / "export")
    with pytest.raises(fieldfit.InputError, match="own masks, without a correction"):
        fieldfit.adapt(segmenter, site, labels=export)
    for file in (export / cvat.MASKS).iterdir():
        colours = np.array(Image.open(file))
        colours[0, 0] = colours[-1, -1]
        save(file, colours)
    fieldfit.adapt(segmenter, site, labels=export, epochs=4, out=tmp_path / "second")
    record = json.loads((tmp_path / "second/run.json").read_text())
    assert record["choices"]["held_out"]["source"] > 0.95
    assert record["verdict"] != "better"
    assert record["estimate"] is None
