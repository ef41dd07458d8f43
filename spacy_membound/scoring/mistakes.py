"""The documents that a classifier got wrong."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.training import Example

from ..corpus.stored_example import StoredExample
from ..tokens.words import SPACY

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

    def describe(self, row: int, example: Example, position: int) -> dict[str, Any]:
        """`position` stands in for the id of a document that is in no store."""
        gold = gold_cats(example)
        golds = sorted(filter(gold.__getitem__, gold), key=gold.__getitem__, reverse=True)
        guesses = [self.labels[i] for i in self.chosen[row].nonzero()[0]]
        return {
            "id": _identify(example) if isinstance(example, StoredExample) else position,
            "excerpt": excerpt(example),
            "gold": next(iter(golds), None) if self.exclusive else golds,
            "predicted": next(iter(guesses), None) if self.exclusive else guesses,
            "score": self.confidence.item(row),
        }


class WorstMistakes:
    """The most confident ones so far, as `Verdicts.describe` gives them."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self._seen = 0

    def add(self, examples: Sequence[Example], verdicts: Verdicts) -> None:
        bar = self.rows[-1]["score"] if len(self.rows) == N_WORST else -1
        for row in numpy.argsort(-verdicts.confidence, kind="stable")[:N_WORST].tolist():
            if verdicts.confidence[row] > bar:
                self.rows.append(verdicts.describe(row, examples[row], self._seen + row))
        self.rows = sorted(self.rows, key=lambda mistake: -mistake["score"])[:N_WORST]
        self._seen += len(examples)


def gold_cats(example: Example) -> dict[str, float]:
    return example.cats if isinstance(example, StoredExample) else example.y.cats


def excerpt(example: Example) -> str:
    """The start of the document, on one line."""
    n = min(len(example), _EXCERPT_TOKENS)
    if isinstance(example, StoredExample):
        tokens = example.tokens
        spaces = tokens.read([SPACY], 0, n)[:, 0].tolist()
        text = "".join(word + " " * space for word, space in zip(tokens.words(0, n), spaces))
    else:
        text = example.x[:n].text
    is_cut = n < len(example) or len(text) > _EXCERPT_CHARS
    return " ".join(text[:_EXCERPT_CHARS].split()) + "…" * is_cut


def _identify(example: StoredExample) -> str | int:
    given = example.view.store.doc_id(example.row)
    return example.row if given is None else given
