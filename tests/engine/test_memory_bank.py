import pytest
from support import accuracy
from torch import nn

import fieldfit
from fieldfit._core.progress import tracker


@pytest.fixture(scope="module")
def small_resnet(digits, tmp_path_factory):
    options = {"arch": "test_resnet", "pretrained": False, "image_size": 32, "augment": "crop"}
    out = tmp_path_factory.mktemp("resnet")
    return fieldfit.train(
        digits / "source", out=out, epochs=8, optimiser="adam", rate=0.2, **options
    )


def adapt_counting_passes(model, images, **options):
    titles = []
    token = tracker.set(lambda items, title, total: titles.append(title) or items)
    try:
        run = fieldfit.adapt(model, images, method="es", epochs=4, **options)
    finally:
        tracker.reset(token)
    return run, titles.count("Labelling")


def test_remembered_outputs_save_every_later_pass_and_help_as_much(small_resnet, digits):
    quick, passes = adapt_counting_passes(small_resnet, digits / "target")
    exact, exact_passes = adapt_counting_passes(
        small_resnet, digits / "target", settings={"remember": False}
    )
    assert (passes, exact_passes) == (1, 4)
    assert accuracy(quick) > accuracy(quick, "source_label") + 0.1
    assert accuracy(quick) > accuracy(exact) - 0.03


def test_outputs_behind_dropout_are_not_remembered(digits):
    module = nn.Sequential(nn.Flatten(), nn.Linear(192, 16), nn.Dropout(0.2), nn.Linear(16, 10))
    _, passes = adapt_counting_passes(
        module, digits / "few", classes=list("0123456789"), image_size=8
    )
    assert passes == 4
