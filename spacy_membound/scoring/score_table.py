"""Every document's score for every label, spilled to disk when they outgrow their share."""

import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy
from numpy.typing import NDArray

from ..compat.cache_folder import scratch_folder

# What the gold annotation says of a label.
UNKNOWN, NEGATIVE, POSITIVE, FRACTION = range(4)
CELL = numpy.dtype([("score", "<f4"), ("gold", "u1")])
_CHUNK_CELLS = 1 << 15


def gold_codes(truths: NDArray[Any], known: NDArray[numpy.bool_]) -> NDArray[numpy.uint8]:
    gold = numpy.full(truths.shape, FRACTION, dtype=numpy.uint8)
    gold[truths == 0], gold[truths == 1], gold[~known] = NEGATIVE, POSITIVE, UNKNOWN
    return gold


class ScoreTable:
    """Filled by rows, and read back by rows or by labels, in about `max_bytes` of memory.

    A spilled block is stored label by label, so that some labels' part of it is one read.
    """

    def __init__(self, n_labels: int, max_bytes: int) -> None:
        self.n_labels = n_labels
        self.n_rows = 0
        # Half, since joining the held rows copies them.
        self._max_cells = max(max_bytes // CELL.itemsize // 2, 1)
        self._held: list[NDArray[Any]] = [numpy.empty((n_labels, 0), CELL)]
        self._held_cells = 0
        self._blocks: list[tuple[int, int]] = []
        self._file: IO[bytes] | None = None

    def add(self, scores: NDArray[numpy.float32], gold: NDArray[numpy.uint8]) -> None:
        cells = numpy.empty(scores.T.shape, dtype=CELL)
        cells["score"], cells["gold"] = scores.T, gold.T
        self._held.append(cells)
        self._held_cells += cells.size
        self.n_rows += len(scores)
        if self._held_cells > self._max_cells:
            self._spill()

    def columns(self) -> Iterator[NDArray[Any]]:
        """For each label in turn, every document's cell."""
        step = max(self._max_cells // max(self.n_rows, 1) // 2, 1)
        for start in range(0, self.n_labels, step):
            parts = list(self._parts(start, min(start + step, self.n_labels)))
            yield from numpy.concatenate(parts, axis=1)

    def chunks(self) -> Iterator[tuple[NDArray[numpy.float32], NDArray[numpy.uint8]]]:
        """The scores and the gold codes of a few documents at a time, (n_docs, n_labels) each."""
        step = max(_CHUNK_CELLS // self.n_labels, 1)
        for part in self._parts(0, self.n_labels):
            for start in range(0, part.shape[1], step):
                cells = part[:, start : start + step].T
                yield cells["score"], cells["gold"]

    def rows(self) -> Iterator[NDArray[numpy.float32]]:
        """For each document in turn, every label's score."""
        return (row for scores, _ in self.chunks() for row in scores)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _spill(self) -> None:
        if self._file is None:
            # Beside the stores, because the temporary folder may itself be memory.
            self._file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
        block = numpy.concatenate(self._held, axis=1)
        self._blocks.append((self._file.seek(0, 2), block.shape[1]))
        self._file.write(block.view(numpy.uint8).data)
        self._held, self._held_cells = [], 0

    def _parts(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        for offset, n_rows in self._blocks:
            assert self._file is not None
            self._file.seek(offset + start * n_rows * CELL.itemsize)
            data = self._file.read((stop - start) * n_rows * CELL.itemsize)
            yield numpy.frombuffer(data, dtype=CELL).reshape(stop - start, n_rows)
        for cells in self._held:
            yield cells[start:stop]
