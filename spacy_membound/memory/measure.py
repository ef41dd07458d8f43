"""How much memory is in use now."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType

import psutil
from thinc.api import CupyOps, get_current_ops


def rss() -> int:
    """The resident bytes of this process."""
    return psutil.Process().memory_info().rss


def tree_rss() -> int:
    """The resident bytes of this process and all its descendants, summed."""
    return rss() + summed_rss(descendants())


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def summed_rss(processes: Iterable[psutil.Process]) -> int:
    """Processes that have ended count as nothing."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def active_cupy() -> ModuleType | None:
    """CuPy, if thinc is set to use the GPU on this thread."""
    ops = get_current_ops()
    return ops.xp if isinstance(ops, CupyOps) else None


def torch_cuda() -> ModuleType | None:
    """`torch.cuda`, if something else has imported PyTorch and used the GPU with it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda is not None and cuda.is_initialized() else None


def pooled_bytes(cupy: ModuleType, device: int) -> int:
    """What CuPy's pool and PyTorch's cache hold on `device`. Any thread may ask."""
    with cupy.cuda.Device(device):
        total = cupy.get_default_memory_pool().total_bytes()
    cuda = torch_cuda()
    return total + (cuda.memory_reserved(device) if cuda else 0)


def gpu_bytes() -> int | None:
    """The GPU memory that this process's pools hold, or None on CPU."""
    cupy = active_cupy()
    return pooled_bytes(cupy, cupy.cuda.Device().id) if cupy else None
