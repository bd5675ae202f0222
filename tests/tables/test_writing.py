import csv
import os

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fieldfit._core.errors import InputError
from fieldfit._tables import check_replaceable_table, read_table, write_table
from fieldfit._tables.writing import table_text

AWKWARD = ["=1+1", "+x", "-5", "@a", "\tx", "\rx", "'tis", "'=x", "''@", 'a,"b"', "a\rb", "a;b"]


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_formulas_stay_text_and_read_back_unchanged(tmp_path, dtype):
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"=name": pd.Series(AWKWARD, dtype=dtype), "value": -0.5}), path)
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))
    assert not any(row[0].startswith(tuple("=+-@\t\r")) for row in rows)
    assert pd.read_csv(path)["value"].tolist() == [-0.5] * len(AWKWARD)
    assert read_table(path).column("=name") == AWKWARD


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("'\"=+-@,;|\t\r\n é", max_size=5).map(lambda text: text + "x"), min_size=1))
def test_any_name_survives_the_trip(tmp_path_factory, names):
    names = [name.lstrip(" \n") for name in names]  # spaces round a cell are not part of it
    path = tmp_path_factory.getbasetemp() / "trip.csv"
    path.write_bytes(table_text(pd.DataFrame({"path": names, "label": "a"})).encode())
    assert read_table(path, columns=["path", "label"]).column("path") == names


def test_plain_tables_are_plain():
    frame = pd.DataFrame({"path": ["é.jpg"], "label": [None], "confidence": [0.5]})
    assert table_text(frame) == "path,label,confidence\né.jpg,,0.5\n"


def test_an_undecodable_file_name_is_spelled_out(tmp_path):
    names = pd.Series([os.fsdecode(b"caf\xe9.jpg")], dtype=object)
    write_table(pd.DataFrame({"path": names}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text(encoding="utf-8") == "path\ncaf\\udce9.jpg\n"


@pytest.mark.parametrize("content", [b"path,label\na,b\n", b"", b"\xff\xfe\x00"])
def test_only_our_own_table_is_replaceable(tmp_path, content):
    path, ending = tmp_path / "out.csv", ["label", "original_label"]
    write_table(pd.DataFrame(columns=["id", *ending]), path)
    check_replaceable_table(path, ending)
    path.write_bytes(content)
    with pytest.raises(InputError, match="not a table that this command wrote"):
        check_replaceable_table(path, ending)
