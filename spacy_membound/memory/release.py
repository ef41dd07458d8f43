"""Give memory back to the system, and recognise the errors that ask for it."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache

from .gpu import empty_pools


def _out_of_memory_errors() -> tuple[type[BaseException], ...]:
    # thinc has imported PyTorch by now if it is installed. CuPy's error is a MemoryError.
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return (MemoryError, getattr(cuda, "OutOfMemoryError", MemoryError))


OUT_OF_MEMORY = _out_of_memory_errors()


def release() -> None:
    """Return what is freed but still held: CuPy's pools, PyTorch's cache and the C heap."""
    empty_pools()
    trim = _malloc_trim()
    if trim is not None:
        trim(0)


@cache
def _malloc_trim() -> Callable[[int], int] | None:
    """Only glibc has it."""
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
