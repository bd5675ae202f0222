import copy

import pytest
import timm
import torch
from models.tiny import CLASSES, assert_runs_as, classifier, pixels, reopened, smp_network
from torch import nn

from fieldfit._api.models import load
from fieldfit._core.errors import InputError
from fieldfit._models.storage import open_saved_model, save_model


class SkipNet(nn.Module):
    """Its skip connection fits only sides that divide by 8."""

    def __init__(self, outputs=3):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 8, stride=8)
        self.up = nn.ConvTranspose2d(4, 4, 8, stride=8)
        self.last = nn.Conv2d(7, outputs, 1)

    def forward(self, images):
        return self.last(torch.cat([images, self.up(self.down(images))], 1))


def test_the_callers_module_and_random_numbers_are_left_alone():
    network = classifier().half().train().requires_grad_(False)
    before, generator = copy.deepcopy(network.state_dict()), torch.get_rng_state()
    model = load(nn.DataParallel(network), classes=CLASSES, image_size=32)
    assert torch.equal(generator, torch.get_rng_state())
    assert type(model.network) is nn.Sequential
    assert all(w.dtype == torch.float32 and w.requires_grad for w in model.network.parameters())
    for weight in (*model.network.parameters(), *load(model).network.parameters()):
        weight.data.zero_()
    assert network.training
    torch.testing.assert_close(network.state_dict(), before)


def test_a_module_reopens_only_with_its_network(tmp_path):
    reopened(
        load(classifier(), classes=CLASSES, mean=0.5, image_size=32), tmp_path, network=classifier()
    )
    with pytest.raises(InputError, match=r"load\(path, network="):
        load(tmp_path)
    with pytest.raises(InputError, match=r"wrong shape: 0\.weight"):
        load(tmp_path, network=classifier(channels=1))


def test_what_was_assumed_is_said(caplog):
    assert load(classifier(), mean=0.5, image_size=32).classes == ("0", "1", "2")
    assert "--classes" in caplog.text
    assert "--resize squash --std 0.229,0.224,0.225" in caplog.text
    caplog.clear()
    load(classifier(), classes=CLASSES, image_size=32, resize="crop", mean=0, std=1)
    assert not caplog.text


def test_grey_models_are_recognised():
    assert load(classifier(channels=1), mean=0.1, image_size=32).preprocessing.mean == (0.1,)
    dense = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 3))
    assert load(dense, image_size=28).preprocessing.channels == 1


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (classifier(), {"classes": ["a", "b"]}, "names 2 classes.*has 3"),
        (classifier(), {"resize": "none"}, "for segmenters"),
        (
            nn.Sequential(nn.Flatten(), nn.Linear(12, 3)),
            {},
            "does not run on 224x224.*--image-size",
        ),
        (classifier(nn.Threshold(1e9, float("nan"))), {}, "NaN"),
        (nn.Sequential(nn.Conv2d(3, 512, 32, stride=32)), {}, "bare backbone"),
        (nn.Sequential(nn.Conv2d(3, 4, 32, stride=32), nn.Flatten(2)), {}, "no scores"),
        (classifier(), {"arch": "resnet18"}, "--arch is for a weights file"),
        (classifier().state_dict(), {}, "OrderedDict is no model"),
    ],
)
def test_refusals(network, options, message):
    with pytest.raises(InputError, match=message):
        load(network, **options)


def test_a_timm_module_is_saved_as_timm_unless_it_was_changed(tmp_path):
    network = timm.create_model("test_resnet", num_classes=3)
    reopened(load(network, classes=CLASSES, image_size=160), tmp_path / "own")
    assert timm.create_model(f"local-dir:{tmp_path / 'own'}", pretrained=True).num_classes == 3
    network.act1 = nn.GELU()
    save_model(load(network, classes=CLASSES, image_size=160), tmp_path / "changed")
    assert_runs_as(load(tmp_path / "changed", network=network), network)
    assert not (tmp_path / "changed" / "config.json").exists()


def test_a_segmenter_is_known_by_its_output(tmp_path):
    network = SkipNet()
    model = reopened(load(network, classes=CLASSES), tmp_path, network=network)
    assert model.task == "segmentation"
    assert (model.preprocessing.resize, model.preprocessing.side_multiple) == ("none", 8)
    assert_runs_as(model, network, (24, 40))


@pytest.mark.parametrize(("activation", "outputs"), [("softmax2d", 3), ("sigmoid", 1)])
def test_a_segmenters_probabilities_survive_its_activation(activation, outputs):
    network = smp_network(outputs, activation=activation)
    model = load(network)
    batch = pixels(model, (32, 64))
    probabilities = model(batch).logits.softmax(1)[:, -outputs:]
    torch.testing.assert_close(probabilities, network(model._standardised(batch)))


def test_a_state_dict_keeps_its_architecture_when_opened_with_a_network(tmp_path):
    network = timm.create_model("test_resnet", num_classes=3)
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    save_model(load(tmp_path / "weights.pt", arch="test_resnet", image_size=32), tmp_path / "out")
    assert_runs_as(reopened(open_saved_model(tmp_path / "out", network), tmp_path / "b"), network)
