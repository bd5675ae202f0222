import json
import subprocess
import sys
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import accuracy, contents, save

import fieldfit
from fieldfit._api.check import check
from fieldfit._check.sample import draw_check_sample
from fieldfit._cli import summaries
from fieldfit._tables import write_table
from fieldfit._tasks.segmentation.layouts import CITYSCAPES
from fieldfit._tasks.segmentation.maps import write_mask

CLASSES = ["ok", "Deep dent", "007"]


def write_run(folder, table, classes, task, seed=0):
    sample, record = draw_check_sample(table, task, seed)
    write_table(table, folder / "predictions.csv")
    write_table(sample, folder / "to-check.csv")
    (folder / "model").mkdir(exist_ok=True)
    (folder / "model/fieldfit.json").write_text(json.dumps({"classes": classes}))
    record = {"format_version": 1, "task": task, "check": record}
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def image_run(folder, repaired, broken, classes=CLASSES, seed=0):
    """400 images, and their true classes by path."""
    random, index = np.random.default_rng(0), np.arange(400)
    truth, wrong = np.array(classes)[index % 3], np.array(classes)[(index + 1) % 3]
    table = pd.DataFrame(
        {
            "path": [f"-é/Image {number}.png" for number in index],
            "label": np.where((repaired <= index) & (index < repaired + broken), wrong, truth),
            "confidence": random.random(400).round(6),
            "uncertainty": 0.5,
            "source_label": np.where(index < repaired, wrong, truth),
        }
    ).astype({"path": object})
    run = write_run(folder / "run", table, classes, "classification", seed)
    return run, dict(zip("'" + table["path"], truth.tolist(), strict=True))


def filled(file, truth):
    table = pd.read_csv(file, dtype=str, keep_default_na=False)
    return table.assign(label=table["path"].map(truth))


def checked(run, table, **options):
    table.to_csv(run.parent / "labels.csv", index=False)
    return check(run, run.parent / "labels.csv", **options)


@pytest.fixture
def gain(tmp_path):
    run, truth = image_run(tmp_path, 120, 20)
    return SimpleNamespace(path=run, truth=truth, table=filled(run / "to-check.csv", truth))


@pytest.mark.parametrize(
    ("repaired", "broken", "verdict"), [(120, 20, "better"), (20, 120, "worse"), (0, 0, "unclear")]
)
def test_the_interval_holds_the_true_change(tmp_path, capsys, caplog, repaired, broken, verdict):
    caplog.set_level("INFO", "fieldfit")
    run, truth = image_run(tmp_path, repaired, broken)
    before = contents(run)
    result = checked(run, filled(run / "to-check.csv", truth))
    assert (result["verdict"], result["more_labels"]) == (verdict, None)
    assert result["labelled"] == (50 if repaired + broken else 0)
    assert result["interval"][0] <= (repaired - broken) / 400 <= result["interval"][1]
    assert json.loads(json.dumps(result)) == result
    assert contents(run) == before
    summaries.checked(result, "run")
    out = capsys.readouterr().out
    if not repaired + broken:
        assert "nothing to check" in out
        return
    assert out.startswith(verdict.title())
    assert f"{100 * result['change']:+.1f} points" in out
    assert caplog.messages[-1].startswith("Next: ")


def test_a_spreadsheet_changes_nothing(gain, tmp_path):
    expected = checked(gain.path, gain.table)
    saved = gain.table.sort_values("label").assign(note="seen")
    saved["label"] = saved["label"].replace({"007": "7", "Deep dent": "DEEP_DENT "})
    saved["path"] = saved["path"].str.lstrip("'").str.replace("/", "\\")
    saved = pd.concat([saved, saved[:3]]).rename(columns=str.title)
    predictions = pd.read_csv(gain.path / "predictions.csv", dtype=str).sort_values("confidence")
    predictions.to_csv(gain.path / "predictions.csv", index=False)
    assert checked(gain.path, saved) == expected
    saved.to_excel(tmp_path / "labels.xlsx", index=False)
    assert check(gain, tmp_path / "labels.xlsx")["interval"] == expected["interval"]


def test_an_image_of_no_class_is_wrong_for_both_models(tmp_path):
    run, truth = image_run(tmp_path, 30, 0)
    truth |= dict.fromkeys(list(truth)[:10], "None")
    assert checked(run, filled(run / "to-check.csv", truth))["interval"] == [20 / 400] * 2


def test_chosen_rows_are_left_out_unless_all_are_labelled(gain, caplog):
    everything = pd.DataFrame(gain.truth.items(), columns=["path", "label"])
    chosen = everything[120:140][lambda rows: ~rows["path"].isin(gain.table["path"])]
    expected = checked(gain.path, gain.table) | {"left_out": len(chosen)}
    assert checked(gain.path, pd.concat([gain.table, chosen])) == expected
    assert "outside the random sample" in caplog.text
    assert checked(gain.path, everything)["interval"] == [0.25, 0.25]
    with pytest.raises(fieldfit.InputError, match="none of the random sample"):
        checked(gain.path, chosen)


