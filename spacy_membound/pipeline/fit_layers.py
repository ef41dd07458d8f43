"""Show the training corpus to the layers that gather statistics from it, such as IDF."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from spacy.pipeline import TextCategorizer
from spacy.training import Example
from spacy.util import registry

from ..corpus.examples import ExampleBatch
from ..corpus.view import View

GetExamples = Callable[[], Iterable[Example]]


def named_labels(settings: dict[str, Any]) -> Sequence[str] | None:
    """The labels that a component's [initialize] block lists, or reads from a file."""
    setting = settings.get("labels")
    return registry.resolve({"labels": setting})["labels"] if isinstance(setting, dict) else setting


def fit_layers(
    textcat: TextCategorizer, hook: str, corpus: View | GetExamples, added: Sequence[str] = ()
) -> None:
    """Call each layer's `attrs[hook]`. `added` are the labels that the classifier will get."""
    nodes = [node for node in textcat.model.walk() if hook in node.attrs]
    if not nodes:
        return
    labels = tuple(dict.fromkeys([*textcat.labels, *added]))
    source = corpus if isinstance(corpus, View) else ExampleBatch.of(corpus())

    def get_targets(start: int, stop: int) -> Any:
        if isinstance(source, View):
            return ExampleBatch.stored(source, range(start, stop)).targets(labels)[0]
        return source[start:stop].targets(labels)[0]

    for node in nodes:
        node.attrs[hook](node, source.documents, len(labels), get_targets)
