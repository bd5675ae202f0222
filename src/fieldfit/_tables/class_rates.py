"""Options that give a rate for some classes, as CLASS=0.95."""

from collections.abc import Mapping, Sequence

from fieldfit._core.errors import InputError, suggestion
from fieldfit._tables.cells import parse_number
from fieldfit._tables.class_names import match_class

ByClass = str | Sequence[str] | Mapping[str, float] | None


def rates_by_name(given: ByClass, option: str) -> dict[str, float]:
    texts = [given] if isinstance(given, str) else given or ()
    if isinstance(given, Mapping):
        texts = [f"{name}={rate}" for name, rate in given.items()]
    rates: dict[str, float] = {}
    for text in texts:
        name, _, number = (part.strip() for part in text.rpartition("="))
        rate = parse_number(number)
        if not name or rate is None or not 0 < rate <= 1 or rates.setdefault(name, rate) != rate:
            raise InputError(
                f"--{option} '{text}' is not understood. Give each class once, with a number above "
                f"0 and up to 1, as --{option} defect=0.9."
            )
    return rates


def class_index(name: str, classes: Sequence[str], option: str) -> int:
    if (index := match_class(name, classes)) is None:
        raise InputError(
            f"--{option}: the model has no class '{name}'. {suggestion(name, classes)}"
        )
    return index
