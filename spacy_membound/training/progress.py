"""How far a run has come, which step was best, and whether it is time to stop."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """`step` is the last finished update, counted from 0 as spaCy does.

    `results`, `best_step` and `performance` are about the evaluations that `eval_frequency`
    calls for. The one after the last step is kept apart, in `final`, because a run that is
    given a later stopping point must go on as if it had never happened.
    """

    step: int = -1
    words: int = 0
    seconds: float = 0.0
    losses: dict[str, float] = field(default_factory=dict)
    results: list[tuple[float, int]] = field(default_factory=list)
    best_step: int = -1
    performance: dict[str, Any] = field(default_factory=dict)
    final: dict[str, Any] | None = None
    finished: bool = False
    epochs_done: int = 0

    def __post_init__(self) -> None:
        self.results = [(score, step) for score, step in self.results]
        self._improved_at = self._earliest_best()

    @property
    def scored_step(self) -> int:
        """The step of the latest evaluation of either kind."""
        if self.final is not None:
            return self.step
        return self.results[-1][1] if self.results else -1

    @property
    def model_best_step(self) -> int:
        return self.step if self.final is not None and self.final["is_best"] else self.best_step

    def is_best(self, score: float) -> bool:
        """As in spaCy, a tie goes to the later model."""
        return score == max([*self.results, (score, self.step)])[0]

    def add_result(self, score: float, performance: dict[str, Any]) -> None:
        if self.is_best(score):
            self.best_step = self.step
        self.results.append((score, self.step))
        self.performance = performance
        self.losses = {}
        self._improved_at = self._earliest_best()

    def evaluation_due(self, training: Mapping[str, Any]) -> bool:
        return self.scored_step < self.step and self.step % training["eval_frequency"] == 0

    def should_stop(self, training: Mapping[str, Any]) -> bool:
        return (
            0 < training["patience"] <= self.step - self._improved_at
            or 0 < training["max_steps"] <= self.step
            or 0 < training["max_epochs"] <= self.epochs_done
        )

    def _earliest_best(self) -> int:
        return -max(((score, -step) for score, step in self.results), default=(0, 0))[1]
