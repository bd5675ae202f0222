"""What `train` and `adapt` both do before they train."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fieldfit._core.contracts import Recipe
from fieldfit._core.errors import InputError
from fieldfit._core.options import TrainingOptions
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._engine.batch_norm import batch_norms
from fieldfit._engine.devices import has_bfloat16
from fieldfit._engine.ranks import check_alike, from_first, leave_group
from fieldfit._models.model import BUILT_IN, Model, device_of, ends_in_sigmoid, origin_of
from fieldfit._tasks.base import BaseTask, Domain


def fitted_recipe(
    recipe: Recipe, model: Model, task: BaseTask, options: TrainingOptions, images: int
) -> Recipe:
    """The recipe with the user's schedule. One that cannot train this model is refused."""
    recipe = replace(recipe, schedule=options.applied_to(recipe.schedule, images))
    if options.bfloat16:
        _check_bfloat16(model)
    own, frozen = origin_of(model).kind != BUILT_IN, options.freeze_backbone
    has_norms = bool(batch_norms(model.network)) and not (own and frozen)
    size, least = recipe.schedule.batch_size, task.smallest_batch
    if not recipe.schedule.epochs:
        if not has_norms:
            way_out = "Drop --freeze-backbone" if frozen else "Use another --method"
            raise InputError(f"This method only changes BatchNorm, and would find none. {way_out}.")
    elif has_norms and recipe.statistics == "batch" and size < least:
        advice = f"Give {least} or more, and lower --image-size if memory is short."
        if size == 1:
            raise InputError(
                f"--batch-size is 1, and BatchNorm cannot train on one image. {advice}"
            )
        log.warning("BatchNorm trains badly with --batch-size %d. %s", size, advice)
    return recipe


def keep_pixel_range(model: Model, images: Domain) -> None:
    """So that one dark image is later read as it would be among these."""
    model.preprocessing = replace(model.preprocessing, pixel_range=images.cache.pixel_range)


def begin(folder: OutputFolder, identity: Mapping[str, Any]) -> bool:
    """Start or resume the run on all ranks. False means that it had finished already."""
    check_alike(identity)
    if from_first(folder.begin(identity)):
        return True
    leave_group()
    return False


def _check_bfloat16(model: Model) -> None:
    if not has_bfloat16(device_of(model)):
        raise InputError(
            "--bfloat16 needs a CPU with AVX-512 BF16, or an NVIDIA GPU from Ampere on. On this "
            f"device ({device_of(model)}) it would only be slower. Drop it."
        )
    if ends_in_sigmoid(model):
        raise InputError(
            "--bfloat16 cannot serve a model that ends in a sigmoid, whose high scores would all "
            "round to 1. Drop it."
        )
