"""A CPU without 16-bit arithmetic emulates it, so these run anywhere."""

import pytest
import torch
from support import accuracy
from torch import nn

import fieldfit
from fieldfit._engine.ranks import _WholeBatchNorm
from fieldfit.parts import Centroids, Recipe, Term, cross_entropy_term

OWN = {"classes": ["a", "b"], "image_size": 8}


@pytest.fixture(autouse=True)
def hardware_has_it(monkeypatch):
    monkeypatch.setattr("fieldfit._pipelines.preparing.has_bfloat16", lambda device: True)


def test_only_the_training_pass_is_in_16_bits(digits):
    types = set()

    def watched(step):
        types.update(("loss", rows.dtype) for rows in step.outputs["target"])
        return step.outputs["target"].logits.sum() * 0

    def method(setup):
        return Recipe(Centroids(), [cross_entropy_term(1.0), Term("watched", 1.0, watched)])

    module = nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.ReLU(), nn.Linear(16, 2))
    module[1].register_forward_hook(
        lambda layer, _, out: types.add(("training" if layer.training else "reading", out.dtype))
    )
    run = fieldfit.adapt(module, digits / "few", method=method, epochs=2, bfloat16=True, **OWN)
    assert types == {
        ("training", torch.bfloat16),
        ("reading", torch.float32),
        ("loss", torch.float32),
    }
    assert {weight.dtype for weight in run.model.network.parameters()} == {torch.float32}


def test_it_helps_as_much_as_32_bits(digit_model, digits):
    full, half = (
        fieldfit.adapt(digit_model, digits / "target", method="es", epochs=3, bfloat16=bfloat16)
        for bfloat16 in (False, True)
    )
    assert not half.predictions.equals(full.predictions)
    assert accuracy(half) > accuracy(half, "source_label") + 0.1
    assert accuracy(half) > accuracy(full) - 0.03


def test_a_segmenter_trains_and_adapts(scenes, tmp_path):
    options = {"epochs": 1, "arch": "fpn:test_resnet", "pretrained": False}
    full, half = (
        fieldfit.train(scenes / "day", out=tmp_path / str(bfloat16), bfloat16=bfloat16, **options)
        for bfloat16 in (False, True)
    )
    assert not half.network.head.weight.equal(full.network.head.weight)
    run = fieldfit.adapt(half, scenes / "dusk", source=scenes / "day", epochs=1, bfloat16=True)
    assert not run.model.network.head.weight.equal(half.network.head.weight)


def test_batch_norm_over_ranks_takes_16_bits_as_torchs_does(monkeypatch):
    monkeypatch.setattr("fieldfit._engine.ranks.summed", lambda moments: moments)
    inputs, ours, torchs = (torch.randn(8, 3, 4, 4) + 5).bfloat16(), *map(nn.BatchNorm2d, (3, 3))
    with _WholeBatchNorm():
        outputs = ours(inputs)
    torch.testing.assert_close(outputs, torchs(inputs))
    torch.testing.assert_close(ours.state_dict(), torchs.state_dict())


def test_it_is_refused_where_it_would_be_slower_or_wrong(digit_model, digits, scenes, monkeypatch):
    with pytest.raises(fieldfit.InputError, match="--freeze-backbone leaves that out"):
        fieldfit.adapt(digit_model, digits / "few", bfloat16=True, freeze_backbone=True)
    module = nn.Sequential(nn.Conv2d(3, 1, 3, padding=1), nn.Sigmoid())
    with pytest.raises(fieldfit.InputError, match="ends in a sigmoid"):
        fieldfit.adapt(module, scenes / "dusk", bfloat16=True, **OWN)
    monkeypatch.setattr("fieldfit._pipelines.preparing.has_bfloat16", lambda device: False)
    with pytest.raises(fieldfit.InputError, match="would only be slower"):
        fieldfit.adapt(digit_model, digits / "few", bfloat16=True)
