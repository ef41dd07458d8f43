"""`textcat.predict` for a classifier whose encoder the pipeline has computed along with it."""

from collections.abc import Iterable
from typing import Any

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
        if all(doc.tensor.size or not len(doc) for doc in docs):
            return type(textcat).predict(textcat, docs)
        if (runtime := self.runtime) is not None:
            for name, way in runtime.route.classifiers.items():
                if runtime.route.pipes[name] is textcat and way.engine is not None:
                    return textcat.model.ops.asarray(
                        score_documents(runtime, name, DocDocuments(docs))
                    )
        if not any(hasattr(node, "upstream_name") for node in textcat.model.walk()):
            return type(textcat).predict(textcat, docs)
        raise ConfigError(
            f'"{textcat.name}" listens to an encoder, but the Doc has no tensor.',
            "Take the scores from nlp(text).cats, or run the encoder on the Doc first.",
        )


def protect_listeners(runtime: Runtime) -> None:
    """Call before the pipeline makes `Doc`s for a user."""
    route = runtime.route
    for name in route.classifiers:
        textcat = route.pipes[name]
        if type(textcat) in STOCK_CLASSIFIERS and set(route.upstream(name)) - set(
            route.transformers
        ):
            predict = vars(textcat).setdefault("predict", ListenerPredict(textcat))
            if isinstance(predict, ListenerPredict):
                predict.runtime = runtime
