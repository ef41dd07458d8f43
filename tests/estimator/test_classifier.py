import enum
import pickle
import random
import subprocess
import sys

import numpy
import pandas
import pytest
import spacy
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import MultiLabelBinarizer
from spacy.training import Example

from benchmarks.measure import measure
from spacy_membound import ConfigError, DataError, TextClassifier
from spacy_membound.estimator.targets import Targets
from tests.helpers import make_records, write_jsonl

TRAIN, TEST = make_records(150), make_records(21, seed=1)
NUMBERS = {"a": 10, "b": 2, "c": 33}


def column(records, key):
    return [record[key] for record in records]


def numbers(records):
    return [NUMBERS[label] for label in column(records, "label")]


def tagged(n, seed):
    rng = random.Random(seed)
    tags = [sorted(rng.sample("xyz", rng.randint(1, 2))) for _ in range(n)]
    return [" and ".join(f"about {tag * 4}" for tag in row) for row in tags], tags


@pytest.fixture(scope="module")
def fitted():
    frame = pandas.DataFrame({"text": column(TRAIN, "text"), "y": numbers(TRAIN)})
    frame.index += 100
    return TextClassifier(max_memory="2GiB", random_state=numpy.int64(0)).fit(
        frame["text"], frame["y"]
    )


def test_labels_come_back_in_the_type_given(fitted):
    texts = column(TEST, "text")
    assert fitted.classes_.tolist() == [2, 10, 33]
    assert fitted.predict(iter(texts)).tolist() == numbers(TEST)
    expected = [[fitted.nlp(text).cats[name] for name in ("2", "10", "33")] for text in texts]
    numpy.testing.assert_allclose(fitted.predict_proba(texts), expected, atol=1e-5)
    wrong = [2] * 7 + numbers(TEST)[7:]
    assert fitted.score(texts, wrong) == pytest.approx(accuracy_score(wrong, numbers(TEST)))
    with pytest.raises(DataError, match="none of the model's labels"):
        fitted.score(texts, column(TEST, "label"))


def test_it_explains_with_the_callers_labels(fitted):
    [row] = fitted.explain(["The law of the year. " * 30 + "topica0 topica1 topica2"], label=10)
    assert row["label"] == 10 and "topica" in row["passages"][0]["text"]


def test_it_is_saved_as_a_pipeline_and_pickles(fitted, tmp_path):
    texts = column(TEST, "text")
    fitted.save(tmp_path / "model")
    for copy in TextClassifier.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted)):
        assert copy.get_params() == fitted.get_params()
        assert copy.predict(texts).tolist() == numbers(TEST)
        numpy.testing.assert_allclose(copy.predict_proba(texts), fitted.predict_proba(texts), 1e-6)
    assert set(spacy.load(tmp_path / "model")("a").cats) == {"2", "10", "33"}
    assert ".fit-" not in (tmp_path / "model" / "config.cfg").read_text()


