"""`fieldfit demo`."""

from typing import TYPE_CHECKING, NamedTuple

from fieldfit._api.adapt import AdaptRequest
from fieldfit._api.command_line import repeating_command
from fieldfit._api.evaluate import evaluate
from fieldfit._api.options import Running, Training
from fieldfit._api.train import train
from fieldfit._core.files import PathLike
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.output_folder import OutputFolder
from fieldfit._core.progress import log
from fieldfit._data.listing import list_images

if TYPE_CHECKING:
    from fieldfit._api.run import Run


class Demo(NamedTuple):
    """Accuracy on the target before and after, as fractions, and the run."""

    before: float
    after: float
    run: "Run"


def demo(
    *, out: PathLike = "fieldfit-demo", seed: int = 0, device: str = "auto", overwrite: bool = False
) -> Demo:
    """Train on scikit-learn's digits, and adapt to others seen through a simulated worse camera.

    `out` becomes a run folder that also holds `source-model/`, `images/source/` and
    `images/target/`.
    """
    command = repeating_command(demo, locals())
    training, running = Training(seed=seed), Running(device)
    with OutputFolder(out, overwrite=overwrite) as folder:
        from fieldfit._api.adapting import adapt_into
        from fieldfit._data.demo_digits import write_demo_images
        from fieldfit._engine.devices import choose_device

        choose_device(device)
        folder.begin()
        write_demo_images(folder.staging / "images")
        folder.commit()
        source, target = folder.path / "images/source", folder.path / "images/target"
        model = folder.path / "source-model"
        log.info("Training on clean handwritten digits.")
        train(source, out=model, arch="lenet", seed=seed, device=device, overwrite=True)
        log.info("Adapting to other digits, through a simulated worse camera. No label is read.")
        request = AdaptRequest(
            ModelRequest(model),
            list_images(target),
            command=command,
            training=training,
            running=running,
        )
        run = adapt_into(folder, request)
    before, after = (evaluate(m, target, device=device)["accuracy"] for m in (model, run.model))
    return Demo(before, after, run)
