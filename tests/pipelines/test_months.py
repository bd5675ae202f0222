import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fieldfit
from fieldfit._pipelines.continuing import move_back


@pytest.fixture(scope="module")
def parts(digits, tmp_path_factory):
    files = np.random.default_rng(0).permutation(sorted((digits / "target").rglob("*.png")))
    folder = tmp_path_factory.mktemp("months")
    for month, part in enumerate(np.array_split(files, 3)):
        (folder / f"{month}.txt").write_text("".join(f"{file}\n" for file in part))
    return sorted(folder.iterdir())


def labels(part, count):
    return {path: Path(path).parent.name for path in part.read_text().splitlines()[:count]}


def stored(run):
    lessons = json.loads((run.path / "model/lessons.json").read_text())
    return lessons, json.loads((run.path / "run.json").read_text())


@pytest.fixture(scope="module")
def first(digit_model, parts, tmp_path_factory):
    out = tmp_path_factory.mktemp("first") / "run"
    return fieldfit.adapt(digit_model, parts[0], labels=labels(parts[0], 60), out=out)


@pytest.mark.usefixtures("unguarded")
def test_a_few_new_labels_get_their_share_and_the_gain_stays(
    digit_model, first, parts, tmp_path, caplog
):
    second = fieldfit.adapt(first, parts[1], labels=labels(parts[1], 15), out=tmp_path / "run")
    lessons, record = stored(second)
    assert record["choices"]["share_of_update"] == 15 / 75
    assert (lessons["labels"], len(lessons["taught"])) == (75, 2 * 75)  # by file and by pixels
    source, was, now = (
        fieldfit.evaluate(m, parts[2])["accuracy"] for m in (digit_model, first, second)
    )
    assert now > was - 0.02 > source + 0.1
    assert "learnt from labels already" not in caplog.text


@pytest.mark.usefixtures("unguarded")
def test_confidences_from_labels_outlast_a_run_without(first, parts, tmp_path):
    second = fieldfit.adapt(first, parts[1], out=tmp_path / "run")
    was = fieldfit.predict(first, parts[1])["confidence"].mean()
    assert second.predictions["confidence"].mean() == pytest.approx(was, abs=0.01)
    assert stored(second)[1]["choices"]["share_of_update"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.usefixtures("unguarded")
def test_after_drift_a_run_gets_the_whole_weight(first, digits, tmp_path):
    second = fieldfit.adapt(first, digits / "source", out=tmp_path / "run", epochs=1)
    lessons, record = stored(second)
    assert "have changed since the last run" in second.reasons[-1]
    was = fieldfit.predict(first, digits / "source")["confidence"].mean()
    assert second.predictions["confidence"].mean() <= was + 0.01
    assert "share_of_update" not in record["choices"]
    assert (lessons["labels"], len(lessons["taught"])) == (0, 2 * 60)


@pytest.mark.usefixtures("unguarded")
def test_a_missing_summary_is_no_drift(first, parts, tmp_path):
    earlier = shutil.copytree(first.path, tmp_path / "first")
    (earlier / "model/summary.npz").unlink()
    second = fieldfit.adapt(earlier, parts[1], out=tmp_path / "run", epochs=1)
    assert stored(second)[1]["choices"]["share_of_update"] == pytest.approx(0.5, abs=0.01)


def test_images_that_taught_an_earlier_run_are_not_checked(first, parts, tmp_path):
    again = fieldfit.adapt(first, parts[0], out=tmp_path / "run", epochs=1)
    assert sorted(Path(path).name for path in stored(again)[1]["check"]["taught"]) == sorted(
        Path(path).name for path in labels(parts[0], 60)
    )


def test_moving_back_is_a_weighted_mean(digit_model, first):
    source, trained = fieldfit.load(digit_model), fieldfit.load(first)
    move_back(trained, source, 0.25)
    sides = (each.network.parameters() for each in (trained, source, first.model))
    for mixed, old, new in zip(*sides, strict=True):
        torch.testing.assert_close(mixed, 0.75 * old + 0.25 * new)
