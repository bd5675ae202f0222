"""What a model says of its inputs is used, and what it does not say is asked for."""

import argparse
import json
import re
from types import SimpleNamespace

import pytest
import timm
import torch
from colours import COLOURS, INPUT, by_colour, tinted, write_tinted
from models import tiny
from torch import nn
from torchvision import transforms

import fieldfit
from fieldfit import InputError


def test_the_size_is_asked_for_unless_the_network_fixes_it():
    with pytest.raises(InputError, match="--image-size"):
        fieldfit.load(by_colour(), classes=COLOURS)
    fixed = nn.Sequential(nn.AvgPool2d(32), nn.Flatten(), nn.Linear(3 * 49, 3))
    assert fieldfit.load(fixed, classes=COLOURS).preprocessing.size == (224, 224)


def trained_on(mean, std):
    network = tiny.classifier().train()
    pixels = torch.tensor(tinted(30)).permute(0, 3, 1, 2) / 255
    for _ in range(60):
        network((pixels - torch.tensor(mean).view(-1, 1, 1)) / std)
    return fieldfit.load(network, classes=COLOURS, image_size=16)


@pytest.mark.parametrize(("mean", "std"), [(0.5, 0.5), (0, 1), (0, 0.00392)])
def test_a_scaling_that_batch_norm_contradicts_is_refused(mean, std):
    model = trained_on(mean, std)
    for command in (fieldfit.predict, fieldfit.adapt):
        with pytest.raises(InputError, match=f"fit --mean {mean} --std {std}"):
            command(model, tinted(9, seed=1))
    assert len(fieldfit.predict(model, tinted(9), mean=0.45, std=0.22)) == 9


