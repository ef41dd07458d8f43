"""What speed.py loads into the training command with `--code`."""

import json
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import spacy
from spacy.language import Language
from thinc.api import NumpyOps, get_current_ops, set_current_ops


@spacy.registry.callbacks("benchmarks.use_numpy_blas.v1")
def use_numpy_blas() -> Callable[[type[Language]], type[Language]]:
    """For `nlp.before_creation`: stock's layers multiply with NumPy's BLAS, not with BLIS."""

    def before_creation(language: type[Language]) -> type[Language]:
        set_current_ops(NumpyOps(use_blis=False))
        return language

    return before_creation


@spacy.registry.loggers("benchmarks.TimingLogger.v1")
def timing_logger(path: str, logger: Callable) -> Callable:
    """Wrap a logger, and write to `path` when each step ended and whether it evaluated."""

    def setup(nlp: Language, stdout: IO, stderr: IO) -> tuple[Callable, Callable]:
        log_step, finalize = logger(nlp, stdout, stderr)
        gpu = _Gpu() if get_current_ops().device_type == "gpu" else None
        steps = []

        def timed_log_step(info: dict[str, Any] | None) -> None:
            log_step(info)
            if gpu:
                gpu.device.synchronize()
            steps.append({"time": time.perf_counter(), "evaluated": info is not None})

        def timed_finalize() -> None:
            finalize()
            Path(path).write_text(json.dumps({"steps": steps, "gpu_bytes": gpu and gpu.peak}))

        return timed_log_step, timed_finalize

    return setup


class _Gpu:
    """The current GPU, and the most that CuPy's pool has been seen to hold on it."""

    def __init__(self) -> None:
        self.cupy = get_current_ops().xp
        self.device = self.cupy.cuda.Device()
        self.peak = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        self.device.use()
        pool = self.cupy.get_default_memory_pool()
        while True:
            self.peak = max(self.peak, pool.total_bytes())
            time.sleep(0.01)
