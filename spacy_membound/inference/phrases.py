"""Each label's strongest words and phrases over many documents, in bounded memory."""

import heapq
from collections import defaultdict

import numpy
from numpy.typing import NDArray

from ..tokens.documents import Documents
from .passages import READ_TOKENS

# Beyond this many totals, the weaker half is forgotten.
_CAPACITY = 40_000
# From each stretch of a document, only so many words and so many phrases are counted.
_PER_READ = 100
_MAX_CHARS = 60


class PhraseTotals:
    """Sums weights by word, and by pair of neighbours. A pair counts for twice its weaker word,
    so that a strong word doesn't bring all of its neighbours into the list."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, bool, str], float] = defaultdict(float)

    def add(self, label: str, document: Documents, weights: NDArray[numpy.float32]) -> None:
        for first in range(0, len(weights), READ_TOKENS):
            W = weights[first : first + READ_TOKENS]
            batch = document.read([], [0], [first], [first + len(W)])
            texts = [text.lower()[:_MAX_CHARS] for text in batch.texts()]
            is_word = numpy.array([any(map(str.isalnum, text)) for text in texts])
            W = W * is_word[batch.ids]
            for word, total in _top(batch.ids, W):
                self._totals[label, False, texts[word]] += total
            weaker = numpy.where(abs(W[:-1]) < abs(W[1:]), W[:-1], W[1:]) * (W[:-1] * W[1:] > 0)
            pairs = (batch.ids[:-1] * len(texts) + batch.ids[1:]) * 2 + batch.spaces[:-1]
            for pair, total in _top(pairs, 2 * weaker):
                left, right = divmod(pair // 2, len(texts))
                self._totals[label, True, texts[left] + " " * (pair % 2) + texts[right]] += total
            if len(self._totals) > _CAPACITY:
                kept = heapq.nlargest(_CAPACITY // 2, self._totals.items(), key=lambda x: abs(x[1]))
                self._totals = defaultdict(float, kept)

    def strongest(self, n: int) -> dict[str, dict[str, list[tuple[str, float]]]]:
        """For each label: its "words" and "phrases", and the words "against" it."""
        lists: dict[str, dict[str, list[tuple[str, float]]]] = {}
        for key, total in sorted(self._totals.items(), key=lambda item: -abs(item[1])):
            label, is_pair, text = key
            own = lists.setdefault(label, {"words": [], "phrases": [], "against": []})
            if total > 0 or not is_pair:
                entries = own["phrases" if is_pair else "words" if total > 0 else "against"]
                entries += [(text, total)] * (len(entries) < n)
        return lists


def _top(keys: NDArray[numpy.intp], weights: NDArray[numpy.float32]) -> list[tuple[int, float]]:
    distinct, inverse = numpy.unique(keys, return_inverse=True)
    totals = numpy.bincount(inverse, weights)
    best = numpy.argsort(-abs(totals))[: min(_PER_READ, numpy.count_nonzero(totals))]
    return list(zip(distinct[best].tolist(), totals[best].tolist()))
