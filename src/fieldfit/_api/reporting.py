"""Gathering the plain values that the report's pages are made from."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame

from fieldfit._api.answering import Answered
from fieldfit._api.scene import Scene, listing_order
from fieldfit._confidence.metrics import Scorecard
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.decoding import opened
from fieldfit._data.masks import palette
from fieldfit._models.model import Model
from fieldfit._priors import Prior
from fieldfit._report.facts import Images, Maps, Masks, RunFacts, Said
from fieldfit._report.run_page import write_run_page
from fieldfit._report.score_page import write_score_page

_MAP_FOLDERS = ("source-masks", "masks", "uncertainty")


def write_run_report(
    file: Path,
    *,
    model: Model,
    scene: Scene,
    table: DataFrame,
    record: dict[str, Any],
    prior: Prior | None,
    before: Answered,
    after: Answered,
) -> None:
    """`table` is predictions.csv and `record` is run.json. A segmenter's maps lie beside `file`."""
    rows = table.iloc[np.argsort(listing_order(scene.cache))]  # into the cache's order
    images = Images(scene.cache.names, rows["uncertainty"].to_numpy(), scene.cache.__getitem__)
    masks = None
    if scene.task.name == SEGMENTATION:
        maps = partial(_read_maps, file.parent, rows["mask"].tolist())
        masks = Masks(rows["changed"].to_numpy(), maps, palette(len(model.classes)))
    facts = RunFacts(model.classes, record, _plain(before), _plain(after), images, prior, masks)
    write_run_page(file, facts)


def write_score_report(
    file: Path, *, card: Scorecard, scores: dict[str, Any], model_name: str, images_name: str
) -> None:
    write_score_page(
        file,
        scores=scores,
        classes=card.classes,
        confusion=card.confusion,
        reliability=card.reliability(),
        model_name=model_name,
        images_name=images_name,
    )


def _plain(answered: Answered) -> Said:
    features = None if answered.features is None else answered.features.float().numpy(force=True)
    labels, confidence = answered.labels.long(), answered.confidence.float()
    return Said(labels.numpy(force=True), confidence.numpy(force=True), features)


def _read_maps(run: Path, names: list[str], index: int) -> Maps:
    def read(folder: str) -> np.ndarray:
        with opened(run / folder / names[index]) as image:
            return np.asarray(image)

    return Maps(*map(read, _MAP_FOLDERS))
