"""Ordinary `Doc`s as `Documents`."""

from collections.abc import Sequence
from typing import Any

import numpy
from spacy.tokens import Doc

from .batch import ListedWords, Numbers, TokenBatch
from .documents import Documents
from .ranges import Ints
from .words import ORTH, SPACY, Rows

# spaCy's struct for a token, and the lists and arrays that a Doc is built from.
_TOKEN_BYTES = 230


def doc_bytes(n_tokens: int) -> int:
    """The peak of building a `Doc` of ordinary text, before any component annotates it."""
    return _TOKEN_BYTES * n_tokens


class DocDocuments(Documents):
    """Any attribute of a token can be read. The `Doc`s must not change meanwhile."""

    def __init__(self, docs: Sequence[Doc]) -> None:
        self.docs = docs
        self.lengths = numpy.fromiter(map(len, docs), numpy.int64, len(docs))
        self._arrays: dict[tuple[int, ...], Rows] = {}

    def __len__(self) -> int:
        return len(self.docs)

    def lengths_of(self, docs: Ints) -> Ints:
        return self.lengths[docs]

    def original(self, i: int) -> Doc:
        return self.docs[i]

    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        columns = [ORTH, *attrs, SPACY]
        ranges = zip(docs.tolist(), starts.tolist(), stops.tolist())
        parts = [self._read(columns, i, start, stop) for i, start, stop in ranges if start < stop]
        array = numpy.concatenate([numpy.zeros((0, len(columns)), dtype=numpy.uint64), *parts])
        lengths = stops - starts

        def spell(tokens: Numbers) -> list[str]:
            owners = docs[lengths.cumsum().searchsorted(tokens, side="right")].tolist()
            return [
                self.docs[i].vocab.strings[k] for i, k in zip(owners, array[tokens, 0].tolist())
            ]

        words = ListedWords(dict(zip(columns, array.T)), spell)
        return TokenBatch(
            attrs, lengths, numpy.arange(len(array)), words, lambda: array[:, -1] != 0
        )

    def _read(self, columns: list[int], i: int, start: int, stop: int) -> Any:
        doc: Any = self.docs[i]
        if stop - start == len(doc):
            return doc.to_array(columns)
        # A Doc only gives all of its tokens, and the rest will be asked for too.
        key = (i, *columns)
        if key not in self._arrays:
            self._arrays[key] = doc.to_array(columns)
        return self._arrays[key][start:stop]
