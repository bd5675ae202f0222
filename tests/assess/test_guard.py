"""Targets on which the default must return its source model."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fieldfit
from fieldfit._assess import verdict
from fieldfit._methods.auto.evidence import Evidence, HeldOutTest
from fieldfit._models.networks.building import BottleneckClassifier
from fieldfit._tasks.classification.evidence import features_moved
from fieldfit.parts import Targets


def clean(digits, counts):
    """So many unshifted images of each named class."""
    files = (sorted((digits / "source" / name).iterdir())[:n] for name, n in counts.items())
    return np.stack([Image.open(file) for each in files for file in each])


def assert_kept(run, source, reason):
    weights = fieldfit.load(source).network.state_dict()
    assert all(torch.equal(weights[k], now) for k, now in run.model.network.state_dict().items())
    assert run.predictions["label"].equals(run.predictions["source_label"])
    assert (run.verdict, run.reasons[0][:25]) == ("unclear", "The source model was kept")
    assert reason in " ".join(run.reasons)


@pytest.mark.parametrize("prior", [None, {"3": {"min": 0.85, "max": 0.95}}])
@pytest.mark.parametrize("counts", [{"3": 80}, {"3": 78, "8": 2}])
def test_a_target_of_nearly_one_class(digit_model, digits, counts, prior):
    run = fieldfit.adapt(digit_model, clean(digits, counts), prior=prior)
    assert_kept(run, digit_model, "of the images one class")
    assert not run.warnings


@pytest.mark.parametrize("count", [1, 2, 49])
def test_too_few_images(digit_model, digits, count):
    files = sorted((digits / "target").rglob("*.png"))[::7][:count]
    run = fieldfit.adapt(digit_model, np.stack([Image.open(file) for file in files]))
    assert_kept(run, digit_model, "too few different images")


@pytest.mark.parametrize("noise", [0, 2])
def test_copies_count_once(digit_model, digits, noise):
    distinct = clean(digits, dict.fromkeys("0123456789", 2))
    copies = distinct[0] + np.random.default_rng(0).normal(0, noise, (180, *distinct[0].shape))
    run = fieldfit.adapt(digit_model, np.r_[distinct, copies.clip(0, 255).astype("u1")])
    assert_kept(run, digit_model, "too few different images")


def test_a_users_module_is_guarded_too(digit_model, digits):
    own = fieldfit.load(digit_model)
    module = nn.Sequential(own.network.backbone, own.network.neck, own.network.head)
    options = {"classes": own.classes, "image_size": 28, "mean": 0.5, "std": 0.5, "guide": "none"}
    run = fieldfit.adapt(module, clean(digits, {"3": 78, "8": 2}), **options)
    weights = module.state_dict()
    assert all(torch.equal(weights[k], now) for k, now in run.model.network.state_dict().items())
    assert "one class" in run.reasons[1]


def test_a_harmful_run(digit_model, digits, tmp_path, monkeypatch):
    def at_random(self, batch):
        return Targets(batch.indices % 10)

    monkeypatch.setattr("fieldfit._methods.auto.method.AutoLabeller.targets", at_random)
    run = fieldfit.adapt(digit_model, digits / "source", out=tmp_path, epochs=4)
    assert_kept(run, digit_model, "seemed to do harm")
    weights = (folder / "model.safetensors" for folder in (digit_model, tmp_path / "model"))
    assert len({file.read_bytes() for file in weights}) == 1
    assert json.loads((tmp_path / "run.json").read_text())["choices"]["kept_source"]
    assert "You get your own model back" in (tmp_path / "report.html").read_text()


def test_a_run_that_fails_on_its_held_out_images(digit_model, digits, monkeypatch):
    monkeypatch.setattr(
        "fieldfit._methods.auto.method.held_out_test", lambda *_: HeldOutTest(100, 2, 30)
    )
    run = fieldfit.adapt(digit_model, digits / "target", epochs=2)
    assert_kept(run, digit_model, "held out of training")


def test_a_classifiers_neck_tells_a_shift_from_a_small_sample():
    network = BottleneckClassifier(nn.Identity(), 40, 3)
    norm = network.neck[1]
    nn.init.uniform_(norm.weight, 0.5, 2), nn.init.normal_(norm.bias)
    norm.momentum = 1.0
    network(3 + torch.randn(5000, 40))

    def moved(count, shift):
        return features_moved(network, network.eval().neck(3 + shift + torch.randn(count, 40)))

    assert [moved(count, 0.05) for count in (60, 2000)] == [False, False]
    assert [moved(count, 0.25) for count in (60, 2000)] == [True, True]
    assert features_moved(nn.Linear(40, 3), torch.zeros(100, 40))


def test_without_a_shift_the_default_must_show_a_gain(digits, tmp_path, monkeypatch):
    options = {"arch": "test_resnet", "pretrained": False, "image_size": 32, "augment": "none"}
    model = fieldfit.train(digits / "source", out=tmp_path, epochs=6, **options)
    unclear = verdict.Verdict("unclear", [], [])
    monkeypatch.setattr("fieldfit._tasks.classification.evidence.judge", lambda *_: unclear)
    # So small a model fails its held-out test on the target, which would hide the shift's test.
    monkeypatch.setattr(
        "fieldfit._methods.auto.method.held_out_test", lambda *_: HeldOutTest(100, 0, 0)
    )
    monkeypatch.setattr(Evidence, "step", lambda *_: "smooth")
    same, shifted = (
        fieldfit.adapt(model, digits / name, epochs=1, guide="none", freeze_backbone=True)
        for name in ("source", "target")
    )
    assert "weights unchanged, since adapting it showed no clear gain" in same.reasons[0]
    assert not shifted.reasons
