"""TextCatBOW's n-gram counts and hashed weights, a bounded piece at a time. As in stock, this
runs on the host even when the rest of the model is on a GPU."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from thinc.api import Model, NumpyOps

from ..optim.adam import live_length
from ..optim.gradients import Gradients
from ..tokens.document import Tokens
from .costs import WeightTable

_HOST = NumpyOps()

# A chunk has about this many (n-gram, label) pairs, counting at least 32 labels.
CHUNK_CELLS = 2**18
# Up to this many n-grams, the hashes are kept for the backward pass.
KEEP_NGRAMS = 2**15


@dataclass
class _Chunk:
    """Distinct n-grams of some pieces of documents."""

    # (n, 2): where the two hashes of each n-gram point.
    slots: NDArray
    counts: NDArray
    # For each piece: its document, and how many of the n-grams are its own.
    docs: list[int]
    sizes: list[int]


class BagOfWords:
    """`extract_ngrams >> SparseLinear`, with the interface of an array layer."""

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
            return [WeightTable(name, n_weights, n_live, False, 2 * n_live, remedy, 0, True)]
        remedy = f"Lower TextCatBOW's length (now {self.length}), or use the linear preset."
        touched = 2 * n_labels * self.ngram_size
        return [WeightTable(name, n_weights, n_weights, True, 2 * n_weights, remedy, touched, True)]

    def workspace(self, n_labels: int) -> int:
        # A chunk can reach twice its size, and takes up to 16 bytes a cell.
        return 32 * CHUNK_CELLS + 32 * KEEP_NGRAMS

    def forward(
        self, node: Model, docs: Sequence[Tokens], is_train: bool
    ) -> tuple[NDArray, Callable[[NDArray, Gradients], None]]:
        W: Any = node.get_param("W")
        nO = node.get_dim("nO")
        # In the first version, a slot's weights are the next nO of the one flat array.
        table = sliding_window_view(W, nO) if self.overlapping else W.reshape(nO, -1).T
        chunks: Iterable[_Chunk] = self._chunks(docs, nO)
        keep = is_train and sum(map(len, docs)) * self.ngram_size <= KEEP_NGRAMS
        if keep:
            chunks = list(chunks)
        scores = numpy.zeros((len(docs), nO), dtype="float64")
        for chunk in chunks:
            weights = table[chunk.slots[:, 0]]
            weights += table[chunk.slots[:, 1]]
            start = 0
            for doc, size in zip(chunk.docs, chunk.sizes):
                scores[doc] += chunk.counts[start : start + size] @ weights[start : start + size]
                start += size

        def backprop(dY: NDArray, gradients: Gradients) -> None:
            gradients.add(node, "b", dY.sum(axis=0))
            for chunk in chunks if keep else self._chunks(docs, nO):
                values = numpy.repeat(dY[chunk.docs], chunk.sizes, axis=0)
                values *= chunk.counts[:, None]
                if not self.overlapping:
                    gradients.add_rows(node, "W", chunk.slots, values)
                    continue
                dW = gradients.accumulator(node, "W", live_length(node, "W"))
                for slots in chunk.slots.T:
                    numpy.add.at(dW, (slots[:, None] + numpy.arange(nO)).ravel(), values.ravel())

        return scores.astype("float32") + node.get_param("b"), backprop

    def _chunks(self, docs: Sequence[Tokens], nO: int) -> Iterator[_Chunk]:
        limit = max(CHUNK_CELLS // max(nO, 32), self.ngram_size)
        step = limit // self.ngram_size
        pieces, size = [], 0
        for i, doc in enumerate(docs):
            for start in range(0, len(doc), step):
                keys, counts = self._count(doc, start, min(start + step, len(doc)))
                pieces.append((i, keys, counts))
                size += len(keys)
                if size >= limit:
                    yield self._hash(pieces)
                    pieces, size = [], 0
        if pieces:
            yield self._hash(pieces)

    def _count(self, doc: Tokens, start: int, stop: int) -> tuple[NDArray, NDArray]:
        """The n-grams that begin between `start` and `stop`."""
        end = min(stop + self.ngram_size - 1, len(doc))
        words: Any = numpy.ascontiguousarray(doc.read(self.attrs, start, end)[:, 0])
        ngrams = [words] + [_HOST.ngrams(n, words) for n in range(2, self.ngram_size + 1)]
        keys = numpy.concatenate([keys[: stop - start] for keys in ngrams])
        return numpy.unique(keys, return_counts=True)

    def _hash(self, pieces: list[tuple[int, NDArray, NDArray]]) -> _Chunk:
        docs, keys, counts = zip(*pieces)
        hashes = _murmur3(numpy.concatenate(keys))
        slots = hashes & numpy.uint32(self.length - 1) if self.overlapping else hashes % self.length
        return _Chunk(
            slots.astype("int64").T,
            numpy.concatenate(counts).astype("float32"),
            list(docs),
            [len(piece) for piece in keys],
        )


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
