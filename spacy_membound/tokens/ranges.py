"""Arithmetic on many ranges at once."""

from itertools import pairwise
from typing import Any

import numpy
from numpy.typing import NDArray

Ints = NDArray[numpy.int64]


def spread(starts: Ints, counts: Ints) -> Ints:
    """`range(start, start + count)` for each pair, end to end."""
    numbers = (starts - counts.cumsum() + counts).repeat(counts)
    numbers += numpy.arange(len(numbers))
    return numbers


def split_at(
    bounds: Ints, starts: Ints, stops: Ints, guesses: Ints | None = None
) -> tuple[Ints, Ints, Ints]:
    """Cut ranges of a stream whose segment k lies from `bounds[k]` to `bounds[k + 1]`. Gives
    each part's segment, its start within that, and its length. Empty ranges are left out.
    If each range lies within the segment that `guesses` has for it, none is searched for."""
    if guesses is not None:
        lows, highs = bounds.take(guesses), bounds.take(guesses + 1, mode="clip")
        if ((lows <= starts) & (starts < stops) & (stops <= highs)).all():
            return guesses, starts - lows, stops - starts
    if not (filled := starts < stops).all():
        starts, stops = starts[filled], stops[filled]
    segments = bounds.searchsorted(starts, side="right") - 1
    if (stops > bounds.take(segments + 1)).any():
        counts = bounds.searchsorted(stops) - segments
        segments = spread(segments, counts)
        starts = numpy.maximum(starts.repeat(counts), bounds.take(segments))
        stops = numpy.minimum(stops.repeat(counts), bounds.take(segments + 1))
    return segments, starts - bounds.take(segments), stops - starts


def opens_run(values: NDArray[Any]) -> NDArray[numpy.bool_]:
    """Whether each value differs from the one before it."""
    differs = numpy.ones(len(values), dtype=bool)
    numpy.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def equal_runs(values: NDArray[Any]) -> list[tuple[int, slice]]:
    """Each run of equal values, with its value. No values give one empty run of 0."""
    edges = [0, *(numpy.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [(values.item(a) if a < b else 0, slice(a, b)) for a, b in pairwise(edges)]


def renumber(ids: NDArray[Any], n: int) -> tuple[NDArray[numpy.intp], NDArray[Any]]:
    """The numbers below `n` that `ids` uses, rising, and each id's place among them."""
    used = numpy.zeros(n, dtype=bool)
    used[ids] = True
    kept = used.nonzero()[0]
    places = numpy.empty(n, dtype=numpy.uint16 if n <= 1 << 16 else numpy.uint32)
    places[kept] = numpy.arange(len(kept))
    return kept, places.take(ids)
