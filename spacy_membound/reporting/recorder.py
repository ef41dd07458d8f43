"""Turns the steps of a run into log events: memory, speed, time left, losses and scores."""

import time
from collections.abc import Mapping
from contextvars import ContextVar
from numbers import Real
from pathlib import Path
from typing import Any

from spacy.language import Language

from ..memory.monitor import MONITOR
from .log import LOG_NAME, LOG_VERSION, Event, LogWriter, summarize_confusion, thin_samples

PROGRESS_SECONDS = 10.0


class Recorder:
    """Call `stepped` after each update and `evaluated` after each evaluation.

    `steps` and `words` count what was trained before this process began.
    """

    def __init__(self, nlp: Language, *, steps: int = 0, words: int = 0) -> None:
        MONITOR.start()
        self.training = nlp.config.interpolate()["training"]
        self.steps = steps
        self.last_evaluation: Event = {}
        self._state = getattr(nlp, "membound", None)
        self._writer: LogWriter | None = None
        self._start = self._describe(nlp)
        self._words, self._counted_steps = words, steps
        self._timed_steps, self._train_seconds, self._evaluate_seconds = 0, 0.0, 0.0
        self._clock = self._flushed = time.monotonic()
        self._at_progress = self._at_evaluation = self._totals()
        self._peaks: dict[str, int] = {}

    def open(self, folder: Path, *, append: bool) -> None:
        self._writer = LogWriter(folder / LOG_NAME, append=append)
        self._writer.write(self._start)
        self.flush()

    def stepped(self, words: int | None = None, losses: Mapping[str, float] | None = None) -> None:
        """`words` and `losses` are running totals, where the loop shares them."""
        self._train_seconds += self.lap()
        self._timed_steps += 1
        self.steps += 1
        if words is not None:
            self._words, self._counted_steps = words, self.steps
        if self._clock - self._flushed >= PROGRESS_SECONDS:
            self.flush(losses)

    def lap(self) -> float:
        """The seconds since the last lap. Outside `stepped`, they don't count as training."""
        before, self._clock = self._clock, time.monotonic()
        return self._clock - before

    def evaluated(self, info: Mapping[str, Any], *, final: bool = False) -> None:
        """`info` is what spaCy gives a logger. A `final` evaluation is one off the schedule."""
        self._evaluate_seconds = self.lap()
        self.steps = self._counted_steps = info["step"] + 1
        self._words = info["words"]
        found = {**(getattr(self._state, "evaluation", None) or {}), **info["other_scores"]}
        event = self._event("evaluation", since=self._at_evaluation)
        if event["tokens_per_second"] is None and self._timed_steps == self._at_evaluation[2]:
            # Under `spacy train` with eval_frequency = 1, no update is seen apart.
            event["tokens_per_second"] = self._wall_speed()
        event.update(
            epoch=info["epoch"],
            losses={name: float(loss) for name, loss in info["losses"].items()},
            score=float(info["score"]),
            scores={key: float(value) for key, value in found.items() if isinstance(value, Real)},
            host=self._peaks.pop("host", None),
            gpu=self._peaks.pop("gpu", None),
            seconds_left=0.0 if final else self.seconds_left(),
            final=final,
        )
        self.last_evaluation = event
        self._at_evaluation = self._totals()
        is_best = all(info["score"] >= score for score, _ in info["checkpoints"])
        if is_best and found.get("cats_confusion"):
            event["confusion"] = summarize_confusion(found["cats_confusion"])
        self._write(event)

    def flush(self, losses: Mapping[str, float] | None = None) -> None:
        event = self._event("progress", since=self._at_progress)
        if losses:
            event["losses"] = {name: float(loss) for name, loss in losses.items()}
        self._at_progress, self._flushed = self._totals(), self._clock
        self._write(event)

    def close(self, status: str, **details: float) -> None:
        self._write({**self._event("end", since=self._totals()), "status": status, **details})

    def steps_left(self) -> int | None:
        """An estimate that leaves patience aside, or None if no end is known."""
        limits = []
        if self.training["max_steps"]:
            limits.append(self.training["max_steps"] + 1)
        stats = getattr(self._state, "train_stats", None)
        if stats is not None and self.training["max_epochs"] > 0 and self._words:
            words = stats.n_tokens * self.training["max_epochs"]
            limits.append(round(words * self._counted_steps / self._words))
        return max(min(limits) - self.steps, 0) if limits else None

    def seconds_left(self) -> float | None:
        steps = self.steps_left()
        if steps is None or self._timed_steps < 2:
            return None
        per_step = self._train_seconds / self._timed_steps
        return steps * (per_step + self._evaluate_seconds / self.training["eval_frequency"])

    def _totals(self) -> tuple[int, int, int, float]:
        return self._words, self._counted_steps, self._timed_steps, self._train_seconds

    def _wall_speed(self) -> float:
        return (self._words - self._at_evaluation[0]) / max(self._evaluate_seconds, 1e-9)

    def _event(self, kind: str, *, since: tuple[int, int, int, float]) -> Event:
        samples = MONITOR.drain()
        for sample in samples:
            for key, value in (("host", sample.host), ("gpu", sample.gpu)):
                if value is not None:
                    self._peaks[key] = max(self._peaks.get(key, 0), value)
        # spaCy's loop counts words only at evaluations, and hides the time of that step in
        # the evaluation's. So the speed is words per step over seconds per step.
        words, counted, timed, seconds = (now - then for now, then in zip(self._totals(), since))
        return {
            "event": kind,
            "time": round(time.time(), 2),
            "step": self.steps - 1,
            "words": self._words,
            "tokens_per_second": words / counted * timed / seconds if counted and seconds else None,
            "memory": thin_samples(samples),
        }

    def _describe(self, nlp: Language) -> Event:
        budget, plan = getattr(self._state, "budget", None), getattr(self._state, "plan", None)
        weights = self.training["score_weights"]
        return {
            "event": "start",
            "version": LOG_VERSION,
            "time": round(time.time(), 2),
            "step": self.steps - 1,
            "pipeline": list(nlp.pipe_names),
            "score_names": [name for name, weight in weights.items() if weight is not None],
            "max_memory": budget and budget.max_memory,
            "max_gpu_memory": budget and budget.max_gpu_memory,
            "per_process": MONITOR.per_process,
            "planned_bytes": plan and plan.peak_bytes,
        }

    def _write(self, event: Event) -> None:
        if self._writer is not None:
            self._writer.write(event)


# `membound train` records every run, whichever logger the config names. It shares its
# recorder here, since spaCy's logger interface has no place for one.
LOOP_RECORDER: ContextVar[Recorder | None] = ContextVar("loop_recorder", default=None)
