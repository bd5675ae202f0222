"""Small random models of each kind, and checks that every kind must pass."""

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

from fieldfit._api.models import load
from fieldfit._data.fitting import fit_image
from fieldfit._models.storage import save_model

CLASSES = ("ok", "scratch", "dent")


def trained_looking(network):
    """Fresh networks often start with zeros, which would let a wrong answer pass."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.05 * torch.randn(weight.shape, generator=generator)
    return network.eval()


def classifier(*ending, channels=3, outputs=3):
    body = [nn.Conv2d(channels, 8, 3, stride=4), nn.BatchNorm2d(8), nn.ReLU()]
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return trained_looking(nn.Sequential(*body, *pooling, nn.Linear(8, outputs), *ending))


def timm_folder(folder, name="test_resnet", classes=CLASSES, **shape):
    network = trained_looking(timm.create_model(name, num_classes=len(classes), **shape))
    timm.models.save_for_hf(network, folder, {"label_names": classes}, safe_serialization=True)
    return network


def transformers_folder(folder, classes=CLASSES, kind="ResNetForImageClassification"):
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], id2label=dict(enumerate(classes))
    )
    network = trained_looking(getattr(transformers, kind)(config))
    network.save_pretrained(folder)
    transformers.ConvNextImageProcessor(size={"shortest_edge": 42}).save_pretrained(folder)
    return network


def smp_network(classes=3, **shape):
    import segmentation_models_pytorch as smp

    return trained_looking(
        smp.Unet("tu-test_resnet", encoder_weights=None, classes=classes, **shape)
    )


def pixels(model, size=None):
    shape = (2, model.preprocessing.channels, *(size or model.preprocessing.size))
    return torch.rand(shape, generator=torch.Generator().manual_seed(1))


def photo(width=120, height=90):
    coarse = np.random.default_rng(0).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def prepared(model, image):
    """What fieldfit makes of an image: a batch of one, from 0 to 1."""
    (above, beside), (height, width) = model.preprocessing.margin, model.preprocessing.size
    crop = fit_image(image, model.preprocessing)[above : above + height, beside : beside + width]
    return torch.tensor(crop).permute(2, 0, 1)[None] / 255


def assert_runs_as(model, network, size=None):
    batch = pixels(model, size)
    returned = network.eval()(model._standardised(batch))
    if not isinstance(returned, torch.Tensor):
        returned = returned["logits" if "logits" in returned else "out"]
    torch.testing.assert_close(model(batch).logits, returned, rtol=1e-4, atol=1e-4)


def reopened(model, folder, size=None, **options):
    """Save and load, and check that nothing changed on the way."""
    save_model(model, folder)
    again = load(folder, **options)
    for name in ("classes", "preprocessing", "task", "_heads", "_ending", "_readout"):
        assert getattr(again, name) == getattr(model, name)
    batch = pixels(model, size)
    torch.testing.assert_close(again(batch).logits, model(batch).logits)
    return again
