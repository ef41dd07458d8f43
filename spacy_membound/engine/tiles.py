"""Lays documents end to end, as stock's encoder does, and cuts that stream into tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy
from numpy.typing import NDArray

from ..tokens.document import Tokens

# Floats in a cache line. Tiles are padded so that every row, and every half of one, starts on one.
LANES = 16


def split_into_groups(
    docs: Sequence[Tokens], *, max_tokens: int, max_docs: int, gap: int
) -> Iterator[tuple[int, list[Tokens]]]:
    """Runs of consecutive documents, each with the index of its first. Only a group of one
    document exceeds `max_tokens`, in which each document also counts `gap`."""
    first, size = 0, 0
    group: list[Tokens] = []
    for i, doc in enumerate(docs):
        if group and (size + len(doc) > max_tokens or len(group) == max_docs):
            yield first, group
            first, size, group = i, 0, []
        group.append(doc)
        size += len(doc) + gap
    if group:
        yield first, group


class Stream:
    """The non-empty documents of a group, with `halo` rows of padding between neighbours
    and endless padding at both ends."""

    def __init__(self, docs: Sequence[Tokens], *, halo: int, tile_size: int) -> None:
        lengths = numpy.array([len(doc) for doc in docs], dtype="int64")
        self.halo = halo
        # Where each document of the stream stands among `docs`.
        self.indices = numpy.flatnonzero(lengths)
        self.docs = [docs[i] for i in self.indices.tolist()]
        self.lengths = lengths[self.indices]
        self.stops = (self.lengths + halo).cumsum() - halo
        self.starts = self.stops - self.lengths
        self.size = int(self.stops[-1]) if self.docs else 0
        self.n_tiles = -(-self.size // tile_size)
        # An even number keeps two cores busy to the end. The rule can't look at the number of
        # threads, since the cuts decide how sums are rounded.
        if self.n_tiles % 2 and self.size >= (self.n_tiles + 1) * max(tile_size // 4, 1):
            self.n_tiles += 1
        self.max_width = _width(-(-self.size // max(self.n_tiles, 1)), halo)

    def tile(self, index: int) -> "Tile | None":
        """Each token is in the core of exactly one tile. None if the core is all padding."""
        start, stop = (i * self.size // self.n_tiles for i in (index, index + 1))
        first = int(self.stops.searchsorted(start, side="right"))
        last = int(self.starts.searchsorted(stop))
        if first >= last:
            return None
        places = numpy.arange(_width(stop - start, self.halo)) + (start - self.halo)
        # Padding counts as the start of the next document, at negative positions.
        owners = self.starts.searchsorted(places + self.halo, side="right") - 1
        positions = places - self.starts[owners]
        lengths = self.lengths[owners]
        positions = numpy.where(positions >= lengths, positions - lengths - self.halo, positions)
        # A document outside the core is more than a halo away from every token in it.
        is_token = (positions >= 0) & (places < numpy.minimum(stop + self.halo, self.size))
        is_token &= (owners >= first) & (owners < last)
        in_core = is_token & (places >= start) & (places < stop)
        return Tile(self, start, stop, slice(first, last), owners, positions, is_token, in_core)


@dataclass
class Tile:
    """A core of the stream, from `start` to `stop`, with a halo on each side. The arrays are on
    the host and have an entry for each column."""

    stream: Stream
    start: int
    stop: int
    # The stream's documents that have tokens in the core.
    docs: slice
    # A token's document in the stream, and its position in that document.
    owners: NDArray
    positions: NDArray
    is_token: NDArray
    in_core: NDArray

    @property
    def width(self) -> int:
        return len(self.owners)

    def spans(self, margin: int = 0) -> Iterator[tuple[int, int, int, int]]:
        """(document, first token, end token, first column) for the core, widened by `margin`."""
        starts, stops = self.stream.starts[self.docs], self.stream.stops[self.docs]
        for doc, (offset, end) in enumerate(zip(starts.tolist(), stops.tolist()), self.docs.start):
            low, high = max(offset, self.start - margin), min(end, self.stop + margin)
            yield doc, low - offset, high - offset, low - self.start + self.stream.halo

    def read(self, attrs: Sequence[int]) -> NDArray:
        """(n, len(attrs)): the attributes of the columns that are tokens."""
        docs = self.stream.docs
        spans = self.spans(self.stream.halo)
        return numpy.concatenate([docs[doc].read(attrs, a, b) for doc, a, b, _ in spans])

    def words(self) -> list[str]:
        """The text of the columns that are tokens."""
        docs = self.stream.docs
        spans = self.spans(self.stream.halo)
        return [word for doc, a, b, _ in spans for word in docs[doc].words(a, b)]


def _width(core: int, halo: int) -> int:
    return -(-(core + 2 * halo) // (2 * LANES)) * 2 * LANES
