"""The JSONL log of a run: one event per line, appended across resumes."""

import json
import math
import os
import time
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from ..errors import DataError
from ..memory.monitor import Sample
from ..messages import warn

LOG_NAME = "log.jsonl"
LOG_VERSION = 1
SAMPLE_SECONDS = 2

Event = dict[str, Any]


def new_event(kind: str, step: int, **facts: Any) -> Event:
    return {"event": kind, "time": round(time.time(), 2), "step": step, **facts}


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
    """[time, phase, host, gpu] rows: the peak of each stretch of one phase, cut every
    `SAMPLE_SECONDS`."""

    def stretch(sample: Sample) -> tuple[float, str]:
        # In a run, only an evaluation predicts.
        phase = "evaluate" if sample.phase == "predict" else sample.phase
        return sample.time // SAMPLE_SECONDS, phase

    rows = []
    for (_, phase), group in groupby(samples, stretch):
        times, _, hosts, gpus = zip(*group)
        gpu = max((value for value in gpus if value is not None), default=None)
        rows.append([round(times[-1], 2), phase, max(hosts), gpu])
    return rows


def _finite(value: Any) -> Any:
    """JSON has no NaN, and a diverged run is one that people want to look at."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
