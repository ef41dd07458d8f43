import numpy
from spacy.tokens import Doc

from spacy_membound.tokens.words import STORED_ATTRS
from tests.helpers import make_records

ATTRS = sorted(STORED_ATTRS)
RECORDS = make_records(60)


def read(documents, start=None, stop=None):
    """What `Doc.to_array(ATTRS)` should give for a lone document, and its words."""
    batch = documents.read(ATTRS, *([] if start is None else [[0], [start], [stop]]))
    return batch.values[batch.ids], batch.words()


def assert_same(documents, doc):
    array, words = read(documents)
    assert words == [token.text for token in doc]
    expected = doc.to_array(ATTRS).reshape(len(doc), len(ATTRS))
    numpy.testing.assert_array_equal(array, expected)


def assert_holds(store, nlp, records):
    assert len(store) == len(records)
    for i, record in enumerate(records):
        assert_same(store.documents[[i]], nlp.make_doc(record["text"]))


class CommaTokenizer:
    def __init__(self, vocab, mark=","):
        self.vocab = vocab
        self.mark = mark

    def __call__(self, text):
        words = [word for word in text.replace(self.mark, f"\0{self.mark}\0").split("\0") if word]
        return Doc(self.vocab, words=words, spaces=[False] * len(words))
