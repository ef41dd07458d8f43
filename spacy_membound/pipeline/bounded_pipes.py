"""Bounded stand-ins for classifiers and encoders, which `nlp(text)` and `nlp.pipe` run."""

from collections.abc import Iterable, Iterator
from typing import Any

from spacy.language import Language
from spacy.pipeline import Tok2Vec, TrainablePipe
from spacy.tokens import Doc

from ..engine.routing import tiled_encoder
from ..tokens.document import DocTokens
from .layout import STOCK_CLASSIFIERS
from .predict import check_lengths, chunks, predict_docs, score_pieces
from .state import state_of


def bounded_pipes(nlp: Language) -> list[tuple[str, Any]]:
    """The active pipeline, without the encoders whose output nothing would read."""
    layout = state_of(nlp).layout
    result: list[tuple[str, Any]] = []
    for name, pipe in layout.pipes.items():
        if type(pipe) in STOCK_CLASSIFIERS:
            result.append((name, ClassifierStage(nlp, name)))
        elif name in layout.others or name in layout.routes:
            result.append(
                (name, StockStage(nlp, name) if isinstance(pipe, TrainablePipe) else pipe)
            )
        elif not _is_fused(nlp, pipe):
            result.append((name, EncoderStage(nlp, name)))
    return result


def _encodes_for_itself(nlp: Language, name: str) -> bool:
    state = state_of(nlp)
    layout = state.layout
    stock = type(layout.pipes[name]) in STOCK_CLASSIFIERS
    return stock and (layout.reads_store(name) or not state.policy(name).whole)


def _is_fused(nlp: Language, encoder: Any) -> bool:
    layout = state_of(nlp).layout
    listeners = [n for n in getattr(encoder, "listening_components", ()) if n in layout.pipes]
    return (
        bool(listeners)
        and all(_encodes_for_itself(nlp, name) for name in listeners)
        # A user's own component may read `doc.tensor` without being a listener.
        and all(_is_spacys(layout.pipes[name]) for name in layout.others)
    )


def _is_spacys(pipe: Any) -> bool:
    return getattr(pipe, "__module__", type(pipe).__module__).startswith("spacy.")


class _Stage:
    def __init__(self, nlp: Language, name: str) -> None:
        self.nlp = nlp
        self.name = name
        self.component: Any = nlp.get_pipe(name)

    def __call__(self, doc: Doc) -> Doc:
        self.annotate([doc])
        return doc

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        for chunk in chunks(self.nlp, docs, max_items=batch_size):
            try:
                self.annotate(chunk)
            except Exception as error:
                self.get_error_handler()(self.name, self.component, chunk, error)
            else:
                yield from chunk

    def get_error_handler(self) -> Any:
        return self.component.get_error_handler()

    def annotate(self, docs: list[Doc]) -> None:
        raise NotImplementedError


class StockStage(_Stage):
    """Any other trained component, given no more tokens at a time than fit."""

    def __call__(self, doc: Doc, **options: Any) -> Doc:
        check_lengths(self.nlp, [doc])
        return self.component(doc, **options)

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 128, **options: Any) -> Iterator[Doc]:
        for chunk in chunks(self.nlp, docs, max_items=batch_size):
            check_lengths(self.nlp, chunk)
            yield from self.component.pipe(chunk, batch_size=len(chunk), **options)


class ClassifierStage(_Stage):
    def annotate(self, docs: list[Doc]) -> None:
        state = state_of(self.nlp)
        if _encodes_for_itself(self.nlp, self.name):
            tokens = [DocTokens(doc) for doc in docs]
            scores = score_pieces(self.nlp, self.name, tokens, state.policy(self.name))
        else:
            check_lengths(self.nlp, docs)
            scores = state.retry(lambda: predict_docs(self.nlp, self.component, docs), "predicting")
        labels = self.component.labels
        for doc, row in zip(docs, scores.tolist()):
            doc.cats.update(zip(labels, row))


class EncoderStage(_Stage):
    def annotate(self, docs: list[Doc]) -> None:
        state = state_of(self.nlp)
        encoder = self.component
        tiled = tiled_encoder(self.nlp, self.name) if type(encoder) is Tok2Vec else None

        def encode() -> Any:
            if tiled is None:
                check_lengths(self.nlp, docs)
                return encoder.predict(docs)
            return tiled([DocTokens(doc) for doc in docs], state.plan.settings)

        encoder.set_annotations(docs, state.retry(encode, "predicting"))
