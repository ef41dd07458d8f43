"""How long a run still has to go, when its batches may grow."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

import numpy
from spacy.util import registry

# A schedule is followed this far, and taken to be level from there on.
_HORIZON = 20_000


class SizeSchedule:
    """The batcher's `size` at each step, in whatever it counts. Without a schedule, always 1."""

    def __init__(self, batcher: Mapping[str, Any]) -> None:
        size = batcher.get("size")
        schedule = registry.resolve({"size": size})["size"] if isinstance(size, dict) else None
        sizes = list(islice(schedule, _HORIZON)) if isinstance(schedule, Iterable) else []
        self._totals = numpy.cumsum([0, *(max(int(value), 1) for value in sizes or [1])])
        self._last = int(self._totals[-1] - self._totals[-2])

    def total(self, steps: int) -> int:
        """Of the first `steps` batches."""
        known = min(steps, len(self._totals) - 1)
        return int(self._totals[known]) + (steps - known) * self._last

    def steps_for(self, total: float) -> int:
        known = min(int(self._totals.searchsorted(total)), len(self._totals) - 1)
        return known + round(max(total - self._totals[known], 0) / self._last)


class TimeLeft:
    """A step takes a fixed time, plus a time for each word. Both are fitted as the run goes.
    Patience is left aside."""

    def __init__(self, training: Mapping[str, Any], epoch_words: int | None) -> None:
        self._training = training
        self._all_words = (epoch_words or 0) * max(training["max_epochs"], 0)
        self._sizes = SizeSchedule(training["batcher"])
        self._words_per_size = 0.0
        # The number of steps, and the sums of x, y, xx and xy: x is words and y is seconds.
        self._sums = [0.0] * 5

    def count(self, steps: int, words: int) -> None:
        """The run's first `steps` had `words` in all."""
        self._words_per_size = words / max(self._sizes.total(steps), 1)

    def time(self, steps: int, words: float, seconds: float) -> None:
        """Each of `steps` had `words` and took `seconds`."""
        terms = (1, words, seconds, words * words, words * seconds)
        self._sums = [total + steps * term for total, term in zip(self._sums, terms)]

    def steps(self, done: int) -> int | None:
        """None if no end is known."""
        limits = [self._training["max_steps"] + 1] if self._training["max_steps"] else []
        if self._all_words and self._words_per_size:
            limits.append(self._sizes.steps_for(self._all_words / self._words_per_size))
        return max(min(limits) - done, 0) if limits else None

    def seconds(self, done: int, evaluate_seconds: float) -> float | None:
        steps, (n, *sums) = self.steps(done), self._sums
        if not steps or n < 2:
            return None if steps != 0 else 0.0
        x, y, xx, xy = (total / n for total in sums)
        sizes = self._sizes.total(done + steps) - self._sizes.total(done)
        words = self._words_per_size * sizes / steps
        if xx - x * x > 1e-6 * xx:
            y += (words - x) * min(max((xy - x * y) / (xx - x * x), 0), y / x)
        elif words > 2 * x:
            # Batches of one size say nothing about much larger ones.
            return None
        return steps * (y + evaluate_seconds / self._training["eval_frequency"])
