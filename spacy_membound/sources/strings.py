"""A DocBin's strings, looked up by hash, with half a byte of memory for each."""

from collections.abc import Iterable
from itertools import islice
from typing import IO

import numpy
from numpy.typing import NDArray
from spacy.strings import get_string_id

from ..compat.positioned import read_many

Hashes = NDArray[numpy.uint64]

# Most words fit in their entry, and cost one read. Any other is kept in the text file, and its
# entry holds _ELSEWHERE, a byte that UTF-8 never uses, with the offset and the size.
_WORD_BYTES = 24
_ENTRY = numpy.dtype([("hash", "u8"), ("word", f"S{_WORD_BYTES}")])
_ELSEWHERE = b"\xff"
_BATCH = 1 << 14
_RUN = 1 << 16
_PARTS = 512
_PAGE = 16
_CACHE = 1 << 16
_LOOKUPS = 1 << 11
_MAX_CACHED_LENGTH = 64


class Strings:
    """Hash to string. The strings, and an index sorted by hash, are kept in three scratch files.
    In memory are the first hash of each page of the index, and a cache of recent words."""

    def __init__(self, strings: Iterable[str], text: IO[bytes], runs: IO[bytes], index: IO[bytes]):
        self.text = text
        self.index = index
        self.firsts = self._merge(runs, self._write_runs(strings, runs))
        # Each slot starts with a hash that belongs in another, so that nothing is found in it.
        self.cached_hashes = numpy.arange(1, _CACHE + 1, dtype=numpy.uint64)
        self.cached_words = numpy.empty(_CACHE, dtype=object)

    def words(self, hashes: Hashes) -> NDArray[numpy.object_]:
        """The string of each hash. Raises KeyError if one is unknown."""
        slots = _slots(hashes)
        words = self.cached_words.take(slots)
        missed = numpy.flatnonzero(self.cached_hashes.take(slots) != hashes)
        if len(missed):
            new, inverse = numpy.unique(hashes[missed], return_inverse=True)
            found = numpy.empty(len(new), dtype=object)
            for start in range(0, len(new), _LOOKUPS):
                found[start : start + _LOOKUPS] = self._look_up(new[start : start + _LOOKUPS])
            words[missed] = found.take(inverse)
            short = numpy.flatnonzero([len(word) <= _MAX_CACHED_LENGTH for word in found])
            slots, first = numpy.unique(_slots(new[short]), return_index=True)
            self.cached_hashes[slots] = new[short[first]]
            self.cached_words[slots] = found[short[first]]
        return words

    def _look_up(self, hashes: Hashes) -> list[str]:
        pages = numpy.searchsorted(self.firsts, hashes, side="right") - 1
        if pages.min() < 0:
            raise KeyError(hashes[0])
        pages, rows = numpy.unique(pages, return_inverse=True)
        size = _PAGE * _ENTRY.itemsize
        offsets = (pages * size).tolist()
        data = b"".join(read_many(self.index.fileno(), [size] * len(offsets), offsets))
        entries = numpy.frombuffer(data, _ENTRY).reshape(-1, _PAGE)
        places = (entries["hash"][rows] == hashes[:, None]).argmax(axis=1)
        found = entries[rows, places]
        if (found["hash"] != hashes).any():
            raise KeyError(hashes[found["hash"] != hashes][0])
        return [
            (self._fetch(word) if word[:1] == _ELSEWHERE else word).decode("utf8")
            for word in found["word"].tolist()
        ]

    def _fetch(self, pointer: bytes) -> bytes:
        offset, size = pointer[1:].split()
        return _read(self.text, int(offset), int(size))

    def _put_aside(self, word: bytes) -> bytes:
        return _ELSEWHERE + b"%d %d" % (self.text.tell(), self.text.write(word))

    def _write_runs(self, strings: Iterable[str], runs: IO[bytes]) -> list[NDArray[numpy.intp]]:
        """Write sorted runs of entries. Returns where each range of hashes starts, in each run."""
        edges = numpy.arange(_PARTS, dtype=numpy.uint64) * numpy.uint64(2**64 // _PARTS)
        remaining = iter(strings)
        bounds = []
        while True:
            batches = [self._write_batch(islice(remaining, _BATCH)) for _ in range(_RUN // _BATCH)]
            run = _sort(numpy.concatenate(batches))
            starts = numpy.append(numpy.searchsorted(run["hash"], edges), len(run))
            bounds.append(starts * _ENTRY.itemsize + runs.tell())
            runs.write(run.tobytes())
            if len(run) < _RUN:
                return bounds

    def _write_batch(self, strings: Iterable[str]) -> NDArray[numpy.void]:
        hashes, words = [], []
        for string in strings:
            # Not a plain hash: a word such as "ORTH" or "nsubj" has the number of its symbol.
            hashes.append(get_string_id(string))
            word = string.encode("utf8")
            # NumPy would drop a final NUL.
            words.append(
                word if len(word) <= _WORD_BYTES and 0 not in word else self._put_aside(word)
            )
        entries = numpy.empty(len(words), dtype=_ENTRY)
        entries["hash"], entries["word"] = numpy.array(hashes, dtype=numpy.uint64), words
        return entries

    def _merge(self, runs: IO[bytes], bounds: list[NDArray[numpy.intp]]) -> Hashes:
        step = max(_PARTS // len(bounds), 1)
        firsts = []
        n_entries = 0
        last = b""
        for low in range(0, _PARTS, step):
            high = min(low + step, _PARTS)
            data = b"".join(_read(runs, int(at[low]), int(at[high] - at[low])) for at in bounds)
            entries = _sort(numpy.frombuffer(data, _ENTRY))
            self.index.write(entries.tobytes())
            firsts.append(entries["hash"][-n_entries % _PAGE :: _PAGE].copy())
            n_entries += len(entries)
            last = entries[-1:].tobytes() or last
        self.index.write(last * (-n_entries % _PAGE))
        self.index.flush()
        return numpy.concatenate(firsts)


def _slots(hashes: Hashes) -> NDArray[numpy.int64]:
    return (hashes & numpy.uint64(_CACHE - 1)).view(numpy.int64)


def _sort(entries: NDArray[numpy.void]) -> NDArray[numpy.void]:
    return entries.take(numpy.argsort(entries["hash"]))


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
