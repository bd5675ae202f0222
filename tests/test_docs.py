"""The manual against the product: its commands exist, and its links lead somewhere."""

import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest

import fieldfit
from fieldfit._cli.main import app

ROOT = Path(__file__).resolve().parents[1]
README = ROOT / "README.md"
PAGES = [
    README,
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def read(page):
    return page.read_text(encoding="utf-8")


def commands(page):
    for block in re.findall(r"```(?:sh|console)\n(.*?)```", read(page), re.DOTALL):
        yield from re.findall(r"(?:^|[ /])fieldfit (.*)", block.replace("\\\n", ""), re.MULTILINE)


def links(page):
    """The file and the anchor of each link within the repository."""
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", read(page)):
        yield (page.parent / name).resolve() if name else page, anchor


@pytest.mark.parametrize("command", [command for page in PAGES for command in commands(page)])
def test_a_command_is_accepted(command):
    _, launch, _ = app.meta.parse_args(shlex.split(command, comments=True), exit_on_error=False)
    words = launch.args  # less the options that all commands take
    function, _, _ = app.parse_args(words, exit_on_error=False, print_error=False)
    assert function.__name__ == words[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        headings = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{target.name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _ in links(README)} == {README}


def test_every_public_argument_is_described_and_the_reference_is_current():
    api = runpy.run_path(str(ROOT / "docs/api.py"))
    functions = [name for name in fieldfit.__all__ if name.islower()]
    assert sorted(api["ORDER"].split()) == functions
    for name in functions:
        assert {*api["described"](name)} == {*inspect.signature(getattr(fieldfit, name)).parameters}
    assert read(api["PAGE"]) == api["page"](), "Run python docs/api.py."
