"""The JSONL log of a run: one event per line, appended across resumes."""

import heapq
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..errors import DataError
from ..memory.monitor import Sample
from ..messages import warn

LOG_NAME = "log.jsonl"
LOG_VERSION = 1
SAMPLE_SECONDS = 2
MATRIX_LABELS = 20
LISTED_MISTAKES = 15

Event = dict[str, Any]


class LogWriter:
    """Appends events. A log that can't be written costs a warning, never the run."""

    def __init__(self, path: Path, *, append: bool) -> None:
        self.path = path
        self._mode = "a+b" if append else "w+b"
        self._warned = False

    def write(self, event: Event) -> None:
        line = json.dumps(_finite(event), separators=(",", ":"), default=float).encode() + b"\n"
        try:
            with self.path.open(self._mode) as file:
                self._mode = "a+b"
                if file.seek(0, os.SEEK_END):
                    file.seek(-1, os.SEEK_END)
                    if file.read(1) != b"\n":
                        # A kill or a full disk cut the last line short.
                        line = b"\n" + line
                file.write(line)
        except OSError as error:
            if not self._warned:
                warn(f"{self.path}: can't write the log ({error.strerror}). Training goes on.")
            self._warned = True


def read_events(path: Path) -> Iterator[Event]:
    """The log's events in order, without the lines that were cut short."""
    with path.open("rb") as file:
        for line in file:
            try:
                event = json.loads(line)
            except ValueError:
                continue
            if not isinstance(event, dict) or "event" not in event:
                continue
            if event["event"] == "start" and event.get("version") != LOG_VERSION:
                raise DataError(
                    f"{path}: the log has format {event.get('version')}, not {LOG_VERSION}.",
                    "Use the version of spacy-membound that wrote it.",
                )
            yield event


def thin_samples(samples: Iterable[Sample]) -> list[list[Any]]:
    """[time, phase, host, gpu] rows: the peak of each phase in each `SAMPLE_SECONDS`."""
    rows: dict[tuple[float, str], list[Any]] = {}
    for time, phase, host, gpu in samples:
        row = rows.setdefault((time // SAMPLE_SECONDS, phase), [0, phase, host, gpu])
        row[0], row[2] = round(time, 2), max(row[2], host)
        if gpu is not None:
            row[3] = max(row[3] or 0, gpu)
    return sorted(rows.values(), key=lambda row: row[0])


def summarize_confusion(confusion: Mapping[str, Mapping[str, int]]) -> Event:
    """A summary of {gold: {predicted: count}} whose size doesn't grow with the labels.

    Each row of "matrix" has a count for each of the most frequent labels, and then one
    for all the others.
    """
    support = {gold: sum(row.values()) for gold, row in confusion.items()}
    for row in confusion.values():
        for predicted in row:
            support.setdefault(predicted, 0)
    labels = sorted(heapq.nlargest(MATRIX_LABELS, support, key=support.__getitem__))
    matrix = []
    for gold in labels:
        counts = [confusion.get(gold, {}).get(predicted, 0) for predicted in labels]
        matrix.append([*counts, support[gold] - sum(counts)])
    mistakes = (
        (gold, predicted, n)
        for gold, row in confusion.items()
        for predicted, n in row.items()
        if n and predicted != gold
    )
    return {
        "n_labels": len(support),
        "labels": labels,
        "matrix": matrix,
        "mistakes": heapq.nlargest(LISTED_MISTAKES, mistakes, key=lambda mistake: mistake[2]),
    }


def _finite(value: Any) -> Any:
    """JSON has no NaN, and a diverged run is one that people want to look at."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
