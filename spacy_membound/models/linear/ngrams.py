"""Count documents' hashed n-grams, in memory that doesn't depend on their length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray
from spacy.attrs import LOWER

from ...store.blocks import read_together
from ...tokens.document import Tokens

ATTRS = (LOWER,)
# Tokens hashed at once. A longer document is counted a piece at a time.
PIECE = 1 << 16
# A bucket and a document's place in its group share one 32-bit sort key.
_DOC_BITS = 6
MAX_BUCKETS = 1 << (31 - _DOC_BITS)
_NO_KEY = numpy.uint32(0xFFFFFFFF)
# A group's features become a dense (buckets, documents) matrix. This bounds its size.
_MAX_CELLS = 1 << 17
_ODD = numpy.uint64(0x9E3779B97F4A7C15)


class Counts(NamedTuple):
    """One entry for each bucket that a document uses, ordered by bucket, then document."""

    buckets: NDArray[numpy.intp]
    docs: NDArray[numpy.intp]
    counts: NDArray[numpy.intp]


def split_into_groups(docs: Sequence[Tokens]) -> Iterator[list[Tokens]]:
    """Consecutive documents that `count_ngrams` can take together. Reads `docs` lazily."""
    group: list[Tokens] = []
    n_tokens = 0
    for doc in docs:
        length = len(doc)
        too_large = (n_tokens + length) * (len(group) + 1) > _MAX_CELLS
        if group and (too_large or len(group) == 1 << _DOC_BITS):
            yield group
            group, n_tokens = [], 0
        group.append(doc)
        n_tokens += length
    if group:
        yield group


def count_ngrams(group: Sequence[Tokens], *, ngram_size: int, n_buckets: int) -> Counts:
    """Count the lower-cased n-grams of 1 to `ngram_size` tokens in a group from
    `split_into_groups`. `n_buckets` is a power of two."""
    lengths = [len(doc) for doc in group]
    if lengths[0] > PIECE and len(group) == 1:
        return _count_long(group[0], ngram_size, n_buckets)
    words = read_together(group, ATTRS).ravel()
    owners = numpy.arange(len(group), dtype=numpy.uint32).repeat(lengths)
    parts = []
    for skip, buckets in enumerate(_hash_ngrams(words, ngram_size, n_buckets)):
        keys = buckets.astype(numpy.uint32)
        keys <<= _DOC_BITS
        keys |= owners[skip:]
        if skip:
            keys[owners[skip:] != owners[:-skip]] = _NO_KEY
        parts.append(keys)
    # The extra key closes the last run, and n-grams that span two documents sort in with it.
    keys = numpy.concatenate([*parts, [_NO_KEY]])
    keys.sort()
    ends = numpy.flatnonzero(keys[1:] != keys[:-1])
    distinct = keys.take(ends).astype(numpy.intp)
    counts = ends + 1
    counts[1:] = ends[1:] - ends[:-1]
    return Counts(distinct >> _DOC_BITS, distinct & ((1 << _DOC_BITS) - 1), counts)


def _count_long(doc: Tokens, ngram_size: int, n_buckets: int) -> Counts:
    totals = numpy.zeros(n_buckets, dtype=numpy.intp)
    for start in range(0, len(doc), PIECE):
        words = doc.read(ATTRS, start, min(start + PIECE + ngram_size - 1, len(doc))).ravel()
        for buckets in _hash_ngrams(words, ngram_size, n_buckets):
            numpy.add.at(totals, buckets[:PIECE].view(numpy.int64), 1)
    used = numpy.flatnonzero(totals)
    return Counts(used, numpy.zeros_like(used), totals[used])


def _hash_ngrams(
    words: NDArray[numpy.uint64], ngram_size: int, n_buckets: int
) -> Iterator[NDArray[numpy.uint64]]:
    """For each n in turn, the bucket of the n-gram that starts at each position.
    Saved weights depend on this function: it must never change."""
    shift = numpy.uint64(65 - n_buckets.bit_length())
    hashes = words * _ODD
    yield hashes >> shift
    for skip in range(1, ngram_size):
        hashes = hashes[:-1] + words[skip:]
        hashes *= _ODD
        yield hashes >> shift
