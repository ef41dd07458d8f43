"""What to do with a long document: read it whole, truncate it, or cut it into windows."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy
from numpy.typing import NDArray

from ..errors import ConfigError
from ..tokens.documents import Documents
from ..tokens.pieces import Truncated, Windows
from ..tokens.ranges import Ints

Scores = NDArray[numpy.float32]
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
        """The settings that a reader's config block names."""
        return cls(**{f.name: block[f.name] for f in fields(cls) if block.get(f.name) is not None})

    @classmethod
    def of(cls, textcat: Any) -> "LongDocs":
        """The settings that a classifier was trained with. They are kept in the component's own
        `cfg`, so they go wherever the component is saved or sourced."""
        return cls.from_block(textcat.cfg.get(CFG_KEY, {}))

    def record(self, textcat: Any) -> None:
        textcat.cfg.pop(CFG_KEY, None)
        if not self.whole:
            textcat.cfg[CFG_KEY] = {"version": 1, **asdict(self)}

    @property
    def whole(self) -> bool:
        return self.long_docs == "whole"

    @property
    def windowed(self) -> bool:
        return self.long_docs == "window"

    def count_pieces(self, lengths: NDArray[Any]) -> NDArray[numpy.int64]:
        if not self.windowed:
            return numpy.ones(len(lengths), dtype=numpy.int64)
        beyond = numpy.maximum(lengths.astype(numpy.int64) - self.max_tokens, 0)
        return 1 - -beyond // (self.stride or self.max_tokens)

    def piece_lengths(self, lengths: NDArray[Any]) -> NDArray[Any]:
        """For each document, the length that all its pieces have."""
        return lengths if self.whole else numpy.minimum(lengths, self.max_tokens)

    def split(self, documents: Documents) -> Documents:
        """Every document's pieces, in order."""
        if self.whole:
            return documents
        if self.windowed:
            return self.windows(documents)
        return Truncated(documents, self.max_tokens, self._head)

    def windows(self, documents: Documents) -> Windows:
        counts = self.count_pieces(documents.lengths_of(numpy.arange(len(documents))))
        return Windows(documents, counts, self.max_tokens, self.stride or self.max_tokens)

    def positions(self, length: int, piece: int) -> Ints:
        """Where the tokens of one piece are in a document of `length` tokens."""
        size = length if self.whole else min(length, self.max_tokens)
        places = numpy.arange(size)
        if self.windowed:
            return places + min(piece * (self.stride or size), length - size)
        places[self._head :] += length - size
        return places

    @property
    def _head(self) -> int:
        size = self.max_tokens
        return {"head": size, "tail": 0, "both": size - size // 2}[self.keep]

    def combine(self, chunks: Iterable[Scores], counts: Ints, *, exclusive: bool) -> Scores:
        """Pool the pieces' scores into (n_docs, n_labels), given each document's count. They
        come as consecutive chunks of (n_pieces, n_labels), of which none is kept."""
        if (counts == 1).all():
            return numpy.concatenate(list(chunks))
        merge = numpy.add if self.pool == "mean" else numpy.maximum
        stops, done = counts.cumsum(), 0
        pooled: Any = None
        for scores in chunks:
            if pooled is None:
                start = 0.0 if self.pool == "mean" else -numpy.inf
                pooled = numpy.full((len(counts), scores.shape[1]), start)
            owners = stops.searchsorted(numpy.arange(done, done + len(scores)), side="right")
            docs, firsts = numpy.unique(owners, return_index=True)
            pooled[docs] = merge(pooled[docs], merge.reduceat(scores, firsts, dtype=numpy.float64))
            done += len(scores)
        if self.pool == "mean":
            pooled /= counts[:, None]
        elif exclusive:
            pooled[counts > 1] /= pooled[counts > 1].sum(axis=1, keepdims=True)
        return pooled.astype(numpy.float32)


WHOLE = LongDocs()
