"""An encoder and its poolings, run over a group of documents tile by tile.

No per-token array outlives its tile, apart from the activations kept for the backward pass.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy
from thinc.api import Ops

from ..optim.buffers import Array, Buffers, Shelf
from ..optim.gradients import Gradients
from ..optim.threads import run_in_order, single_threaded_blas
from ..tokens.document import Tokens
from .dropout import Noise
from .maxout.embedding import TableGradients
from .maxout.encoder import Encoder, EncoderNodes, Trace
from .pooling import Pool, Update
from .settings import Settings
from .tiles import Stream, Tile

PoolMaker = Callable[[Stream, int, Ops], Pool]

# Adding this and taking it away again turns anything under 1e-27 into zero. A confident model's
# gradients would otherwise reach the denormal range, where matrix products crawl.
_FLUSH = 1e-20

_SCRATCH, _SAVED, _RESULTS = Shelf(), Shelf(), Shelf()


@contextmanager
def _small_ufunc_buffers() -> Iterator[None]:
    """NumPy copies broadcast operands through buffers. At this size they stay in the L1 cache."""
    previous = numpy.setbufsize(2048)
    try:
        yield
    finally:
        numpy.setbufsize(previous)


@dataclass(frozen=True)
class BranchNodes:
    encoder: EncoderNodes
    pools: tuple[PoolMaker, ...]
    has_attention: bool = False
    # Whether attention passes the token vectors through a layer of its own first.
    has_keys: bool = False


@dataclass
class _TileGradients:
    buffers: Buffers
    of_encoder: Array
    of_tables: TableGradients = field(default_factory=list)
    of_pools: list[Update] = field(default_factory=list)
    loss: Any = 0.0


class Branch:
    """One group's pass: `forward`, then at most one `backward`. With `train`, the encoder gets
    dropout and a gradient."""

    def __init__(
        self,
        nodes: BranchNodes,
        encoder: Encoder,
        docs: Sequence[Tokens],
        *,
        ops: Ops,
        settings: Settings,
        noise: Noise | None,
        train: bool,
    ) -> None:
        self.encoder, self.xp, self.n_docs, self.train = encoder, ops.xp, len(docs), train
        self.noise = noise if train and noise is not None and noise.rate > 0 else None
        self.stream = Stream(docs, halo=nodes.encoder.halo, tile_size=settings.tile_size)
        self.pools = [make(self.stream, encoder.width, ops) for make in nodes.pools]
        self.threads = _threads(settings, self.stream, ops)
        tile_bytes = nodes.encoder.kept_per_token * max(self.stream.max_width, 1)
        self.has_weights = train or nodes.has_attention
        self.n_kept = 0
        if noise is not None and self.has_weights:
            self.n_kept = settings.keep_bytes // tile_bytes
        self.kept: dict[int, tuple[Tile, Trace, Buffers]] = {}
        # The sum of the squared gradients of the token vectors: stock's Tok2Vec loss.
        self.loss: Any = 0.0

    def forward(self) -> Array:
        """(documents, pools * width). An empty document gets zeros."""

        def merge(result: tuple[Tile, list[Any]] | None) -> None:
            if result is not None:
                for pool, part in zip(self.pools, result[1]):
                    pool.merge(result[0], part)

        run_in_order(self._forward_tile, range(self.stream.n_tiles), merge, threads=self.threads)
        pooled = self.xp.concatenate([pool.finish() for pool in self.pools], axis=1)
        if len(pooled) == self.n_docs:
            return pooled
        output = self.xp.zeros((self.n_docs, pooled.shape[1]), dtype="float32")
        output[self.xp.asarray(self.stream.indices)] = pooled
        return output

    def backward(self, d_output: Array, gradients: Gradients) -> None:
        if not self.has_weights:
            return
        if len(self.stream.docs) != self.n_docs:
            d_output = d_output[self.xp.asarray(self.stream.indices)]

        # The first tile's buffer becomes the running total of the encoder's dense gradients.
        first: list[_TileGradients] = []

        def add(result: _TileGradients | None) -> None:
            if result is None:
                return
            for update in result.of_pools:
                gradients.add(*update)
            for table, rows, values in result.of_tables:
                gradients.add_rows(table, "E", rows, values)
            self.loss = self.loss + result.loss
            if not first:
                first.append(result)
                return
            first[0].of_encoder += result.of_encoder
            _RESULTS.give(result.buffers)

        work = partial(self._backward_tile, d_output)
        run_in_order(work, range(self.stream.n_tiles), add, threads=self.threads)
        for total in first:
            if self.train:
                self.encoder.add_gradient(total.of_encoder, gradients)
            _RESULTS.give(total.buffers)

    @_small_ufunc_buffers()
    def _forward_tile(self, index: int) -> tuple[Tile, list[Any]] | None:
        if (tile := self.stream.tile(index)) is None:
            return None
        scratch = _SCRATCH.take(self.xp)
        saved = _SAVED.take(self.xp) if index < self.n_kept else None
        trace = self.encoder.forward(tile, self.noise, scratch, saved)
        partials = [pool.partial(tile, trace.Y) for pool in self.pools]
        if saved is not None:
            self.kept[index] = (tile, trace, saved)
        _SCRATCH.give(scratch)
        return tile, partials

    @_small_ufunc_buffers()
    def _backward_tile(self, d_output: Array, index: int) -> _TileGradients | None:
        xp, encoder, width = self.xp, self.encoder, self.encoder.width
        tile, trace, saved = self.kept.pop(index, None) or (self.stream.tile(index), None, None)
        if tile is None:
            return None
        scratch, buffers = _SCRATCH.take(xp), _RESULTS.take(xp)
        if trace is None or saved is None:
            saved = _SAVED.take(xp)
            trace = encoder.forward(tile, self.noise, scratch, saved)
        result = _TileGradients(buffers, buffers.get("dense", self.train * encoder.gradient_size))
        dY = scratch.get("Y", width, tile.width)
        dY.fill(0)
        for i, pool in enumerate(self.pools):
            d_pooled = d_output[tile.docs, i * width : (i + 1) * width]
            result.of_pools += pool.backward(tile, trace.Y, d_pooled, dY)
        if self.train:
            dY += _FLUSH
            dY -= _FLUSH
            result.loss = xp.dot(dY.reshape(-1), dY.reshape(-1)).astype("float64")
            result.of_tables = encoder.backward(tile, trace, dY, result.of_encoder, scratch)
        _SAVED.give(saved)
        _SCRATCH.give(scratch)
        return result


def encode_tokens(
    nodes: EncoderNodes, ops: Ops, docs: Sequence[Tokens], settings: Settings
) -> list[Array]:
    """What the encoder predicts: an array (tokens, width) for each document."""
    xp, encoder = ops.xp, Encoder(nodes, ops, sum(map(len, docs)), settings)
    stream = Stream(docs, halo=nodes.halo, tile_size=settings.tile_size)
    outputs = [xp.empty((len(doc), nodes.width), dtype="float32") for doc in docs]

    @_small_ufunc_buffers()
    def encode(index: int) -> None:
        if (tile := stream.tile(index)) is not None:
            scratch = _SCRATCH.take(xp)
            Y = encoder.forward(tile, None, scratch, None).Y
            for doc, start, stop, column in tile.spans():
                outputs[stream.indices[doc]][start:stop] = Y[:, column : column + stop - start].T
            _SCRATCH.give(scratch)

    with single_threaded_blas():
        threads = _threads(settings, stream, ops)
        run_in_order(encode, range(stream.n_tiles), lambda _: None, threads=threads)
    return outputs


def _threads(settings: Settings, stream: Stream, ops: Ops) -> int:
    # CuPy's current device belongs to the calling thread, and one thread keeps a GPU busy.
    return settings.threads if stream.n_tiles > 1 and ops.device_type == "cpu" else 1
