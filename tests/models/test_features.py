import tracemalloc
from collections import Counter

import numpy
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize
from spacy.tokens import Doc
from thinc.api import NumpyOps

from spacy_membound.models.linear import ngrams
from spacy_membound.models.linear.ngrams import count_ngrams, split_into_groups
from spacy_membound.models.linear.tfidf import gather_idf, vectorize
from spacy_membound.tokens.document import DocTokens
from spacy_membound.units import MiB

from .support import VOCAB, random_docs

# Enough buckets that these tests' few hundred n-grams don't collide.
BUCKETS = 1 << 22


class Endless:
    """A long document that holds no array."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def read(self, attrs, start, stop):
        return numpy.arange(start, stop, dtype="uint64")[:, None] ** numpy.uint64(3)


@pytest.mark.parametrize("ngram_size", [1, 2, 3])
def test_counts_are_those_of_each_documents_own_lowercased_ngrams(ngram_size):
    docs = random_docs([0, 1, 2, 50, 0, 7, 1], n_words=5)
    found = count_ngrams(list(map(DocTokens, docs)), ngram_size=ngram_size, n_buckets=BUCKETS)
    for i, doc in enumerate(docs):
        words = [token.lower_ for token in doc]
        spans = [(j, j + n) for n in range(1, ngram_size + 1) for j in range(len(words) - n + 1)]
        expected = Counter(tuple(words[start:stop]) for start, stop in spans)
        assert sorted(found.counts[found.docs == i]) == sorted(expected.values())


def test_vectors_have_the_inner_products_of_damped_sklearn_tfidf():
    docs = random_docs([30, 5, 80, 1, 12], n_words=12)
    texts, tokens = [doc.text for doc in docs], list(map(DocTokens, docs))
    plain = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, norm=None).fit_transform(texts)
    df = CountVectorizer(ngram_range=(1, 2), binary=True).fit_transform(texts).toarray().sum(0)
    expected = normalize(plain.toarray() * (df + 0.25) / (df + 1.25))
    idf = gather_idf(tokens, ngram_size=2, n_buckets=BUCKETS)
    X = vectorize(NumpyOps(), tokens, idf, 2).to_matrix(NumpyOps())[:-1]
    numpy.testing.assert_allclose(X.T @ X, expected @ expected.T, atol=1e-5)


@pytest.mark.parametrize("length", [65, 128, 129, 130, 1000])
def test_counting_in_pieces_loses_no_ngram(length, monkeypatch):
    group = [DocTokens(doc) for doc in random_docs([length])]
    whole = count_ngrams(group, ngram_size=3, n_buckets=1024)
    monkeypatch.setattr(ngrams, "PIECE", 64)
    pieces = count_ngrams(group, ngram_size=3, n_buckets=1024)
    assert pieces.counts.sum() == 3 * length - 3
    numpy.testing.assert_equal(pieces, whole)


def test_a_long_document_takes_no_memory_per_token():
    tracemalloc.start()
    try:
        vectorize(NumpyOps(), [Endless(5_000_000)], numpy.ones(1 << 16, dtype="float32"), 2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * MiB


def test_groups_keep_every_document_in_order():
    docs = [Endless(n) for n in [0] * 200 + [3, 10**6, 0, 0, 40_000, 40_000, 5]]
    groups = list(split_into_groups(docs))
    assert [doc for group in groups for doc in group] == docs
    assert max(map(len, groups)) <= 64
    assert [docs[201]] in groups


def test_buckets_stay_where_saved_models_expect_them():
    odd, a, b = 0x9E3779B97F4A7C15, VOCAB.strings.add("new"), VOCAB.strings.add("york")
    expected = [h % 2**64 >> 46 for h in (a * odd, b * odd, (a * odd + b) * odd)]
    doc = DocTokens(Doc(VOCAB, words=["New", "York"]))
    assert list(count_ngrams([doc], ngram_size=2, n_buckets=1 << 18).buckets) == sorted(expected)
