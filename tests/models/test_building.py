import pytest
import torch
from models import tiny
from models.tiny import CLASSES, pixels, reopened

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models.networks.building import build_model, task_of


@pytest.mark.parametrize(
    ("arch", "size"),
    [
        ("lenet", None),
        ("test_resnet", 32),
        ("timm/test_vit.r160_in1k", "32x48"),
        ("fpn:test_resnet", None),
        ("deeplabv2:test_resnet", None),
    ],
)
def test_a_built_model_reopens(arch, size, tmp_path):
    model = build_model(arch, CLASSES, PreprocessingOptions(size), pretrained=False)
    assert reopened(model, tmp_path).task == task_of(arch)
    assert model(pixels(model)).logits.shape[:2] == (2, 3)


@pytest.mark.parametrize(("name", "first"), [("test_resnet", "conv1.0"), ("test_vit", "norm")])
def test_a_timm_folder_is_a_backbone_at_any_size(name, first, tmp_path):
    source = tiny.timm_folder(tmp_path / "in", name)
    model = build_model(str(tmp_path / "in"), ["a", "b"], PreprocessingOptions(32), True)
    ours, theirs = (network.get_submodule(first) for network in (model.network.backbone, source))
    assert torch.equal(ours.weight, theirs.weight)
    (tmp_path / "in").rename(tmp_path / "gone")
    reopened(model, tmp_path / "out")


@pytest.mark.parametrize(
    ("arch", "options", "message"),
    [
        ("resnet_18", {}, "Did you mean 'resnet18'"),
        ("lenet", {"image_size": 8}, "at least 16"),
        ("test_resnet", {"resize": "none"}, "for segmenters"),
        ("deeplabv2:test_vit", {}, "cannot be built"),
    ],
)
def test_refusals(arch, options, message):
    with pytest.raises(InputError, match=message):
        build_model(arch, CLASSES, PreprocessingOptions(**options), pretrained=False)
