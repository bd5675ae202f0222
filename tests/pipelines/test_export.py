import json
from dataclasses import replace

import onnx
import onnxruntime
import pytest
import torch
from models import tiny
from models.tiny import CLASSES
from torch import nn

from fieldfit._api.models import export, load
from fieldfit._core.errors import InputError, RunError
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models.model import Readout
from fieldfit._models.networks.building import build_model


class Drifting(nn.Module):
    """Counts its calls, which a trace freezes."""

    calls = 0

    def forward(self, features):
        type(self).calls += 1
        return features * type(self).calls


def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    outputs = session.run(["logits", "probabilities"], {"images": inputs.numpy()})
    return *map(torch.from_numpy, outputs), session.get_modelmeta().custom_metadata_map


def test_a_classifier_at_any_batch_size_with_its_read_out(tmp_path):
    model = build_model("lenet", ["=ok", "rayé", "a, b"], PreprocessingOptions(), False)
    model = replace(model, _readout=Readout(2.0, 0.5, centred=True))
    path = export(model, onnx=tmp_path / "model.onnx")
    for images in (1, 5):
        pixels = torch.rand(images, 1, 28, 28)
        logits, probabilities, metadata = run(path, (pixels - 0.5) / 0.5)
        expected = model(pixels).logits
        torch.testing.assert_close(logits, expected)
        torch.testing.assert_close(probabilities, model._readout.log_probabilities(expected).exp())
    assert tuple(json.loads(metadata["classes"])) == model.classes
    assert json.loads(metadata["preprocessing"]).items() >= {"size": [28, 28], "std": [0.5]}.items()
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]
    assert b"site-packages" not in path.read_bytes()


def test_a_segmenter_at_any_frame_size(tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 4, 4, stride=4), nn.ReLU(), nn.Conv2d(4, 3, 1))
    model = load(network, classes=CLASSES)
    path = export(model, onnx=tmp_path / "model.onnx")
    inputs = torch.randn(2, 3, 40, 24)
    expected = nn.functional.interpolate(network(inputs), (40, 24), mode="bilinear")
    torch.testing.assert_close(run(path, inputs)[0], expected)
    assert run(path, torch.randn(1, 3, 37, 51))[1].shape == (1, 3, 37, 51)


def test_overwrite_replaces_only_our_own_file(tmp_path):
    path = export(tiny.classifier(), onnx=tmp_path / "model.onnx", image_size=16)
    with pytest.raises(InputError, match="add --overwrite"):
        export(tiny.classifier(), onnx=path)
    export(tiny.classifier(outputs=1), onnx=path, overwrite=True, image_size=16)
    assert run(path, torch.randn(1, 3, 16, 16))[1].shape == (1, 2)
    theirs = onnx.load(path)
    theirs.producer_name = "pytorch"
    for content in (theirs.SerializeToString(), b"my notes"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not an ONNX file that fieldfit wrote"):
            export(tiny.classifier(), onnx=path, overwrite=True)
        assert path.read_bytes() == content


def test_an_export_that_disagrees_leaves_nothing(tmp_path):
    network = tiny.classifier()
    network.insert(5, Drifting())
    with pytest.raises(RunError, match="logits differ"):
        export(network, onnx=tmp_path / "model.onnx", image_size=16)
    assert not list(tmp_path.iterdir())
