import openpyxl
import pytest

from fieldfit._core.errors import InputError
from fieldfit._tables import read_table, read_text
from fieldfit._tables.cells import parse_number, parse_whole_numbers
from fieldfit._tables.class_names import match_class

CLEAN = "path,label\ncafé 1.jpg,NA\nb.jpg,007\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Excel's plain CSV": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "headers": "LABEL,Path\nNA,café 1.jpg\n007,b.jpg".encode(),
    "spaces": ' path , label \n "café 1.jpg" , NA\nb.jpg ,007\u00a0\n'.encode(),
    "empty rows": "\npath,label\n,\ncafé 1.jpg,NA\n\nb.jpg,007\n,\n".encode(),
    "title": ("Checked by Ana, in May; line B\n\n" + CLEAN).encode(),
    "separator hint": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "extra columns": "n;path;note;label;\n1;café 1.jpg;a, b, c, d, e;NA;\n2;b.jpg;;007\n".encode(),
}


def saved(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, form):
    table = read_table(saved(tmp_path, SAVED[form]), columns=["path", "label"])
    assert table.column("path") == ["café 1.jpg", "b.jpg"]
    assert table.column("label") == ["NA", "007"]


@pytest.mark.parametrize(
    "text",
    [
        "id;a;b\nx;0,1;0,9\ny;0,5;0,5\n",
        "Scores, line B\nid;a;b\nx;0,1;0,9\ny;0,5;0,5\n",
        "Scores,,\n,,\nid,a,b\nx;1,0.1,0.9\ny;2,0.5,0.5\n",
    ],
)
def test_the_header_is_found_without_known_names(tmp_path, text):
    table = read_table(saved(tmp_path, text))
    assert table.headers == ["id", "a", "b"]
    assert [parse_number(cell) for cell in table.column("b")] == [0.9, 0.5]


def test_rows_know_their_line(tmp_path):
    path = saved(tmp_path, 'Title\n\nclass,note\na,"two\nlines"\n\nb,\n')
    assert read_table(path, columns=["class"]).lines == [4, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("name,share\nok,1\n", "no row with the headers class.*name, share"),
        ("class,share\nok,0,7\nbad,0,3\n", "row 2 has 3 cells.*decimal comma"),
        ('class,share,note\nok,0.7,"5 inch\nbad,0.3,\n', "row 2: a quote"),
        ("class,share,Share\nok,0.7,0.6\n", "2 columns named 'share'"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content), columns=["class"]).column("share")


def test_a_missing_file_and_a_folder_are_bad_input(tmp_path):
    for path in (tmp_path / "absent.txt", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_text(path)


def test_utf8_is_never_taken_for_a_code_page(tmp_path, caplog):
    text = "é\nقطة\nIMG_猫cat犬\nµm²\n"
    assert read_text(saved(tmp_path, text)) == text
    assert not caplog.text


def test_a_guessed_code_page_is_announced(tmp_path, caplog):
    assert read_text(saved(tmp_path, "Größe".encode("cp1252"))) == "Größe"
    assert "cp1252" in caplog.text


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet()
    for row in (["Line B"], [], [None, "Class", "Share"], [None, 7, 0.25], [None, "NA", "75 %"]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "prior.xlsx")
    table = read_table(tmp_path / "prior.xlsx", columns=["class"])
    assert table.column("class") == ["007", "NA"]
    assert table.column("share") == ["0.25", "75 %"]
    assert table.lines == [4, 5]

    sheet["C5"] = "=1-C4"
    book.save(tmp_path / "prior.xlsx")
    with pytest.raises(InputError, match="C5 has no saved value"):
        read_table(tmp_path / "prior.xlsx", columns=["class"])


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["1,200", "35", ""], [1200, 35, None]),
        (["1.200.000", "35"], [1_200_000, 35]),
        (["1\u202f200", "35"], [1200, 35]),
        (["1200.0", "3e2"], [1200, 300]),
        (["950.000", "1200.000"], [None, 1200]),
        (["2.5", "-1", "100%", "many"], [None] * 4),
    ],
)
def test_whole_numbers(texts, numbers):
    assert parse_whole_numbers(texts) == numbers


def test_class_names_match_loosely_only_where_that_is_unambiguous():
    classes = ["back_pack", "café", "Mac", "mac", "007"]
    names = ["Back Pack", "CAFE\u0301", "mac", "Mac", "MAC", "7"]
    assert [match_class(name, classes) for name in names] == [0, 1, 3, 2, None, None]
