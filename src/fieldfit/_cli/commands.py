"""The commands. Each calls the Python function of its name, and prints what came of it."""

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
Overwrite = Annotated[bool, Parameter(help="Replace what fieldfit wrote there before.")]
Require = Annotated[
    Literal["better"] | None, Parameter(help="Exit with status 3 on any other verdict.")
]
ModelPath = Annotated[
    str, Parameter(help="A model folder, a run, a timm or transformers folder or name, or weights.")
]
Json = Annotated[bool, Parameter(help="Print JSON, with rates as fractions.")]
_Words = Annotated[list[str] | None, Parameter(consume_multiple=True)]


app.register_install_completion_command(help="Make the Tab key complete commands and options.")


def _status(verdict: str, required: str | None) -> int:
    return 0 if required in (None, verdict) else 3


@app.command(sort_key=0)
def demo(
    *, out: str = "fieldfit-demo", seed: int = 0, device: str = "auto", overwrite: Overwrite = False
) -> None:
    """Train on digits, then adapt to a simulated worse camera. Needs no download.

    Args:
        out: The run folder, which also receives the images and the source model.
    """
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
    overwrite: Overwrite = False,
    training: TrainingFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
) -> None:
    """Train a source model on labelled images.

    Args:
        images: Class folders, a list of `path label` lines, or a folder with images/ and masks/.
        out: The model folder to write.
        arch: lenet, dtn, hybrid, a timm or transformers name, fpn or deeplabv2.
            Default: resnet18.a1_in1k, or fpn for masks.
        classes: A file of class names, one a line.
        pretrained: Start the backbone from its published weights.
    """
    model = fieldfit.train(**flags.keywords(locals()))
    summaries.trained(model, out)


@app.command(sort_key=2)
def adapt(
    model: ModelPath,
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
    overwrite: Overwrite = False,
    training: TrainingFlags | None = None,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
    testing: TestingFlags | None = None,
) -> int:
    """Adapt a model to new images, with or without a few labels.

    Args:
        images: A folder, searched recursively, or a list file. No label is read from it.
        out: The run folder to write.
        method: auto, es, eks, shot, kshot, transda, e-transda, teacher, bn, cbst, crst, cbst-ebm,
            crst-ebm, or module:function. Default: auto; with --source, cbst-ebm for a segmenter.
        settings: A setting of the method, as gamma=0.2. May be repeated.
        prior: A table of how common the classes are.
        tolerance: The relative margin on each share of the prior.
        guide: A pretrained model that helps auto to label, or none, which downloads nothing.
            Default: facebook/dinov2-small. google/siglip-base-patch16-224 also reads the classes'
            names.
        describe: A table with class and description, for a guide that reads text.
        source: The labelled source images, one folder for each class. auto learns the classes
            from up to 100 of each, and cbst and crst train on all.
        labels: A table with path and label for some of the images, such as a run's to-label.csv,
            filled in. For a segmenter, a folder of masks, or an export of CVAT or Label Studio.
            May be repeated.
        interactive: Open a page that asks for labels one after another, then train.
        budget: The most labels that --interactive asks for.
        only_classes: The classes that this site can show, as a file or as NAME,NAME. The adapted
            model has these outputs alone.
        add_classes: Classes that the model lacks and that --labels teach it, as a file or as
            NAME,NAME. They follow its own outputs.
        student: The network to return: same (your own), guide (the guide with a linear head), or
            an architecture, as for train --arch.
        train: head (as --freeze-backbone), last (the last stage too), all, or auto, which chooses
            by the model and the hardware.
        calibrate: Calibrate the confidences. Default: on, unless --method names another method.
        cache: Keep the images' features in your cache folder, so that later runs are quick.
    """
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
    model: ModelPath,
    images: str,
    /,
    *,
    out: str,
    scores: bool = False,
    uncertainty_maps: bool = False,
    min_confidence: float | None = None,
    threshold: list[str] | None = None,
    json: Json = False,
    overwrite: Overwrite = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
    testing: TestingFlags | None = None,
) -> None:
    """Label images.

    Args:
        images: A folder, searched recursively, or a list file.
        out: The CSV file to write, or for a segmenter the folder of masks.
        scores: Write a probability for each class, which rectify reads.
        uncertainty_maps: For a segmenter, also write a grey map for each frame in uncertainty/.
        min_confidence: From 0 to 1. Under it, the label is left empty, or a pixel is 255.
        threshold: CLASS=P. The label is CLASS just where its probability reaches P. May be
            repeated.
    """
    table = fieldfit.predict(**flags.keywords(locals(), "json"))
    if json:
        json_output.predicted(table, out, scores)
    elif scores:
        summaries.scored(table, out)
    else:
        summaries.predicted(table, flags.model_words(model, images, own, preprocessing), out)


