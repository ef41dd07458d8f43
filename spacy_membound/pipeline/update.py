"""One update: the whole batch's gradient, computed in pieces that fit."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

import numpy
from spacy.language import Language
from spacy.pipeline import TextCategorizer
from spacy.training import Example
from thinc.api import Optimizer

from ..compat.language import example_targets
from ..corpus.long_docs import WHOLE
from ..corpus.stored_example import StoredExample
from ..optim.adam import finish_update
from ..optim.gradients import Gradients
from ..tokens.docs import make_doc
from ..tokens.document import DocTokens, Tokens
from .micro_batches import update_in_micro_batches
from .settle import example_stats, plan_training, record_policy
from .state import state_of


class Stepper:
    """Stands in for a component's `finish_update`, which the training loop calls directly."""

    def __init__(self, pipe: Any, threads: int) -> None:
        self.pipe = pipe
        self.threads = threads
        self.steps = 0
        # Whether the model holds a gradient that no step has used yet.
        self.pending = False

    def __call__(self, sgd: Optimizer) -> None:
        finish_update(self.pipe.model, sgd, threads=self.threads)
        self.steps += 1
        self.pending = False


def steppers(nlp: Language, names: Iterable[str]) -> list[Stepper]:
    """Those of the named components, attached on first use."""
    state = state_of(nlp)
    layout = state.layout
    found = []
    for name in names:
        pipe = layout.pipes[name]
        if name not in layout.others and hasattr(pipe, "__dict__"):
            if "finish_update" not in vars(pipe):
                pipe.finish_update = Stepper(pipe, state.plan.settings.threads)
            found.append(pipe.finish_update)
    return found


def update(
    nlp: Language,
    examples: list[Example],
    *,
    drop: float,
    component_cfg: dict[str, dict[str, Any]],
    exclude: Sequence[str],
    annotates: Sequence[str],
) -> dict[str, float]:
    """Add the batch's gradient to the models, and return its losses."""
    state = state_of(nlp)
    if state.train_stats is None:
        # Loaded, or initialised without a corpus.
        first = examples[0]
        stats = first.view.stats() if isinstance(first, StoredExample) else example_stats(examples)
        plan = plan_training(nlp, stats, None)
        plan.check()
        state.adopt(plan)
        state.train_stats = stats
        record_policy(nlp, first, exclude)
    layout = state.layout
    examples = _cut(nlp, examples, exclude)
    stepping = steppers(nlp, layout.trained(exclude))
    if any(component_cfg.values()) or layout.obstacle(exclude, annotates):
        losses = update_in_micro_batches(
            nlp,
            examples,
            pending=any(stepper.pending for stepper in stepping),
            drop=drop,
            component_cfg=component_cfg,
            exclude=exclude,
            annotates=annotates,
        )
    else:
        gradients, losses = compute_gradients(
            nlp, examples, drop=drop, seed=draw_seed(), keys=range(len(examples)), exclude=exclude
        )
        gradients.commit()
    for stepper in stepping:
        stepper.pending = True
    # Stock's loop tells no one when an epoch ends, so count one out.
    state.examples_since_release += len(examples)
    if state.examples_since_release >= max(state.train_stats.n_examples, 100):
        state.release()
    return losses


def _cut(nlp: Language, examples: list[Example], exclude: Sequence[str]) -> list[Example]:
    """Ordinary examples, truncated or windowed as the reader's are."""
    state = state_of(nlp)
    layout = state.layout
    if isinstance(examples[0], StoredExample):
        return examples
    trained = layout.trained(exclude)
    policies = {state.policy(name) for name in trained if name in layout.routes}
    if len(policies) != 1 or WHOLE in policies or set(trained) & set(layout.others):
        return examples
    [policy] = policies
    pieces = []
    for example in examples:
        for tokens in policy.pieces(DocTokens(example.x)):
            doc = make_doc(tokens, nlp.vocab)
            doc.cats = example.y.cats
            pieces.append(Example(doc, doc))
    return pieces


def draw_seed() -> int:
    """The key of one update's dropout."""
    return int(numpy.random.randint(2**31 - 1))


def compute_gradients(
    nlp: Language,
    examples: Sequence[Example],
    *,
    drop: float,
    seed: int,
    keys: Sequence[int],
    exclude: Sequence[str],
) -> tuple[Gradients, dict[str, float]]:
    """The engine's gradient for `examples`, not yet added to the models, and their losses.

    `keys` are the examples' places in their batch. Given the same `seed`, the gradients of a
    batch's parts add up to the whole batch's. A classifier's loss is a mean over `examples`,
    and an encoder's a sum, as in stock spaCy.
    """
    state = state_of(nlp)
    layout = state.layout
    trained = layout.trained(exclude)

    def attempt() -> tuple[Gradients, dict[str, float]]:
        gradients = Gradients()
        losses = dict.fromkeys(trained, 0.0)
        for name, route in layout.routes.items():
            if name not in trained:
                continue
            assert route.engine is not None
            loss = _Loss(layout.pipes[name], examples)
            stored = layout.reads_store(name)
            encoder_loss = route.engine.backprop(
                [_tokens(eg, stored=stored) for eg in examples],
                loss,
                settings=state.plan.settings,
                dropout=drop,
                seed=seed,
                keys=keys,
                gradients=gradients,
                train_encoder=route.encoder is None or route.encoder in trained,
            )
            losses[name] = loss.mean()
            if route.encoder in losses:
                losses[route.encoder] += float(encoder_loss)
        return gradients, losses

    return state.retry(attempt, "training")


def _tokens(example: Example, *, stored: bool) -> Tokens:
    return example.tokens if stored and isinstance(example, StoredExample) else DocTokens(example.x)


class _Loss:
    """Stock's loss, taken a few documents at a time."""

    def __init__(self, textcat: TextCategorizer, examples: Sequence[Example]) -> None:
        self.textcat = textcat
        self.examples = examples
        self.squares: Any = 0.0

    def __call__(self, start: int, scores: Any) -> Any:
        truths, known = _targets(self.textcat, self.examples[start : start + len(scores)])
        ops = self.textcat.model.ops
        d_scores = scores - ops.asarray(truths)
        if self.textcat.support_missing_values:
            d_scores *= ops.asarray(known)
        self.squares = self.squares + (d_scores * d_scores).sum()
        return d_scores

    def mean(self) -> float:
        return float(self.squares) / (len(self.examples) * len(self.textcat.cfg["labels"]))


def _targets(textcat: TextCategorizer, examples: Sequence[Example]) -> tuple[Any, Any]:
    runs = [list(run) for _, run in groupby(examples, lambda eg: id(getattr(eg, "view", None)))]
    first = examples[0]
    if len(runs) == 1 and isinstance(first, StoredExample):
        rows = first.view.rows[[eg.index for eg in runs[0]]]  # type: ignore[attr-defined]
        return first.view.store.targets(rows, textcat.labels)
    return example_targets(
        textcat, [eg.copy() if isinstance(eg, StoredExample) else eg for eg in examples]
    )
