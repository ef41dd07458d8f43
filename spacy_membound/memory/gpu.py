"""The GPU's memory pools: what they hold, their cap, and emptying them."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from thinc.api import CupyOps, get_current_ops
from thinc.backends import context_pools

from ..units import MiB

# NVRTC's share of the host's memory. It is loaded for the first kernel that CuPy hasn't cached.
COMPILER_BYTES = 66 * MiB


def active_cupy() -> ModuleType | None:
    """CuPy, if thinc is set to use the GPU on this thread."""
    ops = get_current_ops()
    return ops.xp if isinstance(ops, CupyOps) else None


def torch_cuda() -> ModuleType | None:
    """`torch.cuda`, if something else has imported PyTorch and used the GPU with it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def load_libraries() -> None:
    """Have CUDA's context and cuBLAS take their host memory now, so that a plan can measure it."""
    if (cupy := active_cupy()) is not None:
        X = cupy.zeros((2, 2), dtype="float32")
        X.dot(X)


def pooled_bytes(cupy: ModuleType, device: int) -> int:
    """What CuPy's pool and PyTorch's cache hold on `device`. Any thread may ask. The pool of
    `gpu_allocator = "pytorch"` is part of PyTorch's cache."""
    with cupy.cuda.Device(device):
        total = cupy.get_default_memory_pool().total_bytes()
    cuda = torch_cuda()
    return total + (cuda.memory_reserved(device) if cuda else 0)


def gpu_bytes() -> int | None:
    """The GPU memory that this process's pools hold, or None on CPU."""
    cupy = active_cupy()
    return pooled_bytes(cupy, cupy.cuda.Device().id) if cupy else None


def empty_pools() -> None:
    """Return the blocks that are free. CuPy goes first, since its pool may draw on PyTorch's."""
    cupy = active_cupy()
    if cupy is not None:
        for pool in (*_pools(cupy), cupy.get_default_pinned_memory_pool()):
            pool.free_all_blocks()
    cuda = torch_cuda()
    if cuda is not None:
        cuda.empty_cache()


@contextmanager
def capped(limit: int | None) -> Iterator[None]:
    """Inside the block, CuPy and PyTorch raise `OutOfMemoryError` rather than pass `limit`.
    Each gets what the other leaves on entry. The caps that they had come back afterwards."""
    cupy = None if limit is None else active_cupy()
    with ExitStack() as restore:
        if cupy is not None and limit is not None:
            cuda = torch_cuda()
            default, *others = _pools(cupy)
            beside = cuda.memory_reserved() if cuda else 0
            for pool, size in [(default, limit - beside), *((pool, limit) for pool in others)]:
                restore.callback(pool.set_limit, size=pool.get_limit())
                # To CuPy, zero means no limit.
                pool.set_limit(size=max(size, 1))
            if cuda is not None:
                # PyTorch can only be asked for its cap from version 2.6 on.
                before = getattr(cuda, "get_per_process_memory_fraction", lambda: 1.0)()
                restore.callback(cuda.set_per_process_memory_fraction, before)
                share = (limit - default.total_bytes()) / cupy.cuda.runtime.memGetInfo()[1]
                cuda.set_per_process_memory_fraction(min(max(share, 0.0), before))
        yield


def _pools(cupy: ModuleType) -> list[Any]:
    """CuPy's own, and those that thinc's `gpu_allocator` has put in its place."""
    return [cupy.get_default_memory_pool(), *context_pools.get().values()]
