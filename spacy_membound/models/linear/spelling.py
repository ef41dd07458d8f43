"""The character n-grams of rare words, remembered so that each word is spelt about once."""

import threading

import numpy

from ...tokens.ranges import spread
from .ngrams import character_ngrams
from .words import Ints, Words

# A word has one slot, which a newer word may take. When the n-grams fill up, all are forgotten.
_N_SLOTS = 1 << 17
_MAX_NGRAMS = 1 << 19
SPELLING_BYTES = 16 * _N_SLOTS + 4 * _MAX_NGRAMS
# The words that one call may have: their n-grams take a small part of the room.
SPELT_WORDS = 2048


class Spellings:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._hashes = numpy.zeros(_N_SLOTS, numpy.uint64)
        # Where a slot's n-grams start, and how many there are.
        self._spans = numpy.zeros((_N_SLOTS, 2), numpy.int32)
        # The high half of each n-gram's hash.
        self._ngrams = numpy.zeros(_MAX_NGRAMS, numpy.uint32)
        self._used = 0

    def buckets(self, words: Words, places: Ints, n_buckets: int) -> tuple[Ints, Ints]:
        """The buckets of those words' n-grams, word after word, and how many each word has."""
        assert words.spell is not None
        hashes = words.hashes.take(places)
        slots = hashes.view(numpy.int64) & (_N_SLOTS - 1)
        with self._lock:
            if self._used > _MAX_NGRAMS - 40 * SPELT_WORDS:
                self._hashes[:] = self._used = 0
            spans = self._spans.take(slots, axis=0)
            if len(new := numpy.flatnonzero(self._hashes.take(slots) != hashes)):
                texts, which = words.spell(places.take(new))
                added, sizes = character_ngrams(texts)
                starts = self._used + sizes.cumsum() - sizes
                self._ngrams[self._used : self._used + len(added)] = added >> numpy.uint64(32)
                self._used += len(added)
                spans[new] = numpy.stack([starts, sizes], axis=1).take(which, axis=0)
                new = new[numpy.unique(slots.take(new), return_index=True)[1]]
                self._hashes[slots[new]], self._spans[slots[new]] = hashes[new], spans[new]
            starts, sizes = spans.T.astype(numpy.int64)
            found = self._ngrams.take(spread(starts, sizes))
        return (found >> (33 - n_buckets.bit_length())).astype(numpy.int64), sizes


# A word's n-grams are the same for every model.
SPELLINGS = Spellings()
