import json
import shutil

import pytest
import timm
import torch

import fieldfit


def test_lenet_needs_no_other_flag(digit_model, digits):
    model = fieldfit.load(digit_model)
    assert model.classes == tuple("0123456789")
    assert (model.preprocessing.size, model.preprocessing.channels) == ((28, 28), 1)
    assert "flip" not in model.preprocessing.augment
    assert fieldfit.evaluate(model, digits / "source")["accuracy"] > 0.85


def test_the_held_out_images_pick_the_epoch(digits, tmp_path, monkeypatch):
    seen = []

    class Card:
        def summary(self):
            return {"accuracy": [0.1, 0.9, 0.5][len(seen) - 1]}

    def score(domain, model, indices):
        assert domain.labels[indices].bincount().min() >= 7
        seen.append(model.network.neck[0].weight.detach().clone())
        return [Card()]

    monkeypatch.setattr("fieldfit._tasks.classification.domain.ImageDomain.score", score)
    model = fieldfit.train(digits / "source", out=tmp_path, arch="lenet", epochs=3)
    assert [torch.equal(model.network.neck[0].weight, w) for w in seen] == [False, True, False]


@pytest.mark.parametrize("frozen", [True, False])
def test_a_timm_backbone(digits, tmp_path, monkeypatch, frozen):
    create, made = timm.create_model, []

    def offline(name, pretrained=False, **arguments):
        network = create(name, pretrained=False, **arguments)
        made.append(next(network.parameters()).detach().clone())
        return network

    monkeypatch.setattr("fieldfit._models.hub.list_files", lambda name: [])
    monkeypatch.setattr(timm, "create_model", offline)
    options = {"arch": "test_resnet", "image_size": 32, "augment": "none", "epochs": 3}
    model = fieldfit.train(digits / "few", out=tmp_path, freeze_backbone=frozen, **options)
    assert torch.equal(next(model.network.parameters()), made[0]) == frozen
    assert fieldfit.load(tmp_path).preprocessing == model.preprocessing
    history = json.loads((tmp_path / "training.json").read_text())["history"]
    assert history[-1]["losses"]["source"] < history[0]["losses"]["source"]


def test_a_class_whose_images_are_all_skipped_is_named(digits, tmp_path):
    shutil.copytree(digits / "few/0", tmp_path / "set/0")
    (tmp_path / "set/1").mkdir()
    (tmp_path / "set/1/a.png").touch()
    with pytest.raises(fieldfit.InputError, match="no readable example of 1"):
        fieldfit.train(tmp_path / "set", out=tmp_path / "model", arch="lenet")
