"""TextCatBOW's n-gram counts and hashed weights, a bounded piece at a time. As in stock, this
runs on the host even when the rest of the model is on a GPU."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from thinc.api import Model, NumpyOps

from ..optim.adam import live_length
from ..optim.gradients import Gradients
from ..tokens.documents import Documents
from .costs import WeightTable
from .tiles import Tile

_HOST: Any = NumpyOps()

# A chunk has up to this many (n-gram, label) pairs, counting at least 32 labels.
CHUNK_CELLS = 2**18
# Up to this many n-grams, the hashes are kept for the backward pass.
KEEP_NGRAMS = 2**15


@dataclass
class _Ngrams:
    """The n-grams that begin among a tile's tokens."""

    tile: Tile
    # (n_distinct, 2): where the two hashes of each distinct n-gram point.
    slots: NDArray
    # For each length of n-gram: the columns where one begins, and which distinct one that is.
    columns: list[NDArray]
    ngrams: list[NDArray]

    @cached_property
    def counts(self) -> tuple[NDArray, NDArray, NDArray]:
        """Each n-gram of each document once, in order: (document, n-gram, its count there)."""
        n, tile = len(self.slots), self.tile
        offsets = numpy.arange(len(tile.starts)).repeat(tile.stops - tile.starts) * n
        pairs = [offsets[columns] + ngrams for columns, ngrams in zip(self.columns, self.ngrams)]
        distinct, counts = numpy.unique(numpy.concatenate(pairs), return_counts=True)
        docs, ngrams = numpy.divmod(distinct, n)
        return docs, ngrams.astype("int32"), counts.astype("float32")[:, None]


