"""Random damage gives a DataError or a valid read. Any other exception fails these tests."""

import gzip
import io
import json
import random
import zlib
from contextlib import suppress

import pytest
from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from spacy_membound.errors import DataError

from .reading import read, write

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


SAMPLES = {
    "a.csv": TABLE.encode,
    "a.tsv": TABLE.replace(",", "\t").encode,
    "wide.csv": lambda: TABLE.encode("utf-16"),
    "unnamed": TABLE.encode,
    "a.jsonl": JSONL.encode,
    "a.jsonl.gz": lambda: gzip.compress(JSONL.encode(), mtime=0),
    "a.json": json.dumps(ROWS, indent=1).encode,
    "a.spacy": docbin,
    # Damaged before compression, where the checksum can't catch it.
    "inner.spacy": lambda: zlib.decompress(docbin()),
    "a.parquet": parquet,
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
    for _ in range(300):
        data = corrupt(sample, rng)
        path = write(tmp_path / name, zlib.compress(data) if name == "inner.spacy" else data)
        options = {
            "on_error": rng.choice(["stop", "skip"]),
            "labelled": rng.random() < 0.8,
            "id_field": rng.choice([None, "id"]),
        }
        with suppress(DataError):
            for record in read(path, **options):
                json.dumps([record.text, record.cats, record.id], ensure_ascii=False).encode()
                assert all(type(k) is str and 0 <= v <= 1 for k, v in record.cats.items())
