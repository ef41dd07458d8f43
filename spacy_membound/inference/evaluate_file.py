"""Score a trained pipeline on a user's file."""

from pathlib import Path
from typing import Any

import numpy
from spacy.language import Language

from ..corpus.reader import create_corpus
from ..corpus.view import View
from ..errors import ConfigError, DataError
from ..messages import say, warn
from ..pipeline.corpora import classifiers
from ..pipeline.state import state_of
from ..units import count


def evaluate_file(
    nlp: Language, path: Path, component: str | None = None, **reader_options: Any
) -> dict[str, Any]:
    """Stock's scores, with `cats_accuracy` and `cats_confusion`. `nlp` must be bounded.
    Of several classifiers, the default is the one that has most of the file's labels."""
    labels = {name: set(textcat.labels) for name, textcat in classifiers(nlp)}
    if component is not None and component not in labels:
        raise ConfigError(
            f'The pipeline has no text classifier "{component}".', f"Choose from {list(labels)}."
        )
    if not any(labels.values()):
        raise ConfigError(
            f"The pipeline {nlp.pipe_names} has no trained text classifier.",
            "Use `python -m spacy evaluate` for other components.",
        )
    view = create_corpus(path, **reader_options).view(nlp)
    name = component or max(labels, key=lambda n: len(labels[n].intersection(view.store.labels)))
    if component is None and len(labels) > 1:
        say(f'Scoring "{name}". The pipeline has {list(labels)}: choose with --component.')
    _check_labels(view, labels[name], path)
    with nlp.select_pipes(disable=[other for other in labels if other != name]):
        nlp.evaluate(view)
    return state_of(nlp).evaluation


def _check_labels(view: View, labels: set[str], path: Path) -> None:
    found = view.store.labels
    if labels.isdisjoint(found):
        raise DataError(
            f"{path} has none of the model's labels. It has {found[:5]}, "
            f"and the model has {sorted(labels)[:5]}.",
            "Check the file, or name its label column with --label-field.",
        )
    used = numpy.unique(view.store.positives()[1]).tolist()
    unknown = [found[i] for i in used if found[i] not in labels]
    if unknown:
        warn(f"{path} has {count(len(unknown), 'label')} that the model lacks: {unknown[:5]}.")
