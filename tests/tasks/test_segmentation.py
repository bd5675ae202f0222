import json

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score
from support import save, scene, write_scenes
from torch import nn

import fieldfit
from fieldfit._tasks.segmentation.maps import mask_names


def stacked(folder):
    return np.stack([Image.open(file) for file in sorted(folder.glob("*.png"))])


def test_miou_is_that_of_the_predicted_masks(segmenter, scenes, tmp_path):
    fieldfit.predict(segmenter, scenes / "day/images", out=tmp_path)
    truth, said = stacked(scenes / "day/masks"), stacked(tmp_path)
    iou = jaccard_score(truth[truth != 255], said[truth != 255], average=None)
    scores = fieldfit.evaluate(segmenter, scenes / "day")
    assert scores["iou"] == pytest.approx(dict(zip(["sky", "ground", "box"], iou, strict=True)))
    assert scores["miou"] == pytest.approx(iou.mean())
    assert scores["miou"] > 0.8
    assert scores["n"] == (truth != 255).sum()


@pytest.mark.parametrize("method", [None, "bn", "cbst", "crst-ebm"])
def test_adapting_helps_at_dusk(segmenter, scenes, tmp_path, method):
    source = scenes / "day" if method in ("cbst", "crst-ebm") else None
    run = fieldfit.adapt(segmenter, scenes / "dusk", out=tmp_path, method=method, source=source)
    before, after = (fieldfit.evaluate(m, scenes / "dusk")["miou"] for m in (segmenter, tmp_path))
    assert after > before + 0.1
    assert run.predictions["path"].tolist() == [f"images/{index:02}.png" for index in range(8)]
    assert len(stacked(tmp_path / "masks/images")) == 8


@pytest.mark.parametrize("image_size", [None, 64])
def test_masks_have_their_frames_size_and_a_palette(segmenter, tmp_path, image_size):
    random, sizes = np.random.default_rng(0), [(48, 64), (37, 91), (70, 1100)]
    for index, size in enumerate(sizes):
        save(tmp_path / f"frames/deep/{index}.jpg", scene(random, size)[0])
    options = {"epochs": 2, "image_size": image_size, "prior": {"box": {"max": 0.2}}}
    fieldfit.adapt(segmenter, tmp_path / "frames", out=tmp_path / "run", **options)
    for index, size in enumerate(sizes):
        with Image.open(tmp_path / f"run/masks/deep/{index}.png") as mask:
            assert (mask.mode, mask.size) == ("P", size[::-1])


def test_mask_names_stay_inside_and_apart():
    names = mask_names(["a.jpg", "a.png", "/far/b.jpg", "../c.jpg", "c.jpg"])
    assert names == ["a.jpg.png", "a.png.png", "far/b.png", "c.jpg.3.png", "c.jpg.4.png"]


def test_the_papers_recipe_from_gta5_to_cityscapes(tmp_path):
    random, ids = np.random.default_rng(0), np.zeros(256, np.uint8)
    ids[:3] = 23, 7, 26
    for number in (1, 2, 20801):
        frame, mask = scene(random)
        save(tmp_path / f"gta5/images/{number:05}.png", frame)
        save(tmp_path / f"gta5/labels/{number:05}.png", ids[mask][: 47 if number > 2 else None])
        for split in ("train", "val"):
            name = f"{split}/ulm/ulm_{number}"
            save(tmp_path / f"city/leftImg8bit/{name}_leftImg8bit.png", frame // 2)
            save(tmp_path / f"city/gtFine/{name}_gtFine_labelIds.png", ids[mask])
    model = fieldfit.train(
        tmp_path / "gta5", out=tmp_path / "model", arch="deeplabv2", pretrained=False, epochs=1
    )
    assert len(model.network.backbone.layer3) == 23
    testing = {"test_scales": (0.75, 1.0), "test_flip": True}
    fieldfit.adapt(
        model,
        tmp_path / "city/leftImg8bit/train",
        out=tmp_path / "run",
        method="crst-ebm",
        source=tmp_path / "gta5",
        settings={"statistics": "source", "match_colours": False, "spatial_prior": True},
        optimiser="sgd",
        rate=5e-4,
        batch_size=2,
        epochs=1,
        **testing,
    )
    (epoch,) = json.loads((tmp_path / "run/run.json").read_text())["history"]
    assert list(epoch["losses"]) == ["source", "cross-entropy", "mrkld", "energy"]
    iou = fieldfit.evaluate(tmp_path / "run", tmp_path / "city", **testing)["iou"]
    assert len(iou) == 19
    assert {name for name, value in iou.items() if value is not None} == {"sky", "road", "car"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "es"}, "--method es: this method serves classification"),
        ({"method": "crst"}, "Add --source.*needs none: auto, teacher"),
        ({"labels": {"images/00.png": "sky"}}, "path of a folder of masks"),
        ({"freeze_backbone": True}, "serves classification only"),
    ],
)
def test_what_does_not_serve_pixels_is_refused(segmenter, scenes, tmp_path, options, message):
    with pytest.raises(fieldfit.InputError, match=message):
        fieldfit.adapt(segmenter, scenes / "dusk", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_training_needs_class_names(tmp_path):
    with pytest.raises(fieldfit.InputError, match=r"no classes\.txt"):
        fieldfit.train(write_scenes(tmp_path / "set", 2), out=tmp_path / "model")


@pytest.mark.parametrize("sizes", [[(4, 4), (1, 90), (48, 64)], [(4, 4)] * 3])
def test_tiny_frames_are_padded(tmp_path, sizes):
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.MaxPool2d(8), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 1)
    frames = [np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    options = {"method": "teacher", "epochs": 1, "test_scales": (0.5, 1)}
    fieldfit.adapt(nn.Sequential(*layers), frames, out=tmp_path, **options)
    assert Image.open(tmp_path / "masks/0.png").size == (4, 4)
