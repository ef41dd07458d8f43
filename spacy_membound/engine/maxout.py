"""Maxout >> LayerNorm >> Dropout on a tile, forward and backward.

A tile has a row per feature and a column per token. Then each maxout piece is one contiguous
block, and every elementwise loop is as long as the tile.
"""

from dataclasses import dataclass
from typing import Any

from thinc.api import Model

from .buffers import Array, Buffers
from .dropout import TOKEN_LAYERS, Noise

# (node, parameter, gradient), in the parameter's shape.
Update = tuple[Model, str, Array]


@dataclass(frozen=True)
class BlockNodes:
    maxout: Model
    norm: Model
    dropout: Model
    # Neighbours on each side that the maxout sees.
    window: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        """(nO, nP, nI), known before the weights exist."""
        nO, nP, nI = (self.maxout.get_dim(name) for name in ("nO", "nP", "nI"))
        return nO, nP, nI


@dataclass
class Activation:
    """What the backward pass needs of one block."""

    Xhat: Array
    inverse_std: Array
    winners: Array


class Block:
    """A block's weights, arranged for one call of the engine."""

    def __init__(self, nodes: BlockNodes, layer: int, xp: Any) -> None:
        self.nodes, self.layer, self.xp = nodes, layer, xp
        W = nodes.maxout.get_param("W")
        self.nO, self.nP, self.nI = nO, nP, nI = W.shape
        # The bias is the weight of an extra input that is always one.
        weights = xp.empty((nP, nO, nI + 1), dtype="float32")
        weights[:, :, :nI] = W.transpose(1, 0, 2)
        weights[:, :, nI] = nodes.maxout.get_param("b").T
        self.W = weights.reshape(nP * nO, nI + 1)
        self.G = nodes.norm.get_param("G").reshape(nO, 1)
        self.b = nodes.norm.get_param("b").reshape(nO, 1)
        self.averager = xp.full(nO, 1 / nO, dtype="float32")
        self.scale = 1.0
        self.features: Array | None = None

    def use_dropout(self, noise: Noise) -> None:
        """Call once. The rescaling of dropout is folded into the norm's gain and bias."""
        if noise.applies_to(self.nodes.dropout):
            features = noise.features(TOKEN_LAYERS + self.layer, self.nO)
            self.features = self.xp.asarray(features[:, None])
            self.threshold, self.scale = noise.threshold, noise.scale
            self.G, self.b = self.G * self.scale, self.b * self.scale

    def forward(
        self, X: Array, Y: Array, scratch: Buffers, saved: Buffers | None
    ) -> Activation | None:
        """Write the block's output before dropout to Y (nO, n). X is (nI + 1, n)."""
        xp, nO, n = self.xp, self.nO, X.shape[1]
        Z = scratch.get("Z", self.nP, nO, n)
        xp.matmul(self.W, X, out=Z.reshape(-1, n))
        A = Y if saved is None else saved.get(("Xhat", self.layer), nO, n)
        xp.maximum(Z[0], Z[1 % self.nP], out=A)
        for piece in range(2, self.nP):
            xp.maximum(A, Z[piece], out=A)
        winners = None if saved is None else self._winners(Z, A, saved)
        A -= self.averager @ A
        inverse_std = (self.averager @ xp.square(A, out=Z[0]) + 1e-8) ** -0.5
        A *= inverse_std
        xp.multiply(A, self.G, out=Y)
        Y += self.b
        return None if saved is None else Activation(A, inverse_std, winners)

    def mask(self, tokens: Array, scratch: Buffers, saved: Buffers) -> Array | None:
        """(nO, n), one where dropout keeps a cell. `tokens` is from `Noise.tokens`."""
        if self.features is None:
            return None
        shape = (self.nO, len(tokens))
        draws = self.xp.multiply(
            self.features, tokens, out=scratch.get("draws", *shape, dtype="uint32")
        )
        kept = saved.get(("mask", self.layer), *shape, dtype="bool")
        # NumPy turns bytes into floats faster than it does booleans.
        return self.xp.greater_equal(draws, self.threshold, out=kept).view("uint8")

    def backward(
        self, dY: Array, X: Array, activation: Activation, scratch: Buffers, results: Buffers
    ) -> tuple[Array, list[Update]]:
        """From dY (nO, n), which is overwritten: dZ (nP * nO, n) and the weights' gradients."""
        xp, nO, n = self.xp, self.nO, dY.shape[1]
        dZ = scratch.get("Z", self.nP, nO, n)
        along = xp.multiply(dY, activation.Xhat, out=dZ[0])
        summer = xp.full(n, self.scale, dtype="float32")
        dG, db = along @ summer, dY @ summer
        weighted_averager = self.G[:, 0] / nO
        xp.multiply(activation.Xhat, weighted_averager @ along, out=along)
        along += weighted_averager @ dY
        dY *= self.G
        dY -= along
        dY *= activation.inverse_std
        xp.copyto(dZ, activation.winners.view("uint8"))
        dZ *= dY
        dZ = dZ.reshape(-1, n)
        dW = xp.matmul(dZ, X.T, out=results.get(("dW", self.layer), *self.W.shape))
        dW = dW.reshape(self.nP, nO, -1).transpose(1, 0, 2)
        maxout, norm = self.nodes.maxout, self.nodes.norm
        return dZ, [
            (maxout, "W", dW[:, :, :-1]),
            (maxout, "b", dW[:, :, -1]),
            (norm, "G", dG),
            (norm, "b", db),
        ]

    def _winners(self, Z: Array, best: Array, saved: Buffers) -> Array:
        """Ties go to the first piece, as in thinc. Padding ties everywhere while the bias is 0."""
        xp = self.xp
        winners = xp.equal(Z, best, out=saved.get(("winners", self.layer), *Z.shape, dtype="bool"))
        taken = winners[0]
        for piece in range(1, self.nP):
            xp.greater(winners[piece], taken, out=winners[piece])
            if piece + 1 < self.nP:
                taken = taken | winners[piece]
        return winners
