import shutil

import numpy as np
import pandas as pd
import pytest
from support import accuracy, save

import fieldfit
from fieldfit._data.cache import ArrayStore
from fieldfit._features.guide import Guide
from fieldfit._tasks.classification import task


def test_the_guide_sees_a_sample_and_the_model_labels_the_rest(
    digit_model, digits, guide, tmp_path, monkeypatch
):
    monkeypatch.setattr(task.Classification, "most_guided", lambda *_: 400)
    seen, forward = [], Guide.forward
    monkeypatch.setattr(Guide, "forward", lambda own, x: seen.extend(x) or forward(own, x))
    target = digits / "target"
    labels = {
        f"{n}/{file.name}": str(n) for n in range(10) for file in sorted(target.glob(f"{n}/*"))[:5]
    }
    run = fieldfit.adapt(
        digit_model, target, out=tmp_path, guide=guide, labels=labels, cache=False, epochs=4
    )
    assert 400 < len([each for each in seen if each.any()]) <= 450
    assert len(pd.read_csv(tmp_path / "labels.csv")) == 50
    said = fieldfit.predict(run.model, target)
    assert run.predictions[["path", "label"]].equals(said[["path", "label"]])
    assert run.predictions["unknown"].between(0, 1).all()
    assert accuracy(run) > accuracy(run, "source_label") + 0.15


@pytest.mark.parametrize("label", ["none", "0"])
def test_a_label_says_whether_blank_frames_beyond_the_sample_have_a_class(
    digit_model, digits, guide, tmp_path, monkeypatch, label
):
    monkeypatch.setattr(task.Classification, "most_guided", lambda *_: 200)
    shutil.copytree(digits / "target", tmp_path / "target")
    for grey in range(20):
        save(tmp_path / f"target/dark/{grey}.png", np.full((28, 28), grey, np.uint8))
    labels = {"dark/0.png": label, f"1/{next(digits.glob('target/1/*')).name}": "1"}
    options = {"guide": guide, "labels": labels, "epochs": 1, "calibrate": False}
    table = fieldfit.adapt(digit_model, tmp_path / "target", **options).predictions
    without_class = table["unknown"][table["path"].str.startswith("dark")] == 1
    assert without_class.mean() == 1 if label == "none" else without_class.mean() < 0.5


def test_predicting_and_scoring_store_no_image(
    digit_model, digits, segmenter, scenes, tmp_path, monkeypatch
):
    monkeypatch.setattr(ArrayStore, "__setitem__", lambda *_: pytest.fail("an image was stored"))
    for model, images, out, count in (
        (digit_model, digits / "few", "labels.csv", 60),
        (segmenter, scenes / "dusk", "masks", 8),
    ):
        assert len(fieldfit.predict(model, images, out=tmp_path / out)) == count
        assert len(fieldfit.uncertainty(model, images)) == count
        assert fieldfit.evaluate(model, images)["accuracy"] > 0.1
