import shutil

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torchvision
import transformers
from models import tiny
from torch import nn

import fieldfit
from fieldfit._models.cutting import cut_model, widened
from fieldfit._tables.class_names import added_classes, chosen_classes

IMAGENET = ("mouse, computer mouse", "monitor", "crane", "desk", "notebook, desk", "Corn, rust")


def cut(model):
    smaller = cut_model(model, [2, 0], "it")
    batch = tiny.pixels(model, (32, 32) if model.preprocessing.resize == "none" else None)
    expected = model(batch).logits[:, [2, 0]]
    torch.testing.assert_close(smaller(batch).logits.softmax(1), expected.softmax(1))
    assert smaller.classes == (model.classes[2], model.classes[0])
    return smaller


def test_libraries_open_the_cut_model_without_fieldfit(tmp_path):
    tiny.timm_folder(tmp_path / "timm")
    tiny.transformers_folder(tmp_path / "transformers")
    tiny.smp_network(aux_params={"classes": 3}).save_pretrained(tmp_path / "smp")
    for name in ("timm", "transformers", "smp"):
        model = cut(fieldfit.load(tmp_path / name, classes=tiny.CLASSES))
        tiny.reopened(model, tmp_path / f"cut-{name}", (32, 32))
    assert timm.create_model(f"local-dir:{tmp_path}/cut-timm", pretrained=True).num_classes == 2
    again = transformers.AutoModelForImageClassification.from_pretrained(
        tmp_path / "cut-transformers"
    )
    assert again.config.id2label == {0: "dent", 1: "ok"}
    assert smp.from_pretrained(tmp_path / "cut-smp").segmentation_head[0].out_channels == 2


def test_weights_files_and_built_in_networks(tmp_path, digit_model, segmenter):
    network = tiny.trained_looking(torchvision.models.squeezenet1_1(num_classes=3))
    torch.save(network.state_dict(), tmp_path / "w.pt")
    own = fieldfit.load(
        tmp_path / "w.pt", arch="squeezenet1_1", classes=tiny.CLASSES, image_size=32
    )
    for index, model in enumerate((own, fieldfit.load(digit_model), fieldfit.load(segmenter))):
        tiny.reopened(cut(model), tmp_path / str(index))


def wide(model):
    wider = widened(model, ["rust", "hole"], "it")
    batch = tiny.pixels(model)
    logits = wider(batch).logits
    torch.testing.assert_close(logits[:, :-2].softmax(1), model(batch).logits.softmax(1))
    assert wider.classes == (*model.classes, "rust", "hole")
    assert logits.shape[1] == len(wider.classes)
    return wider


def test_every_format_is_widened_and_opens_again(tmp_path, digit_model):
    for classes in (tiny.CLASSES, ["bad"]):
        tiny.timm_folder(folder := tmp_path / f"timm-{len(classes)}", classes=classes)
        tiny.transformers_folder(other := tmp_path / f"hf-{len(classes)}", classes=classes)
        for each in (folder, other):
            tiny.reopened(wide(fieldfit.load(each)), each / "wide")
    assert timm.create_model(f"local-dir:{folder}/wide", pretrained=True).num_classes == 4
    again = transformers.AutoModelForImageClassification.from_pretrained(other / "wide")
    assert list(again.config.id2label.values()) == ["not bad", "bad", "rust", "hole"]
    tiny.reopened(wide(fieldfit.load(digit_model)), tmp_path / "built-in")
    network = tiny.trained_looking(torchvision.models.squeezenet1_1(num_classes=3))
    torch.save(network.state_dict(), file := tmp_path / "w.pt")
    own = fieldfit.load(file, arch="squeezenet1_1", classes=tiny.CLASSES, image_size=32)
    tiny.reopened(wide(own), tmp_path / "weights")
    for index, module in enumerate([tiny.classifier(nn.Softmax(1)), tiny.classifier(outputs=1)]):
        model = wide(fieldfit.load(module, image_size=32))
        tiny.reopened(model, tmp_path / str(index), network=module)


@pytest.mark.parametrize(("ending", "outputs"), [(nn.LayerNorm(3), 3), (nn.Sigmoid(), 1)])
def test_what_cannot_be_widened_is_refused(ending, outputs):
    model = fieldfit.load(tiny.classifier(ending, outputs=outputs), image_size=32)
    with pytest.raises(fieldfit.InputError, match=r"cannot be widened.*--student guide"):
        wide(model)


def test_new_names_are_read_alike_and_must_be_new(tmp_path):
    (file := tmp_path / "new.txt").write_text("\ufeffrust\r\n\r\nsmall hole\r\n")
    for given in (file, str(file), " rust, small hole,", ["rust", "small hole"]):
        assert added_classes(given, tiny.CLASSES) == ["rust", "small hole"]
    for given, message in {
        "Dent": "a class already, as 'dent'",
        "rust,Rust": "a class already",
        "None": "label for no class",
        " ,": "names no class",
        "missing.txt": "not a file",
    }.items():
        with pytest.raises(fieldfit.InputError, match=message):
            added_classes(given, tiny.CLASSES)


def test_a_final_relu_counts_even_if_noise_never_reaches_it():
    layers = [nn.Conv2d(3, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    nn.init.constant_(layers[0].bias, 20)
    network = nn.Sequential(*layers)
    model = fieldfit.load(network, classes=tiny.CLASSES, image_size=32)
    extreme = 500 * torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(model._run(extreme).logits, network(extreme))


def test_a_hidden_layer_as_wide_as_the_head_stays_whole(tmp_path):
    network = tiny.classifier(nn.ReLU(), nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Softmax(1))
    model = cut(fieldfit.load(network, classes=tiny.CLASSES, image_size=32))
    tiny.reopened(model, tmp_path, network=network)


def test_layers_that_mix_the_classes_are_refused():
    network = tiny.classifier(nn.LayerNorm(3))
    with pytest.raises(fieldfit.InputError, match=r"cannot be cut.*Give a --prior"):
        cut(fieldfit.load(network, classes=tiny.CLASSES, image_size=32))


@pytest.mark.parametrize(
    "given",
    [
        "Corn, rust,mouse, DESK",
        "corn,mouse, computer mouse,desk,",
        ["rust", "computer_mouse", "desk"],
    ],
)
def test_names_may_be_synonyms_and_hold_commas(given, tmp_path):
    (file := tmp_path / "site.txt").write_text(
        given if isinstance(given, str) else "\n".join(given)
    )
    assert chosen_classes(given, IMAGENET, "") == chosen_classes(file, IMAGENET, "") == [5, 0, 3]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("desk,moniter", "Did you mean 'monitor'"),
        ("desk", "fewer than two"),
        ("a.txt", "not a file"),
    ],
)
def test_bad_names_are_refused(given, message):
    with pytest.raises(fieldfit.InputError, match=message):
        chosen_classes(given, IMAGENET, "")


def test_adapt_returns_only_those_classes(digit_model, digits, segmenter, scenes, tmp_path):
    for name in "147":
        shutil.copytree(digits / "few" / name, tmp_path / "site" / name)
    options = {"method": "cbst", "epochs": 1}
    run = fieldfit.adapt(
        digit_model, tmp_path / "site", only_classes="7,1,4", source=digits / "few", **options
    )
    assert run.model.classes == ("7", "1", "4")
    assert set(run.predictions["label"]) <= set("147")
    run = fieldfit.adapt(
        segmenter, scenes / "dusk", only_classes=["box", "sky"], source=scenes / "day", **options
    )
    assert run.model(torch.rand(1, 3, 32, 32)).logits.shape[1] == 2
