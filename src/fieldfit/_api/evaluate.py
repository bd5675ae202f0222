"""`fieldfit evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fieldfit._api.options import Running
from fieldfit._core.files import PathLike, check_output_file
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.preprocessing import PreprocessingOptions
from fieldfit._core.task import SEGMENTATION
from fieldfit._data.labelled import list_with_truth
from fieldfit._data.listing import list_images
from fieldfit._report.marker import check_replaceable_report


def evaluate(
    model: Any,
    images: Any,
    *,
    report: PathLike | None = None,
    overwrite: bool = False,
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
) -> dict[str, Any]:
    """Score a model on labelled images. Rates are fractions.

    Gives `n`, `accuracy`, `balanced_accuracy`, `ece`, `nll`, `brier`, `by_class` and `coverage`;
    for a segmenter also `miou` and `iou`, and `n` counts pixels. `report` names an HTML page to
    write, with the reliability curve and the confusion matrix.
    """
    options = PreprocessingOptions(image_size, resize, mean, std)
    request = ModelRequest(model, arch, classes, head, trust_pickle=trust_pickle, options=options)
    running = Running(device, batch_size, test_scales, test_flip)
    listing = list_images(images)
    if report is not None:
        check_output_file(Path(report), overwrite, [model, images, classes])
        if Path(report).exists():
            check_replaceable_report(Path(report))

    from fieldfit._api.scene import make_scene, place_model, read_truth
    from fieldfit._api.scoring import score
    from fieldfit._engine.devices import memory_explained
    from fieldfit._models.loading import load_model

    with memory_explained():
        loaded = load_model(request)
        task = place_model(loaded, running)
        cache, truth = read_truth(loaded, list_with_truth(images, task.name, loaded.classes, "val"))
        card = score(loaded, make_scene(loaded, task, cache), truth)
    scores = card.summary(task.name == SEGMENTATION)
    if report is not None:
        from fieldfit._api.reporting import write_score_report

        names = {"model_name": request.name, "images_name": listing.where}
        write_score_report(Path(report), card=card, scores=scores, **names)
    return scores
