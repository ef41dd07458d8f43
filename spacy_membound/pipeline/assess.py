"""Score a trained pipeline on a user's file."""

from pathlib import Path
from typing import Any

import numpy
from spacy.language import Language

from ..corpus.reader import create_corpus
from ..corpus.view import View
from ..errors import ConfigError, DataError
from ..messages import warn
from ..units import count
from .corpora import classifiers
from .state import state_of


def assess(nlp: Language, path: Path, **reader_options: Any) -> dict[str, Any]:
    """Stock's scores, with `cats_accuracy` and `cats_confusion`. `nlp` must be bounded."""
    labels = {label for _, textcat in classifiers(nlp) for label in textcat.labels}
    if not labels:
        raise ConfigError(
            f"The pipeline {nlp.pipe_names} has no trained text classifier.",
            "Use `python -m spacy evaluate` for other components.",
        )
    view = create_corpus(path, **reader_options).view(nlp)
    _check_labels(view, labels, path)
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
