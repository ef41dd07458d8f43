"""`Doc`s for the components that need them, costed before they are built or annotated."""

from collections.abc import Iterable, Sized

from spacy.tokens import Doc

from ..tokens.docs import DocDocuments, doc_bytes
from ..tokens.documents import Documents
from ..units import count
from .runtime import Runtime


def check_lengths(runtime: Runtime, docs: Iterable[Sized]) -> None:
    """Refuse a document that is too long for the components that can't be tiled."""
    runtime.plan.check_length(max(map(len, docs)), "A document", training=False)


def to_docs(runtime: Runtime, documents: Documents) -> list[Doc]:
    """`Doc`s that components may annotate freely."""
    n_tokens = int(documents.lengths.sum())
    names = ", ".join(f'"{name}"' for name in runtime.route.others)
    runtime.budget.guard.require(
        doc_bytes(n_tokens),
        f"A Doc of {count(n_tokens, 'token')}",
        f"Or remove the components that need a Doc: {names}." if names else "",
    )
    return [documents.to_doc(i, runtime.nlp.vocab) for i in range(len(documents))]


def annotate(runtime: Runtime, names: Iterable[str], docs: list[Doc]) -> list[Doc]:
    """Run the named components. Not through `pipe`, whose error handler may swallow a failed
    allocation."""
    route = runtime.route
    for name in names:
        if name in route.encoders and hasattr(route.pipes[name], "predict"):
            encode(runtime, name, docs)
        else:
            check_lengths(runtime, docs)
            docs = [route.pipes[name](doc) for doc in docs]
    return docs


def encode(runtime: Runtime, name: str, docs: list[Doc]) -> None:
    """Leave an encoder's output on the `Doc`s, computed in tiles if it can be."""
    encoder, tiled = runtime.route.pipes[name], runtime.route.tiled_encoder(name)
    check_lengths(runtime, docs)
    if tiled is None:
        encoder.set_annotations(docs, encoder.predict(docs))
    else:
        encoder.set_annotations(docs, tiled(DocDocuments(docs), runtime.plan.settings))
