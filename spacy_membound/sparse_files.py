"""Arrays to and from a stream, a piece at a time, without touching their zeros.

A bag-of-words table and its moments are mostly pages that nothing has written to. Those
take no memory, and must take none once they are read back either. `write_array` leaves the
zeros out. `write_raw` is for formats that need every byte, and leaves holes in the file.
"""

import os
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy
from thinc.api import get_array_module
from thinc.util import to_numpy

PIECE_ITEMS = 1 << 17
# A raw piece takes memory whole, if any of its items is not zero.
_RAW_ITEMS = 1 << 16
_COUNT = struct.Struct("<I")


def write_array(file: IO[bytes], array: Any) -> None:
    """Each piece is its count of non-zeros, then their places and values, or all its values."""
    for bits in map(to_numpy, _pieces(array)):
        filled = bits != 0
        count = int(numpy.count_nonzero(filled))
        file.write(_COUNT.pack(count))
        if is_dense(count, len(bits)):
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
        if is_dense(count, len(piece)):
            piece[:] = take(len(piece), piece.dtype)
        else:
            piece[piece != 0] = 0
            places = take(count, "<u4")
            piece[places] = take(count, piece.dtype)


def write_raw(file: IO[bytes], array: Any) -> None:
    """Append `array.tobytes()` to a file on disk."""
    for bits in map(to_numpy, _pieces(array, _RAW_ITEMS)):
        if bits.max():
            file.write(bits.data.cast("B"))
        else:
            file.seek(bits.nbytes, os.SEEK_CUR)
    file.truncate()


def read_raw(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> Any:
    """The host array whose bytes come next."""
    array = numpy.zeros(shape, dtype)
    for piece in _pieces(array, _RAW_ITEMS):
        bits = numpy.frombuffer(file.read(piece.nbytes), piece.dtype, len(piece))
        if bits.max():
            piece[:] = bits
    return array


def count_filled_bytes(file: IO[bytes]) -> int:
    """About how much memory `read_raw` would take for the rest of the file."""
    pieces = iter(lambda: file.read(4 * _RAW_ITEMS), b"")
    return sum(len(piece) for piece in pieces if numpy.frombuffer(piece, "u1").max())


def _pieces(array: Any, size: int = PIECE_ITEMS) -> Iterator[Any]:
    # As integers, -0.0 is not zero and every NaN keeps its bits.
    bits = array.reshape(-1).view(f"u{array.dtype.itemsize}")
    for start in range(0, len(bits), size):
        yield bits[start : start + size]


def is_dense(count: int, size: int) -> bool:
    """Whether places and values for `count` of `size` items would be longer than all items."""
    return 2 * count > size
