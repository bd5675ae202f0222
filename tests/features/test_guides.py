import shutil

import numpy as np
import pytest
import torch
import transformers
from models import tiny
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import fieldfit
from fieldfit._core.preprocessing import Preprocessing
from fieldfit._data.listing import list_images
from fieldfit._features.guide import Guides
from fieldfit._models.networks.encoders import load_encoders
from fieldfit._tables.descriptions import read_descriptions
from fieldfit._tasks.classification.task import Classification
from fieldfit._teacher.evidence import name_alignment

CLASSES = ("corn-rust", "AppleScab", "leaf_7")
WORDS = ["<pad>", "<unk>", "a", "photo", "of", "house", "corn", "rust", "apple", "scab", "leaf"]


def guide_of(folder, images, descriptions=None):
    small_and_grey = Preprocessing(size=(16, 16), mean=(0.5,), std=(0.5,))
    model = fieldfit.Model(torch.nn.Linear(1, 1), CLASSES, small_and_grey)
    return Guides(model, model.classes, Classification(), list_images(images), descriptions or {})(
        str(folder)
    )


@pytest.fixture(scope="module", params=["Siglip", "CLIP"])
def text_guide(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("text-guide"), request.param
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    small["num_attention_heads"] = 2
    text = small | {"vocab_size": len(WORDS), "max_position_embeddings": 8, "eos_token_id": 0}
    config = getattr(transformers, f"{kind}Config")(
        text_config=text, vision_config=small | {"image_size": 32, "patch_size": 16}
    )
    torch.manual_seed(0)
    getattr(transformers, f"{kind}Model")(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>").save_pretrained(
        folder
    )
    transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def test_the_guide_sees_colour_and_detail_that_the_model_does_not(guide):
    seen, images = [], np.asarray(tiny.photo(56, 56))[None]
    loaded = guide_of(guide, images)
    loaded.encoders.images.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    loaded([0])
    whole = Image.fromarray(images[0]).resize((224, 224), Image.Resampling.BILINEAR)
    assert np.abs(255 * seen[0][0].permute(1, 2, 0).numpy() - np.asarray(whole)).max() < 1e-3
    assert loaded.preprocessing(8).size == (42, 42)  # tiny images are enlarged four times at most


def test_names_give_the_logits_of_the_library_itself(text_guide):
    images = np.asarray(tiny.photo(32, 32))[None]
    loaded = guide_of(text_guide, images, {"leaf_7": "A house."})
    assert loaded.prompts == ["a photo of corn rust.", "a photo of apple scab.", "a house."]
    ours = torch.nn.functional.normalize(loaded([0])) @ loaded.class_vectors.T
    tokens = transformers.AutoTokenizer.from_pretrained(text_guide)(
        loaded.prompts, padding="max_length", max_length=8, return_tensors="pt"
    )
    pixels = torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1
    theirs = transformers.AutoModel.from_pretrained(text_guide)(
        pixel_values=pixels, input_ids=tokens.input_ids, attention_mask=tokens.attention_mask
    ).logits_per_image
    torch.testing.assert_close(ours.softmax(1), theirs.softmax(1), atol=0.02, rtol=0)


def test_a_guide_without_its_tokenizer_serves_without_text(text_guide, tmp_path, caplog):
    shutil.copytree(text_guide, tmp_path / "g", ignore=shutil.ignore_patterns("tokenizer*"))
    loaded = guide_of(tmp_path / "g", np.zeros((1, 32, 32), np.uint8))
    assert loaded.class_vectors is None
    assert len(loaded([0])) == 1
    assert "no text is read" in caplog.text


def test_arbitrary_names_align_by_chance_and_telling_ones_far_more():
    random = torch.Generator().manual_seed(0)
    centres, arbitrary = torch.randn(2, 30, 200, generator=random)
    images = 3 + centres[torch.arange(600) % 4] + torch.randn(600, 200, generator=random)
    shares = torch.tensor([0.25] * 4 + [0] * 26)
    assert name_alignment(images, centres, shares) > 4
    assert name_alignment(images, arbitrary, torch.full([30], 1 / 30)) == pytest.approx(1, abs=0.2)


def test_descriptions_are_matched_by_name_and_shown_to_the_labeller(tmp_path, digits, digit_model):
    file = tmp_path / "words.csv"
    file.write_text('Leaves\n\nClass;Description\nLEAF 7;"green; whole"\napplescab;\n')
    assert read_descriptions(file, CLASSES) == {"leaf_7": "green; whole"}
    for text, message in (
        ("corn-rest,x", "row 2: the model has no class 'corn-rest'.*corn-rust"),
        ("leaf_7,x\nleaf_7,y", "row 3 describes 'leaf_7' a second time"),
        ("leaf_7,", "describes no class"),
    ):
        file.write_text(f"class,description\n{text}\n")
        with pytest.raises(fieldfit.InputError, match=message):
            read_descriptions(file, CLASSES)
    fieldfit.adapt(
        digit_model, digits / "few", describe={"0": "a ring"}, out=tmp_path / "run", epochs=1
    )
    assert "a ring" in (tmp_path / "run/label.html").read_text()


@pytest.mark.parametrize("family", ["Dinov2WithRegisters", "DINOv3ViT"])
def test_registers_are_no_patches(family, scenes, segmenter, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(**sizes, num_register_tokens=4)
    getattr(transformers, f"{family}Model")(config).save_pretrained(tmp_path)
    encoders = load_encoders(str(tmp_path), torch.device("cpu"))
    pixels = torch.rand(1, 3, 2 * encoders.patch, 3 * encoders.patch)
    assert encoders.images.patches(pixels).shape == (1, 6, 16)
    run = fieldfit.adapt(segmenter, scenes / "dusk/images", guide=tmp_path, epochs=1)
    assert len(run.predictions) == 8


def test_naflex_gets_the_patches_that_its_processor_makes(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 16}
    config = transformers.Siglip2Config(text_config=sizes, vision_config=sizes)
    (network := transformers.Siglip2Model(config).eval()).save_pretrained(tmp_path)
    (processor := transformers.Siglip2ImageProcessor(max_num_patches=16)).save_pretrained(tmp_path)
    encoders, image = load_encoders(str(tmp_path), torch.device("cpu")), tiny.photo(64, 64)
    assert encoders.preprocessing.size == (64, 64)
    pixels = torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255
    own = network.get_image_features(**processor(image, return_tensors="pt")).pooler_output
    torch.testing.assert_close(encoders.images(pixels), own, atol=1e-4, rtol=1e-4)
