"""Tokens held in memory, and documents that are read piece by piece."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc

from .document import Tokens
from .words import SPACY, Getters, Rows, WordTable, describe_doc, describe_words, select, word_keys


class ArrayTokens:
    """Each token as an id in a table of words, and whether a space follows it."""

    __slots__ = ("ids", "spaces", "table")

    def __init__(self, ids: NDArray[Any], spaces: NDArray[Any], table: WordTable) -> None:
        self.ids = ids
        self.spaces = spaces
        self.table = table

    @classmethod
    def from_doc(cls, doc: Doc) -> "ArrayTokens":
        """A copy that stays valid after the doc's memory zone ends."""
        rows = describe_doc(doc)
        _, first, ids = numpy.unique(word_keys(rows), return_index=True, return_inverse=True)
        table = WordTable(rows[first], [doc[i].text for i in first.tolist()])
        return cls(ids.astype(numpy.uint32), doc.to_array(SPACY).astype(bool), table)

    @classmethod
    def from_words(cls, words: Sequence[str], getters: Getters) -> "ArrayTokens":
        """The tokens of `Doc(vocab, words=words)`."""
        numbers = {word: i for i, word in enumerate(dict.fromkeys(words))}
        ids = numpy.fromiter(map(numbers.__getitem__, words), numpy.uint32, len(words))
        texts = list(numbers)
        table = WordTable(describe_words(texts, getters), texts)
        return cls(ids, numpy.ones(len(words), dtype=bool), table)

    def __len__(self) -> int:
        return len(self.ids)

    def read(self, attrs: Sequence[int], start: int, stop: int) -> Rows:
        rows = self.table.rows.take(self.ids[start:stop], axis=0)
        return select(rows, attrs, lambda: self.spaces[start:stop])

    def words(self, start: int, stop: int) -> list[str]:
        return self.table.spell(self.ids[start:stop])

    def part(self, start: int, stop: int) -> "ArrayTokens":
        return ArrayTokens(self.ids[start:stop], self.spaces[start:stop], self.table)

    def compact(self) -> "ArrayTokens":
        """The same tokens, with a table of their own that holds no other word."""
        table, ids = self.table.subset(self.ids)
        return ArrayTokens(ids, self.spaces, table)

    def __reduce__(self) -> tuple[Any, ...]:
        # A tokenizer's whole table would otherwise travel with every document.
        small = self.compact()
        return ArrayTokens, (small.ids, small.spaces, small.table)


class JoinedTokens:
    """Consecutive pieces as one document. `piece(k)` is asked for only when it is read."""

    __slots__ = ("piece", "starts")

    def __init__(self, lengths: Sequence[int], piece: Callable[[int], Tokens]) -> None:
        self.starts = [0, *accumulate(lengths)]
        self.piece = piece

    def __len__(self) -> int:
        return self.starts[-1]

    def read(self, attrs: Sequence[int], start: int, stop: int) -> Rows:
        parts = [piece.read(attrs, low, high) for piece, low, high in self._cover(start, stop)]
        if len(parts) == 1:
            return parts[0]
        return numpy.concatenate([numpy.zeros((0, len(attrs)), dtype=numpy.uint64), *parts])

    def words(self, start: int, stop: int) -> list[str]:
        return [w for piece, low, high in self._cover(start, stop) for w in piece.words(low, high)]

    def _cover(self, start: int, stop: int) -> Iterator[tuple[Tokens, int, int]]:
        stop = min(stop, len(self))
        while start < stop:
            k = bisect_right(self.starts, start) - 1
            end = min(stop, self.starts[k + 1])
            yield self.piece(k), start - self.starts[k], end - self.starts[k]
            start = end
