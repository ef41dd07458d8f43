"""A record of the memory in use over time, by phase of the run."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol

import psutil

from .gpu import active_cupy, pooled_bytes
from .measure import Gauge, descendants

POLL_SECONDS = 0.05
MAX_SAMPLES = 2048


class Sample(NamedTuple):
    """The peak bytes over an interval that ends at `time` (Unix seconds)."""

    time: float
    phase: str
    host: int
    gpu: int | None


class Listener(Protocol):
    def notice(self, sample: Sample) -> None: ...


class Monitor:
    """Samples the process tree's resident memory, and the GPU's pools, from a daemon thread.
    Outside any `phase` block, the phase is "train"."""

    def __init__(self, interval: float = 0.5) -> None:
        self.interval = interval
        self._listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self.reset()

    def reset(self) -> None:
        """Stop sampling, and forget all that was seen."""
        self.peak = 0
        self.per_process = False
        # Listeners use it too, since a forked child gets a new one.
        self.lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._phase = "train"
        self._samples: list[Sample] = []
        self._opened = 0.0
        self._own = Gauge()
        self._children: dict[psutil.Process, Gauge] = {}
        self._read_gpu: Callable[[], int] | None = None

    def start(self) -> None:
        """Begin sampling, unless it has begun."""
        cupy = active_cupy()
        if cupy is not None:
            # thinc's backend and CuPy's device are per thread, so the sampler can't look them up.
            self._read_gpu = partial(pooled_bytes, cupy, cupy.cuda.Device().id)
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="membound-monitor", daemon=True)
            self._thread.start()

    def subscribe(self, listener: Listener) -> None:
        """Pass it every reading from now on, for as long as it lives."""
        # This takes up any spike from before its time.
        self.sample()
        with self.lock:
            self._listeners.add(listener)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Label the samples taken inside the block. Even the shortest phase gets one."""
        outer, self._phase = self._phase, name
        try:
            yield
        finally:
            if self._thread is not None and name != outer:
                self.sample()
            self._phase = outer

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Inside the block each process has a budget of its own, so record the largest."""
        self.per_process = True
        try:
            yield
        finally:
            self._children, self.per_process = {}, False

    def sample(self) -> None:
        """Take a reading now."""
        combine = max if self.per_process else sum
        gpu = self._read_gpu() if self._read_gpu else None
        with self.lock:
            host = combine([gauge.read() for gauge in (self._own, *self._children.values())])
            new = Sample(time.time(), self._phase, host, gpu)
            self._keep(new)
            # Under the lock, so that whoever samples next finds this one delivered.
            for listener in self._listeners:
                listener.notice(new)

    def current(self) -> int:
        """The resident bytes now, of this process and the children that share its budget."""
        self.sample()
        children = () if self.per_process else self._children.values()
        return sum(gauge.now for gauge in (self._own, *children))

    def drain(self) -> list[Sample]:
        """The samples since the last call, oldest first: at most `MAX_SAMPLES`."""
        if self._thread is not None:
            self.sample()
        with self.lock:
            samples, self._samples = self._samples, []
        return samples

    def _keep(self, new: Sample) -> None:
        self.peak = max(self.peak, new.host)
        samples = self._samples
        if samples and samples[-1].phase == new.phase and new.time - self._opened < self.interval:
            samples[-1] = _merge(samples[-1], new)
            return
        if len(samples) == MAX_SAMPLES:
            # Nobody is draining: halve the resolution, and keep the peaks.
            samples[:] = map(_merge, samples[::2], samples[1::2])
        samples.append(new)
        self._opened = new.time

    def _run(self) -> None:
        next_search = 0.0
        while self._thread is threading.current_thread():
            try:
                # Finding children reads the whole process table, so it is done less often,
                # least of all where none are expected.
                if time.monotonic() >= next_search:
                    known = self._children
                    self._children = {p: known.get(p) or Gauge(p) for p in descendants()}
                    next_search = time.monotonic() + (0.2 if self._phase == "prepare" else 1.0)
                self.sample()
            except (MemoryError, OSError):
                # Short of memory or of file handles: the run may recover, so only skip a beat.
                pass
            time.sleep(POLL_SECONDS)


def _merge(early: Sample, late: Sample) -> Sample:
    higher = early if early.host > late.host else late
    gpu = None if late.gpu is None else max(early.gpu or 0, late.gpu)
    return Sample(late.time, higher.phase, higher.host, gpu)


MONITOR = Monitor()
if hasattr(os, "register_at_fork"):
    # A forked child has no sampler thread, and may have inherited the lock while it was held.
    os.register_at_fork(after_in_child=MONITOR.reset)
