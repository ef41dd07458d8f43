"""The registered callbacks."""

from collections.abc import Callable
from functools import partial
from typing import Any

from spacy.language import Language

from ..memory.release import release
from .language import bound


def bound_memory(
    max_memory: str | int = "auto",
    max_gpu_memory: str | int = "auto",
    threads: int | str = 0,
    on_exceed: str = "warn",
) -> Callable[[Language], Language]:
    """For `[nlp.after_creation]`: keep the pipeline's work inside a budget.

    `threads` can be a string only because spaCy passes `${...}` here uninterpolated.
    """
    settings = {"max_memory": max_memory, "max_gpu_memory": max_gpu_memory, "threads": threads}
    return partial(bound, settings={**settings, "on_exceed": on_exceed})


def release_memory() -> Callable[[Language, dict[str, Any]], None]:
    """For `[training.before_update]`: give memory back after each epoch and evaluation.
    `bound_memory.v1` does so by itself; this is for pipelines without it."""
    epoch = eval_frequency = 0

    def before_update(nlp: Language, info: dict[str, Any]) -> None:
        nonlocal epoch, eval_frequency
        eval_frequency = eval_frequency or nlp.config.interpolate()["training"]["eval_frequency"]
        if info["epoch"] != epoch or (info["step"] - 1) % eval_frequency == 0:
            release()
        epoch = info["epoch"]

    return before_update
