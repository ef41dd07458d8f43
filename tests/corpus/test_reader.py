import io
import pickle
import random

import numpy
import pytest
from spacy.tokens import Doc
from spacy.training import Corpus, Example
from spacy.training.augment import create_lower_casing_augmenter
from spacy.training.initialize import init_nlp
from spacy.training.loop import train
from spacy.util import load_model_from_config

from spacy_membound import ConfigError, DataError
from spacy_membound.corpus.reader import create_corpus
from tests.helpers import make_records, parameters, small_config, write_jsonl


def contents(examples):
    return [([t.text_with_ws for t in eg.predicted], eg.reference.cats) for eg in examples]


@pytest.mark.parametrize("limit", [0, 7])
def test_examples_equal_stocks(nlp, docbin, limit):
    ours, stock = create_corpus(docbin, limit=limit)(nlp), Corpus(docbin, limit=limit)(nlp)
    assert contents(ours) == contents(stock)


def test_a_handle_answers_like_an_example(nlp, docbin):
    handle, example = next(create_corpus(docbin)(nlp)), next(Corpus(docbin)(nlp))
    assert isinstance(handle, Example) and isinstance(handle.predicted, Doc)
    assert (len(handle), handle.text) == (len(example), example.text)
    assert handle.to_dict() == example.to_dict()
    assert handle.get_aligned("ORTH") == example.get_aligned("ORTH")
    assert pickle.loads(pickle.dumps(handle)).text == example.text


def test_an_augmenter_gives_what_it_gives_stock(nlp, docbin):
    augmenter = create_lower_casing_augmenter(0.5)
    random.seed(0)
    stock = contents(Corpus(docbin, augmenter=augmenter)(nlp))
    random.seed(0)
    assert contents(create_corpus(docbin, augmenter=augmenter)(nlp)) == stock
    assert stock != contents(Corpus(docbin)(nlp))


def test_the_reader_alone_trains_stocks_weights_to_the_bit(docbin):
    weights = []
    for reader in ("spacy.Corpus.v1", "spacy-membound.Corpus.v1"):
        block = {"@readers": reader, "path": str(docbin), "limit": 8}
        nlp = init_nlp(small_config(False, **{"corpora.train": block, "corpora.dev": block}))
        train(nlp, stdout=io.StringIO())
        weights.append(parameters(nlp))
    numpy.testing.assert_equal(*weights)


def test_streaming_shuffles_a_sorted_file_anew_each_epoch(tmp_path):
    records = sorted(make_records(300, 4), key=lambda record: record["label"])
    path = write_jsonl(tmp_path / "sorted.jsonl", records)
    config = small_config(**{"paths.train": str(path), "training.max_epochs": -1})
    nlp = load_model_from_config(config, auto_fill=True)
    corpus = create_corpus(path)
    first, second = ([eg.row for eg in corpus(nlp)] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(300))
    assert first != second
    assert {records[row]["label"] for row in first[:20]} == set("abc")


def test_truncation_says_how_much_it_drops(nlp, tmp_path, capsys):
    records = [{"text": "a b c d e f g h", "label": "x"}, {"text": "a b", "label": "y"}]
    path = write_jsonl(tmp_path / "data.jsonl", records)
    examples = create_corpus(path, long_docs="truncate", max_tokens=3, keep="both")(nlp)
    assert [eg.text for eg in examples] == ["a b h", "a b"]
    assert "drops 5 of 10 tokens" in capsys.readouterr().err


def test_windows_carry_their_documents_labels(nlp, tmp_path):
    records = [{"text": "a b c d e", "label": "x"}, {"text": "f", "label": "y"}]
    path = write_jsonl(tmp_path / "data.jsonl", records)
    examples = create_corpus(path, long_docs="window", max_tokens=3, stride=2)(nlp)
    assert [(eg.text.strip(), eg.reference.cats["x"]) for eg in examples] == [
        ("a b c", 1),
        ("c d e", 1),
        ("f", 0),
    ]


def test_a_holdout_parts_one_file_in_two(nlp, docbin):
    train, dev = (
        {eg.row for eg in create_corpus(docbin, holdout=0.2, split=split)(nlp)}
        for split in ("train", "dev")
    )
    assert len(dev) == 12 and train == set(range(60)) - dev


def test_a_corpus_of_empty_texts_is_refused(nlp, tmp_path):
    path = write_jsonl(tmp_path / "empty.jsonl", [{"text": "", "label": "x"}])
    with pytest.raises(DataError, match="empty.jsonl"):
        create_corpus(path)(nlp)


def test_a_component_that_needs_other_annotations_is_refused_by_name(docbin):
    config = small_config(
        **{
            "paths.train": str(docbin),
            "paths.dev": str(docbin),
            "nlp.pipeline": ["tok2vec", "names", "textcat"],
            "components.names": {"factory": "ner"},
        }
    )
    with pytest.raises(ConfigError, match='"names" learns doc.ents'):
        init_nlp(config)


@pytest.mark.parametrize(
    "options",
    [
        {"long_docs": "cut"},
        {"long_docs": "window"},
        {"max_tokens": 5},
        {"long_docs": "window", "max_tokens": 5, "stride": 6},
        {"holdout": 0.2},
    ],
)
def test_settings_that_make_no_sense_are_refused(docbin, options):
    with pytest.raises(ConfigError):
        create_corpus(docbin, **options)
