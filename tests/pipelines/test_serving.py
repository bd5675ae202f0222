"""A run's confidences, outside fieldfit."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from torch import nn

import fieldfit
from fieldfit._data.cache import read_images
from fieldfit._data.listing import list_images
from fieldfit._data.streams import ImageStream
from fieldfit._models.linear_head import with_folded_temperature
from fieldfit._models.model import Readout, readout_of, with_readout

MANUAL = Path(__file__).parents[2] / "docs/reference/files.md"


def logits_of(run, images):
    """From the bare network, in the order of the run's table."""
    used = run.model.preprocessing
    cache = read_images(list_images(images), used)
    pixels = ImageStream(cache, used, torch.device("cpu")).plain(
        torch.tensor(cache.listing_order())
    )
    mean, std = (torch.tensor(each).view(-1, 1, 1) for each in (used.mean, used.std))
    return fieldfit.load(run.path).network((pixels - mean) / std).detach()


@pytest.fixture(scope="module")
def own():
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=10)
    return fieldfit.load(network, classes=list("0123456789"), image_size=32)


@pytest.mark.parametrize(
    "options", [{"guide": "none"}, {"method": "es"}, {"method": "shot", "calibrate": True}]
)
@pytest.mark.usefixtures("unguarded")
def test_the_manuals_formula_gives_the_confidences(own, digits, tmp_path, options):
    run = fieldfit.adapt(own, digits / "few", out=tmp_path, epochs=1, **options)
    logits, expected = logits_of(run, digits / "few"), run.predictions["confidence"].to_numpy()
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)[1], names := {})
    found = names["probabilities"](logits, tmp_path / "model")
    assert found.amax(1).numpy() == pytest.approx(expected, abs=1e-3)
    if options.get("method") != "es":
        assert logits.softmax(1).amax(1).numpy() == pytest.approx(expected, abs=1e-3)
    assert (readout_of(run.model).temperature == 1) == (options.get("method") != "es")


def test_a_segmenters_temperature_goes_into_its_head(segmenter):
    model = with_readout(fieldfit.load(segmenter), Readout(temperature=2.0))
    frames = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(
        with_folded_temperature(model)(frames).logits, model(frames).logits / 2
    )


def test_a_head_that_does_not_scale_the_logits_is_left_alone():
    network = nn.Sequential(nn.Flatten(), nn.Linear(192, 3), nn.Tanh())
    model = fieldfit.load(network, classes=list("abc"), image_size=8, mean=0.5, std=0.5)
    for each in (model, replace(model, _heads=("1",))):
        assert with_folded_temperature(with_readout(each, Readout(temperature=0.2))) is None
