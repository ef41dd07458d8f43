"""Some of a store's documents, seen through a long-document policy as examples."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy
from numpy.typing import NDArray
from spacy.vocab import Vocab

from ..store.stats import CorpusStats
from ..store.store import Store
from ..tokens.document import Tokens
from ..tokens.documents import Documents, Selection
from .long_docs import WHOLE, LongDocs
from .stored_example import StoredExample


class View(Sequence[StoredExample]):
    """`docs` are the documents' numbers in the store, rising. `rows` and `lengths` give each
    example's document and length: with windows, one document has several in a row."""

    def __init__(self, store: Store, docs: NDArray[Any], policy: LongDocs, vocab: Vocab) -> None:
        self.store = store
        self.docs = docs.astype(numpy.uint32)
        self.policy = policy
        self.vocab = vocab
        # The policy to score these documents by, where it isn't the pipeline's own.
        self.scored_as: LongDocs | None = None
        self.rows = self.docs
        self.lengths = policy.piece_lengths(store.lengths[self.docs])
        self._windows: NDArray[numpy.uint32] | None = None
        if policy.long_docs == "window":
            counts = policy.count_pieces(store.lengths[self.docs])
            self.rows = self.docs.repeat(counts)
            self.lengths = self.lengths.repeat(counts)
            firsts = (counts.cumsum() - counts).repeat(counts)
            self._windows = (numpy.arange(len(self.rows)) - firsts).astype(numpy.uint32)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> StoredExample:  # type: ignore[override]
        return StoredExample(self, range(len(self.rows))[index])

    def __iter__(self) -> Iterator[StoredExample]:
        return (StoredExample(self, index) for index in range(len(self)))

    def window(self, index: int) -> int:
        """Which of its document's examples this is, from 0."""
        return 0 if self._windows is None else self._windows.item(index)

    @cached_property
    def documents(self) -> Documents:
        """Each example's tokens."""
        return self.policy.split(Selection(self.store.documents, self.docs))

    def rows_of(self, indices: NDArray[Any]) -> NDArray[Any]:
        """These examples' documents, by their numbers in the store."""
        return self.rows[indices]

    def tokens(self, index: int) -> Tokens:
        return self.policy.piece(self.store.tokens(self.rows.item(index)), self.window(index))

    def document(self, index: int) -> StoredExample:
        """The whole document that an example comes from."""
        if self.policy.whole:
            return StoredExample(self, index)
        return StoredExample(self.whole, int(self.docs.searchsorted(self.rows[index])))

    @cached_property
    def whole(self) -> "View":
        """One example for each document, with all of its tokens."""
        if self.policy.whole:
            return self
        view = View(self.store, self.docs, WHOLE, self.vocab)
        view.scored_as = self.policy
        return view

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two views only if they hold the same examples in the same order."""
        description = f"{self.store.key} {self.policy}".encode()
        return hashlib.sha256(description + self.docs.astype("<u4").tobytes()).hexdigest()

    def stats(self) -> CorpusStats:
        return CorpusStats(
            n_examples=len(self),
            n_docs=len(self.docs),
            n_tokens=int(self.lengths.sum(dtype=numpy.int64)),
            max_length=int(self.lengths.max()),
            median_length=int(numpy.median(self.lengths)),
            labels=tuple(self.store.labels),
            index_bytes=self.store.index_bytes + len(self) * (8 if self._windows is None else 16),
            disk_bytes=self.store.disk_bytes,
        )
