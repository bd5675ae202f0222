"""Targets on which the default must return its source model."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import fieldfit
from fieldfit._methods.student import HeldOut
from fieldfit.parts import Recipe, Targets, Term


def clean(digits, counts):
    """So many unshifted images of each named class."""
    files = (sorted((digits / "source" / name).iterdir())[:n] for name, n in counts.items())
    return np.stack([Image.open(file) for each in files for file in each])


def assert_kept(run, source, reason):
    weights = fieldfit.load(source).network.state_dict()
    assert all(torch.equal(weights[k], now) for k, now in run.model.network.state_dict().items())
    assert run.predictions["label"].equals(run.predictions["source_label"])
    assert (run.verdict, run.reasons[0][:27]) == ("unclear", "The original model was kept")
    assert reason in " ".join(run.reasons)


@pytest.mark.parametrize("prior", [None, {"3": {"min": 0.85, "max": 0.95}}])
@pytest.mark.parametrize("counts", [{"3": 80}, {"3": 78, "8": 2}])
def test_a_target_of_nearly_one_class(digit_model, digits, counts, prior):
    run = fieldfit.adapt(digit_model, clean(digits, counts), prior=prior)
    assert_kept(run, digit_model, "hardly any other" if prior else "of the images one class")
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

    monkeypatch.setattr("fieldfit._methods.student.Lesson.targets", at_random)
    run = fieldfit.adapt(digit_model, digits / "target", out=tmp_path, epochs=4)
    assert_kept(run, digit_model, "seemed to do harm")
    weights = (folder / "model.safetensors" for folder in (digit_model, tmp_path / "model"))
    assert len({file.read_bytes() for file in weights}) == 1
    assert json.loads((tmp_path / "run.json").read_text())["choices"]["kept_source"]
    assert "You get the original model back" in (tmp_path / "report.html").read_text()


def test_a_student_that_learns_its_images_alone_is_not_returned(digit_model, digits, monkeypatch):
    def wrong(rows, test):
        return HeldOut(rows, lambda learner: rows % 10)

    monkeypatch.setattr("fieldfit._pipelines.students.teaching.HeldOut", wrong)
    run = fieldfit.adapt(digit_model, digits / "target", epochs=3)
    assert_kept(run, digit_model, "seemed to do harm")


def test_with_nothing_to_gain_nothing_is_trained_or_cached(
    digit_model, digits, tmp_path, monkeypatch
):
    said = fieldfit.predict(digit_model, digits / "source").nlargest(500, "confidence")
    images = np.stack([Image.open(digits / "source" / path) for path in said["path"]])
    monkeypatch.setattr("fieldfit._pipelines.training.ActivationStream", None)
    run = fieldfit.adapt(digit_model, images, out=tmp_path, train="last")
    assert_kept(run, digit_model, "hardly any other labels")
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["choices"]["reason"], record["history"]) == ("no-gain", [])


def test_a_guarded_method_of_ones_own_is_judged_alike(digit_model, digits):
    def harmful(setup):
        wrong = Term(
            "wrong", 1.0, lambda step: step.outputs["target"].logits.softmax(1)[:, 1:].sum()
        )
        return Recipe(None, [wrong], guarded=True)

    run = fieldfit.adapt(digit_model, digits / "target", method=harmful, epochs=1)
    assert_kept(run, digit_model, "seemed to do harm")
