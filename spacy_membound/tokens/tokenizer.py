"""Tokenising without growing the vocab, whatever the length of the text."""

import threading
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc

from ..compat.language import transient_words
from ..sources.record import Record
from .arrays import ArrayTokens, JoinedTokens
from .chunks import ChunkTokenizer
from .docs import make_doc
from .document import Tokens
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
        pieces = self.cut(text)
        if len(pieces) == 1:
            return self.tokenize(pieces)[0][0]
        parts = [self.tokenize([piece])[0][0].compact() for piece in pieces]
        return JoinedTokens([len(part) for part in parts], parts.__getitem__)

    def record(self, record: Record) -> Tokens:
        """As in stock, the text is tokenised afresh unless its spaces are unknown."""
        given = self.given_tokens(record)
        return self(record.text) if given is None else given

    def records(self, records: Sequence[Record]) -> list[Tokens]:
        """`record` for each, but several times as fast on short texts."""
        results: dict[int, Tokens] = {}
        batches: list[list[int]] = [[]]
        chars = 0
        for i, record in enumerate(records):
            if len(self.cut(record.text)) > 1 or has_unknown_spaces(record):
                results[i] = self.record(record)
                continue
            if chars > PIECE_CHARS:
                batches.append([])
                chars = 0
            batches[-1].append(i)
            chars += len(record.text)
        for batch in batches:
            parts = [
                tokens.part(start, stop)
                for tokens, lengths in self.tokenize([records[i].text for i in batch])
                for start, stop in pairwise([0, *accumulate(lengths)])
            ]
            results.update(zip(batch, parts))
        return [results[i] for i in range(len(records))]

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
    return make_doc(FlatTokenizer(nlp)(text), nlp.vocab)
