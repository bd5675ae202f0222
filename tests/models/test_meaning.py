"""Models whose inputs or outputs mean something else than fieldfit would assume."""

import zipfile

import numpy as np
import pytest
import torch
import transformers
from models import tiny
from support import save
from torch import nn

import fieldfit
from fieldfit import InputError
from fieldfit._data.fitting import fit_frame
from fieldfit._models.formats.transformers_folder import preprocessing_of
from fieldfit._models.model import origin_of
from fieldfit._models.networks.encoders import load_encoders
from fieldfit._models.splitting import backbone_features

OWN = {"classes": tiny.CLASSES, "image_size": 32}
IMAGES = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), dtype=np.uint8)


def test_a_bgr_model_sees_what_opencv_would_give_it(tmp_path):
    network, mean = tiny.classifier(), torch.tensor([0.1, 0.5, 0.9])
    model = fieldfit.load(network, channel_order="BGR", mean=mean.tolist(), std=1, **OWN)
    batch = tiny.pixels(model)
    expected = network(batch.flip(1) - mean[:, None, None])
    torch.testing.assert_close(model(batch).logits, expected)
    tiny.reopened(model, tmp_path, network=network)
    torch.testing.assert_close(fieldfit.load(model, channel_order="bgr")(batch).logits, expected)


def test_a_model_from_train_may_be_bgr_too(tmp_path):
    data = [(image, str(index % 2)) for index, image in enumerate(IMAGES)]
    own = fieldfit.train(data, out=tmp_path / "own", arch="dtn", epochs=1, device="cpu")
    model = tiny.reopened(fieldfit.load(own, channel_order="bgr"), tmp_path / "bgr")
    batch = tiny.pixels(model)
    torch.testing.assert_close(
        backbone_features(model, batch), backbone_features(own, batch.flip(1))
    )
    with pytest.raises(InputError, match=r"name an architecture.*--labels"):
        fieldfit.train(data, out=tmp_path / "again", arch=str(tmp_path / "own"))


def test_multi_label_models_are_refused_by_name(tmp_path):
    folder = tiny.transformers_folder(tmp_path)
    folder.config.problem_type = "multi_label_classification"
    folder.save_pretrained(tmp_path)
    segmenter = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sigmoid())
    for model in (tmp_path, folder, tiny.classifier(nn.Sigmoid()), segmenter):
        with pytest.raises(InputError, match="is a multi-label model"):
            fieldfit.load(model, **OWN)


def test_a_run_of_a_multi_label_model_still_opens(tmp_path):
    model = fieldfit.load(tiny.classifier(), **OWN)
    tiny.reopened(model, tmp_path, network=tiny.classifier(nn.Sigmoid()))


def test_models_that_cannot_be_adapted_are_told_why(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"\x08\x07")
    with zipfile.ZipFile(tmp_path / "script.pt", "w") as archive:
        archive.writestr("script/constants.pkl", "")
    tiny.transformers_folder(tmp_path / "lora")
    (tmp_path / "lora/adapter_config.json").write_text("{}")
    queries = transformers.MaskFormerConfig(architectures=["MaskFormerForInstanceSegmentation"])
    queries.save_pretrained(tmp_path / "queries")
    for model, options, message in [
        (tmp_path / "model.onnx", {}, "ONNX format"),
        (tmp_path / "model.onnx", {"arch": "resnet18"}, "ONNX format"),
        (tmp_path / "script.pt", {}, "TorchScript format"),
        (tmp_path / "lora", {}, "merge_and_unload"),
        (tmp_path / "queries", {}, "made for instance segmentation"),
        (tiny.classifier(channels=4), OWN, "reads 4 channels"),
    ]:
        with pytest.raises(InputError, match=message):
            fieldfit.load(model, **options)


def test_reduced_labels_outlast_a_new_processor(tmp_path):
    config = transformers.SegformerConfig(
        hidden_sizes=[8] * 4, depths=[1] * 4, num_attention_heads=[1] * 4, sr_ratios=[1] * 4,
        decoder_hidden_size=8, id2label=dict(enumerate(tiny.CLASSES)),
    )  # fmt: skip
    network = transformers.SegformerForSemanticSegmentation(config)
    network.decode_head.classifier.bias.data = torch.tensor([0.0, 9.0, 0.0])
    network.save_pretrained(tmp_path / "own")
    transformers.SegformerImageProcessor(do_reduce_labels=True).save_pretrained(tmp_path / "own")
    save(tmp_path / "set/images/a.png", IMAGES[0])
    save(tmp_path / "set/masks/a.png", (IMAGES[0, ..., 0] > 50) * np.uint8(2))
    model = tiny.reopened(fieldfit.load(tmp_path / "own", image_size=32), tmp_path / "saved")
    assert origin_of(model).reduces_labels
    assert fieldfit.evaluate(model, tmp_path / "set")["miou"] == 1


