import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from fieldfit._api.rectify import rectify
from fieldfit._core.errors import InputError
from fieldfit._priors import read_prior
from fieldfit._tables import read_table

SCORES = "file,NA,007\n001,0.9,0.1\n=b,0.6,0.4\nNA,0.8,0.2\n001,0.3,0.7\n"
HALF = {"007": 0.5}
RESULT = {
    "file": ["001", "=b", "NA", "001"],
    "label": ["NA", "007", "NA", "007"],
    "original_label": ["NA", "NA", "NA", "007"],
}
GUIDE = (Path(__file__).parents[2] / "docs/guides/priors.md").read_text(encoding="utf-8")


def saved(tmp_path, text=SCORES):
    (tmp_path / "scores.csv").write_text(text, encoding="utf-8")
    return tmp_path / "scores.csv"


@pytest.mark.parametrize(
    "text",
    [
        SCORES,
        "\ufeffScores;;\n\n" + SCORES.replace(",", ";").replace(".", ","),
        re.sub(r"0\.(\d)", r"\g<1>0 %", SCORES).replace(",", "\t"),
        SCORES.replace("\n", ",note\n"),
        "".join(f",{line},\n" for line in SCORES.splitlines()),
    ],
)
def test_scores_as_people_save_them(tmp_path, text):
    result = rectify(saved(tmp_path, text), HALF, out=tmp_path / "out.csv")
    assert result.to_dict("list") == RESULT
    assert result.attrs["gap"] == 0.0
    written = read_table(tmp_path / "out.csv")
    assert {header: written.column(header) for header in written.headers} == RESULT


def test_a_frame_keeps_its_ids_and_is_not_changed():
    frame = pd.DataFrame({"label": [7, 3], 0: [0.9, 0.6], 1: [0.1, 0.4]}, index=[5, 2])
    before = frame.copy()
    assert rectify(frame, {1: 0.5}).to_dict("list") == {
        "id": [7, 3],
        "label": ["0", "1"],
        "original_label": ["0", "0"],
    }
    assert frame.equals(before)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b\nx,0.5,0.5\ny,,0.5\n", "row 3: '' under 'a'"),
        ("id,a,b\nx,0.5,0.5\ny,nan,0.5\n", "row 3: 'nan' under 'a'"),
        ("id,a,b\nx,2.5,-1\n", "row 2: '2.5' under 'a'.*softmax"),
        ("id,a,b\n", "no row of scores"),
        ("id,a\nx,1\n", "fewer than two classes"),
        ("id,a,a\nx,0.5,0.5\n", "more than one column named 'a'"),
        ("x,0.4,0.6\ny,0.5,0.5\n", "Add a header row"),
        ("c,a,b\n0.2,0.3,0.5\n", "has no ids"),
        ("id,a,b\nx,0,5,0,5\ny,0,4,0,6\nz,0,3,0,7\n", "row 3: .* is not a probability"),
    ],
)
def test_bad_scores_are_refused_before_anything_is_written(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        rectify(saved(tmp_path, text), {"a": 0.5}, out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_rows_that_do_not_add_up_get_a_warning(tmp_path, caplog):
    rectify(saved(tmp_path, "id,a,b,confidence\nx,0.4,0.6,0.6\n"), {"a": {"max": 1}})
    assert "do not add up to 1" in caplog.text


def test_overwrite_replaces_only_an_earlier_result(tmp_path):
    scores, out, labels = saved(tmp_path), tmp_path / "out.csv", tmp_path / "labels.csv"
    labels.write_text("path,label\na,b\n")
    rectify(scores, HALF, out=out)
    for path, overwrite, message in [
        (out, False, "--overwrite"),
        (scores, True, "is an input"),
        (labels, True, "leaves it alone"),
    ]:
        before = path.read_bytes()
        with pytest.raises(InputError, match=message):
            rectify(scores, {"007": 1}, out=path, overwrite=overwrite)
        assert path.read_bytes() == before
    rectify(scores, {"007": {"max": 0}}, out=out, overwrite=True)
    assert read_table(out).column("label") == ["NA"] * 4


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, flags=re.DOTALL)


def test_the_guides_priors_are_valid(tmp_path):
    priors = [block for block in blocks("csv") if block.startswith("class")]
    assert len(priors) >= 3
    for text in priors:
        read_prior(saved(tmp_path, text), ["ok", "scratch", "dent"]).check(100)


def test_the_guides_examples_give_its_result_without_torch(tmp_path, monkeypatch):
    scores, prior, result = blocks("csv")[-3:]
    saved(tmp_path, scores)
    (tmp_path / "prior.csv").write_text(prior)
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", *shlex.split(blocks("sh")[0])]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == result
    assert "fieldfit._priors" in done.stderr
    assert not re.search(r"\| +torch$", done.stderr, flags=re.MULTILINE)

    names = {}
    exec(blocks("python")[0], names)
    assert names["labels"].to_csv(index=False, lineterminator="\n") == result
