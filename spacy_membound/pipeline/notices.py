"""What training says before its first step."""

from collections.abc import Sequence
from typing import Any

from spacy.language import Language

from ..messages import say, warn
from ..planning.plan import Plan
from ..units import count
from .budget_block import UNTRAINED_BEST
from .state import state_of


def announce(nlp: Language, plan: Plan, training: dict[str, Any]) -> None:
    layout = state_of(nlp).layout
    obstacle = layout.obstacle(training["frozen_components"], training["annotating_components"])
    for name, route in layout.routes.items():
        if obstacle is None and route.engine is not None:
            say(f"{name}: tiled engine, because {route.reason}.")
        else:
            say(f"{name}: general path, in micro-batches, because {obstacle or route.reason}.")
    say(plan.summary())


def warn_of_rare_evaluation(training: dict[str, Any], n_examples: int) -> None:
    epochs, frequency = training["max_epochs"], training["eval_frequency"]
    if 0 < epochs * n_examples <= frequency or 0 < training["max_steps"] < frequency:
        warn(f"This run ends before step {frequency:,}, its eval_frequency. {UNTRAINED_BEST}")


def warn_of_unlearnt(name: str, found: Sequence[str], labels: Sequence[str]) -> None:
    missing = sorted(set(found) - set(labels))
    if missing:
        warn(
            f"The training data has {count(len(missing), 'label')} that "
            f'[initialize.components.{name}] lacks, such as "{missing[0]}". They are not learnt.'
        )
