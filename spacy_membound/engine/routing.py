"""Decides whether the engine can run a component, and says why not."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spacy.attrs import ORTH
from spacy.language import Language
from spacy.pipeline import TextCategorizer, Tok2Vec
from spacy.pipeline.textcat_multilabel import MultiLabel_TextCategorizer
from spacy.vectors import Vectors
from thinc.api import Model

from ..compat.graph import layer_kind
from ..optim.buffers import Array
from ..tokens.document import Tokens
from ..vectors.disk import DiskVectors
from .branch import encode_tokens
from .engine import Engine
from .maxout.encoder import EncoderNodes
from .recognise import ClassifierGraph, Unknown, recognise_encoder
from .settings import Settings


@dataclass(frozen=True)
class Route:
    """`reason` completes "the component runs this way because ...". `encoder` names the tok2vec
    component that the engine computes along with the classifier."""

    engine: Engine | None
    reason: str
    encoder: str | None = None


@dataclass(frozen=True)
class TiledEncoder:
    """Predicts what a tok2vec component does, with memory for little more than the result."""

    model: Model
    nodes: EncoderNodes

    @property
    def attrs(self) -> tuple[int, ...]:
        return self.nodes.embedding.attrs

    def __call__(self, docs: Sequence[Tokens], settings: Settings) -> list[Array]:
        return encode_tokens(self.nodes, self.model.ops, docs, settings)


def route(nlp: Language, name: str) -> Route:
    """Works before `initialize`, and allocates no weights. The route stays valid until
    components are added, removed, disabled or given other layers, or the vectors change kind."""
    pipe: Any = nlp.get_pipe(name)
    if type(pipe) not in (TextCategorizer, MultiLabel_TextCategorizer):
        return Route(None, "it is not one of spaCy's own text classifiers")
    try:
        listeners = [node for node in pipe.model.walk() if layer_kind(node) == "listener"]
        encoder = _find_upstream(nlp, name, listeners[0]) if listeners else None
        upstream: Any = None if encoder is None else nlp.get_pipe(encoder)
        graph = ClassifierGraph(pipe.model, nlp.vocab, None if upstream is None else upstream.model)
        if graph.branch is not None:
            _check_vectors(graph.branch.encoder)
    except Unknown as unknown:
        return Route(None, str(unknown))
    return Route(Engine(graph), "the engine knows all of its layers", encoder)


def tiled_encoder(nlp: Language, name: str) -> TiledEncoder | None:
    """For a tok2vec component whose output other components need. None if it can't be tiled."""
    pipe = nlp.get_pipe(name)
    if type(pipe) is not Tok2Vec:
        return None
    try:
        nodes = recognise_encoder(pipe.model, nlp.vocab)
        _check_vectors(nodes)
    except Unknown:
        return None
    return TiledEncoder(pipe.model, nodes)


def _find_upstream(nlp: Language, name: str, listener: Any) -> str:
    """Stock trains with the component that a listener names, but predicts from `doc.tensor`,
    which the last tok2vec wrote. The engine needs those to be the same one."""
    earlier = nlp.component_names[: nlp.component_names.index(name)]
    encoders = [
        other for other, pipe in nlp.pipeline if other in earlier and isinstance(pipe, Tok2Vec)
    ]
    named = [other for other in encoders if listener.upstream_name in ("*", other)]
    if not named:
        raise Unknown("it listens to a tok2vec component that doesn't run before it")
    if named != encoders[-1:]:
        raise Unknown("more than one tok2vec component writes the vectors that it listens to")
    if type(nlp.get_pipe(named[0])) is not Tok2Vec:
        raise Unknown(f"it listens to '{named[0]}', which is not spaCy's own tok2vec component")
    return named[0]


def _check_vectors(encoder: EncoderNodes) -> None:
    if encoder.embedding.static is None:
        return
    vectors = encoder.embedding.vocab.vectors
    if not isinstance(vectors, Vectors | DiskVectors):
        raise Unknown(f"its static vectors are of a custom class, {type(vectors).__name__}")
    if vectors.mode == "floret" and encoder.embedding.vector_attr != ORTH:
        raise Unknown("its floret vectors are looked up by another attribute than ORTH")
