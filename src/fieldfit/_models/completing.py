"""From a network as it was read to a `Model` that is known to run, with its class names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fieldfit._core.errors import InputError, listed
from fieldfit._core.options import ModelRequest
from fieldfit._core.preprocessing import Preprocessing, PreprocessingOptions
from fieldfit._core.progress import log
from fieldfit._core.task import CLASSIFICATION, IGNORED, SEGMENTATION
from fieldfit._models.formats.modules import graph_leftovers, private_copy
from fieldfit._models.formats.raw_model import RawModel, other_channels, with_channels
from fieldfit._models.formats.transformers_folder import TRANSFORMERS
from fieldfit._models.heads import Ending
from fieldfit._models.model import Model
from fieldfit._models.probing import Structure, noise, probe, side_multiple, takes_other_sizes
from fieldfit._models.weights.matching import first_convolution

_OTHER_PROBLEMS = {"multi_label_classification": "multi-label", "regression": "regression"}


def complete(raw: RawModel, request: ModelRequest, given: Sequence[str] | None) -> Model:
    where, options = request.name, request.options
    network = raw.network.cpu().float().eval().requires_grad_(True)
    structure, own = _first_that_runs(raw, request, given)
    if graph_leftovers(network):
        network = private_copy(network)
    if not raw.settled:  # what an earlier release saved must still open
        _check_one_class_each(raw, structure, where)
    if segments := structure.task == SEGMENTATION:
        if structure.width > IGNORED:
            raise InputError(
                f"{where} returns maps of {structure.width} channels, and a segmenter may have "
                f"{IGNORED} classes at most. If it is a bare backbone, give the whole model."
            )
        own = _for_frames(raw, own, structure.ending or Ending())
    elif structure.ending is not None:
        log.warning(f"{where} does not end in a linear layer, so its backbone cannot be frozen.")
    preprocessing = options.applied_to(own)
    check_resize(structure.task, preprocessing, where)
    classes = settle_names(raw.classes, given, structure.width, where)
    if raw.uncopied and options.resize is None:
        raise InputError(
            f"{where} {raw.uncopied}, which fieldfit cannot copy. To run it on unpadded images, "
            "give --resize squash or --resize crop, and measure what that costs with evaluate."
        )
    if raw.assumed:
        _check_guesses(raw, preprocessing, request)
    if raw.classes is None and given is None:
        _check_numbers(classes, not segments, where)
    origin = replace(raw.origin, assumes_standardising=raw.assumed and not options.standardises)
    return Model(
        network,
        classes,
        preprocessing,
        structure.task,
        structure.heads,
        origin,
        _ending=structure.ending,
    )


def _check_one_class_each(raw: RawModel, structure: Structure, where: str) -> None:
    if raw.problem_type in _OTHER_PROBLEMS:
        problem, sign = _OTHER_PROBLEMS[raw.problem_type], "the problem_type in its config"
    elif structure.has_sigmoid and structure.width > 1:
        problem, sign = "multi-label", f"the sigmoid over its {structure.width} outputs"
    else:
        return
    raise InputError(
        f"{where} is a {problem} model, by {sign}, and fieldfit needs exactly one class for each "
        f"image or pixel. If your data has that, remove {sign}."
    )


def check_resize(task: str, preprocessing: Preprocessing, where: str) -> None:
    if task == CLASSIFICATION and preprocessing.resize == "none":
        raise InputError(
            f"--resize none is for segmenters, and {where} is a classifier. Use squash or crop."
        )


def _first_that_runs(
    raw: RawModel, request: ModelRequest, given: Sequence[str] | None
) -> tuple[Structure, Preprocessing]:
    names = given or raw.classes
    errors = []
    for guess, task in _guesses(raw, request.options):
        try:
            inputs = noise(request.options.applied_to(guess))
            structure = probe(
                raw.network,
                inputs,
                len(names) if names else None,
                request.head,
                request.name,
                raw.settled,
            )
        except InputError as error:
            # A network that ran, and was refused for what it returned, says the most.
            errors.append(error)
            if error.__cause__ is None and guess is raw.preprocessing:
                raise
        else:
            if task in (None, structure.task):
                return structure, guess
    stem = first_convolution(raw.network)
    if stem and stem.in_channels not in (1, 3) and "channels" in str(errors[0].__cause__):
        raise other_channels(stem.in_channels, request.name)
    raise errors[0]


def _guesses(
    raw: RawModel, options: PreprocessingOptions
) -> Iterator[tuple[Preprocessing, str | None]]:
    """Inputs to try, each with the only task that it is a fair guess for."""
    own = raw.preprocessing
    yield own, None
    if raw.assumed:
        yield with_channels(own, 1 if own.channels == 3 else 3), None
        if options.image_size is None:
            yield replace(own, size=(256, 256)), SEGMENTATION  # deep U-Nets need a multiple of 64


def _for_frames(raw: RawModel, own: Preprocessing, ending: Ending) -> Preprocessing:
    """Whole frames at their own size, unless the model asks for one size, or takes no other."""
    if raw.settled:
        return own
    multiple = side_multiple(raw.network, ending, own)
    if multiple is None:
        return replace(own, resize="squash", crop_share=1.0, window=own.size)
    if raw.assumed:
        own = replace(own, resize="none", crop_share=1.0, interpolation="bilinear")
    height, width = (-(-side // multiple) * multiple for side in own.window)
    return replace(own, side_multiple=multiple, window=(height, width))


def _check_guesses(raw: RawModel, used: Preprocessing, request: ModelRequest) -> None:
    """Only what the architecture fixes, or what nearly all of its users keep, is assumed."""
    options, where, assumed = request.options, request.name, dict[str, str]()
    if (
        options.image_size is None
        and used.resize != "none"
        and takes_other_sizes(raw.network, used)
    ):
        raise InputError(
            f"{where} does not say what size of image it was trained on, and it runs on any. Give "
            f"that size, as --image-size {used.size[0]}x{used.size[1]}."
        )
    config = getattr(raw.network, "config", None)
    if raw.origin.kind == TRANSFORMERS and not (
        options.standardises or getattr(config, "model_type", "") == "timm_wrapper"
    ):
        raise InputError(
            f"{where} has no image processor, which says how its images are standardised. Save the "
            "processor beside it with save_pretrained, or give --mean and --std."
        )
    if options.resize is None:
        assumed["--resize"] = used.resize
    for name in ("mean", "std"):
        if getattr(options, name) is None:
            assumed[f"--{name}"] = ",".join(f"{value:.3g}" for value in getattr(used, name))
    if assumed:
        if request.channel_order is None and used.channels == 3:
            assumed["--channel-order"] = "rgb"
        flags = " ".join(f"{flag} {value}" for flag, value in assumed.items())
        log.warning(
            f"{where} does not say how its images are prepared, so this is assumed: {flags}. "
            "If it was trained otherwise, give its own values, which --help lists."
        )


def settle_names(
    own: Sequence[str] | None, given: Sequence[str] | None, width: int, where: str
) -> tuple[str, ...]:
    """`width` counts the network's outputs; a single logit stands for two classes."""
    count = max(width, 2)
    if own is not None and width == len(own) == 1:
        own = (f"not {own[0]}", own[0])
    if given is not None:
        if len(given) != count:
            raise InputError(
                f"--classes names {len(given)} classes, and {where} has {count}. List one name "
                "for each of its outputs, in their order."
            )
        refuse_reordering(own or (), given, where)
        return tuple(given)
    if own is None:
        return tuple(str(index) for index in range(count))
    if len(own) != count:
        raise InputError(
            f"{where} names {len(own)} classes and has {count} outputs. Give the right names "
            "with --classes."
        )
    return distinct(own)


