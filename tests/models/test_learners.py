import copy

import pytest
import torch
from torch import nn

import fieldfit
from fieldfit._models.splitting import Split, make_learner

PIXELS = torch.rand(40, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def users_model(outputs=3, bias=True):
    torch.manual_seed(0)
    layers = nn.Flatten(), nn.Linear(192, 12), nn.ReLU(), nn.Linear(12, outputs, bias=bias)
    return fieldfit.load(
        nn.Sequential(*layers), classes=list("abc")[: max(outputs, 2)], image_size=8
    )


@torch.no_grad()
def test_the_normaliser_removes_any_offset_and_scale():
    model = users_model()
    moved = copy.deepcopy(model)
    moved.network[3].weight.mul_(30)
    moved.network[3].bias.mul_(30).add_(500)
    first, second = (make_learner(m, Split.INPUT, m(PIXELS))(PIXELS).logits for m in (model, moved))
    torch.testing.assert_close(first, second, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("outputs", "bias"), [(3, True), (3, False), (1, True)])
@torch.no_grad()
def test_the_adapter_folds_into_the_head(outputs, bias):
    model = users_model(outputs, bias)
    before = model(PIXELS)
    learner = make_learner(model, Split.FEATURES, before)
    for parameter in learner.trained.parameters():
        parameter.normal_()
    trained = learner(before.features).logits
    folded = learner.normaliser(learner.finished(gamma=1.0)(PIXELS)).logits
    torch.testing.assert_close(folded, trained, atol=1e-3, rtol=1e-4)
    assert not torch.allclose(folded, learner.normaliser(before).logits, atol=0.1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "normalised", [nn.utils.parametrizations.weight_norm, nn.utils.weight_norm]
)
def test_the_adapter_folds_into_a_weight_normalised_head(normalised):
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, 12), normalised(nn.Linear(12, 3)))
    model = fieldfit.load(network, classes=["a", "b", "c"], image_size=8)
    with torch.no_grad():
        before = model(PIXELS)
        learner = make_learner(model, Split.FEATURES, before)
        learner.trained.weight.normal_()
        trained = learner(before.features).logits
    folded = learner.normaliser(learner.finished(gamma=0.0)(PIXELS)).logits
    torch.testing.assert_close(folded, trained, atol=1e-4, rtol=1e-4)
