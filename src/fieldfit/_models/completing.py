"""From a network as it was found to a `Model` that is known to run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from fieldfit._core.errors import InputError
from fieldfit._core.model_request import ModelRequest
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._core.progress import log
from fieldfit._core.task import CLASSIFICATION, IGNORED, SEGMENTATION
from fieldfit._models.class_names import settle_names
from fieldfit._models.formats.found import Found, with_channels
from fieldfit._models.heads import Ending
from fieldfit._models.model import Model
from fieldfit._models.probing import Anatomy, noise, probe, side_multiple


def complete(found: Found, request: ModelRequest, given: Sequence[str] | None) -> Model:
    where, options = request.name, request.options
    network = found.network.cpu().float().eval().requires_grad_(True)
    anatomy, own = _first_that_runs(found, request, given)
    if anatomy.task == SEGMENTATION:
        if anatomy.width > IGNORED:
            raise InputError(
                f"{where} returns maps of {anatomy.width} channels, and a segmenter may have "
                f"{IGNORED} classes at most. If it is a bare backbone, give the whole model."
            )
        own = _for_frames(found, own, anatomy.ending or Ending())
    preprocessing = options.applied_to(own)
    check_resize(anatomy.task, preprocessing, where)
    classes = settle_names(found.classes, given, anatomy.width, where)
    if found.assumed:
        _say_what_was_assumed(preprocessing, options, where)
    if anatomy.task == CLASSIFICATION and anatomy.ending is not None:
        log.warning(f"{where} does not end in a linear layer, so its backbone cannot be frozen.")
    return Model(
        network,
        classes,
        preprocessing,
        anatomy.task,
        anatomy.heads,
        found.origin,
        _ending=anatomy.ending,
    )


def check_resize(task: str, preprocessing: Preprocessing, where: str) -> None:
    if task == CLASSIFICATION and preprocessing.resize == "none":
        raise InputError(
            f"--resize none is for segmenters, and {where} is a classifier. Use squash or crop."
        )


def _first_that_runs(
    found: Found, request: ModelRequest, given: Sequence[str] | None
) -> tuple[Anatomy, Preprocessing]:
    names = given or found.classes
    errors = []
    for guess, task in _guesses(found, request.options):
        try:
            inputs = noise(request.options.applied_to(guess))
            anatomy = probe(
                found.network, inputs, len(names) if names else None, request.head, request.name
            )
        except InputError as error:
            # A network that ran, and was refused for what it returned, says the most.
            errors.append(error)
            if error.__cause__ is None and task is None and guess is found.preprocessing:
                raise
        else:
            if task in (None, anatomy.task):
                return anatomy, guess
    raise errors[0]


def _guesses(
    found: Found, options: PreprocessingOptions
) -> Iterator[tuple[Preprocessing, str | None]]:
    """Inputs to try, each with the only task that it is a fair guess for."""
    own = found.preprocessing
    yield own, None
    if found.assumed:
        yield with_channels(own, 1 if own.channels == 3 else 3), None
        if options.image_size is None:
            yield replace(own, size=(256, 256)), SEGMENTATION  # deep U-Nets need a multiple of 64


def _for_frames(found: Found, own: Preprocessing, ending: Ending) -> Preprocessing:
    """Whole frames at their own size, unless the model asks for one size, or takes no other."""
    if found.settled:
        return own
    multiple = side_multiple(found.network, ending, own)
    if multiple is None:
        return replace(own, resize="squash", crop_share=1.0, window=own.size)
    if found.assumed:
        own = replace(own, resize="none", crop_share=1.0, interpolation="bilinear")
    height, width = (-(-side // multiple) * multiple for side in own.window)
    return replace(own, side_multiple=multiple, window=(height, width))


def _say_what_was_assumed(used: Preprocessing, options: PreprocessingOptions, where: str) -> None:
    assumed = {}
    if options.image_size is None and used.resize != "none":
        assumed["--image-size"] = "{}x{}".format(*used.size)
    if options.resize is None:
        assumed["--resize"] = used.resize
    for name in ("mean", "std"):
        if getattr(options, name) is None:
            assumed[f"--{name}"] = ",".join(f"{value:.3g}" for value in getattr(used, name))
    if assumed:
        flags = " ".join(f"{flag} {value}" for flag, value in assumed.items())
        log.warning(
            f"{where} does not say how its images are prepared, so this is assumed: {flags}. "
            "If it was trained otherwise, give its own values."
        )
