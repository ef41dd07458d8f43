"""Evaluation that streams: a chunk of documents at a time, and only their scores kept."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy
from spacy.language import Language
from spacy.pipeline.textcat import textcat_score
from spacy.pipeline.textcat_multilabel import textcat_multilabel_score
from spacy.scorer import Scorer
from spacy.training import Example, validate_examples

from ..corpus.stored_example import StoredExample
from ..messages import warn
from ..scoring.calibration import label_thresholds
from ..scoring.metrics import Tally
from ..scoring.mistakes import Verdicts, WorstMistakes, gold_cats
from ..scoring.scored_examples import ScoredExamples, TokenTally
from ..tokens.document import DocTokens
from .corpora import is_exclusive
from .predict import Scores, chunks, score_tokens
from .state import state_of

# Scores a chunk of examples, for each classifier by name.
ScoreChunks = Callable[[Iterable[list[Example]]], Iterable[tuple[list[Example], dict[str, Scores]]]]


def evaluate(
    nlp: Language,
    examples: Iterable[Example],
    *,
    scorer: Scorer | None = None,
    scorer_cfg: dict[str, Any] | None = None,
    per_component: bool = False,
    score_chunks: ScoreChunks | None = None,
    threshold: float | None = None,
    on_verdicts: Callable[[list[Example], Verdicts], None] | None = None,
) -> dict[str, Any]:
    """Stock's scores, plus `cats_accuracy` and those of `Tally.details` that the config weighs.
    All the details, of the last classifier, are left in `nlp.membound.evaluation`.

    `score_chunks` moves the predicting elsewhere. `threshold` replaces the classifiers' own.
    `on_verdicts` is told how the last classifier did on each chunk.
    """
    state = state_of(nlp)
    layout = state.layout
    options = {key: value for key, value in (scorer_cfg or {}).items() if key != "nlp"}
    textcats = {name: layout.pipes[name] for name in layout.routes}
    custom = {name for name, pipe in textcats.items() if not _has_stock_scorer(pipe, options)}
    share = state.plan.score_bytes // max(len(textcats), 1)
    tallies = {name: _new_tally(pipe, options, threshold, share) for name, pipe in textcats.items()}
    tokens, worst = TokenTally(), WorstMistakes()
    kept: list[Example] = []
    n_words = 0
    started = time.perf_counter()
    with ExitStack() as stack:
        for tally in tallies.values():
            stack.callback(tally.table.close)
        batches = chunks(nlp, _documents(examples))
        scored = score_chunks(batches) if score_chunks else ((b, score(nlp, b)) for b in batches)
        for batch, scores in scored:
            n_words += sum(map(len, batch))
            tokens.add(batch)
            for name, tally in tallies.items():
                truths, known = _gold(batch, textcats[name].labels)
                verdicts = tally.add(scores[name], truths, known, partial(_cats_at, batch))
            worst.add(batch, verdicts)
            if on_verdicts:
                on_verdicts(batch, verdicts)
            if custom or scorer:
                kept += batch
        speed = n_words / (time.perf_counter() - started)
        replay = ScoredExamples(nlp.vocab, kept, list(tallies.values()))
        weighed = {"cats_accuracy", *nlp.config["training"].get("score_weights", ())}
        parts: dict[str, Any] = {}
        if hasattr(nlp.tokenizer, "score"):
            parts["tokenizer"] = tokens.scores()
        for name, tally in tallies.items():
            details, own = tally.details(), tally.stock_scores()
            added = {key: details[key] for key in details if key in weighed and key not in own}
            if name in custom and scorer is None:
                own = textcats[name].score(replay, **options)
                details |= own
            parts[name] = added | own
            _warn_of_one_class(name, textcats[name], tally)
        results = {key: value for part in parts.values() for key, value in part.items()}
        state.evaluation = results | details | {"cats_mistakes": worst.rows, "speed": speed}
        if scorer is not None:
            results = scorer.score(replay, per_component=per_component)  # type: ignore[arg-type]
        elif per_component:
            results = parts
    return results | {"speed": speed}


def score(nlp: Language, batch: Sequence[Example]) -> dict[str, Scores]:
    """Each classifier's scores for a chunk of whole documents."""
    state = state_of(nlp)
    docs = [eg.tokens if isinstance(eg, StoredExample) else DocTokens(eg.x) for eg in batch]
    policy = batch[0].view.scored_as if isinstance(batch[0], StoredExample) else None
    return {name: score_tokens(nlp, name, docs, policy) for name in state.layout.routes}


def _documents(examples: Iterable[Example]) -> Iterator[Example]:
    """One example per document: scores are pooled over its windows, not taken for each."""
    for example in examples:
        if not isinstance(example, StoredExample):
            validate_examples([example], "Language.evaluate")
            yield example
        elif example.view.window(example.index) == 0:
            yield example.view.document(example.index)


def _has_stock_scorer(textcat: Any, options: dict[str, Any]) -> bool:
    stock = textcat_score if is_exclusive(textcat) else textcat_multilabel_score
    return (
        textcat.scorer is stock
        and type(textcat).__module__.startswith("spacy.")
        and options.keys() <= {"threshold", "positive_label"}
    )


def _new_tally(
    textcat: Any, options: dict[str, Any], threshold: float | None, max_bytes: int
) -> Tally:
    if threshold is None and not is_exclusive(textcat):
        threshold = options.get("threshold")
    return Tally(
        textcat.labels,
        exclusive=is_exclusive(textcat),
        thresholds=label_thresholds(textcat, threshold),
        positive_label={**textcat.cfg, **options}.get("positive_label"),
        max_bytes=max_bytes,
    )


def _cats_at(batch: Sequence[Example], row: int) -> dict[str, float]:
    return gold_cats(batch[row])


def _gold(batch: Sequence[Example], labels: tuple[str, ...]) -> tuple[Any, Any]:
    handles = [eg for eg in batch if isinstance(eg, StoredExample)]
    if len(handles) == len(batch) and all(eg.view is handles[0].view for eg in handles):
        return handles[0].view.store.targets(numpy.array([eg.row for eg in handles]), labels)
    rows = [[cats.get(label) for label in labels] for cats in map(gold_cats, batch)]
    values = numpy.array(rows, dtype=numpy.float32)
    return numpy.nan_to_num(values), ~numpy.isnan(values)


def _warn_of_one_class(name: str, textcat: Any, tally: Tally) -> None:
    label = tally.only_guess()
    # The evaluation after the first step finds this every time, and it means nothing.
    if label is not None and getattr(textcat.finish_update, "steps", None) != 1:
        warn(
            f'{name} predicts "{label}" for all {tally.n_judged:,} documents. If that lasts, try '
            "batch_balanced.v1 for skewed labels. On long documents spaCy's bag of words is prone "
            "to this, which is what the linear preset is for."
        )
