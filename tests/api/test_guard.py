import json

import torch
from torch import nn

import fieldfit
from fieldfit._api import assessing
from fieldfit._api.guard import features_moved
from fieldfit._confidence import verdict
from fieldfit._models.networks import BottleneckClassifier
from fieldfit.parts import Targets


def test_a_classifiers_neck_tells_a_shift_from_a_small_sample():
    torch.manual_seed(0)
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
    monkeypatch.setattr(assessing, "judge", lambda *evidence: verdict.Verdict("unclear", [], []))
    same, shifted = (
        fieldfit.adapt(model, digits / name, epochs=1, guide="none", freeze_backbone=True)
        for name in ("source", "target")
    )
    assert same.reasons[0].startswith("The source model was kept, since adapting it showed no")
    assert not shifted.reasons


def test_a_harmful_default_run_returns_its_source_model(digit_model, digits, tmp_path, monkeypatch):
    def at_random(self, batch):
        return Targets(batch.indices % 10)

    monkeypatch.setattr("fieldfit._labellers.guided.Guided.targets", at_random)
    run = fieldfit.adapt(digit_model, digits / "source", out=tmp_path, epochs=4)
    weights = (folder / "model.safetensors" for folder in (digit_model, tmp_path / "model"))
    assert len({file.read_bytes() for file in weights}) == 1
    assert run.predictions["label"].equals(run.predictions["source_label"])
    assert (run.verdict, run.reasons[0][:25]) == ("unclear", "The source model was kept")
    assert json.loads((tmp_path / "run.json").read_text())["choices"]["kept_source"]
