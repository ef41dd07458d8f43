"""Tokenising without growing the vocab, whatever the length of the text."""

import threading
from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import Any

import numpy
from spacy.language import Language
from spacy.tokens import Doc

from ..batching import batched
from ..compat.language import transient_words
from ..sources.record import Record
from .arrays import ArrayDocuments, ArrayTokens
from .chunks import ChunkTokenizer
from .document import OneOf, Tokens
from .documents import Documents
from .rules import Rules, cut_at_spaces, lexical_getters

# Characters tokenised at once. The working memory is about 100 times this.
PIECE_CHARS = 128_000

# Tokens of several pieces of text end to end, and how many belong to each.
Run = tuple[ArrayTokens, list[int]]


class FlatTokenizer:
    """Gives the tokens of `nlp.tokenizer` as arrays, in bounded memory, from any thread.

    A rule-based tokenizer is copied, so later changes to it are not seen.
    """

    def __init__(self, nlp: Language) -> None:
        self.nlp = nlp
        self.rules = Rules.of(nlp)
        self._chunks: ChunkTokenizer | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FlatTokenizer, (self.nlp,)

    def __call__(self, text: str) -> Tokens:
        return OneOf(self.texts([text]), 0)

    def records(self, records: Sequence[Record]) -> list[Tokens]:
        documents = self.documents(records)
        return [OneOf(documents, i) for i in range(len(documents))]

    def documents(self, records: Iterable[Record]) -> Documents:
        """As in stock, a record's text is tokenised afresh unless its spaces are unknown."""
        runs: list[ArrayTokens] = []
        lengths: list[int] = []
        for given, alike in groupby(records, has_unknown_spaces):
            group = list(alike)
            if given:
                runs += filter(None, map(self.given_tokens, group))
                lengths += [len(record.words or []) for record in group]
            else:
                documents = self.texts([record.text for record in group])
                runs += documents.runs
                lengths += documents.lengths.tolist()
        return ArrayDocuments(runs, lengths)

    def texts(self, texts: Sequence[str]) -> ArrayDocuments:
        """One document for each text."""
        runs: list[ArrayTokens] = []
        sizes = [0]
        cuts = list(map(self.cut, texts))
        any_long = any(len(pieces) > 1 for pieces in cuts)
        for pieces in batched(chain.from_iterable(cuts), PIECE_CHARS):
            for tokens, lengths in self.tokenize(pieces):
                # A long text would hold on to every table that the tokenizer has given up.
                runs.append(tokens.compact() if any_long else tokens)
                sizes += lengths
        ends = numpy.cumsum(sizes)[numpy.cumsum([0, *map(len, cuts)])]
        return ArrayDocuments(runs, numpy.diff(ends))

    def given_tokens(self, record: Record) -> ArrayTokens | None:
        """The record's own words, if they must be used as they stand."""
        if not has_unknown_spaces(record):
            return None
        return ArrayTokens.from_words(record.words or [], lexical_getters(self.nlp.vocab))

    def cut(self, text: str) -> list[str]:
        """Pieces to `tokenize`. Nothing is known about where another kind of tokenizer
        allows a cut, so it gets whole whatever stock would give it."""
        if self.rules is None:
            return cut_at_spaces(text, self.nlp.max_length)
        return [text] if len(text) <= PIECE_CHARS else self.rules.cut(text, PIECE_CHARS)

    def tokenize(self, pieces: Sequence[str]) -> list[Run]:
        """The pieces' tokens, in order."""
        with self._lock:
            if self.rules is not None:
                self._chunks = self._chunks or ChunkTokenizer(self.rules)
                return [self._chunks(pieces)]
            with transient_words(self.nlp):
                parts = [ArrayTokens.from_doc(self.nlp.tokenizer(piece)) for piece in pieces]
            return [(part, [len(part)]) for part in parts]


def has_unknown_spaces(record: Record) -> bool:
    return record.words is not None and record.spaces is None


def tokenize_long(nlp: Language, text: str) -> Doc:
    """`nlp.make_doc(text)`, also for a text over `nlp.max_length`."""
    if len(text) <= nlp.max_length:
        return nlp.tokenizer(text)
    return FlatTokenizer(nlp).texts([text]).to_doc(0, nlp.vocab)
