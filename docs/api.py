"""Write reference/api.md from the docstrings of the public functions."""

import inspect
import re
from pathlib import Path

import fieldfit
from fieldfit._api.described import GROUPS, SHARED

PAGE = Path(__file__).with_name("reference") / "api.md"
ORDER = "adapt predict sample evaluate check drift export train rectify bench demo load uncertainty"
OPENING = """# Functions and commands

Each function is also a command, unless it says otherwise. An argument `image_size` is the option
`--image-size`. `--help` lists all that a command takes.
"""


def described(name: str) -> dict[str, str]:
    arguments = (
        inspect.getdoc(getattr(fieldfit, name)).partition("Args:")[2].partition("Returns:")[0]
    )
    found = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE)
    return {argument: " ".join(text.split()) for argument, text in found}


def listed(arguments: dict[str, str]) -> str:
    return "".join(f"- `{name}`: {text}\n" for name, text in arguments.items())


def page() -> str:
    parts = [OPENING]
    for name in ORDER.split():
        text = inspect.getdoc(getattr(fieldfit, name))
        own = {k: words for k, words in described(name).items() if words != SHARED.get(k)}
        returns = " ".join(text.partition("Returns:")[2].split())
        parts += [f"## {name}\n", f"{text.splitlines()[0]}\n", listed(own), f"Returns: {returns}\n"]
    parts.append("## Shared arguments\n")
    parts += [f"{group}:\n\n{listed(arguments)}" for group, arguments in GROUPS.items()]
    return "\n".join(filter(None, parts))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
