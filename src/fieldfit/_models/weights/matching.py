"""Putting weights into a network, every one of them, or saying exactly what does not fit."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from fieldfit._core.errors import InputError, listed
from fieldfit._core.progress import log
from fieldfit._models.weights.files import Weights

# What a training wrapper keeps beside the network. Anything else might be the real head.
_BYSTANDER = re.compile(
    r"(\w*(loss|criterion|metric)\w*|(\w+_)?ema(_\w+)?|class_weights?|mean|std|n_averaged)(\.|$)"
)


def shapes_of(network: nn.Module) -> dict[str, tuple[int, ...]]:
    state = network.state_dict()
    return {key: tuple(value.shape) for key, value in state.items() if isinstance(value, Tensor)}


def unwrapped(weights: Weights, network: nn.Module) -> tuple[Weights, list[str]]:
    """Drop the prefix that DataParallel, compile or Lightning added; also name what is left out."""
    wanted = set(shapes_of(network))
    if wanted == set(weights):
        return weights, []
    weights = {key.replace("_orig_mod.", ""): value for key, value in weights.items()}
    votes = Counter(
        key[:start]
        for key in weights
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in wanted
    )
    prefix = max(votes, key=lambda p: (votes[p], not _BYSTANDER.match(p)), default="")
    inner = {key.removeprefix(prefix): v for key, v in weights.items() if key.startswith(prefix)}
    outer = [key for key in weights if not key.startswith(prefix)]
    bystanders = [key for key in outer if _BYSTANDER.match(key.removeprefix("module."))]
    # The mark keeps a stray key from passing for one of the network's own.
    strays = {f"{key} (outside {prefix})": weights[key] for key in outer if key not in bystanders}
    return inner | strays, bystanders


def misfits(network: nn.Module, weights: Weights) -> tuple[list[str], list[str], list[str]]:
    """The keys that are missing, unexpected, and of another shape."""
    wanted = shapes_of(network)
    return (
        [key for key in wanted if key not in weights and not key.endswith("num_batches_tracked")],
        [key for key in weights if key not in wanted],
        [
            f"{key} is {list(weights[key].shape)} for {list(shape)}"
            for key, shape in wanted.items()
            if key in weights and tuple(weights[key].shape) != shape
        ],
    )


def refuse_misfits(kinds: Sequence[Iterable[str]], problem: str, way_out: str) -> None:
    parts = [
        f"{label}: {listed(names, most=3)}"
        for label, keys in zip(("missing", "unexpected", "wrong shape"), kinds, strict=True)
        if (names := list(keys))
    ]
    if parts:
        raise InputError(f"{problem} ({'; '.join(parts)}). {way_out}")


def fill(network: nn.Module, weights: Weights, problem: str, way_out: str) -> nn.Module:
    """Half-precision weights take the network's own precision."""
    weights, bystanders = unwrapped(weights, network)
    refuse_misfits(misfits(network, weights), problem, way_out)
    if bystanders:
        log.warning(f"Left out, as no part of the network: {listed(bystanders, most=4)}.")
    state = network.state_dict()  # it carries the layers' versions, which some insist on
    state.update(weights)
    network.load_state_dict(state)
    return network
