"""A document as arrays: what the engine reads, whether from the store or from a `Doc`."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy
from numpy.typing import NDArray
from spacy.tokens import Doc

from .documents import Documents


class Tokens(Protocol):
    """A document's tokens, read a range at a time. Reading is safe from any thread."""

    def __len__(self) -> int: ...

    def read(self, attrs: Sequence[int], start: int, stop: int) -> NDArray[numpy.uint64]:
        """`doc.to_array(attrs)[start:stop]`, always of shape (stop - start, len(attrs)).
        `attrs` are the ids in `spacy.attrs`. The caller must not write to the result."""

    def words(self, start: int, stop: int) -> list[str]:
        """The text of each token in the range."""


class DocTokens:
    """The tokens of an ordinary `Doc`."""

    def __init__(self, doc: Doc) -> None:
        self.doc = doc
        self._arrays: dict[tuple[int, ...], NDArray[numpy.uint64]] = {}

    def __len__(self) -> int:
        return len(self.doc)

    def read(self, attrs: Sequence[int], start: int, stop: int) -> NDArray[numpy.uint64]:
        key = tuple(attrs)
        if key not in self._arrays:
            array = numpy.asarray(self.doc.to_array(list(key)), dtype=numpy.uint64)
            self._arrays[key] = array.reshape(len(self.doc), len(key))
        return self._arrays[key][start:stop]

    def words(self, start: int, stop: int) -> list[str]:
        return [token.text for token in self.doc[start:stop]]


class Excerpt:
    """Ranges of a document, joined end to end and read as a document of their own."""

    def __init__(self, tokens: Tokens, ranges: Sequence[tuple[int, int]]) -> None:
        self.tokens = tokens
        self.ranges = ranges

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    def read(self, attrs: Sequence[int], start: int, stop: int) -> NDArray[numpy.uint64]:
        parts = [self.tokens.read(attrs, *span) for span in self._locate(start, stop)]
        if not parts:
            return numpy.zeros((0, len(attrs)), dtype=numpy.uint64)
        return parts[0] if len(parts) == 1 else numpy.concatenate(parts)

    def words(self, start: int, stop: int) -> list[str]:
        return [word for span in self._locate(start, stop) for word in self.tokens.words(*span)]

    def _locate(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        offset = 0
        for first, last in self.ranges:
            low, high = max(start - offset, 0), min(stop - offset, last - first)
            if low < high:
                yield first + low, first + high
            offset += last - first


class OneOf:
    """One of `Documents`, as `Tokens`."""

    def __init__(self, documents: Documents, i: int) -> None:
        self.documents = documents[[range(len(documents))[i]]]

    def __len__(self) -> int:
        return self.documents.lengths.item()

    def read(self, attrs: Sequence[int], start: int, stop: int) -> NDArray[numpy.uint64]:
        batch = self.documents.read(attrs, [0], [start], [min(stop, len(self))])
        return batch.values[batch.ids]

    def words(self, start: int, stop: int) -> list[str]:
        return self.documents.read([], [0], [start], [min(stop, len(self))]).words()
