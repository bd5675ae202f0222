"""The round: adapt, label, adapt again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import contents
from torch import nn
from web.driving import press, saved

import fieldfit
from fieldfit._cli.main import run as command
from fieldfit._core.contracts import Targets
from fieldfit._methods.student import Lesson
from fieldfit.parts import Centroids, Recipe, cross_entropy_term

QUICK = {"freeze_backbone": True, "epochs": 10}


def sheet(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def filled(file):
    return sheet(file).assign(label=lambda table: table["path"].str[0])


def accuracy(run, labels, column="label"):
    rest = run.predictions[~run.predictions["path"].isin(labels["path"])]
    return (rest[column] == rest["path"].str[0]).mean()


@pytest.fixture(scope="module")
def swapped(digit_model, tmp_path_factory):
    """It calls every 3 a 7 and every 7 a 3, which no label-free method can notice."""
    folder = shutil.copytree(digit_model, tmp_path_factory.mktemp("swapped") / "model")
    description = json.loads((folder / "fieldfit.json").read_text())
    (folder / "fieldfit.json").write_text(json.dumps(description | {"classes": list("0127456389")}))
    return folder


@pytest.fixture(scope="module")
def first(swapped, digits, tmp_path_factory):
    return fieldfit.adapt(
        swapped, digits / "target", out=tmp_path_factory.mktemp("a") / "run", **QUICK
    )


@pytest.fixture(scope="module")
def labels(first):
    return filled(first.path / "to-label.csv")


@pytest.fixture(scope="module")
def second(swapped, digits, labels, tmp_path_factory):
    out = tmp_path_factory.mktemp("b")
    return fieldfit.adapt(swapped, digits / "target", out=out, labels=labels, **QUICK)


def test_fifty_labels_repair_swapped_classes(first, second, labels, digits):
    assert len(set(labels["path"])) == 50
    assert set(sheet(first.path / "to-label.csv")["label"]) == {""}
    assert accuracy(second, labels) > 0.85 > 0.7 > accuracy(first, labels)
    assert second.verdict == "better"
    assert "of 50 right" in second.reasons[0]
    assert fieldfit.evaluate(second.path, digits / "target")["ece"] < 0.08


def test_a_run_keeps_its_labels_and_asks_for_others(second, labels):
    assert sheet(second.path / "labels.csv").equals(labels.sort_values("path", ignore_index=True))
    for name in ("to-label.csv", "to-check.csv"):
        asked = set(sheet(second.path / name)["path"])
        assert len(asked) == 50
        assert asked.isdisjoint(labels["path"])


def test_wrong_labels_cost_less_than_their_share_and_are_shown(
    swapped, digits, labels, second, tmp_path
):
    wrong = labels.copy()
    wrong.loc[::10, "label"] = [str((int(label) + 5) % 10) for label in labels["label"][::10]]
    run = fieldfit.adapt(swapped, digits / "target", out=tmp_path, labels=wrong, **QUICK)
    assert accuracy(run, labels) > accuracy(second, labels) - 0.08
    doubted = json.loads((tmp_path / "run.json").read_text())["labels"]["doubted"]
    found = {row["path"] for row in doubted} & set(wrong["path"][::10])
    assert len(found) >= 3  # of five
    page = (tmp_path / "report.html").read_text()
    assert all(
        path in page[page.index('id="labels"') : page.index('id="changed"')] for path in found
    )


def own_method(setup):
    return Recipe(Centroids(), [cross_entropy_term(0.3)])


@pytest.mark.parametrize("method", ["shot", "bn", own_method])
def test_any_other_method_gets_a_supervised_term(swapped, digits, labels, method):
    run = fieldfit.adapt(swapped, digits / "target", labels=labels, method=method, **QUICK)
    assert accuracy(run, labels) > accuracy(run, labels, "source_label") + 0.15
    assert run.verdict == "better"


@pytest.mark.parametrize("frozen", [False, True])
def test_a_users_own_module_learns_them(swapped, digits, labels, frozen):
    own = fieldfit.load(swapped)
    module = nn.Sequential(own.network.backbone, own.network.neck, own.network.head)
    options = {"classes": own.classes, "image_size": 28, "mean": 0.5, "std": 0.5, "guide": "none"}
    run = fieldfit.adapt(
        module, digits / "target", labels=labels, freeze_backbone=frozen, **options
    )
    assert accuracy(run, labels) > 0.8


@pytest.mark.parametrize("shares", [dict.fromkeys("0123456789", 0.1), {"0": 0.5}])
def test_a_true_prior_is_used_and_a_wrong_one_does_no_harm(
    swapped, digits, labels, tmp_path, shares
):
    run = fieldfit.adapt(
        swapped, digits / "target", out=tmp_path, labels=labels, prior=shares, **QUICK
    )
    assert accuracy(run, labels) > 0.85
    used = json.loads((tmp_path / "run.json").read_text())["choices"]["prior_used"]
    assert used == (len(shares) == 10)


def test_they_help_beside_source_images_even_with_a_useless_guide(swapped, digits, labels, guide):
    options = {"source": digits / "source", "guide": guide}
    run = fieldfit.adapt(swapped, digits / "target", labels=labels, **options, **QUICK)
    assert accuracy(run, labels) > accuracy(run, labels, "source_label") + 0.1


def test_a_model_that_fails_to_learn_them_is_not_returned(swapped, digits, labels, monkeypatch):
    at_random = lambda self, batch: Targets(batch.indices % 10)  # noqa: E731
    monkeypatch.setattr(Lesson, "targets", at_random)
    run = fieldfit.adapt(swapped, digits / "target", labels=labels, **QUICK)
    assert run.reasons[0].startswith("The original model was kept")
    assert "seemed to do harm" in run.reasons[1]


def test_labels_that_show_no_gain_leave_the_model_alone(digit_model, digits):
    images = np.stack([Image.open(file) for file in sorted((digits / "source/3").iterdir())])
    run = fieldfit.adapt(digit_model, images, labels=dict.fromkeys(range(10), 3), **QUICK)
    assert run.reasons[0].startswith("The original model was kept")


@pytest.mark.parametrize(("count", "given"), [(1, 1), (2, 1), (3, 3), (60, 60)])
def test_any_number_of_labels_and_images(swapped, digits, tmp_path, count, given):
    files = sorted((digits / "few").rglob("*.png"))[-count:]
    labels = {place: file.parent.name for place, file in enumerate(files[:given])}
    images = np.stack([Image.open(file) for file in files])
    run = fieldfit.adapt(swapped, images, out=tmp_path, labels=labels, epochs=1)
    assert run.predictions["confidence"].notna().all()
    assert len(sheet(tmp_path / "to-check.csv")) <= count - given
    assert (tmp_path / "label.html").exists()


def test_files_add_up_and_skipped_and_classless_images_are_not_asked_again(
    swapped, digits, labels, tmp_path
):
    one, other = labels[:20].copy(), labels[15:].copy()
    one.loc[:1, "label"], other.loc[45:, "label"] = "None", ""
    other = other[::-1]  # empty rows at the end were not reached, and are no skips
    one.to_csv(tmp_path / "one.csv", index=False)
    other.rename(columns=str.upper).to_csv(tmp_path / "other.csv", index=False, sep=";")
    files, out = [tmp_path / "one.csv", tmp_path / "other.csv"], tmp_path / "run"
    fieldfit.adapt(
        swapped, digits / "target", out=out, labels=files, freeze_backbone=True, epochs=1
    )
    record = json.loads((out / "run.json").read_text())
    assert (record["labels"]["used"], record["labels"]["none"]) == (43, 2)
    assert record["command"].count("--labels") == 2
    assert set(sheet(out / "to-label.csv")["path"]).isdisjoint(labels["path"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("{0},3\nnowhere.png,3", r"labels\.csv, row 3: the path 'nowhere\.png'"),
        ("{0},33", "row 2: the label '33' is not a class.*Did you mean '3'"),
        ("{0},3\n{0},4", "row 3 labels .* '4', but row 2 labels it '3'"),
        ("{0},", "has no labels"),
    ],
)
def test_a_bad_row_is_named_before_any_image_is_read(
    digit_model, digits, labels, tmp_path, monkeypatch, rows, message
):
    monkeypatch.setattr("fieldfit._data.cache.ImageCache", None)
    (file := tmp_path / "labels.csv").write_text("path,label\n" + rows.format(labels["path"][0]))
    with pytest.raises(fieldfit.InputError, match=message):
        fieldfit.adapt(digit_model, digits / "target", out=tmp_path / "run", labels=file)
    assert not (tmp_path / "run").exists()


def test_other_things_than_true_labels_are_refused(first, digit_model, digits):
    for given, message in [
        (first.path / "predictions.csv", "a model's own predictions"),
        (3, "must be a file"),
    ]:
        with pytest.raises(fieldfit.InputError, match=message):
            fieldfit.adapt(digit_model, digits / "target", labels=given)


def test_paths_may_also_lead_to_the_files(swapped, digits, labels, tmp_path, monkeypatch):
    monkeypatch.chdir(digits)
    one, other = labels["path"][:2]
    given = {digits / "target" / one: one[0], f"target/{other}": other[0]}
    fieldfit.adapt(swapped, "target", out=tmp_path, labels=given, freeze_backbone=True, epochs=1)
    assert set(sheet(tmp_path / "labels.csv")["path"]) == {one, other}


def test_labels_that_cannot_be_right_or_fair_earn_no_better(digit_model, digits, first, labels):
    def adapted(given):
        return fieldfit.adapt(digit_model, digits / "target", labels=given, **QUICK)

    shuffled = labels.assign(label=np.random.default_rng(0).permutation(labels["label"]))
    for given, reason in [(shuffled, "by chance"), (labels.assign(label="7"), "only one class")]:
        run = adapted(given)
        assert run.verdict == "unclear"
        assert reason in run.reasons[-1]
        assert accuracy(run, labels) > accuracy(run, labels, "source_label")
    paths = first.predictions["path"]
    run = adapted({path: path[0] for path in paths[paths.str[0].isin(["3", "8"])][::4]})
    assert (run.verdict, run.reasons[-1][:34]) == ("unclear", "The labelled images are much alike")
    assert accuracy(run, labels) > accuracy(run, labels, "source_label")
    run = adapted(labels.assign(label=[str((int(label) + 1) % 10) for label in labels["label"]]))
    assert "right class names" in " ".join(run.warnings)


def test_overwriting_a_run_keeps_its_labels(second, swapped, digits, tmp_path, caplog):
    out = shutil.copytree(second.path, tmp_path / "run")
    fieldfit.adapt(swapped, digits / "few", out=out, overwrite=True, epochs=1)
    (kept,) = out.glob("labels*.csv")
    assert kept.read_bytes() == (second.path / "labels.csv").read_bytes()
    assert kept.name in caplog.text


def test_a_label_that_taught_does_not_judge(second, labels, digits, tmp_path, caplog):
    everything = second.predictions[["path"]].assign(label=lambda table: table["path"].str[0])
    everything.to_csv(file := tmp_path / "labels.csv", index=False)
    result = fieldfit.check(second, file)
    change = accuracy(second, labels) - accuracy(second, labels, "source_label")
    assert result["interval"] == pytest.approx([change, change])
    assert (result["taught"], result["left_out"], result["total"]) == (50, 50, len(everything) - 50)
    assert "left out 50 of the labels, which were used to teach" in caplog.text
    with pytest.raises(fieldfit.InputError, match="none can also judge"):
        fieldfit.check(second, second.path / "labels.csv")


def test_the_sheet_of_another_run_is_refused(first, second, tmp_path):
    filled(first.path / "to-check.csv").to_csv(file := tmp_path / "sheet.csv", index=False)
    assert fieldfit.check(first, file)["labelled"] == 50
    with pytest.raises(fieldfit.InputError, match="was not drawn for"):
        fieldfit.check(second, file)


@pytest.mark.parametrize("method", ["auto", "shot"])
def test_a_run_with_labels_resumes_with_those_alone(
    swapped, digits, labels, tmp_path, interrupt, method
):
    arguments = swapped, digits / "target"
    options = {"labels": labels, "method": method, "freeze_backbone": True, "epochs": 3}
    fieldfit.adapt(*arguments, out=tmp_path / "whole", **options)
    interrupt(fieldfit.adapt, *arguments, out=tmp_path / "broken", **options)
    with pytest.raises(fieldfit.InputError, match="set of labels changed"):
        fieldfit.adapt(
            *arguments, out=tmp_path / "broken", resume=True, **options | {"labels": labels[1:]}
        )
    fieldfit.adapt(*arguments, out=tmp_path / "broken", resume=True, **options)
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_one_sent_page_teaches_and_checks(first, swapped, digits, browser, tmp_path, capsys):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((first.path / "label.html").as_uri())
        press(page, *(path[0] for path in page.evaluate("data.images.map(({path}) => path)")[:40]))
        file = saved(page, tmp_path)
    assert fieldfit.check(first, file)["labelled"] >= 10
    words = ["adapt", swapped, digits / "target", "--labels", file, "--out", tmp_path / "run"]
    assert command([*map(str, words), "--epochs", "6"]) == 0
    assert "Estimated accuracy" in capsys.readouterr().out
    assert len(sheet(tmp_path / "run/labels.csv")) == 40  # the unseen images were not skipped
