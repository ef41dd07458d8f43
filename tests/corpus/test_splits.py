from collections import Counter

import numpy
import pytest
import spacy

from spacy_membound.corpus import splits
from spacy_membound.corpus.splits import folds, holdout
from spacy_membound.errors import ConfigError, DataError
from spacy_membound.sources.record import ReadOptions
from spacy_membound.store.cache import open_store
from tests.helpers import write_jsonl

NLP = spacy.blank("en")
LABELS = ["a"] * 300 + ["b"] * 100 + ["c"] * 20 + ["lone"]


def make_store(folder, records, **options):
    return open_store(write_jsonl(folder / "a.jsonl", records), NLP, options=ReadOptions(**options))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    records = [{"text": "t", "label": label} for label in LABELS] + [{"text": "", "label": "a"}]
    return make_store(tmp_path_factory.mktemp("plain"), records)


@pytest.fixture(scope="module")
def grouped(tmp_path_factory):
    """Three labels, each with twenty groups of one to eight documents."""
    records = [
        {"text": "t", "label": f"l{group % 3}", "by": f"g{group}"}
        for group in range(60)
        for _ in range(1 + group % 8)
    ]
    return make_store(tmp_path_factory.mktemp("grouped"), records, group_field="by"), records


def test_a_holdout_is_stratified_and_seeded(store):
    train, dev = holdout(store, 0.2, seed=1)
    assert sorted([*train, *dev]) == list(range(len(LABELS)))
    assert Counter(LABELS[i] for i in dev) == {"a": 60, "b": 20, "c": 4}
    assert (holdout(store, 0.2, seed=1)[1] == dev).all()
    assert (holdout(store, 0.2, seed=2)[1] != dev).any()


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_neither_side_of_a_holdout_is_empty(store, share):
    train, dev = holdout(store, share, 0, [7, 3, 421, 350])
    assert len(train) and len(dev) and sorted([*train, *dev]) == [3, 7, 350]


def test_a_labels_only_document_stays_in_training(store):
    assert all(420 in holdout(store, share, 0)[0] for share in (0.5, 0.9))


def test_folds_test_every_document_once(store):
    tests = folds(store, 5, seed=0)
    assert sorted(numpy.concatenate(tests)) == list(range(len(LABELS)))
    for test in tests:
        counts = Counter(LABELS[i] for i in test)
        assert (counts["a"], counts["b"], counts["c"]) == (60, 20, 4)


@pytest.mark.parametrize("few_groups", [2000, 0])
def test_groups_stay_whole_and_labels_keep_their_share(grouped, monkeypatch, few_groups):
    monkeypatch.setattr(splits, "_FEW_GROUPS", few_groups)
    store, records = grouped
    totals = Counter(record["label"] for record in records)
    for parts, shares in (folds(store, 4, 0), [0.25] * 4), (holdout(store, 0.2, 0), [0.8, 0.2]):
        assert sorted(numpy.concatenate(parts)) == list(range(len(records)))
        assert sum(len({records[i]["by"] for i in part}) for part in parts) == 60
        for part, share in zip(parts, shares):
            counts = Counter(records[i]["label"] for i in part)
            assert all(abs(counts[label] - share * n) <= 8 for label, n in totals.items())
    assert set(holdout(store, 0.2, 0)[1]) != set(holdout(store, 0.2, 1)[1])


def test_a_rare_label_of_multilabel_data_reaches_every_fold(tmp_path):
    records = [
        {"text": "t", "labels": ["a", "rare"][: (i % 2) + (i % 20 == 1)]} for i in range(100)
    ]
    for test in folds(make_store(tmp_path, records), 5, 0):
        assert sum("rare" in records[i]["labels"] for i in test) == 1


def test_impossible_splits_are_refused(store, grouped):
    with pytest.raises(DataError, match="61 groups.*60 groups"):
        folds(grouped[0], 61, 0)
    with pytest.raises(DataError, match="1 document"):
        holdout(store, 0.2, 0, [0])
    with pytest.raises(ConfigError):
        folds(store, 1, 0)
    assert all(map(len, folds(grouped[0], 60, 0)))
