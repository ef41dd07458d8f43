"""A word's attributes as one row of integers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.attrs import IDS
from spacy.lang import lex_attrs
from spacy.strings import StringStore
from spacy.tokens import Doc

from ..errors import ConfigError
from .ranges import renumber

Rows = NDArray[numpy.uint64]
Getters = Mapping[int, Callable[[str], Any]]

ORTH, NORM, SPACY, LENGTH = (IDS[name] for name in ("ORTH", "NORM", "SPACY", "LENGTH"))
HASHED = [IDS[name] for name in ("ORTH", "NORM", "LOWER", "PREFIX", "SUFFIX", "SHAPE")]
FLAGS = sorted(
    attr
    for name, attr in IDS.items()
    if name.startswith(("IS_", "LIKE_")) and "OOV" not in name and attr < 32
)
STORED_ATTRS = frozenset([*HASHED, *FLAGS, SPACY, LENGTH])

# A row is the HASHED attributes, then the length (high half) and a bit per flag (low half).
WIDTH = len(HASHED) + 1
_FLAG_BITS = numpy.array([1 << flag for flag in FLAGS], dtype=numpy.uint64)
_HALF = numpy.uint64(32)
_ODD = numpy.uint64(0x9E3779B97F4A7C15)
# Looking a string up gives its id, reserved symbols included, and stores nothing.
string_id: Callable[[str], int] = StringStore().__getitem__  # type: ignore[assignment]
# spaCy's getters that give every plain word the same answer.
_SAME_FOR_PLAIN = [
    getattr(lex_attrs, name)
    for name in (
        *("is_alpha", "is_ascii", "is_bracket", "is_currency", "is_digit", "is_left_punct"),
        *("is_punct", "is_quote", "is_right_punct", "is_space", "like_email", "like_url"),
    )
]


def is_plain(word: str) -> bool:
    """Whether it is ASCII letters and nothing else, as most new words are."""
    return word.isascii() and word.isalpha()


def describe_words(words: Sequence[str], getters: Getters) -> Rows:
    """The rows that a vocab with these `lex_attr_getters` would give the words."""
    rows = numpy.zeros((len(words), WIDTH), dtype=numpy.uint64)
    rows[:, 0] = list(map(string_id, words))
    for column, attr in enumerate(HASHED[1:], 1):
        if attr in getters:
            values = map(getters[attr], words)
            rows[:, column] = [string_id(v) if isinstance(v, str) else v or 0 for v in values]
    places = [i for i, word in enumerate(words) if not is_plain(word)]
    others = [words[i] for i in places]
    flags = numpy.zeros((len(FLAGS), len(words)), dtype=bool)
    for row, getter in zip(flags, map(getters.get, FLAGS)):
        if getter is None:
            continue
        if getter in _SAME_FOR_PLAIN:
            row[:] = getter("a")
            if places:
                row[places] = list(map(getter, others))
        else:
            row[:] = list(map(getter, words))
    lengths = numpy.array(list(map(len, words)), dtype=numpy.uint64)
    rows[:, -1] = (_FLAG_BITS @ flags) | (lengths << _HALF)
    return rows


def describe_doc(doc: Doc) -> Rows:
    """A row for each token."""
    array: Any = doc.to_array([*HASHED, LENGTH, *FLAGS])
    rows = array[:, :WIDTH].copy()
    rows[:, -1] = (rows[:, -1] << _HALF) | (array[:, WIDTH:] @ _FLAG_BITS)
    return rows


def word_keys(rows: Rows) -> NDArray[numpy.uint64]:
    """What tells words apart: ORTH and NORM, since a tokenizer may set NORM by context."""
    return rows[:, 0] + rows[:, 1] * _ODD


def word_lengths(rows: Rows) -> NDArray[numpy.int64]:
    return (rows[:, WIDTH - 1] >> _HALF).view(numpy.int64)


def has_flag(rows: Rows, flag: int) -> NDArray[numpy.bool_]:
    return rows[:, WIDTH - 1] & numpy.uint64(1 << flag) != 0


def unpack(attr: int, column: Callable[[int], Rows]) -> Rows:
    """One attribute of some words. `column(k)` gives the k-th value of each one's row."""
    if attr in HASHED:
        return column(HASHED.index(attr))
    if attr == LENGTH:
        return column(WIDTH - 1) >> _HALF
    if attr in FLAGS:
        return column(WIDTH - 1) >> numpy.uint64(attr) & numpy.uint64(1)
    name = next((name for name, value in IDS.items() if value == attr), attr)
    raise ConfigError(
        f"The store has no {name}: it keeps only what the tokenizer sets.",
        "Embed attributes such as NORM, PREFIX, SUFFIX and SHAPE.",
    )


class WordTable:
    """Numbered words. It only grows, so an id stays valid while more words are added."""

    def __init__(self, rows: Rows | None = None, texts: list[str] | None = None) -> None:
        self.rows = numpy.zeros((0, WIDTH), dtype=numpy.uint64) if rows is None else rows
        self.texts = texts or []

    def __len__(self) -> int:
        return len(self.texts)

    def extend(self, rows: Rows, texts: list[str]) -> None:
        start, stop = len(self), len(self) + len(texts)
        if stop > len(self.rows):
            grown = numpy.zeros((max(stop, 2 * start), WIDTH), dtype=numpy.uint64)
            grown[:start] = self.rows[:start]
            self.rows = grown
        self.rows[start:stop] = rows
        self.texts += texts

    def column(self, attr: int, numbers: NDArray[Any]) -> Rows:
        return unpack(attr, lambda k: self.rows[numbers, k])

    def spell(self, numbers: NDArray[Any]) -> list[str]:
        return list(map(self.texts.__getitem__, numbers.tolist()))

    def subset(self, ids: NDArray[Any]) -> tuple["WordTable", NDArray[numpy.uint32]]:
        """A table of just the words in `ids`, and `ids` renumbered for it."""
        kept, numbers = renumber(ids, len(self))
        return WordTable(self.rows[kept], self.spell(kept)), numbers.astype(numpy.uint32)


class WordIndex:
    """Numbers words in the order that they are added, by their `word_keys`, in 12 bytes each."""

    def __init__(self) -> None:
        # Sorted. The last key only ends every search.
        self._keys = numpy.array([2**64 - 1], dtype=numpy.uint64)
        self._ids = numpy.array([-1], dtype=numpy.int32)

    def __len__(self) -> int:
        return len(self._keys) - 1

    def find(self, keys: Rows) -> NDArray[numpy.int32]:
        """Each key's number, or -1."""
        places = self._keys.searchsorted(keys)
        return numpy.where(self._keys[places] == keys, self._ids[places], numpy.int32(-1))

    def add(self, keys: Rows) -> NDArray[Any]:
        """Number distinct new keys."""
        start, order = len(self), keys.argsort()
        places = self._keys.searchsorted(keys[order])
        self._keys = numpy.insert(self._keys, places, keys[order])
        self._ids = numpy.insert(self._ids, places, start + order)
        return numpy.arange(start, len(self))
