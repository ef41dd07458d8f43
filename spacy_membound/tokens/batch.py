"""Tokens as word numbers, with a table of the distinct words."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy
from numpy.typing import NDArray

from .words import SPACY, Rows, select

Numbers = NDArray[numpy.intp]
Spell = Callable[[Numbers], list[str]]
Spaces = Callable[[], NDArray[numpy.bool_]]

# One 64-bit key for all of a word's attributes is as safe as spaCy's one for all of a string.
_MIXERS = numpy.random.SeedSequence(0).generate_state(128, numpy.uint64) | numpy.uint64(1)


class TokenBatch:
    """Ranges of documents, end to end. A word is a distinct combination of a text and values of
    `attrs`. The words' order depends on these alone, so every source gives the same batch.

    lengths (n_ranges,): the tokens in each range.
    ids (n_tokens,): each token's word.
    orth (n_words,): the hash of each word's text.
    values (n_words, len(attrs)): each word's attributes.
    """

    def __init__(
        self,
        attrs: Sequence[int],
        lengths: NDArray[numpy.int64],
        numbers: NDArray[Any],
        table: Rows,
        spell: Spell,
        spaces: Spaces,
    ) -> None:
        """`numbers` gives each token's row of `table`, which holds ORTH and then `attrs`. Rows
        may repeat, and all are used. `spell` gives the text of rows."""
        keys = table @ _MIXERS[: table.shape[1]]
        order = keys.argsort()
        keys = keys.take(order)
        is_new = numpy.ones(len(keys), dtype=bool)
        numpy.not_equal(keys[1:], keys[:-1], out=is_new[1:])
        words = numpy.empty(len(keys), dtype=numpy.intp)
        words[order] = is_new.cumsum() - 1

        self._rows = order[is_new]
        self._table = table.take(self._rows, axis=0)
        self._spell = spell
        self._spaces = spaces
        self.attrs = tuple(attrs)
        self.lengths = lengths
        self.ids: Numbers = words.take(numbers)
        self.orth: Rows = self._table[:, 0]
        self.values: Rows = self._table[:, 1:]

    @classmethod
    def from_rows(
        cls,
        attrs: Sequence[int],
        lengths: NDArray[numpy.int64],
        numbers: NDArray[Any],
        rows: Rows,
        spell: Spell,
        spaces: Spaces,
    ) -> "TokenBatch":
        """The same, from rows as `words.py` packs them."""
        table = select(rows, attrs)
        if SPACY not in attrs:
            return cls(attrs, lengths, numbers, table, spell, spaces)
        table = table.take(numbers, axis=0)
        table[:, 1:][:, numpy.equal(attrs, SPACY)] = spaces()[:, None]
        each = numpy.arange(len(table))
        return cls(attrs, lengths, each, table, lambda tokens: spell(numbers[tokens]), spaces)

    @classmethod
    def join(cls, parts: Iterable["TokenBatch"], lengths: NDArray[numpy.int64]) -> "TokenBatch":
        """The tokens of one or more batches, as ranges of `lengths`. Each part is copied before
        the next is asked for, so what it was read from can be freed."""
        numbers, tables, spaces = [], [], []
        texts: list[str] = []
        for part in parts:
            numbers.append(part.ids + len(texts))
            tables.append(part._table)
            spaces.append(part.spaces)
            texts += part.texts()
        return cls(
            part.attrs,
            lengths,
            numpy.concatenate(numbers),
            numpy.concatenate(tables),
            lambda rows: [texts[row] for row in rows.tolist()],
            lambda: numpy.concatenate(spaces),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def column(self, attr: int) -> Rows:
        """(n_words,): one attribute of each word."""
        return self.values[:, self.attrs.index(attr)]

    def array(self, attr: int) -> Rows:
        """(n_tokens,): what `Doc.to_array(attr)` gives."""
        return self.column(attr).take(self.ids)

    def texts(self, words: NDArray[Any] | None = None) -> list[str]:
        """The text of each word, or of those with these numbers."""
        return self._spell(self._rows if words is None else self._rows[words])

    @cached_property
    def spaces(self) -> NDArray[numpy.bool_]:
        """(n_tokens,): whether a space follows."""
        return self._spaces()

    def words(self) -> list[str]:
        """The text of each token."""
        return list(map(self.texts().__getitem__, self.ids.tolist()))

    def text(self) -> str:
        """The ranges as they were written."""
        gaps = map(("", " ").__getitem__, self.spaces.tolist())
        return "".join(chain.from_iterable(zip(self.words(), gaps)))
