"""The general path: stock's own update, on a few documents at a time."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import numpy
from spacy.language import Language
from spacy.training import Example

from ..compat.language import forget_batch, shim_parameters, transient_words
from ..corpus.stored_example import StoredExample
from ..memory.release import OUT_OF_MEMORY
from .state import state_of


def update_in_micro_batches(
    nlp: Language,
    examples: list[Example],
    *,
    pending: bool,
    component_cfg: dict[str, dict[str, Any]],
    exclude: Sequence[str],
    **options: Any,
) -> dict[str, float]:
    """Add the batch's gradient to the models. `pending`: they hold an earlier batch's, which a
    failed attempt must leave as it was."""
    state = state_of(nlp)
    layout = state.layout
    trained = layout.trained(exclude)
    # Other components may average their gradient over the batch, so it can't be split for them.
    whole = any(name in layout.others for name in trained)
    longest = max(examples, key=len)
    place = longest.place if isinstance(longest, StoredExample) else "A training example"
    state.plan.check_length(len(longest), place, training=True)
    pipes = [layout.pipes[name] for name in trained]
    before = _Snapshot([getattr(pipe, "model", None) for pipe in pipes], copy=pending or whole)

    def attempt() -> dict[str, float]:
        losses: dict[str, float] = {}
        for batch in [examples] if whole else split(examples, state.plan.update_tokens):
            part: dict[str, float] = {}
            lazy = isinstance(batch[0], StoredExample)
            try:
                with transient_words(nlp) if lazy else nullcontext():
                    Language.update(
                        nlp,
                        [eg.copy() if isinstance(eg, StoredExample) else eg for eg in batch],
                        sgd=False,  # type: ignore[arg-type]
                        losses=part,
                        component_cfg=deepcopy(component_cfg),
                        exclude=exclude,
                        **options,
                    )
            except OUT_OF_MEMORY:
                before.restore()
                raise
            finally:
                for pipe in pipes:
                    forget_batch(pipe)
            for name, loss in part.items():
                # A classifier's loss is a mean over the batch, and an encoder's is a sum.
                share = len(batch) / len(examples) if name in layout.routes else 1
                losses[name] = losses.get(name, 0.0) + loss * share
        return losses

    return state.retry(attempt, "training")


def split(examples: list[Example], max_tokens: int) -> Iterator[list[Example]]:
    """Consecutive examples within `max_tokens`. Empty ones always have company, since stock
    skips a batch that has nothing else."""
    batch: list[Example] = []
    n_tokens = 0
    for example in examples:
        if n_tokens and len(example) and n_tokens + len(example) > max_tokens:
            yield batch
            batch, n_tokens = [], 0
        batch.append(example)
        n_tokens += len(example)
    yield batch


class _Snapshot:
    """The gradients and the random state before an update. Without `copy`, gradients are zero."""

    def __init__(self, models: list[Any], *, copy: bool) -> None:
        self.models = [model for model in models if hasattr(model, "walk")]
        self.random_state = numpy.random.get_state()
        self.saved: dict[Any, Any] = {}
        if copy:
            for key, gradient in self._gradients():
                self.saved[key] = gradient * 1

    def restore(self) -> None:
        numpy.random.set_state(self.random_state)
        for key, gradient in self._gradients():
            gradient[...] = self.saved.get(key, 0)

    def _gradients(self) -> Iterator[tuple[Any, Any]]:
        for model in self.models:
            for node in model.walk():
                for name in node.grad_names:
                    yield (node.id, name), node.get_grad(name)
            for parameter in shim_parameters(model):
                if getattr(parameter, "grad", None) is not None:
                    yield id(parameter), parameter.grad
