"""Run by test_devices.py: every kind of job, on the CPU and then on the simulated accelerator."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import torch
from simulated_device import DEVICE, Simulating
from torch import nn

import fieldfit
from fieldfit._engine.history import Checkpoint
from fieldfit._features import guide as guides
from fieldfit._models.model import device_of
from fieldfit._pipelines import classifier

digits, digit_model, scenes, segmenter, guide, scratch = map(Path, sys.argv[1:])
few, day, dusk = digits / "few", scenes / "day", scenes / "dusk"
torch.manual_seed(0)
module = nn.Sequential(nn.Conv2d(1, 4, 7, 7), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(64, 2))
own = {"classes": ["a", "b"], "image_size": 28, "mean": 0.5, "std": 0.5}
self_training = {
    "method": "crst-ebm",
    "source": day,
    "prior": {"box": {"max": 0.2}},
    "test_flip": True,
}
labels = {
    f"{file.parent.name}/{file.name}": file.parent.name for file in sorted(few.rglob("*.png"))[::5]
}
(masks := scratch / "drawn").mkdir()
for name in ("00.png", "01.png"):
    shutil.copy(dusk / "masks" / name, masks)
RUNS = [
    (digit_model, few, {"guide": guide, "prior": {"0": {"max": 0.2}}}),
    (digit_model, few, {"guide": guide, "source": few}),
    (digit_model, few, {"method": "e-transda", "freeze_backbone": True}),
    (digit_model, few, {"method": "crst-ebm", "source": few, "settings": {"regulariser": "lrent"}}),
    (module, few, {"method": "eks", "prior": {"a": 0.5}, **own}),
    (module, few, {"method": "shot", "freeze_backbone": True, **own}),
    (digit_model, few, {"labels": labels, "prior": {"0": {"max": 0.2}}}),
    (digit_model, few, {"labels": labels, "method": "shot"}),
    (digit_model, few, {"train": "last", "method": "shot"}),
    (module, few, {"guide": guide, **own}),
    (digit_model, few, {"guide": guide, "labels": labels, "student": "dtn", "rate": 1e-5}),
    (digit_model, few, {"labels": labels | {next(iter(labels)): "x"}, "add_classes": "x"}),
    (segmenter, dusk, {"guide": "none"}),
    (segmenter, dusk, {"guide": guide, "labels": masks}),
    (segmenter, dusk, {"settings": {"spatial_prior": True}, **self_training}),
]
save, decide = Checkpoint.save, classifier.decide
# The decision is made, but a returned source model would make the comparison empty.
classifier.decide = lambda *given, **more: decide(*given, **more) and "adapt"
# Some CPUs would run the guide in 16 bits, which reorders the neighbours of a random one.
guides.has_bfloat16 = lambda device: False


def save_and_stop(self, history):
    save(self, history)
    Checkpoint.save = save
    raise KeyboardInterrupt


def resumed(command, *arguments, **options):
    Checkpoint.save = save_and_stop
    try:
        command(*arguments, epochs=2, **options)
    except KeyboardInterrupt:
        return command(*arguments, epochs=2, resume=True, **options)
    raise AssertionError("No checkpoint was written.")


for index, (model, images, options) in enumerate(RUNS):
    expected = fieldfit.adapt(model, images, epochs=2, device="cpu", **options)
    with Simulating():
        run = resumed(fieldfit.adapt, model, images, out=scratch / str(index), **options)
    assert device_of(run.model) == DEVICE
    assert (run.path / "report.html").exists()
    clear = expected.predictions["uncertainty"] < 0.999  # rounding decides a tie
    assert clear.mean() > 0.5
    pd.testing.assert_frame_equal(run.predictions[clear], expected.predictions[clear], atol=2e-3)

with Simulating():
    for images, arch, answers in ((few, "lenet", "labels.csv"), (day, "fpn:test_resnet", "masks")):
        out = scratch / images.name
        model = resumed(fieldfit.train, images, out=out, arch=arch, pretrained=False)
        assert device_of(model) == DEVICE
        fieldfit.evaluate(model, images, report=scratch / f"{images.name}.html")
        assert not fieldfit.drift(model, images)["drifted"]
        fieldfit.predict(model, images, out=scratch / answers)
    fieldfit.predict(digit_model, few, scores=True)
    fieldfit.uncertainty(digit_model, few)
    assert device_of(fieldfit.load(model)).type == "cpu"  # as `export` needs it
