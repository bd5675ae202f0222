"""The commands. Each calls the Python function of its name, and prints what came of it.

Their help comes from that function's docstring, by `describe_commands`.
"""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import fieldfit
from fieldfit._cli import flags, json_output, scores_summary, summaries
from fieldfit._cli.flags import DeviceFlags, ImageFlags, ModelFlags, TestingFlags, TrainingFlags

app = App(
    name="fieldfit",
    help="Refit a trained image model to the place where it is deployed.",
    version=lambda: fieldfit.__version__,
    default_parameter=Parameter(negative=()),
)
Require = Annotated[
    Literal["better"] | None, Parameter(help="Exit with status 3 on any other verdict.")
]
Json = Annotated[bool, Parameter(help="Print JSON, with rates as fractions.")]
_Words = Annotated[list[str] | None, Parameter(consume_multiple=True)]


app.register_install_completion_command(help="Make the Tab key complete commands and options.")


def describe_commands() -> None:
    """It imports every function, which only --help should wait for."""
    for name in app:
        if not name.startswith("-") and (command := app[name].default_command):
            command.__doc__ = getattr(fieldfit, name).__doc__


def _status(verdict: str, required: str | None) -> int:
    return 0 if required in (None, verdict) else 3


@app.command(sort_key=0)
def demo(
    *,
    out: str = "fieldfit-demo",
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> None:
    result = fieldfit.demo(out=out, seed=seed, device=device, overwrite=overwrite)
    summaries.demonstrated(result, out)


@app.command(sort_key=1)
def train(
    images: str,
    /,
    *,
    out: str,
    arch: str | None = None,
    classes: str | None = None,
    pretrained: Annotated[bool, Parameter(negative="--no-pretrained")] = True,
    overwrite: bool = False,
    training: TrainingFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
) -> None:
    model = fieldfit.train(**flags.keywords(locals()))
    summaries.trained(model, out)


@app.command(sort_key=2)
def adapt(
    model: str,
    images: str,
    /,
    *,
    out: str,
    method: str | None = None,
    settings: Annotated[list[str] | None, Parameter(name="--set")] = None,
    prior: str | None = None,
    tolerance: float = 0.1,
    guide: str | None = None,
    describe: str | None = None,
    source: str | None = None,
    labels: list[str] | None = None,
    interactive: bool = False,
    budget: int = 50,
    only_classes: str | None = None,
    add_classes: str | None = None,
    student: str = "same",
    train: str = "auto",
    calibrate: Annotated[bool | None, Parameter(negative="--no-calibrate")] = None,
    cache: Annotated[bool, Parameter(negative="--no-cache")] = True,
    json: Json = False,
    require: Require = None,
    overwrite: bool = False,
    training: TrainingFlags | None = None,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
    testing: TestingFlags | None = None,
) -> int:
    keywords = flags.keywords(locals(), "json", "require", "settings")
    keywords["settings"] = flags.settings(settings)
    run = fieldfit.adapt(**keywords)
    if json:
        json_output.adapted(run, out)
    else:
        summaries.adapted(run, out, keywords)
    return _status(run.verdict, require)


@app.command(sort_key=3)
def predict(
    model: str,
    images: str,
    /,
    *,
    out: str,
    scores: bool = False,
    uncertainty_maps: bool = False,
    min_confidence: float | None = None,
    threshold: list[str] | None = None,
    json: Json = False,
    overwrite: bool = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
    testing: TestingFlags | None = None,
) -> None:
    table = fieldfit.predict(**flags.keywords(locals(), "json"))
    if json:
        json_output.predicted(table, out, scores)
    elif scores:
        summaries.scored(table, out)
    else:
        summaries.predicted(table, flags.model_words(model, images, own, preprocessing), out)


@app.command(sort_key=4)
def sample(
    model: str,
    images: str,
    /,
    *,
    out: str,
    count: int | None = None,
    more_of: str | None = None,
    overwrite: bool = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
) -> None:
    table = fieldfit.sample(**flags.keywords(locals()))
    summaries.sampled(table, flags.model_words(model, images, own, preprocessing), out)


@app.command(sort_key=5)
def evaluate(
    model: str,
    images: str,
    /,
    *,
    labels: list[str] | None = None,
    against: str | None = None,
    precision: float | None = None,
    recall: list[str] | None = None,
    require: list[str] | None = None,
    certainty: float = 0.95,
    json: Json = False,
    report: str | None = None,
    overwrite: bool = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
    testing: TestingFlags | None = None,
) -> int:
    scores = fieldfit.evaluate(**flags.keywords(locals(), "json"))
    if json:
        json_output.show(scores)
    else:
        scores_summary.evaluated(scores, model, against)
    return 0 if scores.get("met", True) else 3


@app.command(sort_key=6)
def check(
    run: str,
    labels: str,
    /,
    *,
    more: int | None = None,
    images: str | None = None,
    json: Json = False,
    require: Require = None,
) -> int:
    result = fieldfit.check(run, labels, more=more, images=images)
    if json:
        json_output.show(result)
    else:
        summaries.checked(result, run)
    return _status(result["verdict"], require)


@app.command(sort_key=7)
def drift(
    model: str,
    images: str,
    /,
    *,
    reference: str | None = None,
    guide: str | None = None,
    json: Json = False,
    require: Annotated[
        Literal["same"] | None, Parameter(help="Exit with status 3 if the images have drifted.")
    ] = None,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
) -> int:
    result = fieldfit.drift(**flags.keywords(locals(), "json", "require"))
    if json:
        json_output.show(result)
    else:
        summaries.drifted(result, flags.model_words(model, images, own, preprocessing))
    return _status("drifted" if result["drifted"] else "same", require)


@app.command(sort_key=8)
def rectify(
    scores: str,
    /,
    *,
    prior: str,
    tolerance: float = 0.1,
    out: str | None = None,
    overwrite: bool = False,
) -> None:
    table = fieldfit.rectify(scores, prior, tolerance=tolerance, out=out, overwrite=overwrite)
    summaries.rectified(table, out)


@app.command(sort_key=9)
def export(
    model: str,
    /,
    *,
    onnx: str,
    overwrite: bool = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
) -> None:
    fieldfit.export(**flags.keywords(locals()))
    print(f"Wrote {onnx}, and checked it against onnxruntime.")


@app.command(sort_key=10)
def bench(
    suite: str,
    /,
    *,
    data: str,
    out: str,
    tasks: _Words = None,
    methods: _Words = None,
    priors: _Words = None,
    labels: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    seeds: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (0, 1, 2),
    ablations: bool = False,
    sweeps: bool = False,
    arch: str | None = None,
    freeze_backbone: bool = False,
    own_schedule: bool = False,
    source_epochs: int | None = None,
    epochs: int | None = None,
    cache: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> None:
    fieldfit.bench(**locals())
    print(Path(out, "results.md").read_text(encoding="utf-8"), end="")