def test_initialising_another_component_leaves_the_classifier_as_it_is(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    nlp, text = spacy.load(tmp_path / "model"), TEST[0]["text"]
    nlp.add_pipe("tagger")
    example = Example.from_dict(nlp.make_doc("quite new words"), {"tags": ["A", "B", "A"]})
    with nlp.select_pipes(enable="tagger"):
        nlp.initialize(lambda: [example] * 3)
    assert nlp(text).cats == pytest.approx(fitted.nlp(text).cats, rel=1e-6)


@pytest.mark.parametrize("form", ["list", "matrix", "file"])
def test_several_labels_a_text(form, tmp_path):
    (texts, tags), (new, expected) = tagged(90, 0), tagged(12, 1)
    if form == "file":
        records = [{"note": text, "labels": row} for text, row in zip(texts, tags)]
        classifier = TextClassifier().fit(
            write_jsonl(tmp_path / "a.jsonl", records), text_field="note"
        )
        new = write_jsonl(tmp_path / "new.jsonl", [{"note": text, "body": "?"} for text in new])
        assert classifier.predict(new) == expected
        return
    if form == "matrix":
        tags, expected = (
            MultiLabelBinarizer(classes=[*"xyz"]).fit_transform(t) for t in (tags, expected)
        )
    classifier = TextClassifier().fit(iter(texts), tags)
    numpy.testing.assert_equal(classifier.predict(new), expected)
    assert classifier.score(new, expected) == 1


def test_scikit_learns_model_selection_takes_it():
    Topic = enum.Enum("Topic", "a b c")
    texts, labels = column(TRAIN, "text"), column(TRAIN, "label")
    classifier = TextClassifier(holdout=0.1)
    assert is_classifier(classifier) and repr(clone(classifier)) == "TextClassifier(holdout=0.1)"
    assert cross_val_score(classifier, texts, labels, cv=2, error_score="raise").min() > 0.8
    search = GridSearchCV(
        classifier, {"holdout": [0.0]}, cv=2, scoring="neg_log_loss", error_score="raise"
    )
    assert search.fit(texts, labels).score(column(TEST, "text"), column(TEST, "label")) > -1.0
    random.seed(5)
    assert classifier.fit(texts, map(Topic.__getitem__, labels)).predict(texts[:1])[0] is Topic.a
    assert random.random() == random.Random(5).random()


@pytest.mark.parametrize(
    "X, y, message",
    [
        (["a", "b"], ["x"], "y ends after 1"),
        (["a", "b"], ["x", None], "item 1: the label is missing"),
        (["a", "b"], ["x", pandas.NA], "item 1: the label is missing"),
        (["a", "b"], ["x", "y" * 1001], "item 1: the label 'y.* has over 1,000 characters.$"),
        (["a", "b"], [1, "1"], 'both the label "1"'),
        (["a", "b"], ["x", ["y"]], "same form"),
        (["a", float("nan")], ["x", "y"], "item 1: expected a string"),
        (["a", "b"], None, "y is None"),
        ("one text", None, "is not a file"),
        (pandas.DataFrame({"text": ["a"]}), ["x"], "column of texts"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(DataError, match=message):
        TextClassifier().fit(X, y)


@pytest.mark.parametrize(
    "params, message",
    [
        ({"holdout": 1.5}, "^holdout "),
        ({"frozen": True}, '(?s)^frozen .*preset="transformer"'),
        ({"preset": "transformer", "model": "./nothing"}, "^model "),
    ],
)
def test_a_bad_parameter_is_named_as_python_spells_it(params, message):
    with pytest.raises(ConfigError, match=message):
        TextClassifier(**params).fit(["a", "b"], ["x", "y"])


def test_a_label_that_an_update_added_has_the_others_type():
    assert Targets("one", {"0": 0, "1": 1}).classes(["1", "0", "2"])[0].tolist() == [0, 1, 2]


def test_it_must_be_fitted_first():
    with pytest.raises(ValueError, match="not fitted"):
        TextClassifier().predict(["a"])


FIT = """
import json, sys
from spacy_membound import TextClassifier
def column(key):
    return (json.loads(line)[key] for line in open("train.jsonl"))
TextClassifier(max_memory="1GiB").fit(column("text"), column("label")).save("fitted")
assert "sklearn" not in sys.modules
"""


def test_it_scores_and_peaks_as_the_commands_do(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", make_records(300, 400))
    command = [sys.executable, "-m", "spacy", "membound"]
    options = ["--holdout", "0.2", "--max-memory", "1GiB"]
    subprocess.run([*command, "init-config", "c.cfg", *options], cwd=tmp_path, check=True)
    train = [*command, "train", "c.cfg", "-o", "run", "--paths.train", "train.jsonl"]
    runs = [measure(argv, cwd=tmp_path) for argv in (train, [sys.executable, "-c", FIT])]
    assert [run.returncode for run in runs] == [0, 0], [run.output for run in runs]
    assert runs[1].peak_bytes < runs[0].peak_bytes + 50 * 2**20
    theirs, ours = (
        TextClassifier.load(tmp_path / name).predict_proba(column(TEST, "text"))
        for name in ("run/model-best", "fitted")
    )
    numpy.testing.assert_allclose(ours, theirs, atol=1e-6)
