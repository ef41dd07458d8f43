import io
import sys
import zipfile

import pytest

from spacy_membound.errors import ConfigError, DataError
from spacy_membound.units import MiB

from .reading import pairs, read, warnings, workbook, write, zipped

HEADER = ("text", "label")
ROWS = [("Café, “bon”", "pos"), ("two\nlines", "3"), ("1984", "pos")]
FORMS = {
    "clean": [HEADER, *ROWS],
    "numbers": [HEADER, ROWS[0], ("two_x000D_\nlines", 3.0), (1984, "pos")],
    "title": [("Reviews, 2024",), (), HEADER, *ROWS],
    "empty rows": [(), HEADER, ROWS[0], (None, None), (), *ROWS[1:], (" ",)],
    "header case": [(" TEXT ", "Label"), *ROWS],
    "indented": [(None, *row) for row in [HEADER, *ROWS]],
    "sparse last column": [(*HEADER, "seen"), *ROWS],
}


def edited(book, old, new):
    with zipfile.ZipFile(io.BytesIO(book)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    return zipped({name: part.replace(old, new) for name, part in parts.items()})


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_sheet_reads_like_a_clean_one(tmp_path, form):
    assert pairs(write(tmp_path / "a.XLSX", workbook(data=FORMS[form]))) == pairs(tmp_path) == ROWS


def test_the_sheet_with_the_data_is_read_and_the_others_are_named(tmp_path):
    book = workbook(About=[("By Ann",)], May=[HEADER, *ROWS], June=[HEADER, ("x", "y")], Blank=[])
    path = write(tmp_path / "a.xlsx", book)
    assert pairs(path) == ROWS
    assert "'May' is read, and not 'About', 'June'. To choose" in warnings(path)
    assert pairs(path, sheet="june") == [("x", "y")]


def test_a_bad_row_is_named_by_its_number_in_the_sheet(tmp_path):
    path = write(tmp_path / "a.xlsx", workbook(data=[("Title",), HEADER, (), ("no label",)]))
    with pytest.raises(DataError, match="a.xlsx, row 4: the label is empty"):
        read(path)


def test_a_wrong_stated_size_loses_no_row(tmp_path):
    book = edited(workbook(data=FORMS["clean"]), b'ref="A1:B4"', b'ref="A1:A1"')
    assert pairs(write(tmp_path / "a.xlsx", book)) == ROWS


def test_the_record_limit_holds_after_unpacking(tmp_path):
    book = edited(workbook(data=FORMS["clean"]), b"1984", b"a" * 2 * MiB)
    with pytest.raises(DataError, match="larger than the limit"):
        read(write(tmp_path / "a.xlsx", book), max_record_bytes=MiB)


def test_without_openpyxl_the_error_says_what_to_install(tmp_path, monkeypatch):
    path = write(tmp_path / "a.xlsx", workbook(data=FORMS["clean"]))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ConfigError, match=r"pip install openpyxl.*\[excel\]"):
        read(path)
