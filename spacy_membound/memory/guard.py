"""Compare the measured memory with the budget as a run goes."""

import atexit
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..errors import BudgetError
from ..messages import say, warn
from ..units import MiB, format_bytes
from .gpu import capped
from .measure import rss, usual_floor
from .monitor import MONITOR, Sample
from .release import release

# The share of the budget that is planned for. The rest covers the plan's own error.
FILL = 0.92
# Beyond this share, memory is given back.
_NEAR = 0.96
# A run that is over its budget is reported again when it has grown by this factor.
_WORSE = 1.1
# A budget that is suggested is a multiple of this, and at least half of it above the need.
_BUDGET_STEP = 8 * MiB


class OverBudget(BudgetError):
    """The measured memory has passed the budget, and `on_exceed` is "stop"."""


def budget_for(n_bytes: float) -> int:
    """The budget to suggest for a peak of `n_bytes`."""
    return int(n_bytes / FILL / _BUDGET_STEP + 1.5) * _BUDGET_STEP


def raise_budget(needed: int, setting: str = "max_memory") -> str:
    """The remedy that every refusal opens with."""
    return f'Set {setting} = "{needed // MiB}MiB" or more.'


class Guard:
    """Watches the process tree for one budget. Get it from `Budget.guard`."""

    def __init__(self, limit: int, gpu_limit: int | None, stops: bool) -> None:
        self.limit, self.gpu_limit, self.stops = limit, gpu_limit, stops
        # Gives up speed to save the given bytes, and says whether there was any to give up.
        self.relieve: Callable[[int], bool] = lambda n_bytes: False
        # The highest reading, since this guard was made or last reported.
        self.peak = 0
        self._highest: Sample | None = None
        self._unlogged: list[Sample] = []
        self._stop: Sample | None = None
        self._warned = self._exhausted = self._watching = self._deferring = 0
        self._caps = ExitStack()
        # An application that is over the budget by itself isn't refused work for that.
        held = rss()
        self._foreign = max(held - usual_floor(), 0) if held > max(limit, 2 * usual_floor()) else 0
        MONITOR.subscribe(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Guard, (self.limit, self.gpu_limit, self.stops)

    @contextmanager
    def watch(self, phase: str, *, background: bool = True) -> Iterator[None]:
        """Do a phase's work: cap the GPU's pools, and `check` before and after it. Only the first
        check stops the run, so work that has been done is never lost.

        With `background`, a thread samples too, and warns the moment the budget is passed.
        """
        if background:
            MONITOR.start()
        with MONITOR.phase(phase):
            self.check()
            with MONITOR.lock:
                if not self._watching:
                    self._caps.enter_context(capped(self.gpu_limit))
                self._watching += 1
            try:
                yield
            finally:
                with MONITOR.lock:
                    self._watching -= 1
                    if not self._watching:
                        self._caps.close()
                self._compare()

    def check(self) -> None:
        """Look at all that was measured since the last call, spikes between samples included.
        Near the budget, give memory back. Past it, warn, and raise `OverBudget` if told to stop."""
        self._compare()
        if self._stop is not None and not self._deferring:
            error, self._stop = self.stop_error, None
            assert error is not None
            raise error

    @property
    def stop_error(self) -> OverBudget | None:
        """What the next `check` raises."""
        if self._stop is None:
            return None
        remedy = raise_budget(budget_for(self._stop.host))
        return OverBudget(
            f'{self._describe(self._stop)} Stopped, since on_exceed is "stop".',
            f'{remedy}\nOr set on_exceed = "warn" to go on all the same.',
        )

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Inside the block `check` doesn't raise. For a loop that can only stop between steps."""
        self._deferring += 1
        try:
            yield
        finally:
            self._deferring -= 1

    def require(self, n_bytes: int, what: str, remedy: str = "") -> None:
        """Call before allocating `n_bytes`. Makes room if it can, and otherwise raises a
        `BudgetError` with a budget that fits. `what` opens the sentence: "Reading row 7"."""
        if n_bytes < MiB or n_bytes <= self.room():
            return
        release()
        while n_bytes > (room := self.room()):
            if not self.relieve(n_bytes - room):
                used = self.limit - room
                raise BudgetError(
                    f"{what} takes {format_bytes(n_bytes)} beside the {format_bytes(used)} in "
                    f"use, but max_memory is {format_bytes(self.limit)}.",
                    "\n".join(filter(None, [raise_budget(budget_for(used + n_bytes)), remedy])),
                )

    def room(self) -> int:
        """The bytes that the process tree may still take."""
        return self.limit - MONITOR.current() + self._foreign

    def excesses(self) -> list[Sample]:
        """The readings that were warned of since the last call, for a log."""
        with MONITOR.lock:
            found, self._unlogged = self._unlogged, []
        return found

    def report(self) -> None:
        """Print the peak. For the end of a command."""
        atexit.unregister(self.report)
        self._compare()
        peak, self.peak, self._warned = self.peak, 0, 0
        each = " in one process" if MONITOR.per_process else ""
        text = f"Peak memory: {format_bytes(peak)}{each}"
        if peak > self.limit:
            warn(f"{text}, which is over the budget of {format_bytes(self.limit)}.")
        else:
            say(f"{text}, of {format_bytes(self.limit)}.")

    def report_at_exit(self) -> None:
        """`report` when the process ends, unless that is called before. For spaCy's own
        commands, which tell nobody that they are done."""
        atexit.unregister(self.report)
        atexit.register(self.report)

    def notice(self, sample: Sample) -> None:
        """The monitor calls this with each reading, from any thread."""
        with MONITOR.lock:
            if self._highest is None or sample.host > self._highest.host:
                self._highest = sample
            if self._watching:
                self._judge(sample)

    def _compare(self) -> None:
        MONITOR.sample()
        with MONITOR.lock:
            highest, self._highest = self._highest, None
            if highest is None:
                return
            self._judge(highest)
        excess = highest.host - int(FILL * self.limit)
        # Once nothing is left to give up, trying again at the same height only costs time.
        if highest.host > max(_NEAR * self.limit, self._exhausted + MiB):
            if not self.relieve(excess):
                self._exhausted = highest.host
            release()

    def _judge(self, sample: Sample) -> None:
        self.peak = max(self.peak, sample.host)
        if sample.host <= self.limit:
            return
        if self.stops and (self._stop is None or sample.host > self._stop.host):
            self._stop = sample
        if sample.host > _WORSE * self._warned:
            self._warned = sample.host
            self._unlogged.append(sample)
            warn(f"{self._describe(sample)} {raise_budget(budget_for(sample.host))}")

    def _describe(self, sample: Sample) -> str:
        return (
            f'Memory reached {format_bytes(sample.host)} in phase "{sample.phase}", which is over '
            f"max_memory ({format_bytes(self.limit)})."
        )
