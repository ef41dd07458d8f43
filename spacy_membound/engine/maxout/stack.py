"""The embedding and the window layers above it, on one tile.

Every layer keeps the tile's width. Its outermost columns go wrong, one window further in at
each layer, and that is what the halo is for: the core is exact, and only the core has a gradient.
"""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy

from ...optim.buffers import Array, Buffers
from ...optim.gradients import Gradients
from ..dropout import Noise
from ..encoder import Job
from .block import Block, BlockNodes
from .embedding import Embedding, EmbeddingNodes, TableGradients, TileWords
from .stream import LANES, HaloTile


@dataclass(frozen=True)
class StackNodes:
    embedding: EmbeddingNodes
    layers: tuple[BlockNodes, ...]

    @property
    def width(self) -> int:
        return self.embedding.block.shape[0]

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """(nO, nP, nI) of each maxout, the embedding's first."""
        return [block.shape for block in (self.embedding.block, *self.layers)]

    @property
    def halo(self) -> int:
        return sum(layer.window for layer in self.layers)

    @property
    def margin(self) -> int:
        """The most columns that a tile has beside its core."""
        return 2 * self.halo + 2 * LANES

    @property
    def kept_per_token(self) -> int:
        """Bytes per column that a forward pass saves, if every word of the tile is distinct."""
        # For each block: its output and its normalised values, the winners and the mask.
        per_block = sum(nO * (8 + nP) + 4 for nO, nP, _ in self.shapes)
        indices = 40 + 24 * len(self.embedding.tables)
        return per_block + 4 * (self.embedding.block.shape[2] + 1) + indices


@dataclass
class Trace:
    """A tile's forward pass. `masks[0]` is the embedding's."""

    words: TileWords
    activations: list[Any]
    masks: list[Array | None]
    Y: Array = None


class Stack:
    """The encoder's weights, arranged for one call of the engine. Shared by all threads."""

    def __init__(self, nodes: StackNodes, job: Job) -> None:
        ops = nodes.embedding.block.maxout.ops
        self.nodes, self.xp, self.width = nodes, ops.xp, nodes.width
        # Arranging the weights for pairs costs more than it saves on a few tokens. On a GPU,
        # so do its further kernel launches.
        enough = ops.xp is numpy and 2 * job.n_tokens >= job.settings.tile_size
        paired = enough and all(layer.window == 1 for layer in nodes.layers)
        self.phases = 2 if paired else 1
        self.embedding = Embedding(nodes.embedding, ops)
        self.blocks = [
            Block(layer, i, ops.xp, paired=paired) for i, layer in enumerate(nodes.layers, 1)
        ]
        # A tile's dense gradients are one flat array, so that adding it to the total is one call.
        sizes = [self.embedding.gradient_size, *(block.gradient_size for block in self.blocks)]
        edges = [0, *accumulate(sizes)]
        self.places = [slice(start, stop) for start, stop in pairwise(edges)]
        self.gradient_size = edges[-1]
        self.has_dropout = False

    def use_dropout(self, noise: Noise) -> None:
        """The features' masks are the same for all of a call's groups, so the first sets them."""
        if not self.has_dropout:
            self.has_dropout = True
            self.embedding.use_dropout(noise)
            for block in self.blocks:
                block.use_dropout(noise)

    def forward(
        self, tile: HaloTile, noise: Noise | None, scratch: Buffers, saved: Buffers | None
    ) -> Trace:
        """`.Y` of the result is (width, columns). Only with `saved` can it go to `backward`."""
        xp, phases = self.xp, self.phases
        shape = (phases, self.width, tile.width // phases)
        tokens: Array = None
        if noise is not None:
            tokens = noise.tokens(tile.owners, tile.positions, tile.is_token)
            tokens = xp.asarray(tokens.reshape(-1, 1, phases).T.copy())

        def state(i: int) -> Array:
            if saved is None or (i == len(self.blocks) and phases > 1):
                return scratch.get("state", *shape)
            return saved.get(("X", i), *shape)

        def drop(block: Block, Y: Array) -> None:
            mask = block.mask(tokens, scratch, saved or scratch)
            trace.masks.append(mask)
            if mask is not None:
                Y *= mask

        X = state(0)
        trace = Trace(self.embedding.forward(tile, X, scratch, saved), [], [])
        drop(self.embedding.block, X)
        Y = scratch.get("Y", *shape)
        for block in self.blocks:
            trace.activations.append(block.forward(X, Y, scratch, saved))
            drop(block, Y)
            X = xp.add(X, Y, out=state(block.layer))
        trace.Y = X[0]
        if phases > 1:
            name = "Y" if saved is None else ("X", len(self.blocks))
            trace.Y = (saved or scratch).get(name, self.width, tile.width)
            for phase in range(phases):
                trace.Y.reshape(-1)[phase::phases] = X[phase].reshape(-1)
        return trace

    def backward(
        self, tile: HaloTile, trace: Trace, d_output: Array, gradient: Array, scratch: Buffers
    ) -> TableGradients:
        """From the gradient of `trace.Y`, write `gradient_size` values for `add_gradient`."""
        dX = scratch.get("state", self.phases, self.width, tile.width // self.phases)
        dX.reshape(self.phases, -1)[...] = d_output.reshape(-1, self.phases).T
        dY = scratch.get("Y", *dX.shape)
        for block in reversed(self.blocks):
            if (mask := trace.masks[block.layer]) is None:
                dY[...] = dX
            else:
                self.xp.multiply(dX, mask, out=dY)
            activation = trace.activations[block.layer - 1]
            block.backward(dY, activation, dX, gradient[self.places[block.layer]], scratch)
        if trace.masks[0] is not None:
            dX *= trace.masks[0]
        return self.embedding.backward(trace.words, dX, gradient[self.places[0]], scratch)

    def add_gradient(self, gradient: Array, gradients: Gradients) -> None:
        """Hand over a sum of what `backward` wrote."""
        self.embedding.add_gradient(gradient[self.places[0]], gradients)
        for block in self.blocks:
            block.add_gradient(gradient[self.places[block.layer]], gradients)
