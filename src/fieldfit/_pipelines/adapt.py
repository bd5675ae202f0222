"""The work of `adapt`: check and read the input, train, assess the result, and write the run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any

from pandas import DataFrame

from fieldfit._assess.abstention import chance_of_no_class
from fieldfit._assess.verdict import LabelFindings, Predicted
from fieldfit._check.sample import changed_among, draw_check_sample
from fieldfit._core.contracts import KnownLabels
from fieldfit._core.errors import InputError
from fieldfit._core.files import write_json
from fieldfit._core.options import GUIDE, AdaptOptions, ModelRequest
from fieldfit._core.output_folder import ANSWERS, OutputFolder
from fieldfit._core.progress import log
from fieldfit._core.task import CLASSIFICATION, SEGMENTATION
from fieldfit._data.cache import ImageCache
from fieldfit._data.listing import Listing
from fieldfit._engine.devices import explaining_memory_errors
from fieldfit._engine.history import Diverged
from fieldfit._engine.ranks import leave_group, rank
from fieldfit._models.model import readout_of, weights_digest, with_folder, with_history
from fieldfit._models.storage import save_model
from fieldfit._pipelines.asking.loop import with_answers
from fieldfit._pipelines.asking.measured import (
    MEASURED_FILE,
    in_the_light_of,
    measured_labels,
    measurement,
)
from fieldfit._pipelines.classifier import adapt_classifier
from fieldfit._pipelines.concluding import Attempt, Result, conclude
from fieldfit._pipelines.continuing import continuation_of
from fieldfit._pipelines.planning import Plan, make_plan
from fieldfit._pipelines.preparing import begin
from fieldfit._pipelines.segmenters.choosing import adapt_segmenter
from fieldfit._runs.history import write_history
from fieldfit._runs.record import RunRecord, as_json, versions
from fieldfit._runs.run import Run, read_run
from fieldfit._runs.summary import write_summary
from fieldfit._tables import write_table
from fieldfit._tasks.base import DECIMALS, LABELS_FILE, LabelRequest
from fieldfit._tasks.classification.embedding import blank_frames

_PIPELINES = {CLASSIFICATION: adapt_classifier, SEGMENTATION: adapt_segmenter}


@explaining_memory_errors()
def adapt(
    request: ModelRequest, images: Listing, options: AdaptOptions, folder: OutputFolder | None
) -> Run:
    """Without a `folder`, nothing is written."""
    plan = make_plan(request, images, options)
    if options.asks and rank().total > 1:
        raise InputError("--interactive runs in one process. Run it without torchrun.")
    if folder is not None and not begin(folder, _identity(plan, request)):
        return read_run(folder.path, plan.model.network)
    before = Predicted(plan.model, plan.target.outputs(plan.model))
    with with_answers(plan, request, before, folder) as plan:
        return _adapted(plan, before, folder)


def _adapted(plan: Plan, before: Predicted, folder: OutputFolder | None) -> Run:
    continuation = continuation_of(plan, before.outputs)
    try:
        # Answers may change before the next try, so their training is not resumed.
        checkpoint = folder.checkpoint if folder and not plan.options.asks else None
        attempt = _PIPELINES[plan.model.task](plan, before, continuation, checkpoint)
    except Diverged:
        if folder is not None:
            folder.discard()  # a resumed run would diverge again
        raise
    result = conclude(plan, attempt, continuation)
    result = in_the_light_of(result, measured := measurement(plan, result))
    table = None if plan.target is plan.whole else _whole_table(plan, result)
    leave_group()
    rows = plan.target.run_table(before, result.after, folder.staging if folder else None)
    if result.unknown is not None:
        unknown = result.unknown.score[plan.target.cache.listing_order()]
        rows["unknown"] = unknown.double().numpy().round(DECIMALS)
    table = rows if table is None else table
    if folder is not None:
        _write(folder.staging, plan, result, attempt, table, rows, measured)
        folder.commit(precious=[LABELS_FILE, MEASURED_FILE])  # which may have no other copy
        if plan.options.asks:
            (folder.path / ANSWERS).unlink(missing_ok=True)
    path = folder.path if folder else None
    model = with_history(with_folder(result.after.model, path and path / "model"), result.lessons)
    found: dict[str, Any] = {"estimate": attempt.estimate, "next_steps": attempt.next_steps}
    found["measured"] = measured
    return Run(path, model, table, **asdict(result.verdict), _to_label=result.to_label, **found)


def _whole_table(plan: Plan, result: Result) -> DataFrame:
    """Beyond the sample, `unknown` is what the model itself has learnt to say."""
    cache, sample = plan.whole.cache, plan.target.cache
    before = Predicted(plan.model, plan.whole.outputs(plan.model))
    after = before._replace(model=result.after.model)
    if result.after.outputs is not result.before.outputs:
        after = after._replace(outputs=plan.whole.outputs(after.model))
    unknown, indices = (
        chance_of_no_class(after, result.lessons.no_class),
        {place: i for i, place in enumerate(cache.places)},
    )
    labelled = [] if plan.known is None else plan.known.indices.tolist()
    if set(result.blank).isdisjoint(labelled):  # or else blank frames are a class here
        unknown[blank_frames(cache, before)] = 1
    assert result.unknown is not None
    unknown[[indices[place] for place in sample.places]] = result.unknown.score
    table = plan.whole.run_table(before, after, None)
    return table.assign(unknown=unknown[cache.listing_order()].double().numpy().round(DECIMALS))


def _identity(plan: Plan, request: ModelRequest) -> dict[str, Any]:
    """All that a resumed run must share with its first part."""
    model = weights_digest(plan.model.network, json.dumps(plan.model.classes))
    inputs: dict[str, Any] = {"set of images": plan.whole.cache.digest, "model": model}
    if request.channel_order is not None:
        inputs["channel order"] = request.channel_order
    if plan.descriptions:
        inputs["set of descriptions"] = plan.descriptions
    if plan.source is not None:
        inputs["source set"] = plan.source.cache.digest + plan.source.labels_digest
    if plan.known is not None:
        digest = hashlib.sha256(repr([column.tolist() for column in plan.known[:3]]).encode())
        if (masks := plan.known.masks) is not None:
            for index in plan.known.indices.tolist():
                digest.update(masks[index].tobytes())
        inputs["set of labels"] = digest.hexdigest()
    if plan.options.asks:
        inputs["budget"] = plan.options.budget
    return plan.settings.to_json(flat=True) | inputs


def _write(
    folder: Path,
    plan: Plan,
    result: Result,
    attempt: Attempt,
    table: DataFrame,
    rows: DataFrame,
    measured: dict[str, Any] | None,
) -> None:
    """`table` has all images, and `rows` those that the run learnt from."""
    model, cache, known = result.after.model, plan.target.cache, plan.known
    save_model(model, folder / "model")
    write_history(folder / "model", result.lessons)
    with _optional("The summary for drift"):
        # A whole pass through the guide would add a third to the run.
        reach = 1 / 3 if plan.options.student == GUIDE else 1
        write_summary(
            folder / "model", model, plan.target, result.after.outputs, reach, attempt.guided
        )
    write_table(table, folder / "predictions.csv")
    taught, labels = [plan.images.names[place] for place in plan.taught_earlier], None
    if known is not None:
        plan.target.store_labels(folder, model, known)
        taught = sorted({*taught, *(cache.names[i] for i in [*known.indices, *known.ood])})
        labels = _labels_record(known, result.on_labels, cache, model.classes)
    if plan.withheld:
        write_table(measured_labels(plan), folder / MEASURED_FILE)
    to_check, design = draw_check_sample(table, model.task, plan.options.training.seed, taught)
    write_table(to_check, folder / "to-check.csv")
    record = RunRecord(
        task=model.task,
        about=as_json({"model": plan.name, "images": plan.images.where, "date": date.today()}),
        **asdict(result.verdict),
        calibrated=readout_of(model).calibrated,
        command=plan.options.command,
        settings=plan.settings,
        choices=result.choices,
        versions=versions(),
        history=attempt.history,
        skipped=cache.skipped_json(),
        check=design,
        labels=labels,
        estimate=attempt.estimate,
        measured=measured,
        next_steps=attempt.next_steps,
    ).to_json()
    write_json(folder / "run.json", record)
    write_table(DataFrame({"path": result.to_label, "label": ""}), folder / "to-label.csv")
    with _optional("The files for labelling"):
        asked = LabelRequest(
            plan.images,
            result.to_label,
            changed_among(to_check, table),
            plan.descriptions,
            plan.examples,
        )
        plan.target.write_labelling_files(folder, model, asked)
    with _optional("The report"):
        from fieldfit._pipelines.run_report import write_run_report

        write_run_report(folder, plan.target, result, rows, record, plan.prior, table)


def _labels_record(
    known: KnownLabels, found: LabelFindings | None, cache: ImageCache, classes: Sequence[str]
) -> dict[str, Any]:
    """The part of run.json that is about the labels."""
    record: dict[str, Any] = {"used": len(known.indices), "none": len(known.ood)}
    if found is not None:
        names = cache.shown_names
        given = dict(zip(known.indices.tolist(), known.labels.tolist(), strict=True))
        record["left_out"] = found.test._asdict()
        record["doubted"] = [
            {"path": names[index], "label": classes[given[index]], "likelier": classes[other]}
            for index, other in found.doubted
        ]
    return record


@contextmanager
def _optional(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever the cause, a page must not cost the model
        log.warning("%s could not be made (%r). The rest of the run is whole.", what, error)
