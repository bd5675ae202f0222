import json
import shutil

import numpy as np
import pytest
import torch
from support import save, write_scenes
from torch import nn

import fieldfit
from fieldfit._cli.main import run as command
from fieldfit._features.statistics import choose_layers


def listed(files, path):
    path.write_text("".join(f"{file}\n" for file in files))
    return path


@pytest.fixture(scope="module")
def halves(digits, tmp_path_factory):
    files = np.random.default_rng(0).permutation(sorted((digits / "target").rglob("*.png")))
    folder = tmp_path_factory.mktemp("halves")
    return listed(files[::2], folder / "a.txt"), listed(files[1::2], folder / "b.txt")


@pytest.fixture(scope="module")
def run(digit_model, halves, tmp_path_factory):
    return fieldfit.adapt(digit_model, halves[0], out=tmp_path_factory.mktemp("drift") / "run")


def test_a_trained_model_remembers_its_images(digit_model, digits, capsys):
    assert command(["drift", str(digit_model), str(digits / "source"), "--require", "same"]) == 0
    assert capsys.readouterr().out.startswith("Same")
    words = ["drift", str(digit_model), str(digits / "target"), "--json"]
    assert command([*words, "--require", "same"]) == 3
    found = json.loads(capsys.readouterr().out)
    assert (found["drifted"], found["changed"]) == (True, "images")
    assert found["p_value"] < 0.01 < 0.2 < found["shift"]


def test_a_run_remembers_its_site_and_not_the_source(run, halves, digits):
    assert not fieldfit.drift(run, halves[1])["drifted"]
    assert fieldfit.drift(run.path, digits / "source")["changed"] == "images"


def test_a_new_mix_of_classes_is_named(digit_model, digits, tmp_path):
    files = [file for digit in "147" for file in (digits / "source" / digit).iterdir()]
    found = fieldfit.drift(digit_model, listed(files, tmp_path / "some.txt"))
    assert found["changed"] == "mix"
    assert found["shares"]["4"][1] > 2 * found["shares"]["4"][0]


def test_the_odd_image_comes_first(digit_model, digits, tmp_path):
    shutil.copytree(digits / "source/3", tmp_path / "new")
    save(tmp_path / "new/odd.png", np.full((28, 28), 255, np.uint8))
    assert fieldfit.drift(digit_model, tmp_path / "new")["unusual"][0] == "odd.png"


def test_an_own_model_takes_a_reference(digits, halves):
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 14 * 14, 2))
    model = fieldfit.load(network, classes=["a", "b"], image_size=16, mean=0.5, std=0.5)
    with pytest.raises(fieldfit.InputError, match=r"no summary.*--reference"):
        fieldfit.drift(model, halves[0])
    assert not fieldfit.drift(model, halves[0], reference=halves[1])["drifted"]
    assert fieldfit.drift(model, halves[0], reference=digits / "source")["drifted"]


def test_a_layer_that_has_the_images_on_another_axis_is_passed_over():
    class TokensFirst(nn.Module):
        def __init__(self):
            super().__init__()
            self.mixed, self.apart, self.head = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 2)

        def forward(self, images):
            return self.head(self.apart(self.mixed(images.flatten(2).permute(2, 0, 1)).mean(0)))

    model = fieldfit.load(TokensFirst(), classes=["a", "b"], image_size=8, mean=0.5, std=0.5)
    assert choose_layers(model) == ["apart"]


def test_a_summary_of_another_model_is_refused(digit_model, digits, tmp_path):
    with pytest.raises(fieldfit.InputError, match="other weights or preprocessing"):
        fieldfit.drift(digit_model, digits / "few", mean=0.1)
    model = fieldfit.load(digit_model)
    with torch.no_grad():
        next(model.network.parameters()).mul_(2)
    with pytest.raises(fieldfit.InputError, match="other weights"):
        fieldfit.drift(model, digits / "few")
    shutil.copytree(digit_model, tmp_path / "model")
    (tmp_path / "model/summary.npz").write_text("torn")
    with pytest.raises(fieldfit.InputError, match=r"damaged.*--reference"):
        fieldfit.drift(tmp_path / "model", digits / "few")


def test_too_few_images_are_refused(digit_model, digits):
    with pytest.raises(fieldfit.InputError, match="too few different images to compare: 1"):
        fieldfit.drift(digit_model, next((digits / "few/1").iterdir()))


def test_a_segmenter(segmenter, scenes, tmp_path):
    assert not fieldfit.drift(segmenter, write_scenes(tmp_path, 12, seed=5))["drifted"]
    found = fieldfit.drift(segmenter, scenes / "dusk")
    assert (found["changed"], found["shares"]) == ("images", {})
