"""`fieldfit.demo`, which calls the other functions as a user would."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fieldfit._api.keywords import repeating_command
from fieldfit._api.measuring import evaluate
from fieldfit._api.training import adapt, train
from fieldfit._core.files import PathLike
from fieldfit._core.options import AdaptOptions, InferenceOptions, ModelRequest, TrainingOptions
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._data.listing import list_images

if TYPE_CHECKING:
    from fieldfit._runs.run import Run


class Demo(NamedTuple):
    """Accuracy on the target before and after, as fractions, and the run.

    `mistakes` counts the wrong predictions without and with 50 labels, on the other images.
    """

    before: float
    after: float
    run: "Run"
    mistakes: tuple[int, int]


def demo(
    *, out: PathLike = "fieldfit-demo", seed: int = 0, device: str = "auto", overwrite: bool = False
) -> Demo:
    """Train on digits, then adapt to a simulated worse camera. Needs no download.

    Args:
        out: The run folder, which also receives the images, the source model, and a second run with
            50 labels.
        seed: The seed of training.
        device: auto, cpu, cuda, cuda:1 or mps.
        overwrite: Replace what fieldfit wrote there before.

    Returns:
        The accuracy `before` and `after`, the `run`, and its `mistakes` without and with labels.
    """
    command = repeating_command(demo, locals())
    training, inference = TrainingOptions(seed=seed), InferenceOptions(device)
    with OutputFolder(out, overwrite=overwrite) as folder:
        from fieldfit._data.demo_digits import write_demo_images
        from fieldfit._engine.devices import choose_device
        from fieldfit._pipelines import adapt as pipeline
        from fieldfit._runs.run import asked_paths

        choose_device(device)
        folder.begin()
        write_demo_images(folder.staging / "images")
        folder.commit()
        source, target = folder.path / "images/source", folder.path / "images/target"
        model = folder.path / "source-model"
        log.info("Training on clean handwritten digits.")
        train(source, out=model, arch="lenet", seed=seed, device=device, overwrite=True)
        log.info("Adapting to other digits, through a simulated worse camera. No label is read.")
        options = AdaptOptions(command=command, training=training, inference=inference)
        run = pipeline.adapt(ModelRequest(model), list_images(target), options, folder)
    before, after = (evaluate(m, target, device=device)["accuracy"] for m in (model, run.model))

    log.info("Adapting again, with the data set's labels for the 50 images in to-label.csv.")
    labels = {path: Path(path).parent.name for path in asked_paths(run)}
    shared: dict[str, Any] = {"seed": seed, "device": device, "overwrite": True}
    taught = adapt(model, target, out=folder.path / "with-labels", labels=labels, **shared)
    return Demo(before, after, run, (_mistakes(run, labels), _mistakes(taught, labels)))


def _mistakes(run: "Run", labelled: Mapping[str, str]) -> int:
    rows = zip(run.predictions["path"], run.predictions["label"], strict=True)
    return sum(Path(path).parent.name != label for path, label in rows if path not in labelled)