def test_a_partly_filled_table_asks_for_its_empty_rows(gain, caplog):
    caplog.set_level("INFO", "fieldfit")
    gain.table.loc[3:, "label"] = ""
    result = checked(gain.path, gain.table)
    assert (result["verdict"], result["labelled"], result["unlabelled"]) == ("unclear", 3, 47)
    assert result["more_rows"] == max(result["more_labels"] - 47, 0)
    summaries.checked(result | {"more_rows": 0}, "run")
    assert "add the missing labels (47)" in caplog.text


def test_more_rows_settle_an_unclear_verdict(tmp_path, caplog):
    caplog.set_level("INFO", "fieldfit")
    run, truth = image_run(tmp_path, 110, 90)
    table = filled(run / "to-check.csv", truth)
    first, before = checked(run, table), contents(run)
    summaries.checked(first, "run")
    assert first["verdict"] == "unclear"
    assert f"--more {first['more_labels']}" in caplog.text

    file = checked(run, table, more=first["more_labels"])["more_file"]
    longer = pd.read_csv(file, dtype=str, keep_default_na=False)
    assert before.items() <= contents(run).items()
    assert set(map(tuple, longer[:50].to_numpy())) == set(map(tuple, table.to_numpy()))
    assert list(longer["label"][50:]) == [""] * first["more_labels"]
    second = checked(run, filled(file, truth))
    assert (second["verdict"], second["labelled"]) == ("better", len(longer))


def test_further_rows_come_without_a_page_if_the_images_are_gone(gain, tmp_path, caplog):
    (tmp_path / "empty").mkdir()
    result = checked(gain.path, gain.table, more=10, images=tmp_path / "empty")
    assert len(pd.read_csv(result["more_file"])) == 60
    assert result["more_page"] is None
    assert "has no page" in caplog.text


def test_further_rows_end_with_the_changed_images_and_with_their_run(gain, tmp_path):
    file = checked(gain.path, gain.table, more=10)["more_file"]
    assert checked(gain.path, filled(file, gain.truth))["labelled"] == 60
    (gain.path / "to-check-61.csv").write_text("mine")
    with pytest.raises(fieldfit.InputError, match="never replaced"):
        checked(gain.path, gain.table, more=1)
    assert checked(gain.path, gain.table, more=999)["more_file"].endswith("to-check-140.csv")
    assert checked(gain.path, gain.table, more=1)["more_file"] is None
    image_run(tmp_path, 120, 20, seed=5)
    assert checked(gain.path, filled(gain.path / "to-check.csv", gain.truth))["unlabelled"] == 0


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("{0},Deep dnet", r"row 2: the label 'Deep dnet'.*'Deep dent'.*'none'"),
        ("{0},ok\nother.png,ok", r"row 3: the path 'other.png'"),
        ("{0},ok\n{0},7", r"row 3 labels .* '7', but row 2 labels it 'ok'"),
        ("{0},", "has no labels"),
    ],
)
def test_bad_labels_name_their_row(gain, tmp_path, rows, message):
    text = "path,label\n" + rows.format(*gain.table["path"])
    (tmp_path / "bad.csv").write_text(text, encoding="utf-8")
    with pytest.raises(fieldfit.InputError, match=message):
        check(gain, tmp_path / "bad.csv")


def test_a_number_that_fits_two_classes_is_never_silent(tmp_path, caplog):
    run, truth = image_run(tmp_path, 120, 20, ["07", "007", "a"])
    with pytest.raises(fieldfit.InputError, match="could be any of 07, 007"):
        checked(run, filled(run / "to-check.csv", truth).replace({"007": "7"}))
    run, truth = image_run(tmp_path, 120, 20, ["7", "007", "a"])
    checked(run, filled(run / "to-check.csv", truth).replace({"007": "7"}))
    assert "saves the class 007 that way" in caplog.text


def test_the_wrong_arguments_are_refused(gain, tmp_path):
    predictions = gain.path / "predictions.csv"
    for run, labels, more, message in [
        (gain, predictions, None, "own predictions"),
        (gain, tmp_path, None, "are a folder"),
        (gain, predictions, 0, "--more is 0"),
        (tmp_path, predictions, None, "holds no run.json"),
        (SimpleNamespace(path=None), predictions, None, "needs a run's folder"),
    ]:
        with pytest.raises(fieldfit.InputError, match=message):
            check(run, labels, more=more)
    pd.read_csv(predictions, dtype=str)[5:].to_csv(predictions, index=False)
    with pytest.raises(fieldfit.InputError, match="was edited"):
        checked(gain.path, gain.table)


