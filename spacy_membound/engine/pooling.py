"""From token vectors to one vector per document, as running totals over tiles."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy
from numpy.typing import NDArray
from thinc.api import Model, Ops

from ..optim.buffers import Array
from .tiles import Stream, Tile

# (node, parameter, gradient)
Update = tuple[Model, str, Array]


class Pool(Protocol):
    """One pooling of one stream. Y is (width, columns); results are (documents, width).
    `partial` and `backward` run on any thread. `merge` gets the tiles in order."""

    def partial(self, tile: Tile, Y: Array) -> Any: ...

    def merge(self, tile: Tile, partial: Any) -> None: ...

    def finish(self) -> Array: ...

    def backward(self, tile: Tile, Y: Array, d_pooled: Array, dY: Array) -> list[Update]:
        """Add to dY. `d_pooled` has a row for each of `tile.docs`."""


def membership(tile: Tile, xp: Any) -> Array:
    """(tile's documents, columns): true for a document's tokens in the core."""
    owners = xp.asarray(numpy.where(tile.in_core, tile.owners, -1))
    return owners == xp.arange(tile.docs.start, tile.docs.stop)[:, None]


# A token's weight, from its position and its document's length.
WEIGHTS: dict[str, Callable[[NDArray, NDArray], NDArray]] = {
    "reduce_sum": lambda positions, lengths: numpy.ones(len(positions)),
    "reduce_mean": lambda positions, lengths: 1 / lengths,
    "reduce_first": lambda positions, lengths: positions == 0,
    "reduce_last": lambda positions, lengths: positions == lengths - 1,
}


class WeightedPool:
    """A sum of token vectors, with weights that depend on position alone."""

    def __init__(self, kind: str, stream: Stream, width: int, ops: Ops) -> None:
        self.weigh, self.xp = WEIGHTS[kind], ops.xp
        # Thousands of tiles would wear down a float32 total.
        self.totals = self.xp.zeros((len(stream.docs), width), dtype="float64")

    def partial(self, tile: Tile, Y: Array) -> Array:
        return self._weights(tile) @ Y.T

    def merge(self, tile: Tile, partial: Array) -> None:
        self.totals[tile.docs] += partial

    def finish(self) -> Array:
        return self.totals.astype("float32")

    def backward(self, tile: Tile, Y: Array, d_pooled: Array, dY: Array) -> list[Update]:
        dY += self.xp.dot(d_pooled.T, self._weights(tile))
        return []

    def _weights(self, tile: Tile) -> Array:
        weights = self.weigh(tile.positions, tile.stream.lengths[tile.owners]).astype("float32")
        return membership(tile, self.xp) * self.xp.asarray(weights)


class MaxPool:
    """The largest value of each feature. Its gradient goes to the first token that has it."""

    def __init__(self, stream: Stream, width: int, ops: Ops) -> None:
        self.xp = xp = ops.xp
        self.best = xp.full((len(stream.docs), width), -numpy.inf, dtype="float32")
        self.where = xp.zeros((len(stream.docs), width), dtype="int64")

    def partial(self, tile: Tile, Y: Array) -> tuple[Array, Array]:
        xp = self.xp
        spans = [(column, column + stop - start) for _, start, stop, column in tile.spans()]
        columns = xp.stack([Y[:, start:stop].argmax(axis=1) + start for start, stop in spans])
        return Y[xp.arange(len(Y)), columns], columns + tile.start

    def merge(self, tile: Tile, partial: tuple[Array, Array]) -> None:
        values, where = partial
        best = self.best[tile.docs]
        self.xp.copyto(self.where[tile.docs], where, where=values > best)
        self.xp.maximum(best, values, out=best)

    def finish(self) -> Array:
        return self.best

    def backward(self, tile: Tile, Y: Array, d_pooled: Array, dY: Array) -> list[Update]:
        xp, halo = self.xp, tile.stream.halo
        columns = self.where[tile.docs] - tile.start
        here = (columns >= halo) & (columns < halo + tile.stop - tile.start)
        # A winner in another tile adds zero to its document's first column. Those differ between
        # documents, so no cell is indexed twice.
        firsts = xp.asarray([[column] for *_, column in tile.spans()])
        dY[xp.arange(len(Y)), xp.where(here, columns, firsts)] += d_pooled * here
        return []
