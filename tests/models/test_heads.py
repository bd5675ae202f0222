import pytest
import timm
import torch
import torchvision
from models.tiny import CLASSES, assert_runs_as, classifier, pixels, reopened, trained_looking
from torch import nn

from fieldfit._api.models import load
from fieldfit._core.errors import InputError
from fieldfit._models.heads import apply_heads, assign_linear_form, linear_form
from fieldfit._models.splitting import backbone_features

SMALL_VIT = {"img_size": 32, "embed_dim": 24, "depth": 1}


class TwoTasks(nn.Module):
    def __init__(self, colours=3):
        super().__init__()
        self.body = classifier()[:-1]
        self.defect = nn.Sequential(nn.Dropout(), nn.Linear(8, 3))
        self.colour = nn.Linear(8, colours)

    def forward(self, images):
        features = self.body(images)
        return {"defect": self.defect(features), "colour": self.colour(features)}


class Cosine(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 8))

    def forward(self, features):
        return 10 * nn.functional.normalize(features) @ nn.functional.normalize(self.weight).T


@pytest.mark.parametrize(
    ("name", "shape", "heads"),
    [
        ("test_resnet", {}, ("fc",)),
        ("test_convnext", {}, ("head.fc",)),
        ("test_efficientnet", {}, ("classifier",)),
        ("test_vit", {"img_size": 32}, ("head",)),
        ("deit_tiny_distilled_patch16_224", SMALL_VIT, ("head", "head_dist")),
        ("levit_128s", {"img_size": 32, "depth": (1, 1, 1)}, ("head.linear", "head_dist.linear")),
        ("dla46x_c", {}, ("fc",)),  # a 1 × 1 convolution
    ],
)
def test_the_head_reproduces_the_network_in_both_modes(name, shape, heads):
    network = trained_looking(timm.create_model(name, num_classes=3, **shape))
    model = load(network, classes=CLASSES, image_size=32)
    assert model._heads == heads
    assert_runs_as(model, network)
    batch = pixels(model)
    model.network.train()
    with torch.random.fork_rng():
        outputs = model(batch)
    torch.testing.assert_close(outputs.logits, model.network(model._standardised(batch)))
    torch.testing.assert_close(outputs.logits, apply_heads(model.network, heads, outputs.features))


def test_auxiliary_heads_are_passed_over():
    network = torchvision.models.googlenet(num_classes=3, init_weights=False)
    model = load(network, classes=CLASSES, image_size=32)
    assert model._heads == ("fc",)
    model.network.train()
    assert model(pixels(model)).features.shape == (2, 1024)


@pytest.mark.parametrize("ending", [nn.Softmax(1), nn.LogSoftmax(1)])
def test_logits_are_taken_before_a_final_activation(ending):
    network = classifier(ending)
    assert_runs_as(load(network, classes=CLASSES, image_size=32), network[:-1])


def test_a_single_logit_gives_its_sigmoid():
    network = classifier(nn.Flatten(0), outputs=1)
    model = load(network, classes=["ok", "faulty"], image_size=32)
    batch = pixels(model)
    expected = network(model._standardised(batch)).sigmoid()
    torch.testing.assert_close(model(batch).logits.softmax(1)[:, 1], expected)


def test_a_convolution_before_the_pooling_is_a_head():
    network = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    model = load(network, classes=CLASSES, image_size=16)
    assert (model._heads, model._ending) == (("2",), None)
    assert_runs_as(model, network)


def test_two_different_heads_need_a_choice_which_is_saved(tmp_path):
    network = TwoTasks().eval()
    with pytest.raises(InputError, match=r"several heads: defect\.1, colour.*--head"):
        load(network, classes=CLASSES, image_size=32)
    with pytest.raises(InputError, match=r"'body' is not a head.*defect\.1, colour"):
        load(network, classes=CLASSES, head="body", image_size=32)
    assert load(network, classes=CLASSES, head="defect", image_size=32)._heads == ("defect.1",)
    model = load(network, classes=CLASSES, head="colour", image_size=32)
    batch = pixels(model)
    torch.testing.assert_close(model(batch).logits, network(model._standardised(batch))["colour"])
    reopened(model, tmp_path, network=TwoTasks())


def test_the_number_of_classes_can_decide_between_heads():
    assert load(TwoTasks(colours=5), classes=list("abcde"), image_size=32)._heads == ("colour",)


def test_a_head_that_is_not_linear_runs_but_cannot_be_frozen(tmp_path):
    network = nn.Sequential(*classifier()[:-1], Cosine())
    model = reopened(load(network, classes=CLASSES, image_size=32), tmp_path, network=network)
    assert_runs_as(model, network)
    assert model(pixels(model)).features.shape == (2, 8)
    with pytest.raises(InputError, match="--freeze-backbone"):
        backbone_features(model, pixels(model))


def test_the_linear_form_of_two_heads_can_be_written_back():
    network = nn.ModuleDict({"a": nn.Linear(4, 3), "b": nn.Conv2d(2, 3, 1, bias=False)})
    weight, bias = torch.randn(3, 6), torch.randn(3)
    assign_linear_form(network, "ab", weight, bias)
    torch.testing.assert_close(linear_form(network, "ab"), (weight, bias))
