import subprocess
import sys

import numpy as np
import pytest
from web.synthetic import numbered, parsed, table_rows, words, write_scores

from fieldfit._core.errors import InputError
from fieldfit._web.marker import check_replaceable_report


def test_the_page_gives_the_scorecards_numbers(tmp_path):
    card = write_scores(tmp_path / "scores.html", ["ok", "dent"])
    page, scores = parsed(tmp_path / "scores.html"), card.summary()
    (ok, alarms), (missed, dents) = card.confusion.tolist()
    assert words(page.h1) == f"{(ok + dents) / 300:.1%} correct on 300 labelled images"
    assert f"{scores['ece']:.3f}" in words(page.dl)
    assert table_rows(page.select_one(".matrix")) == [
        ["ok", str(ok), str(alarms)],
        ["dent", str(missed), str(dents)],
    ]
    recall, precision = f"{ok / (ok + alarms):.1%}", f"{ok / (ok + missed):.1%}"
    by_class = table_rows(page.select_one("#classes table"))
    assert [cell[:5] for cell in by_class[0]] == ["ok", "", recall, precision, str(ok + alarms)]
    assert by_class[0][2].endswith("73% to 87%")
    assert len(page.select("#confidence img")) == 2
    assert [file.name for file in tmp_path.iterdir()] == ["scores.html"]


def test_a_segmenter_is_scored_by_iou_and_absent_classes_have_none(tmp_path):
    write_scores(tmp_path / "scores.html", numbered(3), count=1, pixels=True)
    page = parsed(tmp_path / "scores.html")
    assert "Mean IoU" in words(page.dl)
    assert [row[2] for row in table_rows(page.select_one("#classes table"))].count("–") == 2


def test_of_many_classes_the_most_confused_are_shown_and_rows_still_add_up(tmp_path):
    card = write_scores(tmp_path / "scores.html", numbered(1000), count=3000)
    rows = table_rows(parsed(tmp_path / "scores.html").select_one(".matrix"))
    shown = [int(row[0].removeprefix("class ")) for row in rows]
    totals = [sum(int(cell or 0) for cell in row[1:]) for row in rows]
    assert totals == card.confusion.sum(1)[shown].tolist()
    mistakes = card.confusion * (1 - np.eye(1000))
    assert (len(shown), mistakes[shown[0], shown[1]]) == (16, mistakes.max())


def test_only_our_own_page_may_be_replaced(tmp_path):
    file = tmp_path / "scores.html"
    check_replaceable_report(file)
    write_scores(file, ["ok", "dent"])
    check_replaceable_report(file)
    for content in (b"<!doctype html>\n<p>My notes on fieldfit", b"\xff\xfe\0", b""):
        file.write_bytes(content)
        with pytest.raises(InputError, match="not a report that fieldfit wrote"):
            check_replaceable_report(file)


def test_that_check_imports_nothing_heavy():
    code = "import sys, fieldfit._web.marker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "matplotlib"} & set(loaded)
