"""Files that are made to be sent hold no path of the machine."""

import shutil

import pandas as pd
import pytest
from colours import write_tinted
from models import tiny
from support import contents

import fieldfit
from fieldfit._core.sharing import shareable, shareable_names

HOME = "jo.private"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/jo/site/", ".../site"),
        (r"C:\Users\jo\site", ".../site"),
        ("fpn:/home/jo/encoder", "fpn:.../encoder"),
        ("guide=/home/jo/dino", "guide=.../dino"),
        ("/home/jo/mine.py:method", ".../mine.py:method"),
        ("timm/resnet18.a1_in1k", "timm/resnet18.a1_in1k"),
    ],
)
def test_a_path_keeps_its_last_name(text, shown):
    assert shareable(text) == shown


def test_names_keep_the_folders_that_tell_them_apart():
    assert shareable_names(["/jo/a/1.png", "/jo/b/1.png", "2.png"]) == [
        "a/1.png",
        "b/1.png",
        "2.png",
    ]


def test_no_page_or_record_names_the_user(tmp_path, guide):
    site = (home := tmp_path / HOME) / "site"
    labels = {str(site / p): c for p, c in write_tinted(site, 30, "{colour}/{index}.png").items()}
    (listed := home / "list.txt").write_text("\n".join([*labels, str(site / "gone.png")]))
    tiny.transformers_folder(home / "backbone")
    shutil.copytree(guide, home / "guide")
    out, model = tmp_path / "out", shutil.copytree(home / "backbone", home / "start")
    fieldfit.train(site, out=out / "model", arch=str(model), epochs=1, image_size=32)
    model = shutil.copytree(out / "model", home / "model")
    taught = dict(list(labels.items())[:9])
    own = {"guide": home / "guide", "student": home / "backbone", "labels": taught, "epochs": 1}
    run = fieldfit.adapt(model, listed, out=out / "run", **own)
    fieldfit.sample(model, listed, out=out / "sheet")
    fieldfit.evaluate(model, site, report=out / "scores.html")
    files = {name: data for name, data in contents(out).items() if not name.endswith(".csv")}
    assert {"run/label.html", "run/report.html", "run/.fieldfit"} < files.keys()
    assert [name for name, data in files.items() if HOME.encode() in data] == []
    assert HOME not in run._repr_html_()
    assert "srcdoc" in run._repr_html_()

    # What the page saves still leads to the images.
    asked = pd.read_csv(out / "run/to-check.csv")["path"]
    saved = {path.rpartition("/")[2]: labels[path] for path in asked}
    pd.Series(saved, name="label").rename_axis("path").to_csv(home / "saved.csv")
    assert fieldfit.check(run, home / "saved.csv")["labelled"] == len(saved) == 21
