"""Which components of a pipeline the engine computes, and why not the others."""

from collections.abc import Iterable
from typing import Any

from spacy.language import Language
from spacy.pipeline import MultiLabel_TextCategorizer, TextCategorizer

from ..corpus.roles import is_classifier_part
from ..engine.routing import route
from ..store.store import STORED_ATTRS
from .corpora import classifiers

# A subclass may have a loss or a prediction of its own, which the engine would pass over.
STOCK_CLASSIFIERS = (TextCategorizer, MultiLabel_TextCategorizer)


def signature(nlp: Language) -> tuple[Any, ...]:
    """Changes when a component is added, removed, renamed, disabled or given a new model."""
    return tuple(
        (name, id(pipe), getattr(getattr(pipe, "model", None), "id", None))
        for name, pipe in nlp.pipeline
    )


class Layout:
    """Holds for as long as the pipeline keeps its `signature`."""

    def __init__(self, nlp: Language) -> None:
        self.signature = signature(nlp)
        self.pipes: dict[str, Any] = dict(nlp.pipeline)
        self.routes = {name: route(nlp, name) for name, _ in classifiers(nlp)}
        # Components that are neither a classifier nor an encoder. They need real Docs.
        self.others = [
            name
            for name, pipe in self.pipes.items()
            if not (is_classifier_part(nlp, name) and hasattr(pipe, "model"))
        ]

    def reads_store(self, name: str) -> bool:
        """Whether the engine can compute this classifier from arrays alone."""
        engine = self.routes[name].engine
        return engine is not None and STORED_ATTRS.issuperset(engine.attrs)

    def trained(self, exclude: Iterable[str]) -> list[str]:
        return [n for n, pipe in self.pipes.items() if n not in exclude and hasattr(pipe, "update")]

    def obstacle(self, exclude: Iterable[str], annotates: Iterable[str]) -> str | None:
        """Why the engine can't do this pipeline's update, or None if it can."""
        encoders = {r.encoder for r in self.routes.values()}
        trained = self.trained(exclude)
        for name, way in self.routes.items():
            if name in trained and way.engine is None:
                return way.reason
        for name in trained:
            if name not in self.routes and name not in encoders:
                return f'the component "{name}" is trained too'
        for name in annotates:
            if name not in encoders:
                return f'the component "{name}" annotates during training'
        return None
