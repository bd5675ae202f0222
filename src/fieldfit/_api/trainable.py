"""Refusing a recipe that could not train this model, before any image is read."""

from fieldfit._api.options import Training
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.recipe import Recipe
from fieldfit._core.task import CLASSIFICATION
from fieldfit._engine.statistics import batch_norms
from fieldfit._models.model import BUILT_IN, Model
from fieldfit._models.precision import has_bfloat16

_SMALLEST_SOUND_BATCH = 8


def check_trainable(model: Model, recipe: Recipe, training: Training) -> None:
    if training.bfloat16:
        _check_bfloat16(model)
    own, frozen = model._origin.kind != BUILT_IN, training.freeze_backbone
    has_norms = bool(batch_norms(model.network)) and not (own and frozen)
    if not recipe.schedule.epochs:
        if not has_norms:
            way_out = "Drop --freeze-backbone" if frozen else "Use another --method"
            raise InputError(f"This method only changes BatchNorm, and would find none. {way_out}.")
        return
    size = recipe.schedule.batch_size
    if has_norms and recipe.statistics == "batch" and model.task == CLASSIFICATION:
        advice = f"Give {_SMALLEST_SOUND_BATCH} or more, and lower --image-size if memory is short."
        if size == 1:
            raise InputError(
                f"--batch-size is 1, and BatchNorm cannot train on one image. {advice}"
            )
        if size < _SMALLEST_SOUND_BATCH:
            log.warning("BatchNorm trains badly with --batch-size %d. %s", size, advice)


def _check_bfloat16(model: Model) -> None:
    if not has_bfloat16(model._device):
        raise InputError(
            "--bfloat16 needs a CPU with AVX-512 BF16, or an NVIDIA GPU from Ampere on. On this "
            f"device ({model._device}) it would only be slower. Drop it."
        )
    if model._ending is not None and model._ending.activation == "sigmoid":
        raise InputError(
            "--bfloat16 cannot serve a model that ends in a sigmoid, whose sure answers would all "
            "round to 1. Drop it."
        )
