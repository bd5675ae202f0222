"""The teacher alone, and logistic regression on the guide, from arrays that are computed once."""

import hashlib
import json
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import one_hot

from fieldfit._assess.metrics import score_rows
from fieldfit._assess.verdict import Predicted
from fieldfit._bench.materials import Materials
from fieldfit._bench.protocol import Row
from fieldfit._bench.suites import Task
from fieldfit._core.files import atomic_file
from fieldfit._core.options import AdaptOptions, InferenceOptions, ModelRequest, TrainingOptions
from fieldfit._models.model import Model, Readout, weights_digest
from fieldfit._pipelines.asking.interview import Interview
from fieldfit._pipelines.classifier import evidence_of
from fieldfit._pipelines.planning import make_plan
from fieldfit._priors import Prior
from fieldfit._tables.labels import NO_CLASS, no_class_word
from fieldfit._tasks.classification.embedding import embed, embedded, guide_features
from fieldfit._tasks.classification.labels import LabelledImages
from fieldfit._teacher.evidence import TINY, Annotations, Embedded, Evidence
from fieldfit._teacher.posterior import fit_teacher


class Arrays(NamedTuple):
    """The first `adapted` rows are the target, and the others fresh images."""

    images: Embedded
    truth: Tensor
    adapted: int
    originals: Tensor
    evidence: Evidence

    def sides(self) -> tuple[Embedded, Embedded]:
        rows = torch.arange(len(self.truth))
        return self.images.rows(rows[: self.adapted]), self.images.rows(rows[self.adapted :])


def arrays_of(materials: Materials, task: Task, row: Row, seed: int) -> Arrays:
    model, frozen = materials.source_model(task, seed), materials.protocol.frozen(task)
    target = materials.target(task, seed)
    assert isinstance(target, LabelledImages)
    about = [version("fieldfit"), materials.digest(task), task.name, seed, frozen, row.with_source]
    key = weights_digest(model.network, json.dumps([*about, row.settings, target.listing.names]))
    file = (
        materials.cache / "arrays" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.safetensors"
    )
    if not file.exists():
        tensors = _computed(materials, task, row, seed, target)
        with atomic_file(file) as scratch:
            save_file(
                {k: v.clone().contiguous() for k, v in tensors.items() if v is not None}, scratch
            )
    stored = load_file(file)
    examples = (stored["examples"], stored["labels"]) if "examples" in stored else None
    evidence = Evidence(
        examples=examples, names=stored.get("names"), blank=stored["blank"].tolist()
    )
    images = Embedded(stored["source"], stored["refreshed"], stored["own"], stored.get("guide"))
    return Arrays(images, stored["truth"], len(stored["originals"]), stored["originals"], evidence)


def _computed(
    materials: Materials, task: Task, row: Row, seed: int, target: LabelledImages
) -> dict[str, Tensor | None]:
    """By the stages of `adapt` itself."""
    options = AdaptOptions(
        settings=row.settings,
        source=materials.source(task, seed) if row.with_source else None,
        training=TrainingOptions(freeze_backbone=materials.protocol.frozen(task)),
        inference=InferenceOptions(materials.device),
    )
    plan = make_plan(ModelRequest(materials.source_model(task, seed)), target.listing, options)
    model, domain = plan.model, plan.target
    images, originals, refreshed, blank = embed(
        domain, Predicted(model, domain.outputs(model)), plan.guide, plan.split
    )
    parts, truths = [images], [torch.from_numpy(target.labels[domain.cache.places])]
    if (unseen := materials.fresh(task, seed)) is not None:
        fresh = domain.task.read_labelled(model, unseen, plan.split)
        sides = (Predicted(each, fresh.outputs(each)) for each in (model, refreshed.model))
        seen = None if plan.guide is None else guide_features(plan.guide, fresh, model)
        parts.append(embedded(next(sides), next(sides), seen))
        truths.append(fresh.strata())
    evidence, columns = (
        evidence_of(plan, blank),
        zip(Embedded._fields, zip(*parts, strict=True), strict=True),
    )
    return {
        **{name: None if rows[0] is None else torch.cat(rows) for name, rows in columns},
        **dict(zip(("examples", "labels"), evidence.examples or (), strict=False)),
        "truth": torch.cat(truths),
        "originals": originals,
        "names": evidence.names,
        "blank": torch.tensor(evidence.blank, dtype=torch.long),
    }


def teacher_scores(
    arrays: Arrays, model: Model, prior: Prior | None, budget: int
) -> dict[str, Any]:
    """The true labels answer the teacher's questions, one after another."""
    (target, fresh), evidence = arrays.sides(), replace(arrays.evidence, prior=prior)
    teacher = fit_teacher(target, arrays.originals, evidence)
    names = [*model.classes, no_class_word(model.classes)]  # NO_CLASS is -1
    interview = Interview(teacher, model.classes, min(budget, arrays.adapted // 2), measures=False)
    while (place := interview.upcoming()) is not None:
        interview.answer(place, names[arrays.truth[interview.questions[place].index]])
    asked = torch.tensor([question.index for question in interview.questions], dtype=torch.long)
    if len(asked):
        none = arrays.truth[asked] == NO_CLASS
        told = Annotations(asked[~none], arrays.truth[asked[~none]], asked[none])
        teacher = fit_teacher(target, arrays.originals, replace(evidence, annotations=told))
    unseen = [teacher(fresh)] if len(fresh.source) else []
    return _scores(
        teacher.rebalanced(torch.cat([teacher.probabilities, *unseen])), arrays, asked, model
    )


def probe_scores(arrays: Arrays, model: Model, budget: int, seed: int) -> dict[str, Any] | None:
    """From labels of random images. None without a guide."""
    from sklearn.linear_model import LogisticRegression

    if (features := arrays.images.guide) is None:
        return None
    order = torch.from_numpy(np.random.default_rng(seed).permutation(arrays.adapted))
    asked = order[: min(budget, arrays.adapted // 2)]
    taught = asked[arrays.truth[asked] != NO_CLASS]
    if not len(named := arrays.truth[taught].unique()):
        return None
    shares = torch.ones(len(features), 1)
    if len(named) > 1:
        head = LogisticRegression(max_iter=1000).fit(features[taught], arrays.truth[taught])
        shares = torch.from_numpy(head.predict_proba(features)).float()
    return _scores(shares @ one_hot(named, len(model.classes)).float(), arrays, asked, model)


def _scores(probabilities: Tensor, arrays: Arrays, asked: Tensor, model: Model) -> dict[str, Any]:
    rows, cell = torch.arange(len(probabilities)), dict[str, Any](labels=len(asked))
    adapted = rows[: arrays.adapted][~torch.isin(rows[: arrays.adapted], asked)]
    for prefix, ece, own in (
        ("", "ece_own", adapted),
        ("fresh_", "fresh_ece", rows[arrays.adapted :]),
    ):
        if len(own):
            scored = (probabilities[own] + TINY).log(), arrays.truth[own]
            summary = score_rows([scored], model, [Readout()])[0].summary()
            cell |= {prefix + name: summary[name] for name in ("accuracy", "balanced_accuracy")}
            cell[ece] = summary["ece"]
    return cell
