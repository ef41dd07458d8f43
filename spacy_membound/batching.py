"""Cutting a sequence into batches: consecutive items, as many as fit. A larger one goes alone."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, TypeVar

import numpy
from numpy.typing import NDArray

Item = TypeVar("Item")


def batched(
    items: Iterable[Item],
    size: int | Iterator[int],
    *,
    weight: Callable[[Any], int] = len,
    max_items: int = 0,
) -> Iterator[list[Item]]:
    """Batches that weigh at most `size`, or the next of its values. Reads one item ahead,
    unless the batch is over its size or has `max_items`."""
    limits = size if isinstance(size, Iterator) else repeat(size)
    batch: list[Item] = []
    room = 0
    for item in items:
        length = weight(item)
        if not batch:
            room = next(limits)
        elif length > room:
            yield batch
            batch, room = [], next(limits)
        batch.append(item)
        room -= length
        # A huge one mustn't stay alive while the next is read.
        del item
        if len(batch) == max_items or room < 0:
            yield batch
            batch = []
    if batch:
        yield batch


def cut(lengths: NDArray[Any], size: int, *, max_items: int = 0, gap: int = 0) -> Iterator[slice]:
    """Where `batched` would cut items of these lengths, with `gap` between neighbours."""
    ends = numpy.cumsum(lengths + gap, dtype=numpy.int64)
    start = used = 0
    while start < len(ends):
        stop = max(int(ends.searchsorted(used + size + gap, side="right")), start + 1)
        stop = min(stop, start + (max_items or stop))
        yield slice(start, stop)
        start, used = stop, ends.item(stop - 1)