@app.command(sort_key=4)
def sample(
    model: ModelPath,
    images: str,
    /,
    *,
    out: str,
    count: int = 200,
    more_of: str | None = None,
    overwrite: Overwrite = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
) -> None:
    """Draw a random sheet of a site's images to label, from which evaluate measures any model.

    Args:
        images: A folder, searched recursively, or a list file.
        out: The folder to write, with sample.csv and label.html.
        count: The number of images. A larger one extends the same sheet.
        more_of: A rare class to draw more of. evaluate corrects for that.
    """
    table = fieldfit.sample(**flags.keywords(locals()))
    summaries.sampled(table, flags.model_words(model, images, own, preprocessing), out)


@app.command(sort_key=5)
def evaluate(
    model: ModelPath,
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
    overwrite: Overwrite = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
    running: DeviceFlags | None = None,
    testing: TestingFlags | None = None,
) -> int:
    """Score a model on labelled images.

    Args:
        images: Class folders, a list of `path label` lines, or a folder with images/ and masks/.
            With --labels, any folder or list.
        labels: The sheet from sample, filled in. Only its images are scored. May be repeated.
        against: Another model or run, to compare with on the same images.
        precision: Find the --min-confidence from which this share of labels is right, as 0.95.
        recall: CLASS=R. Find the --threshold that catches this share of CLASS. May be repeated.
        require: accuracy=A, or CLASS=R for its recall. Exit with status 3 unless the interval's
            lower end reaches it. May be repeated.
        certainty: The chance with which a threshold keeps its promise.
        report: An HTML page to write, with the mistakes and the confusion matrix.
    """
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
    """Say whether a run helped, from a few labels that you give.

    Args:
        run: The run folder.
        labels: Its to-check.csv, filled in, or for a segmenter the masks of those frames.
        more: Write a new table and its page, with this many further images to label.
        images: The run's images, for that page. Default: where the run found them.
    """
    result = fieldfit.check(run, labels, more=more, images=images)
    if json:
        json_output.show(result)
    else:
        summaries.checked(result, run)
    return _status(result["verdict"], require)


@app.command(sort_key=7)
def drift(
    model: ModelPath,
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
    """Say whether new images differ from those that a model was made for. Needs no labels.

    Args:
        images: A folder, searched recursively, or a list file.
        reference: The earlier images. A run, and a model from train, remember their own.
        guide: The pretrained model that notices new kinds of object, or none. Default: the run's,
            or that of adapt.
    """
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
    overwrite: Overwrite = False,
) -> None:
    """Choose the labels that best fit any classifier's scores and meet a prior.

    Args:
        scores: A table with an id column, then one column of probabilities for each class.
        prior: A table of how common the classes are.
        tolerance: The relative margin on each share of the prior.
        out: The CSV file to write. Default: standard output.
    """
    table = fieldfit.rectify(scores, prior, tolerance=tolerance, out=out, overwrite=overwrite)
    summaries.rectified(table, out)


@app.command(sort_key=9)
def export(
    model: ModelPath,
    /,
    *,
    onnx: str,
    overwrite: Overwrite = False,
    own: ModelFlags | None = None,
    preprocessing: ImageFlags | None = None,
) -> None:
    """Write a model as ONNX, with its class names and preprocessing.

    Args:
        onnx: The file to write.
    """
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
    """Run a paper's table, or one of your own data. Repeat the command to resume or extend it.

    Args:
        suite: office31, office31-open, office-home, domainnet40, digits, pacs, camvid,
            gta5-cityscapes, stress, or field, which takes any folders NAME/source and NAME/target.
        data: The data set's folder, or one above it.
        out: The folder for the tables, the plots and the finished cells.
        tasks: Some of the suite's tasks, as A-W D-A. Default: all.
        methods: Names or module:function, each with any settings, as shot es,gamma=0.5.
            Also auto,train=last, auto,student=guide, auto+source, and auto-teacher for the teacher
            alone.
        priors: Oracle priors: none, BR, or UB and a σ, as UB0 UB0.1.
        labels: Budgets of labels, as 10 25 50 100. The true labels stand in for a user's.
        seeds: Each seed trains its own source model.
        ablations: Add es and eks without IM, and with IM(p).
        sweeps: Add es over γ, and kshot and eks over σ.
        arch: The backbone. Default: the paper's.
        freeze_backbone: Compute features once and train the rest on them.
        own_schedule: Take fieldfit's preprocessing, optimiser and epochs, not the paper's.
        source_epochs: Epochs of source training.
        epochs: Epochs of adaptation.
        cache: A folder for source models and features, which tables may share. Default: OUT/cache.
        device: cpu, cuda, cuda:1 or mps.
        overwrite: Measure the chosen cells again.
    """
    fieldfit.bench(**locals())
    print(Path(out, "results.md").read_text(encoding="utf-8"), end="")
