import platform
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from spacy_membound.memory import budget, measure, release
from spacy_membound.memory.budget import Budget
from spacy_membound.units import GiB, MiB


@pytest.fixture
def cupy(monkeypatch):
    """A stand-in for CuPy on a card with 9 GiB free, beside a pool of 1 GiB."""
    fake = MagicMock()
    fake.cuda.runtime.memGetInfo.return_value = (9 * GiB, 16 * GiB)
    fake.get_default_memory_pool().total_bytes.return_value = GiB
    for module in (budget, measure, release):
        monkeypatch.setattr(module, "active_cupy", lambda: fake)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    return fake


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs malloc_trim")
def test_release_returns_holes_in_the_heap():
    blocks = [b"x" * 50_000 for _ in range(2000)]
    # The survivors keep the heap from shrinking by itself.
    blocks = blocks[49::50]
    before = measure.rss()
    release.release()
    assert before - measure.rss() > 50 * MiB


def test_on_cpu_there_is_no_gpu_budget():
    assert Budget.resolve(max_gpu_memory="1GiB").max_gpu_memory is None
    assert measure.gpu_bytes() is None


def test_auto_caps_the_pool_at_a_share_of_the_free_gpu_memory(cupy):
    release.cap_gpu(Budget.resolve())
    cupy.get_default_memory_pool().set_limit.assert_called_once_with(size=8 * GiB)


def test_release_empties_cupy_and_torch(cupy, monkeypatch):
    cuda = MagicMock()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    release.release()
    cupy.get_default_memory_pool().free_all_blocks.assert_called_once()
    cupy.get_default_pinned_memory_pool().free_all_blocks.assert_called_once()
    cuda.empty_cache.assert_called_once()


@pytest.mark.gpu
def test_a_capped_pool_raises_a_known_error_and_is_released():
    from thinc.api import use_ops

    with use_ops("cupy"):
        xp = measure.active_cupy()
        pool = xp.get_default_memory_pool()
        limit = pool.get_limit()
        release.release()
        held = measure.gpu_bytes()
        try:
            release.cap_gpu(Budget.resolve(max_gpu_memory=held + 64 * MiB))
            xp.zeros(32 * MiB, dtype="uint8")
            with pytest.raises(release.OUT_OF_MEMORY):
                xp.zeros(256 * MiB, dtype="uint8")
        finally:
            pool.set_limit(size=limit)
        release.release()
        assert measure.gpu_bytes() <= held
