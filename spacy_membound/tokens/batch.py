"""Tokens as word numbers, with a table of the distinct words."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import add
from typing import Any, NamedTuple, Protocol

import numpy
from numpy.typing import NDArray

from .ranges import Ints, opens_run, renumber
from .words import ORTH, SPACY, Rows

Numbers = NDArray[Any]

# One 64-bit key for all of a word's attributes is as safe as spaCy's one for all of a string.
_MIXERS = numpy.random.SeedSequence(0).generate_state(128, numpy.uint64) | numpy.uint64(1)


class WordSource(Protocol):
    """A source's own numbered words. It may have a word twice, and words that no token is."""

    def __len__(self) -> int: ...

    def column(self, attr: int, numbers: Numbers) -> Rows: ...

    def spell(self, numbers: Numbers) -> list[str]: ...


class ListedWords:
    """A `WordSource` from a column for each attribute, ORTH among them."""

    def __init__(self, columns: dict[int, Rows], spell: Callable[[Numbers], list[str]]) -> None:
        self.columns = columns
        self.spell = spell

    def __len__(self) -> int:
        return len(self.columns[ORTH])

    def column(self, attr: int, numbers: Numbers) -> Rows:
        return self.columns[attr][numbers]


class _DistinctWords(NamedTuple):
    ids: NDArray[numpy.intp]
    # For each word: its number in the source, and ORTH followed by the batch's attributes.
    numbers: Numbers
    columns: Rows


class TokenBatch:
    """Ranges of documents, end to end, of which `lengths` has each one's number of tokens.

    A word is a distinct combination of a text and values of `attrs`. The words' order depends on
    these alone, so every source gives the same batch. They are found when first asked for.
    """

    def __init__(
        self,
        attrs: Sequence[int],
        lengths: Ints,
        numbers: Numbers,
        source: WordSource,
        spaces: Callable[[], NDArray[numpy.bool_]],
    ) -> None:
        """`numbers` has each token's word in `source`."""
        self.attrs = tuple(attrs)
        self.lengths = lengths
        self._numbers = numbers
        self._source = source
        self._spaces = spaces
        # Not a cached_property: before Python 3.12, all threads would share its one lock.
        self._found: _DistinctWords | None = None

    @classmethod
    def join(cls, parts: Iterable["TokenBatch"], lengths: Ints) -> "TokenBatch":
        """The tokens of one or more batches, as ranges of `lengths`. Each part is copied before
        the next is asked for, so what it was read from can be freed."""
        numbers, tables, spaces = [], [], []
        texts: list[str] = []
        for part in parts:
            numbers.append(part.ids + len(texts))
            tables.append(part._table.columns)
            spaces.append(part.spaces)
            texts += part.texts()
        columns = dict(zip((ORTH, *part.attrs), numpy.concatenate(tables, axis=1)))
        words = ListedWords(columns, lambda rows: [texts[row] for row in rows.tolist()])
        joined = numpy.concatenate(spaces)
        return cls(part.attrs, lengths, numpy.concatenate(numbers), words, lambda: joined)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def ids(self) -> NDArray[numpy.intp]:
        """(n_tokens,): each token's word."""
        return self._table.ids

    @property
    def orth(self) -> Rows:
        """(n_words,): the hash of each word's text."""
        return self._table.columns[0]

    @property
    def values(self) -> Rows:
        """(n_words, len(attrs)): each word's attributes."""
        return self._table.columns[1:].T

    def column(self, attr: int) -> Rows:
        """(n_words,): one attribute of each word."""
        return self._table.columns[1 + self.attrs.index(attr)]

    def texts(self, words: Numbers | None = None) -> list[str]:
        """The text of each word, or of those with these numbers."""
        numbers = self._table.numbers
        return self._source.spell(numbers if words is None else numbers[words])

    def array(self, attr: int) -> Rows:
        """(n_tokens,): what `Doc.to_array(attr)` gives. This doesn't need the words."""
        if attr == SPACY:
            return self.spaces.astype(numpy.uint64)
        return self._source.column(attr, self._numbers)

    @property
    def spaces(self) -> NDArray[numpy.bool_]:
        """(n_tokens,): whether a space follows."""
        return self._spaces()

    def words(self) -> list[str]:
        """The text of each token."""
        return list(map(self.texts().__getitem__, self.ids.tolist()))

    def written(self) -> Iterator[str]:
        """The text of each token, with the space that follows it."""
        return map(add, self.words(), map(("", " ").__getitem__, self.spaces.tolist()))

    def text(self) -> str:
        """The ranges as they were written."""
        return "".join(self.written())

    def part(self, tokens: slice) -> "TokenBatch":
        """Some of the tokens, as one range. Its words are picked from those of the whole, which
        is far quicker than reading it and finding them again."""
        table, numbers = self._table, self._numbers[tokens]
        lengths = numpy.array([len(numbers)])
        part = TokenBatch(self.attrs, lengths, numbers, self._source, lambda: self.spaces[tokens])
        used, ids = renumber(table.ids[tokens], len(table.numbers))
        columns = table.columns.take(used, axis=1)
        part._found = _DistinctWords(ids.astype(numpy.intp), table.numbers.take(used), columns)
        return part

    @property
    def _table(self) -> _DistinctWords:
        if self._found is None:
            self._found = self._find_words()
        return self._found

    def _find_words(self) -> _DistinctWords:
        if SPACY in self.attrs:
            doubled = 2 * self._numbers.astype(numpy.intp) + self.spaces
            used, places = renumber(doubled, 2 * len(self._source))
            used, spaced = numpy.divmod(used, 2)
        else:
            used, places = renumber(self._numbers, len(self._source))
        columns = numpy.empty((1 + len(self.attrs), len(used)), dtype=numpy.uint64)
        keys = numpy.zeros(len(used), dtype=numpy.uint64)
        for column, attr, mixer in zip(columns, (ORTH, *self.attrs), _MIXERS):
            column[:] = spaced if attr == SPACY else self._source.column(attr, used)
            keys += column * mixer
        order, keys = _sort(keys)
        is_new = opens_run(keys)
        words = numpy.empty(len(keys), dtype=numpy.intp)
        words[order] = is_new.cumsum() - 1
        firsts = order[is_new]
        return _DistinctWords(words.take(places), used.take(firsts), columns.take(firsts, axis=1))


def _sort(keys: Rows) -> tuple[NDArray[Any], Rows]:
    """The order of hashes, and the sorted ones. Sorting them with their places in the low bits
    is several times as fast as `argsort`, and almost always enough."""
    low = numpy.uint64((1 << len(keys).bit_length()) - 1)
    tagged = keys & ~low | numpy.arange(len(keys), dtype=numpy.uint64)
    tagged.sort()
    order = (tagged & low).view(numpy.int64)
    ordered = keys.take(order)
    if (ordered[1:] < ordered[:-1]).any():
        return keys.argsort(), numpy.sort(keys)
    return order, ordered
