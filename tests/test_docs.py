"""The manual against the product: its commands exist, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from fieldfit._cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL):
        yield from re.findall(r"(?:^|[ /])fieldfit (.*)", block.replace("\\\n", ""), re.MULTILINE)


@pytest.mark.parametrize("command", [command for page in PAGES for command in commands(page)])
def test_a_command_is_accepted(command):
    words = shlex.split(command, comments=True)
    function, _, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    assert function.__name__ == words[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        text = (page.parent / name if name else page).read_text()
        headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{name}#{anchor}"
