import pytest
import timm
import torch
import torchvision
import transformers
from models import tiny
from support import accuracy, contents
from torch import nn

import fieldfit
from fieldfit._data.cache import read_images
from fieldfit._data.listing import list_images
from fieldfit._data.streams import ImageStream
from fieldfit._features import activations
from fieldfit._models.stages import last_stage

SMALL = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "image_size": 32}
NETWORKS = {
    "layer4": lambda: torchvision.models.resnet18(num_classes=3),
    "blocks.6": lambda: timm.create_model("test_vit", img_size=32, depth=8, num_classes=3),
    "vit.*.3": lambda: transformers.ViTForImageClassification(
        transformers.ViTConfig(num_hidden_layers=4, patch_size=4, num_labels=3, **SMALL)
    ),
}


@pytest.mark.parametrize("start", NETWORKS)
def test_front_and_rest_make_the_network_and_only_the_rest_learns(start):
    model = fieldfit.load(tiny.trained_looking(NETWORKS[start]()), image_size=32, mean=0.5, std=0.5)
    stage, pixels = last_stage(model, "it"), torch.rand(5, 3, 32, 32)
    assert stage.start.startswith(start.split("*")[0])
    assert stage.start.endswith(start.split("*")[-1])
    with torch.no_grad():
        middle, expected = stage.activations(model, pixels), model(pixels)
        torch.testing.assert_close(stage.rest(model, middle), expected)
    before = {name: value.clone() for name, value in model.network.named_buffers()}
    model.network.train()
    stage.rest(model, middle).logits.sum().backward()
    front = tuple(f"{name}." for name in stage.front)
    learning = [name for name, each in model.network.named_parameters() if each.grad is not None]
    moved = [name for name, each in model.network.named_buffers() if not each.equal(before[name])]
    assert any(name.startswith(stage.start) for name in learning)
    assert not [name for name in learning + moved if name.startswith(front)]


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(4))
        self.head = nn.Linear(3, 3)

    def forward(self, images):
        maps = images
        for block in self.blocks:
            maps = block(maps).relu() + images
        return self.head(maps.mean((2, 3)))


def test_what_cannot_be_split_or_is_asked_twice_is_refused(digits, segmenter, scenes):
    with pytest.raises(fieldfit.InputError, match=r"cannot split this Skipping.*--train all"):
        fieldfit.adapt(Skipping(), digits / "few", train="last", image_size=32)
    with pytest.raises(fieldfit.InputError, match="--train last serves classification"):
        fieldfit.adapt(segmenter, scenes / "dusk", train="last")
    with pytest.raises(fieldfit.InputError, match="--freeze-backbone is --train head"):
        fieldfit.adapt(segmenter, scenes / "dusk", train="all", freeze_backbone=True)


def test_images_past_the_bound_get_the_same_activations(digit_model, digits, monkeypatch):
    model = fieldfit.load(digit_model)
    cache = read_images(list_images(digits / "few"), model.preprocessing)
    given = model, last_stage(model, "it"), ImageStream(cache, model.preprocessing, "cpu"), 16
    whole = activations.ActivationStream(*given)
    monkeypatch.setattr(activations, "MOST_BYTES", 1)
    bounded, indices = activations.ActivationStream(*given), torch.tensor([40, 3, 59, 3])
    assert (bounded._stored, whole._stored) == (16, 60)
    torch.testing.assert_close(bounded.plain(indices), whole.plain(indices), atol=0.01, rtol=0.01)
    assert not bounded.draw(indices).inputs.equal(bounded.plain(indices))


def test_the_last_stage_adapts_and_resumes(digit_model, digits, tmp_path, interrupt):
    given, options = (digit_model, digits / "target"), {"train": "last", "epochs": 4}
    run = fieldfit.adapt(*given, out=tmp_path / "whole", **options)
    assert accuracy(run) > accuracy(run, "source_label") + 0.15
    first = [next(each.network.parameters()) for each in (run.model, fieldfit.load(digit_model))]
    assert first[0].equal(first[1])
    interrupt(fieldfit.adapt, *given, out=tmp_path / "parts", **options)
    fieldfit.adapt(*given, out=tmp_path / "parts", resume=True, **options)
    assert contents(tmp_path / "parts/model") == contents(tmp_path / "whole/model")


@pytest.mark.parametrize("method", ["shot", "teacher", "bn", "cbst"])
def test_other_methods_and_labels_run_on_it(digit_model, digits, method):
    options = {"source": digits / "few"} if method == "cbst" else {}
    options["labels"] = {
        f"{n}/{next((digits / f'few/{n}').iterdir()).name}": str(n) for n in range(3)
    }
    run = fieldfit.adapt(
        digit_model, digits / "few", train="last", method=method, epochs=1, **options
    )
    last = [list(each.network.parameters())[-5] for each in (run.model, fieldfit.load(digit_model))]
    assert not last[0].equal(last[1])
