"""Documents that are read a range at a time, so that a long one is never whole in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.vocab import Vocab

from ..batching import cut
from .batch import TokenBatch
from .ranges import Ints, equal_runs
from .words import NORM

Indices = Sequence[int] | NDArray[Any]
# Documents whose lengths `groups` looks at together.
_LOOK_AHEAD = 1 << 16


class Documents(ABC):
    """A sequence of tokenised documents. Any thread may read it."""

    # Whether they lie in a store, and so are likely to be read again.
    is_stored = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def lengths_of(self, docs: Ints) -> Ints:
        """The number of tokens in each of these documents."""

    @abstractmethod
    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        """`read`, for arrays."""

    def original(self, i: int) -> Doc | None:
        """The `Doc` that document i is, if it is one."""
        return None

    @cached_property
    def lengths(self) -> Ints:
        return self.lengths_of(numpy.arange(len(self)))

    def __getitem__(self, index: slice | Indices) -> "Documents":
        if isinstance(index, slice):
            return Selection(self, numpy.arange(*index.indices(len(self))))
        return Selection(self, _ints(index))

    def read(
        self,
        attrs: Sequence[int],
        docs: Indices | None = None,
        starts: Indices | None = None,
        stops: Indices | None = None,
    ) -> TokenBatch:
        """The tokens from `starts[i]` to `stops[i]` of document `docs[i]`, for each i: by
        default, all of every document. `attrs` are ids from `spacy.attrs`."""
        rows = numpy.arange(len(self)) if docs is None else _ints(docs)
        return self.read_ranges(
            attrs,
            rows,
            numpy.zeros_like(rows) if starts is None else _ints(starts),
            self.lengths_of(rows) if stops is None else _ints(stops),
        )

    def excerpts(self, docs: Indices, starts: Indices, stops: Indices) -> "Documents":
        """Those ranges, as documents of their own."""
        return Excerpts(self, _ints(docs), _ints(starts), _ints(stops))

    def groups(
        self, max_tokens: int, max_docs: int = 0, gap: int = 0
    ) -> Iterator[tuple[int, "Documents"]]:
        """Runs of consecutive documents, each with the index of its first. Only a run of one
        exceeds `max_tokens`, in which `gap` is counted between neighbours."""
        for first in range(0, len(self), _LOOK_AHEAD):
            ahead = self if len(self) <= _LOOK_AHEAD else self[first : first + _LOOK_AHEAD]
            for part in cut(ahead.lengths, max_tokens, max_items=max_docs, gap=gap):
                yield first + part.start, ahead if part == slice(0, len(ahead)) else ahead[part]

    def to_doc(self, i: int, vocab: Vocab) -> Doc:
        """A new `Doc`: a copy of the original, or else the words, spaces and norms."""
        if (original := self.original(i)) is not None:
            return original.copy()
        batch = self.read([NORM], [i])
        doc = Doc(vocab, words=batch.words(), spaces=batch.spaces.tolist())
        norms: Any = batch.array(NORM)[:, None]
        return doc.from_array([NORM], norms) if len(batch) else doc


class Selection(Documents):
    """Some of `source`'s documents, in any order."""

    source: Documents
    rows: NDArray[Any]

    def __init__(self, source: Documents, rows: NDArray[Any]) -> None:
        if isinstance(source, Selection):
            rows = source.rows[rows]
            source = source.source
        self.source, self.is_stored = source, source.is_stored
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def lengths_of(self, docs: Ints) -> Ints:
        return self.source.lengths_of(_ints(self.rows[docs]))

    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        return self.source.read_ranges(attrs, _ints(self.rows[docs]), starts, stops)

    def original(self, i: int) -> Doc | None:
        return self.source.original(self.rows.item(i))


class Excerpts(Documents):
    """Document i is the range from `starts[i]` to `stops[i]` of `source`'s document `rows[i]`."""

    def __init__(self, source: Documents, rows: Ints, starts: Ints, stops: Ints) -> None:
        self.source, self.is_stored = source, source.is_stored
        self.rows = rows
        self.starts = starts
        self.lengths = stops - starts

    def __len__(self) -> int:
        return len(self.rows)

    def lengths_of(self, docs: Ints) -> Ints:
        return self.lengths[docs]

    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        offsets = self.starts[docs]
        return self.source.read_ranges(attrs, self.rows[docs], offsets + starts, offsets + stops)


class Chain(Documents):
    """The documents of one or more sequences, one sequence after another."""

    def __init__(self, parts: Sequence[Documents]) -> None:
        self.parts = parts
        self.firsts = numpy.cumsum([0, *map(len, parts)])
        self.lengths = numpy.concatenate([part.lengths for part in parts])

    def __len__(self) -> int:
        return len(self.lengths)

    def lengths_of(self, docs: Ints) -> Ints:
        return self.lengths[docs]

    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        owners = self.firsts.searchsorted(docs, side="right") - 1
        docs = docs - self.firsts[owners]
        parts = (
            self.parts[owner].read_ranges(attrs, docs[run], starts[run], stops[run])
            for owner, run in equal_runs(owners)
        )
        return TokenBatch.join(parts, stops - starts)

    def original(self, i: int) -> Doc | None:
        owner = int(self.firsts.searchsorted(i, side="right")) - 1
        return self.parts[owner].original(i - self.firsts.item(owner))


def _ints(values: Indices) -> Ints:
    return numpy.asarray(values, dtype=numpy.int64)
