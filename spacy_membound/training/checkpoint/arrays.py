"""Arrays to and from a stream, a piece at a time, without touching their zeros.

A bag-of-words table and its moments are mostly pages that nothing has written to. Those
take no memory, and must take none after a resume either.
"""

import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy
from thinc.api import get_array_module
from thinc.util import to_numpy

PIECE_ITEMS = 1 << 17
_COUNT = struct.Struct("<I")


def write_array(file: IO[bytes], array: Any) -> None:
    """Each piece is its count of non-zeros, then their places and values, or all its values."""
    for piece in _pieces(array if array.flags.c_contiguous else array.copy(order="C")):
        bits = to_numpy(piece)
        filled = bits != 0
        count = int(numpy.count_nonzero(filled))
        file.write(_COUNT.pack(count))
        if _is_dense(count, len(bits)):
            file.write(bits.data.cast("B"))
        elif count:
            places = numpy.flatnonzero(filled)
            file.write(places.astype("<u4").tobytes() + bits[places].tobytes())


def read_array(file: IO[bytes], out: Any) -> None:
    """Overwrite `out`, which is C-contiguous and has the written array's shape and type."""
    xp = get_array_module(out)

    def take(count: int, dtype: Any) -> Any:
        data = file.read(count * numpy.dtype(dtype).itemsize)
        return xp.asarray(numpy.frombuffer(data, dtype=dtype, count=count))

    for piece in _pieces(out):
        (count,) = _COUNT.unpack(file.read(_COUNT.size))
        if _is_dense(count, len(piece)):
            piece[:] = take(len(piece), piece.dtype)
        else:
            piece[piece != 0] = 0
            places = take(count, "<u4")
            piece[places] = take(count, piece.dtype)


def _pieces(array: Any) -> Iterator[Any]:
    # As integers, -0.0 is not zero and every NaN keeps its bits.
    bits = array.reshape(-1).view(f"u{array.dtype.itemsize}")
    for start in range(0, len(bits), PIECE_ITEMS):
        yield bits[start : start + PIECE_ITEMS]


def _is_dense(count: int, size: int) -> bool:
    return 2 * count > size
