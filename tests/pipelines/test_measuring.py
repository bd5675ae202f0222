import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from web import driving

import fieldfit
from fieldfit._cli.main import run as command


def filled(table):
    return table.assign(label=[Path(path).parent.name for path in table["path"]])


def right(model, images, paths):
    table = fieldfit.predict(model, images).set_index("path").loc[paths]
    return table.assign(right=table["label"] == [Path(path).parent.name for path in paths])


@pytest.fixture(scope="module")
def sheet(digit_model, digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("sheet") / "sheet"
    filled(fieldfit.sample(digit_model, digits / "target", out=out)).to_csv(out / "done.csv")
    return out / "done.csv"


@pytest.fixture(scope="module")
def taught(digit_model, digits, sheet, tmp_path_factory):
    """The first 30 rows of the sheet taught it."""
    labels, out = pd.read_csv(sheet, dtype=str)[:30], tmp_path_factory.mktemp("taught") / "run"
    return fieldfit.adapt(digit_model, digits / "target", labels=labels, out=out)


def test_a_longer_sheet_extends_the_shorter_and_passes_over_a_torn_file(
    digit_model, digits, tmp_path
):
    images = shutil.copytree(digits / "few", tmp_path / "images")
    short = fieldfit.sample(digit_model, images, out=tmp_path / "short", count=20)["path"].tolist()
    assert len({Path(path).parent for path in short}) > 5
    (images / short[3]).write_text("torn")
    long = fieldfit.sample(digit_model, images, out=tmp_path / "long", count=99)["path"].tolist()
    assert (long[:19], len(long)) == (short[:3] + short[4:], 59)


def test_only_the_sheet_is_scored_and_its_interval_holds_the_truth(
    digit_model, digits, sheet, caplog
):
    images = digits / "target"
    scores, whole = (fieldfit.evaluate(digit_model, images, labels=x) for x in (sheet, None))
    expected = right(digit_model, images, pd.read_csv(sheet)["path"])["right"].mean()
    assert (scores["n"], scores["accuracy"]) == (200, pytest.approx(expected))
    assert scores["interval"][0] < whole["accuracy"] < scores["interval"][1]
    assert "random" not in caplog.text


def test_an_interval_needs_a_random_sheet_and_allows_for_skips(digit_model, digits, sheet):
    def scores(labels, **options):
        return fieldfit.evaluate(digit_model, digits / "target", labels=labels, **options)

    table = pd.read_csv(sheet, dtype=str)
    low, high = scores(table)["interval"]
    assert scores(table[:50])["interval"]
    assert scores(table[:50].drop(columns="id"))["interval"]
    chosen = table[table["label"] < "5"]
    assert scores(chosen)["interval"] is None
    with pytest.raises(fieldfit.InputError, match="can promise nothing"):
        scores(chosen, precision=0.9)
    easy = right(digit_model, digits / "target", table["path"]).query("right").index
    skipping = scores(table.assign(label=table["label"].where(table["path"].isin(easy), "")))
    assert skipping["accuracy"] == 1
    assert skipping["interval"][0] < (low + high) / 2


def test_two_models_are_compared_on_images_that_taught_neither(digit_model, digits, sheet, taught):
    images, paths = digits / "target", pd.read_csv(sheet)["path"][30:]
    scores = fieldfit.evaluate(digit_model, images, labels=sheet, against=taught)
    own, other = (right(model, images, paths)["right"].mean() for model in (digit_model, taught))
    assert scores["n"] == 170
    assert scores["against"]["difference"] == pytest.approx(own - other)
    assert scores["against"]["verdict"] == "worse"


def test_a_taught_image_is_known_under_another_name(digits, sheet, taught, tmp_path):
    first = Path(pd.read_csv(sheet)["path"][0])
    (folder := tmp_path / first.parent).mkdir()
    shutil.copy(digits / "target" / first, folder / "new.png")
    with pytest.raises(fieldfit.InputError, match="none can also judge"):
        fieldfit.evaluate(taught, tmp_path)


def test_a_run_without_lessons_knows_its_taught_paths(digits, sheet, taught, tmp_path):
    older = shutil.copytree(taught.path, tmp_path / "run")
    (older / "model/lessons.json").unlink()
    assert fieldfit.evaluate(older, digits / "target", labels=sheet)["n"] == 170


def test_predict_keeps_what_the_threshold_says(digits, sheet, taught, capsys):
    words = ["evaluate", str(taught.path), str(digits / "target"), "--labels", str(sheet)]
    assert command([*words, "--precision", "0.9", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["threshold"]
    table = fieldfit.predict(taught, digits / "target", min_confidence=found["min_confidence"])
    kept = table.set_index("path").loc[pd.read_csv(sheet)["path"][30:], "label"] != ""
    assert kept.mean() == pytest.approx(found["coverage"], abs=0.01)
    assert command([*words, "--precision", "0.999", "--against", str(taught.path)]) == 0
    printed = capsys.readouterr().out
    assert "show no --min-confidence" in printed
    assert "Difference: +0.0 points" in printed


def test_bad_requests_are_refused(digit_model, digits, segmenter, scenes, tmp_path):
    with pytest.raises(fieldfit.InputError, match="--precision is 95"):
        fieldfit.evaluate(digit_model, digits / "few", precision=95)
    with pytest.raises(fieldfit.InputError, match="models of one task"):
        fieldfit.evaluate(digit_model, digits / "few", against=segmenter)
    with pytest.raises(fieldfit.InputError, match="classification only"):
        fieldfit.sample(segmenter, scenes / "dusk", out=tmp_path / "sheet", more_of="box")
    with pytest.raises(fieldfit.InputError, match="--count is 0"):
        fieldfit.sample(digit_model, digits / "few", out=tmp_path / "sheet", count=0)
    assert not list(tmp_path.iterdir())


def test_a_sheet_is_refused_for_other_images_of_the_same_names(
    digit_model, digits, sheet, tmp_path
):
    images, first = (
        shutil.copytree(digits / "target", tmp_path / "other"),
        pd.read_csv(sheet)["path"][0],
    )
    shutil.copy(next((digits / "source/1").iterdir()), images / first)
    with pytest.raises(fieldfit.InputError, match=f"{first} in .* is not the image that was drawn"):
        fieldfit.evaluate(digit_model, images, labels=sheet)


def test_the_page_saves_a_sheet_that_evaluate_takes(browser, digit_model, digits, sheet):
    page = browser.new_page()
    page.goto(sheet.with_name("label.html").as_uri())
    table = pd.read_csv(sheet, dtype=str, index_col=0)
    driving.press(page, *table["label"][:3])
    saved = driving.saved(page, sheet.parent)
    assert pd.read_csv(saved, dtype=str)[:3].to_dict("records") == table[:3].to_dict("records")
    assert fieldfit.evaluate(digit_model, digits / "target", labels=saved)["n"] == 3
