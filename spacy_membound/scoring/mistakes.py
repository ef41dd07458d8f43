"""The documents that a classifier got wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

from ..corpus.examples import ExampleBatch
from ..tokens.documents import Documents

COLUMNS = ("id", "excerpt", "gold", "predicted", "score")
N_WORST = 15
_EXCERPT_TOKENS = 60
_EXCERPT_CHARS = 200


@dataclass(frozen=True)
class Verdicts:
    """For a chunk of documents. `chosen` is (n_docs, n_labels). `confidence` is 0 or more where
    the document is wrong, and -1 where it is right: the score of a wrong label, or 1 minus
    that of a missed one, whichever is the higher."""

    labels: Sequence[str]
    exclusive: bool
    chosen: NDArray[numpy.bool_]
    confidence: NDArray[Any]
    # How many documents came before the chunk.
    first: int

    def describe(self, batch: ExampleBatch, row: int) -> dict[str, Any]:
        """A mistake's `COLUMNS`. A document without an id gets its position."""
        gold, doc_id = batch.cats(row), None
        position = self.first + row
        if batch.view is not None:
            position = batch[row : row + 1].rows.item()
            doc_id = batch.view.store.doc_id(position)
        golds = sorted(filter(gold.__getitem__, gold), key=lambda label: (-gold[label], label))
        guesses = [self.labels[i] for i in self.chosen[row].nonzero()[0]]
        return {
            "id": position if doc_id is None else doc_id,
            "excerpt": excerpt(batch.documents, row),
            "gold": next(iter(golds), None) if self.exclusive else golds,
            "predicted": next(iter(guesses), None) if self.exclusive else guesses,
            "score": self.confidence.item(row),
        }


class WorstMistakes:
    """The most confident ones so far, as `Verdicts.describe` gives them."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []

    def add(self, batch: ExampleBatch, verdicts: Verdicts) -> None:
        bar = self.rows[-1]["score"] if len(self.rows) == N_WORST else -1
        for row in numpy.argsort(-verdicts.confidence, kind="stable")[:N_WORST].tolist():
            if verdicts.confidence[row] > bar:
                self.rows.append(verdicts.describe(batch, row))
        self.rows = sorted(self.rows, key=lambda mistake: -mistake["score"])[:N_WORST]


def excerpt(documents: Documents, i: int) -> str:
    """The start of a document, on one line."""
    length = documents.lengths.item(i)
    text = documents.read([], [i], [0], [min(length, _EXCERPT_TOKENS)]).text()
    is_cut = length > _EXCERPT_TOKENS or len(text) > _EXCERPT_CHARS
    return " ".join(text[:_EXCERPT_CHARS].split()) + "…" * is_cut
