"""Logits from TF-IDF vectors, with a gradient that holds only the rows in use."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy
from thinc.api import Model

from ...engine.costs import WeightTable
from ...optim.buffers import Array
from ...optim.gradients import Gradients
from ...tokens.document import Tokens
from ...units import MiB
from .adagrad import GAIN
from .ngrams import ATTRS, split_into_groups
from .tfidf import Vectors, gather_idf, vectorize

# Vectors kept for the backward pass. Beyond this they are computed again.
_KEEP_BYTES = 8 * MiB
# Floats of the table that are gathered at once.
_PIECE_FLOATS = 1 << 18
# The low-rank table has this many blocks of rows, and each has its own code for a label. Two
# labels' codes overlap by chance, but differently in each block, so the overlaps mostly cancel.
N_BLOCKS = 8
# What a label's own bias is multiplied by, in the low-rank form.
_BIAS = 0.15


@dataclass(frozen=True)
class TfidfLayer:
    """The "array_layer" of the linear model. Its node has the parameters:

    idf (length,): each bucket's weight. Not trained.
    W (length + 1, rank or nO): a row for each bucket, and one for the constant feature.
    codes (N_BLOCKS * rank, nO): with a rank, turns rows into logits. Random, not trained.
    b (nO, 1): with a rank, each label's bias.
    """

    length: int
    ngram_size: int
    rank: int
    exclusive: bool
    attrs: ClassVar[tuple[int, ...]] = ATTRS

    def tables(self, n_labels: int) -> list[WeightTable]:
        n_rows = self.length + 1
        width = self.rank or n_labels
        n_weights, touched = n_rows * width, self.ngram_size * width
        remedy = 'Set the model\'s length and rank to "auto", or lower them.'
        tables = [
            WeightTable("TF-IDF weights", n_weights, n_weights, True, n_rows, remedy, touched),
            WeightTable("IDF", self.length, self.length, True, 0, remedy),
        ]
        if self.rank:
            n_codes = (N_BLOCKS * self.rank + 1) * n_labels
            tables.append(WeightTable("label codes", n_codes, n_codes, True, n_labels, remedy))
        return tables

    def fit_corpus(self, node: Model, docs: Sequence[Tokens], n_labels: int) -> None:
        idf = gather_idf(docs, ngram_size=self.ngram_size, n_buckets=self.length)
        node.set_param("idf", node.ops.xp.asarray(idf))

    def allocate(self, node: Model) -> None:
        """Start from zero logits. Keeps the IDF of `fit_corpus`; without it, all are one."""
        ops, nO = node.ops, node.get_dim("nO")
        if not node.has_param("idf"):
            node.set_param("idf", ops.alloc1f(self.length) + 1)
        node.set_param("W", ops.alloc2f(self.length + 1, self.rank or nO))
        if self.rank:
            signs = numpy.random.randint(0, 2, (N_BLOCKS * self.rank, nO), dtype="int8")
            codes = signs.astype("float32")
            codes -= codes.mean(axis=1, keepdims=True)
            codes *= 2 / math.sqrt(self.rank)
            node.set_param("codes", ops.xp.asarray(codes))
            node.set_param("b", ops.alloc2f(nO, 1))

    def forward(
        self, node: Model, docs: Sequence[Tokens], is_train: bool
    ) -> tuple[Array, Callable[[Array, Gradients], None]]:
        """Logits of shape (len(docs), nO), and a function that adds their gradient."""
        ops: Any = node.ops
        W: Any = node.get_param("W")
        nO = node.get_dim("nO")
        H = ops.xp.zeros((len(docs), N_BLOCKS if self.rank else 1, W.shape[1]), dtype="float32")
        kept: list[Vectors | list[Tokens]] = []
        start = n_kept = 0
        for group in split_into_groups(docs):
            vectors = vectorize(ops, group, node.get_param("idf"), self.ngram_size)
            X = vectors.to_matrix(ops)
            for block, piece in self._split_rows(vectors.rows, W.shape[1]):
                rows = ops.xp.asarray(vectors.rows[piece])
                H[start : start + len(group), block] += X[piece].T @ W.take(rows, axis=0)
            start += len(group)
            if is_train:
                n_kept += vectors.nbytes
                kept.append(vectors if n_kept <= _KEEP_BYTES else group)
        Y = H.reshape(len(docs), H.shape[1] * H.shape[2])
        if self.rank:
            Y = Y @ node.get_param("codes")
            Y += _BIAS * node.get_param("b").T
        Y *= GAIN
        if not self.exclusive:
            # Start at about one label a document, or thousands of negatives swamp the first steps.
            Y -= math.log(max(nO - 1, 1))

        def backprop(dY: Array, gradients: Gradients) -> None:
            dH = dY * GAIN
            if self.rank:
                if not self.exclusive:
                    # Codes overlap, so lowering a wrong label lowers the right ones a little.
                    # At full weight, thousands of them undo what a few positives taught.
                    dH[dH > 0] *= min(max(2 * self.rank / nO, 0.05), 1.0)
                gradients.add_rows(node, "b", numpy.arange(nO), _BIAS * dH.sum(axis=0)[:, None])
                dH = dH @ node.get_param("codes").T
            dH = dH.reshape(H.shape)
            first = 0
            for item in kept:
                if not isinstance(item, Vectors):
                    item = vectorize(ops, item, node.get_param("idf"), self.ngram_size)
                X, dH_group = item.to_matrix(ops), dH[first : first + item.n_docs]
                for block, piece in self._split_rows(item.rows, W.shape[1]):
                    gradients.add_rows(node, "W", item.rows[piece], X[piece] @ dH_group[:, block])
                first += item.n_docs

        return Y, backprop

    def _split_rows(self, rows: Array, width: int) -> Iterator[tuple[int, slice]]:
        """Slices of ascending `rows`, each small and within one block, with that block."""
        edges = [0, len(rows)]
        if self.rank:
            edges[1:1] = rows.searchsorted(numpy.arange(1, N_BLOCKS) * self.length // N_BLOCKS)
        size = max(_PIECE_FLOATS // width, 1)
        for block, (low, high) in enumerate(zip(edges, edges[1:])):
            for start in range(low, high, size):
                yield block, slice(start, min(start + size, high))
