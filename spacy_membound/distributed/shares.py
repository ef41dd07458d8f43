"""Sharing a batch out by tokens, and a share's gradient."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from thinc.api import Model

from ..corpus.examples import ExampleBatch
from ..corpus.view import View
from ..optim.gradients import Gradients
from ..pipeline.language import BoundedLanguage
from ..pipeline.stepping import steppers
from ..pipeline.update import compute_gradients
from ..planning.route import Training
from ..training.session import Session, Trainer
from .packing import Arrays, add_packed, pack


@dataclass
class Portion:
    """Some examples of one `nlp.update` call that has `n_examples` and draws `seed`.
    `indices` are their places in the view, and `keys` their places in that call."""

    seed: int
    n_examples: int
    indices: list[int] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)


def split_by_tokens(lengths: Sequence[int], n_workers: int) -> list[int]:
    """Each example's worker. The longest go first, each to the one with the fewest tokens."""
    loads = [(0, rank) for rank in range(n_workers)]
    ranks = [0] * len(lengths)
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        load, ranks[i] = loads[0]
        heapq.heapreplace(loads, (load + lengths[i], ranks[i]))
    return ranks


def training_of(nlp: BoundedLanguage, training: Mapping[str, Any]) -> Training:
    """How an update runs under a [training] block."""
    route = nlp.membound.route
    return route.training(training["frozen_components"], training["annotating_components"])


def trained_models(session: Session) -> list[Model]:
    pipes = session.nlp.membound.route.pipes
    return [pipes[name].model for name in training_of(session.nlp, session.training).trained]


def compute_share(
    session: Session, view: View, portions: Sequence[Portion], dropout: float
) -> tuple[Arrays, dict[str, float]]:
    """The portions' gradient and losses. Those of a batch's shares add up to the batch's."""
    runtime = session.nlp.membound
    models, classifiers = trained_models(session), runtime.route.classifiers
    total: Gradients | None = None
    losses: dict[str, float] = {}
    for portion in portions:
        gradients, own = compute_gradients(
            runtime,
            ExampleBatch.stored(view, portion.indices),
            drop=dropout,
            seed=portion.seed,
            keys=portion.keys,
            exclude=session.training["frozen_components"],
            annotates=session.training["annotating_components"],
        )
        if total is None:
            total = gradients
        else:
            total.add_arrays(models, gradients.to_arrays(models))
        for name, loss in own.items():
            # A classifier's loss is a mean over the examples, and an encoder's is a sum.
            weight = len(portion.indices) / portion.n_examples if name in classifiers else 1
            losses[name] = losses.get(name, 0.0) + loss * weight
    return ({} if total is None else pack(total, models)), losses


def take_step(trainer: Trainer, arrays: Arrays) -> None:
    """Step the optimizer with a batch's summed gradient."""
    session = trainer.session
    steppers(session.nlp.membound, training_of(session.nlp, session.training).trained)
    gradients = Gradients()
    add_packed(gradients, trained_models(session), arrays)
    gradients.commit()
    trainer.finish_update()
