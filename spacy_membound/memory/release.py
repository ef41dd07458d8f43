"""Give memory back to the system, and recognise the errors that ask for it."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache

from .budget import Budget
from .measure import active_cupy, torch_cuda


def _out_of_memory_errors() -> tuple[type[BaseException], ...]:
    # thinc has imported PyTorch by now if it is installed. CuPy's error is a MemoryError.
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return (MemoryError, getattr(cuda, "OutOfMemoryError", MemoryError))


OUT_OF_MEMORY = _out_of_memory_errors()


def release() -> None:
    """Return what is freed but still held: CuPy's pools, PyTorch's cache and the C heap."""
    cupy = active_cupy()
    if cupy is not None:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()
    cuda = torch_cuda()
    if cuda is not None:
        cuda.empty_cache()
    trim = _malloc_trim()
    if trim is not None:
        trim(0)


def cap_gpu(budget: Budget) -> None:
    """Make CuPy raise `OutOfMemoryError` rather than pass the GPU budget."""
    cupy = active_cupy()
    if cupy is not None and budget.max_gpu_memory is not None:
        cupy.get_default_memory_pool().set_limit(size=budget.max_gpu_memory)


@cache
def _malloc_trim() -> Callable[[int], int] | None:
    """Only glibc has it."""
    return getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
