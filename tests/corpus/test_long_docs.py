import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from spacy.tokens import Doc

from spacy_membound.corpus.long_docs import LongDocs
from spacy_membound.corpus.order import Permutation
from spacy_membound.tokens.docs import DocDocuments


def numbered(nlp, n):
    return DocDocuments([Doc(nlp.vocab, words=[str(i) for i in range(n)])])


def numbers(pieces, i=0):
    return [int(word) for word in pieces.read([], [i]).words()]


@settings(derandomize=True, deadline=None)
@given(length=st.integers(0, 40), size=st.integers(1, 12), stride=st.integers(1, 12))
def test_windows_leave_no_token_out(nlp, length, size, stride):
    policy = LongDocs("window", size, min(stride, size))
    [count] = policy.count_pieces(numpy.array([length]))
    windows = [numbers(policy.split(numbered(nlp, length)), i) for i in range(count)]
    assert {n for window in windows for n in window} == set(range(length))
    assert {len(window) for window in windows} == {min(size, length)}
    assert len({tuple(window) for window in windows}) == count


@pytest.mark.parametrize(
    "keep, kept", [("head", [0, 1, 2]), ("tail", [7, 8, 9]), ("both", [0, 1, 9])]
)
def test_truncation_keeps_the_part_asked_for(nlp, keep, kept):
    assert numbers(LongDocs("truncate", 3, keep=keep).split(numbered(nlp, 10))) == kept


@pytest.mark.parametrize(
    "pool, exclusive, first",
    [("mean", True, [0.6, 0.4]), ("max", False, [0.8, 0.6]), ("max", True, [4 / 7, 3 / 7])],
)
def test_scores_are_pooled_per_document(pool, exclusive, first):
    scores = numpy.array([[0.8, 0.2], [0.4, 0.6], [0.1, 0.9]], dtype="f")
    pooled = LongDocs("window", 5, pool=pool).combine(
        [scores], numpy.array([2, 1]), exclusive=exclusive
    )
    numpy.testing.assert_allclose(pooled, [first, [0.1, 0.9]], rtol=1e-6)


@pytest.mark.parametrize("n", [0, 1, 2, 63, 64, 65, 5000])
def test_a_permutation_has_each_number_once(n):
    assert sorted(Permutation(n, key=(0, 1))) == list(range(n))


def test_a_permutation_keeps_no_trace_of_the_order():
    order = numpy.array(list(Permutation(10_000, key=(0, 0))))
    assert abs(numpy.corrcoef(order, numpy.arange(10_000))[0, 1]) < 0.04
    assert abs(numpy.corrcoef(order[1:], order[:-1])[0, 1]) < 0.04
