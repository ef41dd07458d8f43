"""From a pipeline's scores to its decisions."""

from collections.abc import Iterator
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.language import Language

from ..errors import ConfigError
from .calibration import label_thresholds
from .classifiers import find_classifiers, is_exclusive


class Labeller:
    """Reads scores that have a column for each label of each classifier, in pipeline order."""

    def __init__(
        self,
        nlp: Language,
        *,
        component: str | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> None:
        if top_k is not None and top_k < 1:
            raise ConfigError(f"top_k (--top-k) is {top_k}.", "Use 1 or more.")
        classifiers = find_classifiers(nlp, component)
        pipes = classifiers.values()
        kinds = [not is_exclusive(pipe) for pipe in pipes]
        self.labels: list[str] = [label for pipe in pipes for label in pipe.labels]
        if kinds.count(False) > 1 or len(set(self.labels)) < len(self.labels):
            raise ConfigError(
                f"The results of these classifiers don't fit in one row: {', '.join(classifiers)}.",
                "Choose one with component (--component).",
            )
        self.top_k = top_k
        self.fields = ["label"] * (not all(kinds)) + ["labels"] * any(kinds)
        self._multilabel = numpy.repeat(kinds, [len(pipe.labels) for pipe in pipes])
        self._thresholds = numpy.concatenate([label_thresholds(pipe, threshold) for pipe in pipes])

    def rows(self, scores: NDArray[numpy.float32]) -> Iterator[dict[str, Any]]:
        """For each document, "label" or "labels" (best first), then "cats"."""
        labels = self.labels
        for row in scores:
            ranked = numpy.argsort(-row, kind="stable")
            passed = ranked[(row >= self._thresholds)[ranked]]
            multilabel = self._multilabel[passed]
            result: dict[str, Any] = {}
            if "label" in self.fields:
                result["label"] = next((labels[i] for i in passed[~multilabel][:1]), None)
            if "labels" in self.fields:
                result["labels"] = [labels[i] for i in passed[multilabel][: self.top_k]]
            if self.top_k is None:
                result["cats"] = dict(zip(labels, row.tolist()))
            else:
                result["cats"] = {labels[i]: row.item(i) for i in ranked[: self.top_k]}
            yield result
