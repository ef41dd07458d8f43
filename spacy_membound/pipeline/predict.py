"""Scores for documents of any length, under their classifier's long-document policy."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.language import Language
from spacy.tokens import Doc
from thinc.util import to_numpy

from ..compat.language import transient_words
from ..corpus.batchers import Item, by_tokens
from ..corpus.long_docs import LongDocs
from ..tokens.docs import make_doc
from ..tokens.document import DocTokens, Tokens
from .corpora import is_exclusive
from .state import state_of

Scores = NDArray[numpy.float32]
# A chunk of short documents is limited by its scores and its objects, not by its tokens.
_MAX_CELLS = 1 << 19
_MAX_DOCS = 1024


def chunks(
    nlp: Language, items: Iterable[Item], max_items: int = _MAX_DOCS
) -> Iterator[list[Item]]:
    """Consecutive documents, as many at a time as the plan allows."""
    state = state_of(nlp)
    n_labels = sum(len(state.layout.pipes[name].labels) for name in state.layout.routes)
    max_items = min(max_items, max(_MAX_CELLS // max(n_labels, 1), 1))
    sizes = iter(lambda: state.plan.predict_tokens, None)
    return by_tokens(items, sizes, max_items=max_items)


def check_lengths(nlp: Language, docs: Iterable[Sized]) -> None:
    """Refuse a document that is too long for the components that can't be tiled."""
    state_of(nlp).plan.check_length(max(map(len, docs)), "A document", training=False)


def score_tokens(
    nlp: Language, name: str, docs: Sequence[Tokens], policy: LongDocs | None = None
) -> Scores:
    """What `nlp(doc).cats` would hold for the classifier `name`: (n_docs, n_labels)."""
    state = state_of(nlp)
    if not state.layout.others or not docs:
        return score_pieces(nlp, name, docs, policy or state.policy(name))
    # Other components may change the tokens before the classifier, or the scores after it.
    labels = state.layout.pipes[name].labels
    state.imposed_policy = policy
    try:
        with transient_words(nlp):
            annotated = nlp.pipe(_to_doc(nlp, tokens) for tokens in docs)
            rows = [[doc.cats.get(label, 0.0) for label in labels] for doc in annotated]
    finally:
        state.imposed_policy = None
    return numpy.array(rows, dtype=numpy.float32)


def score_pieces(nlp: Language, name: str, docs: Sequence[Tokens], policy: LongDocs) -> Scores:
    """The classifier's own scores, pooled over each document's pieces."""
    state = state_of(nlp)
    textcat = state.layout.pipes[name]
    if not docs:
        return numpy.zeros((0, len(textcat.labels)), dtype=numpy.float32)
    counts = policy.count_pieces(numpy.array([len(doc) for doc in docs]))

    def attempt() -> Scores:
        pieces = docs if policy.whole else chain.from_iterable(map(policy.pieces, docs))
        return numpy.concatenate([_score(nlp, name, chunk) for chunk in chunks(nlp, pieces)])

    scores = state.retry(attempt, "predicting")
    return policy.combine(scores, counts, exclusive=is_exclusive(textcat))


def predict_docs(nlp: Language, textcat: Any, docs: list[Doc]) -> Any:
    """Stock's `predict`, for Docs that the components before it have seen."""
    if any(len(doc) for doc in docs):
        return textcat.predict(docs)
    # Stock gives an empty text zeros when it is alone, and the model's scores in company.
    company = _run_upstream(nlp, textcat, [Doc(nlp.vocab, words=["."])])
    return textcat.predict([*docs, *company])[:-1]


def _score(nlp: Language, name: str, pieces: list[Tokens]) -> Scores:
    state = state_of(nlp)
    layout = state.layout
    engine = layout.routes[name].engine
    if engine is not None and layout.reads_store(name):
        return to_numpy(engine.predict(pieces, state.plan.settings))
    check_lengths(nlp, pieces)
    textcat = layout.pipes[name]
    with transient_words(nlp):
        docs = _run_upstream(nlp, textcat, [_to_doc(nlp, piece) for piece in pieces])
        return to_numpy(predict_docs(nlp, textcat, docs)).astype(numpy.float32, copy=False)


def _run_upstream(nlp: Language, textcat: Any, docs: list[Doc]) -> list[Doc]:
    layout = state_of(nlp).layout
    for name, pipe in layout.pipes.items():
        if pipe is textcat:
            break
        if name in layout.routes:
            continue
        if hasattr(pipe, "predict") and name not in layout.others:
            # Not through `pipe`, whose error handler may swallow a failed allocation.
            pipe.set_annotations(docs, pipe.predict(docs))
        else:
            docs = [pipe(doc) for doc in docs]
    return docs


def _to_doc(nlp: Language, tokens: Tokens) -> Doc:
    """A Doc that components may annotate freely."""
    return tokens.doc.copy() if isinstance(tokens, DocTokens) else make_doc(tokens, nlp.vocab)
