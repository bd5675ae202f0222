"""Photograph the top of the demo's report for the README. Needs `chromium` on PATH.

fieldfit demo --out fieldfit-demo
python benchmarks/report_picture.py fieldfit-demo/with-labels/report.html docs/report.png
"""

import argparse
import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

WIDTH, SHARPNESS, MARGIN = 1000, 1.5, 24


def photograph(report: Path, chromium: str) -> Image.Image:
    """From the top down to the class shares."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": WIDTH, "height": 800}, device_scale_factor=SHARPNESS
        )
        page.goto(report.absolute().as_uri())
        bottom = page.eval_on_selector("#shares", "part => part.getBoundingClientRect().bottom")
        top = {"x": 0, "y": 0, "width": WIDTH, "height": bottom + MARGIN}
        return Image.open(io.BytesIO(page.screenshot(full_page=True, clip=top)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("picture", type=Path)
    arguments = parser.parse_args()
    if (chromium := shutil.which("chromium")) is None:
        parser.error("there is no `chromium` on PATH")
    picture = photograph(arguments.report, chromium).convert("RGB")
    # A palette makes the file a third of the size. This method keeps the pale tints apart.
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(
        arguments.picture, optimize=True
    )


if __name__ == "__main__":
    main()
