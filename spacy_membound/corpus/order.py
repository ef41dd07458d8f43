"""A shuffle that needs no list: the position of each item is computed from a key."""

from collections.abc import Iterator, Sequence

import numpy
from numpy.typing import NDArray

_BLOCK = 4096


class Permutation:
    """The numbers below `n`, in an order that depends only on `key`.

    A Feistel network permutes the numbers below the next power of four. Applying it again to
    any result of `n` or more ("cycle walking") leaves a permutation of those below `n`.
    """

    def __init__(self, n: int, key: Sequence[int]) -> None:
        self.n = n
        self._half = numpy.uint64(max(((n - 1).bit_length() + 1) // 2, 3))
        seeds = numpy.random.SeedSequence([part % 2**64 for part in key])
        self._round_keys = seeds.generate_state(6, numpy.uint64)

    def __len__(self) -> int:
        return self.n

    def __iter__(self) -> Iterator[int]:
        for start in range(0, self.n, _BLOCK):
            values = self._scramble(
                numpy.arange(start, min(start + _BLOCK, self.n), dtype=numpy.uint64)
            )
            while (outside := values >= self.n).any():
                values[outside] = self._scramble(values[outside])
            yield from values.tolist()

    def _scramble(self, values: NDArray[numpy.uint64]) -> NDArray[numpy.uint64]:
        half, odd = self._half, numpy.uint64(0x9E3779B97F4A7C15)
        left = values >> half
        right = values ^ (left << half)
        for key in self._round_keys:
            mixed = (right ^ key) * odd
            mixed = (mixed ^ (mixed >> numpy.uint64(29))) * odd
            left, right = right, left ^ (mixed >> (numpy.uint64(64) - half))
        return (left << half) | right
