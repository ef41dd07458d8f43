from dataclasses import replace

import numpy
import pytest
import spacy
from sklearn.metrics import accuracy_score, confusion_matrix
from spacy.scorer import Scorer

from spacy_membound.corpus.reader import create_corpus
from spacy_membound.inference.evaluate_file import evaluate_file
from tests.helpers import make_records, write_docbin

from .twins import GENERAL, MULTILABEL, flatten, make_twins, multilabel_records, stock_examples

BLANK = spacy.blank("en")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_docbin(tmp_path_factory.mktemp("d") / "a.spacy", BLANK, make_records(40), "abc")


def assert_same_scores(ours, stock, path, *, chunk=100, **options):
    expected = flatten(stock.evaluate(stock_examples(stock, path), **options))
    # Chunks of a few documents, and scores that spill to disk.
    ours.membound.adopt(replace(ours.membound.plan, predict_tokens=chunk, score_bytes=200))
    for examples in create_corpus(path)(ours), stock_examples(ours, path):
        assert flatten(ours.evaluate(examples, **options)) == pytest.approx(expected)


@pytest.mark.parametrize("path", [{}, GENERAL], ids=["engine", "general"])
def test_exclusive_scores_equal_stocks(tmp_path, data, path):
    records = make_records(40, seed=1)
    records += [{"text": "no labels", "cats": {}}, {"text": "a new one", "cats": {"z": 1}}]
    records += [{"text": "zeros", "cats": {"c": 0, "a": 0}}, {"text": "few", "cats": {"b": 1}}]
    twins = make_twins(data, **path)
    assert_same_scores(*twins, write_docbin(tmp_path / "dev.spacy", BLANK, records, "abc"))
    # Ties, for the AUC. Copies of a text are sure to round alike only if each has its own tile.
    records += [{**record, "label": "b"} for record in records[:5]]
    tied = write_docbin(tmp_path / "tied.spacy", BLANK, records, "abc")
    assert_same_scores(*twins, tied, chunk=100 if path else 1)


@pytest.mark.parametrize("options", [{}, {"per_component": True, "scorer_cfg": {"threshold": 0.4}}])
def test_multilabel_scores_equal_stocks_with_missing_labels(tmp_path, options):
    path = write_docbin(tmp_path / "data.spacy", BLANK, multilabel_records(60))
    assert_same_scores(*make_twins(path, **MULTILABEL), path, **options)


def test_a_positive_label_gives_stocks_score(tmp_path):
    path = write_docbin(tmp_path / "data.spacy", BLANK, make_records(30, labels="ab"), "ab")
    twins = make_twins(path, **{"initialize.components.textcat": {"positive_label": "b"}})
    assert_same_scores(*twins, path)


@spacy.registry.scorers("tests.hoarding_scorer")
def hoarding_scorer():
    def score(examples, **kwargs):
        kept = list(examples)
        return {
            "letters": sum(len(eg.reference.text) for eg in kept),
            "mean_a": numpy.mean([eg.predicted.cats["a"] for eg in examples]).round(4).item(),
        }

    return score


def test_a_custom_scorer_may_keep_the_examples_and_pass_twice(data):
    scorer = {"components.textcat.scorer": {"@scorers": "tests.hoarding_scorer"}}
    assert_same_scores(*make_twins(data, **scorer), data)


def test_a_scorer_object_is_honoured(data):
    ours, stock = make_twins(data)
    assert_same_scores(ours, stock, data, scorer=Scorer(stock))


@pytest.mark.parametrize("policy", [{}, {"long_docs": "window", "max_tokens": 8}])
def test_accuracy_and_confusion_are_per_document(data, policy):
    ours, _ = make_twins(data, **{f"corpora.train.{key}": value for key, value in policy.items()})
    records = make_records(40)
    gold = [record["label"] for record in records]
    guesses = [max(doc.cats, key=doc.cats.get) for doc in ours.pipe(r["text"] for r in records)]
    for corpus in create_corpus(data), create_corpus(data, **policy):
        assert ours.evaluate(corpus(ours))["cats_accuracy"] == accuracy_score(gold, guesses)
        matrix = ours.membound.evaluation["cats_confusion"]
        dense = [[matrix[row].get(column, 0) for column in "abc"] for row in "abc"]
        assert dense == confusion_matrix(gold, guesses).tolist()


def test_one_class_for_everything_is_warned_of(data, capsys):
    ours, _ = make_twins(data)
    [output] = [node for node in ours.get_pipe("textcat").model.walk() if node.name == "softmax"]
    output.get_param("b")[1] = 50
    ours.evaluate(create_corpus(data)(ours))
    assert 'predicts "b" for all 40 documents' in capsys.readouterr().err


def test_of_two_classifiers_the_one_with_the_files_labels_is_scored(data):
    ours, stock = make_twins(data)
    expected = stock.evaluate(stock_examples(stock, data))
    other = spacy.blank("en")
    other.add_pipe("textcat_multilabel").add_label("unrelated")
    other.initialize()
    ours.add_pipe("textcat_multilabel", source=other)
    assert evaluate_file(ours, data)["cats_f_per_type"] == expected["cats_f_per_type"]
