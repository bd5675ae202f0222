"""Everything that `adapt` checks and reads before its long work starts."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from fieldfit._api.adapt import AdaptRequest
from fieldfit._api.features import guide_embedding, guide_features
from fieldfit._api.forecast import forecast
from fieldfit._api.identity import as_json, truth_digest, weights_digest
from fieldfit._api.scene import place_model, read_truth
from fieldfit._api.trainable import check_trainable
from fieldfit._confidence.constants import LARGE_CLASS
from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.recipe import Recipe, Setup
from fieldfit._core.task import SEGMENTATION, Task
from fieldfit._data.cache import ImageCache, read_images
from fieldfit._data.class_labels import LabelledImages, some_of_each
from fieldfit._data.feature_store import feature_store
from fieldfit._data.labelled import list_with_truth
from fieldfit._data.masks import MaskCache
from fieldfit._methods.registry import write_recipe
from fieldfit._models.building import DIGIT_NETWORKS
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model
from fieldfit._priors import Prior, read_prior

_SLOW_READING_SECONDS = 20


@dataclass(frozen=True)
class Plan:
    model: Model
    task: Task
    recipe: Recipe
    prior: Prior | None
    target: ImageCache
    source: tuple[ImageCache, Tensor | MaskCache] | None
    settings: dict[str, Any]

    def identity(self) -> dict[str, Any]:
        """Flat, so that a refusal to resume can name the one thing that changed."""
        nested = ("method_settings", "preprocessing")
        values = {name: value for name, value in self.settings.items() if name not in nested}
        for name in nested:
            values |= self.settings[name]
        values |= {"set of images": self.target.digest, "model": weights_digest(self.model)}
        if self.source is not None:
            values["source set"] = self.source[0].digest + truth_digest(self.source[1])
        return values


def make_plan(request: AdaptRequest) -> Plan:
    model = load_model(request.model)
    frozen = request.training.freeze_backbone
    task = place_model(model, request.running, frozen)
    prior = None
    if request.prior is not None:
        prior = read_prior(request.prior, model.classes, request.tolerance)
    read_target = partial(read_images, request.target, model.preprocessing, task.name)
    guides: dict[str, Model] = {}
    embedding = partial(guide_embedding, model, task, read_target, guides)

    def examples(guide: str) -> tuple[Tensor, Tensor]:
        assert source is not None  # read below, before any labeller asks
        images, labels = source
        assert isinstance(labels, Tensor)
        return guide_features(model, task, guides[guide], images, range(len(images))), labels

    digits = model._origin.arch in DIGIT_NETWORKS
    given = None if request.source is None else examples
    setup = Setup(task, model.classes, prior, digits, frozen, embedding, given)
    method = request.method or _default_method(request, task)
    name, method_settings, recipe = write_recipe(method, setup, request.settings)
    _check_source(name, recipe, task, request.source is not None)
    schedule = request.training.applied_to(recipe.schedule, len(request.target.names))
    check_trainable(model, recipe := replace(recipe, schedule=schedule), request.training)
    labelled = None
    if request.source is not None:
        labelled = list_with_truth(request.source, task.name, model.classes, "train")
        if "source" not in recipe.views and isinstance(labelled, LabelledImages):
            labelled = some_of_each(labelled, LARGE_CLASS)

    with _forecasting(request, model, list(guides.values()), recipe):
        source = None if labelled is None else read_truth(model, labelled)
        target = read_target()
        if prior is not None and task.name != SEGMENTATION:
            prior.check(len(target))
    by_default = request.method is None or name == "auto"
    settings = {
        "method": name,
        "method_settings": method_settings,
        "loaded_guides": list(guides),  # the default one may be out of reach, on one machine only
        "prior": None if prior is None else prior.to_json(),
        **request.training.resolved(recipe.schedule),
        "calibrate": by_default if request.calibrate is None else request.calibrate,
        "test_scales": request.running.test_scales,
        "test_flip": request.running.test_flip,
        "preprocessing": asdict(model.preprocessing),
    }
    return Plan(model, task, recipe, prior, target, source, as_json(settings))


def _default_method(request: AdaptRequest, task: Task) -> str:
    """With --source, any setting but the guide is one of crst-ebm's."""
    serves = task.name != SEGMENTATION and set(request.settings) <= {"guide"}
    if request.source is None or serves:
        return "auto"
    log.info("The method is crst-ebm: the default with --source for a segmenter, or with --set.")
    return "crst-ebm"


@contextmanager
def _forecasting(
    request: AdaptRequest, model: Model, guides: list[Model], recipe: Recipe
) -> Iterator[None]:
    """State the expected time once the images are accepted, or first if reading them is slow."""
    in_a_table = feature_store.get() is not None  # whose cells share their work, and are timed
    if model._device.type != "cpu" or in_a_table or not log.isEnabledFor(logging.INFO):
        yield
        return
    expected = forecast(model, guides, recipe, request.target, request.training)
    if slow := expected.reading > _SLOW_READING_SECONDS:
        expected.announce()
    yield
    if not slow:
        expected.announce()


def _check_source(method: str, recipe: Recipe, task: Task, given: bool) -> None:
    if "source" in recipe.views and not given:
        others = (
            "auto, teacher or bn" if task.name == SEGMENTATION else "auto, es, eks, shot or kshot"
        )
        raise InputError(
            f"--method {method} trains on the labelled source images too. Add --source, or use a "
            f"method that needs none: {others}."
        )
    with_auto = task.name != SEGMENTATION
    if given and "source" not in recipe.views and not (with_auto and method == "auto"):
        raise InputError(
            f"--method {method} uses no source images. Drop --source, or use "
            f"{'auto, ' * with_auto}cbst, crst, cbst-ebm or crst-ebm."
        )
