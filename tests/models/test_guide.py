import json
import re
from itertools import product
from pathlib import Path

import torch
import torchvision
from models import tiny
from torch import nn

import fieldfit
from fieldfit._models.exporting import _metadata
from fieldfit._models.storage import save_model

GUIDE = Path(__file__).parents[2] / "docs/guides/models.md"


def as_a_run(name, model, **options):
    save_model(fieldfit.load(model, **options), Path(name) / "model")
    (Path(name) / "run.json").write_text("{}")


def test_the_examples_of_the_guide_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.photo().save("photo.jpg")
    Path("classes.txt").write_text("\n".join(tiny.CLASSES))
    tiny.timm_folder("timm-model")
    tiny.transformers_folder("transformers-model")
    tiny.smp_network().save_pretrained("smp-model")
    torch.save(torchvision.models.resnet18(num_classes=3).state_dict(), "weights.pt")
    for kind in ("timm", "transformers", "smp"):
        as_a_run(f"{kind}-run", f"{kind}-model")
    as_a_run("weights-run", "weights.pt", arch="resnet18", image_size=64)
    pooling = nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    as_a_run(
        "module-run", nn.Sequential(nn.Conv2d(3, 8, 3), *pooling, nn.Linear(8, 3)), image_size=32
    )
    capsys.readouterr()

    examples = re.findall(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)
    exec("\n".join(examples), names := {})

    described, *lines = capsys.readouterr().out.splitlines()
    assert described == f"{tiny.CLASSES} (160, 160)"
    assert sum(line in tiny.CLASSES for line in lines) == 2  # the pipeline's and ONNX's
    for kind, size in product(("timm", "transformers"), [(301, 170), (95, 233)]):
        model, photo = fieldfit.load(f"{kind}-run"), tiny.photo(*size)
        assert model.preprocessing.resize == "crop"
        served = names["prepared"](photo, json.loads(_metadata(model)["preprocessing"]))
        expected = model._standardised(tiny.prepared(model, photo))
        torch.testing.assert_close(torch.from_numpy(served)[None], expected)
