"""Masks as data sets and tools save them."""

import json

import numpy as np
import pytest
from colours import by_pixel, leaf_frame, leaf_model
from PIL import Image
from support import save

import fieldfit
from fieldfit import InputError


def miou(folder, model=None):
    return fieldfit.evaluate(model or leaf_model(), folder)["miou"]


def blurred(mask):
    large = mask.resize((150, 100), Image.Resampling.NEAREST)
    return large.resize(mask.size, Image.Resampling.BICUBIC)


@pytest.mark.parametrize(
    ("frame", "name", "change"),
    [
        ("images/a.png", "masks/a.jpg", lambda mask: mask.convert("RGB")),
        ("images/a.png", "masks/a.png", blurred),
        ("images/a.png", "masks/a_segmentation.png", None),
        ("images/a.png", "gt/a-GT.gif", None),
        ("a.tif", "a_mask.tif", None),
    ],
)
def test_black_and_white_masks(frame, name, change, tmp_path):
    pixels, mask = leaf_frame()
    save(tmp_path / frame, pixels)
    save(tmp_path / name, (change or Image.Image.copy)(Image.fromarray(255 * mask)))
    assert miou(tmp_path) > 0.99


def test_areas_of_grey_are_not_taken_for_smoothing(tmp_path):
    pixels, mask = leaf_frame()
    mask *= 255
    mask[25:, :20], mask[25:, 30:] = 85, 170
    save(tmp_path / "images/a.png", pixels)
    save(tmp_path / "masks/a.png", mask)
    with pytest.raises(InputError, match="holds the value 85"):
        miou(tmp_path)


def turned_set(folder, tag, stored, plain=False):
    turn = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90}[tag]
    (exif := Image.Exif())[274] = tag
    for index in range(2):
        frame, mask = map(Image.fromarray, leaf_frame(index))
        frame = Image.fromarray(np.indices((40, 56)).sum(0).astype(np.uint8)) if plain else frame
        save(folder / f"images/{index}.jpg", frame.transpose(turn), exif=exif, subsampling=0)
        save(folder / f"masks/{index}.png", mask.transpose(turn) if stored else mask)
    return folder


@pytest.mark.parametrize("tag", [3, 6])
@pytest.mark.parametrize("stored", [False, True])
def test_a_mask_fits_its_photo_whichever_way_it_was_drawn(tag, stored, tmp_path):
    assert miou(turned_set(tmp_path, tag, stored)) == 1


def test_a_half_turn_that_nothing_decides_is_refused(tmp_path):
    with pytest.raises(InputError, match="EXIF"):
        miou(turned_set(tmp_path, 3, True, plain=True))


def test_labelmes_shapes_score_teach_and_train(tmp_path):
    shapes = [
        {"label": "leaf", "shape_type": "rectangle", "points": [[26, 18], [6, 4]]},
        {"label": "leaf", "points": [[6, 4], [26, 4], [26, 19], [6, 19]]},
    ]
    for index, shape in enumerate(shapes):
        save(tmp_path / f"site/{index}.png", leaf_frame(index)[0])
        (tmp_path / f"site/{index}.json").write_text(json.dumps({"shapes": [shape]}))
    site = tmp_path / "site"
    assert miou(site) == 1
    fieldfit.adapt(leaf_model(), site, labels=site, guide="none", epochs=1, out=tmp_path / "run")
    assert json.loads((tmp_path / "run/run.json").read_text())["labels"]["used"] == 2
    quick = {"arch": "fpn:test_resnet", "pretrained": False, "epochs": 1}
    assert fieldfit.train(site, out=tmp_path / "new", **quick).classes == ("background", "leaf")


def test_labelmes_voc_export(tmp_path):
    pixels, mask = leaf_frame()
    save(tmp_path / "JPEGImages/a.png", pixels)
    save(tmp_path / "SegmentationClassPNG/a.png", mask)
    (tmp_path / "SegmentationClass").mkdir()
    np.save(tmp_path / "SegmentationClass/a.npy", mask)
    (tmp_path / "class_names.txt").write_text("_background_\nleaf")
    assert miou(tmp_path) == 1


def test_a_reordered_segmenter_needs_the_masks_numbering(tmp_path):
    pixels, mask = leaf_frame()
    save(tmp_path / "site/images/a.png", pixels)
    save(tmp_path / "site/masks/a.png", mask)
    network, quick = by_pixel(np.eye(3)), {"guide": "none", "epochs": 1, "out": tmp_path / "run"}
    model = leaf_model(network, classes=["background", "leaf", "sky"])
    fieldfit.adapt(model, tmp_path / "site", only_classes="leaf,background", **quick)
    cut = fieldfit.load(tmp_path / "run", network=network)
    with pytest.raises(InputError, match=r"classes.txt"):
        miou(tmp_path / "site", cut)
    (tmp_path / "site/classes.txt").write_text("background\nleaf\n")
    assert miou(tmp_path / "site", cut) == 1
