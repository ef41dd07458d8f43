"""A log read back as one run: resumes are joined, and steps that were redone count once."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from .log import Event, read_events


class Span(NamedTuple):
    """The peak bytes between two moments, in seconds of running time."""

    start: float
    end: float
    phase: str
    host: int
    gpu: int | None


@dataclass
class History:
    """`starts` has an event per process, with "at": its place in running time, which leaves
    out the pauses between processes. `steps` has the progress and evaluation events."""

    starts: list[Event] = field(default_factory=list)
    steps: list[Event] = field(default_factory=list)
    memory: list[Span] = field(default_factory=list)
    status: str = "unfinished"

    @property
    def seconds(self) -> float:
        return self.memory[-1].end if self.memory else 0.0

    @property
    def evaluations(self) -> list[Event]:
        """Without the final evaluation of a run that then went on."""
        last = self.steps[-1]["step"] if self.steps else 0
        by_step = {event["step"]: event for event in self.steps if event["event"] == "evaluation"}
        return [event for event in by_step.values() if not event["final"] or event["step"] == last]

    @property
    def best(self) -> Event | None:
        scored = [event for event in self.evaluations if event["score"] is not None]
        return max(scored, key=lambda event: (event["score"], event["step"]), default=None)

    def losses(self) -> dict[str, list[tuple[float, float]]]:
        """(step, mean loss per step) by component. The log has sums since an evaluation."""
        series: dict[str, list[tuple[float, float]]] = {}
        before: dict[str, float] = {}
        step = -1
        for event in self.steps:
            if "losses" not in event:
                continue
            sums = {name: loss for name, loss in event["losses"].items() if loss is not None}
            for name, loss in sums.items() if event["step"] > step else ():
                mean = (loss - before.get(name, 0.0)) / (event["step"] - step)
                series.setdefault(name, []).append((event["step"], mean))
            resets = event["event"] == "evaluation" and not event["final"]
            step, before = event["step"], {} if resets else sums
        return series


def read_history(path: Path) -> History:
    history = History()
    origin = None
    try:
        for event in read_events(path):
            if event["event"] == "start":
                origin, history.status = None, "unfinished"
                history.starts.append({**event, "at": history.seconds})
                history.steps = [kept for kept in history.steps if kept["step"] <= event["step"]]
                continue
            for time, phase, host, gpu in event.pop("memory"):
                if origin is None:
                    origin = time - history.seconds
                end = max(time - origin, history.seconds)
                history.memory.append(Span(history.seconds, end, str(phase), int(host), gpu))
            if event["event"] == "end":
                history.status = event["status"]
            else:
                history.steps.append(event)
    except DataError:
        raise
    except (KeyError, TypeError, ValueError):
        history.starts.clear()
    if not history.starts:
        raise DataError(
            f"{path} is not a log of spacy-membound.",
            "Give the output folder of `membound train`, or of a run with MemoryLogger.v1.",
        )
    return history
