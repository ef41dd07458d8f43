"""A tokenizer's output, held in memory."""

from collections.abc import Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc

from .batch import TokenBatch
from .documents import Documents
from .ranges import Ints, equal_runs, renumber, split_at, spread
from .words import SPACY, Getters, WordIndex, WordTable, describe_doc, describe_words, word_keys


class ArrayTokens:
    """Each token as an id in a table of words with all their attributes, and whether a space
    follows it."""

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

    def read(self, attrs: Sequence[int], starts: Ints, lengths: Ints) -> TokenBatch:
        places = spread(starts, lengths)
        ids = self.ids.take(places)
        return TokenBatch(attrs, lengths, ids, self.table, lambda: self.spaces.take(places))

    def part(self, start: int, stop: int) -> "ArrayTokens":
        return ArrayTokens(self.ids[start:stop], self.spaces[start:stop], self.table)

    def compact(self) -> "ArrayTokens":
        """The same tokens, with a table of their own that holds no other word."""
        table, ids = self.table.subset(self.ids)
        return ArrayTokens(ids, self.spaces, table)

    def moved_to(self, table: WordTable, index: WordIndex) -> "ArrayTokens":
        """The same tokens as words of `table`, which `index` numbers. Both gain the new ones."""
        used, places = renumber(self.ids, len(self.table))
        rows = self.table.rows[used]
        keys = word_keys(rows)
        ids = index.find(keys)
        new = numpy.flatnonzero(ids < 0)
        distinct, firsts, inverse = numpy.unique(keys[new], return_index=True, return_inverse=True)
        ids[new] = index.add(distinct)[inverse]
        table.extend(rows[new[firsts]], self.table.spell(used[new[firsts]]))
        return ArrayTokens(ids.take(places), self.spaces, table)

    def __reduce__(self) -> tuple[Any, ...]:
        # A tokenizer's whole table would otherwise travel with every document.
        small = self.compact()
        return ArrayTokens, (small.ids, small.spaces, small.table)


class ArrayDocuments(Documents):
    """Documents of these lengths, cut from the tokens of `runs` laid end to end."""

    def __init__(self, runs: Sequence[ArrayTokens], lengths: Sequence[int] | Ints) -> None:
        self.runs = runs or [ArrayTokens.from_words([], {})]
        self.lengths = numpy.asarray(lengths, dtype=numpy.int64)
        self._firsts = self.lengths.cumsum() - self.lengths
        self._bounds = numpy.cumsum([0, *map(len, self.runs)])

    def __len__(self) -> int:
        return len(self.lengths)

    def lengths_of(self, docs: Ints) -> Ints:
        return self.lengths[docs]

    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        firsts = self._firsts[docs]
        runs, lows, sizes = split_at(self._bounds, firsts + starts, firsts + stops)
        parts = [self.runs[k].read(attrs, lows[part], sizes[part]) for k, part in equal_runs(runs)]
        if len(parts) > 1:
            return TokenBatch.join(parts, stops - starts)
        parts[0].lengths = stops - starts
        return parts[0]
