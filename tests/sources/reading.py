import bz2
import gzip
import io
import lzma
import sys
import zipfile
from importlib import import_module

import pytest

from spacy_membound.sources.faults import Faults
from spacy_membound.sources.read import read_records
from spacy_membound.sources.record import ReadOptions


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode("utf8"))
    return path


def read(path, *, labelled=True, faults=None, max_record_bytes=None, **options):
    records = read_records(
        path,
        ReadOptions(**options),
        labelled=labelled,
        faults=Faults() if faults is None else faults,
        max_record_bytes=max_record_bytes,
    )
    return list(records)


def pairs(path, **options):
    """(text, label) for records that have one label each."""
    return [(record.text, *record.cats) for record in read(path, **options)]


def warnings(path, **options):
    faults = Faults()
    read(path, faults=faults, **options)
    return "\n".join([*faults.notes, *faults.tallies])


def zipped(files):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return out.getvalue()


def workbook(**sheets):
    """An .xlsx file's bytes, from each sheet's rows."""
    book = pytest.importorskip("openpyxl").Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out := io.BytesIO())
    return out.getvalue()


def task(text, *annotations, **more):
    """A Label Studio task. Each annotation maps a question to its choices."""
    done = [
        {"result": [{"from_name": q, "value": {"choices": c}} for q, c in answers.items()]}
        for answers in annotations
    ]
    return {"id": 7, "data": {"text": text}, "annotations": done, **more}


def feed(monkeypatch, content):
    data = content if isinstance(content, bytes) else content.encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
PACKERS = {
    "gz": lambda data: gzip.compress(data, mtime=0),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": zstd.compress,
    "zip": lambda data: zipped({"export/": "", "export/data": data, "__MACOSX/._data": "x"}),
}
