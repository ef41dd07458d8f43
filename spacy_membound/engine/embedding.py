"""MultiHashEmbed up to its dropout. It depends on the word alone, so it is computed once for
each distinct word of a tile."""

from dataclasses import dataclass, field
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.attrs import ORTH
from spacy.vocab import Vocab
from thinc.api import Model, NumpyOps, Ops

from ..store.vectors import lookup
from .buffers import Array, Buffers
from .dropout import Noise, scramble
from .maxout import Activation, Block, BlockNodes, Update
from .tiles import Tile

_HOST = NumpyOps()


@dataclass(frozen=True)
class EmbeddingNodes:
    # Each hash table, with the attribute that it embeds.
    tables: tuple[tuple[Model, int], ...]
    static: Model | None
    block: BlockNodes
    vocab: Vocab

    @property
    def attrs(self) -> tuple[int, ...]:
        attrs = [attr for _, attr in self.tables]
        if self.static is not None:
            attrs.append(self.vector_attr)
        return tuple(dict.fromkeys(attrs))

    @property
    def vector_attr(self) -> int:
        return getattr(self.vocab.vectors, "attr", ORTH)


@dataclass
class Words:
    """The distinct words of a tile."""

    # (n, attributes), and the token at which each word first occurs.
    values: NDArray
    firsts: NDArray
    # The word of each column, on the device. Padding is word n.
    of_column: Array
    # For each table, the (n, 4) rows that a word sums.
    rows: list[NDArray] = field(default_factory=list)
    X: Array = None
    activation: Any = None


class Embedding:
    """The embedding's weights, arranged for one call of the engine."""

    def __init__(self, nodes: EmbeddingNodes, ops: Ops) -> None:
        self.nodes, self.ops, self.xp = nodes, ops, ops.xp
        self.attrs = nodes.attrs
        self.block = Block(nodes.block, 0, ops.xp)
        self.mixers = scramble(numpy.arange(1, len(self.attrs) + 1, dtype="uint64"))
        self.mixers |= numpy.uint64(1)
        # The layers whose outputs are concatenated, each with its columns.
        self.parts: list[tuple[Model, slice]] = []
        start = 0
        for node in [*(table for table, _ in nodes.tables), nodes.static]:
            if node is not None:
                self.parts.append((node, slice(start, start + node.get_dim("nO"))))
                start += node.get_dim("nO")
        self.mask: Array | None = None

    def use_dropout(self, noise: Noise) -> None:
        self.block.use_dropout(noise)
        mask = numpy.ones(self.block.nI + 1, dtype="float32")
        for layer, (node, columns) in enumerate(self.parts):
            if noise.applies_to(node):
                mask[columns] = noise.column_mask(layer, node.get_dim("nO"))
        self.mask = self.xp.asarray(mask)

    def forward(self, tile: Tile, Y: Array, scratch: Buffers, saved: Buffers | None) -> Words:
        """Write each column's vector to Y (width, columns), and zeros for padding."""
        xp, block = self.xp, self.block
        words = self._find_words(tile)
        n = len(words.values)
        X = words.X = (saved or scratch).get("word inputs", n, block.nI + 1)
        X[:, -1] = 1
        for (table, attr), (_, columns) in zip(self.nodes.tables, self.parts):
            E = table.get_param("E")
            ids = numpy.ascontiguousarray(words.values[:, self.attrs.index(attr)])
            rows = _HOST.hash(ids, table.attrs["seed"]) % len(E)  # type: ignore[arg-type]
            words.rows.append(rows)
            X[:, columns] = xp.take(E, xp.asarray(rows.T.astype("int64")), axis=0).sum(axis=0)
        if (static := self.nodes.static) is not None:
            X[:, self.parts[-1][1]] = self._vectors(tile, words) @ static.get_param("W").T
        if self.mask is not None:
            X *= self.mask
        vectors = scratch.get("Y", block.nO, n)
        words.activation = block.forward(X.T, vectors, scratch, saved)
        # Copying whole rows and transposing twice is faster than gathering single floats.
        by_word = scratch.get("by word", n + 1, block.nO)
        by_word[:n] = vectors.T
        by_word[n] = 0
        Y[...] = xp.take(by_word, words.of_column, axis=0).T
        return words

    def backward(
        self, tile: Tile, words: Words, dY: Array, scratch: Buffers, results: Buffers
    ) -> tuple[list[Update], list[tuple[Model, NDArray, Array]]]:
        """The dense gradients, and (table, rows, values) for the hash tables."""
        xp, block, n = self.xp, self.block, len(words.values)
        activation: Activation = words.activation
        by_column = scratch.get("Z", tile.width, block.nO)
        by_column[...] = dY.T
        by_word = scratch.get("by word", n + 1, block.nO)
        by_word.fill(0)
        self.ops.scatter_add(by_word, words.of_column, by_column)
        d_vectors = scratch.get("Y", block.nO, n)
        d_vectors[...] = by_word[:n].T
        dZ, updates = block.backward(d_vectors, words.X.T, activation, scratch, results)
        dXs = []
        for _, columns in self.parts:
            dXs.append(xp.matmul(dZ.T, block.W[:, columns]))
            if self.mask is not None:
                dXs[-1] *= self.mask[columns]
        if (static := self.nodes.static) is not None:
            # Stock's backward pass gives unknown words the table's last vector, not zeros.
            updates.append((static, "W", dXs[-1].T @ self._vectors(tile, words, unknown="last")))
        tables = [table for table, _ in self.nodes.tables]
        return updates, list(zip(tables, words.rows, dXs))

    def _find_words(self, tile: Tile) -> Words:
        values = tile.read(self.attrs)
        # One 64-bit key for all attributes is as safe as spaCy's one for all of a string.
        keys = scramble(values + self.mixers) @ self.mixers
        _, firsts, inverse = numpy.unique(keys, return_index=True, return_inverse=True)
        of_column = numpy.full(tile.width, len(firsts), dtype="int32")
        of_column[tile.is_token] = inverse
        return Words(values[firsts], firsts, self.xp.asarray(of_column))

    def _vectors(self, tile: Tile, words: Words, **options: Any) -> Array:
        def strings() -> list[str]:
            texts = tile.words()
            return [texts[i] for i in words.firsts.tolist()]

        keys = numpy.ascontiguousarray(words.values[:, self.attrs.index(self.nodes.vector_attr)])
        return self.xp.asarray(lookup(self.nodes.vocab.vectors, keys, strings, **options))