class BagOfWords:
    """`extract_ngrams >> SparseLinear`, as an `ArrayLayer`."""

    def __init__(self, attr: int, *, ngram_size: int, length: int, overlapping: bool) -> None:
        self.attrs = (attr,)
        self.ngram_size = max(ngram_size, 1)
        self.length = length
        self.overlapping = overlapping

    def tables(self, n_labels: int) -> list[WeightTable]:
        n_weights = n_labels * self.length + n_labels
        name = f"bag-of-words table of {n_labels:,} labels"
        if self.overlapping:
            n_live = min(self.length + 2 * n_labels, n_weights)
            remedy = "Use spacy.TextCatBOW.v3 with a small length, or the linear preset."
            return [WeightTable(name, n_weights, n_live, False, 2 * n_live, remedy, on_host=True)]
        remedy = f"Lower TextCatBOW's length (now {self.length}), or use the linear preset."
        touched = 2 * n_labels * self.ngram_size
        return [WeightTable(name, n_weights, n_weights, True, 2 * n_weights, remedy, touched, True)]

    def workspace(self, n_labels: int) -> int:
        return 20 * CHUNK_CELLS + 56 * KEEP_NGRAMS

    def forward(
        self, node: Model, documents: Documents, is_train: bool
    ) -> tuple[NDArray, Callable[[NDArray, Gradients], None]]:
        nO = node.get_dim("nO")
        chunks: Iterable[_Ngrams] = self._chunks(documents, nO)
        keep = is_train and documents.lengths.sum() * self.ngram_size <= KEEP_NGRAMS
        if keep:
            chunks = list(chunks)
        scores = numpy.zeros((len(documents), nO), dtype="float64")
        for chunk in chunks:
            docs, ngrams, counts = chunk.counts
            terms = self._weights(node, chunk).take(ngrams, axis=0)
            terms *= counts
            sizes = numpy.bincount(docs, minlength=len(chunk.tile.starts)).astype("int32")
            scores[chunk.tile.docs] += _HOST.reduce_sum(terms, sizes)

        def backprop(dY: NDArray, gradients: Gradients) -> None:
            gradients.add(node, "b", dY.sum(axis=0))
            for chunk in chunks if keep else self._chunks(documents, nO):
                docs, ngrams, counts = chunk.counts
                values = numpy.zeros((len(chunk.slots), nO), dtype="float32")
                _HOST.scatter_add(values, ngrams, dY[chunk.tile.docs].take(docs, axis=0) * counts)
                if not self.overlapping:
                    gradients.add_rows(node, "W", chunk.slots, values)
                    continue
                dW = gradients.accumulator(node, "W", live_length(node, "W"))
                for slots in chunk.slots.T:
                    numpy.add.at(dW, (slots[:, None] + numpy.arange(nO)).ravel(), values.ravel())

        return scores.astype("float32") + node.get_param("b"), backprop

    def attribute(
        self, node: Model, document: Documents, dY: NDArray
    ) -> Iterator[tuple[int, NDArray]]:
        carried = numpy.zeros(self.ngram_size - 1)
        for chunk in self._chunks(document, len(dY)):
            width, worth = chunk.tile.width, self._weights(node, chunk) @ dY
            shares = numpy.concatenate([carried, numpy.zeros(width)])
            for n, (columns, ngrams) in enumerate(zip(chunk.columns, chunk.ngrams), 1):
                for offset in range(n):
                    shares[columns + offset] += worth[ngrams] / n
            yield chunk.tile.starts.item(), shares[:width]
            carried = shares[width:]

    def _weights(self, node: Model, chunk: _Ngrams) -> NDArray:
        """(n_distinct, nO)"""
        W: Any = node.get_param("W")
        nO = node.get_dim("nO")
        table = W.reshape(nO, -1).T
        if self.overlapping:
            # In the first version, a slot's weights are the next nO of the one flat array.
            table = as_strided(W, (len(W) - nO + 1, nO), W.strides * 2, writeable=False)
        weights = table[chunk.slots[:, 0]]
        weights += table[chunk.slots[:, 1]]
        return weights

    def _chunks(self, documents: Documents, nO: int) -> Iterator[_Ngrams]:
        lengths = documents.lengths
        total, step = int(lengths.sum()), max(CHUNK_CELLS // max(nO, 32) // self.ngram_size, 1)
        for start in range(0, total, step):
            yield self._read(documents, Tile.packed(lengths, start, min(start + step, total)))

    def _read(self, documents: Documents, tile: Tile) -> _Ngrams:
        docs = numpy.arange(tile.docs.start, tile.docs.stop)
        stops = numpy.minimum(tile.stops + self.ngram_size - 1, documents.lengths[tile.docs])
        batch = documents.read(self.attrs, docs, tile.starts, stops)
        keys = [batch.values[:, 0]]
        columns, ngrams = [numpy.arange(tile.width)], [batch.ids[: tile.width]]
        for n in range(2, min(self.ngram_size, len(batch)) + 1):
            owners = docs.repeat(batch.lengths)
            columns.append(numpy.flatnonzero((owners[: 1 - n] == owners[n - 1 :])[: tile.width]))
            hashes = _HOST.ngrams(n, keys[0].take(batch.ids))[columns[-1]]
            distinct, numbers = numpy.unique(hashes, return_inverse=True)
            ngrams.append(numbers + sum(map(len, keys)))
            keys.append(distinct)
        hashes = _murmur3(numpy.concatenate(keys))
        slots = hashes & numpy.uint32(self.length - 1) if self.overlapping else hashes % self.length
        return _Ngrams(tile, slots.astype("int64").T, columns, ngrams)


def _murmur3(keys: NDArray) -> NDArray:
    """(2, n): the 32-bit MurmurHash3 of each 64-bit key, with seeds 0 and 1."""
    u32 = numpy.uint32
    halves = numpy.stack([keys.astype("uint32"), (keys >> numpy.uint64(32)).astype("uint32")])
    halves *= u32(0xCC9E2D51)
    halves = ((halves << u32(15)) | (halves >> u32(17))) * u32(0x1B873593)
    h = numpy.array([[0], [1]], dtype="uint32")
    for half in halves:
        h = h ^ half
        h = ((h << u32(13)) | (h >> u32(19))) * u32(5) + u32(0xE6546B64)
    h ^= u32(8)
    h = (h ^ (h >> u32(16))) * u32(0x85EBCA6B)
    h = (h ^ (h >> u32(13))) * u32(0xC2B2AE35)
    return h ^ (h >> u32(16))
