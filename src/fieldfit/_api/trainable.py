"""Refusing a recipe that could not train this model, before any image is read."""

from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.recipe import Recipe
from fieldfit._core.task import CLASSIFICATION
from fieldfit._engine.statistics import batch_norms
from fieldfit._models.model import BUILT_IN, Model

_SMALLEST_SOUND_BATCH = 8


def check_trainable(model: Model, recipe: Recipe, frozen: bool) -> None:
    own = model._origin.kind != BUILT_IN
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
