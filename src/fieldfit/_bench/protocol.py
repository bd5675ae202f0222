"""The rows of a table (a method, its settings and a prior), and how each is trained and tested."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import timm
import torch

from fieldfit._bench import domains, plain
from fieldfit._bench.suites import SUITES, Task
from fieldfit._core.contracts import Recipe, Setup
from fieldfit._core.errors import InputError, listed
from fieldfit._core.options import TrainingOptions
from fieldfit._core.progress import log
from fieldfit._methods.registry import find_method, make_recipe
from fieldfit._models.networks.building import task_of
from fieldfit._priors import read_prior
from fieldfit._tasks.base import BaseTask
from fieldfit._tasks.registry import TASKS

SOURCE, NO_PRIOR = "source", "none"
# Rows that need only arrays: the teacher of `auto` alone, and logistic regression on its guide.
TEACHER, PROBE = "auto-teacher", "probe"
TUNING = "fine-tuning"  # of a segmenter, in plain torch, on the masks that `auto` asks for
_WITH_SOURCE = "+source"
_OWN_ROWS = (TEACHER, PROBE, TUNING, f"auto{_WITH_SOURCE}", TEACHER + _WITH_SOURCE)
_PROBE_BUDGET = 50
EVIDENTIAL = ("es", "eks", "e-transda")
ON_CENTROIDS = ("shot", "kshot", "es", "eks")
_NEEDING_A_PRIOR = ("kshot", "eks")
_TAKING_NONE = ("shot", "es", "transda", "e-transda", "bn", PROBE, TUNING)
PUBLISHED = (*_NEEDING_A_PRIOR, *_TAKING_NONE[:-3], "cbst", "cbst-ebm", "crst", "crst-ebm")
_ABLATIONS = {"without IM": {"im": "none"}, "with IM(p)": {"im": "p"}}
_GAMMAS, _SIGMAS = (0.2, 0.5, 1.0, 1.5, 2.0), (0, 0.1, 0.5, 1, 2)

MethodChoice = str | Callable[..., Any]


@dataclass(frozen=True)
class Row:
    label: str
    method: MethodChoice
    prior: str = NO_PRIOR
    settings: Mapping[str, Any] = field(default_factory=dict)
    budget: int = 0  # of labels
    baseline: bool = False  # which nobody asked for, and so refuses nothing

    @property
    def name(self) -> str:
        return f"{self.label}, {self.budget} labels" if self.budget else self.label

    @property
    def with_source(self) -> bool:
        """Whether a method that can do without source images is given them."""
        return self.label.partition(",")[0].endswith(_WITH_SOURCE)

    @property
    def on_arrays(self) -> bool:
        return self.method in (TEACHER, PROBE)


def choose_rows(
    methods: Sequence[MethodChoice],
    priors: Sequence[str],
    gamma: float,
    ablations: bool,
    sweeps: bool,
    budgets: Sequence[int] = (),
    baselines: bool = False,
) -> list[Row]:
    """`gamma` is the suite's own, which the sweep need not repeat."""
    priors = [_prior_name(prior) for prior in priors]
    rows = [Row(SOURCE, SOURCE)]
    probed = budgets or [_PROBE_BUDGET]
    if baselines:
        rows.append(Row("bn", "bn", baseline=True))
        rows += [Row(PROBE, PROBE, budget=budget, baseline=True) for budget in probed]
    for method in methods:
        for row in () if method == SOURCE else _under_priors(*_parsed(method), priors):
            rows += [
                replace(row, budget=budget)
                for budget in {PROBE: probed, TUNING: budgets}.get(row.label, (0, *budgets))
            ]
    for name, settings in _ABLATIONS.items() if ablations else ():
        for method in ("es", "eks"):
            rows += _under_priors(f"{method} {name}", method, settings, priors)
    if sweeps:
        rows.append(Row("es", "es"))
        rows += [Row(f"es,gamma={g:g}", "es", settings={"gamma": g}) for g in _GAMMAS if g != gamma]
        rows += [Row(m, m, f"UB({sigma:g})") for m in _NEEDING_A_PRIOR for sigma in _SIGMAS]
    return list({(row.name, row.prior): row for row in rows}.values())


