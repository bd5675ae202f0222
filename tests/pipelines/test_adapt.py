import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from support import contents

import fieldfit
from fieldfit._data import reading
from fieldfit._tables import read_table
from fieldfit.parts import Centroids, Recipe, Term

WEIGHTS = "model/model.safetensors"


@pytest.mark.usefixtures("unguarded")
def test_adaptation_cannot_see_labels(digit_model, digits, tmp_path):
    """True class folders, meaningless names and false labels all give the very same model."""
    files = sorted((digits / "few").rglob("*.png"))
    random.Random(0).shuffle(files)
    (tmp_path / "flat").mkdir()
    for number, file in enumerate(files):
        shutil.copy(file, tmp_path / f"flat/{number}.png")
    (tmp_path / "lies.txt").write_text("".join(f"{file} 7\n" for file in files))
    dataset = [(Image.open(file).copy(), 3) for file in files]
    array = np.stack([image for image, _ in dataset])
    weights = set()
    for name, images in enumerate(
        [digits / "few", tmp_path / "flat", tmp_path / "lies.txt", dataset, array]
    ):
        fieldfit.adapt(digit_model, images, out=tmp_path / str(name), epochs=2)
        weights.add((tmp_path / str(name) / WEIGHTS).read_bytes())
    assert len(weights) == 1
    assert weights != {(digit_model / "model.safetensors").read_bytes()}


@pytest.mark.usefixtures("unguarded")
def test_the_seed_decides_the_result_and_the_callers_generator_is_untouched(
    digit_model, digits, tmp_path
):
    state = torch.get_rng_state()
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        fieldfit.adapt(digit_model, digits / "few", out=tmp_path / name, epochs=2, seed=seed)
    a, b, c = ((tmp_path / name / "predictions.csv").read_bytes() for name in "abc")
    assert a == b != c
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.usefixtures("unguarded")
@pytest.mark.parametrize("frozen", [False, True])
def test_a_run_is_a_model_and_predict_agrees_with_it(digit_model, digits, tmp_path, frozen):
    options = {"epochs": 2, "freeze_backbone": frozen, "prior": {"0": {"min": 0.5}}}
    run = fieldfit.adapt(digit_model, digits / "few", out=tmp_path / "run", **options)
    stored = pd.read_csv(
        tmp_path / "run/predictions.csv", dtype={"label": str, "source_label": str}
    )
    assert list(stored) == ["path", "label", "confidence", "uncertainty", "source_label", "unknown"]
    pd.testing.assert_frame_equal(stored, run.predictions, check_dtype=False)
    again = fieldfit.predict(tmp_path / "run", digits / "few", out=tmp_path / "again.csv")
    pd.testing.assert_frame_equal(
        again.iloc[:, :4], stored.iloc[:, :4], check_dtype=False, atol=1e-5
    )
    assert (
        fieldfit.predict(digit_model, digits / "few")["label"].tolist()
        == stored["source_label"].tolist()
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["method"] == "auto"
    source, adapted = fieldfit.load(digit_model).network, run.model.network
    assert torch.equal(source.backbone[0].weight, adapted.backbone[0].weight) == frozen


@pytest.mark.parametrize(("count", "batch_size"), [(1, 64), (3, 2), (5, 64), (9, 8)])
def test_odd_numbers_of_images(digit_model, digits, tmp_path, count, batch_size):
    images = np.stack(
        [Image.open(file) for file in sorted((digits / "target/1").iterdir())[:count]]
    )
    run = fieldfit.adapt(
        digit_model, images, out=tmp_path, method="shot", epochs=2, batch_size=batch_size
    )
    assert len(json.loads((tmp_path / "run.json").read_text())["history"]) == 2
    assert run.predictions["path"].tolist() == [str(index) for index in range(count)]
    assert run.predictions["confidence"].between(0, 1).all()


def test_a_batch_too_small_for_batch_norm(digit_model, digits, tmp_path, caplog):
    with pytest.raises(fieldfit.InputError, match="--batch-size is 1, and BatchNorm"):
        fieldfit.adapt(digit_model, digits / "few", batch_size=1)
    with pytest.raises(fieldfit.InputError, match="--batch-size is 1, and BatchNorm"):
        fieldfit.train(digits / "few", out=tmp_path, arch="lenet", batch_size=1)
    fieldfit.adapt(digit_model, digits / "few", batch_size=4, epochs=1)
    assert "trains badly with --batch-size 4" in caplog.text


def test_numpy_integers_are_whole_numbers(digit_model, digits, tmp_path):
    options = {"seed": np.int64(3), "epochs": np.int32(1), "batch_size": np.int64(16)}
    fieldfit.adapt(digit_model, digits / "few", out=tmp_path, **options)
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["settings"]["seed"] == 3
    assert "--epochs 1 --batch-size 16 --seed 3" in record["command"]


def test_each_image_is_decoded_once(digit_model, digits, monkeypatch):
    decoded, decode = [], reading.decode
    monkeypatch.setattr(
        reading, "decode", lambda item, *rest: decoded.append(item) or decode(item, *rest)
    )
    fieldfit.adapt(digit_model, digits / "few", epochs=3)
    assert len(decoded) == len(set(decoded)) == 60


def test_odd_names_stay_text_and_broken_files_are_listed(digit_model, digits, tmp_path):
    images = shutil.copytree(digits / "few/1", tmp_path / "images")
    next(images.iterdir()).rename(images / "=SUM(A1).png")
    (images / "broken.png").touch()
    before = contents(images)
    fieldfit.adapt(digit_model, images, out=tmp_path / "run", epochs=1)
    assert "\n=" not in (tmp_path / "run/predictions.csv").read_text()
    assert "=SUM(A1).png" in read_table(tmp_path / "run/predictions.csv").column("path")
    skipped = json.loads((tmp_path / "run/run.json").read_text())["skipped"]
    assert [entry["path"] for entry in skipped] == ["broken.png"]
    assert contents(images) == before


def failing(loss):
    return lambda setup: Recipe(Centroids(), [Term("doomed", 1.0, loss)])


def test_a_loss_that_is_not_finite_stops_the_run(digit_model, digits, tmp_path):
    method = failing(lambda step: step.outputs["target"].logits.sum() * torch.nan)
    with pytest.raises(fieldfit.RunError, match="'doomed' became nan in epoch 1"):
        fieldfit.adapt(digit_model, digits / "few", out=tmp_path / "run", method=method)
    assert not (tmp_path / "run").exists()


def test_out_of_memory_names_the_way_out(digit_model, digits):
    with pytest.raises(fieldfit.RunError, match="Lower --batch-size"):
        fieldfit.adapt(digit_model, digits / "few", method=failing(lambda step: torch.empty(2**50)))


def test_a_report_that_fails_does_not_cost_the_model(
    digit_model, digits, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("fieldfit._pipelines.run_report.write_run_page", lambda *_: 1 / 0)
    fieldfit.adapt(digit_model, digits / "few", out=tmp_path, epochs=1)
    assert "report could not be made" in caplog.text
    assert fieldfit.load(tmp_path).classes == tuple("0123456789")
