"""Using the labelling page as a person does: one step, then a look at the result."""

from fieldfit._tables import read_table


def settled(page):
    page.wait_for_selector("body[aria-busy=false]", state="attached")


def press(page, *keys):
    for key in keys:
        settled(page)
        page.keyboard.press(key)
    settled(page)


def click(page, *selectors):
    for selector in selectors:
        page.wait_for_timeout(450)  # or it counts as half of a double click
        page.click(selector)
        settled(page)


def saved(page, folder):
    with page.expect_download() as download:
        press(page, "Control+s")
    download.value.save_as(file := folder / download.value.suggested_filename)
    page.click("#saved .close")
    return file


def labels(file):
    return read_table(file, columns=("path", "label")).column("label")