def _parsed(choice: MethodChoice) -> tuple[str, MethodChoice, dict[str, str]]:
    """From `name,setting=value,...` to a label, a method and its settings."""
    if callable(choice):
        return find_method(choice)[0], choice, {}
    name, *pairs = choice.split(",")
    if not all("=" in pair for pair in pairs):
        raise InputError(
            f"--methods '{choice}' is unclear. Put spaces between methods, and commas only before "
            "a method's settings: shot es,gamma=0.5."
        )
    label = name.lower() if name.lower() in _OWN_ROWS else find_method(name)[0]
    method = label.removesuffix(_WITH_SOURCE)
    return ",".join([label, *pairs]), method, dict(pair.split("=", 1) for pair in pairs)


def _under_priors(
    label: str, method: MethodChoice, settings: Mapping[str, Any], priors: Sequence[str]
) -> Iterator[Row]:
    if method in _TAKING_NONE:
        priors = [NO_PRIOR]
    elif method in _NEEDING_A_PRIOR:
        priors = [prior for prior in priors if prior != NO_PRIOR]
        if not priors:
            log.warning("%s needs a prior, so it runs under the oracle prior UB(0).", label)
            priors = ["UB(0)"]
    return (Row(label, method, prior, settings) for prior in priors)


def _prior_name(text: str) -> str:
    if text.lower() in (NO_PRIOR, "br"):
        return NO_PRIOR if text.lower() == NO_PRIOR else "BR"
    if bound := re.fullmatch(r"(?:UB)?\(?(\d+(?:\.\d+)?)\)?", text.upper()):
        return f"UB({float(bound[1]):g})"
    raise InputError(f"--priors '{text}' is unknown. Give none, BR, or UB and a σ, as UB0.1.")


@dataclass(frozen=True)
class Protocol:
    """No paper freezes the backbone, so `freeze_backbone` implies `own_schedule`."""

    suite: str
    arch: str | None = None
    freeze_backbone: bool = False
    own_schedule: bool = False
    source_epochs: int | None = None
    epochs: int | None = None
    scores_fresh: bool = False

    @property
    def follows_papers(self) -> bool:
        return not (self.own_schedule or self.freeze_backbone)

    def kind(self, task: Task) -> BaseTask:
        return TASKS[task_of(task.arch or SUITES[self.suite].arch)]()

    def training(self, task: Task) -> dict[str, Any]:
        suite = SUITES[self.suite]
        options = {**suite.paper_training, **task.paper_training} if self.follows_papers else {}
        options["arch"] = self.arch or task.arch or suite.arch
        return self._finished(options, self.source_epochs, self.frozen(task))

    def fine_tuning(self, task: Task) -> dict[str, Any]:
        """The options of a plain loop, which takes `arch` where timm knows it."""
        assert task.plain is not None
        usual = self.arch if self.arch and timm.is_model(self.arch) else plain.ARCH
        return {
            "arch": task.plain.arch or usual,
            "side": plain.DIGIT_SIDE if task.source == domains.DEMO_DIGITS else plain.PHOTO_SIDE,
            "epochs": task.plain.length * (self.source_epochs or plain.EPOCHS),
        }

    def frozen(self, task: Task) -> bool:
        """Beside photos, a digit task stays whole: its network has nothing pretrained to freeze."""
        untrained = task.source == domains.DEMO_DIGITS and not (self.arch or task.plain)
        return self.freeze_backbone and not untrained

    def adapting(self, row: Row, task: Task) -> dict[str, Any]:
        suite = SUITES[self.suite]
        as_published = self.follows_papers and row.method in PUBLISHED
        options = dict(suite.paper_adapting) if as_published else {}
        gamma = {"gamma": suite.gamma} if row.method in EVIDENTIAL else {}
        exact = {"remember": False} if row.method in ON_CENTROIDS else {}
        options["settings"] = {**options.get("settings", {}), **gamma, **exact, **row.settings}
        # A user's network has no BatchNorm behind its backbone, so `bn` takes the whole of it.
        frozen = self.frozen(task) and not (row.method == "bn" and task.is_own and not row.budget)
        if "train" in options["settings"]:
            options["train"] = options["settings"].pop("train")
            frozen = TrainingOptions(train=options["train"]).freeze_backbone
        if "student" in options["settings"]:
            options["student"] = options["settings"].pop("student")
        return self._finished(options | {"method": row.method}, self.epochs, frozen)

    def testing(self) -> dict[str, Any]:
        return dict(SUITES[self.suite].paper_testing) if self.follows_papers else {}

    @staticmethod
    def _finished(options: dict[str, Any], epochs: int | None, frozen: bool) -> dict[str, Any]:
        shortened = {} if epochs is None else {"epochs": epochs}
        return options | shortened | {"freeze_backbone": frozen}


