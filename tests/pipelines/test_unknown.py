import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from models import tiny
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import save

import fieldfit
from fieldfit._assess import abstention
from fieldfit._data.blanks import blank_among, contrast
from fieldfit.parts import Outputs


def stripes(random, size):
    """An image of no digit."""
    rows = np.sin(np.arange(size[1]) * random.uniform(0.7, 1.1) + random.uniform(0, 6))
    return (128 + 90 * rows[:, None] + random.normal(0, 10, size[::-1])).clip(0, 255).astype("u1")


@pytest.fixture(scope="module")
def mixed(digits, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    shutil.copytree(digits / "target", folder / "target")
    shutil.copytree(digits / "few", folder / "fresh")
    size = Image.open(next((digits / "target/0").iterdir())).size
    for number in range(60):
        for part in ("target", "fresh"):
            save(folder / part / f"none/{number}.png", stripes(random, size))
    for number in range(10):
        save(folder / f"target/none/dark{number}.png", random.integers(0, 3, size, np.uint8))
    return folder


@pytest.fixture(scope="module")
def taught(mixed, digit_model):
    first = fieldfit.adapt(digit_model, mixed / "target", out=mixed / "first", epochs=3)
    asked = pd.read_csv(first.path / "to-label.csv")["path"]
    labels = {path: path.split("/")[0] for path in asked}
    return first, fieldfit.adapt(digit_model, mixed / "target", labels=labels, epochs=6)


def test_blank_frames_are_set_aside_shown_and_asked_about(taught):
    run = taught[0]
    dark = run.predictions[run.predictions["path"].str.contains("dark")]
    assert (dark["unknown"] == 1).all()
    assert dark["confidence"].max() < 0.5
    assert json.loads((run.path / "run.json").read_text())["choices"]["set_aside"] == 10
    assert "none/dark" in (run.path / "to-label.csv").read_text()
    assert "Images that may show no class" in (run.path / "report.html").read_text()
    assert "images, 10 are blank. They" in run.warnings[-1]


def test_labels_of_none_make_the_model_abstain_on_fresh_images(taught, mixed):
    model = taught[1].model
    said = fieldfit.predict(model, mixed / "fresh", min_confidence=0.5)
    none = said["path"].str.startswith("none")
    assert (said["label"][none] == "").mean() > 0.9 > 0.2 > (said["label"][~none] == "").mean()
    scores = fieldfit.evaluate(model, mixed / "fresh")
    assert scores["auroc"] == pytest.approx(roc_auc_score(~none, said["confidence"]), abs=0.002)
    recall, rejected = (said["label"] == said["path"].str[0])[~none], said["label"][none] == ""
    # A few of these images have taught, and evaluate leaves those out.
    assert scores["h_score"] == pytest.approx(
        2 / (1 / recall.mean() + 1 / rejected.mean()), abs=0.02
    )
    assert 50 < scores["n"] <= scores["none"] == 60


def test_the_stored_model_and_its_onnx_file_are_unsure_of_frames_they_never_saw(taught, tmp_path):
    run = taught[0]
    again = fieldfit.predict(run.path, run.path.parent / "target")
    assert again["confidence"].tolist() == pytest.approx(run.predictions["confidence"], abs=1e-4)
    fieldfit.export(run.path, onnx=tmp_path / "model.onnx")
    used = run.model.preprocessing
    greys = np.ones((3, 1, *used.size), "f") * np.array([0.1, 0.6, 0.9], "f")[:, None, None, None]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert (
        session.run(["probabilities"], {"images": (greys - used.mean[0]) / used.std[0]})[0].max()
        < 0.5
    )


def test_the_offset_changes_no_label_and_no_softmax(tmp_path):
    tiny.timm_folder(tmp_path)
    model = fieldfit.load(tmp_path, image_size=32)
    pixels = torch.rand(8, 3, 32, 32)
    with torch.no_grad():
        side = abstention.Predicted(model, model(pixels))
        unknown = torch.arange(8) % 2.0
        changed = abstention.with_energy(side, unknown, abstention.blank_features(model))
        torch.testing.assert_close(changed.model(pixels).logits, changed.outputs.logits)
        assert model(pixels).logits.equal(side.outputs.logits)
    torch.testing.assert_close(changed.outputs.logits.softmax(1), side.outputs.logits.softmax(1))


def test_a_plain_softmax_is_as_unsure_of_them_and_the_energy_names_them(taught, mixed):
    model, files = taught[1].model, sorted((mixed / "fresh").rglob("*.png"))
    pixels = torch.cat([tiny.prepared(model, Image.open(file)) for file in files])
    with torch.no_grad():
        logits = model.network(2 * pixels - 1)
    said = fieldfit.predict(model, mixed / "fresh").set_index("path")["confidence"]
    names = [file.relative_to(mixed / "fresh").as_posix() for file in files]
    assert logits.softmax(1).amax(1).numpy() == pytest.approx(said[names].to_numpy(), abs=1e-3)
    unknown = abstention.chance_of_no_class(abstention.Predicted(model, Outputs(logits)))
    assert roc_auc_score([name.startswith("none") for name in names], unknown) > 0.95


def test_the_offset_is_that_of_logistic_regression():
    random = torch.Generator().manual_seed(0)
    features = 2 + 3 * torch.randn(200, 5, generator=random)
    targets = (features[:, 0] + 3 * torch.randn(200, generator=random) > 0).float()
    slope, level = abstention.fit_offset(features, torch.zeros(200), targets, torch.ones(200), True)
    variance = abstention._WIDEST_ODDS**2 / float(features.var(0, correction=0).sum())
    theirs = LogisticRegression(C=variance, tol=1e-8).fit(features, targets)
    assert [*slope, level] == pytest.approx([*theirs.coef_[0], *theirs.intercept_], abs=1e-3)


def test_noise_does_not_hide_a_blank_and_faint_scenes_are_not_blank():
    random = np.random.default_rng(0)
    night = random.normal(12, 5, (224, 224, 3)).clip(0, 255).astype("u1")
    speck = night.copy()
    speck[100:106, 100:106] = 200
    vivid = np.asarray(tiny.photo(224, 224))
    contrasts = [contrast(each) for each in (vivid, night, speck, vivid)]
    assert blank_among(contrasts, np.array([0.9, 0.4, 0.4, 0.9])) == [1]
    assert blank_among(contrasts, np.full(4, 0.9)) == []  # a plain surface that the model knows
    assert blank_among([3, 5, 4, 7, 12], np.full(5, 0.4)) == []
    assert blank_among([0, 1, 0], np.full(3, 0.4)) == [0, 1, 2]


def test_a_folder_of_blank_frames_is_called_that(digit_model):
    frames = np.repeat(np.uint8([0, 255]), 30)[:, None, None] + np.zeros((28, 28), np.uint8)
    run = fieldfit.adapt(digit_model, frames)
    assert "Of the 60 images, 60 are blank" in run.warnings[-1]
    assert run.predictions["confidence"].max() < 0.5


@pytest.mark.parametrize(
    "options", [{"min_confidence": 50}, {"min_confidence": 0.5, "scores": True}]
)
def test_a_wrong_threshold_is_refused(digit_model, digits, options):
    with pytest.raises(fieldfit.InputError, match="--min-confidence"):
        fieldfit.predict(digit_model, digits / "few", **options)
