"""The embedding and the window layers above it, on one tile.

Every layer keeps the tile's width. Its outermost columns go wrong, one window further in at
each layer, and that is what the halo is for: the core is exact, and only the core has a gradient.
"""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from thinc.api import Model, Ops

from .buffers import Array, Buffers
from .dropout import Noise
from .embedding import Embedding, EmbeddingNodes, Words
from .maxout import Block, BlockNodes, Update
from .tiles import LANES, Tile


@dataclass(frozen=True)
class EncoderNodes:
    embedding: EmbeddingNodes
    layers: tuple[BlockNodes, ...]

    @property
    def width(self) -> int:
        return self.embedding.block.shape[0]

    @property
    def halo(self) -> int:
        return sum(layer.window for layer in self.layers)

    @property
    def margin(self) -> int:
        """The most columns that a tile has beside its core."""
        return 2 * self.halo + LANES

    @property
    def kept_per_token(self) -> int:
        """Bytes per column that a forward pass saves, if every word of the tile is distinct."""
        blocks = [self.embedding.block, *self.layers]
        # For each block: its output and its normalised values, the winners and the mask.
        per_block = sum(nO * (8 + nP + 1) + 4 for nO, nP, _ in (block.shape for block in blocks))
        indices = 40 + 24 * len(self.embedding.tables)
        return per_block + 4 * (self.embedding.block.shape[2] + 1) + indices


@dataclass
class Trace:
    """A tile's forward pass. `inputs[i]` went into layer i, and `masks[0]` is the embedding's."""

    words: Words
    inputs: list[Array]
    activations: list[Any]
    masks: list[Array | None]
    Y: Array = None


class Encoder:
    """The encoder's weights, arranged for one call of the engine. Shared by all threads."""

    def __init__(self, nodes: EncoderNodes, ops: Ops) -> None:
        self.nodes, self.xp, self.width = nodes, ops.xp, nodes.width
        self.embedding = Embedding(nodes.embedding, ops)
        self.blocks = [Block(layer, i, ops.xp) for i, layer in enumerate(nodes.layers, 1)]

    def use_dropout(self, noise: Noise) -> None:
        self.embedding.use_dropout(noise)
        for block in self.blocks:
            block.use_dropout(noise)

    def forward(
        self, tile: Tile, noise: Noise | None, scratch: Buffers, saved: Buffers | None
    ) -> Trace:
        """`.Y` of the result is (width, columns). Only with `saved` can it go to `backward`."""
        shape = (self.width, tile.width)
        tokens = None if noise is None else self.xp.asarray(noise.tokens(tile))

        def state(i: int) -> Array:
            return scratch.get("state", *shape) if saved is None else saved.get(("X", i), *shape)

        def drop(block: Block, Y: Array) -> None:
            mask = block.mask(tokens, scratch, saved or scratch)
            trace.masks.append(mask)
            if mask is not None:
                Y *= mask

        X = state(0)
        trace = Trace(self.embedding.forward(tile, X, scratch, saved), [], [], [])
        drop(self.embedding.block, X)
        for block in self.blocks:
            Y = scratch.get("Y", *shape)
            trace.inputs.append(X)
            trace.activations.append(block.forward(_windows(X, block, scratch), Y, scratch, saved))
            drop(block, Y)
            X = self.xp.add(X, Y, out=state(block.layer))
        trace.Y = X
        return trace

    def backward(
        self, tile: Tile, trace: Trace, dX: Array, scratch: Buffers, results: Buffers
    ) -> tuple[list[Update], list[tuple[Model, NDArray, Array]]]:
        """From the gradient of `trace.Y`, which is overwritten, as `Embedding.backward`."""
        xp = self.xp
        updates: list[Update] = []
        for i, block in reversed(list(enumerate(self.blocks))):
            dY = scratch.get("Y", *dX.shape)
            if (mask := trace.masks[i + 1]) is None:
                xp.copyto(dY, dX)
            else:
                xp.multiply(dX, mask, out=dY)
            windows = _windows(trace.inputs[i], block, scratch)
            dZ, block_updates = block.backward(dY, windows, trace.activations[i], scratch, results)
            updates += block_updates
            d_windows = xp.matmul(block.W[:, :-1].T, dZ, out=windows[:-1]).reshape(-1, dX.size)
            flat = dX.reshape(-1)
            for k, (inside, source) in enumerate(_shifts(block.nodes.window, dX.size)):
                flat[source] += d_windows[k, inside]
        if trace.masks[0] is not None:
            dX *= trace.masks[0]
        dense, rows = self.embedding.backward(tile, trace.words, dX, scratch, results)
        return updates + dense, rows


def _windows(X: Array, block: Block, scratch: Buffers) -> Array:
    """thinc's seq2col, transposed, with a row of ones. X is shifted as one flat array, so the
    end of a row wraps into the next. Only columns that are wrong anyway see that."""
    windows = scratch.get("windows", block.nI + 1, X.shape[1])
    flat, copies = X.reshape(-1), windows[:-1].reshape(-1, X.size)
    window = block.nodes.window
    if window:
        copies[:window, :window] = 0
        copies[-window:, -window:] = 0
    for k, (inside, source) in enumerate(_shifts(window, X.size)):
        copies[k, inside] = flat[source]
    windows[-1] = 1
    return windows


def _shifts(window: int, size: int) -> list[tuple[slice, slice]]:
    """For each neighbour, left to right: where it goes in its copy, and where it comes from."""
    return [
        (slice(max(-by, 0), size - max(by, 0)), slice(max(by, 0), size - max(-by, 0)))
        for by in range(-window, window + 1)
    ]
