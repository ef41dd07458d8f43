import platform
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from thinc.api import use_ops

from spacy_membound.memory import budget, gpu, measure, release
from spacy_membound.memory.budget import Budget
from spacy_membound.units import GiB, MiB


@pytest.fixture
def cupy(monkeypatch):
    """A stand-in for CuPy on a card with 9 GiB free, beside a pool of 1 GiB."""
    fake = MagicMock()
    fake.cuda.runtime.memGetInfo.return_value = (9 * GiB, 16 * GiB)
    fake.get_default_memory_pool().total_bytes.return_value = GiB
    for module in (budget, gpu):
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
    assert gpu.gpu_bytes() is None


def test_auto_caps_the_pool_at_a_share_of_the_free_gpu_memory(cupy):
    pool = cupy.get_default_memory_pool()
    pool.get_limit.return_value = 0
    with Budget.resolve().guard.watch("train", background=False):
        pool.set_limit.assert_called_once_with(size=8 * GiB)
    pool.set_limit.assert_called_with(size=0)


def test_pytorch_and_the_pool_that_draws_on_it_are_capped_and_emptied(cupy, monkeypatch):
    cuda, pool = MagicMock(), MagicMock()
    cuda.memory_reserved.return_value = 2 * GiB
    cuda.get_per_process_memory_fraction.return_value = 0.9
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setitem(gpu.context_pools.get(), "pytorch", pool)
    with gpu.capped(5 * GiB):
        pool.set_limit.assert_called_once_with(size=5 * GiB)
        cupy.get_default_memory_pool().set_limit.assert_called_once_with(size=3 * GiB)
        cuda.set_per_process_memory_fraction.assert_called_once_with(4 / 16)
    cuda.set_per_process_memory_fraction.assert_called_with(0.9)
    release.release()
    pool.free_all_blocks.assert_called_once()


def test_release_empties_cupy_and_torch(cupy, monkeypatch):
    cuda = MagicMock()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    release.release()
    cupy.get_default_memory_pool().free_all_blocks.assert_called_once()
    cupy.get_default_pinned_memory_pool().free_all_blocks.assert_called_once()
    cuda.empty_cache.assert_called_once()


@pytest.mark.gpu
def test_a_capped_pool_raises_a_known_error_and_is_released():
    with use_ops("cupy"):
        xp = gpu.active_cupy()
        pool = xp.get_default_memory_pool()
        limit = pool.get_limit()
        release.release()
        held = gpu.gpu_bytes()
        with gpu.capped(held + 64 * MiB):
            xp.zeros(32 * MiB, dtype="uint8")
            with pytest.raises(release.OUT_OF_MEMORY):
                xp.zeros(256 * MiB, dtype="uint8")
        assert pool.get_limit() == limit
        release.release()
        assert gpu.gpu_bytes() <= held


def test_on_macos_the_gpu_is_said_to_be_outside_the_budget(capsys):
    with use_ops("mps"):
        assert Budget.resolve(max_gpu_memory="1GiB").max_gpu_memory is None
    assert "only PyTorch's layers" in capsys.readouterr().err
