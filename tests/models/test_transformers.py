import pytest
import torch
import transformers
from models import tiny
from models.tiny import CLASSES, assert_runs_as, photo, prepared, reopened, trained_looking
from safetensors.torch import load_file, save_file

from fieldfit._api.models import load
from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models.formats.processors import measure_processor
from fieldfit._models.model import Model
from fieldfit._models.networks.building import build_model
from fieldfit._models.storage import save_model

SMALL_VIT = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 32,
    "id2label": dict(enumerate(CLASSES)),
}


@pytest.mark.parametrize(
    "options", [{}, {"image_size": 28, "mean": 0.3}, {"image_size": "32x48", "resize": "squash"}]
)
def test_the_pipeline_gives_our_answers(options, tmp_path):
    network = tiny.transformers_folder(tmp_path / "in", ["crane", "tench, Tinca tinca", "crane"])
    model = reopened(load(tmp_path / "in", **options), tmp_path / "out")
    assert model.classes == ("crane", "tench, Tinca tinca", "crane (2)")
    assert_runs_as(model, network)
    assert not model.network.use_kernels  # which a GPU would download
    answers = transformers.pipeline("image-classification", str(tmp_path / "out"))(photo())
    ours = model(prepared(model, photo())).logits.softmax(1)[0].tolist()
    theirs = {answer["label"]: answer["score"] for answer in answers}
    assert theirs == pytest.approx(dict(zip(model.classes, ours, strict=True)), abs=1e-3)


@pytest.mark.parametrize(
    "family", ["ViT", "DeiT", "ConvNext", "Bit", "Levit", "PoolFormer", "EfficientNet", "MobileViT"]
)
def test_a_measured_processor_is_reproduced(family):
    processor = getattr(transformers, f"{family}ImageProcessor")()
    if family == "MobileViT":
        processor = type(processor)(size={"shortest_edge": 288})  # as the published models
    preprocessing, blue_first, _ = measure_processor(processor, 3)
    model, image = Model(None, CLASSES, preprocessing), photo(400, 300)
    ours = model._standardised(prepared(model, image))
    theirs = processor(image, return_tensors="pt").pixel_values
    assert blue_first == (family == "MobileViT")
    difference = (theirs.flip(1) if blue_first else theirs) - ours
    assert difference.abs().mean() * max(preprocessing.std) < 2 / 255


def test_a_distilled_vit_without_a_processor(tmp_path):
    kind = transformers.DeiTForImageClassificationWithTeacher
    network = trained_looking(kind(transformers.DeiTConfig(**SMALL_VIT)))
    network.half().save_pretrained(tmp_path / "in")
    model = reopened(load(tmp_path / "in", mean=0.5, std=0.5), tmp_path / "out")
    assert model._heads == ("cls_classifier", "distillation_classifier")
    assert model.preprocessing.size == (32, 32)
    assert_runs_as(model, network.float())


def test_a_module_or_its_state_dict_comes_back_as_a_folder(tmp_path):
    network = tiny.transformers_folder(tmp_path / "in")
    torch.save({f"model.{k}": v for k, v in network.state_dict().items()}, tmp_path / "w.ckpt")
    from_file = load(tmp_path / "w.ckpt", arch=str(tmp_path / "in"), classes=CLASSES)
    for name, model in (
        ("file", from_file),
        ("module", load(network, image_size=32, mean=0.5, std=0.5)),
    ):
        assert_runs_as(reopened(model, tmp_path / name), network)
        assert_runs_as(model, type(network).from_pretrained(tmp_path / name))


def test_a_backbone_or_a_lost_head_is_refused(tmp_path):
    tiny.transformers_folder(tmp_path / "bare", kind="ResNetModel")
    with pytest.raises(InputError, match=r"is a ResNetModel.*fieldfit train"):
        load(tmp_path / "bare")
    tiny.transformers_folder(tmp_path / "lost")
    file = tmp_path / "lost" / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(file).items() if "classifier" not in k}, file)
    with pytest.raises(InputError, match=r"missing: classifier\.1\.bias"):
        load(tmp_path / "lost")


@pytest.mark.parametrize("options", [{}, {"resize": "none"}])
def test_a_segformer(options, tmp_path):
    config = transformers.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8
    )
    config.id2label = dict(enumerate(CLASSES))
    network = trained_looking(transformers.SegformerForSemanticSegmentation(config))
    network.save_pretrained(tmp_path / "in")
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 96})
    processor.save_pretrained(tmp_path / "in")
    model = reopened(load(tmp_path / "in", **options), tmp_path / "out")
    assert (model.task, model.preprocessing.size) == ("segmentation", (64, 96))
    assert model.preprocessing.resize == options.get("resize", "squash")
    assert_runs_as(model, network)
    masks = transformers.pipeline("image-segmentation", str(tmp_path / "out"))(photo())
    assert {mask["label"] for mask in masks} <= set(CLASSES)
    assert masks[0]["mask"].size == photo().size


def test_a_backbone_for_training_reopens_without_its_source(tmp_path):
    config = transformers.ViTConfig(**SMALL_VIT)
    source = trained_looking(transformers.ViTForImageClassification(config))
    source.save_pretrained(tmp_path / "in")
    model = build_model(str(tmp_path / "in"), CLASSES, PreprocessingOptions(image_size=48), True)
    inputs = torch.randn(2, 3, 32, 32)
    expected = source.vit(inputs).last_hidden_state[:, 0]
    torch.testing.assert_close(model.network.backbone(inputs), expected)
    (tmp_path / "in").rename(tmp_path / "gone")
    save_model(reopened(model, tmp_path / "out"), tmp_path / "again")
    assert_runs_as(load(tmp_path / "again"), model.network)
