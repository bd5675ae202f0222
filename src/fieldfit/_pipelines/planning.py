"""Checking and reading the input of `adapt`, so that every refusal comes before the long work."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from fieldfit._core.contracts import KnownLabels, Recipe, Setup
from fieldfit._core.errors import InputError, listed
from fieldfit._core.options import GUIDE, SAME, AdaptOptions, ModelRequest
from fieldfit._core.progress import log
from fieldfit._data.listing import Listing
from fieldfit._features.guide import DEFAULT_GUIDE, Guide, Guides
from fieldfit._methods.labelled import VIEW, with_labels
from fieldfit._methods.registry import make_recipe
from fieldfit._methods.student import AUTO
from fieldfit._models.cutting import cut_model, widened
from fieldfit._models.inputs import check_standardising
from fieldfit._models.loading import load_model
from fieldfit._models.model import Model
from fieldfit._models.networks.building import is_digit_network
from fieldfit._models.splitting import Split
from fieldfit._models.stages import LastStage, last_stage
from fieldfit._pipelines.forecast import announcing_time, forecast
from fieldfit._pipelines.preparing import fitted_recipe, keep_pixel_range
from fieldfit._pipelines.students.choosing import as_in_the_run, chosen_training, other_student
from fieldfit._priors import Prior, read_prior
from fieldfit._runs.history import taught_among
from fieldfit._runs.record import RunSettings, training_settings
from fieldfit._tables.class_names import added_classes, chosen_classes
from fieldfit._tables.descriptions import read_descriptions
from fieldfit._tasks.base import BaseTask, Domain, GivenLabels
from fieldfit._tasks.classification.embedding import Embedding
from fieldfit._tasks.registry import place_model

MOST_CLASSES = 2000  # the teacher holds matrices of images × classes, and classes × classes
EXAMPLES_PER_CLASS = 100  # the centroid of so many source images is reliable
_SOURCE_METHODS = (AUTO, "cbst", "crst", "cbst-ebm", "crst-ebm")
_IN_WORDS = {"all": "the whole network", "last": "the last stage", "head": "the head"}


@dataclass(frozen=True)
class Plan:
    """The accepted input. Nothing slow has run yet but the reading of images.

    The run learns from `target`, which is `whole` or a sample of it. `known` indexes `target`.
    The `recipe` of `auto` has no labeller yet, and only `auto` has a `guide`. A `student` is
    trained in place of the user's `model`. `taught_earlier` has the places in `images` of those
    whose labels that model has learnt.
    """

    name: str
    model: Model
    student: Model | None
    split: Split
    stage: LastStage | None
    setup: Setup
    recipe: Recipe
    guide: Guide | None
    prior: Prior | None
    images: Listing
    whole: Domain
    target: Domain
    source: Domain | None
    known: KnownLabels | None
    taught_earlier: list[int]
    options: AdaptOptions
    settings: RunSettings
    descriptions: dict[str, str]
    # After questions: what was computed for them, and the labels that only measure, by index.
    embedding: Embedding | None = None
    withheld: Mapping[int, int] = field(default_factory=dict)
    withheld_skips: int = 0

    @property
    def is_auto(self) -> bool:
        return self.settings.method == AUTO

    @property
    def examples(self) -> Iterator[tuple[int, np.ndarray]]:
        """Labelled images that show a person what the classes look like."""
        if (known := self.known) is not None and known.masks is None:
            for index, label in zip(known.indices.tolist(), known.labels.tolist(), strict=True):
                yield label, self.target.cache[index]
        if self.source is not None:
            for index, label in enumerate(self.source.strata().tolist()):
                yield int(label), self.source.cache[index]

    @property
    def labelled_earlier(self) -> list[int]:
        """Those images as indices of `target`."""
        places = set(self.taught_earlier)
        return [index for index, place in enumerate(self.target.cache.places) if place in places]


def make_plan(request: ModelRequest, images: Listing, options: AdaptOptions) -> Plan:
    model = load_model(request)
    all_classes = model.classes
    if options.only_classes is not None:
        kept = chosen_classes(options.only_classes, all_classes, "--only-classes")
        model = cut_model(model, kept, request.name)
    task = place_model(model, options.inference, Split.of(options.training))
    check_standardising(model, images, request.name)
    method = options.method or AUTO
    is_auto = isinstance(method, str) and method.lower() == AUTO
    added = _added_classes(options, model, task, is_auto)
    classes, all_classes = (*model.classes, *added), (*all_classes, *added)
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"{request.name} has {len(classes):,} classes, and adapt takes {MOST_CLASSES:,} at "
            "most. Name those that the site can show in --only-classes."
        )
    student = other_student(options, model, classes, task)
    if added and student is None:
        widened(model, added, request.name)  # so that a refusal comes now
    trained, free = student or model, is_auto and "--train last" not in task.unsupported
    chooses = free and options.training.train == "auto"
    options = replace(options, training=chosen_training(options, trained, free))
    split = Split.of(options.training) if student is None else Split.INPUT
    prior = stage = None
    if options.training.train == "last":
        task.check_supports("--train last")
        stage = last_stage(trained, request.name if student is None else options.student)
    if options.prior is not None:
        prior = read_prior(options.prior, classes, options.tolerance)

    described = {} if options.describe is None else read_descriptions(options.describe, all_classes)
    guides, frozen = Guides(model, classes, task, images, described), split is not Split.INPUT
    setup = Setup(task, classes, prior, is_digit_network(model), frozen, guides)
    wanted = {"guide": DEFAULT_GUIDE} if options.student == GUIDE else {}
    name, method_settings, recipe = make_recipe(method, setup, {**wanted, **options.settings})
    _check_source(name, recipe, task, options.source is not None, bool(guides.loaded))
    _check_examples(() if options.labels or options.asks else added, classes, None)
    given = None
    if options.labels:
        given = task.find_labels(
            options.labels, images, replace(model, classes=classes), all_classes
        )
        if not recipe.schedule.epochs:  # a method that does not train must now learn labels
            recipe = replace(recipe, schedule=task.defaults.fine_tuning)
    guide, most = None, len(images.names)
    if name == AUTO:
        guide = next(iter(guides.loaded.values()), None)
        if guide is not None:
            most, guide.exact = task.most_guided(most, len(classes)), options.student == GUIDE
        its = replace(setup, digit_network=is_digit_network(trained))
        recipe = task.student(recipe, its, options.training, most, given is not None)
    recipe = fitted_recipe(recipe, trained, task, options.training, most)

    labelled, trains_on_source = None, "source" in recipe.views
    if options.source is not None:
        per_class = None if trains_on_source else EXAMPLES_PER_CLASS
        labelled = task.list_labelled(options.source, all_classes, "train", per_class)
        if options.only_classes is not None:
            labelled = labelled.only(classes, all_classes)
    networks = list(guides.loaded.values())
    by_patches = name == AUTO and task.guide_sees_patches
    estimate = partial(
        forecast, trained, task, networks, recipe, images, options.training, most, stage, by_patches
    )
    with announcing_time(model, estimate):
        source_split = split if trains_on_source else Split.INPUT  # a guide reads pixels
        source = None if labelled is None else task.read_labelled(model, labelled, source_split)
        whole = task.read(model, images, split)
        keep_pixel_range(model, whole)
        target = _sample(whole, most, given)
        guides.sample = target.cache
        if student is not None:
            as_in_the_run(student, model, guide if options.student == GUIDE else None)
        if prior is not None:
            target.check_prior(prior)
    known = None if given is None else given.known(target.cache)
    _check_examples(() if options.asks else added, classes, known)
    if known is not None and len(known.indices):
        recipe = recipe if name == AUTO else with_labels(recipe)
    elif VIEW in recipe.views or (known is not None and not recipe.terms):
        raise InputError(f"--method {name} needs --labels with at least one image of a class here.")

    if chooses:
        part = str(options.training.train)
        log.info(f"Training {_IN_WORDS[part]}, as with --train {part}.")
    calibrates = options.method is None or name == AUTO
    settings = RunSettings(
        name,
        method_settings,
        list(guides.loaded),
        None if prior is None else prior.to_json(),
        training_settings(options.training, recipe.schedule),
        calibrates if options.calibrate is None else options.calibrate,
        options.inference.test_scales,
        options.inference.test_flip,
        model.preprocessing,
        options.student,
        added,
    )
    return Plan(
        request.name,
        model,
        student,
        split,
        stage,
        setup,
        recipe,
        guide,
        prior,
        images,
        whole,
        target,
        source,
        known,
        _taught_earlier(model, images, whole),
        options,
        settings,
        described,
    )


def _added_classes(options: AdaptOptions, model: Model, task: BaseTask, is_auto: bool) -> list[str]:
    if options.add_classes is not None:
        task.check_supports("--add-classes")
    if options.asks:
        task.check_supports("--interactive")
    flags = {"student": options.student != SAME, "add-classes": options.add_classes}
    for flag, given in (flags | {"interactive": options.asks}).items():
        if given and not is_auto:
            raise InputError(f"--{flag} serves only the method auto. Drop it, or --method.")
    return [] if options.add_classes is None else added_classes(options.add_classes, model.classes)


def _check_examples(
    added: Sequence[str], classes: Sequence[str], known: KnownLabels | None
) -> None:
    named = set() if known is None else {classes[k] for k in known.labels}
    if lacking := [name for name in added if name not in named]:
        raise InputError(
            f"--add-classes: no label names {listed(lacking)}. Give --labels a table with path and "
            "label that has about ten images of each new class."
        )


def _taught_earlier(model: Model, images: Listing, whole: Domain) -> list[int]:
    digests = dict(zip(whole.cache.places, whole.cache.short_digests(), strict=True))
    pixels = [digests.get(place, "") for place in range(len(images.names))]
    if places := taught_among(model, images, pixels).nonzero()[0].tolist():
        log.info(f"{len(places):,} images taught the model earlier. They are not asked or judged.")
    return [place for place in places if place in digests]


def _sample(whole: Domain, most: int, given: GivenLabels | None) -> Domain:
    """The first images, whose order is random, and any others that have a label."""
    if len(whole.cache) <= most:
        return whole
    labelled = () if given is None else given.places
    places = enumerate(whole.cache.places)
    sample = whole.part([index for index, place in places if index < most or place in labelled])
    log.info(f"Adapting to {len(sample.cache):,} random images. The new model labels the others.")
    return sample


def _check_source(method: str, recipe: Recipe, task: BaseTask, given: bool, guided: bool) -> None:
    if "source" in recipe.views and not given:
        raise InputError(
            f"--method {method} trains on the labelled source images too. Add --source, or use a "
            f"method that needs none: {task.source_free_methods}."
        )
    if "source" in recipe.views or not given:
        return
    if method not in _SOURCE_METHODS:
        raise InputError(
            f"--method {method} uses no source images. Drop --source, or use one of "
            f"{listed(_SOURCE_METHODS)}."
        )
    if not guided:
        log.warning(
            "Without a guide, auto has no use for --source. --method crst-ebm trains on it."
        )
