"""TransDA's backbone (Yang et al., 2021): a CNN whose feature map feeds a ViT's encoder."""

from typing import Any

from torch import Tensor, nn
from torch.nn.functional import layer_norm

from fieldfit._core.errors import InputError
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._models.backbones import Backbone, make_backbone

HYBRID = "hybrid"
_DEFAULT_PARTS = "resnet50.a1_in1k+google/vit-base-patch16-224"
# The ViT has never seen such tokens. Smaller ones are drowned by what its blocks add to them.
_TOKEN_SIZE = 10.0


class _Tokens(nn.Module):
    """Stands in for the ViT's embeddings, with no class token and no position embedding."""

    def __init__(self, width: int, token_width: int) -> None:
        super().__init__()
        projection = nn.Conv2d(width, token_width, 1)
        nn.init.orthogonal_(projection.weight)
        nn.init.zeros_(projection.get_parameter("bias"))
        self.patch_embeddings = nn.ModuleDict({"projection": projection})  # the ViT looks it up

    def forward(self, maps: Tensor, **_: Any) -> Tensor:
        tokens = self.patch_embeddings["projection"](maps).flatten(2).transpose(1, 2)
        return _TOKEN_SIZE * layer_norm(tokens, tokens.shape[1:])


class _Hybrid(nn.Module):
    def __init__(self, cnn: Any, vit: Any) -> None:
        super().__init__()
        vit.embeddings = _Tokens(cnn.feature_info.channels()[-1], vit.config.hidden_size)
        self.cnn, self.vit = cnn, vit

    def forward(self, images: Tensor) -> Tensor:
        return self.vit(self.cnn(images)[-1]).last_hidden_state.mean(1)


def hybrid_backbone(
    arch: str, pretrained: bool, options: PreprocessingOptions, config: dict[str, Any] | None
) -> Backbone:
    """`arch` is `hybrid`, or `hybrid:TIMM_NAME+VIT_NAME`."""
    cnn_name, _, vit_name = (arch.partition(":")[2] or _DEFAULT_PARTS).partition("+")
    refusal = InputError(
        f"--arch {arch} needs a timm network and a transformers ViT. Write it as "
        f"{HYBRID}:{_DEFAULT_PARTS}."
    )
    if not vit_name:
        raise refusal
    stored = config or {"cnn": None, "vit": None}
    shape = {"features_only": True, "out_indices": (-1,)}
    cnn = make_backbone(cnn_name, pretrained, options, stored["cnn"], **shape)
    vit = make_backbone(vit_name, pretrained, options, stored["vit"])
    if (vit.config or {}).get("model_type") != "vit":
        raise refusal
    network = _Hybrid(cnn.network, vit.network.network)
    return Backbone(network, cnn.preprocessing, {"cnn": cnn.config, "vit": vit.config})
