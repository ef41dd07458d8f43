"""Unit-length TF-IDF vectors of hashed n-grams, and their products with a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray
from thinc.api import Ops

from ...optim.buffers import Array
from ...tokens.document import Tokens
from .ngrams import count_ngrams, split_into_groups

# The value of the constant feature, whose row follows the buckets' rows in the table.
CONSTANT = 0.1


class Vectors(NamedTuple):
    """A group's vectors: the entries of a sparse (rows, documents) matrix."""

    n_docs: int
    # The distinct rows of the table that the documents use, ascending, on the host.
    rows: NDArray[numpy.intp]
    cells: NDArray[numpy.intp]
    values: Array

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes + self.cells.nbytes + self.values.nbytes

    def to_matrix(self, ops: Ops) -> Array:
        """Dense, since NumPy has no sparse product, and a group is small enough for BLAS."""
        X: Any = ops.xp.zeros((len(self.rows), self.n_docs), dtype="float32")
        X.reshape(-1)[self.cells] = self.values
        X[-1] = CONSTANT
        return X


def vectorize(ops: Ops, group: Sequence[Tokens], idf: Array, ngram_size: int) -> Vectors:
    """(1 + log(count)) * idf for each bucket of each document, scaled to length one."""
    xp: Any = ops.xp
    buckets, docs, counts = count_ngrams(group, ngram_size=ngram_size, n_buckets=len(idf))
    values = xp.log(xp.asarray(counts, dtype="float32"))
    values += 1
    values *= idf.take(xp.asarray(buckets))
    if len(group) == 1:
        values /= xp.sqrt(values @ values)
        return Vectors(1, numpy.append(buckets, len(idf)), numpy.arange(len(buckets)), values)
    owners = xp.asarray(docs)
    squares = xp.bincount(owners, weights=values * values, minlength=len(group))
    values /= xp.sqrt(squares).astype("float32").take(owners)
    is_first = numpy.ones(len(buckets), dtype=bool)
    numpy.not_equal(buckets[1:], buckets[:-1], out=is_first[1:])
    cells = is_first.cumsum()
    cells -= 1
    cells *= len(group)
    cells += docs
    return Vectors(len(group), numpy.append(buckets.compress(is_first), len(idf)), cells, values)


def gather_idf(docs: Sequence[Tokens], *, ngram_size: int, n_buckets: int) -> NDArray:
    """Each bucket's weight: smoothed inverse document frequency, in one pass over `docs`."""
    frequencies = numpy.zeros(n_buckets, dtype=numpy.intp)
    for group in split_into_groups(docs):
        found = count_ngrams(group, ngram_size=ngram_size, n_buckets=n_buckets)
        numpy.add.at(frequencies, found.buckets, 1)
    df = frequencies.astype("float32")
    idf = numpy.log((1 + len(docs)) / (1 + df)) + 1
    # An n-gram of one document can only memorise it, and unseen ones would fill the norm of
    # new documents and flatten their scores. They keep a little weight, for further training.
    return idf * (df + 0.25) / (df + 1.25)
