"""Programs written against a release keep working: surface.txt may gain lines, and lose none."""

import inspect
from pathlib import Path

import fieldfit
import fieldfit.parts
from fieldfit._cli.commands import app

PROMISED = Path(__file__).with_name("surface.txt")


def parameters(function):
    """A positional parameter is promised with its place, and an optional one as optional."""
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if not each.name.startswith("_"):
            position = "" if each.kind is each.KEYWORD_ONLY else f"{place}:"
            yield position + each.name + ("" if each.default is each.empty else "=")


def surface():
    for package in (fieldfit, fieldfit.parts):
        for name in package.__all__:
            thing, path = getattr(package, name), f"{package.__name__}.{name}"
            error = inspect.isclass(thing) and issubclass(thing, Exception)
            yield path, [thing.__base__.__name__] if error else list(parameters(thing))
    for name, function in vars(fieldfit.parts.Labeller).items():
        if inspect.isfunction(function) and not name.startswith("_"):
            yield f"fieldfit.parts.Labeller.{name}", list(parameters(function))
    for name in app:
        if not name.startswith("-"):
            arguments = app[name].assemble_argument_collection(
                default_parameter=app.default_parameter
            )
            flags = (flag for each in arguments for flag in each.names if flag.startswith("--"))
            yield f"command {name}", sorted(flags)


def test_nothing_promised_is_gone_and_nothing_is_public_by_accident():
    promised = {
        path: set(words.split())
        for path, _, words in (line.partition(" |") for line in PROMISED.read_text().splitlines())
    }
    assert {path: set(words) for path, words in surface()} == promised
