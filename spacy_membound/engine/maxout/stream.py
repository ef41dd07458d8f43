"""Lays documents end to end, as stock's encoder does, and cuts that stream into tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy
from numpy.typing import NDArray

from ...tokens.batch import TokenBatch
from ...tokens.documents import Documents
from ..tiles import Tile

# Floats in a cache line. Tiles are padded so that every row, and every half of one, starts on one.
LANES = 16
# Columns that are read at once. Reading takes many small calls, which would hold up other threads.
READ_COLUMNS = 1 << 13


@dataclass
class HaloTile(Tile):
    """A core of the stream, which the pools see, with a halo on each side. The further arrays
    have an entry for each column."""

    # A token's document in the stream, and its position in that document.
    owners: NDArray
    positions: NDArray
    is_token: NDArray
    # The columns that are tokens.
    tokens: TokenBatch


class Stream:
    """Non-empty documents, with `halo` columns of padding between neighbours and endless
    padding at both ends."""

    def __init__(self, documents: Documents, *, halo: int, tile_size: int, even: bool) -> None:
        self.documents, self.lengths, self.halo = documents, documents.lengths, halo
        self.stops = (self.lengths + halo).cumsum() - halo
        self.starts = self.stops - self.lengths
        self._tokens_before = self.starts - halo * numpy.arange(len(self.lengths))
        self.size = int(self.stops[-1])
        self.n_tiles = -(-self.size // tile_size)
        # An even number keeps two cores busy to the end. The rule can't look at the number of
        # threads, since the cuts decide how sums are rounded.
        if even and self.n_tiles % 2 and self.size >= (self.n_tiles + 1) * max(tile_size // 4, 1):
            self.n_tiles += 1
        self.max_width = _width(-(-self.size // self.n_tiles), halo)

    def tiles(self, attrs: Sequence[int], skip: int = 0) -> Iterator[HaloTile]:
        """All but the first `skip`. Each token is in the core of exactly one tile."""
        indices: Sequence[int] = range(self.n_tiles)
        if self.size // self.n_tiles <= self.halo:
            # A core can lie within the padding.
            indices = [i for i in indices if (docs := self._core(i)[2]).start < docs.stop]
        step = max(READ_COLUMNS // self.max_width, 1)
        for i in range(skip, len(indices), step):
            some = indices[i : i + step]
            start, stop = self._core(some[0])[0] - self.halo, self._core(some[-1])[1] + self.halo
            tokens, first = self._read(attrs, start, stop)
            yield from (self._tile(index, tokens, first) for index in some)

    def _read(self, attrs: Sequence[int], start: int, stop: int) -> tuple[TokenBatch, int]:
        """The tokens among these columns, and the first one's number in the stream."""
        docs = self._docs(start, stop)
        starts = numpy.maximum(start - self.starts[docs], 0)
        stops = numpy.minimum(stop - self.starts[docs], self.lengths[docs])
        tokens = self.documents.read(attrs, numpy.arange(docs.start, docs.stop), starts, stops)
        return tokens, self._tokens_before.item(docs.start) + starts.item(0)

    def _tile(self, index: int, tokens: TokenBatch, first: int) -> HaloTile:
        """`tokens` are the stream's from number `first` on."""
        halo = self.halo
        start, stop, docs = self._core(index)
        places = numpy.arange(start - halo, start - halo + _width(stop - start, halo))
        # Padding counts as the start of the next document, at negative positions.
        owners = self.starts.searchsorted(places + halo, side="right") - 1
        positions = places - self.starts[owners]
        lengths = self.lengths[owners]
        positions = numpy.where(positions >= lengths, positions - lengths - halo, positions)
        # A document outside the core is more than a halo away from every token in it.
        is_token = (positions >= 0) & (places < min(stop + halo, self.size))
        is_token &= (owners >= docs.start) & (owners < docs.stop)
        offsets = self.starts[docs]
        low, high = numpy.maximum(offsets, start), numpy.minimum(self.stops[docs], stop)
        core = (docs, low - offsets, high - offsets, low - (start - halo), len(places))
        skip = self._tokens_before.item(docs.start) + max(core[1].item(0) - halo, 0) - first
        own = tokens.part(slice(skip, skip + numpy.count_nonzero(is_token)))
        return HaloTile(*core, owners, positions, is_token, own)

    def _core(self, index: int) -> tuple[int, int, slice]:
        start, stop = (i * self.size // self.n_tiles for i in (index, index + 1))
        return start, stop, self._docs(start, stop)

    def _docs(self, start: int, stop: int) -> slice:
        """Those that have a token among these columns."""
        first = int(self.stops.searchsorted(start, side="right"))
        return slice(first, int(self.starts.searchsorted(stop)))


def _width(core: int, halo: int) -> int:
    return -(-(core + 2 * halo) // (2 * LANES)) * 2 * LANES
