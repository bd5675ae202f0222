"""An image whose label has taught a model is neither scored nor asked for, by any route."""

import json

import pandas as pd
import pytest
from colours import COLOURS, by_colour, colour_model, tinted, write_tinted
from PIL import Image
from support import save

import fieldfit
from fieldfit import InputError

LABELS = {str(index): COLOURS[index % 3] for index in range(12)}


@pytest.mark.parametrize("written", [False, True])
def test_arrays_that_taught_are_known_again_as_files(written, tmp_path):
    out = tmp_path / "run" if written else None
    run = fieldfit.adapt(colour_model(), tinted(60), labels=LABELS, guide="none", out=out)
    model = fieldfit.load(out, network=by_colour()) if written else run
    taught = list(write_tinted(site := tmp_path / "site", 60, "{colour}/{index}.bmp"))[:12]
    assert fieldfit.evaluate(model, site)["n"] == 48
    fieldfit.adapt(model, site, guide="none", out=tmp_path / "again")
    fieldfit.sample(model, site, out=tmp_path / "again-sheet")
    files = ("again/to-label.csv", "again/to-check.csv", "again-sheet/sample.csv")
    asked = {path for file in files for path in pd.read_csv(tmp_path / file)["path"]}
    assert len(asked) == 48
    assert asked.isdisjoint(taught)
    sheet = pd.read_csv(tmp_path / "again-sheet/sample.csv")
    sheet["label"] = sheet["path"].str.partition("/")[0]
    assert fieldfit.evaluate(colour_model(), site, labels=sheet)["interval"][0] > 0.9


def test_frames_whose_masks_taught_are_not_scored(scenes, segmenter, tmp_path):
    save(tmp_path / "masks/00.png", Image.open(scenes / "dusk/masks/00.png"))
    own = {"labels": tmp_path / "masks", "guide": "none", "epochs": 1}
    run = fieldfit.adapt(segmenter, scenes / "dusk/images", **own)
    whole, others = (fieldfit.evaluate(model, scenes / "dusk")["n"] for model in (segmenter, run))
    assert others == whole * 7 / 8


def test_lessons_that_make_no_sense_are_refused(tmp_path):
    fieldfit.adapt(colour_model(), tinted(6), guide="none", out=tmp_path)
    (tmp_path / "model/lessons.json").write_text(json.dumps({"format_version": 1, "images": -6}))
    with pytest.raises(InputError, match=r"lessons.json: images is -6"):
        fieldfit.adapt(fieldfit.load(tmp_path, network=by_colour()), tinted(6), guide="none")


@pytest.mark.parametrize(
    "renamed",
    [{"red": "blue", "blue": "red"}, dict(zip(COLOURS, [*COLOURS[1:], "red"], strict=True))],
)
def test_swapped_classes_are_shown_and_earn_no_verdict(renamed):
    labels = {str(i): renamed.get(COLOURS[i % 3], COLOURS[i % 3]) for i in range(36)}
    run = fieldfit.adapt(colour_model(), tinted(120), labels=labels, guide="none")
    assert run.verdict == "unclear"
    assert f"labelled 'red' is to the model '{'blue'}'" in run.warnings[0]
