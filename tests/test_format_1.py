"""Folders of format 1, written out here without fieldfit's writers. Never update them to pass."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

import fieldfit

DESCRIPTION = """{
  "format_version": 1, "task": "classification", "library": "fieldfit", "arch": "lenet",
  "heads": ["head"], "classes": ["ok", "=dent"], "blue_first": false,
  "preprocessing": {
    "size": [16, 16], "resize": "squash", "crop_share": 1.0, "interpolation": "bilinear",
    "mean": [0.5], "std": [0.25], "rounds_down": false, "augment": ["shift"],
    "window": [256, 256], "side_multiple": 1
  },
  "readout": {"temperature": 2.0, "gamma": 0.0, "centred": false, "calibrated": true}
}"""
SHAPES = {
    "backbone.0.weight": (20, 1, 5, 5),
    "backbone.0.bias": (20,),
    "backbone.3.weight": (50, 20, 5, 5),
    "backbone.3.bias": (50,),
    "neck.0.weight": (256, 50),
    "neck.0.bias": (256,),
    "neck.1.weight": (256,),
    "neck.1.bias": (256,),
    "neck.1.running_mean": (256,),
    "head.bias": (2,),
    "head.parametrizations.weight.original0": (2, 1),
    "head.parametrizations.weight.original1": (2, 256),
}
PREDICTIONS = """path,label,confidence,uncertainty,source_label
a.png,ok,0.9,0.2,'=dent
b.png,ok,0.8,0.4,'=dent
c.png,'=dent,0.7,0.6,ok
d.png,ok,0.6,0.8,ok
"""
RECORD = {
    "format_version": 1,
    "task": "classification",
    "verdict": "unclear",
    "reasons": ["There are too few images to judge by."],
    "warnings": [],
    "calibrated": True,
    "command": "fieldfit adapt model images --out run",
    "settings": {"method": "auto", "seed": 0},
    "choices": {},
    "versions": {"fieldfit": "0.1.0"},
    "history": [],
    "skipped": [],
    "check": {
        "seed": 0,
        "strata": [
            {"changed": False, "images": 1, "drawn": 1, "weight": 0.0},
            {"changed": True, "images": 3, "drawn": 3, "weight": 0.75},
        ],
        "paths": ["c.png", "a.png", "d.png", "b.png"],
    },
}


@pytest.fixture
def weights(tmp_path):
    random = torch.Generator().manual_seed(0)
    tensors = {name: 0.3 * torch.randn(shape, generator=random) for name, shape in SHAPES.items()}
    tensors["neck.1.running_var"] = torch.full((256,), 400.0)
    tensors["neck.1.num_batches_tracked"] = torch.tensor(7)
    (tmp_path / "model").mkdir()
    save_file(tensors, tmp_path / "model/model.safetensors")
    (tmp_path / "model/fieldfit.json").write_text(DESCRIPTION)
    (tmp_path / "predictions.csv").write_text(PREDICTIONS)
    (tmp_path / "run.json").write_text(json.dumps(RECORD))
    return tensors


def probabilities(weights, images):
    def layer(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    rows = (torch.from_numpy(images)[:, None] / 255 - 0.5) / 0.25
    for name in ("backbone.0", "backbone.3"):
        rows = functional.max_pool2d(functional.conv2d(rows, *layer(name)), 2).relu()
    rows = functional.linear(rows.flatten(1), *layer("neck.0"))
    statistics = weights["neck.1.running_mean"], weights["neck.1.running_var"]
    rows = functional.batch_norm(rows, *statistics, *layer("neck.1"))
    length, direction = (weights[f"head.parametrizations.weight.original{i}"] for i in (0, 1))
    logits = functional.linear(rows, length * functional.normalize(direction), weights["head.bias"])
    return (logits / 2).softmax(1)


@pytest.mark.parametrize("folder", ["model", "."])
def test_a_model_and_a_run_predict_as_they_did(weights, tmp_path, folder):
    images = np.random.default_rng(0).integers(0, 256, (12, 16, 16), dtype=np.uint8)
    table = fieldfit.predict(tmp_path / folder, images)
    confidence, labels = probabilities(weights, images).max(1)
    assert table["label"].tolist() == [("ok", "=dent")[label] for label in labels]
    assert table["confidence"].tolist() == pytest.approx(confidence.tolist(), abs=1e-5)
    assert fieldfit.load(tmp_path / folder).preprocessing.augment == ("shift",)


def test_a_run_can_still_be_checked(weights, tmp_path):
    (tmp_path / "to-check.csv").write_text("path,label\na.png,ok\nb.png,ok\nc.png,ok\nd.png,ok\n")
    result = fieldfit.check(tmp_path, tmp_path / "to-check.csv")
    assert (result["repaired"], result["broken"]) == (2, 1)
    assert result["change"] == pytest.approx(0.25)


def test_a_later_format_is_refused_by_name(weights, tmp_path):
    later = DESCRIPTION.replace('"format_version": 1', '"format_version": 99')
    (tmp_path / "model/fieldfit.json").write_text(later)
    with pytest.raises(fieldfit.InputError, match="format version 99"):
        fieldfit.load(tmp_path)
