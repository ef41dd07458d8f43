"""An encoder and its poolings, run over a group of documents tile by tile."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy
from thinc.api import Ops

from ..optim.buffers import Array
from ..optim.gradients import Gradients
from ..tokens.document import Tokens
from .dropout import Noise
from .encoder import Encoder, Job, Pass
from .pooling import PoolMaker, Update
from .tiles import Tile


@dataclass(frozen=True)
class BranchNodes:
    encoder: Encoder
    pools: tuple[PoolMaker, ...]
    has_attention: bool = False
    # Whether attention passes the token vectors through a layer of its own first.
    has_keys: bool = False


class Branch:
    """One group's pass: `forward`, then at most one `backward`. `start` is from `Encoder.begin`."""

    def __init__(
        self,
        nodes: BranchNodes,
        start: Callable[[Sequence[Tokens], Noise | None], Pass],
        docs: Sequence[Tokens],
        *,
        ops: Ops,
        job: Job,
        noise: Noise | None,
    ) -> None:
        self.xp, self.n_docs, self.job, self.width = ops.xp, len(docs), job, nodes.encoder.width
        lengths = numpy.array([len(doc) for doc in docs], dtype="int64")
        self.filled = numpy.flatnonzero(lengths)
        self.pools = [make(lengths[self.filled], self.width, ops) for make in nodes.pools]
        self.encoding: Pass | None = None
        if len(self.filled):
            noise = noise.select(self.filled) if job.train and noise is not None else None
            self.encoding = start([docs[i] for i in self.filled.tolist()], noise)

    @property
    def loss(self) -> Any:
        return 0.0 if self.encoding is None else self.encoding.loss

    def forward(self) -> Array:
        """(documents, pools * width). An empty document gets zeros."""

        def pool_tile(tile: Tile, Y: Array) -> tuple[Tile, list[Any]]:
            return tile, [pool.partial(tile, Y) for pool in self.pools]

        if self.encoding is not None:
            with closing(self.encoding.forward(pool_tile)) as results:
                for tile, partials in results:
                    for pool, partial in zip(self.pools, partials):
                        pool.merge(tile, partial)
        pooled = self.xp.concatenate([pool.finish() for pool in self.pools], axis=1)
        if len(pooled) == self.n_docs:
            return pooled
        output = self.xp.zeros((self.n_docs, pooled.shape[1]), dtype="float32")
        output[self.xp.asarray(self.filled)] = pooled
        return output

    def backward(self, d_output: Array, gradients: Gradients) -> None:
        if self.encoding is None or not self.job.has_backward:
            return
        if len(self.filled) != self.n_docs:
            d_output = d_output[self.xp.asarray(self.filled)]

        def unpool_tile(tile: Tile, Y: Array, dY: Array) -> list[Update]:
            return self._unpool(d_output, tile, Y, dY)

        with closing(self.encoding.backward(unpool_tile, gradients)) as results:
            for updates in results:
                for update in updates:
                    gradients.add(*update)

    def _unpool(self, d_output: Array, tile: Tile, Y: Array, dY: Array) -> list[Update]:
        updates = []
        for i, pool in enumerate(self.pools):
            d_pooled = d_output[tile.docs, i * self.width : (i + 1) * self.width]
            updates += pool.backward(tile, Y, d_pooled, dY)
        return updates
