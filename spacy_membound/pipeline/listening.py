"""`textcat.predict` for a classifier whose encoder the pipeline has computed along with it."""

from collections.abc import Iterable
from typing import Any

from spacy.pipeline.tok2vec import Tok2VecListener
from spacy.tokens import Doc

from ..errors import ConfigError
from ..planning.route import STOCK_CLASSIFIERS
from ..tokens.docs import DocDocuments
from .predict import score_documents
from .runtime import Runtime


class ListenerPredict:
    """Such a pipeline leaves `doc.tensor` empty, which stock's listener would read as zeros.
    Those `Doc`s get the pipeline's scores instead."""

    def __init__(self, textcat: Any, runtime: Runtime | None = None) -> None:
        self.textcat = textcat
        self.runtime = runtime

    def __reduce__(self) -> tuple[Any, ...]:
        return ListenerPredict, (self.textcat,)

    def __call__(self, docs: Iterable[Doc]) -> Any:
        docs, textcat = list(docs), self.textcat
        listens = any(isinstance(node, Tok2VecListener) for node in textcat.model.walk())
        if not listens or all(doc.tensor.size or not len(doc) for doc in docs):
            return type(textcat).predict(textcat, docs)
        if (runtime := self.runtime) is not None:
            for name, way in runtime.route.classifiers.items():
                if runtime.route.pipes[name] is textcat and way.engine is not None:
                    scores = score_documents(runtime, name, DocDocuments(docs))
                    return textcat.model.ops.asarray(scores)
        raise ConfigError(
            f'"{textcat.name}" listens to an encoder, but the Doc has no tensor.',
            "Take the scores from nlp(text).cats, or run the encoder on the Doc first.",
        )


def protect_listeners(runtime: Runtime) -> None:
    """Call when the pipeline has a new component, and before it makes `Doc`s for a user."""
    textcat: Any
    for _, textcat in runtime.nlp.components:
        if type(textcat) not in STOCK_CLASSIFIERS:
            continue
        if "predict" not in vars(textcat):
            vars(textcat)["predict"] = ListenerPredict(textcat)
        if isinstance(textcat.predict, ListenerPredict):
            textcat.predict.runtime = runtime