def served_tasks(protocol: Protocol, tasks: Sequence[Task]) -> list[Task]:
    """Of a user's pairs, some may need a classifier and some a segmenter."""
    refusals = {}
    for task in tasks:
        try:
            if protocol.freeze_backbone:
                protocol.kind(task).check_supports("--freeze-backbone")
            if not protocol.kind(task).serves(protocol.training(task)["arch"]):
                served = task.name if not SUITES[protocol.suite].tasks else protocol.suite
                raise InputError(f"--arch {protocol.arch} does not serve {served}. Leave it out.")
        except InputError as error:
            refusals[task.name] = error
    if len(refusals) == len(tasks):
        raise refusals[tasks[0].name]
    for name, refusal in refusals.items():
        log.warning("%s is left out: %s", name, refusal)
    return [task for task in tasks if task.name not in refusals]


def served_rows(
    protocol: Protocol, tasks: Sequence[Task], rows: Sequence[Row]
) -> dict[str, list[Row]]:
    """The rows of each task. Recipes are written now, so a refusal comes before any training."""
    served = {task.name: [rows[0]] for task in tasks}
    for row in rows[1:]:
        refusals, lacking = {}, []
        for task in tasks:
            try:
                needs_source = takes_source(protocol, row, task)
                segments = protocol.kind(task).guide_sees_patches
                if row.on_arrays if segments else row.method == TUNING:
                    raise InputError(
                        f"{row.label} serves {'classifiers' if segments else 'segmenters'} only."
                    )
            except InputError as error:
                refusals[task.name] = error
                continue
            served[task.name].append(row)
            lacking += [task.name] * (needs_source and task.source is None)
        if row.baseline:
            continue
        if len(refusals) == len(tasks):
            raise refusals[tasks[0].name]
        if lacking:
            raise InputError(
                f"{row.label} needs source images, and {listed(lacking)} has none. Add a folder "
                "source, or choose other --tasks."
            )
        if refusals:
            log.warning("%s does not serve %s, and is left out there.", row.name, listed(refusals))
    return served


def takes_source(protocol: Protocol, row: Row, task: Task) -> bool:
    return "source" in _trial_recipe(protocol, row, task).views or row.with_source


def _trial_recipe(protocol: Protocol, row: Row, task: Task) -> Recipe:
    """The row's recipe, for a made-up model of two classes."""
    prior = None if row.prior == NO_PRIOR else read_prior({"a": 0.5}, ("a", "b"), 0.1)
    setup = Setup(
        protocol.kind(task), ("a", "b"), prior, embedding=lambda name: lambda *_: torch.empty(0)
    )
    method = "auto" if row.on_arrays or row.method == TUNING else row.method
    return make_recipe(method, setup, protocol.adapting(row, task)["settings"])[2]
