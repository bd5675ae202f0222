import argparse
import os
import pathlib

import numpy as np
import pytest
import timm
import torch
from models.tiny import CLASSES, assert_runs_as, classifier, reopened, smp_network, trained_looking
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import models

from fieldfit._api.models import load
from fieldfit._core.errors import InputError


class Settings(dict):
    """As Lightning's AttributeDict."""


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def prefixed(prefix, weights):
    return {prefix + key: value for key, value in weights.items()}


def lightning(weights):
    objects = Settings(root=pathlib.Path("data"), args=argparse.Namespace(), mean=np.ones(3))
    state = prefixed("model.", weights) | {"criterion.weight": torch.ones(3)}
    return {"epoch": 3, "state_dict": state, "hyper_parameters": objects, "best": np.float64(1)}


@pytest.fixture(scope="module")
def network():
    return trained_looking(timm.create_model("test_resnet", num_classes=3))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.pt"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: weights,
        lambda weights: prefixed("module.", weights),
        lambda weights: prefixed("_orig_mod.module.", weights),
        lambda weights: {"net": weights, "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        lambda weights: {"state_dict_ema": weights, "state_dict": weights},
        lambda weights: {k: v for k, v in weights.items() if "num_batches" not in k},
        lightning,
    ],
)
def test_wrapped_checkpoints(wrap, network, path):
    torch.save(wrap(network.state_dict()), path)
    assert_runs_as(load(path, arch="test_resnet", image_size=32, classes=CLASSES), network)


def test_half_precision_safetensors_come_back_as_a_plain_state_dict(network, tmp_path):
    halved = {k: v.half() if v.is_floating_point() else v for k, v in network.state_dict().items()}
    save_file(halved, tmp_path / "weights")
    reopened(load(tmp_path / "weights", arch="test_resnet", image_size=32), tmp_path / "out")
    saved = load_file(tmp_path / "out" / "model.safetensors")
    torch.testing.assert_close(saved, halved, check_dtype=False)
    assert saved["fc.weight"].dtype == torch.float32


def test_code_in_a_file_runs_only_when_trusted(network, path, tmp_path):
    mark = tmp_path / "ran"
    content = {"state_dict": network.state_dict(), "extra": MakesAFolder(mark)}
    torch.save(content, path)
    assert_runs_as(load(path, arch="test_resnet", image_size=32), network)
    torch.save(content, path, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match="--trust-pickle"):
        load(path, arch="test_resnet", image_size=32)
    assert not mark.exists()
    load(path, arch="test_resnet", image_size=32, trust_pickle=True)
    assert mark.exists()


def test_a_whole_pickled_module_needs_trust(path):
    network = classifier()
    torch.save(network, path)
    with pytest.raises(InputError, match="--trust-pickle"):
        load(path, arch="resnet18")
    assert_runs_as(load(path, trust_pickle=True, image_size=32), network)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if "fc" not in k}, r"missing: fc\.weight"),
        (lambda w: w | {"extra.weight": torch.ones(2)}, r"unexpected: extra\.weight"),
        (lambda w: prefixed("body.", w) | {"fc.weight": w["fc.weight"]}, r"unexpected: fc\.weight"),
        (lambda w: w | {"bn1.bias": torch.ones(1)}, r"wrong shape: bn1\.bias"),
        (
            lambda w: {"teacher": w, "student": {"a.b": torch.ones(1, 1)}},
            "several sets of weights: teacher, student",
        ),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, message, network, path):
    torch.save(change(network.state_dict()), path)
    with pytest.raises(InputError, match=message):
        load(path, arch="test_resnet", image_size=32, classes=CLASSES)


def test_other_mistakes(network, path):
    torch.save(network.state_dict(), path)
    for options, message in [
        ({}, "Add --arch"),
        ({"arch": "resnet_18"}, "Did you mean 'resnet18'"),
        ({"arch": "test_resnet", "classes": ["a", "b"]}, "names 2 classes.*has 3"),
    ]:
        with pytest.raises(InputError, match=message):
            load(path, **options)
    for content in (path.read_bytes()[:5000], b"", b"some text"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"weights\.pt is damaged"):
            load(path, arch="test_resnet", image_size=32)


def test_a_grey_torchvision_model_with_a_replaced_head(path, tmp_path, caplog):
    network = models.shufflenet_v2_x0_5()
    network.conv1[0] = nn.Conv2d(1, 24, 3, 2, 1, bias=False)
    network.fc = nn.Sequential(nn.Dropout(), nn.Linear(1024, 3))
    torch.save(trained_looking(network).state_dict(), path)
    model = load(path, arch="shufflenet_v2_x0_5", classes=CLASSES, image_size=32)
    assert "fc.0, so dropout is assumed" in caplog.text
    assert_runs_as(reopened(model, tmp_path / "out"), network)
    network.load_state_dict(load_file(tmp_path / "out" / "model.safetensors"))


def test_the_keys_decide_between_timm_and_torchvision(path):
    torch.save(timm.create_model("efficientnet_b0", num_classes=1).state_dict(), path)
    model = load(path, arch="efficientnet_b0", image_size=32)
    assert (model._origin.arch, model.classes) == ("timm:efficientnet_b0", ("0", "1"))


def test_a_vit_trained_at_another_size(path, tmp_path):
    network = trained_looking(timm.create_model("test_vit", num_classes=3, img_size=32))
    torch.save(network.state_dict(), path)
    with pytest.raises(InputError, match=r"pos_embed.*--image-size"):
        load(path, arch="test_vit")
    assert_runs_as(reopened(load(path, arch="test_vit", image_size=32), tmp_path / "out"), network)


def test_a_torchvision_segmenter_whose_auxiliary_head_was_left(path):
    network = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True)
    network.classifier[4] = nn.Conv2d(256, 3, 1)
    torch.save(network.state_dict(), path)
    model = load(path, arch="deeplabv3_mobilenet_v3_large", classes=CLASSES)
    assert (model.task, model.preprocessing.resize) == ("segmentation", "none")
    assert_runs_as(model, network, (33, 47))


def test_an_smp_state_dict(path):
    network = smp_network(in_channels=1)
    torch.save(network.state_dict(), path)
    model = load(path, arch="smp:Unet:tu-test_resnet", classes=CLASSES)
    assert model.preprocessing.side_multiple == 32
    assert_runs_as(model, network, (32, 64))
