"""From a weight for each token to the strongest passages of the user's own text."""

import heapq
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

from ..tokens.documents import Documents

MAX_TOKENS = 40
# A short text is cut into about this many passages, since all of it would explain nothing.
_FEWEST_PASSAGES = 5
READ_TOKENS = 16_384
# How far ahead a word is looked for, past characters that the tokenizer dropped.
_SLACK = 64

_ends_sentence = re.compile(r"[.!?…。！？؟।]+|\s*\n\s*\n\s*").fullmatch
_ends_clause = re.compile(r"[,;:、，；：،—–]|\s*\n\s*").fullmatch
_closes = re.compile(r"[)\]”’»」』]").fullmatch
_skip_spaces = re.compile(r"\s*").match


class Passage(NamedTuple):
    """`start` and `end` count characters; `first` and `stop` count tokens."""

    start: int
    end: int
    weight: float
    first: int
    stop: int


def cut_passages(
    text: str, document: Documents, weights: NDArray[numpy.float32]
) -> Iterator[Passage]:
    """Cover the document with sentences, or with parts of those that are long. Each token is in
    exactly one passage, whose weight is the sum of its tokens'."""
    n_tokens = len(weights)
    size = min(max(n_tokens // _FEWEST_PASSAGES, 1), MAX_TOKENS)
    first = position = 0
    while first < n_tokens:
        stop = min(first + READ_TOKENS, n_tokens)
        words = document.read([], [0], [first], [stop]).words()
        low = 0
        # The last few words are read again, with what follows them.
        while low < len(words) - (2 * MAX_TOKENS if stop < n_tokens else 0):
            high = _find_end(words, low, size)
            spans = [span for span in locate(text, words[low:high], position) if span[0] < span[1]]
            start, position = (spans[0][0], spans[-1][1]) if spans else (position, position)
            weight = float(weights[first + low : first + high].sum(dtype=numpy.float64))
            yield Passage(start, position, weight, first + low, first + high)
            low = high
        first += low


def _find_end(words: Sequence[str], low: int, size: int) -> int:
    limit = min(low + size, len(words))
    end = next((i + 1 for i in range(low, limit) if _ends_sentence(words[i])), None)
    if end is None and limit < len(words):
        latest_first = range(limit - 1, low + size // 2, -1)
        end = next((i + 1 for i in latest_first if _ends_clause(words[i])), None)
    end = end or limit
    # No passage opens with the marks or the whitespace that close the one before.
    for word in words[end : end + 4]:
        if not (word.isspace() or _ends_sentence(word) or _ends_clause(word) or _closes(word)):
            break
        end += 1
    return end


def locate(text: str, words: Iterable[str], position: int) -> Iterator[tuple[int, int]]:
    """Where each word is in `text`, from `position` on. Some tokenizers don't keep the text as it
    was, so lengths can't simply be added up. Whitespace gets an empty range."""
    for word in words:
        start = position
        if word := word.strip():
            start = _skip_spaces(text, position).end()  # type: ignore[union-attr]
            if not text.startswith(word, start):
                as_written = text[start : start + len(word) + _SLACK].lower()
                start += max(as_written.find(word.lower()), 0)
        start, position = min(start, len(text)), min(start + len(word), len(text))
        yield start, position


def strongest(passages: Iterable[Passage], top_k: int) -> list[Passage]:
    """The `top_k` of the largest weight, either way, strongest first. If they would all be on one
    side, the strongest of the other takes the last place."""
    sides: dict[bool, list[tuple[float, int, Passage]]] = {True: [], False: []}
    for passage in passages:
        if passage.weight:
            heap = sides[passage.weight > 0]
            push = heapq.heappush if len(heap) < top_k else heapq.heappushpop
            push(heap, (abs(passage.weight), -passage.first, passage))
    ranked = sorted(sides[True] + sides[False], reverse=True)
    best = ranked[:top_k]
    if top_k > 1:
        for heap in filter(None, sides.values()):
            if max(heap) < best[-1]:
                best[-1] = max(heap)
    return [passage for _, _, passage in best]
