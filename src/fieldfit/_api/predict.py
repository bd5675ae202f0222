"""`fieldfit predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fieldfit._api.options import Running
from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike, check_output_file
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._core.tables import check_replaceable_table, write_table
from fieldfit._core.task import SEGMENTATION, Task
from fieldfit._data.listing import Listing, list_images

if TYPE_CHECKING:
    from pandas import DataFrame

    from fieldfit._models.model import Model


def predict(
    model: Any,
    images: Any,
    *,
    out: PathLike | None = None,
    scores: bool = False,
    uncertainty_maps: bool = False,
    device: str = "auto",
    batch_size: int | None = None,
    test_scales: Sequence[float] = (1.0,),
    test_flip: bool = False,
    arch: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    head: str | None = None,
    trust_pickle: bool = False,
    image_size: int | str | Sequence[int] | None = None,
    resize: str | None = None,
    mean: float | str | Sequence[float] | None = None,
    std: float | str | Sequence[float] | None = None,
    overwrite: bool = False,
) -> "DataFrame":
    """Label images: `path`, `label`, `confidence` and `uncertainty`, written to the CSV `out`.

    With `scores`, the table has `path` and a probability for each class, which `rectify` reads.

    For a segmenter, `out` is a folder that receives a mask for each frame, and with
    `uncertainty_maps` a grey map for each in `uncertainty/`.
    """
    options = PreprocessingOptions(image_size, resize, mean, std)
    request = ModelRequest(model, arch, classes, head, trust_pickle=trust_pickle, options=options)
    running = Running(device, batch_size, test_scales, test_flip)
    listing = list_images(images)

    from fieldfit._api.scene import place_model
    from fieldfit._engine.devices import memory_explained
    from fieldfit._models.loading import load_model

    with memory_explained():
        loaded = load_model(request)
        task = place_model(loaded, running)
        inputs = [model, images, classes]
        if task.name != SEGMENTATION:
            if uncertainty_maps:
                raise InputError("--uncertainty-maps serves segmentation only. Drop it.")
            return _predict_images(loaded, task, listing, out, scores, overwrite, inputs)
        if scores:
            raise InputError("--scores serves classification only. Drop it for a segmenter.")
        if out is None or Path(out).suffix.lower() == ".csv":
            raise InputError("A segmenter gives a mask for each frame. Name a folder as --out.")
        with OutputFolder(out, overwrite=overwrite, inputs=inputs) as folder:
            return _predict_frames(loaded, task, listing, folder, uncertainty_maps)


def _predict_images(
    model: "Model",
    task: Task,
    listing: Listing,
    out: PathLike | None,
    scores: bool,
    overwrite: bool,
    inputs: list[Any],
) -> "DataFrame":
    from fieldfit._api.answering import image_table, score_table
    from fieldfit._api.scene import read_scene
    from fieldfit._engine.job import survey

    if out is not None:
        check_output_file(Path(out), overwrite, inputs)
        if Path(out).suffix.lower() != ".csv":
            raise InputError(f"--out {out} must end in .csv, since a classifier gives a table.")
        if Path(out).exists():
            columns = model.classes if scores else ("label", "confidence", "uncertainty")
            check_replaceable_table(Path(out), columns)
    scene = read_scene(model, task, listing)
    passes = survey(task, scene.forward(model), scene.stream, "Predicting")
    table = (score_table if scores else image_table)(
        model, scene, (outputs.logits for _, outputs in passes)
    )
    if out is not None:
        write_table(table, Path(out))
    return table


def _predict_frames(
    model: "Model", task: Task, listing: Listing, folder: OutputFolder, uncertainty: bool
) -> "DataFrame":
    from fieldfit._api.answering import frame_table
    from fieldfit._api.scene import read_scene

    scene = read_scene(model, task, listing)
    folder.begin()
    table = frame_table(model, scene, folder.staging, uncertainty=uncertainty)
    write_table(table, folder.staging / "predictions.csv")
    folder.commit()
    return table
