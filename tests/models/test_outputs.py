"""What an output means is read from its values, and the user chooses among several."""

import numpy as np
import pytest
import torch
from colours import COLOURS, INPUT, by_colour, by_pixel, leaf_frame, leaf_model, tinted
from models import tiny
from torch import nn

import fieldfit
from fieldfit import InputError


class Joined(nn.Module):
    def __init__(self, join, *parts):
        super().__init__()
        self.join, self.parts = join, nn.ModuleList(parts)

    def forward(self, images):
        return self.join(*(part(images) for part in self.parts))


def folds(rows, activation, factor=1):
    parts = [by_colour(gain * np.array(rows)) for gain in (2, 4, 9)]
    return Joined(lambda *each: factor * sum(map(activation, each)) / 3, *parts)


@pytest.mark.parametrize(
    ("rows", "activation", "factor"),
    [
        (np.eye(3), nn.Softmax(1), 1),
        (np.eye(3), nn.Softmax(1), 100),
        ([[-1, 1, -1]], nn.Sigmoid(), 1),
    ],
)
def test_averaged_probabilities_come_out_as_they_are(rows, activation, factor):
    network, classes = folds(rows, activation, factor), COLOURS[: max(len(rows), 2)]
    table = fieldfit.predict(network, tinted(6), scores=True, classes=classes, **INPUT)
    own = network(torch.tensor(tinted(6)).permute(0, 3, 1, 2) / 255).detach() / factor
    np.testing.assert_allclose(table[classes[-len(rows) :]], own, atol=1e-4)


def test_small_logits_are_no_probabilities():
    network = folds([[0.01, 0, 0]], lambda logits: logits + 0.5)
    assert fieldfit.load(network, classes=["a", "b"], **INPUT)._ending.activation == "none"


def test_averaged_sigmoids_over_several_classes_are_refused():
    with pytest.raises(InputError, match="multi-label"):
        fieldfit.load(folds(np.eye(3), nn.Sigmoid()), classes=COLOURS, **INPUT)


def leaf_share(model):
    pixels, mask = leaf_frame()
    said = model(torch.tensor(pixels).permute(2, 0, 1)[None] / 255).logits.argmax(1)[0]
    return float((said.numpy() == mask).mean())


def test_one_of_several_maps_is_chosen_and_remembered(tmp_path):
    wrong, right = by_pixel([[0, 1, 0], [1, 0, 0]]), by_pixel([[1, 0, 0], [0, 1, 0]])
    network = Joined(lambda edge, body: {"edge": edge, "body": body}, wrong, right)
    with pytest.raises(InputError, match=r"output0 \(edge\), output1 \(body\).*--head"):
        leaf_model(network)
    model = leaf_model(network, head="output1")
    assert leaf_share(tiny.reopened(model, tmp_path, (32, 32), network=network)) == 1
    coarse_first = Joined(lambda side, main: (side[..., ::2, ::2], main), wrong, right)
    assert leaf_share(leaf_model(coarse_first)) == 1


@pytest.mark.parametrize("rows", [np.eye(3)[:2], [[-1, 1, 0]]])
def test_two_classes_take_the_order_that_is_asked_for(rows):
    model = fieldfit.load(by_colour(9 * np.array(rows)), classes=COLOURS[:2], **INPUT)
    run = fieldfit.adapt(model, tinted(2), guide="none", only_classes="green,red")
    assert run.model.classes == ("green", "red")
    assert run.model(torch.tensor(tinted(2)).permute(0, 3, 1, 2) / 255).logits.argmax(
        1
    ).tolist() == [1, 0]
