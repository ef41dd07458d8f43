"""What to do with a long document: read it whole, truncate it, or cut it into windows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy
from numpy.typing import NDArray

from ..errors import ConfigError
from ..tokens.batch import TokenBatch
from ..tokens.document import Excerpt, Tokens
from ..tokens.documents import Documents, Excerpts
from ..tokens.ranges import Ints

CFG_KEY = "membound_policy"
_CHOICES = {
    "long_docs": ("whole", "truncate", "window"),
    "keep": ("head", "tail", "both"),
    "pool": ("mean", "max"),
}


@dataclass(frozen=True)
class LongDocs:
    """Turns a document into pieces: itself, one excerpt, or windows that cover all of it."""

    long_docs: str = "whole"
    max_tokens: int = 0
    stride: int = 0
    keep: str = "head"
    pool: str = "mean"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ConfigError(
                    f'The reader\'s {name} is "{getattr(self, name)}".',
                    "Use one of: " + ", ".join(f'"{choice}"' for choice in choices) + ".",
                )
        if self.whole and self.max_tokens:
            raise ConfigError(
                f'The reader has max_tokens = {self.max_tokens}, but long_docs is "whole".',
                'Set long_docs to "truncate" or "window", or remove max_tokens.',
            )
        if not self.whole and self.max_tokens < 1:
            raise ConfigError(
                f'long_docs = "{self.long_docs}" needs max_tokens.',
                "Add it to the reader's block, such as max_tokens = 512.",
            )
        if not 0 <= self.stride <= self.max_tokens:
            raise ConfigError(
                f"stride is {self.stride}, but max_tokens is {self.max_tokens}.",
                "Use a stride from 1 to max_tokens, so that windows leave no token out.",
            )

    @classmethod
    def from_block(cls, block: Mapping[str, Any]) -> "LongDocs":
        """The policy that a reader's config block names."""
        return cls(**{f.name: block[f.name] for f in fields(cls) if block.get(f.name) is not None})

    @classmethod
    def of(cls, textcat: Any) -> "LongDocs":
        """The policy that a classifier was trained with. It is kept in the component's own
        settings, so it goes wherever the component is saved or sourced."""
        return cls.from_block(textcat.cfg.get(CFG_KEY, {}))

    def record(self, textcat: Any) -> None:
        textcat.cfg.pop(CFG_KEY, None)
        if not self.whole:
            textcat.cfg[CFG_KEY] = {"version": 1, **asdict(self)}

    @property
    def whole(self) -> bool:
        return self.long_docs == "whole"

    def count_pieces(self, lengths: NDArray[Any]) -> NDArray[numpy.int64]:
        if self.long_docs != "window":
            return numpy.ones(len(lengths), dtype=numpy.int64)
        beyond = numpy.maximum(lengths.astype(numpy.int64) - self.max_tokens, 0)
        return 1 - -beyond // (self.stride or self.max_tokens)

    def piece_lengths(self, lengths: NDArray[Any]) -> NDArray[Any]:
        """For each document, the length that all its pieces have."""
        return lengths if self.whole else numpy.minimum(lengths, self.max_tokens)

    def split(self, documents: Documents) -> Documents:
        """Every document's pieces, in order."""
        size, lengths = self.max_tokens, documents.lengths
        if self.whole or lengths.max(initial=0) <= size:
            return documents
        if self.long_docs == "window":
            return Windows(documents, self.count_pieces(lengths), size, self.stride or size)
        head = {"head": size, "tail": 0, "both": size - size // 2}[self.keep]
        heads = numpy.minimum(lengths, head)
        starts = numpy.stack([0 * heads, numpy.maximum(lengths - (size - head), heads)], axis=1)
        stops = numpy.stack([heads, lengths], axis=1)
        return Excerpts(documents, numpy.arange(len(lengths)), starts, stops)

    def piece(self, tokens: Tokens, number: int = 0) -> Tokens:
        length, size = len(tokens), self.max_tokens
        if self.whole or length <= size:
            return tokens
        if self.long_docs == "window":
            # The last window ends with the document, so that none is a meaningless stub.
            start = min(number * (self.stride or size), length - size)
            return Excerpt(tokens, [(start, start + size)])
        head = {"head": size, "tail": 0, "both": size - size // 2}[self.keep]
        return Excerpt(tokens, [(0, head), (length - (size - head), length)])

    def pieces(self, tokens: Tokens) -> Iterator[Tokens]:
        [count] = self.count_pieces(numpy.array([len(tokens)]))
        return (self.piece(tokens, number) for number in range(count))

    def combine(
        self, scores: NDArray[numpy.float32], counts: NDArray[numpy.int64], *, exclusive: bool
    ) -> NDArray[numpy.float32]:
        """Pool (n_pieces, n_labels) into (n_docs, n_labels), given each document's count."""
        if len(scores) == len(counts):
            return scores
        starts = counts.cumsum() - counts
        if self.pool == "mean":
            totals = numpy.add.reduceat(scores, starts, dtype=numpy.float64)
            return (totals / counts[:, None]).astype(numpy.float32)
        peaks = numpy.maximum.reduceat(scores, starts)
        if exclusive:
            pooled = counts > 1
            peaks[pooled] /= peaks[pooled].sum(axis=1, keepdims=True)
        return peaks


WHOLE = LongDocs()


class Windows(Documents):
    """`counts[i]` windows over each of `source`'s documents. Nothing is kept for each window,
    since there may be one for every token."""

    def __init__(self, source: Documents, counts: Ints, size: int, stride: int) -> None:
        self.source = source
        self.size = size
        self.stride = stride
        self.firsts = numpy.concatenate([[0], counts.cumsum()])

    def __len__(self) -> int:
        return self.firsts.item(-1)

    def owners(self, windows: Ints) -> Ints:
        """The document that each window lies in."""
        return self.firsts.searchsorted(windows, side="right") - 1

    def lengths_of(self, docs: Ints) -> Ints:
        return numpy.minimum(self.source.lengths[self.owners(docs)], self.size)

    def read_ranges(
        self, attrs: Sequence[int], docs: Ints, starts: Ints, stops: Ints
    ) -> TokenBatch:
        owners = self.owners(docs)
        # The last window ends with the document, so that none is a meaningless stub.
        last = numpy.maximum(self.source.lengths[owners] - self.size, 0)
        offsets = numpy.minimum((docs - self.firsts[owners]) * self.stride, last)
        return self.source.read_ranges(attrs, owners, offsets + starts, offsets + stops)
