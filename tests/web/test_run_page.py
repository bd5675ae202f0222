from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pytest
from web.synthetic import AWKWARD, frame_run, image_run, numbered, parsed, table_rows, words

from fieldfit._web.run_page import write_run_page


@pytest.fixture
def page_of(tmp_path):
    def write(facts):
        write_run_page(tmp_path / "report.html", facts)
        return parsed(tmp_path / "report.html")

    return write


@pytest.mark.parametrize("verdict", ["better", "worse", "unclear"])
def test_the_next_step_comes_early_and_the_verdict_calls_itself_an_estimate(page_of, verdict):
    page = page_of(image_run(["a", "b"], 5, verdict=verdict, warnings=["One class vanished."]))
    step, said = map(words, page.select("section")[1:3])
    assert step.startswith("What to do next")
    assert ("fieldfit check RUN SAVED_LABELS.csv" in step) == (verdict != "worse")
    assert said.startswith(f"Verdict: {verdict}")
    assert "Neighbouring images agree more often. Warning. One class vanished." in said
    assert "an estimate, made without labels" in said


def test_every_part_is_there(page_of):
    skipped = [{"path": "torn.png", "reason": "cut short"}]
    page = page_of(image_run(["a", "b"], features=True, epochs=3, skipped=skipped))
    parts = "accuracy next verdict shares confidence features changed uncertain training"
    parts += " skipped repeat"
    assert [section["id"] for section in page.select("section")] == parts.split()
    plots = [words(title) for title in page.select("#training figcaption")]
    assert plots == ["Loss: evidential", "Loss: information", "Mean energy"]
    assert table_rows(page.select_one("#skipped table")) == [["torn.png", "cut short"]]
    assert page.pre.string == "fieldfit adapt model photos --out RUN"


def test_shares_are_shown_against_the_prior(page_of):
    prior = {"ok": {"min": 0.85, "max": 0.95, "rank": 1}, "dent": {"rank": 2}, "rust": {"max": 0}}
    facts = image_run(["ok", "dent", "rust"], 10, prior)
    before = facts.before._replace(labels=np.repeat([0, 1, 2], [5, 3, 2]))
    after = facts.after._replace(labels=np.repeat([0, 2], [9, 1]))
    shares = page_of(replace(facts, before=before, after=after)).select_one("#shares")
    assert table_rows(shares.table) == [
        ["ok", "", "50.0%", "90.0%", "85.0%–95.0%"],
        ["dent", "", "30.0%", "0.0%", "–"],
        ["rust", "", "20.0%", "10.0%", "absent"],
    ]
    assert [words(mark) for mark in shares.select("mark")] == ["10.0%"]
    assert "keep the prior's order" in words(shares)
    assert [words(move) for move in shares.select(".chips li")] == [
        "dent → ok 30.0%",
        "rust → ok 10.0%",
    ]


def test_a_run_that_changed_nothing_says_so(page_of):
    facts = image_run(["a", "b"], 1, features=True, calibrated=False)
    text = words(page_of(replace(facts, before=facts.after)).main)
    for phrase in ("every image the same label", "no losses to show", "is not calibrated"):
        assert phrase in text


def test_a_huge_run_gives_a_small_page_and_reads_few_images(page_of, tmp_path):
    skipped = [{"path": "x" * 4000, "reason": "cut short"}] * 5000
    prior = {"class 777": {"min": 0.5}}
    facts = image_run(numbered(1000), 100_000, prior, features=True, side=256, skipped=skipped)
    read = []

    def pixels(index):
        read.append(index)
        return facts.images.pixels(index)

    page = page_of(replace(facts, images=replace(facts.images, pixels=pixels)))
    assert (tmp_path / "report.html").stat().st_size < 4e6
    assert len(read) == 48
    assert "500 images out of 100,000" in words(page.select_one("#features"))
    shown, folded = map(table_rows, page.select("#shares table"))
    assert (len(shown), len(folded), shown[0][0]) == (15, 985, "class 777")


def test_the_most_changed_frames_come_first_and_none_comes_twice(page_of):
    page = page_of(frame_run(count=6))
    changed, uncertain = (
        [words(name) for name in page.select(f"#{part} h3 bdi")]
        for part in ("changed", "uncertain")
    )
    assert changed == [f"dusk/{i}.png" for i in np.argsort(-frame_run().masks.changed)[:4]]
    assert sorted(changed + uncertain) == [f"dusk/{i}.png" for i in range(6)]
    views = [words(title) for title in page.select_one(".frames").select("figcaption")]
    assert views == ["Frame", "Before", "After", "Uncertainty"]
    assert "fieldfit check RUN MASKS" in words(page.select_one("#next"))


def test_undecodable_bytes_and_controls_in_file_names_are_replaced(page_of):
    name = b"caf\xe9".decode(errors="surrogateescape") + "\x1b\u202e.png"
    facts = image_run(AWKWARD, 1, skipped=[{"path": name, "reason": name}], command=name)
    page = page_of(replace(facts, images=replace(facts.images, names=[name])))
    for part in ("#uncertain", "#skipped", "#repeat"):
        assert "caf\ufffd\ufffd\ufffd.png" in words(page.select_one(part))


def test_bytes_depend_on_neither_folder_nor_date_nor_matplotlib_settings(tmp_path, monkeypatch):
    facts = image_run(["a", "b", "c"], features=True, epochs=1)
    write_run_page(tmp_path / "one/report.html", facts)
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    with mpl.rc_context({"text.usetex": True, "font.size": 30, "axes.facecolor": "black"}):
        settings = mpl.rcParams.copy()
        write_run_page(tmp_path / "two/report.html", facts)
        assert dict.items(mpl.rcParams) == dict.items(settings)
    one, two = (file.read_bytes() for file in tmp_path.glob("*/report.html"))
    assert one == two
