"""Lays documents end to end, as stock's encoder does, and cuts that stream into tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy
from numpy.typing import NDArray

from ...tokens.batch import TokenBatch
from ...tokens.documents import Documents
from ..tiles import Tile

# Floats in a cache line. Tiles are padded so that every row, and every half of one, starts on one.
LANES = 16


@dataclass
class HaloTile(Tile):
    """A core of the stream, which the pools see, with a halo on each side. The further arrays
    have an entry for each column."""

    stream: "Stream"
    # A token's document in the stream, and its position in that document.
    owners: NDArray
    positions: NDArray
    is_token: NDArray

    def read(self, attrs: Sequence[int]) -> TokenBatch:
        """The columns that are tokens."""
        stream, docs = self.stream, numpy.arange(self.docs.start, self.docs.stop)
        starts = numpy.maximum(self.starts - stream.halo, 0)
        stops = numpy.minimum(self.stops + stream.halo, stream.lengths[self.docs])
        return stream.documents.read(attrs, docs, starts, stops)


class Stream:
    """Non-empty documents, with `halo` columns of padding between neighbours and endless
    padding at both ends."""

    def __init__(self, documents: Documents, *, halo: int, tile_size: int, even: bool) -> None:
        self.documents, self.lengths, self.halo = documents, documents.lengths, halo
        self.stops = (self.lengths + halo).cumsum() - halo
        self.starts = self.stops - self.lengths
        self.size = int(self.stops[-1])
        self.n_tiles = -(-self.size // tile_size)
        # An even number keeps two cores busy to the end. The rule can't look at the number of
        # threads, since the cuts decide how sums are rounded.
        if even and self.n_tiles % 2 and self.size >= (self.n_tiles + 1) * max(tile_size // 4, 1):
            self.n_tiles += 1
        self.max_width = _width(-(-self.size // self.n_tiles), halo)

    def tiles_with_tokens(self) -> Sequence[int]:
        """Each token is in the core of exactly one. Only a core within a halo can have none."""
        every = range(self.n_tiles)
        if self.size // self.n_tiles > self.halo:
            return every
        return [i for i in every if (docs := self._core(i)[2]).start < docs.stop]

    def tile(self, index: int) -> HaloTile:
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
        return HaloTile(*core, self, owners, positions, is_token)

    def _core(self, index: int) -> tuple[int, int, slice]:
        start, stop = (i * self.size // self.n_tiles for i in (index, index + 1))
        first = int(self.stops.searchsorted(start, side="right"))
        return start, stop, slice(first, int(self.starts.searchsorted(stop)))


def _width(core: int, halo: int) -> int:
    return -(-(core + 2 * halo) // (2 * LANES)) * 2 * LANES
