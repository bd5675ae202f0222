"""The pages in a real browser."""

import pytest
from web.synthetic import AWKWARD, frame_run, image_run, numbered, write_scores

from fieldfit._web.run_page import write_run_page

ALL = " ".join(AWKWARD)
AWKWARD_RECORD = {
    "settings": {"method": ALL},
    "reasons": AWKWARD,
    "warnings": AWKWARD,
    "command": ALL,
    "skipped": [{"path": name, "reason": name} for name in AWKWARD],
    "history": [{"epoch": 1, "losses": dict.fromkeys(AWKWARD[:3], 1.0)}],
}
MANY = AWKWARD + numbered(993)
PAGES = {
    "images": lambda file: write_run_page(
        file, image_run(AWKWARD, 30, {"$x_$": 0.2}, features=True, **AWKWARD_RECORD)
    ),
    "many classes": lambda file: write_run_page(file, image_run(MANY, 2000, {"$x_$": 0.001})),
    "frames": lambda file: write_run_page(file, frame_run(AWKWARD, **AWKWARD_RECORD)),
    "pixel scores": lambda file: write_scores(file, AWKWARD, pixels=True, name=ALL),
    "many scores": lambda file: write_scores(file, MANY),
}


@pytest.mark.parametrize("write", PAGES.values(), ids=PAGES)
def test_a_page_is_offline_inert_and_fits_a_phone(browser, tmp_path, write):
    write(file := tmp_path / "report.html")
    complaints, requests = [], []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(file.as_uri())
        page.eval_on_selector_all("details", "all => all.forEach(d => d.open = true)")
        assert page.evaluate("window.ran") is None
        assert page.locator("script, [onerror]").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.locator(".track").last.bounding_box()["width"] > 60
        text = page.inner_text("main")
        assert [name for name in AWKWARD[:-1] if name not in text] == []
    assert complaints == []  # what the page's security policy blocks is logged too
    assert {url for url in requests if not url.startswith("data:")} == {file.as_uri()}


@pytest.mark.parametrize("width", [360, 1100])
def test_no_class_name_breaks_in_mid_word(browser, tmp_path, width):
    classes = ["Tomato_Septoria_leaf_spot", "Schweissnahtunterbrechung", "DesktopComputerTower"]
    write_run_page(file := tmp_path / "report.html", image_run(classes))
    page = browser.new_page(viewport={"width": width, "height": 740})
    page.goto(file.as_uri())
    lines = """all => all.flatMap(name => [...name.childNodes]).filter(n => n.data).map(word => {
        const range = document.createRange();
        range.selectNode(word);
        return [word.data, range.getClientRects().length];
    })"""
    words = page.eval_on_selector_all("section bdi", lines)
    assert ["Septoria_", 1] in words
    assert [word for word, count in words if count > 1] == []
