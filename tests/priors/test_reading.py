import json

import numpy as np
import pandas as pd
import pytest

from fieldfit._core.errors import InputError
from fieldfit._priors import read_prior

CLASSES = ["ok", "NA", "007"]


@pytest.fixture
def read(tmp_path):
    def read(text, tolerance=0.1):
        (tmp_path / "prior.csv").write_text(text, encoding="utf-8")
        return read_prior(tmp_path / "prior.csv", CLASSES, tolerance)

    return read


@pytest.mark.parametrize(
    "source",
    [
        "class,share\nok,0.7\nNA,0.2\n007,0.1\n",
        "\ufeffLine B;;\n;;\nShare;Note;CLASS\n0,1;;007\n70 %;most; OK \n;;\n20%;;NA\n1;;Total\n",
        "class\tShare (%)\nok\t70\nNA\t20,0\n007\t10%\n",
        'class,count\nok,"1,400"\nNA,400\n007,200\n',
        "class,count,share\nok,7,70%\nNA,2,20%\n007,1,\n",
        "class,Minimum,max\nok,.63,.77\nNA,.18,.22\n007,9%,1.1e-1\n",
        {"ok": 0.7, "NA": "20%", "007": {"share": np.float32(0.1), "rank": None}},
        pd.DataFrame({"Class": CLASSES, "count": [7.0, 2.0, 1.0], "min": np.nan}),
        pd.DataFrame({"share": [0.7, 0.2, 0.1]}, index=CLASSES),
        pd.Series(["ok"] * 7 + ["NA"] * 2 + ["007"]).value_counts(normalize=True),
    ],
)
def test_every_spelling_gives_the_same_prior(read, source):
    prior = read(source) if isinstance(source, str) else read_prior(source, CLASSES)
    assert json.loads(json.dumps(prior.to_json())) == {
        "format_version": 1,
        "classes": CLASSES,
        "lower": [0.63, 0.18, 0.09],
        "upper": [0.77, 0.22, 0.11],
        "orders": [],
    }


def test_partial_knowledge(read):
    prior = read("class,max,at_least\n007,0\nNA,,ok\n")
    assert prior.lower.tolist() == [0, 0, 0]
    assert prior.upper.tolist() == [1, 1, 0]
    assert prior.orders == [(1, 0)]


def test_equal_ranks_are_not_ordered(read):
    assert read("class,rank\nok,1\nNA,1\n007,3\n").orders == [(0, 2), (1, 2)]


def test_tied_ranks_cost_their_sum_and_not_their_product():
    classes = [f"c{index}" for index in range(2000)]
    ranks = {name: {"rank": 1 + index % 2} for index, name in enumerate(classes)}
    assert len(read_prior(ranks, classes).ordering.edges) == 2000


def test_a_misspelled_column_is_not_dropped_in_silence(read, caplog):
    read("class,min,maxx,note\nok,0.1,0.5,hello\n")
    assert "'maxx' is ignored" in caplog.text
    assert "note" not in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,share\nokk,0.5", "row 2: there is no class 'okk'. Did you mean 'ok'"),
        ("class,share\nok,25", "row 2: share '25'.*0.25 or 25%"),
        ("class,min\nok,-0.1", "row 2: min '-0.1'"),
        ("class,max\nok,120%", "row 2: max '120%'"),
        ("class,share\nok,nan", "row 2: share 'nan'"),
        ("class,share\n,0.5", "row 2 names no class"),
        ("class,share\nok,0.5\nOK,0.4", "row 3: 'OK' is also in row 2"),
        ("class,weight\nok,0.5", "says nothing"),
        ("class,count\nok,5\nNA,3", "no count for 007"),
        ("class,count\nok,0\nNA,0\n007,0", "every count is 0"),
        ("class,count\nok,1.000\nNA,1300\n007,2", "row 2: count '1.000'"),
        ("class,count,share\nok,5,0.9\nNA,3\n007,2", "disagree in row 2"),
        ("class,rank\nok,first", "row 2: rank 'first'"),
        ("class,at_least\nok,20%", "row 2: at_least takes the name.*'min'"),
        ("class,rank,at_least\nok,1\nNA,2,ok\n007,3", r"circle through row 2 .*row 3 \([^(]*$"),
        ("class,min,max\nok,0.6,0.5", "above the highest, in row 2"),
        ("class,min\nok,0.6\nNA,\n007,0.6", r"at least 120%, in row 2 \(ok: min 0.6\), row 4"),
        ("class,max\nok,0.2\nNA,0.2\n007,0.2", "at most 60%, in row 2.*row 3.*row 4"),
        ("class,share\nok,0.3\nNA,0.3\n007,0.2", "at most 88%"),
        ("class,rank,min,max\nok,1,,0.4\nNA,2,0.45", "order goes against.*row 2.*row 3"),
        ("class,rank,min\nok,1\nNA,2,0.6", "at least 120%, in row 2.*row 3"),
    ],
)
def test_a_bad_prior_is_refused_by_row(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("source", "tolerance", "message"),
    [
        ({"ok": {"mn": 0.5}}, 0.1, "Did you mean 'min'"),
        ({"ok": [0.1, 0.2]}, 0.1, "is not a share"),
        ({}, 0.1, "says nothing"),
        ([0.7, 0.2, 0.1], 0.1, "is a list"),
        (pd.DataFrame({"share": [0.5]}), 0.1, "no 'class' column"),
        ({"ok": 0.5}, -1, "tolerance"),
        ({"ok": 0.5}, float("nan"), "tolerance"),
    ],
)
def test_bad_python_arguments(source, tolerance, message):
    with pytest.raises(InputError, match=message):
        read_prior(source, CLASSES, tolerance)
