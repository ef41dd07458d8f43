import io
import pickle
import tarfile

import pytest

from spacy_membound.errors import DataError
from spacy_membound.units import MiB

from .reading import PACKERS, feed, pairs, read, warnings, write, zipped

TABLE = "text,label\nthé,a\nbye,b\n".encode()
ROWS = [("thé", "a"), ("bye", "b")]


@pytest.mark.parametrize("kind", PACKERS)
def test_a_packed_file_reads_like_the_plain_one(tmp_path, monkeypatch, kind):
    packed = PACKERS[kind](TABLE)
    feed(monkeypatch, packed)
    assert pairs("-") == pairs(write(tmp_path / f"a.CSV.{kind}", packed)) == pairs(tmp_path) == ROWS
    assert pairs(write(tmp_path / "misnamed.csv", packed)) == ROWS


@pytest.mark.parametrize("kind", PACKERS)
def test_the_record_limit_holds_after_unpacking(tmp_path, kind):
    path = write(tmp_path / f"a.csv.{kind}", PACKERS[kind](TABLE + b"a" * 2 * MiB + b",a\n"))
    with pytest.raises(DataError, match="line 4: a record is larger than the limit of 1.0 MiB"):
        read(path, max_record_bytes=MiB)


@pytest.mark.parametrize("kind", PACKERS)
def test_a_packed_file_that_is_cut_off_is_refused(tmp_path, kind):
    with pytest.raises(DataError, match="cut off"):
        read(write(tmp_path / f"a.csv.{kind}", PACKERS[kind](TABLE)[:-5]), on_error="skip")


def test_the_file_in_a_zip_names_the_format(tmp_path):
    path = write(tmp_path / "archive.zip", zipped({"letter.txt": "Dear Ann,\nhello\n"}))
    assert [record.text for record in read(path, labelled=False)] == ["Dear Ann,\nhello\n"]


def test_an_archive_beside_its_contents_is_not_read_twice(tmp_path):
    write(tmp_path / "a.csv", TABLE)
    write(tmp_path / "a.csv.zip", PACKERS["zip"](TABLE))
    assert pairs(tmp_path) == ROWS
    assert "not read: 'a.csv.zip'" in warnings(tmp_path)


def tar(mode):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode=mode) as archive:
        archive.addfile(tarfile.TarInfo("a.csv"), io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize(
    "content, what",
    [
        (tar("w"), "a tar archive"),
        (tar("w:gz"), "a tar archive"),
        (b"7z\xbc\xaf\x27\x1c\0\4", "a 7-Zip archive"),
        (b"Rar!\x1a\x07\x01\0", "a RAR archive"),
        (pickle.dumps(["some text"], 4), "a Python pickle"),
        (zipped({"word/document.xml": "", "b": ""}), "a Word document"),
        (zipped({"train.csv": TABLE, "test.csv": TABLE}), "2 files .'train.csv', 'test.csv'"),
        (PACKERS["gz"](PACKERS["gz"](PACKERS["gz"](PACKERS["gz"](TABLE)))), "more than 3 times"),
    ],
    ids=range(8),
)
def test_other_archives_are_refused_by_name(tmp_path, content, what):
    with pytest.raises(DataError, match=what):
        read(write(tmp_path / "data", content))
