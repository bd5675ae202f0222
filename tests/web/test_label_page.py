"""The labelling page that is sent as a file, in a real browser."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from web.driving import click, labels, press, saved, settled
from web.synthetic import AWKWARD, numbered

from fieldfit._tables import read_table, write_table
from fieldfit._web.label_page import LabelSheet, class_guides, write_label_page

CLASSES = ["ok", "scratch", "dent", "stain"]
PATHS = [f"secret-{k}/{k}.png" for k in range(5)]
CELLS = ["=SUM(1)", "'-1", "a,\"b\";'c'", "two\nlines\rthree", "\u202egnp\u200f.x", "<!--<script>"]
PHONE = {"width": 360, "height": 740}


def image(row, side):
    return Image.new("RGB", (3000, 2000) if row == 1 else (8, 8), (40 * row % 256, 90, 90))


def opened(page, folder, classes=CLASSES, paths=PATHS, guides=None, **sheet):
    folder.mkdir(exist_ok=True)
    guides = guides or class_guides(classes)
    write_label_page(folder / "label.html", guides, LabelSheet(paths, **sheet), image)
    page.goto((folder / "label.html").as_uri())
    settled(page)


@pytest.fixture
def page(browser):
    """On a phone's screen. No test may cause an error or a request."""
    complaints, requests = [], []
    with browser.new_context(offline=True, viewport=PHONE, has_touch=True) as context:
        context.set_default_timeout(10_000)
        context.on("console", lambda message: complaints.append(message.text))
        context.on("weberror", lambda error: complaints.append(error.error))
        context.on("request", lambda request: requests.append(request.url))
        yield context.new_page()
    assert complaints == []  # what the page's security policy blocks is logged too
    files = [url for url in requests if not url.startswith(("data:", "blob:"))]
    assert all(url.startswith("file:") and url.endswith("/label.html") for url in files)


def box(page, name):
    return page.locator(f"#{name}").bounding_box()


def assert_fits(page):
    """The image and the buttons are on the screen together."""
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert box(page, "frame")["height"] > 200
    assert box(page, "finish")["y"] + box(page, "finish")["height"] <= PHONE["height"]


def test_labels_are_given_changed_undone_kept_and_saved(page, tmp_path):
    opened(page, tmp_path / "it's 100% a rün #1")
    assert_fits(page)
    assert "secret" not in page.inner_text("body")  # a folder's name may be the answer
    press(page, "ArrowLeft", "2", "ArrowRight", "n", "1", "ArrowLeft")
    assert page.inner_text("#current") == "ok"
    press(page, "3", "4", "Control+z")
    page.reload()
    settled(page)
    assert (page.inner_text("#position"), page.inner_text("#count")) == (
        "Image 5 of 5",
        "3 labelled",
    )
    first = saved(page, tmp_path)
    assert labels(first) == ["scratch", "", "none", "dent"]  # the unseen image is no skip

    page.click("#show-grid")
    page.click("#tiles .open >> nth=0")
    press(page, "1")
    assert page.is_visible("#stale")
    second = saved(page, tmp_path)
    assert second.name != first.name
    assert labels(second) == ["scratch", "ok", "none", "dent"]

    opened(page, tmp_path / "longer", paths=[*PATHS, "further.png"])
    assert page.inner_text("#count") == "4 labelled"
    opened(page, tmp_path / "other", CLASSES[::-1])
    assert page.inner_text("#count") == "0 labelled"
    second.write_text("\ufeff" + second.read_text().replace(",", ";").replace("dent", "DENT"))
    page.set_input_files("#file", second)
    page.wait_for_selector("#count:has-text('4 labelled')")
    assert labels(saved(page, tmp_path)) == ["scratch", "ok", "none", "dent"]


def test_no_image_is_labelled_unseen_and_no_button_moves(page, tmp_path):
    opened(page, tmp_path)
    places = [box(page, name) for name in ("back", "class-0", "none", "skip")]
    page.dblclick("#class-1", delay=60)
    press(page, "Space")
    assert page.inner_text("#count") == "1 labelled"
    page.wait_for_timeout(450)
    for _ in range(2):
        page.touchscreen.tap(places[1]["x"] + 9, places[1]["y"] + 9)
    settled(page)
    for _ in range(3):
        page.keyboard.down("3")
        settled(page)
    assert page.inner_text("#count") == "3 labelled"
    press(page, "4", "4")
    assert page.inner_text("#position") == "Finished"
    assert places == [box(page, name) for name in ("back", "class-0", "none", "skip")]
    click(page, "#back", "#back")
    assert labels(saved(page, tmp_path)) == ["scratch", "ok", "dent", "stain", "stain"]


