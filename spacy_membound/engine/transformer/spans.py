"""The spans that spacy-transformers' own getters cut, found without a `Doc`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy
from spacy.attrs import SENT_START

from ...errors import ConfigError
from ...tokens.documents import Documents

# Tokens whose sentence starts are read at once.
_BLOCK = 1 << 14


class SpanRule(Protocol):
    """Spans cover a document, and neither their starts nor their ends ever go back."""

    @property
    def attrs(self) -> tuple[int, ...]: ...

    @property
    def window(self) -> int:
        """The most tokens in a span, or zero if the text decides."""

    @property
    def overlap(self) -> float:
        """The number of spans that hold a token, on average."""

    def cut(self, documents: Documents, doc: int) -> Iterator[tuple[int, int]]:
        """(start, stop) of each span of a document that isn't empty."""


@dataclass(frozen=True)
class StridedSpans:
    window: int
    stride: int
    attrs = ()

    @property
    def overlap(self) -> float:
        return self.window / self.stride

    def cut(self, documents: Documents, doc: int) -> Iterator[tuple[int, int]]:
        length = documents.lengths.item(doc)
        for start in range(0, length, self.stride):
            yield start, min(start + self.window, length)
            if start + self.window >= length:
                return


class DocSpans:
    attrs = ()
    window, overlap = 0, 1.0

    def cut(self, documents: Documents, doc: int) -> Iterator[tuple[int, int]]:
        yield 0, documents.lengths.item(doc)


class SentenceSpans:
    attrs = (int(SENT_START),)
    window, overlap = 0, 1.0

    def cut(self, documents: Documents, doc: int) -> Iterator[tuple[int, int]]:
        length = documents.lengths.item(doc)
        start, annotated = 0, length == 1
        for first in range(1, length, _BLOCK):
            block = documents.read(self.attrs, [doc], [first], [min(first + _BLOCK, length)])
            marks = block.array(self.attrs[0])
            annotated = annotated or bool(marks.any())
            for stop in (numpy.flatnonzero(marks == 1) + first).tolist():
                yield start, stop
                start = stop
        if not annotated:
            raise ConfigError(
                "The transformer reads sentences (sent_spans.v1), but no component has marked any.",
                'Put a "sentencizer" before it in [nlp] pipeline, and in [training] '
                "annotating_components.",
            )
        yield start, length
