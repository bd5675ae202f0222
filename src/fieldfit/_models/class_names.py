"""Settling a model's class names from its own, the user's, and the number of its outputs."""

from collections import Counter
from collections.abc import Sequence

from fieldfit._core.errors import InputError, listed
from fieldfit._core.progress import log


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
        log.warning(
            f"{where} does not name its classes, so they are called 0 to {count - 1}. "
            "Name them with --classes."
        )
        return tuple(str(index) for index in range(count))
    if len(own) != count:
        raise InputError(
            f"{where} names {len(own)} classes and has {count} outputs. Give the right names "
            "with --classes."
        )
    return distinct(own)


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
