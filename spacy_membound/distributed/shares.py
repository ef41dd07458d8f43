"""Sharing a batch out by tokens, and a share's gradient."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field

from thinc.api import Model

from ..corpus.view import View
from ..optim.gradients import Gradients
from ..pipeline.state import state_of
from ..pipeline.update import compute_gradients, steppers
from ..training.session import LocalTrainer, Session
from .packing import Arrays, add_packed, pack


@dataclass
class Piece:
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


def trained_models(session: Session) -> list[Model]:
    layout = state_of(session.nlp).layout
    names = layout.trained(session.training["frozen_components"])
    return [layout.pipes[name].model for name in names]


def compute_share(
    session: Session, view: View, pieces: Sequence[Piece], dropout: float
) -> tuple[Arrays, dict[str, float]]:
    """The pieces' gradient and losses. Those of a batch's shares add up to the batch's."""
    models, classifiers = trained_models(session), state_of(session.nlp).layout.routes
    parts: list[Gradients] = []
    losses: dict[str, float] = {}
    for piece in pieces:
        gradients, own = compute_gradients(
            session.nlp,
            [view[index] for index in piece.indices],
            drop=dropout,
            seed=piece.seed,
            keys=piece.keys,
            exclude=session.training["frozen_components"],
        )
        if parts:
            parts[0].add_arrays(models, gradients.to_arrays(models))
        else:
            parts.append(gradients)
        for name, loss in own.items():
            # A classifier's loss is a mean over the examples, and an encoder's is a sum.
            weight = len(piece.indices) / piece.n_examples if name in classifiers else 1
            losses[name] = losses.get(name, 0.0) + loss * weight
    return (pack(parts[0], models) if parts else {}), losses


def take_step(trainer: LocalTrainer, arrays: Arrays) -> None:
    """Step the optimizer with a batch's summed gradient."""
    session = trainer.session
    nlp = session.nlp
    steppers(nlp, state_of(nlp).layout.trained(session.training["frozen_components"]))
    gradients = Gradients()
    add_packed(gradients, trained_models(session), arrays)
    gradients.commit()
    trainer.finish_update()
