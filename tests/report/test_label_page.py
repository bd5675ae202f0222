"""The labelling page, used by keyboard in a real browser."""

import pandas as pd
import pytest
from PIL import Image
from report.synthetic import AWKWARD, numbered

from fieldfit._report.label_page import LabelSheet, write_label_page
from fieldfit._tables import read_table, write_table

CLASSES = ["ok", "scratch", "dent", "stain"]
PATHS = [f"site/{k}.png" for k in range(5)]
SHEETS = [LabelSheet("check", PATHS[3:]), LabelSheet("label", PATHS)]
CELLS = ["=SUM(1)", "'-1", "a,\"b\";'c'", "two\nlines\rthree", "\u202egnp\u200f.x", "<!--<script>"]
PHONE = {"width": 360, "height": 740}


def image(path, side):
    return Image.new("RGB", (1500, 1000) if path == PATHS[1] else (8, 8), (len(path) % 256, 90, 90))


def written(folder, classes=CLASSES, sheets=SHEETS):
    folder.mkdir(exist_ok=True)
    write_label_page(folder / "label.html", classes, "no class", sheets, image)
    return folder / "label.html"


@pytest.fixture
def page(browser):
    """On a phone's screen. No test may cause an error or a request."""
    complaints, requests = [], []
    with browser.new_context(offline=True, viewport=PHONE) as context:
        context.set_default_timeout(10_000)
        context.on("console", lambda message: complaints.append(message.text))
        context.on("weberror", lambda error: complaints.append(error.error))
        context.on("request", lambda request: requests.append(request.url))
        yield context.new_page()
    assert complaints == []  # what the page's security policy blocks is logged too
    files = [url for url in requests if not url.startswith(("data:", "blob:"))]
    assert all(url.startswith("file:") and url.endswith("/label.html") for url in files)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def tab_to(page, name):
    for _ in range(30):
        if page.evaluate("document.activeElement.id") == name:
            return
        press(page, "Tab")
    pytest.fail(f"Tab does not reach #{name}.")


def saved(page, folder, key="Control+s"):
    with page.expect_download() as download:
        press(page, key)
    download.value.save_as(file := folder / download.value.suggested_filename)
    return file


def labels(file):
    return read_table(file, columns=("path", "label")).column("label")


def assert_fits(page):
    """The image and the buttons are on the screen together."""
    width, top, bottom = page.evaluate(
        "[document.documentElement.scrollWidth, $('image').getBoundingClientRect().top,"
        " $('skip').getBoundingClientRect().bottom]"
    )
    assert width <= PHONE["width"]
    assert 0 <= top < bottom <= PHONE["height"]


def test_the_bytes_depend_on_the_arguments_alone_and_each_image_is_held_once(tmp_path):
    text = written(tmp_path / "a").read_text()
    assert text == written(tmp_path / "b").read_text()
    assert text.count("data:image/") == len(PATHS)


def test_labels_are_given_changed_kept_and_saved(page, tmp_path):
    run = tmp_path / "it's 100% a rün #1"
    page.goto(written(run).as_uri())
    assert_fits(page)
    assert page.inner_text("#path") == PATHS[0]
    assert page.evaluate("getComputedStyle($('image')).imageRendering") == "pixelated"
    press(page, "ArrowLeft", "2")
    page.wait_for_function("() => $('image').naturalWidth === 720")
    press(page, "ArrowRight", "n", "1", "ArrowLeft")
    assert page.inner_text("#current") == "ok"
    press(page, "3", "4", "ArrowLeft", "Delete", "ArrowLeft", "ArrowRight")
    page.reload()
    assert page.inner_text("#position") == "Image 5 of 5"
    assert page.inner_text("#count") == "3 labelled"

    first = saved(page, tmp_path)
    assert first.read_text().startswith("path,label\nsite/0.png,scratch\nsite/1.png,\n")
    assert labels(first) == ["scratch", "", "no class", "dent", ""]

    press(page, "ArrowLeft", "1")
    assert page.is_visible("#stale")
    assert page.is_hidden("#saved")
    press(page, "ArrowRight")
    second = saved(page, tmp_path, "Enter")  # the end leaves the focus on Save
    assert second.name != first.name
    assert second.name in page.inner_text("#saved")

    tab_to(page, "sheet-check")
    press(page, "Enter", "4")
    assert page.is_visible("#purpose-check")
    assert saved(page, tmp_path).read_text() == "path,label\nsite/3.png,stain\nsite/4.png,\n"

    page.goto(written(tmp_path / "other", CLASSES[::-1]).as_uri())
    assert page.inner_text("#count") == "0 labelled"


@pytest.mark.parametrize("names", [AWKWARD, [*CELLS, "caf\udce9"]], ids=["markup", "cells"])
def test_awkward_names_stay_text_and_come_back_as_the_tables_give_them(page, tmp_path, names):
    page.goto(written(tmp_path, names, [LabelSheet("label", names)]).as_uri())
    assert names[0] in page.inner_text("#classes")
    assert "\u202e" not in page.inner_text("#classes")
    press(page, *"1234567", "ArrowLeft")
    assert_fits(page)
    file = saved(page, tmp_path)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.evaluate("window.ran") is None
    assert labels(file) == [name.replace("\udce9", r"\udce9") for name in names]
    frame = pd.DataFrame({"path": names, "label": names}, dtype=object)
    write_table(frame, tmp_path / "own.csv")
    assert read_table(file).rows == read_table(tmp_path / "own.csv").rows  # guarded alike


def test_a_thousand_classes_are_found_by_typing(page, tmp_path):
    classes = [*AWKWARD, "Crème_brûlée", *numbered(992)[::-1]]
    page.goto(written(tmp_path, classes).as_uri())
    assert_fits(page)
    press(page, "Enter")
    page.keyboard.type("zz")
    press(page, "Enter", "ArrowLeft", "Escape")
    assert page.inner_text("#position") == "Image 1 of 5"
    page.keyboard.type("class 12\ncreme b\n99")
    press(page, "ArrowDown", "ArrowDown", "ArrowUp", "Enter", "-", "ArrowRight", "ArrowLeft")
    tab_to(page, "skip")
    page.keyboard.type("very")  # typing finds its way back to the field
    assert_fits(page)
    press(page, "Enter")
    expected = ["class 12", "Crème_brûlée", "class 990", "no class", AWKWARD[-1]]
    assert labels(saved(page, tmp_path, "Enter")) == expected


def test_digits_are_their_own_keys_and_a_held_key_labels_once_without_storage(page, tmp_path):
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 1 }})")
    page.goto(written(tmp_path, list("0123456789")).as_uri())
    assert_fits(page)
    assert page.is_visible("#no-storage")
    press(page, "0", "1")
    for _ in range(3):
        page.keyboard.down("9")
    assert labels(saved(page, tmp_path)) == ["0", "1", "9", "", ""]


def test_an_empty_sheet_says_so_and_two_tabs_share_their_labels(page, tmp_path):
    file = written(tmp_path, sheets=[LabelSheet("label", []), SHEETS[0]])
    page.goto(file.as_uri())
    press(page, "1", "ArrowRight")
    assert "Nothing is left to label" in page.inner_text("#empty:visible")
    assert page.is_hidden("#save")
    other = page.context.new_page()
    other.goto(file.as_uri())
    tab_to(other, "sheet-check")
    press(other, "Enter", "2")
    page.wait_for_selector("#count:has-text('1 labelled')")
