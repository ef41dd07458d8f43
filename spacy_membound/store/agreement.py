"""How well the tokenizer agrees with a file's own tokens, as `Scorer.score_tokenization` counts."""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

# A document's counts, none of which includes whitespace tokens: predicted tokens, gold tokens,
# those that are both, and predicted tokens that lie within a single gold one.
N_COUNTS = 4


def count_agreement(
    words: Sequence[str], spaces: Sequence[Any], gold: Sequence[str], gold_spaces: Sequence[Any]
) -> list[int]:
    starts, stops, solid = _spans(words, spaces)
    starts, stops = starts[solid], stops[solid]
    gold_starts, gold_stops, gold_solid = _spans(gold, gold_spaces)
    overlaps = numpy.searchsorted(gold_starts, stops) - numpy.searchsorted(
        gold_stops, starts, side="right"
    )
    same = numpy.intersect1d((starts << 32) | stops, ((gold_starts << 32) | gold_stops)[gold_solid])
    return [len(starts), int(gold_solid.sum()), len(same), int((overlaps == 1).sum())]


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


def _spans(words: Sequence[str], spaces: Sequence[Any]) -> tuple[NDArray[Any], ...]:
    lengths = numpy.fromiter(map(len, words), numpy.int64, len(words))
    trailing = numpy.array(spaces, dtype=bool)
    stops = numpy.cumsum(lengths + trailing) - trailing
    return stops - lengths, stops, ~numpy.fromiter(map(str.isspace, words), bool, len(words))
