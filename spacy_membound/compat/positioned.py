"""Reading a file at an offset from any thread, also where there is no `os.pread`."""

import os
import threading
from collections.abc import Iterable
from itertools import repeat

_LOCK = threading.Lock()


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Up to `size` bytes. It may move the file's position."""
    return getattr(os, "pread", _seek_and_read)(descriptor, size, offset)


def read_many(descriptor: int, sizes: Iterable[int], offsets: Iterable[int]) -> list[bytes]:
    """`read_at` for each size and offset."""
    return list(map(getattr(os, "pread", _seek_and_read), repeat(descriptor), sizes, offsets))


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    with _LOCK:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)
