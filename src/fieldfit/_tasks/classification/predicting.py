"""A classifier's tables and scores. Images pass through once, and none is kept."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from pandas import DataFrame
from torch import Tensor

from fieldfit._assess.abstention import chance_of_no_class
from fieldfit._assess.confidence import TopClass, by_thresholds
from fieldfit._assess.verdict import Predicted
from fieldfit._core.contracts import Outputs
from fieldfit._core.errors import InputError
from fieldfit._core.files import check_output_file
from fieldfit._core.options import PredictOptions
from fieldfit._data.augment import centre_crop
from fieldfit._data.fitting import fit_image
from fieldfit._data.listing import Listing
from fieldfit._data.reading import ReadImage, Reading
from fieldfit._data.streams import to_pixels
from fieldfit._engine.inference import check_finite
from fieldfit._models.model import Model, device_of, readout_of
from fieldfit._tables import check_replaceable_table, write_table
from fieldfit._tables.class_rates import class_index
from fieldfit._tasks.base import DECIMALS

_COLUMNS = ("label", "confidence", "uncertainty")


@torch.no_grad()
def streamed_outputs(
    model: Model, listing: Listing, batch_size: int, title: str = "Predicting"
) -> Iterator[tuple[list[ReadImage], Outputs]]:
    model.network.eval()
    images = Reading(listing, model.preprocessing, fit_image).images(title)
    while batch := list(islice(images, batch_size)):
        pixels = to_pixels(np.stack([image.pixels for image in batch]), device_of(model))
        logits, features = model(centre_crop(pixels, model.preprocessing))
        check_finite(logits := logits.cpu())
        yield batch, Outputs(logits, None if features is None else features.cpu())


def measured(
    model: Model, listing: Listing, batch_size: int, measure: Callable[[Outputs], Tensor]
) -> tuple[list[str], Tensor]:
    """The readable images' names in the listing's order, each with a row made from its outputs."""
    rows, read = None, torch.zeros(len(listing.names), dtype=torch.bool)
    for batch, outputs in streamed_outputs(model, listing, batch_size):
        values, places = measure(outputs), [image.place for image in batch]
        # One block, since many small ones would pin the freed memory between them.
        rows = torch.empty(len(read), values.shape[1]) if rows is None else rows
        rows[places], read[places] = values, True
    assert rows is not None
    return [listing.names[place] for place in read.nonzero()[:, 0].tolist()], rows[read]


def predict_images(
    model: Model, listing: Listing, batch_size: int, options: PredictOptions
) -> DataFrame:
    _check_destination(model, options)
    readout, offset = readout_of(model), options.no_class
    limits = {class_index(k, model.classes, "threshold"): p for k, p in options.thresholds.items()}

    def columns(outputs: Outputs) -> Tensor:
        if options.scores:
            return readout.log_probabilities(outputs.logits).exp()
        top = by_thresholds(outputs.logits, readout, limits)
        return torch.stack([*top, chance_of_no_class(Predicted(model, outputs), offset)], 1)

    names, rows = measured(model, listing, batch_size, columns)
    if options.scores:
        table = DataFrame(rows.double().numpy().round(DECIMALS), columns=list(model.classes))
        table.insert(0, "path", names, allow_duplicates=True)
    else:
        table = label_table(model, names, TopClass(rows[:, 0].long(), rows[:, 1], rows[:, 2]))
        table["unknown"] = (
            rows[:, 3].double().numpy().round(DECIMALS) if offset or readout.energy else np.nan
        )
    if options.min_confidence is not None:
        chosen = table["label"].isin([model.classes[k] for k in limits])
        table.loc[(table["confidence"] < options.min_confidence) & ~chosen, "label"] = ""
    if options.out is not None:
        write_table(table, Path(options.out))
    return table


def label_table(model: Model, names: Sequence[str], top: TopClass) -> DataFrame:
    labels = np.array(model.classes, object)[top.labels.numpy()]
    columns = labels, top.confidence.double().numpy(), top.uncertainty.double().numpy()
    return DataFrame({"path": names, **dict(zip(_COLUMNS, columns, strict=True))}).round(DECIMALS)


def _check_destination(model: Model, options: PredictOptions) -> None:
    if options.out is not None:
        check_output_file(out := Path(options.out), options.overwrite, options.inputs)
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out} must end in .csv, since a classifier gives a table.")
        own = [model.classes] if options.scores else [(*_COLUMNS, "unknown"), _COLUMNS]
        check_replaceable_table(out, *own)
