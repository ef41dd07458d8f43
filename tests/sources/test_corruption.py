"""Random damage gives a DataError or a valid read. Any other exception fails these tests."""

import gzip
import io
import json
import random
import zipfile
import zlib
from contextlib import suppress
from functools import cache, partial

import pytest
from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from spacy_membound.errors import DataError

from .reading import PACKERS, read, task, workbook, write, zipped

ROWS = [{"id": i, "text": f'é "{i}",\n\\', "cats": {"a": i % 2, "b": 0.5}} for i in range(4)]
TABLE = 'A title\nid,text,labels\n1,"é ""a"",\nb",x;y\n2,c,"[\'x\', 2]"\n3,d,\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def docbin():
    docs = [Doc(Vocab(), words=["a", "é", str(i)], user_data={"id": i}) for i in range(3)]
    for doc in docs:
        doc.cats = {"a": 1.0, 2: 0}
    return DocBin(attrs=[], docs=docs, store_user_data=True).to_bytes()


def parquet():
    arrow, out = pytest.importorskip("pyarrow"), io.BytesIO()
    pytest.importorskip("pyarrow.parquet").write_table(arrow.Table.from_pylist(ROWS), out)
    return out.getvalue()


def sheet():
    return workbook(data=[("id", "text", "label"), *((i, f"é {i}", i % 2) for i in range(3))])


@cache
def sheet_parts():
    with zipfile.ZipFile(io.BytesIO(sheet())) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "theme" not in name}


SHEET = "xl/worksheets/sheet1.xml"
# These are damaged before they are packed, where no checksum can catch it.
REPACK = {
    "inner.spacy": zlib.compress,
    "inner.xlsx": lambda xml: zipped(sheet_parts() | {SHEET: xml}),
}
SAMPLES = {
    "a.csv": TABLE.encode,
    "a.tsv": TABLE.replace(",", "\t").encode,
    "wide.csv": lambda: TABLE.encode("utf-16"),
    "unnamed": TABLE.encode,
    "a.jsonl": JSONL.encode,
    "a.jsonl.gz": lambda: gzip.compress(JSONL.encode(), mtime=0),
    "a.json": json.dumps(ROWS, indent=1).encode,
    "a.spacy": docbin,
    "inner.spacy": lambda: zlib.decompress(docbin()),
    "a.parquet": parquet,
    **{
        f"a.csv.{kind}": partial(PACKERS[kind], TABLE.encode())
        for kind in ("bz2", "xz", "zst", "zip")
    },
    "a.xlsx": sheet,
    "inner.xlsx": lambda: sheet_parts()[SHEET],
    "fasttext.txt": "__label__a é\n__label__a __label__b two\nthree __label__c\n".encode,
    "tasks.json": json.dumps([task("é", {"topic": ["a", "b"]}, {"topic": ["a"]})] * 3).encode,
    "wrapped.json": json.dumps({"data": ROWS}, indent=1).encode,
    "doccano.csv": "id,text,label,Comments\n1,é,a#b,\n2,two,a,\n3,three,,\n".encode,
}


def corrupt(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        noise = rng.choice([rng.randbytes(1), rng.randbytes(4), bytes([rng.choice(b'"\n,[{\\\0')])])
        removed = rng.choice([0, len(noise), len(noise), len(noise), 9, len(data)])
        data[start : start + removed] = noise
    return bytes(data)


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_an_error_or_a_valid_read(tmp_path, name):
    sample, rng = SAMPLES[name](), random.Random(name)
    repack = REPACK.get(name, bytes)
    whole = read(write(tmp_path / name, repack(sample)))
    assert len(whole) in (3, 4) and "é" in whole[0].text and whole[0].cats
    for _ in range(60 if name.endswith("xlsx") else 300):
        path = write(tmp_path / name, repack(corrupt(sample, rng)))
        options = {
            "on_error": rng.choice(["stop", "skip"]),
            "labelled": rng.random() < 0.8,
            "id_field": rng.choice([None, "id"]),
        }
        with suppress(DataError):
            for record in read(path, **options):
                json.dumps([record.text, record.cats, record.id], ensure_ascii=False).encode()
                assert all(type(k) is str and 0 <= v <= 1 for k, v in record.cats.items())
