import gzip
import sys

import pytest

from spacy_membound.errors import ConfigError, DataError

from .reading import pairs, read, write

arrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def write_parquet(path, **columns):
    parquet.write_table(arrow.table(columns), path, row_group_size=300)
    return path


def test_rows_come_in_order_across_groups(tmp_path):
    texts, labels = [f"é {i}" for i in range(1000)], [i % 3 for i in range(1000)]
    path = write_parquet(tmp_path / "a.parquet", Text=texts, label=labels, raw=[b"\xff"] * 1000)
    zipped = write(tmp_path / "a.parquet.gz", gzip.compress(path.read_bytes()))
    assert pairs(path) == pairs(zipped) == list(zip(texts, map(str, labels)))


@pytest.mark.parametrize(
    "columns, cats",
    [
        ({"labels": [["a", "b"]]}, {"a": 1, "b": 1}),
        ({"label": arrow.array(["a"]).dictionary_encode()}, {"a": 1}),
        ({"cats": [{"a": 0.0, "b": None}]}, {"a": 0}),
        ({"cats": arrow.array([[(1, 1.0)]], arrow.map_(arrow.int8(), arrow.float32()))}, {"1": 1}),
        ({"a": [True], "b": [0]}, {"a": 1, "b": 0}),
    ],
)
def test_label_forms(tmp_path, columns, cats):
    assert read(write_parquet(tmp_path / "a.parquet", text=["hi"], **columns))[0].cats == cats


def test_a_bad_row_is_named(tmp_path):
    with pytest.raises(DataError, match="a.parquet, row 2: 'text' is None"):
        read(write_parquet(tmp_path / "a.parquet", text=["hi", None], label=[1, 2]))


def test_without_pyarrow_the_error_says_what_to_install(tmp_path, monkeypatch):
    path = write_parquet(tmp_path / "a.parquet", text=["hi"], label=[1])
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ConfigError, match="pip install pyarrow"):
        read(path)
