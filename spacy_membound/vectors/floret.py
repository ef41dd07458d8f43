"""floret vectors: a word's vector is the mean of the rows that its character n-grams hash to."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy
from numpy.typing import NDArray
from spacy.vectors import Vectors

from ..compat.vectors import floret_hashes

_ROWS_AT_ONCE = 2048


def floret_vectors(
    settings: Vectors,
    shape: tuple[int, int],
    take: Callable[[NDArray[numpy.int64]], NDArray[numpy.float32]],
    words: Sequence[str],
) -> NDArray[numpy.float32]:
    """`Vectors.get_batch(words)`, holding few rows at a time however long the words are.
    `take` reads rows of a table of that `shape`."""
    distinct = {word: i for i, word in enumerate(dict.fromkeys(words))}
    sums = numpy.zeros((len(distinct), shape[1]), dtype=numpy.float32)
    counts = numpy.zeros(len(distinct), dtype=numpy.int64)
    pairs = (
        (i, hashed % shape[0])
        for word, i in distinct.items()
        for ngram in _ngrams(settings, word)
        for hashed in floret_hashes(settings, ngram)
    )
    while batch := list(islice(pairs, _ROWS_AT_ONCE)):
        owners, rows = numpy.array(batch, dtype=numpy.int64).T
        owners, starts, sizes = numpy.unique(owners, return_index=True, return_counts=True)
        sums[owners] += numpy.add.reduceat(take(rows), starts)
        counts[owners] += sizes
    sums /= numpy.maximum(counts, 1)[:, None]
    return sums[[distinct[word] for word in words]]


def _ngrams(settings: Vectors, word: str) -> Iterator[str]:
    if word:
        padded = settings.bow + word + settings.eow
        yield padded
        for size in range(settings.minn, settings.maxn + 1):
            for start in range(len(padded) - size + 1):
                yield padded[start : start + size]