def test_a_guides_processor_may_be_a_joint_one_and_a_missing_one_is_named(guide, tmp_path, caplog):
    load_encoders(str(guide), torch.device("cpu"))
    assert "has no image processor" in caplog.text
    transformers.AutoModel.from_pretrained(guide).save_pretrained(tmp_path)
    settings = transformers.SiglipImageProcessor().to_json_string()
    (tmp_path / "processor_config.json").write_text(f'{{"image_processor": {settings}}}')
    used = load_encoders(str(tmp_path), torch.device("cpu")).preprocessing
    assert used.mean == pytest.approx([0.5] * 3)


@pytest.mark.parametrize("shape", [(200, 100), (100, 300), (128, 128)])
def test_a_processor_that_keeps_proportions_is_followed(tmp_path, shape, caplog):
    processor = transformers.DPTImageProcessor(
        size={"height": 64, "width": 64}, keep_aspect_ratio=True
    )
    processor.save_pretrained(tmp_path)
    used, image = preprocessing_of(None, tmp_path)[0].preprocessing, tiny.photo(*shape)
    assert fit_frame(image, used).shape[:2] == processor(image)["pixel_values"][0].shape[1:]
    assert not caplog.text


def test_a_processor_that_pads_is_noticed(tmp_path):
    transformers.DonutImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    assert not preprocessing_of(None, tmp_path)[0].copied


def test_levit_adapts_though_it_caches_its_attention_biases():
    config = transformers.LevitConfig(
        image_size=32, hidden_sizes=[16] * 3, num_attention_heads=[1] * 3, depths=[1] * 3,
        key_dim=[8] * 3, id2label=dict(enumerate(tiny.CLASSES)),
    )  # fmt: skip
    network = transformers.LevitForImageClassification(config)
    for _ in range(30):  # to settle BatchNorm's statistics
        network(torch.randn(8, 3, 32, 32))
    network.eval()
    network(torch.rand(2, 3, 32, 32))
    assert len(
        fieldfit.adapt(network, IMAGES, method="shot", epochs=1, mean=0.5, std=0.5).predictions
    ) == len(IMAGES)


def test_a_wrapped_timm_module_reopens(tmp_path):
    config = transformers.TimmWrapperConfig(
        architecture="test_resnet", num_labels=3, label_names=list(tiny.CLASSES)
    )
    network = tiny.trained_looking(transformers.TimmWrapperForImageClassification(config))
    assert tiny.reopened(fieldfit.load(network, image_size=32), tmp_path).classes == tiny.CLASSES


def test_a_pickled_module_reopens_as_it_was_opened(tmp_path):
    torch.save(tiny.classifier(), tmp_path / "whole.pt")
    model = fieldfit.load(tmp_path / "whole.pt", trust_pickle=True, **OWN)
    again = tiny.reopened(model, tmp_path / "first", trust_pickle=True)
    tiny.reopened(again, tmp_path / "second", trust_pickle=True)
    with pytest.raises(InputError, match="add --trust-pickle"):
        fieldfit.load(tmp_path / "first")


def test_classes_in_the_wrong_order_are_noticed(tmp_path, caplog):
    order = sorted(map(str, range(12)))
    levels = torch.tensor([20 * int(name) / 255 for name in order])
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 12))
    network[2].weight.data, network[2].bias.data = levels[:, None].repeat(1, 3), -1.5 * levels**2
    for name in order:
        save(tmp_path / name / "a.png", np.full((8, 8), 20 * int(name), np.uint8))
    options = {"image_size": 8, "resize": "squash", "mean": 0, "std": 1}
    assert fieldfit.evaluate(network, tmp_path, classes=order, **options)["accuracy"] == 1
    assert not caplog.text
    fieldfit.evaluate(network, tmp_path, classes=range(12), **options)
    assert "'2' is called '4'" in caplog.text
