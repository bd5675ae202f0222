"""Other networks than the user's own, new classes, and what a run says of its result."""

import json
import shutil

import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image
from support import accuracy

import fieldfit
from fieldfit._cli import summaries
from fieldfit._core.options import AdaptOptions
from fieldfit._features.guide import Guide
from fieldfit._pipelines.students import choosing


def labels_of(folder, each=5):
    files = (file for kind in sorted(folder.iterdir()) for file in sorted(kind.iterdir())[:each])
    return {f"{file.parent.name}/{file.name}": file.parent.name for file in files}


def copied(source, folder, names, rows=slice(None)):
    for name in names:
        (folder / name).mkdir(parents=True)
        for file in sorted((source / name).iterdir())[rows]:
            shutil.copy(file, folder / name)
    return folder


@pytest.fixture(scope="module")
def site(digits, tmp_path_factory):
    """Half of the target, and the other half as fresh images."""
    folder = tmp_path_factory.mktemp("site")
    halves = {"target": slice(0, None, 2), "fresh": slice(1, None, 2)}
    return [copied(digits / "target", folder / n, "0123456789", s) for n, s in halves.items()]


def test_the_guide_as_a_student_is_a_transformers_folder_and_runs_once(
    digit_model, site, guide, tmp_path, monkeypatch
):
    seen, forward = [], transformers.Dinov2Model.forward

    def counted(own, pixels, **options):
        seen.extend(pixels)
        return forward(own, pixels, **options)

    monkeypatch.setattr(transformers.Dinov2Model, "forward", counted)
    options = {"guide": guide, "student": "Guide", "labels": labels_of(site[0]), "cache": False}
    run = fieldfit.adapt(digit_model, site[0], out=tmp_path, **options)
    assert len(seen) < len(run.predictions) + 300  # the summary begins 250, and stops early
    monkeypatch.undo()
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["history"], record["settings"]["train"]) == ([], "head")
    assert run.next_steps[0]["student"] == "same"  # since this guide's weights are random

    classify = transformers.pipeline("image-classification", model=str(tmp_path / "model"))
    rows = run.predictions[::40]
    theirs = [each[0] for each in classify([str(site[0] / path) for path in rows["path"]])]
    assert [each["score"] for each in theirs] == pytest.approx(list(rows["confidence"]), abs=0.02)
    again = fieldfit.predict(tmp_path, site[0]).drop(
        columns="unknown"
    )  # the run's is the teacher's
    pd.testing.assert_frame_equal(again, run.predictions[list(again)], atol=1e-3)
    assert not fieldfit.drift(tmp_path, site[1])["drifted"]
    assert fieldfit.export(tmp_path, onnx=tmp_path / "model.onnx").exists()


