"""A tile: the tokens that an encoder hands to the pools at once."""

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
