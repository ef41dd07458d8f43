"""How well the tokenizer agrees with a file's own tokens, as `Scorer.score_tokenization` counts."""

from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.attrs import IDS

from ..sources.record import Record
from ..tokens.arrays import ArrayTokens
from ..tokens.words import has_flag, word_lengths

# A document's counts, none of which includes whitespace tokens: predicted tokens, gold tokens,
# those that are both, and predicted tokens that lie within a single gold one.
N_COUNTS = 4


class Comparison:
    """One record's tokens, piece by piece, against the words and spaces that it came with."""

    def __init__(self) -> None:
        self.differs = False
        self._n_tokens = 0
        self._shapes: list[NDArray[numpy.int32]] = []

    def add(self, record: Record, piece: ArrayTokens) -> None:
        part = slice(self._n_tokens, self._n_tokens + len(piece))
        self._n_tokens = part.stop
        rows = piece.table.rows[piece.ids]
        shape = word_lengths(rows), piece.spaces, has_flag(rows, IDS["IS_SPACE"])
        self._shapes.append(numpy.stack(shape, axis=1).astype(numpy.int32))
        self.differs = (
            self.differs
            or piece.table.spell(piece.ids) != (record.words or [])[part]
            or piece.spaces.tolist() != (record.spaces or [])[part]
        )

    def count(self, record: Record) -> list[int]:
        lengths, spaces, blank = numpy.concatenate(self._shapes).T
        spans = _spans(lengths, spaces)[blank == 0]

        words = record.words or []
        lengths = numpy.fromiter(map(len, words), numpy.int32, len(words))
        gold = _spans(lengths, numpy.array(record.spaces, dtype=bool))
        overlaps = numpy.searchsorted(gold[:, 0], spans[:, 1])
        first = numpy.searchsorted(gold[:, 1], spans[:, 0], side="right")
        overlaps -= first
        same = (gold.take(first, axis=0, mode="clip") == spans).all(axis=1)
        n_gold = len(words) - sum(map(str.isspace, words))
        return [len(spans), n_gold, int(same.sum()), int((overlaps == 1).sum())]


def score_agreement(counts: NDArray[Any]) -> dict[str, float | None]:
    """Stock's tokenizer scores, from a row of counts for each document."""
    predicted, gold, same, aligned = counts.sum(axis=0, dtype=numpy.int64).tolist()
    if not predicted:
        return dict.fromkeys(("token_acc", "token_p", "token_r", "token_f"))
    precision, recall = same / predicted, same / max(gold, 1)
    return {
        "token_acc": aligned / predicted,
        "token_p": precision,
        "token_r": recall,
        "token_f": 2 * precision * recall / (precision + recall) if same else 0.0,
    }


def _spans(lengths: NDArray[Any], spaces: NDArray[Any]) -> NDArray[numpy.int32]:
    """Each token's first character and the one after its last."""
    stops = numpy.cumsum(lengths + spaces, dtype=numpy.int32) - spaces
    return numpy.stack([stops - lengths, stops], axis=1)
