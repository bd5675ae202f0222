"""What the values and colours in a set of masks stand for. It is decided once for the whole set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._core.task import IGNORED
from fieldfit._tables.class_lists import ClassList, Colour

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_ROUNDING = 2  # a colour this near to a listed one was meant to be it
_LIST_COLOURS = "Give each class its colour in classes.txt, as `road 128 64 128`"


class Shade(NamedTuple):
    """What a pixel holds, in a `grey`, `palette` or `colour` file. `entry` is its palette index."""

    kind: str
    colour: Colour
    entry: int | None


Legend = tuple[tuple[int, Shade], ...]  # one mask's shades, each with its code there


class Meaning(NamedTuple):
    """A shade's number, and its class's place in the list. An ignored shade has no place."""

    value: int
    place: int | None


@dataclass
class Census:
    pixels: Counter[Shade] = field(default_factory=Counter)
    first_file: dict[Shade, Path] = field(default_factory=dict)
    legends: dict[Legend, Legend] = field(default_factory=dict)

    def add(self, path: Path, legend: Legend, pixels: Sequence[int]) -> Legend:
        """Returns the one copy of the legend that is kept."""
        for (_, shade), count in zip(legend, pixels, strict=True):
            self.pixels[shade] += count
            self.first_file.setdefault(shade, path)
        return self.legends.setdefault(legend, legend)

    def together(self) -> list[list[Shade]]:
        """The groups of shades that occur in one mask."""
        return [[shade for _, shade in legend] for legend in self.legends]


def interpret(census: Census, classes: ClassList) -> dict[Shade, Meaning]:
    """The files of each kind are all read by their colours, or all by their values."""
    by_colour = {colour: place for place, colour in enumerate(classes.colours or ())}
    by_value = {v: place for place, v in enumerate(classes.values or range(len(classes.names)))}
    valid = {*by_value, *classes.ignored, IGNORED}
    meanings: dict[Shade, Meaning] = {}
    values: dict[Shade, int] = {}
    for kind in ("grey", "palette", "colour"):
        shades = [shade for shade in census.pixels if shade.kind == kind]
        unlisted = {shade.colour for shade in shades} - by_colour.keys()
        greys = {shade: shade.colour[0] for shade in shades if len(set(shade.colour)) == 1}
        all_grey = len(greys) == len(shades)
        by_grey = all_grey and set(greys.values()) <= valid
        if kind == "palette":
            by_grey = by_grey and _greys_are_values(census, greys, classes)
        if by_colour and (not unlisted or (unlisted == {_BLACK} and not by_grey)):
            places = {shade: by_colour.get(shade.colour) for shade in shades}
            meanings |= {s: Meaning(IGNORED if p is None else p, p) for s, p in places.items()}
        elif by_grey or (all_grey and kind != "palette"):
            values |= greys
        elif kind == "palette" and not _contradict_list(shades, by_colour, by_value):
            _check_one_palette(census, shades)
            values |= {shade: shade.entry or 0 for shade in shades}
        else:
            raise _unlisted_colour(census, shades, classes)
    if strays := [shade for shade, value in values.items() if value not in valid]:
        raise _stray_value(census, min(strays, key=values.__getitem__), values, by_value)
    if IGNORED not in {*by_value, *classes.ignored} and _is_binary(census, values, classes):
        by_value[IGNORED] = 1
    return meanings | {shade: Meaning(v, by_value.get(v)) for shade, v in values.items()}


def _greys_are_values(census: Census, greys: Mapping[Shade, int], classes: ClassList) -> bool:
    """A PNG optimiser gives a grey mask a palette, whose indices then mean nothing."""
    for shades in census.together():
        if shades[0] in greys and len({shade.colour for shade in shades}) < len(shades):
            return False
    return len(classes.names) == 2 or set(greys.values()) != {0, IGNORED}


def _nearest(colour: Colour, listed: Sequence[Colour]) -> tuple[int, Colour]:
    gaps = (max(abs(a - b) for a, b in zip(colour, each, strict=True)) for each in listed)
    return min(zip(gaps, listed, strict=True), default=(256, _BLACK))


def _contradict_list(
    shades: Sequence[Shade], by_colour: Mapping[Colour, int], by_value: Mapping[int, int]
) -> bool:
    """Whether some palette entry has one class's colour, and another's index."""
    for shade in shades:
        gap, colour = _nearest(shade.colour, list(by_colour))
        labelled = gap <= _ROUNDING and shade.entry != IGNORED
        if labelled and by_colour[colour] != by_value.get(shade.entry or 0):
            return True
    return False


def _check_one_palette(census: Census, shades: Sequence[Shade]) -> None:
    """An editor numbers each file's colours afresh."""
    first: dict[int | None, Shade] = {}
    homes: dict[Colour, Shade] = {}
    shared = any(len({s.colour for s in each}) < len(each) for each in census.together())
    for shade in (shade for shade in shades if shade.entry != IGNORED):
        clashes = first.setdefault(shade.entry, shade), homes.setdefault(shade.colour, shade)
        if other := next((each for each in clashes[: 2 - shared] if each != shade), None):
            raise InputError(
                f"{census.first_file[other]} and {census.first_file[shade]} have different "
                f"palettes: {other.entry} is {_spelled(other.colour)} in one, and {shade.entry} is "
                f"{_spelled(shade.colour)} in the other. {_LIST_COLOURS}, or save the masks in "
                "grey, with class indices as values."
            )


