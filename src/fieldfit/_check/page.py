"""The labelling page for a longer sample."""

from pathlib import Path

from fieldfit._check.sample import Sample
from fieldfit._core.errors import InputError
from fieldfit._core.files import PathLike
from fieldfit._core.progress import log
from fieldfit._core.sharing import shareable_names
from fieldfit._data.decoding import decode
from fieldfit._data.listing import list_images
from fieldfit._tables import read_table
from fieldfit._tables.cells import as_read_back
from fieldfit._web.label_page import LabelSheet, class_guides, write_label_page


def write_page_for(table: Path, sample: Sample, images: PathLike | None) -> Path | None:
    """It starts with the table's labels. A run does not record where its `images` lie."""
    rows, site = read_table(table, columns=("path", "label")), sample.site or Path()
    paths, everything = rows.column("path"), set(sample.predictions["path"])
    for place in [Path(images)] if images else [site, sample.folder.parent / site.name]:
        if not (images or site.name):
            continue
        try:
            listing = list_images(place)
        except InputError:  # the table is written, and serves without a page
            continue
        files = {as_read_back(name): listing.fetch(i) for i, name in enumerate(listing.names)}
        if everything <= files.keys():
            break
    else:
        log.warning(f"The run's images were not found, so {table} has no page. Give --images.")
        return None
    shown = dict(zip(files, shareable_names(list(files)), strict=True))
    sheet = LabelSheet([shown[path] for path in paths], labels=rows.column("label"), measures=True)
    write_label_page(
        page := table.with_suffix(".html"),
        class_guides(sample.classes),
        sheet,
        lambda row, side: decode(files[paths[row]], 3, side // 3, sample.pixel_range).image,
    )
    return page
