"""A tile: the tokens that an encoder hands to the pools at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy
from numpy.typing import NDArray


@dataclass
class Tile:
    """Where some consecutive tokens of a group stand among `width` columns. Any other column
    belongs to no document. The arrays are on the host, with an entry for each of `docs`."""

    docs: slice
    # A document's tokens from `starts` to `stops` take the columns from `columns` on.
    starts: NDArray
    stops: NDArray
    columns: NDArray
    width: int

    @staticmethod
    def packed(lengths: NDArray, start: int, stop: int) -> "Tile":
        """The tokens from `start` to `stop` of non-empty documents laid end to end."""
        ends = numpy.cumsum(lengths, dtype="int64")
        docs = slice(int(ends.searchsorted(start, side="right")), int(ends.searchsorted(stop)) + 1)
        firsts = ends[docs] - lengths[docs]
        starts = numpy.maximum(start - firsts, 0)
        stops = numpy.minimum(ends[docs], stop) - firsts
        return Tile(docs, starts, stops, firsts + starts - start, stop - start)

    @property
    def ends(self) -> NDArray:
        """The column after each document's last."""
        return self.columns + (self.stops - self.starts)

    def parts(self, max_docs: int) -> Iterator[tuple["Tile", slice]]:
        """Tiles of at most `max_docs` documents, each with the columns that it has in this one."""
        if len(self.starts) <= max_docs:
            yield self, slice(None)
            return
        for first in range(0, len(self.starts), max_docs):
            own = slice(first, min(first + max_docs, len(self.starts)))
            docs = slice(self.docs.start + own.start, self.docs.start + own.stop)
            columns = self.columns[own]
            low, high = columns.item(0), self.ends.item(own.stop - 1)
            part = Tile(docs, self.starts[own], self.stops[own], columns - low, high - low)
            yield part, slice(low, high)
