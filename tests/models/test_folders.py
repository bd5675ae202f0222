import json
import subprocess
import sys
from dataclasses import replace

import pytest
import timm
import torch
from models import tiny
from models.tiny import CLASSES, assert_runs_as, photo, prepared, reopened

from fieldfit._api.models import load
from fieldfit._core.errors import InputError
from fieldfit._models.completing import distinct
from fieldfit._models.model import Readout
from fieldfit._models.storage import save_model

SAVERS = {
    "timm": tiny.timm_folder,
    "transformers": tiny.transformers_folder,
    "smp": lambda folder: tiny.smp_network().save_pretrained(folder),
}


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("options", [{}, {"image_size": 48, "resize": "squash", "mean": 0.3}])
def test_timm_alone_gives_our_answers(options, tmp_path):
    network = tiny.timm_folder(tmp_path / "in")
    model = load(tmp_path / "in", **options)
    assert model.classes == CLASSES
    assert_runs_as(model, network)
    reopened(replace(model, _readout=Readout(2.0, 0.5, True)), tmp_path / "out")
    theirs = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    assert tuple(theirs.pretrained_cfg["label_names"]) == CLASSES
    ours = model(prepared(model, photo())).logits
    torch.testing.assert_close(theirs(transform(photo())[None]), ours, rtol=1e-4, atol=1e-4)


def test_a_grey_timm_vit_with_one_logit(tmp_path):
    shape = {"in_chans": 1, "img_size": 32, "embed_dim": 24, "depth": 1}
    tiny.timm_folder(tmp_path / "in", "vit_tiny_patch16_224", ["crack"], **shape)
    model = reopened(load(tmp_path / "in"), tmp_path / "out")
    assert (model.classes, model.preprocessing.channels) == (("not crack", "crack"), 1)
    theirs = timm.create_model(f"local-dir:{tmp_path / 'out'}", pretrained=True)
    torch.testing.assert_close(theirs.state_dict(), model.network.state_dict())
    with pytest.raises(InputError, match="does not run on 64x64"):
        load(tmp_path / "out", image_size=64)


def test_smp_alone_opens_the_result(tmp_path):
    import segmentation_models_pytorch as smp

    network = tiny.smp_network()
    network.save_pretrained(tmp_path / "in")
    model = reopened(load(tmp_path / "in", classes=CLASSES), tmp_path / "out", (32, 32))
    assert (model.task, model.preprocessing.side_multiple) == ("segmentation", 32)
    assert_runs_as(model, network, (32, 64))
    assert_runs_as(model, smp.from_pretrained(str(tmp_path / "out")), (32, 64))


@pytest.mark.parametrize("kind", SAVERS)
def test_saving_is_deterministic_in_any_layout_and_leaves_the_input(kind, tmp_path):
    SAVERS[kind](tmp_path / "in")
    before = contents(tmp_path / "in")
    model = load(tmp_path / "in")
    save_model(model, tmp_path / "a")
    model.network.to(memory_format=torch.channels_last)
    save_model(model, tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert contents(tmp_path / "in") == before
    (tmp_path / "c" / "model.safetensors").mkdir(parents=True)
    with pytest.raises(OSError, match="directory"):
        save_model(model, tmp_path / "c")


@pytest.mark.parametrize("kind", SAVERS)
@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "fieldfit.json"])
def test_a_damaged_folder_is_bad_input(kind, file, tmp_path):
    SAVERS[kind](tmp_path / "in")
    save_model(load(tmp_path / "in"), tmp_path / "out")
    damaged = tmp_path / "out" / file
    damaged.write_bytes(damaged.read_bytes()[:-20])
    with pytest.raises(InputError, match="out"):
        load(tmp_path / "out")


def test_a_description_with_a_part_missing(tmp_path):
    (tmp_path / "fieldfit.json").write_text(json.dumps({"format_version": 1}))
    with pytest.raises(InputError, match=r"fieldfit\.json: library is missing"):
        load(tmp_path)


def test_a_run_is_a_model_once_it_has_finished(tmp_path):
    with pytest.raises(InputError, match="is no model"):
        load(tmp_path)
    (tmp_path / ".partial").mkdir()
    tiny.timm_folder(tmp_path / "model")
    with pytest.raises(InputError, match="--resume"):
        load(tmp_path)
    (tmp_path / "run.json").write_text("{}")
    assert load(tmp_path).classes == CLASSES


def test_classes_may_be_renamed_but_not_reordered(tmp_path):
    tiny.timm_folder(tmp_path)
    assert load(tmp_path, classes=["a", "b", "c"]).classes == ("a", "b", "c")
    with pytest.raises(InputError, match="another order"):
        load(tmp_path, classes=sorted(CLASSES))


def test_repeated_names_are_numbered():
    assert distinct(["a", "a", "a (2)", "a"]) == ("a", "a (3)", "a (2)", "a (4)")


def test_a_mistyped_path_is_answered_without_torch(tmp_path):
    script = (
        "import sys\nfrom fieldfit._api.models import load\n"
        "try: load('models/best.pt')\nexcept ValueError as e: print(e, 'torch' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "models/best.pt does not exist" in said
    assert said.endswith("False\n")
