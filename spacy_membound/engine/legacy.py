"""Between `Tokens` and `Documents`, while callers move to the latter."""

from typing import Any

import numpy
from spacy.attrs import ORTH

from ..tokens.batch import TokenBatch
from ..tokens.documents import Documents


class _Listed(Documents):
    def __init__(self, docs: Any) -> None:
        self.docs = docs
        self.lengths = numpy.array([len(doc) for doc in docs], dtype="int64")

    def __len__(self) -> int:
        return len(self.docs)

    def lengths_of(self, docs: Any) -> Any:
        return self.lengths[docs]

    def read_ranges(self, attrs: Any, docs: Any, starts: Any, stops: Any) -> TokenBatch:
        from spacy.attrs import SPACY

        ranges = [(self.docs[i], a, b) for i, a, b in zip(docs, starts.tolist(), stops.tolist())]
        rows = numpy.concatenate([doc.read([ORTH, *attrs, SPACY], a, b) for doc, a, b in ranges])

        def spell(tokens: Any) -> list[str]:
            words = [word for doc, a, b in ranges for word in doc.words(a, b)]
            return [words[i] for i in tokens]

        each = numpy.arange(len(rows))
        return TokenBatch(attrs, stops - starts, each, rows[:, :-1], spell, lambda: rows[:, -1] > 0)


class _One:
    def __init__(self, documents: Documents, i: int) -> None:
        self.documents, self.i = documents, i

    def __len__(self) -> int:
        return int(self.documents.lengths[self.i])

    def read(self, attrs: Any, start: int, stop: int) -> Any:
        batch = self.documents.read(attrs, [self.i], [start], [min(stop, len(self))])
        return batch.values[batch.ids]

    def words(self, start: int, stop: int) -> list[str]:
        return self.documents.read([], [self.i], [start], [stop]).words()


def as_documents(docs: Any) -> Documents:
    return docs if isinstance(docs, Documents) else _Listed(docs)


def for_layer(layer: Any, documents: Documents) -> Any:
    if hasattr(layer, "attribute"):
        return documents
    return [_One(documents, i) for i in range(len(documents))]
