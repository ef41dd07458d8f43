"""The general path: stock's own update, on a few documents at a time."""

import random
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.language import Language

from ..batching import cut
from ..compat.language import forget_batch, shim_parameters, transient_words
from ..corpus.examples import ExampleBatch
from ..memory.release import OUT_OF_MEMORY
from ..planning.route import Training
from .runtime import Runtime
from .stepping import may_hold_gradient


def update_in_micro_batches(
    runtime: Runtime,
    batch: ExampleBatch,
    training: Training,
    *,
    drop: float,
    component_cfg: dict[str, dict[str, Any]],
    annotates: Sequence[str],
) -> dict[str, float]:
    """Add the batch's gradient to the models. A failed attempt leaves them as they were."""
    nlp, route, lengths = runtime.nlp, runtime.route, batch.documents.lengths
    longest = int(lengths.argmax())
    runtime.plan.check_length(
        int(lengths[longest]), batch.place(longest) or "A training example", training=True
    )
    pipes = [route.pipes[name] for name in training.trained]
    before = _Snapshot(
        [getattr(pipe, "model", None) for pipe in pipes],
        copy=training.whole or any(map(may_hold_gradient, pipes)),
    )

    def attempt() -> dict[str, float]:
        losses: dict[str, float] = {}
        for span in [slice(None)] if training.whole else _cut(lengths, runtime.plan.update_tokens):
            part: dict[str, float] = {}
            examples = batch[span]
            try:
                with nullcontext() if examples.ordinary else transient_words(nlp):
                    Language.update(
                        nlp,
                        examples.copies(),
                        drop=drop,
                        sgd=False,  # type: ignore[arg-type]
                        losses=part,
                        component_cfg=deepcopy(component_cfg),
                        exclude=[name for name in route.pipes if name not in training.trained],
                        annotates=annotates,
                    )
            except OUT_OF_MEMORY:
                before.restore()
                raise
            finally:
                for pipe in pipes:
                    forget_batch(pipe)
            for name, loss in part.items():
                # A classifier's loss is a mean over the batch, and an encoder's is a sum.
                share = len(examples) / len(batch) if name in route.classifiers else 1
                losses[name] = losses.get(name, 0.0) + loss * share
        return losses

    return runtime.retry(attempt, "training")


def _cut(lengths: NDArray[Any], max_tokens: int) -> list[slice]:
    """Empty examples always have company, since stock skips a batch that has nothing else."""
    filled = lengths.nonzero()[0]
    starts = [int(filled[span.start]) for span in cut(lengths[filled], max_tokens)]
    return [slice(*edges) for edges in pairwise([0, *starts[1:], len(lengths)])]


class _Snapshot:
    """The gradients and the random state before an update. Without `copy`, gradients are zero."""

    def __init__(self, models: list[Any], *, copy: bool) -> None:
        self.models = [model for model in models if hasattr(model, "walk")]
        self.random_states = numpy.random.get_state(), random.getstate()
        self.saved: dict[Any, Any] = {}
        if copy:
            for key, gradient in self._gradients():
                self.saved[key] = gradient * 1

    def restore(self) -> None:
        numpy.random.set_state(self.random_states[0])
        # A parser draws from this one.
        random.setstate(self.random_states[1])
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
