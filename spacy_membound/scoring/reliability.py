"""Whether a score of 0.8 is right 80% of the time."""

from typing import Any

import numpy
from numpy.typing import NDArray

N_BINS = 10


class Reliability:
    """Scores and how often they were right, in bins of equal width."""

    def __init__(self) -> None:
        self._counts, self._scores, self._right = numpy.zeros((3, N_BINS))

    def add(self, scores: NDArray[Any], right: NDArray[Any]) -> None:
        bins = (scores * N_BINS).astype(numpy.intp).clip(0, N_BINS - 1)
        self._counts += numpy.bincount(bins, minlength=N_BINS)
        self._scores += numpy.bincount(bins, scores, minlength=N_BINS)
        self._right += numpy.bincount(bins, right, minlength=N_BINS)

    def error(self) -> float | None:
        """The expected calibration error: the bins' gaps, weighted by their counts."""
        total = self._counts.sum()
        return float(abs(self._scores - self._right).sum() / total) if total else None

    def bins(self) -> list[dict[str, float]]:
        """Those that aren't empty, rising: their count, mean score and share that was right."""
        sums = zip(self._counts.tolist(), self._scores.tolist(), self._right.tolist())
        return [{"n": int(n), "score": s / n, "right": r / n} for n, s, r in sums if n]