def test_the_usual_scaling_passes_on_darker_images():
    assert len(fieldfit.predict(trained_on([0.485, 0.456, 0.406], 0.226), tinted(9) // 2)) == 9


def test_numbers_are_not_made_up_for_more_than_ten_classes():
    assert fieldfit.load(tiny.classifier(outputs=10), **INPUT).classes[-1] == "9"
    with pytest.raises(InputError, match="0, 1, 10, 2"):
        fieldfit.load(tiny.classifier(outputs=11), **INPUT)


def test_a_missing_processor_and_padding_are_refused(tmp_path):
    tiny.transformers_folder(tmp_path / "a")
    (tmp_path / "a/preprocessor_config.json").unlink()
    with pytest.raises(InputError, match="no image processor"):
        fieldfit.load(tmp_path / "a", image_size=32)
    assert fieldfit.load(tmp_path / "a", image_size=32, mean=0.5, std=0.5).classes == tiny.CLASSES
    tiny.timm_folder(tmp_path / "b")
    config = json.loads((file := tmp_path / "b/config.json").read_text())
    config["pretrained_cfg"]["crop_mode"] = "border"
    file.write_text(json.dumps(config))
    with pytest.raises(InputError, match="pads"):
        fieldfit.load(tmp_path / "b")
    assert fieldfit.load(tmp_path / "b", resize="squash").preprocessing.resize == "squash"


@pytest.mark.parametrize("flat", [False, True])
def test_one_of_several_sets_of_weights_must_be_named(flat, tmp_path):
    sets = {"model": by_colour(), "ema": by_colour(torch.eye(3).flip(0).tolist())}
    content = {name: network.state_dict() for name, network in sets.items()}
    torch.save(nn.ModuleDict(sets).state_dict() if flat else content, file := tmp_path / "a.pt")
    own = {"network": by_colour(), "classes": COLOURS, **INPUT}
    with pytest.raises(InputError, match=r"model, ema.*--weights"):
        fieldfit.load(file, **own)
    for name, network in sets.items():
        tiny.assert_runs_as(fieldfit.load(file, weights=name, **own), network)


def test_timms_pooling_and_size_are_read_and_kept(tmp_path):
    network = tiny.timm_folder(tmp_path / "folder", global_pool="max")
    config = json.loads((file := tmp_path / "folder/config.json").read_text())
    config.pop("model_args", None)
    file.write_text(json.dumps(config | {"global_pool": "max"}))
    tiny.assert_runs_as(fieldfit.load(tmp_path / "folder"), network)
    given = argparse.Namespace(gp="max", img_size=96)
    torch.save({"state_dict": network.state_dict(), "args": given}, tmp_path / "last.pth.tar")
    model = fieldfit.load(tmp_path / "last.pth.tar", arch="test_resnet", classes=tiny.CLASSES)
    assert model.preprocessing.size == (96, 96)
    tiny.assert_runs_as(tiny.reopened(model, tmp_path / "saved"), network)


def test_timms_older_keys_are_renamed(tmp_path):
    network = timm.create_model("convnext_atto", num_classes=3).eval()
    renames = (r"stem\.", "downsample_layers.0."), (r"head\.norm", "norm"), (r"head\.fc", "head")
    older = {}
    for key, value in network.state_dict().items():
        key = re.sub(r"stages\.(\d)\.downsample", r"downsample_layers.\1", key)
        for new, old in (
            *renames,
            (r"\.blocks", ""),
            ("conv_dw", "dwconv"),
            (r"mlp\.fc", "pwconv"),
        ):
            key = re.sub(new, old, key)
        older[key] = value
    torch.save(older, tmp_path / "a.pt")
    tiny.assert_runs_as(
        fieldfit.load(tmp_path / "a.pt", arch="convnext_atto", image_size=32), network
    )


def test_an_ultralytics_pickle_says_all(tmp_path):
    network = by_colour()
    network.names = dict(enumerate(COLOURS))
    steps = transforms.Resize(48), transforms.CenterCrop(48), transforms.ToTensor()
    network.transforms = transforms.Compose(steps)
    torch.save({"model": network, "ema": None}, tmp_path / "best.pt")
    model = fieldfit.load(tmp_path / "best.pt", trust_pickle=True)
    used = model.preprocessing
    assert list(model.classes) == COLOURS
    assert (used.size, used.resize, used.mean, used.std) == ((48, 48), "crop", (0,) * 3, (1,) * 3)


class Resize:
    size, method = (40, 24), "squish"


class Normalize:
    mean, std = torch.full((1, 3, 1, 1), 0.5), torch.full((1, 3, 1, 1), 0.25)


def test_a_fastai_learner_says_all(tmp_path, monkeypatch):
    item, batch = SimpleNamespace(fs=[Resize()]), SimpleNamespace(fs=[Normalize()])
    loaders = SimpleNamespace(vocab=COLOURS, after_item=item, after_batch=batch)
    monkeypatch.setattr(
        torch, "load", lambda *_, **__: SimpleNamespace(model=by_colour(), dls=loaders)
    )
    (tmp_path / "export.pkl").write_bytes(b"\x80 a pickle")
    model = fieldfit.load(tmp_path / "export.pkl", trust_pickle=True)
    used = model.preprocessing
    assert list(model.classes) == COLOURS
    assert (used.size, used.resize, used.std) == ((24, 40), "squash", (0.25,) * 3)


def test_a_new_model_reads_images_as_the_run_that_it_starts_from(tmp_path):
    tiny.timm_folder(tmp_path / "model")
    write_tinted(site := tmp_path / "site", name="{colour}/{index}.png")
    own = {"image_size": 32, "channel_order": "bgr", "pixel_range": 4095, "mean": "0.1,0.2,0.3"}
    run = fieldfit.adapt(tmp_path / "model", site, out=tmp_path / "run", guide="none", **own)
    fieldfit.train(site, out=tmp_path / "new", arch=str(tmp_path / "run/model"), epochs=1)
    new = fieldfit.load(tmp_path / "new")
    assert new._origin.blue_first
    for name in ("size", "mean", "std", "pixel_range"):
        assert getattr(new.preprocessing, name) == getattr(run.model.preprocessing, name)


def test_a_run_is_compared_with_the_file_that_it_was_made_from(tmp_path):
    torch.save(tiny.timm_folder(tmp_path / "model").state_dict(), file := tmp_path / "a.pt")
    write_tinted(site := tmp_path / "site", 12, "{colour}/{index}.png")
    own = {"arch": "test_resnet", "classes": COLOURS, "image_size": 32, "mean": 0.2, "std": 0.3}
    run = fieldfit.adapt(file, site, out=tmp_path / "run", guide="none", **own)
    found = fieldfit.evaluate(run, site, against=file)["against"]
    assert found["accuracy"] == fieldfit.evaluate(file, site, **own)["accuracy"]
    assert found["difference"] == 0