@pytest.mark.parametrize("train", ["head", "last", "auto"])
def test_a_timm_student_learns_and_opens_without_fieldfit(digit_model, site, tmp_path, train):
    network = timm.create_model("test_resnet")
    network.pretrained_cfg["input_size"] = (3, 48, 48)
    timm.models.save_for_hf(network, tmp_path / "small", safe_serialization=True)
    options = {"student": tmp_path / "small", "train": train, "epochs": 6}
    run = fieldfit.adapt(digit_model, site[0], out=tmp_path / "run", **options)
    assert accuracy(run) > 0.3
    network = timm.create_model(f"local-dir:{tmp_path}/run/model", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    rows = run.predictions[::40]
    images = [transform(Image.open(site[0] / path).convert("RGB")) for path in rows["path"]]
    confidence = network(torch.stack(images)).softmax(1).amax(1).tolist()
    assert confidence == pytest.approx(list(rows["confidence"]), abs=1e-3)
    assert network.pretrained_cfg["label_names"] == list("0123456789")


def test_another_student_is_returned_whatever_it_gains_with_the_classes_that_it_lacks(
    digit_model, digits, tmp_path
):
    images = copied(digits / "source", tmp_path, "01234567", slice(10))
    run = fieldfit.adapt(digit_model, images, student="dtn", epochs=1)
    assert run.model.preprocessing.channels == 3
    assert "hardly any 8, 9, so this student" in run.warnings[0]


def test_a_class_is_added_and_one_that_the_site_lacks_is_not_forgotten(digits, site, tmp_path):
    source = copied(digits / "source", tmp_path / "source", "012345678")
    model = fieldfit.train(source, out=tmp_path / "model", arch="lenet", epochs=15)
    target = copied(site[0], tmp_path / "target", "123456789")
    labels = labels_of(target) | {k: v for k, v in labels_of(target, 10).items() if v == "9"}
    with pytest.raises(fieldfit.InputError, match=r"'9' is not a class.*--add-classes"):
        fieldfit.adapt(model, target, labels=labels)
    run = fieldfit.adapt(model, target, labels=labels, add_classes="9", out=tmp_path / "run")
    assert fieldfit.load(run.path).classes == tuple("0123456789")
    assert ",9\n" in (run.path / "labels.csv").read_text()
    before = fieldfit.evaluate(model, copied(site[1], tmp_path / "old", "012345678"))["by_class"]
    after = fieldfit.evaluate(run.path, site[1])["by_class"]
    assert after["9"]["recall"] > 0.7
    assert after["0"]["recall"] >= before["0"]["recall"] - 0.05
    assert run.estimate["by_class"]["9"]["source"]["accuracy"] == 0


def test_the_estimate_is_that_of_fresh_images_and_is_told_everywhere(
    digit_model, site, tmp_path, capsys
):
    labels = labels_of(site[0])
    run = fieldfit.adapt(digit_model, site[0], labels=labels, out=tmp_path, epochs=9)
    for found, model in ((run.estimate, run.model), (run.estimate["source"], digit_model)):
        low, high = found["interval"]
        assert low < fieldfit.evaluate(model, site[1])["accuracy"] < high < low + 0.3
    assert json.loads((tmp_path / "run.json").read_text())["estimate"] == run.estimate
    summaries.adapted(run, str(tmp_path), {"model": digit_model, "images": site[0]})
    page = (tmp_path / "report.html").read_text().partition('id="verdict"')[0]
    for text in (capsys.readouterr().out, page):
        assert f"{run.estimate['accuracy']:.0%}" in text
        assert run.next_steps[0]["text"] in text
    # This model has now trained on all of these images.
    assert fieldfit.adapt(run, site[0], labels=labels, epochs=1).estimate is None


def test_without_labels_the_run_says_that_it_has_no_figure(digit_model, digits, tmp_path, caplog):
    with caplog.at_level("INFO"):
        run = fieldfit.adapt(digit_model, digits / "few", out=tmp_path, epochs=1)
    assert "as with --train all" in caplog.text
    assert json.loads((tmp_path / "run.json").read_text())["estimate"] is None
    assert "accuracy on new images is unknown" in (tmp_path / "report.html").read_text()
    assert [step["step"] for step in run.next_steps] == ["labels"]


@pytest.mark.parametrize(
    ("side", "threads", "part"),
    [(112, 1, "all"), (224, 2, "last"), (224, 8, "all"), (448, 2, "head")],
)
def test_what_trains_follows_the_arithmetic_and_the_cores(side, threads, part, monkeypatch):
    model = fieldfit.load(timm.create_model("resnet18", num_classes=3), image_size=side)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert choosing.chosen_training(AdaptOptions(), model, free=True).train == part
    assert choosing.chosen_training(AdaptOptions(), model, free=False).train == "all"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"student": "guide", "guide": "none"}, "needs a guide"),
        ({"student": "resnet1"}, "--student 'resnet1' is unknown. Did you mean"),
        ({"student": "guid"}, "Give same, guide"),
        ({"student": "fpn"}, "is a segmenter"),
        ({"student": "dtn", "method": "shot"}, "only the method auto"),
        ({"add_classes": "x", "method": "shot"}, "only the method auto"),
        ({"add_classes": "x"}, "no label names x"),
    ],
)
def test_bad_options_are_refused_before_the_guide_runs(
    digit_model, digits, options, message, monkeypatch
):
    monkeypatch.setattr(Guide, "__call__", None)
    with pytest.raises(fieldfit.InputError, match=message):
        fieldfit.adapt(digit_model, digits / "few", **options)


@pytest.mark.parametrize("options", [{"student": "guide"}, {"add_classes": "x"}])
def test_a_segmenter_takes_neither(segmenter, scenes, options):
    with pytest.raises(fieldfit.InputError, match="serves classification only"):
        fieldfit.adapt(segmenter, scenes / "dusk", **options)