def _check_numbers(numbers: Sequence[str], from_folders: bool, where: str) -> None:
    """ImageFolder sorts numbered folders as text, so from 11 on, a number may name two classes."""
    if from_folders and list(numbers) != sorted(numbers):
        raise InputError(
            f"{where} does not name its {len(numbers):,} classes. List them with --classes, in the "
            f"order of its outputs. If it was trained on numbered folders, that order is "
            f"{listed(sorted(numbers), most=5)}, as `seq 0 {numbers[-1]} | sort` writes it."
        )
    log.warning(
        f"{where} does not name its classes, so they are called 0 to {numbers[-1]}. Name them with "
        "--classes."
    )


def refuse_reordering(own: Sequence[str], given: Sequence[str], where: str) -> None:
    """The same names in another order would silently swap the labels."""
    if set(own) == set(given) and tuple(own) != tuple(given):
        raise InputError(
            f"--classes lists the classes of {where} in another order than its own, which is "
            f"{listed(own)}. Leave --classes out."
        )


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Number the repeats: ImageNet has a bird and a machine that are both called crane."""
    taken = set(names)
    met: Counter[str] = Counter()
    result = []
    for name in names:
        met[name] += 1
        if met[name] > 1:
            while f"{name} ({met[name]})" in taken:
                met[name] += 1
            name = f"{name} ({met[name]})"
        result.append(name)
    return tuple(result)
