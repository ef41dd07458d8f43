import json

import pytest
import spacy

from spacy_membound.corpus.checks import check_dev, check_labels, count_duplicates
from spacy_membound.errors import DataError
from spacy_membound.store.cache import open_store
from tests.helpers import make_records, run_spacy, small_config, write_jsonl

NLP = spacy.blank("en")


def make_store(path, field, values):
    return open_store(write_jsonl(path, [{"text": "t", field: value} for value in values]), NLP)


def test_faulty_labels_are_refused_with_place_and_count(tmp_path):
    cats = [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}, {"b": 1, "a": 1}, {"a": 0}, {"a": 0.5}, {}]
    store = make_store(tmp_path / "a.jsonl", "cats", cats)
    check_labels(store, [0, 1], exclusive=True, component="textcat")
    for indices, message in [
        ([0, 2, 3], r"(?s)line 3: 2 labels \('a', 'b'\), but topic takes.*2 documents are"),
        ([0, 4], r"(?s)line 5: no label.*1 document is"),
        ([0, 5], r"line 6: 'a' is 0.5"),
        ([6], "no document has a label"),
        ([], "no document with any text"),
    ]:
        with pytest.raises(DataError, match=message):
            check_labels(store, indices, exclusive=True, component="topic")


def test_one_label_is_too_few_to_choose_from(tmp_path):
    store = make_store(tmp_path / "a.jsonl", "label", ["a", "a"])
    with pytest.raises(DataError, match="at least two"):
        check_labels(store, None, exclusive=True, component="textcat")


def test_multilabel_data_without_negatives_gets_one_warning(tmp_path, capsys):
    lists = make_store(tmp_path / "a.jsonl", "labels", [["a"], ["b"]])
    check_labels(lists, None, exclusive=False, component="tags")
    assert not capsys.readouterr().err
    cats = make_store(tmp_path / "b.jsonl", "cats", [{"a": 1}, {"b": 1}])
    for _ in range(2):
        check_labels(cats, None, exclusive=False, component="tags")
    assert capsys.readouterr().err.count("no negative example of 2 labels ('a', 'b')") == 1


def test_dev_labels_and_texts_are_compared_with_training(tmp_path, capsys):
    records = make_records(10)
    train = open_store(write_jsonl(tmp_path / "train.jsonl", records[:6]), NLP)
    extra = [{"text": records[0]["text"] + "\n", "label": "a"}, {"text": "t", "label": "new"}]
    dev = open_store(write_jsonl(tmp_path / "dev.jsonl", records[5:] + extra), NLP)
    assert count_duplicates(train, None, dev, None) == 2
    assert count_duplicates(train, [0, 1], dev, None) == 1
    check_dev(train, None, dev, [1, 2])
    assert not capsys.readouterr().err
    check_dev(train, None, dev, None)
    warnings = capsys.readouterr().err
    assert "dev.jsonl, line 7: the training data has no example of the label 'new'" in warnings
    assert "2 of 7" in warnings


def test_prepare_reports_the_corpora_and_writes_a_manifest(tmp_path):
    records = make_records(30)
    train = write_jsonl(tmp_path / "train.jsonl", [*records[:24], {"text": "", "label": "a"}])
    dev = write_jsonl(tmp_path / "dev.jsonl", records[21:])
    small_config(**{"paths.train": str(train)}).to_disk(tmp_path / "c.cfg")
    out = tmp_path / "out" / "manifest.json"
    result = run_spacy("membound", "prepare", tmp_path / "c.cfg", "-o", out, "--paths.dev", dev)
    manifest = json.loads(out.read_text())
    n_tokens = sum(len(NLP(record["text"])) for record in records[:24])
    assert manifest["train"]["n_tokens"] == n_tokens
    assert manifest["train"]["labels"] == {"a": 8, "b": 8, "c": 8}
    assert (manifest["train"]["n_empty"], manifest["dev"]["n_docs"]) == (1, 9)
    assert manifest["duplicates"] == 3
    assert f"{n_tokens:,}" in result.stdout and "also in training: 3" in result.stdout
