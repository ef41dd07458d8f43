import pickle

import numpy
import pytest
import spacy
from spacy.lang.en import English
from spacy.language import Language
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.util import load_model_from_config, registry

from spacy_membound import BudgetError, DataError
from spacy_membound.pipeline import callbacks
from tests.helpers import make_records, small_config, write_docbin, write_jsonl

from .twins import GENERAL, assert_same_gradients, make_twins

TEXTS = [record["text"] for record in make_records(6, 50, seed=3)]
PATHS = pytest.mark.parametrize("path", [{}, GENERAL], ids=["engine", "general"])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "train.spacy"
    return write_docbin(file, spacy.blank("en"), make_records(12), "abc")


def blank(max_memory):
    budget = {"@callbacks": "spacy-membound.bound_memory.v1", "max_memory": max_memory}
    return spacy.blank("en", config={"nlp": {"after_creation": budget}})


def scores(docs):
    return numpy.array([list(doc.cats.values()) for doc in docs])


def assert_close(docs, expected):
    numpy.testing.assert_allclose(scores(docs), expected, atol=1e-5)


@PATHS
def test_predictions_equal_stocks_and_an_empty_text_needs_no_company(data, path):
    ours, stock = make_twins(data, **path)
    texts = ["", *TEXTS]
    expected = scores(stock.pipe(texts))
    assert_close(ours.pipe(texts), expected)
    assert_close(map(ours, texts), expected)
    assert [n for _, n in ours.pipe([("a", 1), ("b", 2)], as_tuples=True)] == [1, 2]


@PATHS
def test_a_saved_pipeline_keeps_its_windows(tmp_path, data, path):
    policy = {"corpora.train.long_docs": "window", "corpora.train.max_tokens": 4}
    ours, stock = make_twins(data, **path, **policy)
    ours.to_disk(tmp_path / "model")
    loaded = spacy.load(tmp_path / "model")
    text = "one two three four five six seven eight"
    expected = scores(stock.pipe(["one two three four", "five six seven eight"])).mean(axis=0)
    assert_close([loaded(text), *loaded.pipe([text])], [expected, expected])
    assert len(loaded(text)) == 8


def test_a_sourced_classifier_brings_its_truncation_to_prediction_and_training(data):
    bow = {"@architectures": "spacy.TextCatBOW.v3", "exclusive_classes": True, "ngram_size": 1}
    policy = {"corpora.train.long_docs": "truncate", "corpora.train.max_tokens": 2}
    model = {**bow, "no_output_layer": False}
    source, stock = make_twins(
        data, **policy, **{"nlp.pipeline": ["textcat"], "components.textcat.model": model}
    )
    nlp = blank("1GiB")
    nlp.add_pipe("textcat", source=source)
    assert_close([nlp("one two three")], scores([stock("one two")]))
    for pipeline, text in (nlp, "one two three"), (stock, "one two"):
        example = Example.from_dict(pipeline.make_doc(text), {"cats": {"a": 1}})
        pipeline.update([example], None, sgd=False)
    assert_same_gradients(nlp, stock)


def test_labels_added_by_hand_are_planned_for():
    nlp = blank("1GiB")
    textcat = nlp.add_pipe("textcat")
    for label in range(1000):
        textcat.add_label(str(label))
    with pytest.raises(BudgetError, match="1,000 labels"):
        nlp.initialize()


def test_ordinary_examples_are_checked_before_training():
    nlp = blank("1GiB")
    nlp.add_pipe("textcat")
    with pytest.raises(ValueError, match="E895"):
        nlp.initialize(lambda: [Example.from_dict(nlp.make_doc("x"), {"cats": {"a": 1, "b": 1}})])


def test_a_document_too_long_for_another_component_is_refused(data):
    ours, _ = make_twins(data)
    names = spacy.blank("en")
    names.add_pipe("ner").add_label("NAME")
    names.initialize()
    ours.add_pipe("ner", source=names)
    assert len(ours("a few words").cats) == 3
    with pytest.raises(BudgetError, match="400,000 tokens"):
        ours("a " * 400_000)


