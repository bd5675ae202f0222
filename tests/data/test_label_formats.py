"""Every format of labels gives the same result by every route."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from colours import COLOURS, INPUT, by_colour, colour_model, tinted, write_tinted
from PIL import Image
from torch.utils.data import DataLoader, Subset, SubsetRandomSampler
from torchvision import datasets, transforms

import fieldfit
from fieldfit import InputError
from fieldfit._tasks.classification.labels import list_labelled


def upload(path):
    return f"/data/upload/3/0a1b2c3d-{path.replace(' ', '_')}"


def lines(header, row):
    return lambda labels: "\n".join([*header, *(row(p, label) for p, label in labels.items())])


def as_json(record):
    return lambda labels: json.dumps([record(path, label) for path, label in labels.items()])


def one_hot(path, label):
    return ",".join([path[:-4], *(f"{float(label == each)}" for each in COLOURS)])


def task(path, label):
    result = [{"type": "choices", "value": {"choices": [label]}}]
    return {"data": {"image": upload(path)}, "annotations": [{"result": result}]}


def coco(labels):
    return json.dumps(
        {
            "images": [{"id": path[5], "file_name": path} for path in labels],
            "categories": [{"id": name[0], "name": name} for name in COLOURS],
            "annotations": [{"image_id": p[5], "category_id": c[0]} for p, c in labels.items()],
        }
    )


def cvat(labels):
    tags = (f'<image name="{p}"><tag label="{label}"/></image>' for p, label in labels.items())
    return f"<annotations>{''.join(tags)}</annotations>"


FORMATS = {
    "plain.txt": lines([], "{} {}".format),
    "hub.csv": lines(["file_name,label"], "{},{}".format),
    "hub.jsonl": lines([], lambda p, label: json.dumps({"file_name": p, "label": label})),
    "competition.csv": lines(["id_code;Diagnosis"], lambda p, label: f"{p[:-4]};{label}"),
    "one-hot.csv": lines(["image,red,green,blue"], one_hot),
    "studio.csv": lines(
        ["annotation_id,annotator,tint,id,image,lead_time"],
        lambda path, label: f"4,1,{label},9,{upload(path)},1.5",
    ),
    "studio.json": as_json(task),
    "studio-min.json": as_json(
        lambda p, label: {"image": f"/data/local-files/?d=mount/{p}", "id": 1, "choice": label}
    ),
    "dict.json": json.dumps,
    "coco.json": coco,
    "cvat.xml": cvat,
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_serves_as_labels_and_as_a_list(name, tmp_path):
    labels = write_tinted(tmp_path / "site", name="part {index}.png")
    (file := tmp_path / name).write_text(FORMATS[name](labels))
    for scores in (
        fieldfit.evaluate(colour_model(), tmp_path / "site", labels=file),
        fieldfit.evaluate(colour_model(), file),
    ):
        assert (scores["n"], scores["accuracy"]) == (6, 1)


@pytest.mark.parametrize("form", ["hub.csv", "hub.jsonl"])
def test_a_folders_metadata_outranks_its_subfolders(form, tmp_path):
    labels = write_tinted(tmp_path, name="batch{index}/{index}.png")
    (tmp_path / form.replace("hub", "metadata")).write_text(FORMATS[form](labels))
    assert list_labelled(tmp_path, None).classes == tuple(sorted(COLOURS))
    assert fieldfit.evaluate(colour_model(), tmp_path)["accuracy"] == 1


def test_captions_are_no_classes(tmp_path):
    labels = write_tinted(tmp_path, name="{colour}/{index}.png")
    (tmp_path / "metadata.csv").write_text(lines(["file_name,text"], "{},a {} one".format)(labels))
    assert list_labelled(tmp_path, None).classes == tuple(sorted(COLOURS))


def test_labelmes_flags_and_sorted_copies_are_labels(tmp_path):
    for path, label in write_tinted(site := tmp_path / "site").items():
        record = {"flags": {c: c == label for c in COLOURS}, "shapes": [], "imagePath": path}
        (site / path).with_suffix(".json").write_text(json.dumps(record))
    write_tinted(tmp_path / "sorted", name="{colour}/{index}.png")
    for labels in (None, site, tmp_path / "sorted"):
        scores = fieldfit.evaluate(colour_model(), site, labels=labels)
        assert (scores["n"], scores["accuracy"]) == (6, 1)


def test_the_path_of_another_sites_image_is_refused(tmp_path):
    write_tinted(tmp_path / "north")
    north = fieldfit.evaluate(colour_model(), tmp_path / "north", labels={r"D:\north\0.png": "red"})
    assert north["n"] == 1
    with pytest.raises(InputError, match="names no single image"):
        fieldfit.evaluate(colour_model(), tmp_path / "north", labels={"south/0.png": "red"})


def test_numbers_need_a_list_of_classes(tmp_path):
    labels = write_tinted(tmp_path)
    rows = (f"{path} {2 - COLOURS.index(label)}" for path, label in labels.items())
    (file := tmp_path / "list.txt").write_text("\n".join(rows))
    with pytest.raises(InputError, match=r"classes.txt beside it"):
        fieldfit.evaluate(colour_model(), file)
    (tmp_path / "classes.txt").write_text("blue\ngreen\nred\n")
    assert fieldfit.evaluate(colour_model(), file)["accuracy"] == 1


BOX = {"type": "rectanglelabels", "original_width": 9, "value": {}}
BOXES = {"data": {"image": "0.png"}, "annotations": [{"result": [BOX]}]}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", json.dumps([BOXES]), "Label Studio's rectanglelabels"),
        ("a.json", '{"images": [], "annotations": [{"bbox": [1]}]}', "COCO"),
        ("a.json", '{"shapes": [{}], "imagePath": "0.png"}', "labelme"),
        ("a.xml", "<annotation><object/></annotation>", "Pascal VOC"),
        ("a.txt", "0 0.5 0.5 0.2 0.1\n", "YOLO"),
        ("a.parquet", "PAR1", "Parquet"),
        ("a.csv", "image,red,blue\n0,1,1\n", "multi-label"),
        ("a.csv", "path,label,confidence,uncertainty\n0.png,red,1,0\n", "own predictions"),
    ],
)
def test_a_refusal_names_the_format(name, text, words, tmp_path):
    write_tinted(tmp_path)
    (tmp_path / name).write_text(text)
    for images, labels in ((tmp_path, tmp_path / name), (tmp_path / name, None)):
        with pytest.raises(InputError, match=words):
            fieldfit.evaluate(colour_model(), images, labels=labels)


def test_a_table_of_paths_a_single_image_and_a_loader(tmp_path):
    labels = write_tinted(tmp_path, name="{colour}/{index}.png")
    table = pd.DataFrame({"file": [tmp_path / path for path in labels], "label": labels.values()})
    model = colour_model()
    assert fieldfit.evaluate(model, table.set_index(table.index + 7))["accuracy"] == 1
    assert fieldfit.predict(model, table["file"])["label"].tolist() == list(labels.values())
    for image in (Image.fromarray(tinted(2)[1]), tinted(2)[1]):
        assert fieldfit.predict(model, image)["label"].tolist() == ["green"]
    folder = datasets.ImageFolder(tmp_path, transforms.ToTensor())  # blue comes first
    for loader in (
        DataLoader(Subset(folder, [0, 2, 5]), shuffle=True),
        DataLoader(folder, sampler=SubsetRandomSampler([0, 2, 5])),
    ):
        scores = fieldfit.evaluate(model, loader)
        assert (scores["n"], scores["accuracy"]) == (3, 1)


def test_a_hub_data_sets_own_names_are_used():
    class Rows(list):
        features = {"img": None, "tint": type("ClassLabel", (), {"names": COLOURS[::-1]})}  # noqa: RUF012

    rows = Rows({"img": image, "tint": 2 - i % 3} for i, image in enumerate(tinted(6)))
    assert fieldfit.evaluate(colour_model(), rows)["accuracy"] == 1


def test_an_image_that_a_transform_has_cropped_is_not_cropped_again():
    pixels = torch.zeros(3, 16, 16)
    pixels[0] = 1
    pixels[:, 1:-1, 1:-1] = torch.tensor([0, 0.2, 0])[:, None, None]  # only its rim is red
    model = fieldfit.load(by_colour(), classes="red,green,blue", **INPUT | {"resize": "margin"})
    found = fieldfit.predict(model, [pixels], scores=True)[COLOURS].to_numpy()
    np.testing.assert_allclose(found, by_colour()(pixels[None]).softmax(1).detach(), atol=1e-3)
    raw = (255 * pixels).byte().permute(1, 2, 0).numpy()
    assert fieldfit.predict(model, [raw], scores=True)["red"][0] < found[0, 0] - 0.1
