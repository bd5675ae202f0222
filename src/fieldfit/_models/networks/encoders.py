"""A guide's networks: one for images and, in an image-text model, one for text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fieldfit._core.errors import gist, refusing
from fieldfit._core.files import read_json
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._core.progress import log
from fieldfit._models import hub
from fieldfit._models.formats.raw_model import CONFIG
from fieldfit._models.formats.transformers_folder import quiet_transformers
from fieldfit._models.networks.backbones import PooledTransformer, make_backbone, whole_transformer

_USUAL_SCALE = 100.0  # what CLIP's and SigLIP's learnt ones come to
_PATCH_GUIDES = ("dinov2", "dinov2_with_registers", "dinov3_vit")


class ImageEncoder(nn.Module):
    """From pixels between 0 and 1 to features."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.network = network
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(getattr(preprocessing, name)).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network((pixels - self.mean) / self.std)

    def patches(self, pixels: Tensor) -> Tensor:
        """A DINO's features of each patch, row by row, as images × patches × features."""
        transformer: Any = self.network.get_submodule("network")
        others = 1 + getattr(transformer.config, "num_register_tokens", 0)
        return transformer((pixels - self.mean) / self.std).last_hidden_state[:, others:]


class _ImageSide(nn.Module):
    def __init__(self, network: Any, blue_first: bool) -> None:
        super().__init__()
        self.network, self.blue_first = network, blue_first

    def forward(self, images: Tensor) -> Tensor:
        images = images.flip(1) if self.blue_first else images
        inputs = {"pixel_values": images}
        if self.network.config.model_type == "siglip2":
            inputs = _as_patches(images, self.network.config.vision_config.patch_size)
        return _pooled(self.network.get_image_features(**inputs))


def _as_patches(images: Tensor, patch: int) -> dict[str, Tensor]:
    """As SigLIP 2 NaFlex takes them."""
    cut = images.unfold(2, patch, patch).unfold(3, patch, patch).permute(0, 2, 3, 4, 5, 1)
    return {
        "pixel_values": (patches := cut.flatten(3).flatten(1, 2)),
        "pixel_attention_mask": patches.new_ones(patches.shape[:2], dtype=torch.long),
        "spatial_shapes": torch.tensor([cut.shape[1:3]] * len(images), device=images.device),
    }


class TextEncoder(nn.Module):
    """From `tokens` to vectors in the images' space. `scale` turns a cosine into a logit."""

    def __init__(self, network: Any, tokenizer: Any) -> None:
        super().__init__()
        self.network, self._tokenizer = network, tokenizer
        learnt = getattr(network, "logit_scale", None)
        self.scale = _USUAL_SCALE if learnt is None else float(learnt.detach().exp())
        self._names = [name for name in tokenizer.model_input_names if name != "token_type_ids"]

    def tokens(self, sentences: Sequence[str]) -> Tensor:
        """SigLIP reads its last position, so all are padded to the length of its training."""
        places = self.network.config.text_config.max_position_embeddings
        length = min(places, self._tokenizer.model_max_length)
        made = self._tokenizer(
            list(sentences), padding="max_length", max_length=length, truncation=True
        )
        rows = torch.tensor([made[name] for name in self._names]).transpose(0, 1)
        return rows.to(self.network.device)

    def forward(self, tokens: Tensor) -> Tensor:
        inputs = dict(zip(self._names, tokens.unbind(1), strict=True))
        return _pooled(self.network.get_text_features(**inputs))


def _pooled(returned: Any) -> Tensor:
    return returned if isinstance(returned, Tensor) else returned.pooler_output


class Encoders(NamedTuple):
    """With a `patch`, the images' side may be any multiple of it."""

    images: ImageEncoder
    preprocessing: Preprocessing
    patch: int | None = None
    text: TextEncoder | None = None


def load_encoders(name: str, device: torch.device) -> Encoders:
    folder = hub.architecture_folder(name) if hub.names_a_repository(name) else None
    config, text = read_json(folder / CONFIG) if folder else {}, None
    with torch.random.fork_rng(devices=[]):
        if folder and "text_config" in config and "vision_config" in config:
            network, own, text = _image_text_model(name, folder, config)
        else:
            options = PreprocessingOptions()
            network, own, _ = make_backbone(name, True, options, folder=folder, num_classes=0)
    patch = config["patch_size"] if config.get("model_type") in _PATCH_GUIDES else None
    return Encoders(ImageEncoder(network, own).eval().to(device), own, patch, text)


def _image_text_model(
    name: str, folder: Path, config: dict[str, Any]
) -> tuple[nn.Module, Preprocessing, TextEncoder | None]:
    with refusing(f"--arch {name} cannot be built", "Choose another."):
        network, own, stored = whole_transformer(name, config, folder, pretrained=True)
    if not (hasattr(network, "get_image_features") and hasattr(network, "get_text_features")):
        return PooledTransformer(network, stored["blue_first"]), own, None
    images = _ImageSide(network, stored["blue_first"])
    try:
        with quiet_transformers() as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        text = TextEncoder(network, tokenizer)
        # Without its files, transformers makes up a tokenizer that knows no word.
        if text.tokens(["a photo"]).equal(text.tokens(["a house"])):
            raise ValueError("it has no vocabulary")
    except Exception as error:  # each kind of tokenizer fails in its own way
        log.warning(
            f"The tokenizer of {name} cannot be loaded ({gist(error)}), so no text is read."
        )
        return images, own, None
    return images, own, text