def test_a_pipeline_pickles_and_runs_in_two_processes(data):
    ours, _ = make_twins(data)
    ours.update([Example.from_dict(ours.make_doc("a"), {"cats": {"a": 1}})])
    expected = scores(ours.pipe(TEXTS))
    copy = pickle.loads(pickle.dumps(ours))
    assert isinstance(copy, English) and copy.membound.nlp is copy
    assert_close(copy.pipe(TEXTS), expected)
    assert_close(ours.pipe(TEXTS, n_process=2, batch_size=2), expected)


def test_a_text_over_max_length_loses_no_character(data):
    ours, stock = make_twins(data)
    text = "  \n".join(TEXTS)
    ours.max_length = 100
    doc = ours(text)
    assert [token.text_with_ws for token in doc] == [token.text_with_ws for token in stock(text)]
    assert_close([doc], scores([stock(text)]))


def test_another_listener_still_trains_and_predicts(data):
    listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 16}
    tagger = {
        "factory": "tagger",
        "model": {"@architectures": "spacy.Tagger.v2", "tok2vec": listener},
    }
    extra = {"nlp.pipeline": ["tok2vec", "tagger", "textcat"], "components.tagger": tagger}
    results = []
    for bounded in True, False:
        nlp = load_model_from_config(small_config(bounded, **extra), auto_fill=True)
        gold = {"tags": ["A", "B", "A"], "cats": {"a": 1, "b": 0}}
        examples = [Example.from_dict(nlp.make_doc("one two three"), gold)]
        spacy.util.fix_random_seed(0)
        optimizer = nlp.initialize(lambda examples=examples: examples)
        for _ in range(5):
            nlp.update(examples, sgd=False)
            for _, pipe in nlp.pipeline:
                pipe.finish_update(optimizer)
        assert nlp.evaluate(examples)["tag_acc"] == 1
        results.append(nlp(TEXTS[0]))
    ours, stock = results
    assert [token.tag_ for token in ours] == [token.tag_ for token in stock]
    numpy.testing.assert_allclose(ours.tensor, stock.tensor, atol=1e-4)
    assert_close([ours], scores([stock]))


@Language.component("tests_reads_tensor")
def reads_tensor(doc):
    doc.user_data["shape"] = doc.tensor.shape
    return doc


def test_the_tensor_is_computed_only_if_something_may_read_it(data):
    ours, _ = make_twins(data)
    assert ours("a b c").tensor.size == 0
    ours.add_pipe("tests_reads_tensor")
    assert ours("a b c").user_data["shape"] == (3, 16)


def test_labels_come_from_the_whole_corpus_even_when_streaming(tmp_path):
    records = [*make_records(300, 3, labels="ab"), {"text": "last", "label": "z"}]
    path = str(write_jsonl(tmp_path / "data.jsonl", records))
    config = small_config(**{"paths.train": path, "paths.dev": path, "training.max_epochs": -1})
    assert init_nlp(config).get_pipe("textcat").labels == ("a", "b", "z")


def test_two_labels_for_an_exclusive_classifier_stop_the_run_before_it_starts(tmp_path):
    records = [*make_records(5), {"text": "both", "labels": ["a", "b"]}]
    path = str(write_jsonl(tmp_path / "data.jsonl", records))
    with pytest.raises(DataError, match=r"data.jsonl, \w+ 6"):
        init_nlp(small_config(**{"paths.train": path, "paths.dev": path}))


def test_the_budget_may_be_a_variable():
    config = small_config(max_memory="${system.memory}", **{"system.memory": "700MB"})
    assert load_model_from_config(config, auto_fill=True).membound.budget.max_memory == 7 * 10**8


def test_memory_is_released_after_each_epoch_and_evaluation(monkeypatch):
    nlp = load_model_from_config(small_config(False), auto_fill=True)
    before_update = registry.callbacks.get("spacy-membound.release_memory.v1")()
    released = []
    monkeypatch.setattr(callbacks, "release", lambda: released.append(step))
    for step in range(25):
        before_update(nlp, {"step": step, "epoch": step // 15})
    assert released == [1, 11, 15, 21]