def frame_run(folder, names, classes=("sky", "road")):
    """All is road, under a void row. Adapting repairs 4 rows of 10 and breaks 1."""
    source, adapted = np.ones((2, 11, 8), np.uint8)
    source[:5], adapted[-1] = 0, 0
    masks = [str(Path(name).with_suffix(".png")) for name in names]
    for name in masks:
        write_mask(folder / "run/masks" / name, adapted, len(classes))
        write_mask(folder / "run/source-masks" / name, source, len(classes))
    table = pd.DataFrame({"path": names, "mask": masks, "changed": 6 / 11})
    truth = np.ones((11, 8), np.uint8)
    truth[0] = 255
    return write_run(folder / "run", table, list(classes), "segmentation"), truth


def test_masks_give_the_change_in_pixels_that_are_not_ignored(tmp_path):
    run, truth = frame_run(tmp_path, [f"images/{number}.jpg" for number in range(30)])
    drawn = pd.read_csv(run / "to-check.csv")["path"]
    for name in drawn:
        save(tmp_path / "true" / f"{Path(name).stem}.png", truth)
    result = check(run, tmp_path / "true", more=4)
    assert (result["labelled"], result["change"]) == (8, pytest.approx(0.3))
    assert result["interval"][0] < 0.3 < result["interval"][1]
    further = set(pd.read_csv(result["more_file"])["path"])
    assert len(further - set(drawn)) == len(further) == 4


@pytest.mark.parametrize("kind", ["colours", "cityscapes"])
def test_other_kinds_of_mask(tmp_path, kind):
    classes = ["sky", "road", *(name for name in CITYSCAPES.values() if name not in "sky road")]
    run, truth = frame_run(tmp_path, ["town/a_leftImg8bit.png"], classes)
    if kind == "colours":
        colours = np.where(truth[..., None] == 1, np.uint8([128, 64, 128]), np.uint8(0))
        save(tmp_path / "true/town/a_leftImg8bit.bmp", colours)
        (tmp_path / "true/classes.txt").write_text("road 128 64 128\nsky 70 130 180\n")
    else:
        save(tmp_path / "true/town/a_gtFine_labelIds.png", np.uint8(7) * (truth == 1))
        save(tmp_path / "true/town/a_gtFine_color.png", truth)
    assert check(run, tmp_path / "true")["interval"] == pytest.approx([0.3, 0.3])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "holds no masks"),
        (["z.png"], "matches no frame"),
        (["x.png"], "could be the mask of a/x.jpg, b/x.jpg"),
        (["a/y.png", "y.png"], "masks of one frame"),
    ],
)
def test_masks_that_fit_no_single_frame_are_refused(tmp_path, files, message):
    run, truth = frame_run(tmp_path, ["a/x.jpg", "b/x.jpg", "a/y.jpg"])
    (tmp_path / "true").mkdir()
    for name in files:
        save(tmp_path / "true" / name, truth)
    with pytest.raises(fieldfit.InputError, match=message):
        check(run, tmp_path / "true")
    with pytest.raises(fieldfit.InputError, match="own masks"):
        check(run, run / "masks")


def test_check_imports_no_torch():
    code = "import sys, fieldfit._api.check; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.usefixtures("unguarded")
def test_a_real_classifier(digits, digit_model, tmp_path):
    run = fieldfit.adapt(digit_model, digits / "few", out=tmp_path / "run", epochs=2)
    truth = {path: Path(path).parent.name for path in run.predictions["path"]}
    result = checked(run.path, filled(run.path / "to-check.csv", truth))
    assert result["change"] == pytest.approx(accuracy(run) - accuracy(run, "source_label"))


@pytest.mark.usefixtures("unguarded")
def test_a_real_segmenter(scenes, segmenter, tmp_path):
    run = fieldfit.adapt(segmenter, scenes / "dusk", out=tmp_path / "run", epochs=1)
    before, after = (fieldfit.evaluate(model, scenes / "dusk") for model in (segmenter, run.path))
    result = check(run, scenes / "dusk")
    assert result["change"] == pytest.approx(after["accuracy"] - before["accuracy"], abs=1e-4)


@pytest.mark.usefixtures("unguarded")
def test_the_measurement_takes_the_estimates_place_in_the_report(digits, digit_model, tmp_path):
    def adapt(**options):
        return fieldfit.adapt(
            digit_model, digits / "few", out=tmp_path / "run", epochs=2, **options
        )

    run, report = adapt(), tmp_path / "run/report.html"
    estimate = report.read_text()
    assert all(str(name) in estimate for name in (digit_model.name, ".../few", date.today()))
    assert estimate.index("What to do next") < estimate.index("Verdict:")
    truth = {path: Path(path).parent.name for path in run.predictions["path"]}
    table = filled(run.path / "to-check.csv", truth)
    checked(run.path, table[:20])
    result, page = checked(run.path, table), report.read_text()
    assert f"changed by {100 * result['change']:+.1f} points" in page
    assert (page.count("What to do next"), page.count("Measured:")) == (1, 1)
    assert "This is an estimate" not in page
    assert page.endswith(estimate[estimate.index('<dl class="headlines">') :])
    adapt(overwrite=True)
    report.write_text("my notes")
    checked(run.path, table)
    assert report.read_text() == "my notes"
