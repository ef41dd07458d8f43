import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spacy_membound.errors import DataError
from spacy_membound.sources import source
from spacy_membound.sources.faults import MAX_LISTED, Faults

from .reading import pairs, read, write

GOOD = '{"text": "ok", "label": "a"}\n'
WRITERS = {
    "lines": lambda rows, **kw: "".join(json.dumps(row, **kw) + "\n" for row in rows),
    "array": json.dumps,
    "indented array": lambda rows, **kw: json.dumps(rows, indent=2, **kw),
    "indented objects": lambda rows, **kw: "\n".join(json.dumps(r, indent=1, **kw) for r in rows),
    "wrapped": lambda rows, **kw: json.dumps({"version": 1, "data": rows}, **kw),
}
TEXT = st.text(st.sampled_from('"\\[]{},\n\r\u2028é😀') | st.characters(codec="utf8"), max_size=12)
ANYTHING = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
ROW = st.fixed_dictionaries(
    {
        "meta": ANYTHING,
        "text": TEXT,
        "id": st.integers(),
        "cats": st.dictionaries(st.sampled_from("abc"), st.floats(0, 1)),
    }
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    rows=st.lists(ROW, min_size=1, max_size=3),
    form=st.sampled_from(list(WRITERS)),
    escaped=st.booleans(),
    encoding=st.sampled_from(["utf8", "utf-8-sig", "utf-16"]),
    chunk=st.sampled_from([61, 97, 65536]),
)
def test_records_match_the_json_module(tmp_path_factory, rows, form, escaped, encoding, chunk):
    content = WRITERS[form](rows, ensure_ascii=escaped).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "CHUNK", chunk)
        records = read(write(tmp_path_factory.getbasetemp() / "rows.json", content))
    assert [(r.text, r.id, r.cats) for r in records] == [
        (row["text"], row["id"], row["cats"]) for row in rows
    ]


@pytest.mark.parametrize("name", ["a.jsonl", "a.JSON", "a.ndjson.gz", "no suffix"])
@pytest.mark.parametrize("form", WRITERS)
def test_the_content_decides_the_form(tmp_path, name, form):
    content = WRITERS[form]([{"Text": "a", "Label": 1}, {"Text": "b", "Label": 2}]).encode()
    path = write(tmp_path / name, gzip.compress(content) if name.endswith("gz") else content)
    assert pairs(path) == [("a", "1"), ("b", "2")]


@pytest.mark.parametrize(
    "line, message",
    [
        ('{"text": "a", "label": ', "not valid JSON"),
        ("3", "not an object"),
        ('{"comment": "a", "label": "a"}', "no field 'text'"),
        ('{"text": "a", "category": "a"}', "no label field"),
        ('{"text": null, "label": "a"}', "not text"),
        ('{"text": "a", "label": null}', "label is empty"),
        ('{"text": "a", "label": "a", "label": "b"}', "given twice"),
        ('{"text": "\\ud83d", "label": "a"}', "half a character"),
        ('{"text": "a", "cats": {"a": 1.5}}', "not a number from 0 to 1"),
        ('{"text": "a", "cats": {"a": NaN}}', "not a number from 0 to 1"),
        ('{"text": "a", "labels": [0, 1, 0]}', "vector of 0 and 1"),
        ('{"text": "a", "label": "a", "x": ' + "[" * 101 + "]" * 101 + "}", "nested more than"),
        ('{"x": ' * 100_000, "nested more than"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_line_is_named_or_skipped(tmp_path, line, message):
    path = write(tmp_path / "a.jsonl", f"{GOOD}\n{line}\n{GOOD}")
    with pytest.raises(DataError, match=f"a.jsonl, line 3: .*{message}"):
        read(path)
    assert [record.number for record in read(path, on_error="skip")] == [1, 4]


@pytest.mark.parametrize(
    "content, message",
    [
        (f"[\n{GOOD},{GOOD}", "line 4: .*cut off"),
        (f'[\n{GOOD},{{"text": "cut', "line 3: the file ends inside"),
        (f"[\n{GOOD}{GOOD}]", "line 3: expected a comma"),
        (f'[\n{GOOD},{{"text": "a"}}]', r"line 3 \(record 2\): no label"),
        ("[" * 100_000, "nested more than"),
        ('[{"text": "' + "a" * 300_000, "larger than the limit"),
        ('{"text": "' + "a" * 300_000, "larger than the limit"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(write(tmp_path / "a.json", content), max_record_bytes=100_000)


def test_fields_may_be_nested(tmp_path):
    row = {"data": {"body": "hi"}, "label": "a", "meta": {"key": 4.0, "user": 7}}
    path = write(tmp_path / "a.jsonl", json.dumps(row))
    [record] = read(path, text_field="data.body", id_field="meta.key", group_field="meta.user")
    assert (record.text, record.id, record.group) == ("hi", 4, "7")


def test_unlabelled_reading_ignores_labels_and_takes_bare_strings(tmp_path):
    path = write(tmp_path / "a.json", '["one", {"text": "two", "cats": {"a": 9}}]')
    records = read(path, labelled=False)
    assert [(r.text, r.cats, r.id) for r in records] == [("one", {}, None), ("two", {}, None)]


def test_the_list_of_faults_is_bounded_and_the_count_is_not(tmp_path):
    faults = Faults()
    read(write(tmp_path / "a.jsonl", "oops\n" * 500), on_error="skip", faults=faults)
    assert (len(faults), len(faults.listed)) == (500, MAX_LISTED)


@pytest.mark.parametrize("chunk", [5, 65536])
def test_an_array_as_python_writes_it_is_read(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(source, "CHUNK", chunk)
    row = {"text": 'NaN,] "\\', "label": "a", "id": 10**30, "x": [float("nan"), -float("inf")]}
    content = f'[{json.dumps(row)}, {{"text": "raw\ttab", "label": 0.5}},\n]'
    assert [(r.text, r.cats, r.id) for r in read(write(tmp_path / "a.json", content))] == [
        (row["text"], {"a": 1}, 10**30),
        ("raw\ttab", {"0.5": 1}, None),
    ]


MANY = [{"text": f"{i} " + "word " * 200, "label": "a"} for i in range(3000)]


@pytest.mark.parametrize("indent", [None, 1])
def test_wrapped_records_have_a_limit_each_and_not_together(tmp_path, indent):
    content = json.dumps({"tags": [{"name": "a"}], "data": MANY, "n": 3000}, indent=indent)
    records = read(write(tmp_path / "a.json", content), max_record_bytes=2 << 20)
    assert [record.text for record in records] == [row["text"] for row in MANY]


def test_a_second_list_of_records_is_not_dropped_in_silence(tmp_path):
    with pytest.raises(DataError, match="Save each list as a file"):
        read(write(tmp_path / "a.json", json.dumps({"train": MANY, "test": MANY[:1]})))


def test_a_long_bad_line_is_skipped_like_a_short_one(tmp_path):
    long = json.dumps({"text": "é\n" * 300_000, "label": "a"})
    path = write(tmp_path / "a.jsonl", f"{GOOD}{long[:-1]}\n{long}\n{GOOD}")
    with pytest.raises(DataError, match="line 2: the file ends inside|line 2: .*JSON"):
        read(path)
    records = read(path, on_error="skip")
    assert [(r.number, len(r.text)) for r in records] == [(1, 2), (3, 600_000), (4, 2)]