def test_zoom_reaches_the_pixels_of_the_original(page, tmp_path):
    opened(page, tmp_path)
    assert page.evaluate("getComputedStyle($('image')).imageRendering") == "pixelated"
    press(page, "1")
    fitted = box(page, "image")
    assert page.evaluate("$('image').naturalWidth") == 3000
    page.tap("#frame")
    assert box(page, "image")["width"] == pytest.approx(3000, rel=0.01)
    press(page, "Escape", "+")
    doubled = box(page, "image")
    assert doubled["width"] == 2 * fitted["width"]
    press(page, "Shift+ArrowRight")
    assert box(page, "image")["x"] < doubled["x"]
    press(page, "1")
    assert box(page, "image") == fitted


def test_classes_are_described_and_shown_and_a_new_one_is_named(page, tmp_path):
    examples = [(1, np.zeros((9, 9, 3), np.uint8))] * 9
    opened(page, tmp_path, guides=class_guides(CLASSES, {"dent": "A <b>hollow</b>."}, examples))
    assert "A <b>hollow</b>." in page.inner_text("#class-2")
    page.once("dialog", lambda asked: asked.accept("=rust"))
    click(page, "#add", "#class-4")
    page.once("dialog", lambda asked: asked.accept(" Dent"))
    click(page, "#add")
    assert labels(saved(page, tmp_path)) == ["=rust", "=rust", "dent"]
    page.click("#show-guide")
    assert page.locator("#examples img").count() == 4 + 3


def test_a_sheet_that_measures_keeps_its_ids_and_labels_and_has_no_new_class(page, tmp_path):
    opened(page, tmp_path, ids=list("abcde"), labels=["ok", "", "dent", "", ""], measures=True)
    assert not page.locator("#add").count()
    press(page, "2")
    table = read_table(saved(page, tmp_path), columns=("path", "label", "id"))
    assert (table.column("label"), table.column("id")) == (["ok", "scratch", "dent"], list("abc"))


@pytest.mark.parametrize("names", [AWKWARD, [*CELLS, "caf\udce9"]], ids=["markup", "cells"])
def test_awkward_names_stay_text_and_come_back_as_the_tables_give_them(page, tmp_path, names):
    opened(page, tmp_path, names, names)
    assert names[0] in page.inner_text("#classes")
    assert "\u202e" not in page.inner_text("#classes")
    press(page, *"1234567", "ArrowLeft")
    assert_fits(page)
    file = saved(page, tmp_path)
    assert page.evaluate("window.ran") is None
    assert labels(file) == [name.replace("\udce9", r"\udce9") for name in names]
    write_table(pd.DataFrame({"path": names, "label": names}, dtype=object), tmp_path / "own.csv")
    assert read_table(file).rows == read_table(tmp_path / "own.csv").rows  # guarded alike
    page.evaluate("localStorage.clear()")
    page.reload()
    settled(page)
    page.set_input_files("#file", file)
    page.wait_for_selector("#count:has-text('7 labelled')")
    assert saved(page, tmp_path).name == file.name


def test_a_thousand_classes_are_found_by_typing_in_an_order_that_stays(page, tmp_path):
    opened(page, tmp_path, [*AWKWARD, "Crème_brûlée", *numbered(992)[::-1]])
    assert_fits(page)
    order = page.inner_text("#matches")
    press(page, "Enter", "z", "z", "Enter", "ArrowLeft", "Escape")
    assert page.inner_text("#position") == "Image 1 of 5"
    press(page, *"class 12", "Enter", *"creme b", "Enter", *"99")
    press(page, "ArrowDown", "ArrowDown", "ArrowUp", "Enter", "-")
    assert page.inner_text("#matches") == order
    assert labels(saved(page, tmp_path)) == ["class 12", "Crème_brûlée", "class 990", "none"]


def test_digits_are_their_own_keys_and_the_page_works_without_storage(page, tmp_path):
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw 1 }})")
    opened(page, tmp_path, list("0123456789"))
    assert page.is_visible("#no-storage")
    press(page, "0", "1", "9", "Control+s")
    assert page.input_value("#saved-text").endswith("secret-2/2.png,9\n")  # should it not download


def test_two_tabs_share_their_labels(page, tmp_path):
    opened(page, tmp_path)
    other = page.context.new_page()
    other.goto(page.url)
    press(other, "2")
    page.wait_for_selector("#position:has-text('Image 2 of 5')")
