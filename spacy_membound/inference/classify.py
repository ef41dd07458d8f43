"""From texts to plain results, in flat memory."""

import copy
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
from spacy.attrs import NORM
from spacy.language import Language

from ..errors import ConfigError, DataError
from ..pipeline.language import BoundedLanguage, bound
from ..pipeline.layout import signature
from ..pipeline.predict import Scores, score_tokens
from ..pipeline.state import state_of
from ..scoring.labelling import Labeller, find_classifiers
from ..sources.record import Record
from ..tokens.rules import MATCHERS
from ..tokens.tokenizer import FlatTokenizer

_CHARS_PER_TOKEN = 4
# Enough to keep a thread busy. A larger chunk would take more memory and be no faster.
_CHARS_PER_THREAD = 200_000
_MAX_DOCS = 1024
_MAX_CELLS = 1 << 19
_KEPT = "_membound_classifiers"
_LOCK = threading.Lock()


def classify(
    nlp: Language,
    texts: Iterable[str],
    *,
    top_k: int | None = None,
    threshold: float | None = None,
    component: str | None = None,
    batch_size: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield `{"label": ..., "cats": {...}}` for each text, in order. A multilabel pipeline
    gives a list, "labels", in place of "label".

    `nlp` is any pipeline with a text classifier. Its vocab doesn't grow, and nothing is left
    open between two results, so the caller may use `nlp` meanwhile, raise, or stop early.
    A label needs a score of at least `threshold`; `top_k` keeps only the best. At most
    `batch_size` texts are read ahead.
    """
    if isinstance(texts, (str, bytes)):
        raise DataError("classify takes many texts, and got one.", "Call classify(nlp, [text]).")
    if batch_size is not None and batch_size < 1:
        raise ConfigError(f"batch_size is {batch_size}.", "Use 1 or more.")
    labeller = Labeller(nlp, component=component, top_k=top_k, threshold=threshold)
    with _LOCK:
        kept = vars(nlp)[_KEPT] = vars(nlp).get(_KEPT) or _Kept()
        classifier = kept.get(nlp, component)
    chunks = classifier.chunks(_as_records(texts), batch_size or _MAX_DOCS)
    return (row for chunk in chunks for row in labeller.rows(classifier.score(chunk)))


def _as_records(texts: Iterable[str]) -> Iterator[Record]:
    for number, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(
                f"texts, item {number}: expected a string, got {type(text).__name__}.",
                "Give classify the text of each document.",
            )
        yield Record(text, "texts", number, unit="item")


class RecordScorer:
    """Scores records with a pipeline's classifiers, or with the one named."""

    def __init__(self, nlp: Language, component: str | None = None) -> None:
        classifiers = find_classifiers(nlp, component)
        self._names = list(classifiers)
        self._n_labels = sum(len(pipe.labels) for pipe in classifiers.values())
        # The copy shares the components and the vocab, and leaves the caller's object as it is.
        self.nlp = nlp if isinstance(nlp, BoundedLanguage) else bound(copy.copy(nlp), {})
        self._tokenizer = _lean_tokenizer(self.nlp)
        self._lock = threading.Lock()

    def chunks(
        self, records: Iterable[Record], max_docs: int = _MAX_DOCS
    ) -> Iterator[list[Record]]:
        """Consecutive records, as many at a time as `score` should be given."""
        plan = state_of(self.nlp).plan
        max_docs = min(max_docs, _MAX_CELLS // self._n_labels)
        max_chars = min(
            plan.predict_tokens * _CHARS_PER_TOKEN, plan.settings.threads * _CHARS_PER_THREAD
        )
        chunk: list[Record] = []
        n_chars = 0
        for record in records:
            chunk.append(record)
            n_chars += len(record.text)
            if len(chunk) >= max_docs or n_chars >= max_chars:
                yield chunk
                chunk, n_chars = [], 0
        if chunk:
            yield chunk

    def score(self, records: list[Record]) -> Scores:
        """Shape (n_records, n_labels), with the columns that `Labeller` expects."""
        # A memory zone belongs to the whole vocab, so two threads can't each have one.
        with self._lock:
            docs = self._tokenizer.records(records)
            return numpy.hstack([score_tokens(self.nlp, name, docs) for name in self._names])


def _lean_tokenizer(nlp: Language) -> FlatTokenizer:
    """One that computes only the attributes that are read. They are most of a new word's cost.
    A `Doc` needs only NORM from it, and gets the rest from the vocab."""
    tokenizer = FlatTokenizer(nlp)
    if tokenizer.rules is not None:
        engines = [route.engine for route in state_of(nlp).layout.routes.values()]
        read = {NORM, *(attr for engine in engines if engine is not None for attr in engine.attrs)}
        getters = tokenizer.rules.getters
        tokenizer.rules.getters = {attr: getters[attr] for attr in read if attr in getters}
    return tokenizer


class _Kept:
    """A pipeline's classifiers from one call to the next, since copying a tokenizer takes far
    longer than classifying a text. They are made anew when the pipeline changes."""

    def __init__(self) -> None:
        self._made_for: tuple[Any, ...] = ()
        self._classifiers: dict[str | None, RecordScorer] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # As None, so that the pickle of a stock pipeline doesn't come to need the plugin.
        return type(None), ()

    def get(self, nlp: Language, component: str | None) -> RecordScorer:
        tokenizer = nlp.tokenizer
        current = (
            id(nlp),
            signature(nlp),
            tokenizer,
            [getattr(tokenizer, name, None) for name in MATCHERS],
            copy.copy(getattr(tokenizer, "rules", None)),
            id(nlp.vocab.vectors),
        )
        if current != self._made_for:
            self._made_for, self._classifiers = current, {}
        if component not in self._classifiers:
            self._classifiers[component] = RecordScorer(nlp, component)
        return self._classifiers[component]