def _is_binary(census: Census, values: Mapping[Shade, int], classes: ClassList) -> bool:
    """Whether 255 is the foreground, and not the mark of pixels to ignore."""
    pixels: Counter[int] = Counter()
    for shade, value in values.items():
        pixels[value] += census.pixels[shade]
    if not pixels[IGNORED] or 0 in classes.ignored:
        return False
    files = {value: census.first_file[shade] for shade, value in values.items()}
    names, alone = classes.names, pixels.keys() <= {0, IGNORED}
    if len(names) != 2:
        if alone and not classes.colours:
            raise InputError(
                f"{files[IGNORED]} and the other masks hold only 0 and 255, as binary masks do, "
                f"but there are {len(names)} classes. List two: background, then foreground."
            )
        return False
    if alone:
        log.info("The masks hold only 0 and 255, so 255 is read as '%s'.", names[1])
        return True
    meet = any({1, IGNORED} <= {values.get(s) for s in each} for each in census.together())
    doubt = (
        f"{files[1]} holds the value 1, and {files[IGNORED]} 255. The masks have {pixels[1]:,} "
        f"pixels of 1 and {pixels[IGNORED]:,} of 255, and either could be '{names[1]}'. If 255 is, "
        f"change each 1 to 255. If 255 is to be ignored, write the lines `0 {names[0]}`, "
        f"`1 {names[1]}` and `255 ignore` in classes.txt."
    )
    if not meet or pixels[1] < pixels[IGNORED] or _WHITE in (classes.colours or ()):
        raise InputError(doubt)
    return False


def _stray_value(
    census: Census, shade: Shade, values: Mapping[Shade, int], by_value: Mapping[int, int]
) -> InputError:
    return InputError(
        f"{census.first_file[shade]} holds the value {values[shade]}, but the classes run from "
        f"{min(by_value)} to {max(by_value)}, and {IGNORED} is ignored. Correct the mask, or give "
        "each class its number or its colour in classes.txt. A JPEG can hold only a "
        "black-and-white mask."
    )


def _unlisted_colour(census: Census, shades: Sequence[Shade], classes: ClassList) -> InputError:
    listed = classes.colours or ()
    unlisted = (shade for shade in shades if shade.colour not in listed)
    shade = max(unlisted, key=lambda each: (len(set(each.colour)) > 1, each.colour != _BLACK))
    gap, near = _nearest(shade.colour, listed)
    hint = f" '{classes.names[listed.index(near)]}' is {_spelled(near)}." if gap < 32 else ""
    other = ", or list no colours, to use the palette's indices" * (shade.kind == "palette")
    return InputError(
        f"{census.first_file[shade]} holds the colour {_spelled(shade.colour)}, which belongs to "
        f"no class.{hint} {_LIST_COLOURS}{other}."
    )


def _spelled(colour: Colour) -> str:
    return " ".join(map(str, colour))
